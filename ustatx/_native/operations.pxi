# The operations on one task, as the CPU back end calls them. _engine/backends/base.py documents each of them.
# The results lack the program's `scales`.

cdef inline Sink create_array_sink(Operation operation, cnp.ndarray left, cnp.ndarray right) noexcept:
    return create_sink(operation, get_data(left), get_data(right))


def evaluate_tile(Program program, task):
    cdef Job job = program.create_job(task)
    matrices = create_zeros((job.output_count, job.row_count, job.column_count), job.use_float32)
    diagonals = create_zeros((job.output_count, job.row_count)) if job.is_triangle else None
    cdef Sink sink = create_array_sink(EVALUATE, matrices, None)
    sink.diagonal = <double*>get_data(diagonals)
    program.run(&job, &sink, task)
    return matrices, diagonals


def reduce_tile(Program program, task):
    cdef Job job = program.create_job(task)
    row_sums = create_zeros((job.output_count, job.row_count))
    column_sums = create_zeros((job.output_count, job.column_count))
    squares = create_zeros((job.output_count,))
    diagonals = create_zeros((job.output_count, job.row_count)) if job.is_triangle else None
    cdef Sink sink = create_array_sink(REDUCE, row_sums, column_sums)
    sink.squares, sink.diagonal = <double*>get_data(squares), <double*>get_data(diagonals)
    program.run(&job, &sink, task)
    return row_sums, column_sums, squares, diagonals


def add_partial_sums(all_row_sums, all_squares, all_diagonals, task, row_sums, column_sums, squares, diagonals):
    """Add one result of `reduce_tile`, any part of which may be None, to the sums of the whole matrix."""
    cdef Py_ssize_t output_count, group_count, size, output, k
    output_count, group_count, size = all_row_sums.shape
    cdef Py_ssize_t top = task.rows.start, height = task.rows.stop - top, g = task.row_group
    cdef Py_ssize_t left = task.columns.start, width = task.columns.stop - left, h = task.column_group
    cdef double* sums = <double*>get_data(all_row_sums)
    cdef double* block_squares = <double*>get_data(all_squares)
    cdef const double* along_rows = <double*>get_data(row_sums)
    cdef const double* along_columns = <double*>get_data(column_sums)
    for output in range(output_count):
        for k in range(height if along_rows else 0):
            sums[h * size + top + k] += along_rows[output * height + k]
        for k in range(width if along_columns else 0):
            sums[g * size + left + k] += along_columns[output * width + k]
        if squares is not None:
            block_squares[g * group_count + h] += (<double*>get_data(squares))[output]
            block_squares[h * group_count + g] += (<double*>get_data(squares))[output]
        if diagonals is not None:
            memcpy(<double*>get_data(all_diagonals) + output * size + top,
                   <double*>get_data(diagonals) + output * height, height * sizeof(double))
        sums += group_count * size
        block_squares += group_count * group_count


def multiply_tile(Program program, task, left_factor, right_factor):
    cdef Job job = program.create_job(task)
    cdef Py_ssize_t rank = right_factor.shape[1]
    dtype = np.float32 if job.use_float32 else np.float64
    right_factor = np.ascontiguousarray(right_factor, dtype)
    left, right = create_zeros((job.output_count, job.row_count, rank), job.use_float32), None
    if left_factor is not None:
        left_factor = np.ascontiguousarray(left_factor, dtype)
        right = create_zeros((job.output_count, job.column_count, rank), job.use_float32)
    cdef Sink sink = create_array_sink(MATMUL, left, right)
    sink.left_factor, sink.right_factor, sink.rank = get_data(left_factor), get_data(right_factor), rank
    program.run(&job, &sink, task)
    return left, right


def collect_positive_entries(Program program, task):
    cdef Job job = program.create_job(task)
    entries = np.empty(job.row_count * (job.row_count - 1) // 2)
    cdef Sink sink = create_array_sink(COLLECT, entries, None)
    program.run(&job, &sink, task)
    return entries[:sink.count]


def sum_signed_entries(Program program, task, const uint32_t[:, ::1] row_signs, const uint32_t[:, ::1] column_signs):
    cdef Job job = program.create_job(task)
    forms = create_zeros((job.output_count, row_signs.shape[1]))
    cdef Sink sink = create_array_sink(SIGN_FORMS, forms, None)
    sink.left_factor, sink.right_factor = <char*>&row_signs[0, 0], <char*>&column_signs[0, 0]
    sink.count = row_signs.shape[1]
    program.run(&job, &sink, task)
    return forms


def compute_inner_products(Program program, task, cnp.ndarray matrices):
    cdef Job job = program.create_job(task)
    sums = create_zeros((job.output_count,))
    cdef Sink sink = create_array_sink(INNER_PRODUCTS, sums, None)
    sink.right_factor = get_data(matrices)
    program.run(&job, &sink, task)
    return sums
