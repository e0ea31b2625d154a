# Metric steps on sparse rows, each as left_norms[i] + right_norms[j] + a sum over the columns that both rows store.
#
# The right block is transposed once for each rectangle, and those sums are computed for one row of tiles at a time.
# Centring would make the rows dense, so `step.shift` is non-zero only in columns that every row stores. An inner
# product's remaining centre c enters through the norms: (z - c).(z' - c) = z.z' + (c.c / 2 - z.c) + (c.c / 2 - z'.c).

cdef extern from * nogil:
    void prefetch "PREFETCH"(const void* address)  # set by setup.py for each compiler

cdef enum:
    PREFETCH_DISTANCE = 4  # in stored values of the left block
    PREFETCH_ENTRIES = 32  # of one column of the right block; the CPU's own prefetcher follows a longer column


cdef inline bint is_sparse(const Step* step) noexcept nogil:
    return step.shift != NULL


cdef void assign_sparse_scratch(const Job* job, Step* step, Arena* arena) noexcept nogil:
    cdef size_t item_size = get_item_size(job)
    cdef size_t value_count = step.sparse_right.row_starts[job.column_count] + PREFETCH_ENTRIES
    cdef Py_ssize_t width = round_up(job.column_count, COLUMN_ALIGNMENT)
    step.packed_right = allocate_bytes(arena, value_count * item_size)
    step.packed_row_indices = <int32_t*>allocate_bytes(arena, value_count * sizeof(int32_t))
    step.column_starts = <int64_t*>allocate_bytes(arena, (step.left.column_count + 2) * sizeof(int64_t))
    step.products = allocate_bytes(arena, job.tile_height * width * item_size)


cdef inline double scale_value(const Step* step, double value, Py_ssize_t column) noexcept nogil:
    return (value - step.shift[column]) * step.column_multipliers[column]


cdef void compute_sparse_norms(
    const Step* step, const SparseBlock* block, Py_ssize_t row_count, real* norms,
) noexcept nogil:
    cdef double centre_norm = 0, norm, z
    cdef Py_ssize_t i, entry, column
    if step.opcode == DOT:
        centre_norm = compute_dot(<double*>step.centre, <double*>step.centre, step.left.column_count)
    for i in range(row_count):
        norm = centre_norm / 2
        for entry in range(block.row_starts[i], block.row_starts[i + 1]):
            column = block.column_indices[entry]
            z = scale_value(step, block.values[entry], column)
            norm += -z * step.centre[column] if step.opcode == DOT else fabs(z) if step.opcode == MANHATTAN else z * z
        norms[i] = norm


cdef void pack_sparse(const Job* job, Step* step, real* packed_values) noexcept nogil:
    """Compute the norms, and sort the values of the right block by column."""
    cdef const SparseBlock* right = &step.sparse_right
    cdef int64_t* cursors = step.column_starts + 1  # each advances from the start of its column to that of the next
    cdef Py_ssize_t j, entry, column
    compute_sparse_norms(step, &step.sparse_left, job.row_count, <real*>step.left_norms)
    compute_sparse_norms(step, right, job.column_count, <real*>step.right_norms)
    memset(step.column_starts, 0, (step.left.column_count + 2) * sizeof(int64_t))
    for entry in range(right.row_starts[job.column_count]):
        cursors[right.column_indices[entry] + 1] += 1
    for column in range(step.left.column_count):
        cursors[column + 1] += cursors[column]
    for j in range(job.column_count):
        (<real*>step.recompute_thresholds)[j] = CLOSE_PAIR_RATIO * (<real*>step.right_norms)[j]
        for entry in range(right.row_starts[j], right.row_starts[j + 1]):
            column = right.column_indices[entry]
            packed_values[cursors[column]] = scale_value(step, right.values[entry], column)
            step.packed_row_indices[cursors[column]] = j
            cursors[column] += 1


cdef inline void prefetch_column(const real* values, const int32_t* row_indices) noexcept nogil:
    cdef size_t line
    for line in range(PREFETCH_ENTRIES * sizeof(real) // CACHE_LINE_BYTES):
        prefetch(<char*>values + line * CACHE_LINE_BYTES)
    for line in range(PREFETCH_ENTRIES * sizeof(int32_t) // CACHE_LINE_BYTES):
        prefetch(<char*>row_indices + line * CACHE_LINE_BYTES)


cdef void multiply_sparse_rows(const Job* job, const Step* step, const Tile* tile, real* products) noexcept nogil:
    """Sum over the common columns of each row of `tile` and each right row."""
    cdef Py_ssize_t stride = round_up(job.column_count, COLUMN_ALIGNMENT), i, entry, column, k
    cdef const SparseBlock* left = &step.sparse_left
    cdef const real* right_values = <real*>step.packed_right
    cdef const int32_t* right_rows = step.packed_row_indices
    cdef Py_ssize_t last_entry = left.row_starts[job.row_count] - 1
    cdef real z
    for i in range(tile.row_start, tile.row_start + tile.row_count):
        memset(products, 0, stride * sizeof(real))
        for entry in range(left.row_starts[i], left.row_starts[i + 1]):
            prefetch(step.column_starts + left.column_indices[min(entry + 2 * PREFETCH_DISTANCE, last_entry)])
            k = step.column_starts[left.column_indices[min(entry + PREFETCH_DISTANCE, last_entry)]]
            prefetch_column(right_values + k, right_rows + k)
            column = left.column_indices[entry]
            z = scale_value(step, left.values[entry], column)
            if step.opcode == MANHATTAN:
                for k in range(step.column_starts[column], step.column_starts[column + 1]):
                    products[right_rows[k]] += fabs(z - right_values[k]) - fabs(z) - fabs(right_values[k])
            else:
                z *= 1 if step.opcode == DOT else -2
                for k in range(step.column_starts[column], step.column_starts[column + 1]):
                    products[right_rows[k]] += z * right_values[k]
        products += stride
    memset(products, 0, (tile.height - tile.row_count) * stride * sizeof(real))


cdef double recompute_sparse_pair(const Step* step, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Return the distance from the differences of the original values, by merging the two rows."""
    cdef const SparseBlock* left = &step.sparse_left
    cdef const SparseBlock* right = &step.sparse_right
    cdef Py_ssize_t left_entry = left.row_starts[i], left_stop = left.row_starts[i + 1], left_column
    cdef Py_ssize_t right_entry = right.row_starts[j], right_stop = right.row_starts[j + 1], right_column
    cdef double total = 0, difference
    while left_entry < left_stop or right_entry < right_stop:
        left_column = left.column_indices[left_entry] if left_entry < left_stop else step.left.column_count
        right_column = right.column_indices[right_entry] if right_entry < right_stop else step.left.column_count
        difference = 0
        if left_column <= right_column:
            difference += left.values[left_entry]
            left_entry += 1
        if right_column <= left_column:
            difference -= right.values[right_entry]
            right_entry += 1
        difference *= step.column_multipliers[min(left_column, right_column)]
        total += fabs(difference) if step.opcode == MANHATTAN else difference * difference
    return total
