"""The terms that kernels are written in. Each is on rows rescaled to size one, so that no tile can overflow."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ustatx._expression import metrics
from ustatx._expression.operators import REQUIRE_FLOAT64
from ustatx._expression.term import Term, create_metric_node, create_parameter
from ustatx._inputs import Sample
from ustatx._inputs.sources.base import RowSource
from ustatx._inputs.sources.views import MappedSource
from ustatx._utils.array_api import to_float64
from ustatx._utils.validation import validate_choice, validate_real


class Distance(NamedTuple):
    metric: metrics.Metric
    power: int  # the metric's value is this power of a length


DISTANCES = {"euclidean": Distance(metrics.SQUARED_DISTANCE, 2), "manhattan": Distance(metrics.MANHATTAN, 1)}


def create_distance_node(x: Sample, metric: str = "euclidean") -> Term:
    """Return the squared Euclidean or the Manhattan distance, for lengths in units of `x.scale`."""
    distance, (values, codes) = DISTANCES[metric], x.split_codes()
    if values is not None:
        node = create_metric_node(distance.metric, values.rows, values.column_multipliers / x.scale)
    if codes is None:
        return node
    # One-hot rows of different levels differ in two columns.
    mismatches = _count_mismatches(codes) * create_parameter(2 * (1 / x.scale) ** distance.power)
    return mismatches if values is None else node + mismatches


def _count_mismatches(codes: RowSource) -> Term:
    return create_metric_node(metrics.HAMMING, codes, np.ones(codes.column_count))


def build_distance(x: Sample, length: Term | float = 1.0, *, metric: str = "euclidean") -> Term:
    """Return |x - x'|^2 / length^2, or with ``metric="manhattan"``, |x - x'|_1 / length.

    Parameters
    ----------
    x : Sample
    length : float or Term
        The unit of length, such as a bandwidth.
    metric : {"euclidean", "manhattan"}

    Returns
    -------
    Term
    """
    validate_choice("metric", metric, DISTANCES)
    if isinstance(length, Term):
        ratio = create_parameter(x.scale) / length
    else:
        ratio = create_parameter(x.scale / validate_real("length", length, 0))
    return create_distance_node(x, metric) * ratio ** DISTANCES[metric].power


def build_inner_product(x: Sample, *, centred: bool = False) -> Term:
    """Return x.x'.

    Parameters
    ----------
    x : Sample
    centred : bool
        Whether to subtract a typical row from both rows first, so that a large offset costs no digits.

    Returns
    -------
    Term
    """
    values, codes = x.split_codes()
    # A centred product of one-hot rows has a low rank, unless the levels are almost as many as the rows.
    if codes is not None and not (centred and 8 * x.column_count < x.row_count):
        matches = codes.column_count - _count_mismatches(codes)
        return matches if values is None else matches + build_inner_product(values, centred=centred)
    key = "inner product", centred, x.column_multipliers.tobytes()
    if key not in x.cache:  # a Stein kernel differentiates with respect to this very term
        length, centre = (x.scale, x.get_typical_row()) if centred else (x.compute_magnitude(), None)
        node = create_metric_node(metrics.DOT, x.rows, x.column_multipliers / length, centre=centre)
        x.cache[key] = node * (unit := create_parameter(length)) * unit
    return x.cache[key]


def build_row_values(function: Callable[..., Any], *samples: Sample) -> tuple[Term, Term]:
    """Return f(z) and f(z'), for a function f of a single row.

    Parameters
    ----------
    function : callable
        It maps a (p, d) float64 block of each sample to p values, and is called once for each block.
    *samples : Sample

    Returns
    -------
    left, right : Term
    """
    left, right = create_row_value_nodes(function, *samples)  # the values may be outside float32's range
    return left.apply(REQUIRE_FLOAT64), right.apply(REQUIRE_FLOAT64)


def create_row_value_nodes(function: Callable[..., Any], *samples: Sample) -> tuple[Term, Term]:
    rows = MappedSource(
        functools.partial(_compute_row_values, function), [x.get_scaled_rows() for x in samples], 1
    )
    left, right = (
        create_metric_node(metric, rows, np.ones(1), centre=np.zeros(1))
        for metric in (metrics.LEFT_VALUE, metrics.RIGHT_VALUE)
    )
    return left, right


def _compute_row_values(function: Callable[..., Any], *blocks: Any) -> Any:
    with np.errstate(all="ignore"):  # the engine reports what is not finite
        values = function(*[to_float64(block) * 1 for block in blocks])
    if tuple(getattr(values, "shape", ())) != blocks[0].shape[:1]:
        raise ValueError(
            f"function must return one value for each of {blocks[0].shape[0]} rows, got {values!r:.60}"
        )
    return values[:, None]
