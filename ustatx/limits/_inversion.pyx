"""The upper tail and density of Q = sum w_k chi2(df_k, nc_k) + sigma Z, by contour integration.

With K the cumulant generating function, sf(x) = (1/pi) Im int exp(K(s) - s x) / s ds, along any contour that leaves
the real axis between 0 and the first singularity. Ours leaves at the saddle point c, where the integrand
has the magnitude of the result, so the relative error is small for any x. The contour is a
hyperbola that opens in the direction of decay, and on it the trapezoid rule converges geometrically.

Every quantity is stored as a multiple of c, which may be anywhere from 1e-300 to 1e300.
"""

from libc.math cimport INFINITY, M_PI, NAN, atan2, cos, cosh, exp, expm1, fabs, hypot, log, log1p, sin, sinh, sqrt

import numpy as np

cdef double SLANT = 0.5  # radians from the vertical
cdef double INITIAL_STEP = 0.1, MIN_STEP = 1e-4, MAX_ABSCISSA = 708  # cosh overflows at 710
cdef double TOLERANCE = 1e-8  # halving the step roughly squares the error, so the final error is far smaller


cdef struct State:
    Py_ssize_t size
    const double* weights  # sorted so that equal degrees of freedom and signs are adjacent
    const double* df
    const double* noncentrality
    double sigma, max_weight  # max_weight is 0 if no weight is positive
    # At the saddle point c
    double* rates  # 2 w c / (1 - 2 w c)
    double* noncentral  # nc / (2 (1 - 2 w c))
    double normal_std, normal_term  # sigma c, and its square
    double linear_term  # c x
    double width  # of the integrand's peak, divided by c


cdef double set_tilt(State* state, double x, double gap) noexcept nogil:
    """Set c = 1 / (2 max_weight + gap), which keeps 1 - 2 w c exact, and return c (K'(c) - x) - 1."""
    cdef double inverse_c = 2 * state.max_weight + gap, total = 0, reciprocal
    cdef Py_ssize_t k
    for k in range(state.size):
        reciprocal = 1 / (2 * (state.max_weight - state.weights[k]) + gap)
        state.rates[k] = 2 * state.weights[k] * reciprocal
        state.noncentral[k] = state.noncentrality[k] / 2 * inverse_c * reciprocal
        total += (state.df[k] / 2 + state.noncentral[k]) * state.rates[k]
    state.normal_std = state.sigma / inverse_c
    state.normal_term, state.linear_term = state.normal_std ** 2, x / inverse_c
    return total + (state.sigma * state.normal_std - x) / inverse_c - 1


cdef double find_saddle_point(State* state, double x, double* log_c) noexcept nogil:
    """Set c to the saddle point, and return K(c) - c x."""
    cdef double low = -706, high = 706, curvature = 1, log_peak = 0, gap, inverse_c, ratio
    cdef Py_ssize_t _, k
    for _ in range(56):
        if set_tilt(state, x, exp((low + high) / 2)) <= 0:
            high = (low + high) / 2
        else:
            low = (low + high) / 2
    gap = exp(high)
    set_tilt(state, x, gap)
    inverse_c = 2 * state.max_weight + gap
    for k in range(state.size):
        ratio = 2 * state.weights[k] / inverse_c
        log_peak += state.noncentrality[k] / 2 * state.rates[k] - state.df[k] / 2 * (
            log1p(-ratio) if fabs(ratio) < 0.5
            else log(2 * (state.max_weight - state.weights[k]) + gap) - log(inverse_c))
        curvature += (state.df[k] / 2 + 2 * state.noncentral[k]) * state.rates[k] * state.rates[k]
    state.width = 1 / sqrt(curvature + state.normal_term)
    log_c[0] = -log(inverse_c)
    return log_peak + state.normal_term / 2 - state.linear_term


cdef void compute_exponent(const State* state, double re, double im, double* out_re, double* out_im) noexcept nogil:
    """Compute K(s) - s x minus its value at c, for s = c (1 + re + i im).

    A logarithm is expensive, so factors 1 + v with the same degrees of freedom are multiplied first. The product
    is stored as 1 + p, which keeps full precision near 1, together with its winding number.
    """
    cdef double normal_re = state.normal_std * re, normal_im = state.normal_std * im
    cdef double slope = state.normal_term - state.linear_term
    cdef double real = slope * re + (normal_re * normal_re - normal_im * normal_im) / 2
    cdef double imaginary = slope * im + normal_re * normal_im
    cdef double p_re = 0, p_im = 0, winding_number = 0, v_re, v_im, previous_im, direction, excess, coefficient
    cdef Py_ssize_t k
    for k in range(state.size):
        v_re, v_im = -state.rates[k] * re, -state.rates[k] * im
        if fabs(v_im) > 1e100:  # v / (1 + v) rounds to 1, and |v|^2 may overflow
            real -= state.noncentral[k]
        elif state.noncentral[k] != 0:
            coefficient = state.noncentral[k] / ((1 + v_re) * (1 + v_re) + v_im * v_im)
            real -= coefficient * (v_re * (1 + v_re) + v_im * v_im)
            imaginary -= coefficient * v_im
        direction, previous_im = -1 if state.weights[k] > 0 else 1, p_im
        p_re, p_im = p_re + v_re + (p_re * v_re - p_im * v_im), p_im + v_im + (p_re * v_im + p_im * v_re)
        if direction * previous_im > 0 and direction * p_im <= 0:
            winding_number += direction
        excess = p_re * (2 + p_re) + p_im * p_im  # |1 + p|^2 - 1
        if (k == state.size - 1 or state.df[k + 1] != state.df[k] or im > 1e200  # the next product may overflow
                or (state.weights[k + 1] > 0) != (state.weights[k] > 0) or not -0.9 < excess < 1e100):
            real -= state.df[k] / 2 * (log1p(excess) / 2 if fabs(excess) < 0.9 else log(hypot(1 + p_re, p_im)))
            if p_im == 0:  # on the branch cut; winding_number already counts this crossing
                p_im = -0.0 * direction
            imaginary -= state.df[k] / 2 * (atan2(p_im, 1 + p_re) + 2 * M_PI * winding_number)
            p_re = p_im = winding_number = 0
    out_re[0], out_im[0] = real, imaginary


