# Computes sum_{i, j} A[i, j] B[p[i], p[j]] for many permutations p, where B, or a range of its columns, is stored.
#
# Loading B's entries one at a time would be scalar and memory-bound. Instead a chunk of B's columns stays in cache. A
# is packed into micropanels, and the rows of the chunk that one micropanel needs are interleaved in the same way, so
# that one vector load reads a column of all of those rows.

cdef enum:
    GATHER_CHUNK_BYTES = 640000  # most of the L2 cache
    MAX_GATHER_COLUMNS = 256  # bounds the rounding error of a float32 sum


cdef void add_gathered_products(
    const real* a_micropanel, const real* b_micropanel, const int32_t* columns, Py_ssize_t size, unaliased lanes,
) noexcept nogil:
    """`size` is a multiple of 4. Four independent accumulators hide the latency of the additions."""
    cdef real[MAX_MICROPANEL_ROWS] sums0, sums1, sums2, sums3
    cdef Py_ssize_t lane_count = CACHE_LINE_BYTES // sizeof(real), _, i
    for i in range(lane_count):
        sums0[i] = sums1[i] = sums2[i] = sums3[i] = 0
    for _ in range(size // 4):
        for i in range(lane_count):
            sums0[i] += b_micropanel[i] * a_micropanel[<Py_ssize_t>columns[0] * lane_count + i]
            sums1[i] += b_micropanel[lane_count + i] * a_micropanel[<Py_ssize_t>columns[1] * lane_count + i]
            sums2[i] += b_micropanel[2 * lane_count + i] * a_micropanel[<Py_ssize_t>columns[2] * lane_count + i]
            sums3[i] += b_micropanel[3 * lane_count + i] * a_micropanel[<Py_ssize_t>columns[3] * lane_count + i]
        b_micropanel += 4 * lane_count
        columns += 4
    for i in range(lane_count):
        lanes[i] += (sums0[i] + sums1[i]) + (sums2[i] + sums3[i])


def sum_permuted_products(
    const double[:, :, ::1] rows, Py_ssize_t row_start, const real[:, ::1] matrix, Py_ssize_t column_start,
    const int32_t[:, ::1] permutations, const int32_t[:, ::1] inverses,
):
    """Return the sum for each matrix A and each permutation, computed in the precision of `matrix`.

    `rows` holds the rows of each A from `row_start`. `matrix` holds B's columns from `column_start`, which is a
    multiple of MAX_MICROPANEL_ROWS. `inverses` holds the inverse permutations, zero-padded to such a multiple.
    """
    cdef Py_ssize_t output_count = rows.shape[0], row_count = rows.shape[1], sample_size = matrix.shape[0]
    cdef Py_ssize_t permutation_count = permutations.shape[0]
    cdef Py_ssize_t lane_count = CACHE_LINE_BYTES // sizeof(real)
    cdef Py_ssize_t micropanel_count = round_up(row_count, lane_count) // lane_count
    cdef Py_ssize_t max_width = round_up(
        min(<Py_ssize_t>(GATHER_CHUNK_BYTES // sizeof(real)) // sample_size, sample_size, MAX_GATHER_COLUMNS),
        lane_count)
    cdef Py_ssize_t start = 0, width, chunk_size, micropanel, output, permutation, i, j
    cdef double[:, :, ::1] lanes = np.zeros((output_count, permutation_count, lane_count))
    cdef Py_ssize_t a_size = micropanel_count * output_count * sample_size * lane_count
    buffer = create_zeros((sample_size * max_width + max_width * lane_count + a_size + lane_count,), real is float)
    cdef real* chunk = <real*>round_up(<size_t>get_data(buffer), CACHE_LINE_BYTES)
    cdef real* b_micropanel = chunk + sample_size * max_width
    cdef real* a_micropanels = b_micropanel + max_width * lane_count
    with nogil:
        for output in range(output_count):
            for i in range(row_count):
                for j in range(sample_size):
                    if j != row_start + i:
                        a_micropanels[
                            ((i // lane_count * output_count + output) * sample_size + j) * lane_count + i % lane_count
                        ] = rows[output, i, j]
        while start < matrix.shape[1]:
            chunk_size = min(max_width, matrix.shape[1] - start)
            width = round_up(chunk_size, lane_count)
            for i in range(sample_size):
                memcpy(chunk + i * width, &matrix[i, start], chunk_size * sizeof(real))
                memset(chunk + i * width + chunk_size, 0, (width - chunk_size) * sizeof(real))
            for micropanel in range(micropanel_count):
                for permutation in range(permutation_count):
                    interleave_rows(chunk, &permutations[permutation, row_start + micropanel * lane_count],
                                    row_count - micropanel * lane_count, width, b_micropanel)
                    for output in range(output_count):
                        add_gathered_products(
                            a_micropanels + (micropanel * output_count + output) * sample_size * lane_count,
                            b_micropanel, &inverses[permutation, column_start + start], width,
                            &lanes[output, permutation, 0])
            start += max_width
    return np.sum(lanes, axis=2)
