# Tiles of the arc-cosine kernel. A row holds u = (sb / sv, x), then |u| and 1 / |u|; the parameter is sv^2.
#
# With z = 1 - |cos t|, the kernel divided by sv^2 is  max(u.u', 0) / 2 + |u| |u'| z^(3/2) P(z),  where P is
# smooth on [0, 1]. This form needs no arc cosine and has no cancellation. For nearly opposite rows the second
# term is the whole value, and the inner product gives too few digits of z, so z is recomputed from the rows.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport fabs, fma, sqrt
from libc.stdint cimport int64_t


cdef extern from *:
    enum: PANEL_WIDTH  # set by setup.py for each instruction set
    ctypedef double* restrict_pointer "double* __restrict"

cdef enum:
    # A block covers HEIGHT by WIDTH pairs and reads DEPTH values of each row at a time, so that it fits in cache.
    HEIGHT = 64
    WIDTH = 32
    DEPTH = 128
    LANES = 8  # doubles in the widest vector

cdef double OPPOSITE_COSINE = -0.75  # z loses at most two bits where the cosine is above this threshold

cdef struct Block:
    double[WIDTH * DEPTH] packed  # the right rows, interleaved in groups of LANES
    double[HEIGHT * WIDTH] dots, z_values  # u.u' and z for each pair
    double[WIDTH] norms, inverse_norms  # |u'| and 1 / |u'| for the right rows
    const double* left[HEIGHT]
    const double* right[WIDTH]
    int64_t left_count, right_count, dimension  # `dimension` is the length of u
    char[64] padding  # allows aligning the block to a cache line


cdef void pack_rows(const double** rows, int64_t start, int64_t depth, restrict_pointer packed) noexcept nogil:
    """Pack LANES rows in column-major order. The manually unrolled body compiles to vector shuffles."""
    cdef int64_t k
    for k in range(depth):
        packed[0], packed[1] = rows[0][start + k], rows[1][start + k]
        packed[2], packed[3] = rows[2][start + k], rows[3][start + k]
        packed[4], packed[5] = rows[4][start + k], rows[5][start + k]
        packed[6], packed[7] = rows[6][start + k], rows[7][start + k]
        packed += LANES


