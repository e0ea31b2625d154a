"""The distances between the rows of a sample, for each value of the `metric` option."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import Reduce
from ustatx._expression.term import Term, create_parameter
from ustatx._inputs import Sample, read_sample
from ustatx._utils.array_api import copy_to_device_of, copy_to_host, get_namespace, to_float64
from ustatx._utils.indexing import Array, get_evenly_spaced_indices
from ustatx.kernels._lookups import (
    FunctionLookup,
    MatrixLookup,
    create_lookup_node,
    has_negative_value,
    has_zero_diagonal,
    validate_symmetric_matrix,
)
from ustatx.kernels._median import MAX_EXACT_ROWS, SUBSAMPLE_ROWS, compute_median_distance
from ustatx.kernels._metrics import build_distance
from ustatx.kernels._objects import list_rows

MetricLike: TypeAlias = (
    Literal["euclidean", "manhattan", "cosine", "precomputed"] | Callable[[Any, Any], float]
)

METRIC_NAMES = ("euclidean", "manhattan", "cosine", "precomputed")
_MIN_SQUARED_NORM, _MAX_SQUARED_NORM = 1e-280, 1e280  # outside this range, squares underflow or overflow
_TIE_TOLERANCE = 1e-14  # the rounding error of a supplied distance such as 1 - cos


class VectorDistances(NamedTuple):
    """Distances that the compiled core computes from the rows of `sample`."""

    sample: Sample
    metric: str

    @property
    def scale(self) -> float:
        return self.sample.scale

    @property
    def is_zero(self) -> bool:
        return bool((self.sample.high == self.sample.low).all())

    def build_term(self, length: float, power: float) -> Term:
        """Return (r / length)^power."""
        node_power = 2 if self.metric == "euclidean" else 1
        distance = build_distance(self.sample, length, metric=self.metric)
        return distance if power == node_power else distance ** (power / node_power)

    def compute_median(self, context: Context) -> float:
        return compute_median_distance(self.sample, context, metric=self.metric)


class SuppliedDistances:
    """Distances from the caller's matrix or function. `node` is r / scale, which is of order one."""

    is_zero = False  # it is not known without reading every pair

    def __init__(
        self, lookup: Callable[[Array, Array], Array], row_count: int, scale: float, name: str
    ) -> None:
        self.row_count, self.scale, self.median = row_count, scale, 0.0
        self.node = create_lookup_node(functools.partial(_divide_tile, lookup, scale), row_count, name)

    def build_term(self, length: float, power: float) -> Term:
        """Return (r / length)^power."""
        return (self.node * create_parameter(self.scale / length)) ** power

    def compute_median(self, context: Context) -> float:
        """Return the median non-zero distance, or 1 if there is none. Above MAX_EXACT_ROWS it uses a subsample."""
        self.median = self.median or self._find_median(context) or 1.0
        return self.median

    def _find_median(self, context: Context) -> float:
        if self.row_count <= MAX_EXACT_ROWS:
            return self._compute_subsample_median(np.arange(self.row_count), context)
        # These keys depend on neither the order of the rows nor their sample, so permutation tests stay exact.
        keys = planner.execute(Reduce([self.row_count], [0]), [self.node**0.5], context)[0].row_sums[0]
        for ranked in np.argsort(keys), np.unique(keys, return_index=True)[1]:
            indices = np.sort(ranked[get_evenly_spaced_indices(len(ranked), SUBSAMPLE_ROWS)])
            if median := self._compute_subsample_median(indices, context):
                break
        return median

    def _compute_subsample_median(self, indices: Array, context: Context) -> float:
        """A distance counts as zero if it is within the rounding error, which the diagonal may show."""
        matrix = self.scale * planner.evaluate_matrix(self.node, indices, indices, context)
        threshold = max(matrix.diagonal().max(), _TIE_TOLERANCE * min(matrix.max(), 1))
        distances = matrix[np.triu(matrix > threshold, 1)]
        return float(np.median(distances)) if len(distances) else 0.0


def _divide_tile(lookup: Callable[[Array, Array], Array], scale: float, a: Array, b: Array) -> Array:
    values = np.divide(lookup(a, b), scale, dtype=np.float64)
    return np.maximum(values, 0, out=values)  # validation allows negative rounding errors


