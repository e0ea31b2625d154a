"""The smoothing spline with a weighted penalty."""

import math
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin

from ustatx_relu._inputs import validate_fit_data, validate_predict_data
from ustatx_relu._moments import WeightFunction, compute_moments
from ustatx_relu._smoothing import SmoothingProblem
from ustatx_relu._validation import Array, check_limit, validate_positive

_MAX_ROWS = 50_000_000


class WeightedSpline(RegressorMixin, BaseEstimator):
    """The f that minimises sum w_i (f(x_i) - y_i)^2 + lam g(0) int f''(x)^2 / g(x) dx, for one feature.

    With a law's `g`, it is the limit of a ridge-trained random ReLU network that has the skip term. It is
    linear beyond the data. After a sort, fitting takes O(N) time and memory, for up to 50 million rows.

    Parameters
    ----------
    lam : float or "cv"
        The penalty. "cv" minimises the weighted squared error of leaving out one row at a time.
    g : callable, optional
        Maps an array of x to weights, which must be positive at 0 and across the data. The spline bends more
        freely where g is larger. The default is a constant, which gives the natural cubic smoothing spline.

    Attributes
    ----------
    lam_ : float
        The penalty used.
    knots_, values_, slopes_ : ndarray
        The distinct x in ascending order, and the values of f and f' at them.
    """

    def __init__(self, lam: float | Literal["cv"] = "cv", g: WeightFunction | None = None) -> None:
        self.lam, self.g = lam, g

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the spline. `X` is a vector or has one column, and may be unsorted and contain ties."""
        lam = None if self.lam == "cv" else validate_positive("lam, if it is not 'cv',", self.lam)
        if self.g is not None and not callable(self.g):
            raise TypeError(f"g must be a function, such as Gaussian().g, or None, got {self.g!r}")
        X = _to_column(X)
        check_limit("the row count", X.shape[0], _MAX_ROWS, "bin x, and pass counts as weights")
        X, y, weights = validate_fit_data(self, X, y, sample_weight)
        if X.shape[1] != 1:
            raise ValueError(f"X must have one feature, got {X.shape[1]}; ReLUKernelRidge accepts more")
        problem = SmoothingProblem(X[:, 0], y, weights, self.g)
        log_lam = problem.select_log_lam() if lam is None else math.log10(lam) - problem.log_lam_scale
        self.lam_ = lam or 10 ** (log_lam + problem.log_lam_scale)
        self._g, self._y_mean = self.g, problem.y_mean
        self._moments, self._grid = problem.moments, problem.grid
        self._centred_values, self._slopes = problem.solve_spline(log_lam, leave_one_out=False)
        self._slopes /= problem.x_range
        self.knots_, self.slopes_ = self._grid[problem.knot_indices], self._slopes[problem.knot_indices]
        self.values_ = self._y_mean + self._centred_values[problem.knot_indices]
        return self

    def predict(self, X: Any) -> Array:
        x = validate_predict_data(self, _to_column(X))[:, 0]
        order = np.argsort(x)  # sorted queries access the knots sequentially
        predictions = np.empty(len(x))
        for batch in np.array_split(order, -(-len(x) // 2**14)):
            predictions[batch] = self._y_mean + self._evaluate_centred(x[batch])
        return predictions

    def _evaluate_centred(self, x: Array) -> Array:
        indices = np.maximum(np.searchsorted(self._grid, x, side="right") - 1, 0)
        offsets = x - self._grid[indices]
        values = self._centred_values[indices] + offsets * self._slopes[indices]
        is_interior = (offsets > 0) & (x < self._grid[-1])
        values[is_interior] += self._compute_remainder(indices[is_interior], x[is_interior])
        return values

    def _compute_remainder(self, indices: Any, x: Array) -> Array:
        """Return f(x) minus the tangent of f at ``grid[indices]``, the left endpoint of the interval of `x`.

        On an interval, f'' is rho times a linear factor, which f and f' at the right endpoint determine.
        """
        grid, values, slopes = self._grid, self._centred_values, self._slopes
        lengths = grid[indices + 1] - grid[indices]
        mass, mean, variance = (moment[indices] for moment in self._moments)
        slope_change = lengths * (slopes[indices + 1] - slopes[indices])
        end_remainder = values[indices + 1] - values[indices] - lengths * slopes[indices]
        factor_slope = ((1 - mean) * slope_change - end_remainder) / variance
        prefix, fraction = compute_moments(self._g, grid[indices], x), (x - grid[indices]) / lengths
        factor = slope_change + factor_slope * (fraction * prefix.mean - mean)
        integral = (1 - prefix.mean) * factor - factor_slope * fraction * prefix.variance
        return fraction**2 * prefix.mass / mass * integral


def _to_column(X: Any) -> Any:
    """Reshape a vector to one column. A data frame is unchanged, so that its column name is validated."""
    if sparse.issparse(X) or hasattr(X, "columns"):
        return X
    X = np.asanyarray(X)  # preserves the mask of a masked array
    return X.reshape(-1, 1) if X.ndim < 2 else X
