# Inner products of wide rows, which are computed for a whole rectangle, one chunk of columns at a time.
#
# With AVX-512 the microkernel here is faster than OpenBLAS's, and avoids a second packing. Otherwise BLAS is faster.

cdef enum:
    MICROKERNEL_MICROPANELS = 4


cdef inline bint chunks_use_blas() noexcept nogil:
    return PANEL_BYTES < MICROKERNEL_MICROPANELS * CACHE_LINE_BYTES


cdef inline void run_microkernel(
    Py_ssize_t micropanel_count, const real* left, const real* right, Py_ssize_t depth, real factor, real* out,
    Py_ssize_t stride,
) noexcept nogil:
    """Add `factor` times the product of four left rows and `micropanel_count` micropanels to `out`.

    `micropanel_count` is a constant at each call site, so that the accumulators stay in registers.
    """
    cdef real[COLUMN_ALIGNMENT] sums0, sums1, sums2, sums3
    cdef real value
    cdef Py_ssize_t lane_count = CACHE_LINE_BYTES // sizeof(real), micropanel, j, k = 0
    for j in range(micropanel_count * lane_count):
        sums0[j] = sums1[j] = sums2[j] = sums3[j] = 0
    while True:
        for micropanel in range(micropanel_count):
            for j in range(lane_count):
                value = right[(micropanel * depth + k) * lane_count + j]
                sums0[micropanel * lane_count + j] += left[k] * value
                sums1[micropanel * lane_count + j] += left[depth + k] * value
                sums2[micropanel * lane_count + j] += left[2 * depth + k] * value
                sums3[micropanel * lane_count + j] += left[3 * depth + k] * value
        k += 1
        if k == depth:
            break
    for j in range(micropanel_count * lane_count):
        out[j] += factor * sums0[j]
    for j in range(micropanel_count * lane_count):
        out[stride + j] += factor * sums1[j]
    for j in range(micropanel_count * lane_count):
        out[2 * stride + j] += factor * sums2[j]
    for j in range(micropanel_count * lane_count):
        out[3 * stride + j] += factor * sums3[j]


cdef void dispatch_microkernel(
    Py_ssize_t micropanel_count, const real* left, const real* right, Py_ssize_t depth, real factor, real* out,
    Py_ssize_t stride,
) noexcept nogil:
    if micropanel_count >= 4:
        run_microkernel(4, left, right, depth, factor, out, stride)
    elif micropanel_count == 3:
        run_microkernel(3, left, right, depth, factor, out, stride)
    elif micropanel_count == 2:
        run_microkernel(2, left, right, depth, factor, out, stride)
    elif micropanel_count == 1:
        run_microkernel(1, left, right, depth, factor, out, stride)


cdef inline void pack_chunk(
    const Step* step, bint is_right, Py_ssize_t row_start, Py_ssize_t row_stop, Py_ssize_t column_start,
    Py_ssize_t size, real* out,
) noexcept nogil:
    """Pack `size` columns of rows row_start:row_stop, and accumulate their norms.

    A difference product takes `size` columns from each half of [x, score], and swaps the halves of right rows.
    """
    cdef Py_ssize_t score_size = size if step.opcode == DIFFERENCE_PRODUCT else 0, i
    cdef const RowBlock* block = &step.right if is_right else &step.left
    cdef real* norms = <real*>(step.right_norms if is_right else step.left_norms)
    cdef real* x
    cdef real* score
    for i in range(row_start, row_stop):
        x, score = out + (score_size if is_right else 0), out + (0 if is_right else score_size)
        pack_row(step, block, i, column_start, size, x)
        if score_size:
            pack_row(step, block, i, get_dimension(step) + column_start, size, score)
        if step.opcode != DOT:
            norms[i] += compute_dot(x, score, size)
        if score_size and is_right:
            (<real*>step.recompute_thresholds)[i] += CLOSE_PAIR_RATIO * compute_dot(x, x, size)
        out += size + score_size


cdef inline bint is_gram(const Job* job, const Step* step) noexcept nogil:
    return has_identical_sides(job, step) and step.opcode != DIFFERENCE_PRODUCT