def get_row_distances(x: Sample, metric: Any) -> VectorDistances | SuppliedDistances:
    """Return the distances between the rows of `x`. All kernels on one sample share them."""
    if metric in ("euclidean", "manhattan"):
        return VectorDistances(x, metric)
    # The cached lookup holds a reference to a function, so that its id cannot be reused.
    key = "distances", metric if isinstance(metric, str) else id(metric), x.column_multipliers.tobytes()
    if key not in x.cache:
        x.cache[key] = _create_row_distances(x, metric)
    return x.cache[key]


def _create_row_distances(x: Sample, metric: Any) -> VectorDistances | SuppliedDistances:
    if not x.is_numeric:
        raise TypeError(
            f"with metric={metric!r:.60}, {x.name} must have only numeric columns, got a text or category column; "
            "drop it, or pass a list of records and a metric function"
        )
    if metric == "cosine":
        return VectorDistances(_normalize_rows(x), "euclidean")
    if metric == "precomputed":
        if has_negative_value(x):  # this also checks the points of a witness
            raise ValueError(
                f"with metric='precomputed', {x.name} must hold non-negative distances, got {x.low.min():g}; "
                "pass a Gram matrix with kernel='precomputed'"
            )
        return SuppliedDistances(
            MatrixLookup(x.rows), x.row_count, x.compute_magnitude(), "the precomputed metric"
        )
    lookup = FunctionLookup(metric, list_rows(x))
    return SuppliedDistances(lookup, x.row_count, lookup.scale, "the metric function")


def validate_distance_matrix(x: Sample) -> None:
    if "is distance matrix" in x.cache:
        return
    diagonal = validate_symmetric_matrix(x, "metric='precomputed'")
    if not has_negative_value(x) and not has_zero_diagonal(x, diagonal):
        index = abs(diagonal).argmax()
        raise ValueError(
            f"with metric='precomputed', the rows of {x.name} must make a matrix with a zero diagonal, got "
            f"{diagonal[index]:g} in row {index}; pass a Gram matrix with kernel='precomputed'"
        )
    x.cache["is distance matrix"] = True


def _normalize_rows(x: Sample) -> Sample:
    """Return the rows divided by their Euclidean norms."""
    try:
        unit_rows = read_sample(x.name, _compute_unit_rows(x))
    except ValueError:  # a zero row has become NaN
        _require_nonzero_rows(x)
        raise
    # Parallel rows differ by the rounding errors of the input, the norm and the division.
    rounding = 2 * float(np.max(x.rounding))
    return unit_rows._replace(sizes=x.sizes, rounding=rounding).remove_rounding_noise()


def _compute_unit_rows(x: Sample) -> Any:
    if x.rows.sparsity and not np.any(x.rows.sparsity.offset):
        from ustatx._inputs.sources.sparse import normalize_sparse_rows

        return normalize_sparse_rows(x.rows, x.column_multipliers)
    multipliers = x.column_multipliers if np.count_nonzero(x.column_multipliers != 1) else None
    return x.rows.transform_rows(functools.partial(_normalize_block, multipliers))


def _normalize_block(column_multipliers: Array | None, block: Any) -> Any:
    xp, rows = get_namespace(block), to_float64(block)
    with np.errstate(all="ignore"):
        if column_multipliers is not None:
            rows = rows * copy_to_device_of(block, column_multipliers)
        squared_norms = xp.vecdot(rows, rows)
        if not bool(xp.all((squared_norms > _MIN_SQUARED_NORM) & (squared_norms < _MAX_SQUARED_NORM))):
            rows = rows / xp.max(abs(rows), axis=1, keepdims=True)
            squared_norms = xp.vecdot(rows, rows)
        return rows / xp.sqrt(squared_norms)[:, None]


def _find_zero_rows(block: Any) -> Array:
    return copy_to_host(get_namespace(block).all(block == 0, axis=1))


def _require_nonzero_rows(x: Sample) -> None:
    for index in np.flatnonzero(np.concatenate([*x.rows.map_row_blocks(_find_zero_rows)])):
        starts = np.cumsum([0, *x.sizes])
        group, names = int(np.searchsorted(starts, index, side="right")) - 1, x.name.split(" and ")
        name, start = (names[group], starts[group]) if len(names) == len(x.sizes) else ("the points", 0)
        raise ValueError(
            f"with metric='cosine', every row must have a direction, got only zeros in row {index - start} of "
            f"{name}; drop that row, or use another metric"
        ) from None
