# Sinks, which consume finished tiles. A sink accumulates into its results, so the caller must zero them first.

cdef enum Operation:
    REDUCE, MATMUL, EVALUATE, COLLECT, SIGN_FORMS, INNER_PRODUCTS

cdef struct Sink:
    Operation operation
    # REDUCE: `left` holds the row sums, (outputs, rows), and `right` the column sums, (outputs, columns).
    # MATMUL: `left` holds U right_factor, (outputs, rows, rank), and `right` holds U' left_factor, (outputs, columns,
    # rank). Either may be NULL.
    # EVALUATE: `left` holds the matrices, (outputs, rows, columns).
    # COLLECT: `left` holds the positive entries, and `count` is their number.
    # SIGN_FORMS: `left` holds the forms, (outputs, count), for the sign vectors in the two factors.
    # INNER_PRODUCTS: `left` holds the sums, (outputs,), and `right_factor` the matrices, (outputs, rows, columns).
    char* left
    char* right
    double* squares  # (outputs,)
    double* diagonal  # (outputs, rows) for a triangle, or NULL
    const char* left_factor
    const char* right_factor
    Py_ssize_t rank, count
    double* row_lanes
    double* square_lanes
    double* tables
    double* running_sums


cdef inline Sink create_sink(Operation operation, char* left, char* right) noexcept nogil:
    cdef Sink sink
    memset(&sink, 0, sizeof(Sink))
    sink.operation, sink.left, sink.right = operation, left, right
    return sink


cdef void assign_sink_scratch(const Job* job, Sink* sink, Arena* arena) noexcept nogil:
    if sink.operation == REDUCE:
        sink.row_lanes = <double*>allocate_bytes(arena, job.output_count * job.tile_height * LANES * sizeof(double))
        sink.square_lanes = <double*>allocate_bytes(arena, job.output_count * LANES * sizeof(double))
    elif sink.operation == SIGN_FORMS:
        sink.tables = <double*>allocate_bytes(arena, TABLE_COUNT * 16 * STRIP_WIDTH * sizeof(double))
        sink.running_sums = <double*>allocate_bytes(
            arena, min(sink.count, SIGN_BATCH_SIZE) * STRIP_WIDTH * sizeof(double))
        if arena.base:
            memset(sink.running_sums, 0, min(sink.count, SIGN_BATCH_SIZE) * STRIP_WIDTH * sizeof(double))


cdef void begin_tile_row(const Job* job, Sink* sink) noexcept nogil:
    if sink.operation == REDUCE:
        memset(sink.row_lanes, 0, job.output_count * job.tile_height * LANES * sizeof(double))
        memset(sink.square_lanes, 0, job.output_count * LANES * sizeof(double))


