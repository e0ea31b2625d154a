# The structs that describe one rectangle of work, and the helpers that the other parts share.

ctypedef fused real:
    float
    double

cdef extern from *:
    enum: PANEL_BYTES  # set by setup.py for each instruction set
    # No other pointer aliases this memory, so the compiler may keep accumulators in registers.
    ctypedef double* unaliased "double* __restrict"
    ctypedef void* unaliased_memory "void* __restrict"

cdef enum:
    PANEL_ROWS = 4
    LANES = 32  # independent partial sums, because a scalar sum does not vectorize
    COLUMN_ALIGNMENT = 64  # a tile's width is a multiple of this, so that no loop has a remainder
    CACHE_LINE_BYTES = 64
    MAX_MICROPANEL_ROWS = 16  # a micropanel interleaves as many rows as one cache line has elements

cdef enum Opcode:
    # Metrics, which read packed rows
    SQUARED_DISTANCE, MANHATTAN, HAMMING, DIFFERENCE_PRODUCT, DOT
    # Per-row values: the single column of the left or the right block, broadcast over the tile
    LEFT_VALUE, RIGHT_VALUE
    # Plugin callbacks
    PYTHON_TILE, PYTHON_PROFILE, C_TILE, C_PROFILE
    # Element-wise: f(x_scale x + x_offset) + output_offset. A binary f also takes y_scale y + y_offset.
    IDENTITY, ADD, MULTIPLY, EXP2, LOG, SQRT, RSQRT, RECIPROCAL, ABS, SIGN
    # Passes `x_register` to the sink; `output_register` holds the index of the output.
    EMIT

cdef struct RowBlock:
    const char* data
    Py_ssize_t column_count
    Py_ssize_t stride_bytes
    bint is_float32

cdef struct SparseBlock:  # compressed sparse rows, whose column indices increase within each row
    const double* values
    const int32_t* column_indices
    const int64_t* row_starts

cdef struct Step:
    Opcode opcode
    int output_register, x_register, y_register
    double x_scale, x_offset, y_scale, y_offset, output_offset
    RowBlock left, right
    SparseBlock sparse_left, sparse_right
    const double* shift  # of the stored values in each column; NULL for dense rows
    const double* column_multipliers
    const double* centre
    void* function
    const double* parameters
    # Scratch memory, allocated for each rectangle
    char* packed_left
    char* packed_right
    char* left_norms
    char* right_norms
    char* recompute_thresholds  # for each right row, the squared distance below which a pair is recomputed
    char* products
    char* packed_panel
    double* local_centre
    double* row_buffer
    int32_t* packed_row_indices  # of the sparse values in `packed_right`
    int64_t* column_starts  # the offset of each column in `packed_right`

cdef struct Job:
    Step* steps
    int step_count, register_count, output_count
    bint use_float32
    Py_ssize_t row_count, column_count  # of the rectangle: the numbers of left rows and of right rows
    bint is_triangle  # both sides are the same rows, and only pairs with i < j are visited
    Py_ssize_t tile_height, tile_width
    char* registers
    char* column_minima

cdef struct Tile:
    Py_ssize_t row_start, column_start  # offsets within the rectangle
    Py_ssize_t row_count, column_count  # excluding padding
    Py_ssize_t height, width  # including padding; `width` is also the row stride
    bint is_triangle

cdef struct Arena:
    char* base  # NULL in the dry run that measures the required memory
    size_t used_bytes


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return (value + multiple - 1) // multiple * multiple


cdef inline char* allocate_bytes(Arena* arena, size_t byte_count) noexcept nogil:
    cdef size_t start = round_up(<size_t>arena.base + arena.used_bytes, 64)
    arena.used_bytes = start + byte_count - <size_t>arena.base
    return <char*>start


cdef inline size_t get_item_size(const Job* job) noexcept nogil:
    return sizeof(float) if job.use_float32 else sizeof(double)


cdef inline const double* read_row(const RowBlock* block, Py_ssize_t i, double* buffer) noexcept nogil:
    """Return row i as float64: a pointer into the block if it is float64, or else `buffer` with a converted copy."""
    cdef const char* row = block.data + i * block.stride_bytes
    cdef Py_ssize_t k
    if not block.is_float32:
        return <const double*>row
    for k in range(block.column_count):
        buffer[k] = (<const float*>row)[k]
    return buffer


cdef void interleave_rows(
    const real* matrix, const int32_t* row_indices, Py_ssize_t row_count, Py_ssize_t column_count, unaliased_memory out,
) noexcept nogil:
    """Transpose the indexed rows into a micropanel. If `row_count` does not fill it, repeat the last row."""
    cdef const real* row_pointers[MAX_MICROPANEL_ROWS]
    cdef Py_ssize_t lane_count = CACHE_LINE_BYTES // sizeof(real), i, j
    for i in range(lane_count):
        row_pointers[i] = matrix + row_indices[min(i, row_count - 1)] * column_count
    for j in range(column_count):
        for i in range(lane_count):
            (<real*>out)[j * lane_count + i] = row_pointers[i][j]


cdef inline double sum_lanes(const double* lanes) noexcept nogil:
    cdef double[8] partial_sums
    cdef Py_ssize_t k
    for k in range(8):
        partial_sums[k] = (lanes[k] + lanes[k + 8]) + (lanes[k + 16] + lanes[k + 24])
    return (((partial_sums[0] + partial_sums[4]) + (partial_sums[2] + partial_sums[6]))
            + ((partial_sums[1] + partial_sums[5]) + (partial_sums[3] + partial_sums[7])))


cdef double pairwise_sum(const double* values, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t half, k
    if size > LANES:
        half = round_up(size // 2, LANES)
        return pairwise_sum(values, half) + pairwise_sum(values + half, size - half)
    if size == LANES:
        return sum_lanes(values)
    for k in range(size):
        total += values[k]
    return total
