# Copies a program of _expression/binding.py into C structs, and points its steps at blocks of rows.

# By the name of the operator, and for a call to a plugin, by whether the plugin is compiled
cdef dict OPCODES = {
    "squared_distance": SQUARED_DISTANCE, "manhattan": MANHATTAN, "hamming": HAMMING,
    "difference_product": DIFFERENCE_PRODUCT, "dot": DOT, "left_value": LEFT_VALUE, "right_value": RIGHT_VALUE,
    "tile_call": (PYTHON_TILE, C_TILE), "elementwise_call": (PYTHON_PROFILE, C_PROFILE),
    "identity": IDENTITY, "add": ADD, "multiply": MULTIPLY, "exp": EXP2, "log": LOG, "sqrt": SQRT, "rsqrt": RSQRT,
    "reciprocal": RECIPROCAL, "abs": ABS, "sign": SIGN,
}


cdef Py_ssize_t count_indices(indices) except -1:
    return indices.stop - indices.start if type(indices) is slice else len(indices)


cdef cnp.ndarray read_block(source, indices, dict blocks):
    if source not in blocks:
        blocks[source] = source.read_rows(indices)
    return blocks[source]


cdef int bind_sparse_blocks(Step* step, binding, rows, columns, list references) except -1:
    step.sparse_left = to_sparse_block(binding.left.read_sparse_rows(rows), references)
    if rows is columns and binding.left is binding.right:
        step.sparse_right = step.sparse_left
    else:
        step.sparse_right = to_sparse_block(binding.right.read_sparse_rows(columns), references)
    # `data` only identifies a block. The values cannot, because an empty block shares their address with the next.
    step.left = RowBlock(<char*>step.sparse_left.row_starts, binding.left.column_count, 0, False)
    step.right = RowBlock(<char*>step.sparse_right.row_starts, binding.left.column_count, 0, False)
    return 0


cdef class Program:
    """It lasts for one operation, and is never pickled."""

    cdef Job job
    cdef list arguments  # for each step: its callback, if it has one, its inputs, and any vectors for sparse rows
    cdef dict scratch  # each thread's working memory, kept between rectangles because page faults are slow
    cdef readonly object source  # the BoundProgram
    cdef readonly bint may_call_blas

    def __cinit__(self, source):
        cdef list instructions, steps = source.program.steps, values = source.values
        cdef tuple bindings = source.bindings
        cdef Step* step
        instructions, self.job.register_count = source.program.schedule
        self.source, self.arguments, self.scratch = source, [], {}
        self.job.step_count, self.job.output_count = len(instructions), len(source.scales)
        self.job.use_float32 = source.use_float32
        self.may_call_blas = chunks_use_blas() and source.column_count >= MIN_WIDE_COLUMNS
        self.job.steps = step = <Step*>PyMem_Calloc(len(instructions), sizeof(Step))
        if not step:
            raise MemoryError
        for instruction in instructions:
            index, step.output_register, step.x_register, step.y_register = instruction
            step.opcode, arguments = EMIT, None
            if index is not None:
                operator, _, entries, slots = steps[index]
                step.x_scale, step.x_offset, step.y_scale, step.y_offset, step.output_offset = [
                    values[entry] for entry in entries]
                arguments = [bindings[slot] for slot in slots]
                self.set_operator(step, OPCODES[operator.name], arguments)
                if index in source.sparse_steps:
                    vectors = source.sparse_steps[index].split_centre(arguments[0].centre, arguments[0].multipliers)
                    step.shift, step.centre = <double*>get_data(vectors[0]), <double*>get_data(vectors[1])
                    arguments.append(vectors)
            self.arguments.append(arguments)
            step += 1

    def __dealloc__(self):
        PyMem_Free(self.job.steps)

    cdef int set_operator(self, Step* step, opcode, list arguments) except -1:
        step.opcode = opcode[arguments[0].is_compiled] if type(opcode) is tuple else opcode
        if step.opcode <= DOT:
            step.column_multipliers = <double*><char*>(<bytes>arguments[0].multipliers)
            step.centre = <double*><char*>(<bytes>arguments[0].centre) if step.opcode == DOT else NULL
        elif step.opcode == EXP2:
            step.x_scale, step.x_offset = step.x_scale / M_LN2, step.x_offset / M_LN2
        elif step.opcode == C_TILE or step.opcode == C_PROFILE:
            pointer = arguments[0].get_pointer(8 if step.opcode == C_TILE else 3)
            step.function = get_function_pointer(pointer, step.opcode == C_TILE)
            step.parameters = <double*>get_data(arguments[0].parameters)
        if type(opcode) is tuple:
            self.may_call_blas |= arguments[0].may_call_blas
        return 0

    cdef Job create_job(self, task) except *:
        cdef Job job = self.job
        job.row_count, job.column_count = count_indices(task.rows), count_indices(task.columns)
        job.is_triangle = task.is_triangle
        return job

    cdef list bind_blocks(self, Step* steps, rows, columns):
        """Point the steps at their blocks, and return the objects that must outlive the pointers."""
        cdef dict left = {}, right = left if rows is columns else {}
        cdef list references = [], blocks
        cdef Step* step = steps
        for arguments in self.arguments:
            if is_sparse(step):
                bind_sparse_blocks(step, arguments[0], rows, columns, references)
            elif step.opcode <= C_PROFILE:
                blocks = []
                for binding in arguments[step.opcode > RIGHT_VALUE:]:
                    blocks += [read_block(binding.left, rows, left), read_block(binding.right, columns, right)]
                if step.opcode == PYTHON_TILE or step.opcode == PYTHON_PROFILE:
                    function = arguments[0].bind_blocks(blocks)
                    step.function = <void*>function
                    references.append(function)
                elif blocks:
                    blocks = blocks if step.opcode <= DOT else [to_float64(block) for block in blocks]
                    step.left, step.right = to_row_block(blocks[0]), to_row_block(blocks[1])
                    references.append(blocks)
            step += 1
        return references

    cdef int run(self, Job* job, Sink* sink, task) except -1:
        cdef int status
        cdef cnp.ndarray memory
        private_steps = PyByteArray_FromStringAndSize(<char*>job.steps, job.step_count * sizeof(Step))
        job.steps = <Step*><char*>private_steps
        _references = self.bind_blocks(job.steps, task.rows, task.columns)
        thread, size = PyThread_get_thread_ident(), assign_scratch(job, sink, NULL)
        memory = self.scratch.get(thread)
        if memory is None or <size_t>memory.shape[0] < size:
            memory = self.scratch[thread] = np.empty(size, np.uint8)
        assign_scratch(job, sink, get_data(memory))
        with nogil:
            status = run_job(job, sink)
        if status:
            raise RuntimeError(f"{self.source.get_callback_names()} returned a non-zero status")
        return 0
