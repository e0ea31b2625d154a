# Least squares under a partial order. The points whose fit lies above a block's mean are the upper set on which
# y - mean has the largest sum, and no constraint across that split is active. So each side is solved independently.


cdef struct Block:
    Py_ssize_t start, stop  # in `Splitter.nodes`
    double mean, low, high


cdef class Splitter(Interruptible):
    """Solves one problem by recursive partitioning; not reusable. A subclass finds the best upper set of a block."""

    cdef const double[::1] y, w
    cdef int32_t[::1] nodes, scratch
    cdef uint8_t[::1] is_upper

    def __init__(self, Py_ssize_t size):
        self.nodes, self.scratch = np.arange(size, dtype=np.int32), np.empty(size, np.int32)
        self.is_upper = np.empty(size, np.uint8)

    cdef int mark_upper_set(self, const int32_t* nodes, Py_ssize_t count, double mean) except -1 nogil:
        """Set `is_upper` on the upper set that maximizes the sum of w (y - mean). `nodes` is increasing."""

    cdef bint split_block(self, Block* lower, Block* upper) noexcept nogil:
        """Move the marked nodes of `lower` into `upper`, and return whether that reduces the error."""
        cdef double[2] weights = [0, 0], totals = [0, 0]
        cdef Py_ssize_t lower_stop = lower.start, upper_count = 0, p
        cdef int32_t node
        cdef uint8_t side
        for p in range(lower.start, lower.stop):
            node = self.nodes[p]
            side = self.is_upper[node]
            self.nodes[lower_stop] = self.scratch[upper_count] = node
            lower_stop += 1 - side
            upper_count += side
            weights[side] += self.w[node]
            totals[side] += self.w[node] * self.y[node]
        memcpy(&self.nodes[0] + lower_stop, &self.scratch[0], upper_count * sizeof(int32_t))
        if not (weights[0] and weights[1] and totals[1] / weights[1] > totals[0] / weights[0]):
            return False
        # Clipping each block's mean to its side of `threshold` keeps the order exact despite rounding.
        cdef double threshold = lower.mean, low = lower.low, high = lower.high
        upper[0] = Block(lower_stop, lower.stop, clip(totals[1] / weights[1], threshold, high), threshold, high)
        lower[0] = Block(lower.start, lower_stop, clip(totals[0] / weights[0], low, threshold), low, threshold)
        return True

    def project(self, y, w):
        self.y, self.w = y, w
        cdef Py_ssize_t size = len(y), depth = 1, p
        cdef double[::1] fitted = np.empty(size)
        cdef uint8_t[::1] stack_bytes = np.empty((size + 1) * sizeof(Block), np.uint8)
        cdef Block* stack = <Block*>&stack_bytes[0]
        cdef Block* block
        stack[0] = Block(0, size, np.average(y, weights=w), -INFINITY, INFINITY)
        with nogil:
            while depth:
                block = &stack[depth - 1]
                if block.stop - block.start > 1:
                    self.mark_upper_set(&self.nodes[block.start], block.stop - block.start, block.mean)
                    if self.split_block(block, block + 1):
                        depth += 1
                        continue
                for p in range(block.start, block.stop):
                    fitted[self.nodes[p]] = block.mean
                depth -= 1
        return np.asarray(fitted)

    def find_best_upper_set(self, y, w):
        """Return a mask of the upper set with the largest sum of w y."""
        self.y, self.w = y, w
        with nogil:
            self.mark_upper_set(&self.nodes[0], self.nodes.shape[0], 0)
        return np.asarray(self.is_upper).view(bool)


cdef inline double clip(double value, double low, double high) noexcept nogil:
    return min(max(value, low), high)
