"""Preparation of a spline's data for the compiled smoother, and selection of its penalty."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from ustatx_relu._moments import Moments, WeightFunction, compute_moments, find_breakpoints
from ustatx_relu._smoother import compute_spline
from ustatx_relu._validation import Array

_MAX_LOG_LAM = 100  # the fit no longer depends on lam where |log10(lam)| exceeds this
_TIE_TOLERANCE = 1e-12


class SmoothingProblem:
    """The rows with ties pooled, scaled so that the range of x, the total weight and the mean of rho are 1.

    `grid` holds the distinct x, at `knot_indices`, and breakpoints of weight 0 that make g smooth on every
    interval. `y_mean` is subtracted from y, so that an offset causes no loss of precision.
    """

    def __init__(self, x: Array, y: Array, weights: Array, g: WeightFunction | None) -> None:
        order = np.argsort(x)
        x, total_weight = x[order], weights.sum()
        tie_starts = np.flatnonzero(np.concatenate([[True], x[1:] > x[:-1]]))
        if len(tie_starts) < 2:
            raise ValueError(
                f"X must have at least 2 distinct values with a positive weight, got only {x[0]:g}, "
                f"in {len(x)} sample(s)"
            )
        self.x_range, self.y_mean = x[-1] - x[0], np.average(y, weights=weights)
        self.tie_counts = np.diff(tie_starts, append=len(x))
        self.row_weights, self.centred_y = weights[order] / total_weight, y[order] - self.y_mean
        knot_weights = np.add.reduceat(self.row_weights, tie_starts)
        knot_means = np.add.reduceat(self.row_weights * self.centred_y, tie_starts) / knot_weights

        knots = x[tie_starts]
        breakpoints = np.empty(0) if g is None else np.unique(find_breakpoints(g, knots))
        breakpoints = breakpoints[knots[np.searchsorted(knots, breakpoints)] != breakpoints]
        indices = np.searchsorted(knots, breakpoints)
        self.grid = np.insert(knots, indices, breakpoints)
        self.weights, self.means = np.insert(knot_weights, indices, 0), np.insert(knot_means, indices, 0)
        self.knot_indices = np.flatnonzero(self.weights) if len(breakpoints) else slice(None)

        self.lengths = np.diff(self.grid) / self.x_range
        mass, mean, variance = self.moments = compute_moments(g, self.grid[:-1], self.grid[1:])
        mean_rho = (mass * self.lengths).sum()
        self.scaled_moments = Moments(mass / mean_rho, mean, variance)
        self.log_lam_scale = math.log10(total_weight) + math.log10(mean_rho) + 3 * math.log10(self.x_range)

    def solve_spline(self, log_lam: float, leave_one_out: bool) -> Array:
        lam = 10.0 ** min(max(log_lam, -_MAX_LOG_LAM), _MAX_LOG_LAM)
        return compute_spline(
            self.weights, self.means, self.lengths, *self.scaled_moments, lam, leave_one_out
        )

    def select_log_lam(self) -> float:
        """Search the powers of 10 from a linear fit down to an interpolant, then refine the best one."""
        if len(self.tie_counts) == 2:
            return 0.0  # every lam gives the same line
        knot_weights, knot_means = self.weights[self.knot_indices], self.means[self.knot_indices]
        pooled_weights = np.repeat(knot_weights, self.tie_counts)
        tie_weights = pooled_weights - self.row_weights
        tie_residuals = pooled_weights * (self.centred_y - np.repeat(knot_means, self.tie_counts))

        def cross_validate(log_lam: float) -> tuple[float, float]:
            """Return the leave-one-out error, and the residual fraction of the degrees of freedom."""
            prediction, variance = solution = self.solve_spline(log_lam, True)[:, self.knot_indices]
            residual_fraction = (1 / (1 + knot_weights * variance)).mean()
            if len(knot_weights) == len(pooled_weights):
                errors = self.centred_y - prediction
            else:  # without a row, the fit at its x is a weighted mean of `prediction` and the tied rows
                prediction, variance = np.repeat(solution, self.tie_counts, axis=1)
                errors = (self.centred_y - prediction + variance * tie_residuals) / (
                    1 + variance * tie_weights
                )
            return (self.row_weights * errors**2).sum(), residual_fraction

        losses = {}
        for exponent in range(2, -_MAX_LOG_LAM, -1):
            losses[exponent], residual_fraction = cross_validate(exponent)
            if residual_fraction < 1e-3:
                break
        # Among losses that differ only by rounding error, as they do for three rows, select the largest lam.
        min_loss = min(losses.values())
        best = max(exponent for exponent, loss in losses.items() if loss <= min_loss * (1 + _TIE_TOLERANCE))
        refined = minimize_scalar(
            lambda log_lam: cross_validate(log_lam)[0], bounds=(best - 1, best + 1), options={"xatol": 0.01}
        )
        return float(refined.x if refined.fun < min_loss * (1 - _TIE_TOLERANCE) else best)
