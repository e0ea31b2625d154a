"""The order of the Cantor expansion's features, and their memory layout for the native contraction."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from ustatx._utils.indexing import Array

_BAND_COUNT = 6  # more bands compute fewer features above the degree, but make the matrix products thinner
_FEATURE_COST, _PRODUCT_COST = 9, 2.0  # in multiply-adds per row


class Recurrence(NamedTuple):
    """Feature k is feature parents[k], times coordinate axes[k], times factors[k]."""

    exponents: Array
    parents: Array
    axes: Array
    factors: Array


@functools.lru_cache(64)
def build_recurrence(d: int, degree: int) -> Recurrence:
    """In Cantor order, each degree multiplies every axis, last to first, by a suffix of the previous degree."""
    feature_count = math.comb(degree + d, d)
    exponents = np.zeros((feature_count, d), np.int32)
    parents = np.zeros(feature_count, np.int32)
    axes = np.zeros(feature_count, np.int32)
    suffix_starts, end = [0] * d, 1
    for _ in range(degree if d else 0):
        stop = end
        for axis in reversed(range(d)):
            children = slice(end, end + stop - suffix_starts[axis])
            parents[children], axes[children] = np.arange(suffix_starts[axis], stop), axis
            exponents[children] = exponents[suffix_starts[axis] : stop]
            exponents[children, axis] += 1
            suffix_starts[axis], end = end, children.stop
    factors = 1 / np.sqrt(np.maximum(exponents[np.arange(feature_count), axes], 1)) if d else np.ones(1)
    return Recurrence(exponents, parents, axes, factors)


class Layout(NamedTuple):
    """A superset of the features up to a degree, in the format of the native `contract_features`."""

    split: int  # the number of axes in the first half
    first: Recurrence
    second: Recurrence
    bands: Array
    feature_count: int


class Split(NamedTuple):
    row_cost: float
    axis_count: int  # in the first half
    feature_count: int


@functools.lru_cache(4096)
def _build_bands(d: int, degree: int, split: int) -> list[tuple[int, int, int, int]]:
    """A band pairs a range of degrees of the first half with the second half's features that its lowest needs."""
    band_count = min(degree + 1, 1 if d in (split, 2) else _BAND_COUNT if d < 6 else 3 * _BAND_COUNT)
    bands, offset = [], 0
    for low, high in itertools.pairwise((degree + 1) * k // band_count for k in range(band_count + 1)):
        start, stop = math.comb(low - 1 + split, split), math.comb(high - 1 + split, split)
        bands.append((start, stop, math.comb(degree - low + d - split, d - split), offset))
        offset += (stop - start) * bands[-1][2]
    return bands


@functools.lru_cache(4096)
def choose_split(d: int, degree: int, weight_count: int) -> Split:
    """Return the cheapest division of the `d` axes into two halves, for `weight_count` weights per row."""
    candidates = []
    for split in range((d + 1) // 2, d + 1):
        bands = _build_bands(d, degree, split)
        feature_count = sum((stop - start) * count for start, stop, count, _ in bands)
        stored_count = bands[-1][1] + bands[0][2] * (1 + weight_count)
        penalty = 1 + 4 / (bands[0][2] * weight_count)  # a product with a thin matrix is memory-bound
        cost = _FEATURE_COST * stored_count + _PRODUCT_COST * penalty * feature_count * weight_count
        candidates.append(Split(cost, split, feature_count))
    return min(candidates)


def build_layout(d: int, degree: int, weight_count: int) -> Layout:
    _, split, feature_count = choose_split(d, degree, weight_count)
    first, second = build_recurrence(split, degree), build_recurrence(d - split, degree)
    return Layout(split, first, second, np.array(_build_bands(d, degree, split), np.int64), feature_count)