cdef void end_tile_row(const Job* job, Sink* sink, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t output, i
    if sink.operation != REDUCE:
        return
    for output in range(job.output_count):
        sink.squares[output] += sum_lanes(sink.square_lanes + output * LANES)
        for i in range(tile.row_count):
            (<double*>sink.left)[output * job.row_count + tile.row_start + i] += sum_lanes(
                sink.row_lanes + (output * job.tile_height + i) * LANES)


cdef void add_tile_sums(
    const Tile* tile, const real* values, unaliased row_lanes, double* column_sums, double* square_lanes,
) noexcept nogil:
    cdef double[COLUMN_ALIGNMENT] column_lanes, squares
    cdef double x, y
    cdef Py_ssize_t start = 0, row_count = tile.row_count, stride = tile.width, i, j
    for j in range(COLUMN_ALIGNMENT):
        squares[j] = 0
    while start < tile.column_count:
        for j in range(COLUMN_ALIGNMENT):
            column_lanes[j] = 0
        for i in range(row_count):
            for j in range(LANES):
                x, y = values[i * stride + start + j], values[i * stride + start + LANES + j]
                row_lanes[i * LANES + j] += x + y
                column_lanes[j] += x
                column_lanes[LANES + j] += y
                squares[j] += x * x
                squares[LANES + j] += y * y
        for j in range(min(COLUMN_ALIGNMENT, tile.column_count - start)):
            column_sums[start + j] += column_lanes[j]
        start += COLUMN_ALIGNMENT
    for j in range(LANES):
        square_lanes[j] += squares[j] + squares[LANES + j]


cdef void add_tile_products(
    const Job* job, const Sink* sink, const Tile* tile, Py_ssize_t output, const real* values,
) noexcept nogil:
    cdef Py_ssize_t rank = sink.rank
    if sink.left:
        add_product[real](False, False, tile.row_count, rank, tile.column_count, 1, values, tile.width,
                          <real*>sink.right_factor + tile.column_start * rank, rank,
                          <real*>sink.left + (output * job.row_count + tile.row_start) * rank, rank)
    if sink.right:
        add_product[real](True, False, tile.column_count, rank, tile.row_count, 1, values, tile.width,
                          <real*>sink.left_factor + tile.row_start * rank, rank,
                          <real*>sink.right + (output * job.column_count + tile.column_start) * rank, rank)


cdef double compute_tile_inner_product(
    const Tile* tile, const double* values, const double* matrix, Py_ssize_t stride,
) noexcept nogil:
    cdef double[COLUMN_ALIGNMENT] sums
    cdef Py_ssize_t start = 0, i, j
    for j in range(COLUMN_ALIGNMENT):
        sums[j] = 0
    while start + COLUMN_ALIGNMENT <= tile.column_count:
        for i in range(tile.row_count):
            for j in range(COLUMN_ALIGNMENT):
                sums[j] += values[i * tile.width + start + j] * matrix[i * stride + start + j]
        start += COLUMN_ALIGNMENT
    for i in range(tile.row_count):
        for j in range(tile.column_count - start):
            sums[j] += values[i * tile.width + start + j] * matrix[i * stride + start + j]
    return sum_lanes(sums) + sum_lanes(sums + LANES)


cdef void collect_tile(const Job* job, Sink* sink, const Tile* tile, const real* values) noexcept nogil:
    cdef real* out = <real*>sink.left + sink.count
    cdef const real* row
    cdef Py_ssize_t start, size, positive_count, i, j
    for i in range(tile.row_count):
        start = max(0, tile.row_start + i + 1 - tile.column_start) if job.is_triangle else 0
        row, size, positive_count = values + i * tile.width + start, tile.column_count - start, 0
        for j in range(size):
            out[j] = row[j]
            positive_count += row[j] > 0
        if positive_count < size:  # the rare case, which does not vectorize
            positive_count = 0
            for j in range(size):
                out[positive_count] = row[j]
                positive_count += row[j] > 0
        out += positive_count
    sink.count = out - <real*>sink.left


cdef void mask_tile(const Job* job, const Tile* tile, real* values, double* diagonal) noexcept nogil:
    """Zero the padding and, in a triangle, the pairs with i >= j, so that the diagonal is never accumulated."""
    cdef Py_ssize_t i, diagonal_column
    if tile.column_count < tile.width:
        for i in range(tile.row_count):
            memset(values + i * tile.width + tile.column_count, 0, (tile.width - tile.column_count) * sizeof(real))
    if job.is_triangle and tile.column_start < tile.row_start + tile.row_count:
        for i in range(max(0, tile.column_start - tile.row_start), tile.row_count):
            diagonal_column = tile.row_start + i - tile.column_start
            if diagonal and diagonal_column < tile.column_count:
                diagonal[tile.row_start + i] = values[i * tile.width + diagonal_column]
            memset(values + i * tile.width, 0, min(diagonal_column + 1, tile.width) * sizeof(real))


cdef void consume_tile(const Job* job, Sink* sink, const Tile* tile, Py_ssize_t output, real* values) noexcept nogil:
    cdef Py_ssize_t i
    mask_tile(job, tile, values, sink.diagonal + output * job.row_count if sink.diagonal else NULL)
    if sink.operation == REDUCE:
        add_tile_sums(tile, values, sink.row_lanes + output * job.tile_height * LANES,
                      <double*>sink.right + output * job.column_count + tile.column_start,
                      sink.square_lanes + output * LANES)
    elif sink.operation == MATMUL:
        add_tile_products(job, sink, tile, output, values)
    elif sink.operation == SIGN_FORMS:
        add_sign_forms(tile, <double*>values, <uint32_t*>sink.left_factor, <uint32_t*>sink.right_factor, sink.count,
                       sink.tables, sink.running_sums, <double*>sink.left + output * sink.count)
    elif sink.operation == INNER_PRODUCTS:
        (<double*>sink.left)[output] += compute_tile_inner_product(
            tile, <double*>values,
            <double*>sink.right_factor + (output * job.row_count + tile.row_start) * job.column_count
            + tile.column_start, job.column_count)
    elif sink.operation == COLLECT:
        collect_tile(job, sink, tile, values)
    else:
        for i in range(tile.row_count):
            memcpy(
                <real*>sink.left + (output * job.row_count + tile.row_start + i) * job.column_count + tile.column_start,
                values + i * tile.width, tile.column_count * sizeof(real))
