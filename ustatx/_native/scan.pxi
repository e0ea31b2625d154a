# Single passes over the rows of a sample, which validate it or compute summary statistics.

cdef enum:
    SCAN_BATCH_ROWS = 4


cdef inline uint64_t update_checksum(uint64_t state, uint64_t bits) noexcept nogil:
    """The update is injective in each argument, so that changing a single value always changes the checksum."""
    state ^= bits
    state += state << 7
    return state ^ (state >> 29)


cdef inline void scan_rows(
    Py_ssize_t row_count, const real* values, Py_ssize_t width, unaliased minima, unaliased maxima,
    unaliased_memory states,
) noexcept nogil:
    """`row_count` is a constant at each call site. Batching rows saves loads and stores, and hides memory latency."""
    cdef uint64_t bits, state
    cdef double value, minimum, maximum
    cdef Py_ssize_t i, k
    for k in range(width):
        minimum, maximum, state = minima[k], maxima[k], (<uint64_t*>states)[k]
        for i in range(row_count):
            value = values[i * width + k]
            minimum = select_min(value, minimum)
            maximum = value if (value > maximum) | (value != value) else maximum  # propagates NaN
            memcpy(&bits, &value, 8)
            state = update_checksum(state, bits)
        minima[k], maxima[k], (<uint64_t*>states)[k] = minimum, maximum, state


cdef void scan_values(
    const real* values, Py_ssize_t size, Py_ssize_t width, double* minima, double* maxima, uint64_t* states,
) noexcept nogil:
    cdef Py_ssize_t start = 0
    while start + SCAN_BATCH_ROWS * width <= size:
        scan_rows(SCAN_BATCH_ROWS, values + start, width, minima, maxima, states)
        start += SCAN_BATCH_ROWS * width
    while start < size:
        scan_rows(1, values + start, min(width, size - start), minima, maxima, states)
        start += width


