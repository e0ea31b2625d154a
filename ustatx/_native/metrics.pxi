# Metric steps, which compare rows: squared, Manhattan and Hamming distances, inner products, and the difference product
# (x - x').(s - s') of rows [x, s], which Stein kernels need.
#
# Narrow rows are subtracted directly. Wider rows use |x|^2 + |x'|^2 - 2 x.x', which is subject to cancellation, so rows
# are centred as they are packed and close pairs are recomputed from the caller's original values.

cdef void prepare_metric(const Job* job, Step* step, real* right_norms) noexcept nogil:
    if is_direct(step):
        pack_direct(job, step)
        return
    memset(step.left_norms, 0, round_up(job.row_count, PANEL_ROWS) * sizeof(real))
    memset(right_norms, 0, round_up(job.column_count, COLUMN_ALIGNMENT) * sizeof(real))
    memset(step.recompute_thresholds, 0, round_up(job.column_count, COLUMN_ALIGNMENT) * sizeof(real))
    if is_sparse(step):
        pack_sparse(job, step, <real*>step.packed_right)
        return
    if step.opcode != DOT:
        choose_centre(job, step)
    if is_wide(step):
        multiply_in_chunks(job, step, <real*>step.products)
    else:
        pack_panels(job, step, <real*>step.packed_left)


