# cython: language_level=3, boundscheck=False, cdivision=True, freethreading_compatible=True
"""Computes the unbiased MMD^2 of many columns or batches in one loop, without the GIL."""

from libc.stdint cimport int64_t

from ustatx.capi cimport ustatx_api, ustatx_import, ustatx_kernel, ustatx_rows, ustatx_sums

cdef const ustatx_api* api = ustatx_import()


cdef int compute_mean(
    const ustatx_kernel* kernel, double bandwidth, ustatx_rows x, const ustatx_rows* y, double* out,
) noexcept nogil:
    cdef ustatx_sums sums = ustatx_sums(0, 0, NULL, NULL)
    cdef int status = api.reduce(kernel, bandwidth, &x, y, &sums)
    out[0] = sums.total / x.count / (y.count if y else x.count - 1)
    return status


cdef const ustatx_kernel* get_builtin_kernel(str kernel_name) except NULL:
    cdef const ustatx_kernel* kernel = api.builtin_kernel(kernel_name.encode())
    if not kernel:
        raise ValueError(f"kernel must be the name of a built-in kernel, such as 'rbf', got {kernel_name!r}")
    return kernel


cdef check_status(int status):
    if status:
        raise ValueError(api.error_message(status).decode())


def score_columns(
    const double[:, ::1] x, const double[:, ::1] y, const double[::1] bandwidths, kernel_name, double[::1] scores,
):
    cdef const ustatx_kernel* kernel = get_builtin_kernel(kernel_name)
    cdef double within_x = 0, within_y = 0, between = 0
    cdef ustatx_rows column_x, column_y
    cdef Py_ssize_t index
    cdef int status = 0
    with nogil:
        for index in range(x.shape[1]):
            column_x = ustatx_rows(&x[0, index], x.shape[0], 1, x.shape[1])
            column_y = ustatx_rows(&y[0, index], y.shape[0], 1, y.shape[1])
            status = (status or compute_mean(kernel, bandwidths[index], column_x, NULL, &within_x)
                      or compute_mean(kernel, bandwidths[index], column_y, NULL, &within_y)
                      or compute_mean(kernel, bandwidths[index], column_x, &column_y, &between))
            scores[index] = within_x + within_y - 2 * between
    check_status(status)


def score_batches(
    const double[:, ::1] x, const double[:, ::1] batch_rows, const int64_t[::1] offsets, double bandwidth, kernel_name,
    double[::1] scores,
):
    cdef const ustatx_kernel* kernel = get_builtin_kernel(kernel_name)
    cdef Py_ssize_t column_count = x.shape[1], i
    cdef ustatx_rows reference = ustatx_rows(&x[0, 0], x.shape[0], column_count, column_count), batch
    cdef double within_reference = 0, within_batch = 0, between = 0
    cdef int status
    with nogil:
        status = compute_mean(kernel, bandwidth, reference, NULL, &within_reference)
        for i in range(scores.shape[0]):
            batch = ustatx_rows(&batch_rows[offsets[i], 0], offsets[i + 1] - offsets[i], column_count, column_count)
            status = (status or compute_mean(kernel, bandwidth, batch, NULL, &within_batch)
                      or compute_mean(kernel, bandwidth, reference, &batch, &between))
            scores[i] = within_reference + within_batch - 2 * between
    check_status(status)
