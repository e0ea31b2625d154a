# Sums of the Cantor expansion's features, which are computed for one batch of rows at a time and never stored.
#
# A feature is prod z_l^a_l / sqrt(a_l!), and in Cantor order each is an earlier feature times one scaled coordinate.
# The coordinates are split into two halves, so that a feature is the product of a "first" and a "second" feature. The
# sum over rows is then a matrix product, and only the few features of each half are computed.

cdef enum:
    BATCH_ROWS = 128

cdef struct Recurrence:
    Py_ssize_t size
    const int32_t* parents
    const int32_t* axes
    const double* factors


cdef Recurrence read_recurrence(table) except *:
    return Recurrence(len(table.parents), <int32_t*>get_data(table.parents), <int32_t*>get_data(table.axes),
                      <double*>get_data(table.factors))


cdef inline void multiply_rows(
    const double* x, const double* y, double factor, Py_ssize_t size, unaliased out,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = x[i] * y[i] * factor


cdef void fill_features(
    const Recurrence* recurrence, const double* z, Py_ssize_t z_stride, const double* envelope, Py_ssize_t row_count,
    double* out, Py_ssize_t stride,
) noexcept nogil:
    """Set out[k, i] to feature k of row i times envelope[i], or times 1 if it is NULL. `z` is (coordinates, rows)."""
    cdef Py_ssize_t k
    for k in range(row_count):
        out[k] = envelope[k] if envelope else 1
    for k in range(1, recurrence.size):
        multiply_rows(out + recurrence.parents[k] * stride, z + recurrence.axes[k] * z_stride, recurrence.factors[k],
                      row_count, out + k * stride)


def compute_features(table, const double[:, ::1] z, const double[::1] envelope):
    """Return the full (features, rows) matrix. This is intended for a small number of rows."""
    cdef Recurrence recurrence = read_recurrence(table)
    cdef double[:, ::1] out = np.empty((recurrence.size, z.shape[1]))
    with nogil:
        fill_features(&recurrence, &z[0, 0], z.shape[1], &envelope[0], z.shape[1], &out[0, 0], z.shape[1])
    return np.asarray(out)


def contract_features(
    layout, const double[:, ::1] z, const double[::1] envelope, double[:, ::1] weights, double[:, ::1] moments,
    bint evaluate,
):
    """Add the features times `weights`, of shape (columns, rows), to `moments`, of shape (features, columns).

    If `evaluate` is true, add the features times `moments` to `weights` instead. Each row of `layout.bands` is (start,
    stop, count, offset): first features start:stop times the leading `count` second features, whose moments begin at
    row `offset`.
    """
    cdef Recurrence first = read_recurrence(layout.first), second = read_recurrence(layout.second)
    cdef const int64_t[:, ::1] bands = layout.bands
    cdef Py_ssize_t row_count = z.shape[1], column_count = weights.shape[0], split_axis = layout.split, row_start = 0
    cdef Py_ssize_t batch_size, band_index, k, column, i
    cdef Py_ssize_t height, width
    buffer = np.empty((first.size + second.size * (1 + column_count) + 1) * BATCH_ROWS)
    cdef double* first_features = <double*>round_up(<size_t>get_data(buffer), 64)
    cdef double* second_features = first_features + first.size * BATCH_ROWS
    cdef double* products = second_features + second.size * BATCH_ROWS  # one row for each (second feature, column) pair
    cdef double* band_moments
    cdef double* band_features
    with nogil:
        while row_start < row_count:
            batch_size = min(BATCH_ROWS, row_count - row_start)
            fill_features(
                &first, &z[0, row_start], row_count, &envelope[row_start], batch_size, first_features, BATCH_ROWS)
            fill_features(&second, &z[0, row_start] + split_axis * row_count, row_count, NULL, batch_size,
                          second_features, BATCH_ROWS)
            if evaluate:
                memset(products, 0, second.size * column_count * BATCH_ROWS * sizeof(double))
            else:
                for k in range(second.size):
                    for column in range(column_count):
                        multiply_rows(second_features + k * BATCH_ROWS, &weights[column, row_start], 1, batch_size,
                                      products + (k * column_count + column) * BATCH_ROWS)
            for band_index in range(bands.shape[0]):
                height, width = bands[band_index, 1] - bands[band_index, 0], bands[band_index, 2] * column_count
                band_moments = &moments[bands[band_index, 3], 0]
                band_features = first_features + bands[band_index, 0] * BATCH_ROWS
                if evaluate:
                    add_product[double](True, False, width, batch_size, height, 1, band_moments, width, band_features,
                                        BATCH_ROWS, products, BATCH_ROWS)
                else:
                    add_product[double](False, True, height, width, batch_size, 1, band_features, BATCH_ROWS, products,
                                        BATCH_ROWS, band_moments, width)
            if evaluate:
                for k in range(second.size):
                    for column in range(column_count):
                        for i in range(batch_size):
                            weights[column, row_start + i] += (
                                second_features[k * BATCH_ROWS + i]
                                * products[(k * column_count + column) * BATCH_ROWS + i])
            row_start += BATCH_ROWS
