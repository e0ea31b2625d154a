# The function table of include/ustatx.h. A `ustatx_kernel` is a program that Python compiled once, from the same
# formula that every other caller uses. Running it does not call Python.

cdef enum:
    API_BLOCK_ROWS = 1024  # bounds both the scratch memory and the rounding error of the sums
    MAX_BUILTINS = 16

cdef struct CompiledKernel:
    Job job
    double scale
    PyObject* owner  # keeps a plugin's function and parameters alive

cdef ustatx_api API
cdef object compile_kernel  # set by _capi.py; compiles a kernel or a kernel name to a BoundProgram
cdef list builtin_names = []
cdef const char* BUILTIN_NAMES[MAX_BUILTINS]
cdef ustatx_kernel* BUILTIN_KERNELS[MAX_BUILTINS]


cdef ustatx_kernel* api_new_kernel(PyObject* kernel) except NULL:
    bound_program = compile_kernel(<object>kernel)
    cdef Program program = Program(bound_program)
    cdef CompiledKernel* compiled = <CompiledKernel*>malloc(sizeof(CompiledKernel))
    if not compiled:
        raise MemoryError
    compiled[0] = CompiledKernel(program.job, bound_program.scales[0], <PyObject*>program)
    Py_INCREF(program)
    return <ustatx_kernel*>compiled


cdef void api_free_kernel(ustatx_kernel* kernel) noexcept nogil:
    if kernel:
        with gil:
            Py_DECREF(<object>(<CompiledKernel*>kernel).owner)
        free(kernel)


cdef const ustatx_kernel* api_get_builtin_kernel(const char* name) noexcept nogil:
    cdef int k
    for k in range(MAX_BUILTINS):
        if name and BUILTIN_NAMES[k] and strcmp(name, BUILTIN_NAMES[k]) == 0:
            return BUILTIN_KERNELS[k]
    return NULL


cdef int validate_rows(const ustatx_rows* rows, int64_t width) noexcept nogil:
    cdef Py_ssize_t i, k
    if not rows or not rows.data or rows.count < 1 or rows.width != width or not 1 <= width <= rows.stride:
        return USTATX_BAD_ARGUMENT
    for i in range(rows.count):
        for k in range(width):
            if not isfinite(rows.data[i * rows.stride + k]):
                return USTATX_NOT_FINITE
    return USTATX_OK


cdef inline RowBlock get_row_block(const ustatx_rows* rows, Py_ssize_t start) noexcept nogil:
    return RowBlock(<const char*>(rows.data + start * rows.stride), rows.width, rows.stride * sizeof(double), False)


cdef int run_rectangle(Job* job, Sink* sink, Arena* scratch) noexcept nogil:
    cdef size_t byte_count = assign_scratch(job, sink, NULL)
    if byte_count > scratch.used_bytes:
        free(scratch.base)
        scratch[0] = Arena(<char*>malloc(byte_count), byte_count)
        if not scratch.base:
            return USTATX_NO_MEMORY
    assign_scratch(job, sink, scratch.base)
    return USTATX_KERNEL_FAILED if run_job(job, sink) else USTATX_OK


