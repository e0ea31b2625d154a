# The coordinate-wise order of rows.


cdef class Dominance(Interruptible):
    """For distinct `points` in lexicographic order, stores a bitset of the earlier rows that each row dominates."""

    cdef uint64_t[::1] words
    cdef Py_ssize_t[::1] starts

    def __init__(self, points):
        cdef Py_ssize_t size = len(points), row, k, word
        cdef const Py_ssize_t[::1] order
        cdef uint64_t[::1] seen
        cdef uint64_t* dominated
        self.starts = np.cumsum(np.r_[0, np.arange(size) // 64 + 1])
        self.words = np.full(self.starts[size], 0xFFFF_FFFF_FFFF_FFFF, np.uint64)
        for row in range(size):
            self.words[self.starts[row + 1] - 1] = (<uint64_t>1 << (row % 64)) - 1
        for column in points.T[1:]:
            order, seen = np.argsort(column, kind="stable"), np.zeros(size // 64 + 1, np.uint64)
            with nogil:
                for k in range(size):
                    row = order[k]
                    dominated = &self.words[self.starts[row]]
                    for word in range(row // 64 + 1):
                        dominated[word] &= seen[word]
                    seen[row // 64] |= <uint64_t>1 << (row % 64)
                    self.poll_signals(row // 64)

    def find_covering_pairs(self, Py_ssize_t max_edges):
        """Return the edges (i, j) of the order's transitive reduction, or None if there are over `max_edges`."""
        cdef Py_ssize_t size = len(self.starts) - 1, edge_count = 0, row, predecessor, word, k
        cdef int32_t[:, ::1] edges = np.empty((size, 2), np.int32)
        cdef uint64_t[::1] buffer = np.empty(size // 64 + 1, np.uint64)
        cdef uint64_t* remaining = &buffer[0]
        cdef const uint64_t* implied
        for row in range(size):
            if edge_count + row > len(edges):
                edges = np.concatenate([edges, edges])
            memcpy(remaining, &self.words[self.starts[row]], (row // 64 + 1) * sizeof(uint64_t))
            for word in range(row // 64, -1, -1):
                while remaining[word]:
                    predecessor = 64 * word + find_highest_bit(remaining[word])
                    edges[edge_count, 0], edges[edge_count, 1] = predecessor, row
                    edge_count += 1
                    remaining[word] ^= <uint64_t>1 << (predecessor % 64)
                    implied = &self.words[self.starts[predecessor]]
                    for k in range(word + 1):
                        remaining[k] &= ~implied[k]
                    self.poll_signals(word + 1)
            if edge_count > max_edges:
                return None
        return np.array(edges[:edge_count])


cdef inline int find_highest_bit(uint64_t word) noexcept nogil:
    cdef int bit_index = 0, shift = 32
    while shift:
        bit_index += shift * (word >> (bit_index + shift) != 0)
        shift //= 2
    return bit_index


def find_first_dominated(const double[:, ::1] points, const double[:, ::1] queries):
    """Return, per query, the index of the first point that it dominates, or `len(points)` if there is none."""
    cdef Py_ssize_t[::1] indices = np.empty(len(queries), np.intp)
    cdef Interruptible interruptible = Interruptible()
    cdef Py_ssize_t query, point, column
    cdef bint is_dominated
    with nogil:
        for query in range(queries.shape[0]):
            point = 0
            while point < points.shape[0]:
                is_dominated = True
                for column in range(points.shape[1]):
                    is_dominated &= points[point, column] <= queries[query, column]
                if is_dominated:
                    break
                point += 1
            indices[query] = point
            interruptible.poll_signals(point)
    return np.asarray(indices)
