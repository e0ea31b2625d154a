# The tile loop, which every operation uses.

cdef enum:
    L1_CACHE_BYTES = 32768  # the registers of one tile share the L1 cache


cdef void choose_tile_shape(Job* job, const Sink* sink) noexcept nogil:
    cdef int k
    job.tile_width = COLUMN_ALIGNMENT
    job.tile_height = 64
    while (job.tile_height > 16
           and 2 * job.register_count * job.tile_height * COLUMN_ALIGNMENT * get_item_size(job) > L1_CACHE_BYTES):
        job.tile_height //= 2
    if sink.operation == MATMUL:  # BLAS repacks a factor for each tile
        job.tile_height = job.tile_width = 128 if sink.rank <= 32 else 256
    if sink.operation == SIGN_FORMS:  # the column signs are applied once for each tile
        job.tile_height = 512
    for k in range(job.step_count):
        # Larger tiles amortize the overhead of a Python call.
        if job.steps[k].opcode == PYTHON_TILE or job.steps[k].opcode == PYTHON_PROFILE:
            job.tile_height, job.tile_width = 128, 256
    job.tile_height = min(job.tile_height, round_up(job.row_count, PANEL_ROWS))
    job.tile_width = min(job.tile_width, round_up(job.column_count, COLUMN_ALIGNMENT))


cdef size_t assign_scratch(Job* job, Sink* sink, char* memory) noexcept nogil:
    """Partition `memory` into scratch buffers and return the bytes required. With NULL, only compute the size."""
    cdef Arena arena = Arena(memory, 0)
    cdef int k
    choose_tile_shape(job, sink)
    job.registers = allocate_bytes(&arena, job.register_count * job.tile_height * job.tile_width * get_item_size(job))
    job.column_minima = allocate_bytes(&arena, job.tile_width * get_item_size(job))
    assign_sink_scratch(job, sink, &arena)
    for k in range(job.step_count):
        if job.steps[k].opcode <= DOT:
            assign_metric_scratch(job, &job.steps[k], &arena)
    return arena.used_bytes + 64  # padding to align the start


cdef int run_tile(const Job* job, Sink* sink, const Tile* tile, real* registers) except -1 nogil:
    cdef Py_ssize_t register_size = job.tile_height * job.tile_width
    cdef const Step* step
    cdef real* x
    cdef int k
    for k in range(job.step_count):
        step = &job.steps[k]
        x = registers + step.x_register * register_size
        if step.opcode <= DOT:
            run_metric(job, step, tile, x, registers + step.output_register * register_size)
        elif step.opcode <= RIGHT_VALUE:
            broadcast_values(step, tile, registers + step.output_register * register_size)
        elif step.opcode <= C_PROFILE:
            if run_callback(step, tile, <double*>x, <double*>(registers + step.output_register * register_size)):
                return 1
        elif step.opcode < EMIT:
            run_elementwise(step, x, registers + step.y_register * register_size,
                            registers + step.output_register * register_size, tile.height * tile.width)
        else:
            consume_tile(job, sink, tile, step.output_register, x)
    return 0


cdef int run_tile_loop(Job* job, Sink* sink, real* registers) except -1 nogil:
    cdef Tile tile
    cdef int k
    for k in range(job.step_count):
        if job.steps[k].opcode <= DOT:
            prepare_metric(job, &job.steps[k], <real*>job.steps[k].right_norms)
    tile.row_start, tile.is_triangle = 0, job.is_triangle
    while tile.row_start < job.row_count:
        tile.row_count = min(job.tile_height, job.row_count - tile.row_start)
        tile.height = round_up(tile.row_count, PANEL_ROWS)
        tile.column_start = tile.row_start // COLUMN_ALIGNMENT * COLUMN_ALIGNMENT if job.is_triangle else 0
        begin_tile_row(job, sink)
        for k in range(job.step_count):
            if is_sparse(&job.steps[k]):
                multiply_sparse_rows(job, &job.steps[k], &tile, <real*>job.steps[k].products)
        while tile.column_start < job.column_count:
            if job.is_triangle:  # clip a tall tile at the diagonal
                tile.row_count = min(job.tile_height, job.row_count - tile.row_start,
                                     tile.column_start + job.tile_width - tile.row_start)
                tile.height = round_up(tile.row_count, PANEL_ROWS)
            tile.column_count = min(job.tile_width, job.column_count - tile.column_start)
            tile.width = round_up(tile.column_count, COLUMN_ALIGNMENT)
            if run_tile(job, sink, &tile, registers):
                return 1
            tile.column_start += job.tile_width
        end_tile_row(job, sink, &tile)
        tile.row_start += job.tile_height
    return 0


cdef int run_job(Job* job, Sink* sink) except -1 nogil:
    """Run a job whose scratch memory is assigned. Return 1 if a compiled plugin reported failure, and 0 otherwise."""
    if job.use_float32:
        return run_tile_loop(job, sink, <float*>job.registers)
    return run_tile_loop(job, sink, <double*>job.registers)