cdef int run_rectangles(
    const CompiledKernel* kernel, double bandwidth, const ustatx_rows* x, const ustatx_rows* y, Sink full_sink,
) noexcept nogil:
    """Partition the matrix into rectangles, and run each with a copy of `full_sink` offset to its position."""
    cdef Job job = kernel.job
    cdef const ustatx_rows* right_rows = y if y else x
    cdef Py_ssize_t row_bytes = max(full_sink.rank, 1) * sizeof(double), row_start, column_start, i, j, k
    cdef Py_ssize_t value_count = (job.step_count + 1) * x.width  # a zero centre, then each step's column multipliers
    cdef Arena scratch = Arena(NULL, 0)
    cdef Sink sink
    cdef int status = USTATX_OK
    cdef double* vectors = <double*>calloc(value_count * sizeof(double) + job.step_count * sizeof(Step), 1)
    if not vectors:
        return USTATX_NO_MEMORY
    job.steps = <Step*>memcpy(vectors + value_count, job.steps, job.step_count * sizeof(Step))
    for k in range(job.step_count):
        if job.steps[k].opcode <= DOT:
            for i in range(x.width):
                vectors[(k + 1) * x.width + i] = job.steps[k].column_multipliers[0] / bandwidth
            job.steps[k].column_multipliers, job.steps[k].centre = vectors + (k + 1) * x.width, vectors
    for i in range(round_up(x.count, API_BLOCK_ROWS) // API_BLOCK_ROWS):
        for j in range(0 if y else i, round_up(right_rows.count, API_BLOCK_ROWS) // API_BLOCK_ROWS):
            row_start, column_start, sink = i * API_BLOCK_ROWS, j * API_BLOCK_ROWS, full_sink
            job.row_count = min(API_BLOCK_ROWS, x.count - row_start)
            job.column_count = min(API_BLOCK_ROWS, right_rows.count - column_start)
            job.is_triangle = not y and i == j
            for k in range(job.step_count):
                job.steps[k].left = get_row_block(x, row_start)
                job.steps[k].right = get_row_block(right_rows, column_start)
            sink.left += row_start * row_bytes
            sink.right = full_sink.right + column_start * row_bytes if full_sink.right else NULL
            if full_sink.operation == MATMUL:
                sink.left_factor += row_start * row_bytes if full_sink.right else 0
                sink.right_factor += column_start * row_bytes
            status = status or run_rectangle(&job, &sink, &scratch)
    free(scratch.base)
    free(vectors)
    return status


cdef int validate_arguments(
    const ustatx_kernel* kernel, double bandwidth, const ustatx_rows* x, const ustatx_rows* y,
) noexcept nogil:
    if not kernel or not x or not 0 < bandwidth < INFINITY:
        return USTATX_BAD_ARGUMENT
    return validate_rows(x, x.width) or (validate_rows(y, x.width) if y else USTATX_OK)


cdef int scale_results(double* values, Py_ssize_t size, double scale) noexcept nogil:
    cdef Py_ssize_t k
    cdef bint all_finite = True
    for k in range(size):
        values[k] *= scale
        all_finite &= isfinite(values[k]) != 0
    return USTATX_OK if all_finite else USTATX_NOT_FINITE


cdef int api_reduce(
    const ustatx_kernel* kernel, double bandwidth, const ustatx_rows* x, const ustatx_rows* y, ustatx_sums* sums,
) noexcept nogil:
    cdef int status = validate_arguments(kernel, bandwidth, x, y) if sums else USTATX_BAD_ARGUMENT
    if status:
        return status
    cdef double scale = (<const CompiledKernel*>kernel).scale, square_sum = 0
    cdef Py_ssize_t sum_count = x.count + (y.count if y else 0)
    cdef double* row_sums = <double*>calloc(sum_count, sizeof(double))
    if not row_sums:
        return USTATX_NO_MEMORY
    cdef double* column_sums = row_sums + x.count if y else row_sums
    cdef Sink sink = create_sink(REDUCE, <char*>row_sums, <char*>column_sums)
    sink.squares = &square_sum
    status = run_rectangles(<const CompiledKernel*>kernel, bandwidth, x, y, sink)
    status = status or scale_results(row_sums, sum_count, scale)
    sums.total, sums.squares = pairwise_sum(row_sums, x.count), (1 if y else 2) * square_sum * scale * scale
    if sums.row_sums:
        memcpy(sums.row_sums, row_sums, x.count * sizeof(double))
    if sums.column_sums:
        memcpy(sums.column_sums, column_sums, (y.count if y else x.count) * sizeof(double))
    free(row_sums)
    return status


cdef int api_multiply(
    const ustatx_kernel* kernel, double bandwidth, const ustatx_rows* x, const ustatx_rows* y,
    const double* factor, int64_t rank, double* product,
) noexcept nogil:
    cdef bint is_valid = factor != NULL and product != NULL and product != factor and 0 < rank < 1 << 20
    cdef int status = validate_arguments(kernel, bandwidth, x, y) if is_valid else USTATX_BAD_ARGUMENT
    if status:
        return status
    cdef const CompiledKernel* compiled = <const CompiledKernel*>kernel
    cdef Sink sink = create_sink(MATMUL, <char*>product, NULL if y else <char*>product)
    sink.left_factor = sink.right_factor = <const char*>factor
    sink.rank = rank
    memset(product, 0, x.count * rank * sizeof(double))
    return run_rectangles(compiled, bandwidth, x, y, sink) or scale_results(product, x.count * rank, compiled.scale)


cdef void api_exp(double* values, int64_t size, double factor) noexcept nogil:
    cdef double[COLUMN_ALIGNMENT] remainder
    cdef Py_ssize_t vector_size = size // COLUMN_ALIGNMENT * COLUMN_ALIGNMENT
    compute_exp2[double](values, values, vector_size, factor * M_LOG2E, 0, 0)
    if size > vector_size:
        memset(remainder, 0, sizeof(remainder))
        memcpy(remainder, values + vector_size, (size - vector_size) * sizeof(double))
        compute_exp2[double](remainder, remainder, COLUMN_ALIGNMENT, factor * M_LOG2E, 0, 0)
        memcpy(values + vector_size, remainder, (size - vector_size) * sizeof(double))


cdef const char* api_get_error_message(int code) noexcept nogil:
    if code == USTATX_OK:
        return "no error"
    if code == USTATX_BAD_ARGUMENT:
        return "a pointer is NULL, a size or the bandwidth is not positive, or the widths or a stride do not fit"
    if code == USTATX_NO_MEMORY:
        return "out of memory"
    if code == USTATX_NOT_FINITE:
        return "a row or a kernel value is not finite"
    return "a compiled kernel failed" if code == USTATX_KERNEL_FAILED else "unknown error code"


def create_api_capsule(compiler, dict builtins):
    """Fill the function table. `compiler` compiles a kernel to a BoundProgram, and `builtins` maps names to kernels."""
    global compile_kernel
    compile_kernel = compiler
    for k, (name, kernel) in zip(range(MAX_BUILTINS), builtins.items()):
        name = name.encode()
        builtin_names.append(name)
        BUILTIN_KERNELS[k], BUILTIN_NAMES[k] = api_new_kernel(<PyObject*>kernel), <bytes>name
    API.major, API.minor = USTATX_API_MAJOR, USTATX_API_MINOR
    API.builtin_kernel, API.error_message = api_get_builtin_kernel, api_get_error_message
    API.new_kernel, API.free_kernel = api_new_kernel, api_free_kernel
    API.reduce, API.multiply, API.exp = api_reduce, api_multiply, api_exp
    return PyCapsule_New(&API, USTATX_API_CAPSULE, NULL)
