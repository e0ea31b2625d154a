"""Chooses the degree of each Gaussian's expansion, and bounds the truncation error.

In coordinates z where the kernel is exp(-|z - z'|^2 / 2), the remainder past degree p is itself a kernel, with
diagonal T(t) = P(p + 1, t) at t = |z|^2, the regularised incomplete gamma function. So the error of an entry is at most
sqrt(T(t) T(t')). Rows are counted in a histogram of t, and the bound uses the upper edge of each bin.
"""

import math
from typing import NamedTuple

import numpy as np

from ustatx._engine.algorithms.base import OUTLIER_PAIR_COST
from ustatx._engine.algorithms.cantor.features import choose_split
from ustatx._utils.indexing import Array

MAX_FEATURES = 1 << 22
_MIN_SQUARED_NORM = 2.0**-100
MAX_SQUARED_NORM = 1200.0  # above this t, exp(-t / 2) is close to underflow
_BIN_SHIFT = 48  # dropping these low bits of a float64 leaves 16 bins per power of two
_FIRST_BIN = int(np.float64(_MIN_SQUARED_NORM).view(np.int64)) >> _BIN_SHIFT
BIN_COUNT = (int(np.float64(MAX_SQUARED_NORM).view(np.int64)) >> _BIN_SHIFT) - _FIRST_BIN + 1
BIN_EDGES = ((np.arange(BIN_COUNT, dtype=np.int64) + _FIRST_BIN + 1) << _BIN_SHIFT).view(np.float64)
# A table avoids scipy.special, which is slow to import.
_LOG_FACTORIALS = np.concatenate([[0], np.cumsum(np.log(np.arange(1, 2000)))])


def get_bin_indices(t: Array) -> Array:
    """Return the bin of each squared norm in `t`. Rows in the last bin are always outliers."""
    return (np.clip(t, _MIN_SQUARED_NORM, MAX_SQUARED_NORM).view(np.int64) >> _BIN_SHIFT) - _FIRST_BIN


def _bound_root_remainders(degrees: Array, t: Array) -> Array:
    """Return (degrees, t) upper bounds on sqrt(T), from the first omitted term and a geometric series."""
    order = degrees[:, None] + 1
    ratio = np.maximum(1 - t / (order + 1), 1e-300)
    return np.exp(np.minimum(order * np.log(t) - t - _LOG_FACTORIALS[order] - np.log(ratio), 0) / 2)


def estimate_degree(t: float, tolerance: float) -> int:
    """Return the approximate degree at which a row of squared norm `t` meets `tolerance`."""
    degree, term = 0, t * math.exp(-min(t, 700))
    while degree < 1500 and (term > tolerance or degree < t - 1):
        degree += 1
        term *= t / (degree + 1)
    return degree


class Truncation(NamedTuple):
    degree: int
    last_bin: int  # rows in later bins are outliers, which are summed exactly
    errors: Array  # for each block, a bound on its entries' summed errors


def choose_truncation(
    d: int, weight_count: int, row_counts: Array, weight_sums: Array, tolerance: float, cost_limit: float
) -> Truncation | None:
    """Return the cheapest truncation whose mean error in each block is within `tolerance`, if there is one.

    `row_counts` has shape (groups, bins). `weight_sums` holds sums of absolute weights, as (2 sides, groups, bins).
    """
    sizes = row_counts.sum(1)
    bins = np.flatnonzero(row_counts[:, :-1].any(0) | weight_sums[..., :-1].any((0, 1)))
    if not len(bins):
        return None
    n, inlier_counts = sizes.sum(), np.cumsum(row_counts.sum(0)[bins])
    median = BIN_EDGES[bins[min(np.searchsorted(inlier_counts, n / 2), len(bins) - 1)]]
    # Merging the bins below half the median shortens the tables, and barely loosens the bound.
    start = max(int(np.searchsorted(BIN_EDGES[bins], median / 2)) - 1, 0)
    weight_sums = weight_sums.copy()
    weight_sums[..., bins[start]] += weight_sums[..., : bins[start]].sum(-1)
    bins, inlier_counts = bins[start:], inlier_counts[start:]
    scaled_tolerance = tolerance / max((weight_sums[..., bins].sum((1, 2)) / n).prod(), 1e-100)
    min_degree = max(estimate_degree(median, scaled_tolerance) - 3, 0)
    max_degree = max(min_degree, estimate_degree(BIN_EDGES[bins[-1]], scaled_tolerance / 10)) + 2
    degrees, costs = [], []
    for degree in range(min_degree, max_degree + 1, 1 + min_degree // 40)[:120]:
        row_cost, _, feature_count = choose_split(d, degree, weight_count)
        if feature_count > MAX_FEATURES or n * row_cost > cost_limit:
            break
        degrees.append(degree)
        costs.append(n * row_cost)
    if not degrees:
        return None
    remainders = _bound_root_remainders(np.array(degrees), BIN_EDGES[bins])
    root_errors = np.cumsum(weight_sums[:, :, None, bins] * remainders, axis=-1)  # (side, group, degree, bin)
    last_indices = ((root_errors / sizes[:, None, None]).max(1).prod(0) <= tolerance).sum(1) - 1
    outlier_counts = np.where(last_indices >= 0, n - inlier_counts[last_indices], n)
    pair_costs = outlier_counts * n * (OUTLIER_PAIR_COST + weight_count)
    total_costs = np.array(costs) + pair_costs + (outlier_counts > 0) * n * 400
    best = int(np.where(2 * outlier_counts <= n, total_costs, np.inf).argmin())
    if 2 * outlier_counts[best] > n:
        return None
    last_index = last_indices[best]
    return Truncation(degrees[best], int(bins[last_index]), np.outer(*root_errors[:, :, best, last_index]))
