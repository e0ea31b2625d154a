# Pooling of equal rows in one pass over the sorted order, where NumPy would need six passes.


def pool_ties(const double[:, ::1] x, const Py_ssize_t[::1] order, const double[::1] w):
    """Return the distinct rows in `order`, each row's index among them, and their summed weights."""
    cdef Py_ssize_t row_count = x.shape[0], column_count = x.shape[1], count = 0, row, i, column
    cdef double[:, ::1] distinct = np.empty((row_count, column_count))
    cdef double[::1] weights = np.empty(row_count)
    cdef Py_ssize_t[::1] inverse = np.empty(row_count, np.intp)
    with nogil:
        for i in range(row_count):
            row, column = order[i], 0
            while count and column < column_count and x[row, column] == distinct[count - 1, column]:
                column += 1
            if column < column_count:
                for column in range(column_count):
                    distinct[count, column] = x[row, column]
                weights[count] = 0
                count += 1
            weights[count - 1] += w[row]
            inverse[row] = count - 1
    return np.asarray(distinct)[:count], np.asarray(inverse), np.asarray(weights)[:count]
