"""Pointwise intervals for a monotone or convex curve. All are asymptotic, and valid at interior points."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import comb, ndtri

from ustatx._utils.indexing import Array
from ustatx._utils.results import TabularResult
from ustatx.shape._curve_fit import CurveFit
from ustatx.shape._curves import fit_isotonic
from ustatx.shape._preprocessing import find_level_starts

# Quantiles of pivots with no closed form, simulated by benchmarks/validate_shape.py. The first is a square root.
CONFIDENCE_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
PIVOT_QUANTILES = {
    "likelihood ratio": np.sqrt((0.28, 0.99, 1.60, 2.26, 3.88)),
    "monotone value": np.array((0.59, 1.23, 1.68, 2.11, 3.04)),
    "convex value": np.array((0.65, 1.30, 1.73, 2.13, 2.99)),
    "convex slope": np.array((1.74, 4.54, 6.78, 9.00, 14.02)),
}
_BIWEIGHT_CDF = np.array([1 / 2, 15 / 16, 0, -5 / 8, 0, 3 / 16])  # the integrated biweight kernel, on [-1, 1]


@dataclasses.dataclass(frozen=True, eq=False)
class PointwiseIntervals(TabularResult):
    """An interval at each x. Coverage is pointwise, so they are not a simultaneous band.

    Attributes
    ----------
    x, estimate, low, high : ndarray or float
        Floats for a scalar x, otherwise vectors. An endpoint is infinite where the data gives no bound.
    confidence_level : float
    method : str
    """

    _frame_columns = ("x", "estimate", "low", "high")

    x: Any
    estimate: Any
    low: Any
    high: Any
    confidence_level: float
    method: str


def _interpolate_quantile(pivot: str, confidence_level: float) -> float:
    """Interpolate the pivot's quantiles against those of |N(0, 1)|, in which they are nearly linear."""
    low, *_, high = CONFIDENCE_LEVELS
    if not low <= confidence_level <= high:
        raise ValueError(
            f"confidence_level must be in [{low}, {high}], where the pivot's quantiles are known, "
            f"got {confidence_level!r}"
        )
    normal_quantiles = ndtri((1 + np.array(CONFIDENCE_LEVELS)) / 2)
    return float(np.interp(ndtri((1 + confidence_level) / 2), normal_quantiles, PIVOT_QUANTILES[pivot]))


def _find_segments(starts: Array, queries: Array) -> Array:
    return np.maximum(np.searchsorted(starts, queries, "right") - 1, 0)


def invert_likelihood_ratio(fit: CurveFit, queries: Array, level: float, sigma: float) -> Array:
    """Banerjee and Wellner's interval: the values at x that increase the RSS by less than a quantile."""
    (x, _, w), sign = fit.pooling, fit.shape.sign
    y, threshold = sign * fit.means, (sigma * _interpolate_quantile("likelihood ratio", level)) ** 2
    starts = find_level_starts(fit.curve.values, fit.response.norms)
    block_values = sign * fit.curve.values[starts]
    weights = np.add.reduceat(w, starts)
    boundaries = np.append(starts, len(x))

    def compute_endpoints(split: int) -> tuple[float, float]:
        # Fitting the two sides separately changes only the block that contains `split`.
        block = int(_find_segments(starts, np.array(split - 1)))
        head, tail = slice(boundaries[block], split), slice(split, boundaries[block + 1])
        left = np.r_[block_values[:block], fit_isotonic(y[head], w[head])], np.r_[weights[:block], w[head]]
        after = slice(block + 1, None)
        right = np.r_[fit_isotonic(y[tail], w[tail]), block_values[after]], np.r_[w[tail], weights[after]]
        lower = -_find_upper_limit(
            (-right[0], right[1]), (-left[0], left[1]), -block_values[block], threshold
        )
        return lower, _find_upper_limit(left, right, block_values[block], threshold)

    splits, inverse = np.unique(np.searchsorted(x, queries, "right"), return_inverse=True)
    return np.sort(sign * np.array([compute_endpoints(split) for split in splits])[inverse].T, axis=0)


def _find_upper_limit(
    left: tuple[Array, Array], right: tuple[Array, Array], estimate: float, threshold: float
) -> float:
    """Return the largest level at which clipping `left` from above and `right` from below adds `threshold` RSS."""
    (left_y, left_w), (right_y, right_w) = left, right
    if not len(right_y):
        return math.inf

    def compute_cost(level: float) -> float:
        return np.maximum(left_y - level, 0) ** 2 @ left_w + np.maximum(level - right_y, 0) ** 2 @ right_w

    limit = compute_cost(estimate) + threshold
    bracket = np.min(right_y + 2 * np.sqrt(limit / right_w))  # here a single point exceeds `limit`
    if not compute_cost(estimate) < limit < compute_cost(bracket):  # no noise: only monotonicity bounds it
        return max(estimate, right_y.min())
    return brentq(lambda level: compute_cost(level) - limit, estimate, bracket, xtol=1e-15)


