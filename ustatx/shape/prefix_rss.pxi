# The pool-adjacent-violators algorithm computes the isotonic fit of every prefix, but SciPy returns only the last.


def compute_prefix_rss(const double[:] y, const double[:] w):
    """Return the residual sum of squares of the increasing fit to y[:s], for s = 0..n."""
    cdef Py_ssize_t size = len(y), block_count = 0, i
    cdef double[::1] prefix_rss = np.zeros(size + 1), means = np.empty(size), weights = np.empty(size)
    cdef double mean, weight, rss = 0, difference, fraction
    with nogil:
        for i in range(size):
            mean, weight = y[i], w[i]
            while block_count and means[block_count - 1] > mean:
                block_count -= 1
                difference = means[block_count] - mean
                fraction = weights[block_count] / (weights[block_count] + weight)
                rss += weight * fraction * difference * difference
                mean += fraction * difference
                weight += weights[block_count]
            means[block_count], weights[block_count] = mean, weight
            block_count += 1
            prefix_rss[i + 1] = rss
    return np.asarray(prefix_rss)