cdef double sum_nodes(const State* state, double slant, bint is_density, double start, double step) noexcept nogil:
    """Sum the integrand, relative to its value at 0, at start, start + step, ... Return NaN unless it decays."""
    cdef double sin_slant = sin(slant), cos_slant = cos(slant), total = 0, u = start
    cdef double re, im, real, imaginary, magnitude, angle
    while u < MAX_ABSCISSA:
        re, im = state.width * sin_slant * (cosh(u) - 1), state.width * cos_slant * sinh(u)
        compute_exponent(state, re, im, &real, &imaginary)
        magnitude, angle = exp(real), imaginary + atan2(cos_slant * cosh(u), sin_slant * sinh(u))
        if not is_density:
            magnitude, angle = magnitude / hypot(1 + re, im), angle - atan2(im, 1 + re)
        if not magnitude < 2:
            return NAN
        magnitude *= hypot(sin_slant * sinh(u), cos_slant * cosh(u)) / cos_slant
        total += magnitude * sin(angle)
        if magnitude < 1e-17:
            return total
        u += step
    return NAN


cdef double integrate_contour(const State* state, double slant, bint is_density) noexcept nogil:
    """Return the log of the integral along one contour, or NaN if the quadrature does not converge."""
    cdef double step = 2 * INITIAL_STEP, coarse
    cdef double total = step * (0.5 + sum_nodes(state, slant, is_density, step, step))
    while step > MIN_STEP and total == total:
        coarse = total
        total = (total + step * sum_nodes(state, slant, is_density, step / 2, step)) / 2
        step /= 2
        if fabs(total - coarse) < TOLERANCE * total:
            return log(total * state.width * cos(slant) / M_PI)
    return NAN


cdef double compute_log_upper(State* state, double x, bint is_density) noexcept nogil:
    cdef double log_c, log_peak, result, slant = SLANT if x >= 0 else -SLANT
    if x == INFINITY or (x >= 0 and state.max_weight == 0 and state.sigma == 0):
        return -INFINITY
    log_peak = find_saddle_point(state, x, &log_c)
    if not log_peak > -1e13:  # it overflowed, or its rounding error exceeds the log of the integral
        return log_peak if log_peak == log_peak else -INFINITY
    # Many tiny weights, or a large non-centrality, act as a shift, and can reverse the direction of decay.
    result = integrate_contour(state, slant, is_density)
    if result != result:
        result = integrate_contour(state, -slant, is_density)
    if result != result:
        result = integrate_contour(state, 0, is_density)
    return log_peak + result + (log_c if is_density else 0)


cdef double compute_log_value(
    State* state, double* weights, const double* original_weights, double sigma, double mean, double x, int side
) noexcept nogil:
    """Return the log density if `side` is 0, else a log tail. The tail away from the mean is the one integrated."""
    cdef int sign = 1 if x >= mean else -1
    cdef Py_ssize_t k
    cdef double factor = 1e100 if 0 < fabs(x) < 1e-250 else 1  # c can reach df / x, which would overflow
    state.weights, state.max_weight, state.sigma = weights, 0, factor * sigma
    for k in range(state.size):
        weights[k] = sign * factor * original_weights[k]
        state.max_weight = max(state.max_weight, weights[k])
    cdef double result = compute_log_upper(state, sign * factor * x, side == 0)
    if side == 0:
        return result + log(factor)
    result = 0 if result > 0 else result
    if side == sign:
        return result
    return log1p(-exp(result)) if result < -1 else log(-expm1(result))


def compute_log_values(
    const double[::1] weights, const double[::1] df, const double[::1] noncentrality, double sigma, double mean,
    double[::1] points, str quantity,
):
    """Overwrite `points` with the log of the "density", "upper" tail or "lower" tail. Return whether all converged."""
    cdef double[:, ::1] scratch = np.empty((3, weights.shape[0] + 1))
    cdef int side = {"density": 0, "upper": 1, "lower": -1}[quantity]
    cdef bint converged = True
    cdef Py_ssize_t k
    cdef State state
    state.size, state.df, state.noncentrality = weights.shape[0], &df[0], &noncentrality[0]
    state.rates, state.noncentral = &scratch[0, 0], &scratch[1, 0]
    with nogil:
        for k in range(points.shape[0]):
            if points[k] == points[k]:
                points[k] = compute_log_value(&state, &scratch[2, 0], &weights[0], sigma, mean, points[k], side)
                converged &= points[k] == points[k]
    return converged
