# Arithmetic on the columns of a matrix that form consecutive groups of the given `sizes`. In NumPy, the overhead of
# these two functions would exceed the whole pass of a small job.

def sum_by_group(values, sizes):
    """Return [h, g]: the sum of row h of `values` over the columns in group g."""
    cdef cnp.ndarray matrix = to_float64(values), sums = create_zeros((matrix.shape[0], len(sizes)))
    cdef const double* source = <double*>get_data(matrix)
    cdef double* out = <double*>get_data(sums)
    cdef Py_ssize_t size, _
    for _ in range(matrix.shape[0]):
        for size in sizes:
            out[0] = pairwise_sum(source, size)
            source += size
            out += 1
    return sums


def standardize_by_group(values, offsets, multipliers, sizes):
    """Return [h, i]: (values[h, i] - offsets[h, g]) * multipliers[h, g], where g is the group of column i."""
    cdef cnp.ndarray matrix = to_float64(values), shifts = to_float64(offsets), scales = to_float64(multipliers)
    cdef cnp.ndarray result = create_zeros((matrix.shape[0], matrix.shape[1]))
    cdef const double* source = <double*>get_data(matrix)
    cdef double* out = <double*>get_data(result)
    cdef Py_ssize_t block = 0, size, i, _
    cdef double offset, multiplier
    for _ in range(matrix.shape[0]):
        for size in sizes:
            offset, multiplier = (<double*>get_data(shifts))[block], (<double*>get_data(scales))[block]
            for i in range(size):
                out[i] = (source[i] - offset) * multiplier
            source += size
            out += size
            block += 1
    return result
