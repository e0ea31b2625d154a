# Access to NumPy arrays through the C API. A memoryview costs microseconds, which is significant in small calls.

cdef inline char* get_data(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_BYTES(array)


cdef inline cnp.ndarray create_zeros(tuple shape, bint use_float32=False):
    cdef cnp.npy_intp[3] dimensions
    cdef int axis
    for axis in range(len(shape)):
        dimensions[axis] = shape[axis]
    return cnp.PyArray_ZEROS(len(shape), dimensions, cnp.NPY_FLOAT if use_float32 else cnp.NPY_DOUBLE, 0)


cdef inline cnp.ndarray to_float64(array):
    """Return `array` as contiguous, aligned float64, without a copy if it already has that layout."""
    return cnp.PyArray_FROM_OTF(array, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)


cdef RowBlock to_row_block(cnp.ndarray rows) except *:
    cdef int type_number = cnp.PyArray_TYPE(rows)
    if rows.ndim != 2 or not cnp.PyArray_ISCARRAY_RO(rows) or type_number not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE):
        raise TypeError("rows must be a C-contiguous, aligned matrix of native float32 or float64")
    return RowBlock(
        get_data(rows), rows.shape[1], rows.shape[1] * cnp.PyArray_ITEMSIZE(rows), type_number == cnp.NPY_FLOAT)


cdef SparseBlock to_sparse_block(rows, list references) except *:
    """`rows` is a CSR array in canonical format. The arrays that the result points to are appended to `references`."""
    values = to_float64(rows.data)
    column_indices = np.ascontiguousarray(rows.indices, np.int32)
    row_starts = np.ascontiguousarray(rows.indptr, np.int64)
    references += [values, column_indices, row_starts]
    return SparseBlock(<double*>get_data(values), <int32_t*>get_data(column_indices), <int64_t*>get_data(row_starts))
