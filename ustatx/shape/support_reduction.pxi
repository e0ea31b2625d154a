# Least squares over splines whose top derivative only jumps upwards (Groeneboom, Jongbloed and Wellner).
#
# Each iteration adds the best-scoring knot in every segment, refits, and drops knots until no jump is negative.
# Dropping all negative jumps at once nearly always reduces the error, and is tried first. The fallback, a line
# search towards the new fit, always reduces it, so no set of knots repeats and the algorithm terminates.

cdef int MAX_STALLS = 8  # iterations whose improvement is below rounding error


cdef class Splines(Interruptible):
    """A family of splines on increasing x. A subclass fits a given set of knots, and proposes new knots."""

    cdef const double[::1] x, y, w
    cdef Py_ssize_t size
    cdef double y_std  # the standard deviation of y, which tolerances are relative to
    cdef Py_ssize_t[::1] knots
    cdef Py_ssize_t knot_count
    cdef double[::1] jumps

    def __init__(self, x, y, w, double y_std):
        self.x, self.y, self.w, self.y_std, self.size = x, y, w, y_std, len(x)
        self.knots, self.jumps = np.empty(self.size, np.intp), np.empty(self.size)

    cdef int fit_spline(self) except -1 nogil:
        """Solve unconstrained least squares on `knots`, and set `jumps`."""

    cdef void evaluate_spline(self, double* values) noexcept nogil:
        """Write the last fit at each x to `values`."""

    cdef Py_ssize_t propose_knots(self, const double* values, Py_ssize_t* candidates) noexcept nogil:
        """Write to `candidates`, in order, new knots that would reduce the error. Return their count."""

    cdef int check_lapack_status(self, int lapack_status) except -1 nogil:
        if lapack_status:
            with gil:
                raise ConvergenceError("sample_weight or the spacing of X is too ill-conditioned for float64")
        return self.poll_signals(self.size)

    cdef int drop_negative_jumps(self) except -1 nogil:
        cdef Py_ssize_t old_count = -1, k
        while self.knot_count != old_count:
            self.fit_spline()
            old_count, self.knot_count = self.knot_count, 0
            for k in range(old_count):
                self.knots[self.knot_count] = self.knots[k]
                self.knot_count += self.jumps[k] > 0
        return 0

    cdef int run_line_search(self, double* feasible) except -1 nogil:
        """Move the `feasible` jumps towards those of the fit, dropping each knot whose jump reaches 0."""
        cdef Py_ssize_t old_count, k
        cdef double step
        while True:
            self.fit_spline()
            step = INFINITY
            for k in range(self.knot_count):
                step = min(step, get_step_to_zero(feasible[k], self.jumps[k]))
            if step == INFINITY:
                return 0
            old_count, self.knot_count = self.knot_count, 0
            for k in range(old_count):
                if get_step_to_zero(feasible[k], self.jumps[k]) > step:
                    self.knots[self.knot_count] = self.knots[k]
                    feasible[self.knot_count] = max(feasible[k] + step * (self.jumps[k] - feasible[k]), 0.0)
                    self.knot_count += 1

    cdef double compute_gain(self, const double* old, double* new) noexcept nogil:
        """Evaluate the last fit into `new`. Return the RSS decrease, summed termwise to avoid cancellation."""
        cdef double total = 0
        cdef Py_ssize_t i
        self.evaluate_spline(new)
        for i in range(self.size):
            total += self.w[i] * (new[i] - old[i]) * ((self.y[i] - new[i]) + (self.y[i] - old[i]))
        return total

    cdef Py_ssize_t merge_knots(self, Py_ssize_t* knots, Py_ssize_t added, double* jumps) noexcept nogil:
        """Merge the current knots and jumps into the first `added` entries of `knots`, whose jumps are 0."""
        cdef Py_ssize_t old = self.knot_count, total = old + added, k
        for k in range(total - 1, -1, -1):
            if old and (not added or self.knots[old - 1] > knots[added - 1]):
                old -= 1
                knots[k], jumps[k] = self.knots[old], self.jumps[old]
            else:
                added -= 1
                knots[k], jumps[k] = knots[added], 0
        return total

    cdef void set_knots(self, const Py_ssize_t* knots, Py_ssize_t count) noexcept nogil:
        self.knot_count = count
        memcpy(&self.knots[0], knots, count * sizeof(Py_ssize_t))

    def project(self, const Py_ssize_t[::1] initial_knots):
        """Return the fitted values, their knots, and whether rounding error stalled the search."""
        cdef double[:, ::1] values = np.empty((2, self.size))
        cdef double[::1] feasible = np.empty(self.size)
        cdef Py_ssize_t[::1] candidates = np.empty(self.size, np.intp)
        cdef Py_ssize_t count
        cdef int current = 0, stall_count = 0
        with nogil:
            self.set_knots(&initial_knots[0], initial_knots.shape[0])
            self.drop_negative_jumps()
            self.evaluate_spline(&values[current, 0])
            while stall_count < MAX_STALLS:
                count = self.propose_knots(&values[current, 0], &candidates[0])
                if not count:
                    break
                count = self.merge_knots(&candidates[0], count, &feasible[0])
                self.set_knots(&candidates[0], count)
                self.drop_negative_jumps()
                if not self.compute_gain(&values[current, 0], &values[1 - current, 0]) > 0:
                    self.set_knots(&candidates[0], count)
                    self.run_line_search(&feasible[0])
                    stall_count += not self.compute_gain(&values[current, 0], &values[1 - current, 0]) > 0
                current = 1 - current
        return np.array(values[current]), np.array(self.knots[:self.knot_count]), stall_count == MAX_STALLS


cdef inline double get_step_to_zero(double jump, double target) noexcept nogil:
    if target > 0:
        return INFINITY
    return jump / (jump - target) if jump > 0 and target <= 0 else 0  # a knot with a NaN jump is dropped immediately
