"""Computes the weighted spline at its knots in O(N), with an information filter from each end.

The minimum cost of the data on one side of a point is a quadratic in the spline's value and slope at that point. It is
stored as a sum of two squares whose weights are only added, multiplied and divided, so there is no cancellation for
close knots. Adding the two sides' costs at a knot gives the fit without that knot's data, for cross-validation.
"""

import numpy as np


# The quadratic: weight (value + offset slope - target)^2 + precision slope^2 - 2 information slope
cdef struct Cost:
    double weight, offset, target, precision, information


cdef inline Cost add_costs(Cost a, Cost b) noexcept nogil:
    """Return a + b. At least one of the two must have a positive weight."""
    cdef double weight = a.weight + b.weight, inverse_weight = 1 / weight
    cdef double fraction_a = a.weight * inverse_weight, fraction_b = b.weight * inverse_weight
    cdef double offset_difference = a.offset - b.offset, coupling = a.weight * fraction_b * offset_difference
    return Cost(
        weight, fraction_a * a.offset + fraction_b * b.offset, fraction_a * a.target + fraction_b * b.target,
        a.precision + b.precision + coupling * offset_difference,
        a.information + b.information + coupling * (a.target - b.target))


cdef inline Cost propagate_cost(
    Cost cost, double to_centre, double from_centre, double slope_variance, double value_variance,
) noexcept nogil:
    """Return the cost at the next knot.

    An interval's penalty equals that of two increments at its centre of mass, at distance `to_centre`: one in slope,
    which costs its square over `slope_variance`, and one in value, which costs its square over `value_variance`.
    """
    cdef double offset = cost.offset - to_centre, shrinkage = 1 / (1 + cost.precision * slope_variance)
    cdef double gain = offset * slope_variance * shrinkage
    return Cost(
        cost.weight / (1 + cost.weight * (value_variance + offset * gain)), offset * shrinkage - from_centre,
        cost.target - gain * cost.information, cost.precision * shrinkage, cost.information * shrinkage)


cdef inline Cost reflect_cost(Cost cost) noexcept nogil:
    return Cost(cost.weight, -cost.offset, cost.target, cost.precision, -cost.information)


cdef inline (double, double) minimize_cost(Cost cost) noexcept nogil:
    cdef double slope = cost.information / cost.precision
    return cost.target - cost.offset * slope, slope


def compute_spline(
    const double[::1] weights, const double[::1] y_means, const double[::1] lengths, const double[::1] mass,
    const double[::1] mean, const double[::1] variance, double lam, bint leave_one_out,
):
    """Return each knot's value and slope or, with `leave_one_out`, its prediction from the others and its variance.

    `mass`, `mean` and `variance` are the `Moments` of each interval, and `lengths` are the intervals' lengths.
    """
    cdef Py_ssize_t knot_count = weights.shape[0], i
    result = np.empty((2, knot_count))
    cdef double[:, ::1] out = result, scratch = np.empty((knot_count, sizeof(Cost) // sizeof(double)))
    cdef Cost* forward_costs = <Cost*>&scratch[0, 0]
    cdef Cost zero_cost = Cost(0, 0, 0, 0, 0), cost = zero_cost, total_cost
    cdef double slope_variance, length, inverse_lam = 1 / lam
    with nogil:
        forward_costs[0] = zero_cost
        for i in range(knot_count - 1):
            length = lengths[i]
            slope_variance = mass[i] * length * inverse_lam
            cost = add_costs(cost, Cost(weights[i], 0, y_means[i], 0, 0))
            cost = propagate_cost(cost, mean[i] * length, (1 - mean[i]) * length, slope_variance,
                                  slope_variance * variance[i] * length * length)
            forward_costs[i + 1] = cost
        cost = zero_cost  # the backward pass uses the coordinate -x
        for i in range(knot_count - 1, -1, -1):
            if leave_one_out:
                total_cost = add_costs(forward_costs[i], reflect_cost(cost))
                out[0, i] = minimize_cost(total_cost)[0]
                out[1, i] = 1 / total_cost.weight + total_cost.offset * total_cost.offset / total_cost.precision
            cost = add_costs(cost, Cost(weights[i], 0, y_means[i], 0, 0))
            if not leave_one_out:
                out[0, i], out[1, i] = minimize_cost(add_costs(forward_costs[i], reflect_cost(cost)))
            if i:
                length = lengths[i - 1]
                slope_variance = mass[i - 1] * length * inverse_lam
                cost = propagate_cost(cost, (1 - mean[i - 1]) * length, mean[i - 1] * length, slope_variance,
                                      slope_variance * variance[i - 1] * length * length)
    return result