def scan_columns(cnp.ndarray rows):
    """Return each column's minimum, each column's maximum (NaN if the column contains NaN), and a checksum."""
    cdef RowBlock block = to_row_block(rows)
    cdef Py_ssize_t column_count = block.column_count, size = rows.shape[0] * column_count, k
    # Narrow rows are read several at a time, to fill the vector registers.
    cdef Py_ssize_t width = column_count * max(1, 64 // column_count)
    cdef uint64_t checksum = 0
    buffer = create_zeros((3, width))
    cdef double* minima = <double*>get_data(buffer)
    cdef double* maxima = minima + width
    cdef uint64_t* states = <uint64_t*>(maxima + width)
    with nogil:
        for k in range(width):
            minima[k], maxima[k] = INFINITY, -INFINITY
        if block.is_float32:
            scan_values(<float*>block.data, size, width, minima, maxima, states)
        else:
            scan_values(<double*>block.data, size, width, minima, maxima, states)
        for k in range(width):
            checksum = update_checksum(checksum, states[k])
        for k in range(column_count, width):
            minima[k % column_count] = min(minima[k % column_count], minima[k])
            maxima[k % column_count] = (
                maxima[k] if maxima[k] > maxima[k % column_count] or maxima[k] != maxima[k]
                else maxima[k % column_count])
    return buffer[0, :column_count], buffer[1, :column_count], checksum


def compute_extent(minima, maxima, multipliers):
    """Return the maximum magnitude (NaN if any value is NaN) and the maximum range over the scaled columns."""
    cdef cnp.ndarray minimum_array = to_float64(minima), maximum_array = to_float64(maxima)
    cdef cnp.ndarray multiplier_array = to_float64(multipliers)
    cdef double[LANES] magnitudes, ranges
    cdef double minimum, maximum, multiplier, max_magnitude = 0, max_range = 0
    cdef Py_ssize_t column_count = minimum_array.shape[0], start = 0, nan_count = 0, k
    for k in range(LANES):
        magnitudes[k] = ranges[k] = 0
    while start < column_count:
        for k in range(min(<Py_ssize_t>LANES, column_count - start)):
            minimum = (<double*>get_data(minimum_array))[start + k]
            maximum = (<double*>get_data(maximum_array))[start + k]
            multiplier = (<double*>get_data(multiplier_array))[start + k]
            magnitudes[k] = select_max(magnitudes[k], select_max(-minimum, maximum) * multiplier)
            ranges[k] = select_max(ranges[k], (maximum - minimum) * multiplier)
            nan_count += (maximum != maximum) | (minimum != minimum)
        start += LANES
    for k in range(LANES):
        max_magnitude, max_range = select_max(max_magnitude, magnitudes[k]), select_max(max_range, ranges[k])
    return NAN if nan_count else max_magnitude, max_range


cdef inline void add_row_powers(
    Py_ssize_t row_count, const real* values, Py_ssize_t width, const double* centre, const double* multipliers,
    unaliased sums, unaliased squares,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double z
    for k in range(width):
        for i in range(row_count):
            z = (values[i * width + k] - centre[k]) * multipliers[k]
            sums[k] += z
            squares[k] += z * z


cdef void add_powers(
    const real* values, Py_ssize_t size, Py_ssize_t width, const double* centre, const double* multipliers,
    double* sums, double* squares,
) noexcept nogil:
    cdef Py_ssize_t start = 0
    while start + SCAN_BATCH_ROWS * width <= size:
        add_row_powers(SCAN_BATCH_ROWS, values + start, width, centre, multipliers, sums, squares)
        start += SCAN_BATCH_ROWS * width
    while start < size:
        add_row_powers(1, values + start, min(width, size - start), centre, multipliers, sums, squares)
        start += width


def compute_power_sums(cnp.ndarray rows, centre, multipliers):
    """Return a (2, column_count) array: the sum and the sum of squares of each centred and scaled column."""
    cdef RowBlock block = to_row_block(rows)
    cdef cnp.ndarray center_array = to_float64(centre), multiplier_array = to_float64(multipliers)
    cdef Py_ssize_t column_count = block.column_count, size = rows.shape[0] * column_count
    cdef Py_ssize_t width = column_count * max(1, 256 // column_count), i, k
    # As in `scan_columns`, narrow rows are read several at a time.
    power_sums, buffer = create_zeros((2, column_count)), create_zeros((4, width))
    cdef double* sums = <double*>get_data(buffer)
    cdef double* tiled = sums + 2 * width
    cdef double* out = <double*>get_data(power_sums)
    for k in range(width // column_count):
        memcpy(tiled + k * column_count, get_data(center_array), column_count * sizeof(double))
        memcpy(tiled + width + k * column_count, get_data(multiplier_array), column_count * sizeof(double))
    with nogil:
        if block.is_float32:
            add_powers(<float*>block.data, size, width, tiled, tiled + width, sums, sums + width)
        else:
            add_powers(<double*>block.data, size, width, tiled, tiled + width, sums, sums + width)
        for i in range(width // column_count):
            for k in range(column_count):
                out[k] += sums[i * column_count + k]
                out[column_count + k] += sums[width + i * column_count + k]
    return power_sums


def winsorize_series(series):
    """Clip each row at 3 mean absolute deviations, centre it, and normalize it to unit length.

    Clipping prevents two adjacent outliers from producing spurious autocorrelation.
    """
    cdef cnp.ndarray series_array = to_float64(series)
    cdef Py_ssize_t series_count = series_array.shape[0], length = series_array.shape[1], i, k
    winsorized = create_zeros((series_count, length))
    cdef const double* row = <double*>get_data(series_array)
    cdef double* out = <double*>get_data(winsorized)
    cdef double mean, scale
    with nogil:
        for i in range(series_count):
            mean = pairwise_sum(row, length) / length
            for k in range(length):
                out[k] = fabs(row[k] - mean)
            scale = pairwise_sum(out, length) / length or 1
            for k in range(length):
                out[k] = select_max[double](-3, select_min[double](3, (row[k] - mean) / scale))
            mean = pairwise_sum(out, length) / length
            for k in range(length):
                out[k] -= mean
            scale = sqrt(compute_dot(out, out, length))
            scale = 1 / scale if scale > 1e-6 else 0
            for k in range(length):
                out[k] *= scale
            row += length
            out += length
    return winsorized


cdef double compute_ordering_key(const double* z, const double* direction, Py_ssize_t size) noexcept nogil:
    cdef double squared_norm = compute_dot(<double*>z, <double*>z, size)
    return squared_norm + sqrt(squared_norm) * compute_dot(<double*>z, <double*>direction, size)


def compute_ordering_keys(
    cnp.ndarray rows, const double[::1] centre, const double[::1] multipliers, const double[::1] tie_break_direction,
):
    """Return |z|^2 + |z| z.tie_break_direction for each centred and scaled row z."""
    cdef RowBlock block = to_row_block(rows)
    cdef Py_ssize_t row_count = rows.shape[0], column_count = block.column_count, i, k
    cdef double[::1] keys = np.empty(row_count), z = np.empty(column_count)
    cdef const double* row
    with nogil:
        for i in range(row_count):
            row = read_row(&block, i, &z[0])
            for k in range(column_count):
                z[k] = (row[k] - centre[k]) * multipliers[k]
            keys[i] = compute_ordering_key(&z[0], &tie_break_direction[0], column_count)
    return np.asarray(keys)


def compute_sparse_ordering_keys(rows, const double[::1] multipliers, const double[::1] tie_break_direction):
    """Return `compute_ordering_keys` of centred CSR rows, to the last bit, so that both select the same subsample.

    Each row is compacted such that every value stays in its lane of `compute_dot`, or in the remainder after the lanes.
    """
    cdef list references = []
    cdef SparseBlock block = to_sparse_block(rows, references)
    cdef Py_ssize_t row_count = rows.shape[0], column_count = rows.shape[1], i, entry, column, index, size
    cdef Py_ssize_t remainder_start = column_count // LANES * LANES
    cdef Py_ssize_t[LANES] lane_sizes
    cdef double[::1] keys = np.empty(row_count), z = np.zeros(column_count), direction = np.zeros(column_count)
    with nogil:
        for i in range(row_count):
            memset(lane_sizes, 0, sizeof(lane_sizes))
            size = 0
            for entry in range(block.row_starts[i], block.row_starts[i + 1]):
                column = block.column_indices[entry]
                if column < remainder_start:
                    index = lane_sizes[column % LANES] * LANES + column % LANES
                    lane_sizes[column % LANES] += 1
                    size = max(size, lane_sizes[column % LANES] * LANES)
                else:
                    index = size
                    size += 1
                z[index], direction[index] = block.values[entry] * multipliers[column], tie_break_direction[column]
            keys[i] = compute_ordering_key(&z[0], &direction[0], size)
            memset(&z[0], 0, size * sizeof(double))
    return np.asarray(keys)
