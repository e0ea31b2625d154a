# Steps that call a plugin. They always run in double precision.

cdef int call_python(const Step* step, const Tile* tile, double* out) except -1 with gil:
    """Call the function with the tile, which holds a profile's argument, and its row and column slices."""
    cdef cnp.npy_intp[2] shape = [tile.height, tile.width]
    view = cnp.PyArray_SimpleNewFromData(2, shape, cnp.NPY_DOUBLE, out)[:tile.row_count, :tile.column_count]
    (<object>step.function)(view, slice(tile.row_start, tile.row_start + tile.row_count),
                            slice(tile.column_start, tile.column_start + tile.column_count))
    return 0


cdef int call_python_above_diagonal(const Step* step, const Tile* tile, double* out) except -1 nogil:
    """Pack the entries on and above the diagonal into one row, so that an expensive profile skips the others."""
    cdef Tile packed = Tile(0, 0, 1, 0, 1, tile.height * tile.width, False)
    cdef Py_ssize_t skip_count, i
    for i in range(tile.row_count):
        skip_count = min(max(0, tile.row_start + i - tile.column_start), tile.column_count)
        memmove(out + packed.column_count, out + i * tile.width + skip_count,
                (tile.column_count - skip_count) * sizeof(double))
        packed.column_count += tile.column_count - skip_count
    call_python(step, &packed, out)
    for i in reversed(range(tile.row_count)):
        skip_count = min(max(0, tile.row_start + i - tile.column_start), tile.column_count)
        packed.column_count -= tile.column_count - skip_count
        memmove(out + i * tile.width + skip_count, out + packed.column_count,
                (tile.column_count - skip_count) * sizeof(double))
    return 0


cdef int run_callback(const Step* step, const Tile* tile, const double* x, double* out) except -1 nogil:
    cdef Py_ssize_t size = tile.height * tile.width, dimension = step.left.column_count
    cdef int status = 0
    if step.opcode == PYTHON_PROFILE or step.opcode == C_PROFILE:
        if x != out or step.x_scale != 1 or step.x_offset != 0:
            run_elementwise(step, x, x, out, size)
    elif tile.row_count < tile.height or tile.column_count < tile.width:
        memset(out, 0, size * sizeof(double))
    if step.opcode == C_PROFILE:
        status = (<ustatx_profile>step.function)(out, size, step.parameters)
    elif step.opcode == C_TILE:
        status = (<ustatx_tile>step.function)(<double*>step.left.data + tile.row_start * dimension, tile.row_count,
                                              <double*>step.right.data + tile.column_start * dimension,
                                              tile.column_count, dimension, out, tile.width, step.parameters)
    elif step.opcode == PYTHON_PROFILE and tile.is_triangle and tile.column_start < tile.row_start + tile.row_count:
        call_python_above_diagonal(step, tile, out)
    else:
        call_python(step, tile, out)
    return 0 if status == 0 else 1


cdef void* get_function_pointer(function, bint is_tile) except NULL:
    """Return the C function pointer in `function`, which is an integer address or a capsule of the expected name."""
    if isinstance(function, int):
        return <void*><size_t>function
    cdef const char* name = USTATX_TILE_CAPSULE if is_tile else USTATX_PROFILE_CAPSULE
    if not PyCapsule_IsValid(function, name):
        raise TypeError(
            f"a compiled kernel must be a Numba cfunc, a ctypes function or a capsule named {name.decode()!r}, "
            f"got {function!r}")
    return PyCapsule_GetPointer(function, name)


cdef int look_up_tile(
    const double* left, int64_t row_count, const double* right, int64_t column_count, int64_t dimension, double* out,
    int64_t stride, const double* parameters,
) noexcept nogil:
    """Copy a tile from the matrix that _engine/matrix_cache.py caches. The rows hold row indices."""
    cdef int64_t matrix_size = <int64_t>parameters[0], first_column = <int64_t>right[0], consecutive_count = 0, i, j
    cdef int64_t row, column
    for j in range(column_count):
        consecutive_count += right[j] == first_column + j
    for i in range(row_count):
        row = <int64_t>left[i]
        if consecutive_count == column_count and row <= first_column:
            memcpy(out + i * stride, parameters + 1 + row * matrix_size + first_column, column_count * sizeof(double))
            continue
        for j in range(column_count):
            column = <int64_t>right[j]
            out[i * stride + j] = parameters[1 + min(row, column) * matrix_size + max(row, column)]
    return 0


def get_lookup_tile_address():
    return <size_t>&look_up_tile
