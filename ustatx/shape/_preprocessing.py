"""Normalization of responses, weights and columns, and pooling of rows with equal x."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ustatx._inputs.dense import read_vector
from ustatx._utils.indexing import Array, get_next_power_of_two
from ustatx.shape._certificate import ResponseNorms
from ustatx.shape._solvers import pool_ties

_LEVEL_TOLERANCE = 1e-13  # fitted values within this many standard deviations of y are equal
_RANK_TOLERANCE = 1e-5  # smaller singular values count as 0, so proportions rounded to 6 digits are collinear
_OUTLIER_THRESHOLD = 100  # in median absolute deviations of a column


def read_weights(name: str, weights: Any, size: int) -> Array:
    if weights is None:
        return np.ones(size)
    values = read_vector(name, weights, size)
    if values.min() < 0:
        row = int(np.argmax(values < 0))
        raise ValueError(f"{name} must not be negative, but row {row} has {values[row]:g}")
    if not values.any():
        raise ValueError(f"{name} must have a positive weight, but all are zero")
    return values


def _sum_weighted_squares(values: Array, w: Array) -> float:
    """Overwrite `values` with its squares. Avoid BLAS, whose threads would busy-wait during the following steps."""
    return float(np.einsum("i,i", np.square(values, out=values), w))


class Response(NamedTuple):
    """The original response is `offset + scale * y`. Both scales are powers of two, so scaling is exact."""

    y: Array
    w: Array
    offset: float
    scale: float
    weight_scale: float
    norms: ResponseNorms

    @classmethod
    def create(cls, y: Array, w: Array) -> Self:
        # Use an approximate median: with the mean, one large outlier would destroy the other values' precision.
        subsample = y[:: len(y) // 100 + 1]
        offset = float(np.partition(subsample, len(subsample) // 2)[len(subsample) // 2])
        scale = get_next_power_of_two(max(y.max() - offset, offset - y.min()))
        weight_scale = get_next_power_of_two(w.max())
        y, w = y - offset, w / weight_scale
        y /= scale
        total_weight = w.sum()
        l2_norm = math.sqrt(_sum_weighted_squares(y - np.einsum("i,i", w, y) / total_weight, w)) or 1.0
        norms = ResponseNorms(l2_norm / math.sqrt(total_weight), l2_norm)
        return cls(y, w, offset, scale, weight_scale, norms)

    def denormalize(self, values: Array) -> Array:
        result = self.scale * values
        result += self.offset
        return result

    def compute_rss(self, fitted: Array) -> float:
        return _sum_weighted_squares(self.y - fitted, self.w)

    def denormalize_rss(self, rss: float) -> float:
        return rss * self.scale * self.weight_scale * self.scale


class Pooling(NamedTuple):
    """Rows with equal x are merged into one point, with the sum of their weights."""

    x: Array  # distinct, and increasing; rows are in lexicographic order
    inverse: Array  # the index into `x` of each original row
    w: Array

    @classmethod
    def create(cls, x: Array, w: Array) -> Self:
        is_sorted = x.ndim == 1 and (x[:-1] <= x[1:]).all()
        order = np.arange(len(x)) if is_sorted else np.argsort(x) if x.ndim == 1 else np.lexsort(x.T[::-1])
        distinct, inverse, weights = pool_ties(np.ascontiguousarray(x).reshape(len(x), -1), order, w)
        return cls(distinct.reshape(-1, *x.shape[1:]), inverse, weights)

    def sum_by_point(self, values: Array) -> Array:
        return np.bincount(self.inverse, values)

    def average_by_point(self, y: Array, w: Array) -> Array:
        sums = self.sum_by_point(w * y)
        return np.divide(sums, self.w, out=sums)


def find_level_starts(values: Array, norms: ResponseNorms) -> Array:
    """Return the indices at which `values` changes by more than rounding error."""
    return np.flatnonzero(np.r_[True, abs(np.diff(values)) > _LEVEL_TOLERANCE * norms.std])


def downweight_outliers(x: Array, w: Array) -> Array:
    """Return weights under which no outlying row dominates a column's scale or the correlations."""
    factors = np.ones(len(x))
    for column in x.T:
        deviations = abs(column - np.median(column))
        if deviations.any():
            median_deviation = max(np.median(np.unique(deviations[deviations > 0])), 1e-14 * deviations.max())
            np.maximum(factors, deviations / median_deviation / _OUTLIER_THRESHOLD, out=factors)
    return w / factors**2


def argsort_by_relevance(x: Array, response: Response) -> Array:
    """Order the columns by association with y, independently of their positions, scales and signs."""
    scaled = (x - x[0]) / np.where(ranges := np.ptp(x, axis=0), ranges, 1)
    residuals = response.w * (response.y - np.average(response.y, weights=response.w))
    return np.argsort((-abs(residuals @ scaled) / (abs(residuals).sum() or 1)).round(9), kind="stable")


class Standardizer(NamedTuple):
    """A linear map to columns of weighted mean 0 and variance 1, without the constant directions."""

    center: Array
    is_varying: Array
    matrix: Array
    null_projector: Array | None = None  # onto the constant directions, if the columns are not rotated
    null_extent: Array | None = None  # the largest component of a training row along those directions

    @classmethod
    def create(
        cls, x: Array, w: Array, directions: Array | None = None, rank_tolerance: float = _RANK_TOLERANCE
    ) -> Self:
        """The output columns are uncorrelated, unless `directions` constrains the sign of an input column."""
        proportions, ranges = w / w.sum(), np.ptp(x, axis=0)
        origin = x[proportions.argmax()]
        center, is_varying = origin + proportions @ (x - origin), ranges > 0
        scaled = np.sqrt(proportions)[:, None] * (x - center)[:, is_varying] / ranges[is_varying]
        stds = np.linalg.norm(scaled, axis=0)
        _, singular_values, axes = np.linalg.svd(scaled / stds, full_matrices=False)
        is_retained = singular_values > rank_tolerance
        axes, singular_values = axes[is_retained], singular_values[is_retained]
        scales = (ranges[is_varying] * stds)[:, None]
        if directions is None or not directions[is_varying].any():
            return cls(center, is_varying, axes.T / singular_values / scales)
        signs = np.where(directions[is_varying] < 0, -1.0, 1.0)
        unrotated = cls(center, is_varying, np.diag(signs) / scales)
        if len(axes) == len(signs):
            return unrotated
        projector = np.eye(len(signs)) - (signs * axes).T @ (signs * axes)
        return cls(center, is_varying, unrotated.matrix, projector, abs(unrotated(x) @ projector).max(0))

    def __call__(self, x: Array) -> Array:
        """Transform `x`, and remove its null-space component up to `null_extent`, the training rows' maximum."""
        z = (x - self.center)[:, self.is_varying] @ self.matrix
        extent = self.null_extent
        return z if extent is None else z - np.clip(z @ self.null_projector, -extent, extent)
