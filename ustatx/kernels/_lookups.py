"""Pairwise values that the caller supplies, as a matrix or a metric function. Each is looked up by row indices."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ustatx._engine import matrix_cache
from ustatx._expression.callbacks import Callback, create_callback_node
from ustatx._expression.term import Term
from ustatx._inputs import Sample
from ustatx._inputs.sources.base import ArraySource, RowSource
from ustatx._utils.array_api import copy_to_host
from ustatx._utils.indexing import Array, get_evenly_spaced_indices, get_next_power_of_two, iterate_chunks
from ustatx._utils.parallel import serial_blas

_ROUNDING_TOLERANCE = 1e-6  # relative to the largest value; single-precision values pass
_DIAGONAL_TOLERANCE = _ROUNDING_TOLERANCE**0.5  # a distance is often the root of a rounded square
_PROBE_ROWS = 5


def create_lookup_node(lookup: Callable[[Array, Array], Array], row_count: int, name: str) -> Term:
    """Return a term whose tiles `lookup` computes from two columns of row indices."""
    indices = ArraySource(np.arange(row_count, dtype=np.float64)[:, None])
    return create_callback_node(Callback(lookup, name), [indices])


def _to_indices(block: Any) -> Array:
    return copy_to_host(block)[:, 0].astype(np.intp)


def _is_consecutive(indices: Array) -> bool:
    return not np.count_nonzero(indices[1:] - indices[:-1] != 1)


@dataclasses.dataclass(frozen=True)
class MatrixLookup:
    matrix: RowSource  # the points of a witness are its first rows, and have no columns of their own

    def __call__(self, a: Array, b: Array) -> Array:
        point_count = self.matrix.row_count - self.matrix.column_count
        rows, columns = _to_indices(a), _to_indices(b) - point_count
        if not _is_consecutive(rows):
            return np.array([self.matrix.read_rows(slice(row, row + 1))[0, columns] for row in rows.tolist()])
        block = self.matrix.read_rows(slice(int(rows[0]), int(rows[-1]) + 1))
        return block[
            :, slice(columns[0], columns[-1] + 1) if columns[0] >= 0 and _is_consecutive(columns) else columns
        ]


@serial_blas
def validate_symmetric_matrix(x: Sample, option: str) -> Array:
    """Check that the rows of `x` make a symmetric matrix, as the keyword `option` requires. Return its diagonal."""
    size, requirement = x.row_count, f"with {option}, the rows of {x.name} must make a"
    if not x.is_numeric:
        raise TypeError(f"{requirement} numeric matrix, got a text or category column")
    if size != x.column_count:
        raise ValueError(f"{requirement} square matrix, got {size} rows of {x.column_count}")
    # Comparing K v with K' v reads the matrix once, and only along its rows.
    probe = np.sin(np.arange(1.0, size + 1) ** 2) / x.compute_magnitude()
    asymmetry, diagonal = np.zeros(size), np.empty(size)
    for rows in iterate_chunks(size, size, 1 << 16):
        block = x.rows.read_rows(rows)
        asymmetry[rows] += block @ probe
        asymmetry -= probe[rows] @ block
        diagonal[rows] = block.diagonal(rows.start)
    if abs(asymmetry).max() > _ROUNDING_TOLERANCE * (10 + size**0.5):
        raise ValueError(f"{requirement} symmetric matrix, whose columns are in the order of its rows")
    return diagonal


def has_negative_value(x: Sample) -> bool:
    return bool(x.low.min() < -_ROUNDING_TOLERANCE * x.high.max())


def has_zero_diagonal(x: Sample, diagonal: Array) -> bool:
    return bool(abs(diagonal).max() <= _DIAGONAL_TOLERANCE * x.high.max())


class FunctionLookup:
    """Calls a metric function on pairs of objects. Up to matrix_cache.MAX_ROWS objects, each result is cached."""

    def __init__(self, function: Callable[[Any, Any], float], objects: list[Any]) -> None:
        self.function, self.objects, count = function, objects, len(objects)
        self.cache = np.full((count, count), np.nan) if count <= matrix_cache.MAX_ROWS else None
        indices = get_evenly_spaced_indices(count, _PROBE_ROWS)
        probe = np.array([[self._call_function(i, j) for j in indices] for i in indices])
        self.scale = get_next_power_of_two(probe.max())
        self._validate_probe(probe, indices)

    def _call_function(self, i: int, j: int) -> float:
        value = self.function(self.objects[i], self.objects[j])
        try:  # a function of one-column rows often returns an array of one value
            distance = float(value if isinstance(value, float | int) else np.asarray(value).item())
        except (TypeError, ValueError):
            distance = math.nan
        if not -_ROUNDING_TOLERANCE <= distance < math.inf:
            raise ValueError(
                f"metric must return one finite, non-negative number for two rows, got {value!r:.60} for "
                f"{self.objects[i]!r:.40} and {self.objects[j]!r:.40}"
            )
        return max(distance, 0.0)

    def _validate_probe(self, probe: Array, indices: Array) -> None:
        tolerance = _DIAGONAL_TOLERANCE * probe.max() + _ROUNDING_TOLERANCE
        for i in np.flatnonzero(probe.diagonal() > tolerance):
            raise ValueError(
                f"metric must return 0 for a row and itself, got {probe[i, i]:g} for "
                f"{self.objects[indices[i]]!r:.40}; convert a similarity to a distance"
            )
        for i, j in np.argwhere(probe - probe.T > tolerance):
            raise ValueError(
                f"metric must be symmetric, got {probe[i, j]:g} and {probe[j, i]:g} for the two orders of "
                f"{self.objects[indices[i]]!r:.40} and {self.objects[indices[j]]!r:.40}; average the two"
            )

    def __call__(self, a: Array, b: Array) -> Array:
        rows, columns = _to_indices(a), _to_indices(b)
        values = np.full((len(rows), len(columns)), np.nan)
        # The cache is read one row at a time, so that a tile on the diagonal reuses its own upper triangle.
        for row_values, row in zip(values, rows.tolist(), strict=True):
            if self.cache is not None:
                row_values[:] = self.cache[row, columns]
            row_values[columns == row] = 0
            is_missing = np.isnan(row_values)
            missing = columns[is_missing]
            # The smaller index comes first, so that no value depends on the tiling.
            pairs = zip(np.minimum(row, missing).tolist(), np.maximum(row, missing).tolist(), strict=True)
            row_values[is_missing] = distances = list(itertools.starmap(self._call_function, pairs))
            if self.cache is not None:
                self.cache[row, missing] = self.cache[missing, row] = distances
        return values
