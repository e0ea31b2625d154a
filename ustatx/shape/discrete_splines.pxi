# k-monotone fits, in the basis of discrete B-splines, whose normal equations are banded.
#
# Level l of a sequence is its l-th divided difference. Level k - 1 is constant between knots, with indicators for a
# basis. Summing each function of a level gives a curve that increases from 0 to 1, and the differences of neighbouring
# curves are the basis one level down. Truncated powers span the same space, but are nearly dependent.

cdef double RESIDUAL_TOLERANCE = 1e-12  # residuals below this many standard deviations of y count as 0


cdef class DiscreteSplines(Splines):
    cdef int k
    cdef double[:, ::1] basis  # row i holds the functions that are nonzero at x[i]: block[i], block[i] + 1, ...
    cdef Py_ssize_t[::1] block
    cdef double[:, ::1] inverse_areas, coefficients  # by level
    cdef double[:, ::1] band
    cdef double[::1] work, scores

    def __init__(self, x, y, w, y_std, int k):
        super().__init__(x, y, w, y_std)
        self.k, self.block = k, np.empty(self.size, np.intp)
        self.basis, self.band = np.empty((2, self.size, k))
        self.inverse_areas, self.coefficients = np.empty((2, k, self.size))
        self.work, self.scores = np.empty((2, self.size))

    cdef void build_basis(self, int target_level) noexcept nogil:
        cdef Py_ssize_t block = 0, i
        cdef int level
        for i in range(self.size):
            block += block < self.knot_count and self.knots[block] == i
            self.block[i], self.basis[i, 0] = block, 1
        for level in range(self.k - 1, target_level, -1):
            self.integrate_basis(level)

    cdef void integrate_basis(self, int level) noexcept nogil:
        cdef Py_ssize_t active_count = self.k - level, basis_size = self.knot_count + active_count
        cdef Py_ssize_t length = self.size - level, i, m
        cdef double* inverse_areas = &self.inverse_areas[level, 0]
        cdef double* work = &self.work[0]
        cdef double* row
        cdef double gap, previous, integral
        memset(work, 0, basis_size * sizeof(double))
        for i in range(length):
            gap = self.x[i + level] - self.x[i]
            for m in range(active_count):
                work[self.block[i] + m] += gap * self.basis[i, m]
        for m in range(basis_size):
            inverse_areas[m], work[m] = 1 / work[m], 0
        for i in range(length + 1):
            gap, previous, row = self.x[i + level] - self.x[i] if i < length else 0, 1, &self.basis[i, 0]
            for m in range(active_count):
                integral = work[self.block[i] + m] * inverse_areas[self.block[i] + m]
                work[self.block[i] + m] += gap * row[m] if i < length else 0
                row[m], previous = previous - integral, integral
            row[active_count] = previous

    cdef void solve_normal_equations(self, const double* target, double* coefficients) noexcept nogil:
        cdef int basis_size = self.knot_count + self.k, bandwidth = self.k - 1, nrhs = 1, status, m
        cdef Py_ssize_t i
        memset(coefficients, 0, basis_size * sizeof(double))
        for i in range(self.size):
            for m in range(self.k):
                coefficients[self.block[i] + m] += self.w[i] * target[i] * self.basis[i, m]
        dpbtrs("L", &basis_size, &bandwidth, &nrhs, &self.band[0, 0], &self.k, coefficients, &basis_size, &status)

    cdef inline double evaluate_at(self, const double* coefficients, Py_ssize_t i, int level) noexcept nogil:
        cdef double total = 0
        cdef int m
        for m in range(self.k - level):
            total += coefficients[self.block[i] + m] * self.basis[i, m]
        return total

    cdef int fit_spline(self) except -1 nogil:
        cdef int basis_size = self.knot_count + self.k, bandwidth = self.k - 1, status, level, p, q
        cdef Py_ssize_t i, m
        cdef double weighted
        self.build_basis(0)
        memset(&self.band[0, 0], 0, <Py_ssize_t>basis_size * self.k * sizeof(double))
        for i in range(self.size):
            for p in range(self.k):
                weighted = self.w[i] * self.basis[i, p]
                for q in range(p, self.k):
                    self.band[self.block[i] + p, q - p] += weighted * self.basis[i, q]
        dpbtrf("L", &basis_size, &bandwidth, &self.band[0, 0], &self.k, &status)
        self.check_lapack_status(status)
        self.solve_normal_equations(&self.y[0], &self.coefficients[0, 0])
        for level in range(1, self.k):
            for m in range(basis_size - level):
                self.coefficients[level, m] = (
                    self.coefficients[level - 1, m + 1] - self.coefficients[level - 1, m]
                ) * self.inverse_areas[level, m]
        for m in range(self.knot_count):
            self.jumps[m] = self.coefficients[self.k - 1, m + 1] - self.coefficients[self.k - 1, m]
        return 0

    cdef void evaluate_spline(self, double* values) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            values[i] = self.evaluate_at(&self.coefficients[0, 0], i, 0)

    cdef Py_ssize_t propose_knots(self, const double* values, Py_ssize_t* candidates) noexcept nogil:
        cdef Py_ssize_t count = 0, start = 1, stop, segment, i
        cdef double max_residual = 0, best_score
        for i in range(self.size):
            self.scores[i] = self.y[i] - values[i]
            max_residual = max(max_residual, fabs(self.scores[i]))
        if max_residual <= RESIDUAL_TOLERANCE * self.y_std:
            return 0
        self.score_knots()
        for segment in range(self.knot_count + 1):
            stop, best_score = self.knots[segment] if segment < self.knot_count else self.size - self.k + 1, 0
            for i in range(start, stop):
                if self.scores[i] > best_score:
                    best_score, candidates[count] = self.scores[i], i
            count += best_score > 0
            start = stop + 1
        return count

    cdef void score_knots(self) noexcept nogil:
        """Convert the residuals in `scores` to their inner products with each truncated power, by k cumulative sums."""
        cdef double* scores = &self.scores[0]
        cdef Py_ssize_t length, middle, i
        cdef double total, term
        cdef int level
        # Refine the residuals first: accumulated rounding error would exceed the scores between close knots.
        self.solve_normal_equations(scores, &self.work[0])
        for i in range(self.size):
            scores[i] = self.w[i] * (scores[i] - self.evaluate_at(&self.work[0], i, 0))
        for level in range(self.k):
            length = self.size - level
            for i in range(length if level else 0):
                scores[i] = scores[i + 1] * (self.x[i + level] - self.x[i])
            # The terms sum to 0, so each half can start from its own end, where the scores are smallest.
            middle, total = length // 2, 0
            for i in range(middle):
                term, scores[i] = scores[i], total
                total -= term
            total = 0
            for i in range(length - 1, middle - 1, -1):
                total += scores[i]
                scores[i] = total

    def compute_differences(self):
        """Return each level of the last fit. Differencing its values would amplify rounding error at small gaps."""
        cdef double[::1] values
        cdef Py_ssize_t i
        cdef int level
        levels = []
        for level in range(self.k):
            self.build_basis(level)
            values = np.empty(self.size - level)
            for i in range(self.size - level):
                values[i] = self.evaluate_at(&self.coefficients[level, 0], i, level)
            levels.append(np.asarray(values))
        return levels