def invert_monotone_pivot(fit: CurveFit, queries: Array, level: float, sigma: float) -> Array:
    """Deng, Han and Zhang's interval, which shrinks with the weight of the block that contains x."""
    starts = find_level_starts(fit.curve.values, fit.response.norms)
    x, block_weights = fit.pooling.x, np.add.reduceat(fit.pooling.w, starts)
    radii = _interpolate_quantile("monotone value", level) * sigma / np.sqrt(block_weights)
    # For a query between two blocks, cover the intervals of both.
    neighbours = _find_segments(starts, np.array([_find_segments(x, queries), np.searchsorted(x, queries)]))
    low, high = _build_interval(fit.curve.values[starts][neighbours], radii[neighbours])
    return np.array([low.min(0), high.max(0)])


def has_long_pieces(fit: CurveFit) -> bool:
    """Return whether a convex fit averages at least 4 distinct x per linear piece, as its pivots assume."""
    return len(fit.pooling.x) >= 4 * (len(fit.curve.interpolant.x) - 1)


def invert_convex_pivot(fit: CurveFit, queries: Array, level: float, sigma: float, slope: bool) -> Array:
    """Deng, Han and Sen's interval, from the linear piece that contains x."""
    (x, _, w), (breakpoints, differences, scale) = fit.pooling, fit.curve.interpolant
    piece, indices = _find_segments(breakpoints[:-1], queries), np.searchsorted(x, breakpoints)
    weights = np.add.reduceat(w[:-1], indices[:-1]) + w[indices[1:]]
    quantile = _interpolate_quantile("convex slope" if slope else "convex value", level)
    radius = quantile * sigma / np.sqrt(weights[piece])
    if slope:
        return _build_interval(differences[1][piece] / scale, radius / np.diff(breakpoints)[piece])
    return _build_interval(fit.predict(queries), radius)


def _build_interval(center: Array, radius: Array) -> Array:
    return np.array([center - radius, center + radius])


def run_smoothed_bootstrap(
    fit: CurveFit, queries: Array, level: float, n_resamples: int, rng: np.random.Generator
) -> Array:
    """Resample residuals around a smoothed fit. Around the fit itself, the bootstrap is inconsistent."""
    (x, inverse, pooled_w), (y, w, *_) = fit.pooling, fit.response
    smooth, smooth_at_queries = np.split(smooth_fit(fit, np.concatenate([x, queries])), [len(x)])
    sqrt_w, indices = np.sqrt(w), _find_segments(x, queries)
    residuals = sqrt_w * (y - smooth[inverse])
    residuals -= residuals.mean()
    sqrt_w = sqrt_w[np.argsort(inverse, kind="stable")]  # makes the result independent of row order
    residuals.sort()
    starts = np.cumsum(counts := np.bincount(inverse)) - counts
    errors = np.empty((n_resamples, len(queries)))
    for row in errors:
        noise = np.add.reduceat(sqrt_w * residuals[rng.integers(len(y), size=len(y))], starts) / pooled_w
        row[:] = fit_isotonic(smooth + noise, pooled_w, fit.shape.sign > 0)[indices] - smooth_at_queries
    return fit.predict(queries) - np.quantile(errors, [(1 + level) / 2, (1 - level) / 2], axis=0)


def smooth_fit(fit: CurveFit, queries: Array) -> Array:
    """Convolve the fit with a biweight kernel. It is a polynomial, so prefix sums evaluate all queries at once."""
    x, values = fit.pooling.x, fit.curve.values
    bandwidth = 0.5 * (x[-1] - x[0]) * len(fit.response.y) ** -0.2
    jump_indices = np.flatnonzero(np.diff(values))
    x, queries = (x - x[0]) / bandwidth, (queries - x[0]) / bandwidth
    midpoints = (x[jump_indices] + x[jump_indices + 1]) / 2
    jumps = np.diff(values)[jump_indices]
    powers = np.arange(len(_BIWEIGHT_CDF))
    window_start, window_stop = np.searchsorted(midpoints, [queries - 1, queries + 1])
    smooth = values[0] + np.r_[0, np.cumsum(jumps)][window_start]
    for power in powers:
        sums = np.r_[0, np.cumsum(jumps * (-midpoints) ** power)]
        factor = np.polynomial.polynomial.polyval(queries, (_BIWEIGHT_CDF * comb(powers, power))[power:])
        smooth += factor * (sums[window_stop] - sums[window_start])
    return smooth
