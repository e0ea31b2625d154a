# Packs the two blocks of rows for the metric steps of metrics.pxi, once for each rectangle.

cdef enum:
    MAX_DIRECT_DIMENSION = 4  # up to this dimension, direct differences are as fast as inner products
    MIN_WIDE_COLUMNS = 9 * PANEL_BYTES // 2  # rows with at least this many columns do not stay in cache
    CHUNK_COLUMNS = 384  # columns of wide rows that are packed at a time
    PACKED_MICROPANELS = 20  # micropanels of right rows in `packed_panel`, which fill half of the L2 cache

# r^2 < 1e-3 (|x|^2 + |x'|^2) puts the two norms within 10% of each other, so it implies r^2 < CLOSE_PAIR_RATIO |x'|^2.
cdef double CLOSE_PAIR_RATIO = 2.2e-3


cdef inline Py_ssize_t get_dimension(const Step* step) noexcept nogil:
    return step.left.column_count // 2 if step.opcode == DIFFERENCE_PRODUCT else step.left.column_count


cdef inline bint has_product_form(const Step* step) noexcept nogil:
    return step.opcode != MANHATTAN and step.opcode != HAMMING


cdef inline bint is_direct(const Step* step) noexcept nogil:
    return not is_sparse(step) and (
        not has_product_form(step) or (step.opcode != DOT and get_dimension(step) <= MAX_DIRECT_DIMENSION))


cdef inline bint is_wide(const Step* step) noexcept nogil:
    return step.left.column_count >= MIN_WIDE_COLUMNS and has_product_form(step)


cdef inline bint has_identical_sides(const Job* job, const Step* step) noexcept nogil:
    return job.is_triangle and step.left.data == step.right.data


cdef void assign_metric_scratch(const Job* job, Step* step, Arena* arena) noexcept nogil:
    cdef size_t item_size = sizeof(double) if is_direct(step) else get_item_size(job)
    cdef Py_ssize_t height = round_up(job.row_count, PANEL_ROWS), width = round_up(job.column_count, COLUMN_ALIGNMENT)
    cdef Py_ssize_t row_size = step.left.column_count
    cdef Py_ssize_t depth = CHUNK_COLUMNS if is_wide(step) else row_size
    step.left_norms = allocate_bytes(arena, height * item_size)
    step.right_norms = allocate_bytes(arena, width * item_size)
    step.recompute_thresholds = allocate_bytes(arena, width * item_size)
    if is_sparse(step):
        assign_sparse_scratch(job, step, arena)
        return
    step.packed_left = allocate_bytes(arena, height * depth * item_size)
    step.packed_right = allocate_bytes(arena, width * depth * item_size)
    step.products = allocate_bytes(arena, height * width * item_size if is_wide(step) else 0)
    step.packed_panel = allocate_bytes(
        arena, PACKED_MICROPANELS * CACHE_LINE_BYTES * CHUNK_COLUMNS if is_wide(step) else 0)
    step.local_centre = <double*>allocate_bytes(arena, row_size * sizeof(double))
    step.row_buffer = <double*>allocate_bytes(arena, 3 * row_size * sizeof(double))


cdef inline double compute_dot(const real* x, const real* y, Py_ssize_t size) noexcept nogil:
    cdef real[32] lanes  # a scalar sum does not vectorize
    cdef double total = 0
    cdef Py_ssize_t block, k, block_count = size // 32
    if block_count:
        memset(lanes, 0, sizeof(lanes))
        for block in range(block_count):
            for k in range(32):
                lanes[k] += x[32 * block + k] * y[32 * block + k]
        for k in range(8):
            total += (lanes[k] + lanes[k + 8]) + (lanes[k + 16] + lanes[k + 24])
    for k in range(32 * block_count, size):
        total += x[k] * y[k]
    return total