cdef void accumulate_dots(
    const double** rows, int64_t start, int64_t depth, const double* packed, restrict_pointer dots,
) noexcept nogil:
    """Add the inner products of four rows with one panel to `dots`, or overwrite `dots` if `start` is 0."""
    cdef double[WIDTH] sums0, sums1, sums2, sums3
    cdef double value
    cdef int64_t k = 0, group, lane, j
    for j in range(PANEL_WIDTH):
        sums0[j] = sums1[j] = sums2[j] = sums3[j] = 0
    while True:  # a loop that could run zero times would make the compiler spill the sums to memory
        for group in range((PANEL_WIDTH + LANES - 1) // LANES):
            for lane in range(min(<int>PANEL_WIDTH, <int>LANES)):
                value, j = packed[(group * DEPTH + k) * LANES + lane], group * LANES + lane
                sums0[j] += rows[0][start + k] * value
                sums1[j] += rows[1][start + k] * value
                sums2[j] += rows[2][start + k] * value
                sums3[j] += rows[3][start + k] * value
        k += 1
        if k == depth:
            break
    if start == 0:
        for j in range(PANEL_WIDTH):
            dots[j], dots[WIDTH + j] = sums0[j] + 0, sums1[j] + 0  # without + 0, the sums spill to memory
            dots[2 * WIDTH + j], dots[3 * WIDTH + j] = sums2[j] + 0, sums3[j] + 0
    else:
        for j in range(PANEL_WIDTH):
            dots[j] += sums0[j]
            dots[WIDTH + j] += sums1[j]
            dots[2 * WIDTH + j] += sums2[j]
            dots[3 * WIDTH + j] += sums3[j]


cdef void compute_dots(Block* block) noexcept nogil:
    cdef int64_t start, depth, chunk, i, j
    for chunk in range((block.dimension + DEPTH - 1) // DEPTH):
        start = chunk * DEPTH
        depth = min(<int64_t>DEPTH, block.dimension - start)
        for j in range(WIDTH // LANES):
            pack_rows(block.right + j * LANES, start, depth, block.packed + j * LANES * DEPTH)
        for i in range(0, block.left_count, 4):
            for j in range(WIDTH // PANEL_WIDTH):
                accumulate_dots(block.left + i, start, depth,
                                block.packed + j * PANEL_WIDTH // LANES * LANES * DEPTH + j * PANEL_WIDTH % LANES,
                                block.dots + i * WIDTH + j * PANEL_WIDTH)


cdef inline double sum_lanes(const double* lanes) noexcept nogil:
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))


cdef double compute_opposite_z(
    const double* u, const double* v, int64_t dimension, double dot, double cosine,
) noexcept nogil:
    """Return z = sin^2 t / (1 - cos t), from the component of v that is orthogonal to u.

    A fused multiply-add gives each entry of v - ratio u to full relative precision. The rounding error of `ratio`
    leaves a component parallel to u, which `projection` measures so that it can be subtracted.
    """
    cdef double[LANES] squares, products
    cdef double ratio = dot * u[dimension + 1] * u[dimension + 1], residual, squared_norm = 0, projection = 0
    cdef int64_t start, k
    if dimension >= LANES:
        for k in range(LANES):
            squares[k] = products[k] = 0
        for start in range(dimension // LANES):
            for k in range(LANES):
                residual = fma(-ratio, u[start * LANES + k], v[start * LANES + k])
                squares[k] += residual * residual
                products[k] += residual * u[start * LANES + k]
        squared_norm, projection = sum_lanes(squares), sum_lanes(products)
    for k in range(dimension // LANES * LANES, dimension):
        residual = fma(-ratio, u[k], v[k])
        squared_norm += residual * residual
        projection += residual * u[k]
    projection *= u[dimension + 1]
    return max(squared_norm - projection * projection, 0.0) * v[dimension + 1] * v[dimension + 1] / (1 - cosine)


cdef void compute_z_values(Block* block) noexcept nogil:
    cdef double[WIDTH] min_cosines
    cdef double inverse_norm, cosine
    cdef int64_t i, j, opposite_count = 0
    for j in range(WIDTH):
        min_cosines[j] = 1
    for i in range(block.left_count):
        inverse_norm = block.left[i][block.dimension + 1]
        for j in range(WIDTH):
            cosine = block.dots[i * WIDTH + j] * (inverse_norm * block.inverse_norms[j])
            min_cosines[j] = min_cosines[j] if min_cosines[j] < cosine else cosine
            block.z_values[i * WIDTH + j] = fabs(1 - fabs(cosine))  # rounding can make |cosine| exceed 1
    for j in range(WIDTH):
        opposite_count += min_cosines[j] < OPPOSITE_COSINE
    for j in range(block.right_count if opposite_count else 0):
        if min_cosines[j] < OPPOSITE_COSINE:
            recompute_column(block, j)


cdef void recompute_column(Block* block, int64_t j) noexcept nogil:
    """Recompute z for the nearly opposite pairs of column j. Collecting their indices first avoids a branch."""
    cdef int64_t[HEIGHT] row_indices
    cdef int64_t count = 0, i, k
    cdef double* z_values = block.z_values + j
    cdef const double* dots = block.dots + j
    for i in range(block.left_count):
        row_indices[count] = i
        count += (dots[i * WIDTH] < 0) & (z_values[i * WIDTH] < 1 + OPPOSITE_COSINE)
    for k in range(count):
        i = row_indices[k]
        z_values[i * WIDTH] = compute_opposite_z(
            block.left[i], block.right[j], block.dimension, dots[i * WIDTH], z_values[i * WIDTH] - 1)


cdef inline double evaluate_polynomial(double z) noexcept nogil:
    """Evaluate a Chebyshev fit of P(z) = (sin s - s cos s) / (2 pi z^(3/2)), where cos s = 1 - z, within 3.4e-16."""
    cdef double z2 = z * z, even, odd  # two independent Horner chains execute in parallel
    even = (-8.074377748711992e-07 * z2 - 3.7707703632994593e-06) * z2 - 3.2848567061200474e-06
    even = ((even * z2 + 2.431635603627791e-07) * z2 + 8.084247836295251e-06) * z2 + 7.770767659681165e-05
    odd = (1.406847583576847e-07 * z2 + 2.259408020345355e-06) * z2 + 4.374469548189042e-06
    odd = ((odd * z2 + 2.3906484999005695e-06) * z2 + 3.1369341024530587e-06) * z2 + 2.4216853507032594e-05
    odd = (odd * z2 + 0.0002791159634959937) * z2 + 0.007502635967990798
    return ((even * z2 + 0.0012057807793053844) * z + odd) * z + 0.15005271935951764


cdef void store_values(const Block* block, double factor, restrict_pointer out, int64_t stride) noexcept nogil:
    cdef double norm, z, dot
    cdef int64_t i, j
    for i in range(block.left_count):
        norm = factor * block.left[i][block.dimension]
        for j in range(block.right_count):
            z, dot = block.z_values[i * WIDTH + j], block.dots[i * WIDTH + j]
            out[i * stride + j] = (
                norm * block.norms[j] * z * evaluate_polynomial(z) * sqrt(z) + 0.25 * factor * (dot + fabs(dot)))


cdef int compute_tile(
    const double* a, int64_t left_count, const double* b, int64_t right_count, int64_t row_length, double* out,
    int64_t stride, const double* parameters,
) noexcept nogil:
    """The signature must match `ustatx_tile` in ustatx.h."""
    cdef Block storage
    cdef Block* block = <Block*>((<size_t>&storage + 63) // 64 * 64)
    cdef int64_t row_block, column_block, i, j, k
    block.dimension = row_length - 2
    for row_block in range((left_count + HEIGHT - 1) // HEIGHT):
        i = row_block * HEIGHT
        block.left_count = min(<int64_t>HEIGHT, left_count - i)
        for k in range((block.left_count + 3) // 4 * 4):  # pad to a multiple of 4 by repeating the last row
            block.left[k] = a + min(i + k, left_count - 1) * row_length
        for column_block in range((right_count + WIDTH - 1) // WIDTH):
            j = column_block * WIDTH
            block.right_count = min(<int64_t>WIDTH, right_count - j)
            for k in range(WIDTH):
                block.right[k] = b + min(j + k, right_count - 1) * row_length
                block.norms[k] = block.right[k][row_length - 2]
                block.inverse_norms[k] = block.right[k][row_length - 1]
            compute_dots(block)
            compute_z_values(block)
            store_values(block, parameters[0], out + i * stride + j, stride)
    return 0


capsule = PyCapsule_New(<void*>compute_tile, b"ustatx.tile", NULL)
