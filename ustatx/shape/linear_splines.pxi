# Convex fits, in the basis of hat functions, whose normal equations are tridiagonal.

cdef double MIN_KNOT_SCORE = 1e-10  # minimum <residuals, new hat function>, in standard deviations of that product


cdef struct Piece:
    Py_ssize_t stop
    double left_left, left_right, right_right, left_y, right_y  # weighted products of its two hat functions and y


cdef class LinearSplines(Splines):
    """If `increasing`, the spline is constant up to its first knot, which may be the first point."""

    cdef bint increasing
    cdef double mean_weight
    cdef Py_ssize_t[::1] nodes  # the knots, and the unconstrained endpoints
    cdef Py_ssize_t piece_count
    cdef double[::1] coefficients, diagonal, off_diagonal
    cdef uint8_t[::1] piece_cache  # Piece structs by start index; most are unchanged by a refit

    def __init__(self, x, y, w, y_std, increasing):
        super().__init__(x, y, w, y_std)
        self.increasing, self.mean_weight = increasing, w.sum() / self.size
        self.nodes = np.empty(self.size, np.intp)
        self.coefficients, self.diagonal, self.off_diagonal = np.empty((3, self.size))
        self.piece_cache = np.zeros(self.size * sizeof(Piece), np.uint8)

    cdef Piece* get_piece(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Piece* cached = <Piece*>&self.piece_cache[0] + start
        if cached.stop == stop:
            return cached
        cdef Piece sums = Piece(stop, 0, 0, 0, 0, 0)
        cdef double low = self.x[start], high = self.x[stop], inverse_width = 1 / (high - low), left, right
        cdef Py_ssize_t i
        for i in range(start, stop):
            left, right = (high - self.x[i]) * inverse_width, (self.x[i] - low) * inverse_width
            sums.left_left += self.w[i] * left * left
            sums.left_right += self.w[i] * left * right
            sums.right_right += self.w[i] * right * right
            sums.left_y += self.w[i] * left * self.y[i]
            sums.right_y += self.w[i] * right * self.y[i]
        cached[0] = sums
        return cached

    cdef int fit_spline(self) except -1 nogil:
        cdef Py_ssize_t first_knot = not self.increasing, last = self.size - 1, i, k
        cdef double weight = 0, total = 0, slope = 0, previous_slope
        cdef Piece* piece
        self.piece_count = self.knot_count + first_knot
        self.nodes[0] = 0
        memcpy(&self.nodes[first_knot], &self.knots[0], self.knot_count * sizeof(Py_ssize_t))
        self.nodes[self.piece_count] = last

        for i in range(self.nodes[0]):
            weight += self.w[i]
            total += self.w[i] * self.y[i]
        for k in range(self.piece_count):
            piece = self.get_piece(self.nodes[k], self.nodes[k + 1])
            self.diagonal[k], self.coefficients[k] = weight + piece.left_left, total + piece.left_y
            self.off_diagonal[k], weight, total = piece.left_right, piece.right_right, piece.right_y
        self.diagonal[self.piece_count] = weight + self.w[last]
        self.coefficients[self.piece_count] = total + self.w[last] * self.y[last]

        cdef int size = self.piece_count + 1, nrhs = 1, status
        dptsv(&size, &nrhs, &self.diagonal[0], &self.off_diagonal[0], &self.coefficients[0], &size, &status)
        for k in range(self.piece_count):
            previous_slope, slope = slope, self.get_slope(k)
            if k >= first_knot:
                self.jumps[k - first_knot] = slope - previous_slope
        return self.check_lapack_status(status)

    cdef inline double get_slope(self, Py_ssize_t k) noexcept nogil:
        return (self.coefficients[k + 1] - self.coefficients[k]) / (self.x[self.nodes[k + 1]] - self.x[self.nodes[k]])

    cdef void evaluate_spline(self, double* values) noexcept nogil:
        cdef const double* x = &self.x[0]
        cdef double slope, intercept, low
        cdef Py_ssize_t i, k
        for i in range(self.nodes[0]):
            values[i] = self.coefficients[0]
        for k in range(self.piece_count):
            slope, intercept, low = self.get_slope(k), self.coefficients[k], x[self.nodes[k]]
            for i in range(self.nodes[k], self.nodes[k + 1]):
                values[i] = intercept + slope * (x[i] - low)
        values[self.size - 1] = self.coefficients[self.piece_count]

    cdef Py_ssize_t propose_knots(self, const double* values, Py_ssize_t* candidates) noexcept nogil:
        cdef Py_ssize_t count = 0, k
        if self.nodes[0]:
            candidates[count] = self.find_knot(values, 0, self.nodes[0], True)
            count += candidates[count] >= 0
        for k in range(self.piece_count):
            candidates[count] = self.find_knot(values, self.nodes[k], self.nodes[k + 1], False)
            count += candidates[count] >= 0
        return count

    cdef Py_ssize_t find_knot(self, const double* values, Py_ssize_t start, Py_ssize_t stop, bint flat) noexcept nogil:
        """Return the j that maximizes <r, (x - x_j)+>, or -1. That score is 0 at knots, with second difference r."""
        cdef double* double_sums = &self.diagonal[0]  # the second cumulative sum of the residuals
        cdef double residual_sum = 0, total = 0, weight = 0, score, fraction, best_score = 0
        cdef Py_ssize_t first = start if flat else start + 1, best_index = -1, j
        if first >= stop:
            return -1
        for j in range(first, stop):
            double_sums[j] = total
            weight += self.w[j]
            residual_sum += self.w[j] * (self.y[j] - values[j])
            total += residual_sum * (self.x[j + 1] - self.x[j])
        cdef double low = self.x[start], high = self.x[stop], inverse_width = 1 / (high - low)
        cdef double threshold = MIN_KNOT_SCORE * self.y_std * sqrt(self.mean_weight * weight)
        for j in range(first, stop):
            fraction = 1 if flat else (self.x[j] - low) * inverse_width
            score = double_sums[j] - fraction * total
            if score > best_score and score > threshold * fraction * (high - self.x[j]):
                best_score, best_index = score, j
        return best_index