cdef void add_chunk_products(
    const Job* job, const Step* step, Py_ssize_t start, Py_ssize_t size, real factor, real* out,
) noexcept nogil:
    """Add one chunk's products to `out`, skipping the micropanels that lie entirely below a triangle's diagonal."""
    cdef Py_ssize_t lane_count = CACHE_LINE_BYTES // sizeof(real), stride = round_up(job.column_count, COLUMN_ALIGNMENT)
    cdef Py_ssize_t depth = step.left.column_count // get_dimension(step) * size, panel_start = 0, micropanel_count
    cdef Py_ssize_t micropanel, i, j
    cdef real* left = <real*>step.packed_left
    cdef real* right = <real*>step.packed_right
    cdef real* packed_panel = <real*>step.packed_panel
    cdef int32_t[MAX_MICROPANEL_ROWS] row_indices
    for i in range(lane_count):
        row_indices[i] = i
    memset(
        left + job.row_count * depth, 0, (round_up(job.row_count, PANEL_ROWS) - job.row_count) * depth * sizeof(real))
    while panel_start < job.column_count:
        micropanel_count = min(
            <Py_ssize_t>PACKED_MICROPANELS, round_up(job.column_count - panel_start, lane_count) // lane_count)
        for micropanel in range(micropanel_count):
            j = panel_start + micropanel * lane_count
            if not is_gram(job, step):
                pack_chunk(step, True, j, min(j + lane_count, job.column_count), start, size, right)
            interleave_rows(left + j * depth if is_gram(job, step) else right, row_indices, job.column_count - j, depth,
                            packed_panel + micropanel * lane_count * depth)
        i = 0
        while i < job.row_count:
            micropanel = max(0, i - panel_start) // lane_count if job.is_triangle else 0
            while micropanel < micropanel_count:
                dispatch_microkernel(micropanel_count - micropanel, left + i * depth,
                                     packed_panel + micropanel * lane_count * depth, depth, factor,
                                     out + i * stride + panel_start + micropanel * lane_count, stride)
                micropanel += MICROKERNEL_MICROPANELS
            i += PANEL_ROWS
        panel_start += micropanel_count * lane_count


cdef void multiply_in_chunks(const Job* job, Step* step, real* products) noexcept nogil:
    """Compute norms and products such that the metric is left_norms[i] + right_norms[j] + products[i, j]."""
    cdef Py_ssize_t dimension = get_dimension(step), part_count = step.left.column_count // dimension, chunk, start
    cdef Py_ssize_t size, depth, j
    cdef Py_ssize_t chunk_count = round_up(step.left.column_count, CHUNK_COLUMNS) // CHUNK_COLUMNS
    cdef Py_ssize_t stride = round_up(job.column_count, COLUMN_ALIGNMENT)
    cdef real factor = 1 if step.opcode == DOT else -1 if step.opcode == DIFFERENCE_PRODUCT else -2
    cdef real* left = <real*>step.packed_left
    cdef real* right = <real*>step.packed_right
    memset(products, 0, round_up(job.row_count, PANEL_ROWS) * stride * sizeof(real))
    for chunk in range(chunk_count):
        start = chunk * dimension // chunk_count
        size = (chunk + 1) * dimension // chunk_count - start
        depth = part_count * size
        pack_chunk(step, False, 0, job.row_count, start, size, left)
        if not chunks_use_blas():
            add_chunk_products(job, step, start, size, factor, products)
        elif is_gram(job, step):
            add_upper_gram(job.row_count, depth, factor, left, products, stride)
        else:
            pack_chunk(step, True, 0, job.column_count, start, size, right)
            add_product(False, True, job.row_count, job.column_count, depth, factor, left, depth, right, depth,
                        products, stride)
    if is_gram(job, step):
        memcpy(step.right_norms, step.left_norms, job.row_count * sizeof(real))
    for j in range(job.column_count if step.opcode != DIFFERENCE_PRODUCT else 0):
        (<real*>step.recompute_thresholds)[j] = CLOSE_PAIR_RATIO * (<real*>step.right_norms)[j]
