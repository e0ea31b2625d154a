# Row-major wrappers for SciPy's BLAS. Block sizes always fit in its 32-bit integers.

cdef inline void add_product(
    bint transpose_a, bint transpose_b, int row_count, int column_count, int depth, real alpha,
    const real* a, int a_stride, const real* b, int b_stride, real* out, int out_stride,
) noexcept nogil:
    """Compute out += alpha a b. BLAS is column-major, so it computes the transposed product."""
    cdef char b_mode = b"T" if transpose_b else b"N", a_mode = b"T" if transpose_a else b"N"
    cdef real beta = 1
    if real is double:
        dgemm(&b_mode, &a_mode, &column_count, &row_count, &depth, &alpha, <real*>b, &b_stride, <real*>a, &a_stride,
              &beta, out, &out_stride)
    else:
        sgemm(&b_mode, &a_mode, &column_count, &row_count, &depth, &alpha, <real*>b, &b_stride, <real*>a, &a_stride,
              &beta, out, &out_stride)


cdef inline void add_upper_gram(
    int row_count, int depth, real alpha, const real* a, real* out, int out_stride,
) noexcept nogil:
    """Compute the upper triangle of out += alpha a a'."""
    cdef char lower = b"L", transposed = b"T"
    cdef real beta = 1
    if real is double:
        dsyrk(&lower, &transposed, &row_count, &depth, &alpha, <real*>a, &depth, &beta, out, &out_stride)
    else:
        ssyrk(&lower, &transposed, &row_count, &depth, &alpha, <real*>a, &depth, &beta, out, &out_stride)
