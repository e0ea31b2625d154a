# In a matrix, a block is a run of cells in each row, and an upper set is a suffix of each run that starts no
# further right than the previous row's suffix. So dynamic programming finds the best one in a single pass.


cdef struct Run:
    int32_t node, column, length
    Py_ssize_t offset  # of its first cell in `best_sums`; a run has one extra entry, for the empty suffix


cdef class GridSplitter(Splitter):
    cdef int32_t column_count
    cdef double[::1] best_sums  # the maximum sum over the rows so far, if this run's suffix starts at or after an entry
    cdef uint8_t[::1] is_argmax  # whether the suffix that starts at the entry attains that maximum
    cdef uint8_t[::1] run_bytes

    def __init__(self, row_count, column_count):
        super().__init__(row_count * column_count)
        self.column_count = column_count
        self.best_sums = np.empty(row_count * (column_count + 1))
        self.is_argmax = np.empty(row_count * (column_count + 1), np.uint8)
        self.run_bytes = np.empty(row_count * sizeof(Run), np.uint8)

    cdef int mark_upper_set(self, const int32_t* nodes, Py_ssize_t count, double mean) except -1 nogil:
        cdef Run* runs = <Run*>&self.run_bytes[0]
        cdef Run* run
        cdef Py_ssize_t row_count = 0, p = 0, k
        cdef int32_t column = 0, start
        while p < count:
            run = &runs[row_count]
            run[0] = Run(nodes[p], nodes[p] % self.column_count, 1, p + row_count)
            while p + run.length < count and nodes[p + run.length] < run.node - run.column + self.column_count:
                run.length += 1
            self.process_run(run, run - 1 if row_count else NULL, mean)
            p, row_count = p + run.length, row_count + 1
        for k in range(row_count - 1, -1, -1):
            run = &runs[k]
            start = max(column - run.column, 0)
            while not self.is_argmax[run.offset + start]:
                start += 1
            memset(&self.is_upper[run.node], False, start)
            memset(&self.is_upper[run.node] + start, True, run.length - start)
            column = run.column + start
        return self.poll_signals(count)

    cdef void process_run(self, const Run* run, const Run* previous, double mean) noexcept nogil:
        cdef const double* y = &self.y[run.node]
        cdef const double* w = &self.w[run.node]
        cdef double* best_sums = &self.best_sums[run.offset]
        cdef uint8_t* is_argmax = &self.is_argmax[run.offset]
        cdef double zero = 0, suffix_sum = 0, max_sum = -INFINITY, total
        cdef const double* previous_sums = &self.best_sums[previous.offset] if previous else &zero
        cdef Py_ssize_t length = run.length, shift = run.column - previous.column if previous else -length, start
        for start in range(length, -1, -1):
            if start < length:
                suffix_sum += w[start] * (y[start] - mean)
            total = suffix_sum + previous_sums[max(start + shift, 0)]
            is_argmax[start] = total > max_sum
            max_sum = max(max_sum, total)
            best_sums[start] = max_sum