cdef void choose_centre(const Job* job, Step* step) noexcept nogil:
    """Use the column-wise median of three rows, which is robust to one outlier and needs no pass over the data."""
    cdef Py_ssize_t row_size = step.left.column_count, k
    cdef const double* first = read_row(&step.left, 0, step.row_buffer)
    cdef const double* middle = read_row(&step.left, job.row_count // 2, step.row_buffer + row_size)
    cdef const double* last = read_row(&step.left, job.row_count - 1, step.row_buffer + 2 * row_size)
    for k in range(row_size):
        step.local_centre[k] = max(min(first[k], middle[k]), min(max(first[k], middle[k]), last[k]))


cdef inline void pack_row(
    const Step* step, const RowBlock* block, Py_ssize_t i, Py_ssize_t start, Py_ssize_t size, real* out,
) noexcept nogil:
    """Write columns start:start + size of row i to `out`, centred and scaled by the column multipliers."""
    cdef const char* row = block.data + i * block.stride_bytes
    cdef const double* multipliers = step.column_multipliers + start
    cdef const double* centre = (step.centre if step.opcode == DOT else step.local_centre) + start
    cdef Py_ssize_t k
    if block.is_float32:
        for k in range(size):
            out[k] = ((<const float*>row)[start + k] - centre[k]) * multipliers[k]
    else:
        for k in range(size):
            out[k] = ((<const double*>row)[start + k] - centre[k]) * multipliers[k]


cdef inline void store_in_panel(
    const real* row, Py_ssize_t row_size, Py_ssize_t j, real factor, real* packed,
) noexcept nogil:
    """Store right row j transposed within its panel, so that the inner loops vectorize across right rows."""
    cdef Py_ssize_t panel_width = PANEL_BYTES // sizeof(real), k
    packed += j // panel_width * panel_width * row_size + j % panel_width
    for k in range(row_size):
        packed[k * panel_width] = factor * row[k]


cdef void pack_direct(const Job* job, Step* step) noexcept nogil:
    """Pack the rows without centering or scaling, because only the difference of unscaled values is exact."""
    cdef Py_ssize_t row_size = step.left.column_count, i
    for i in range(round_up(job.row_count, PANEL_ROWS)):
        memcpy(step.packed_left + i * row_size * sizeof(double),
               read_row(&step.left, min(i, job.row_count - 1), step.row_buffer), row_size * sizeof(double))
    for i in range(round_up(job.column_count, COLUMN_ALIGNMENT)):
        store_in_panel[double](read_row(&step.right, min(i, job.column_count - 1), step.row_buffer), row_size, i, 1,
                               <double*>step.packed_right)


cdef void pack_panels(const Job* job, Step* step, real* left) noexcept nogil:
    """Pack rows and compute norms such that the metric is left_norms[i] + right_norms[j] + left[i].right[j]."""
    cdef Py_ssize_t row_size = step.left.column_count, dimension = get_dimension(step)
    cdef Py_ssize_t score_offset = row_size - dimension, i, k
    cdef real factor = 1 if step.opcode == DOT else -1 if step.opcode == DIFFERENCE_PRODUCT else -2
    cdef real* right = <real*>step.packed_right
    cdef real* row
    # Padding rows equal the centre, so they are not close to any row that needs recomputation.
    memset(left + job.row_count * row_size, 0,
           (round_up(job.row_count, PANEL_ROWS) - job.row_count) * row_size * sizeof(real))
    memset(right + (round_up(job.column_count, COLUMN_ALIGNMENT) - COLUMN_ALIGNMENT) * row_size, 0,
           COLUMN_ALIGNMENT * row_size * sizeof(real))
    for i in range(job.row_count):
        row = left + i * row_size
        pack_row(step, &step.left, i, 0, row_size, row)
        if step.opcode != DOT:
            (<real*>step.left_norms)[i] = compute_dot(row, row + score_offset, dimension)
    row = <real*>step.row_buffer
    for i in range(job.column_count):
        pack_row(step, &step.right, i, 0, row_size, row)
        if step.opcode != DOT:
            (<real*>step.right_norms)[i] = compute_dot(row, row + score_offset, dimension)
            (<real*>step.recompute_thresholds)[i] = CLOSE_PAIR_RATIO * (
                compute_dot(row, row, dimension) if score_offset else (<real*>step.right_norms)[i])
        for k in range(score_offset):
            row[k], row[score_offset + k] = row[score_offset + k], row[k]
        store_in_panel(row, row_size, i, factor, right)
