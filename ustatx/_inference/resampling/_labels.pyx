"""Random subsets and permutations of rows. NumPy's shuffles would take longer than the resampling that uses them."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, uint32_t, uint64_t
from numpy.random cimport bitgen_t

import numpy as np


cdef inline uint32_t draw_integer(bitgen_t* generator, uint32_t limit) noexcept nogil:
    """Return a uniform integer in range(limit), by Lemire's method."""
    cdef uint64_t product = <uint64_t>generator.next_uint32(generator.state) * limit
    while <uint32_t>product < limit and <uint32_t>product < (<uint32_t>0 - limit) % limit:
        product = <uint64_t>generator.next_uint32(generator.state) * limit
    return product >> 32


cdef inline int count_bits(uint32_t word) noexcept nogil:
    word -= (word >> 1) & 0x55555555U
    word = (word & 0x33333333U) + ((word >> 2) & 0x33333333U)
    return <uint32_t>(((word + (word >> 4)) & 0x0F0F0F0FU) * 0x01010101U) >> 24


cdef void draw_subset(bitgen_t* generator, uint32_t row_count, uint32_t subset_size, uint32_t* words) noexcept nogil:
    """Draw independent bits of approximately the target density, then flip random bits until `subset_size` are set.

    Both steps are symmetric in the indices, so every subset of that size is equally likely.
    """
    cdef uint32_t density = 256 * <uint64_t>subset_size // row_count, word, index
    cdef Py_ssize_t excess = -<Py_ssize_t>subset_size, k
    cdef int digit, lowest_digit = 0
    while lowest_digit < 8 and not (density >> lowest_digit) & 1:
        lowest_digit += 1
    for k in range((row_count + 31) // 32):
        word = 0
        for digit in range(lowest_digit, 8):
            if (density >> digit) & 1:
                word |= generator.next_uint32(generator.state)
            else:
                word &= generator.next_uint32(generator.state)
        if 32 * (k + 1) > row_count:
            word &= (<uint32_t>1 << (row_count % 32)) - 1
        words[k] = word
        excess += count_bits(word)
    while excess:
        index = draw_integer(generator, row_count)
        if ((words[index // 32] >> (index % 32)) & 1) == (excess > 0):
            words[index // 32] ^= <uint32_t>1 << (index % 32)
            excess += -1 if excess > 0 else 1


def draw_subsets(rng, uint32_t row_count, uint32_t subset_size, Py_ssize_t draw_count):
    """Return uniformly random subsets of range(row_count), as a (draw_count, words) array of bit sets.

    Bits are ordered from the least significant. `subset_size` must be at most row_count / 2.
    """
    cdef uint32_t[:, ::1] words = np.empty((draw_count, (row_count + 31) // 32), np.uint32)
    cdef bitgen_t* generator = <bitgen_t*>PyCapsule_GetPointer(rng.bit_generator.capsule, "BitGenerator")
    cdef Py_ssize_t k
    with rng.bit_generator.lock, nogil:
        for k in range(draw_count):
            draw_subset(generator, row_count, subset_size, &words[k, 0])
    return np.asarray(words)


def draw_permutations(rng, uint32_t row_count, Py_ssize_t draw_count):
    """Return a (draw_count, row_count) array of uniformly random permutations of range(row_count)."""
    cdef int32_t[:, ::1] permutations = np.zeros((draw_count, row_count), np.int32)
    cdef bitgen_t* generator = <bitgen_t*>PyCapsule_GetPointer(rng.bit_generator.capsule, "BitGenerator")
    cdef Py_ssize_t k
    cdef uint32_t i, j
    with rng.bit_generator.lock, nogil:
        for k in range(draw_count):
            for i in range(1, row_count):
                j = draw_integer(generator, i + 1)
                permutations[k, i] = permutations[k, j]
                permutations[k, j] = i
    return np.asarray(permutations)