cdef inline double compute_term(
    Opcode opcode, const double* left, const double* right, const double* multipliers, Py_ssize_t dimension,
) noexcept nogil:
    cdef double difference = (left[0] - right[0]) * multipliers[0]
    cdef double increment = 1.0 if multipliers[0] != 0 else 0.0
    if opcode == HAMMING:
        return increment if left[0] != right[0] else 0.0
    if opcode == MANHATTAN:
        return fabs(difference)
    if opcode == DIFFERENCE_PRODUCT:
        return difference * ((left[dimension] - right[dimension * (PANEL_BYTES // 8)]) * multipliers[dimension])
    return difference * difference


cdef inline void fill_direct_panel(
    Opcode opcode, const double* left, const double* right, const double* multipliers, Py_ssize_t row_size,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    """`opcode` is a constant at each call site, so that the compiler generates a specialized loop for each metric."""
    cdef double[COLUMN_ALIGNMENT] sums0, sums1, sums2, sums3
    cdef Py_ssize_t panel_width = PANEL_BYTES // 8
    cdef Py_ssize_t dimension = row_size // 2 if opcode == DIFFERENCE_PRODUCT else row_size, j, k
    cdef const double* value
    for j in range(panel_width):
        sums0[j] = compute_term(opcode, left, right + j, multipliers, dimension)
        sums1[j] = compute_term(opcode, left + row_size, right + j, multipliers, dimension)
        sums2[j] = compute_term(opcode, left + 2 * row_size, right + j, multipliers, dimension)
        sums3[j] = compute_term(opcode, left + 3 * row_size, right + j, multipliers, dimension)
    for k in range(1, dimension):
        for j in range(panel_width):
            value = right + k * panel_width + j
            sums0[j] += compute_term(opcode, left + k, value, multipliers + k, dimension)
            sums1[j] += compute_term(opcode, left + row_size + k, value, multipliers + k, dimension)
            sums2[j] += compute_term(opcode, left + 2 * row_size + k, value, multipliers + k, dimension)
            sums3[j] += compute_term(opcode, left + 3 * row_size + k, value, multipliers + k, dimension)
    for j in range(panel_width):
        out[j] = sums0[j]
    for j in range(panel_width):
        out[stride + j] = sums1[j]
    for j in range(panel_width):
        out[2 * stride + j] = sums2[j]
    for j in range(panel_width):
        out[3 * stride + j] = sums3[j]


cdef inline void fill_direct_tile(Opcode opcode, const Step* step, const Tile* tile, real* out) noexcept nogil:
    cdef Py_ssize_t row_size = step.left.column_count, panel_width = PANEL_BYTES // 8, i, j
    cdef const double* left = <double*>step.packed_left + tile.row_start * row_size
    cdef const double* right = <double*>step.packed_right + tile.column_start * row_size
    for j in range(tile.width // panel_width):
        for i in range(tile.height // PANEL_ROWS):
            fill_direct_panel(opcode, left + i * PANEL_ROWS * row_size, right + j * panel_width * row_size,
                              step.column_multipliers, row_size, out + i * PANEL_ROWS * tile.width + j * panel_width,
                              tile.width)


cdef inline void store_panel_row(const real* sums, real left_norm, real* out, real* minima) noexcept nogil:
    """The norm must be added here: a plain copy would compile to memcpy, which spills the accumulators to memory."""
    cdef Py_ssize_t j
    cdef real value
    for j in range(<Py_ssize_t>(PANEL_BYTES // sizeof(real))):
        value = out[j] = sums[j] + left_norm
        minima[j] = select_min(minima[j], value)


cdef void fill_product_panel(
    const real* left, const real* right, const real* left_norms, const real* right_norms,
    Py_ssize_t height, Py_ssize_t row_size, real* out, Py_ssize_t stride, real* column_minima,
) noexcept nogil:
    """Compute one panel of columns of the tile, and the minimum of each column."""
    cdef real[COLUMN_ALIGNMENT] sums0, sums1, sums2, sums3, minima
    cdef real value
    cdef Py_ssize_t panel_width = PANEL_BYTES // sizeof(real), _, j, k
    for j in range(panel_width):
        minima[j] = INFINITY
    for _ in range(height // PANEL_ROWS):
        for j in range(panel_width):
            # Adding 0 prevents a memcpy, as in `store_panel_row`.
            sums0[j] = sums1[j] = sums2[j] = sums3[j] = right_norms[j] + 0
        k = 0
        # With a loop that might run zero times, the compiler would first store the accumulators.
        while True:
            for j in range(panel_width):
                value = right[k * panel_width + j]
                sums0[j] += left[k] * value
                sums1[j] += left[row_size + k] * value
                sums2[j] += left[2 * row_size + k] * value
                sums3[j] += left[3 * row_size + k] * value
            k += 1
            if k == row_size:
                break
        store_panel_row(sums0, left_norms[0], out, minima)
        store_panel_row(sums1, left_norms[1], out + stride, minima)
        store_panel_row(sums2, left_norms[2], out + 2 * stride, minima)
        store_panel_row(sums3, left_norms[3], out + 3 * stride, minima)
        left += PANEL_ROWS * row_size
        left_norms += PANEL_ROWS
        out += PANEL_ROWS * stride
    for j in range(panel_width):
        column_minima[j] = minima[j]


cdef void compute_column_minima(const Tile* tile, const real* values, real* column_minima) noexcept nogil:
    cdef real[COLUMN_ALIGNMENT] minima
    cdef Py_ssize_t start = 0, i, j
    while start < tile.width:
        for j in range(COLUMN_ALIGNMENT):
            minima[j] = INFINITY
        for i in range(tile.row_count):
            for j in range(COLUMN_ALIGNMENT):
                minima[j] = min(minima[j], values[i * tile.width + start + j])
        memcpy(column_minima + start, minima, sizeof(minima))
        start += COLUMN_ALIGNMENT


cdef double recompute_pair(const Step* step, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    if is_sparse(step):
        return recompute_sparse_pair(step, i, j)
    cdef Py_ssize_t row_size = step.left.column_count, dimension = get_dimension(step), k
    cdef const double* left = read_row(&step.left, i, step.row_buffer)
    cdef const double* right = read_row(&step.right, j, step.row_buffer + row_size)
    cdef double* differences = step.row_buffer + 2 * row_size
    for k in range(row_size):
        differences[k] = (left[k] - right[k]) * step.column_multipliers[k]
    return compute_dot(differences, differences + row_size - dimension, dimension)


cdef void recompute_close_pairs(
    const Step* step, const Tile* tile, const real* distances, const real* column_minima, real* out,
) noexcept nogil:
    cdef const real* thresholds = <real*>step.recompute_thresholds + tile.column_start
    cdef Py_ssize_t i, j, close_count = 0
    for j in range(tile.width):
        close_count += column_minima[j] < thresholds[j]
    if not close_count:
        return
    for j in range(tile.width):
        if column_minima[j] < thresholds[j]:
            for i in range(tile.height):
                if distances[i * tile.width + j] < thresholds[j]:
                    out[i * tile.width + j] = (
                        recompute_pair(step, tile.row_start + i, tile.column_start + j)
                        if i < tile.row_count and j < tile.column_count else 0)


cdef inline void fill_diagonal(const Tile* tile, real* values, real value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(max(0, tile.column_start - tile.row_start),
                   min(tile.row_count, tile.column_start + tile.width - tile.row_start)):
        values[i * tile.width + tile.row_start + i - tile.column_start] = value


cdef void run_metric(
    const Job* job, const Step* step, const Tile* tile, const real* distances, real* out,
) noexcept nogil:
    """Fill `out` with the metric. A difference product reads the squared `distances` to find close pairs."""
    cdef Py_ssize_t row_size = step.left.column_count, panel_width = PANEL_BYTES // sizeof(real), i, j
    cdef Py_ssize_t product_stride = round_up(job.column_count, COLUMN_ALIGNMENT)
    cdef const real* left_norms = <real*>step.left_norms + tile.row_start
    cdef const real* right_norms = <real*>step.right_norms + tile.column_start
    cdef Py_ssize_t product_row = 0 if is_sparse(step) else tile.row_start
    cdef const real* products = <real*>step.products + product_row * product_stride + tile.column_start
    cdef bint has_products = is_sparse(step) or is_wide(step)
    cdef real* column_minima = <real*>job.column_minima
    if is_direct(step):
        if step.opcode == MANHATTAN:
            fill_direct_tile(MANHATTAN, step, tile, out)
        elif step.opcode == HAMMING:
            fill_direct_tile(HAMMING, step, tile, out)
        elif step.opcode == DIFFERENCE_PRODUCT:
            fill_direct_tile(DIFFERENCE_PRODUCT, step, tile, out)
        else:
            fill_direct_tile(SQUARED_DISTANCE, step, tile, out)
        return

    if has_products:
        for i in range(tile.height):
            for j in range(tile.width):
                out[i * tile.width + j] = left_norms[i] + right_norms[j] + products[i * product_stride + j]
    else:
        for j in range(tile.width // panel_width):
            fill_product_panel(<real*>step.packed_left + tile.row_start * row_size,
                               <real*>step.packed_right + (tile.column_start + j * panel_width) * row_size, left_norms,
                               right_norms + j * panel_width, tile.height, row_size, out + j * panel_width, tile.width,
                               column_minima + j * panel_width)
    if step.opcode == DOT:
        return
    if step.opcode != DIFFERENCE_PRODUCT:
        distances = out
    # A row is at distance 0 from itself. Mask the diagonal, which would otherwise mark every column for recomputation.
    cdef bint has_self_pairs = (step.opcode != DIFFERENCE_PRODUCT and has_identical_sides(job, step)
                                and tile.column_start < tile.row_start + tile.row_count)
    if has_self_pairs:
        fill_diagonal(tile, out, <real>INFINITY)
    if step.opcode == DIFFERENCE_PRODUCT or has_products or has_self_pairs:
        compute_column_minima(tile, distances, column_minima)
    recompute_close_pairs(step, tile, distances, column_minima, out)
    if has_self_pairs:
        fill_diagonal(tile, out, <real>0)


cdef void broadcast_values(const Step* step, const Tile* tile, real* out) noexcept nogil:
    """Fill `out` with per-row values, which are float64. The padding repeats the last value."""
    cdef const double* left = <double*>step.left.data + tile.row_start
    cdef const double* right = <double*>step.right.data + tile.column_start
    cdef Py_ssize_t width = tile.width, i, j
    cdef real value
    if step.opcode == LEFT_VALUE:
        for i in range(tile.height):
            value = left[min(i, tile.row_count - 1)]
            for j in range(width):
                out[i * width + j] = value
        return
    for j in range(width):
        out[j] = right[min(j, tile.column_count - 1)]
    for i in range(1, tile.height):
        memcpy(out + i * width, out, width * sizeof(real))
