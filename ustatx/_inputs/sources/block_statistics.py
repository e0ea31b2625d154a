"""Single passes over one block: in the compiled core for a NumPy array, and through the array API otherwise."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ustatx import _native
from ustatx._utils.array_api import copy_to_device_of, copy_to_host, get_namespace, to_aligned, to_float64
from ustatx._utils.indexing import Array


class ColumnStatistics(NamedTuple):
    minimum: Array
    maximum: Array  # NaN for a column that contains NaN
    checksum: int

    def merge(self, other: ColumnStatistics) -> ColumnStatistics:
        minimum, maximum = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        return ColumnStatistics(minimum, maximum, hash((self.checksum, other.checksum)))


def scan_columns(block: Any) -> ColumnStatistics:
    """Return the statistics of one block. Rows on a device are a private copy, so their checksum is 0."""
    if isinstance(block, np.ndarray):
        return ColumnStatistics(*_native.core.scan_columns(block))
    xp = get_namespace(block)
    minimum, maximum = (copy_to_host(to_float64(reduce(block, axis=0))) for reduce in (xp.min, xp.max))
    return ColumnStatistics(minimum, maximum, 0)


def _standardize_block(centre: Array, multipliers: Array, block: Any) -> Any:
    return (to_float64(block) - copy_to_device_of(block, centre)) * copy_to_device_of(block, multipliers)


def compute_power_sums(centre: Array, multipliers: Array, block: Any) -> Array:
    """Return the sum and the sum of squares of each column of z = (block - centre) * multipliers."""
    if isinstance(block, np.ndarray):
        return _native.core.compute_power_sums(block, centre, multipliers)
    xp, z = get_namespace(block), _standardize_block(centre, multipliers, block)
    return np.array([copy_to_host(xp.sum(z, axis=0)), copy_to_host(xp.sum(z * z, axis=0))])


def compute_ordering_keys(centre: Array, multipliers: Array, direction: Array, block: Any) -> Array:
    """Return |z|^2 + |z| z.direction for each row of z = (block - centre) * multipliers."""
    if isinstance(block, np.ndarray):
        return _native.core.compute_ordering_keys(block, *map(to_aligned, (centre, multipliers, direction)))
    xp, z = get_namespace(block), _standardize_block(centre, multipliers, block)
    squares = xp.sum(z * z, axis=1)
    return copy_to_host(squares + xp.sqrt(squares) * xp.sum(z * copy_to_device_of(block, direction), axis=1))


def winsorize_series(series: Any) -> Any:
    """Clip each row at three mean absolute deviations, centre it, and scale it to unit norm."""
    if isinstance(series, np.ndarray):
        return _native.core.winsorize_series(series)
    xp = get_namespace(series)
    series = series - xp.mean(series, axis=1, keepdims=True)
    scales = xp.mean(abs(series), axis=1, keepdims=True)
    series = xp.clip(series / xp.where(scales > 0, scales, xp.ones_like(scales)), -3.0, 3.0)
    series = series - xp.mean(series, axis=1, keepdims=True)
    norms = xp.sqrt(xp.vecdot(series, series))[:, None]
    return series / xp.where(norms > 1e-6, norms, xp.full_like(norms, math.inf))
