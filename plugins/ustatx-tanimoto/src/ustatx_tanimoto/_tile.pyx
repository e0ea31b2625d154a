# cython: language_level=3, cdivision=True, freethreading_compatible=True
"""Tanimoto similarities between rows of packed bits. A row's last word is its number of set bits."""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint64_t


cdef inline uint64_t count_common_bits(const uint64_t* a, const uint64_t* b, int64_t word_count) noexcept nogil:
    """Return popcount(a & b), using per-byte counters, which vectorize on any CPU and hold up to 31 words."""
    cdef uint64_t total = 0, byte_counts, bits
    cdef int64_t start, k
    for start in range(0, word_count, 16):
        byte_counts = 0
        for k in range(start, min(start + 16, word_count)):
            bits = a[k] & b[k]
            bits -= (bits >> 1) & 0x5555555555555555ULL
            bits = (bits & 0x3333333333333333ULL) + ((bits >> 2) & 0x3333333333333333ULL)
            byte_counts += (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0FULL
        byte_counts = (byte_counts & 0x00FF00FF00FF00FFULL) + ((byte_counts >> 8) & 0x00FF00FF00FF00FFULL)
        total += (byte_counts * 0x0001000100010001ULL) >> 48
    return total


cdef int compute_tile(
    const double* a, int64_t row_count_a, const double* b, int64_t row_count_b, int64_t row_length, double* out,
    int64_t stride, const double* parameters,
) noexcept nogil:
    """The signature must match `ustatx_tile` in ustatx.h."""
    cdef const uint64_t* row_a
    cdef const uint64_t* row_b
    cdef uint64_t intersection_size, union_size
    cdef int64_t i, j
    for i in range(row_count_a):
        for j in range(row_count_b):
            row_a, row_b = <const uint64_t*>a + i * row_length, <const uint64_t*>b + j * row_length
            intersection_size = count_common_bits(row_a, row_b, row_length - 1)
            union_size = row_a[row_length - 1] + row_b[row_length - 1] - intersection_size
            out[i * stride + j] = <double>intersection_size / union_size if union_size else 1
    return 0


capsule = PyCapsule_New(<void*>compute_tile, b"ustatx.tile", NULL)
