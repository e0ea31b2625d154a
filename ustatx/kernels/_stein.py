"""The Stein kernel of a term."""

from typing import Any

import numpy as np

from ustatx._expression import metrics
from ustatx._expression.callbacks import TILE_CALL
from ustatx._expression.differentiation import differentiate
from ustatx._expression.operators import ABS, REQUIRE_FLOAT64, SIGN, NotDifferentiableError
from ustatx._expression.smoothness import find_distance_offset, is_provably_smooth
from ustatx._expression.term import Term, create_metric_node, create_parameter, get_inputs, replace_subterm
from ustatx._inputs import Sample
from ustatx._inputs.sources.views import concatenate_columns
from ustatx._utils.array_api import get_namespace
from ustatx.kernels._metrics import build_inner_product, create_distance_node, create_row_value_nodes

_OPAQUE_OPERATORS = {metrics.MANHATTAN, metrics.HAMMING, metrics.LEFT_VALUE, metrics.RIGHT_VALUE, TILE_CALL}


def apply_stein_operator(kernel: Term, x: Sample, score: Sample, owner: object) -> Term:
    """Return the Stein kernel of k(D, P), where D = |x - x'|^2 and P = x.x'. With d columns and score s, it is

    k s.s' - 2 k_D ((s - s').(x - x') + d) - 4 k_DD D + k_P (x.s + x'.s' + d) + k_PP P + 2 k_DP D.
    """
    has_distance, has_dot = (
        metric in kernel.graph.operators for metric in (metrics.SQUARED_DISTANCE, metrics.DOT)
    )
    distance = create_distance_node(x)
    known_inputs = distance.bindings + (build_inner_product(x).bindings if has_dot else ())
    if kernel.graph.operators & _OPAQUE_OPERATORS or not all(
        map(known_inputs.__contains__, get_inputs(kernel))
    ):
        raise NotDifferentiableError(
            f"KSD needs a twice differentiable formula in the distance and the inner product, and {owner!r} is not"
        )
    if not is_provably_smooth(kernel.graph):
        offset = None if has_dot and kernel.graph.operators & {ABS, SIGN} else 0.0
        offset = find_distance_offset(kernel, distance) if has_distance and offset == 0 else offset
        if offset is None:
            raise NotDifferentiableError(f"KSD needs a twice differentiable kernel, and {owner!r} is not")
        if offset:
            kernel = replace_subterm(
                kernel, distance, (distance + create_parameter(offset)).apply(REQUIRE_FLOAT64)
            )
    stein = kernel * build_inner_product(score)
    if has_distance:
        x_scale = create_parameter(x.scale)
        multipliers = np.concatenate([sample.column_multipliers / sample.scale for sample in (x, score)])
        rows = concatenate_columns(x.rows, score.rows)
        product = create_metric_node(metrics.DIFFERENCE_PRODUCT, rows, multipliers, distance)
        product = product * (x_scale * create_parameter(score.scale))
        first = differentiate(kernel, distance)
        curvature = _add_product(
            2 * first * (product + x.column_count), 4 * differentiate(first, distance), distance
        )
        stein -= curvature / x_scale / x_scale
    if has_dot:
        inner_product, (left, right) = (
            build_inner_product(x),
            create_row_value_nodes(_multiply_rows, x, score),
        )
        first = differentiate(kernel, inner_product)
        stein = _add_product(stein, first, left + right + x.column_count)
        stein = _add_product(stein, differentiate(first, inner_product), inner_product)
        stein = _add_product(stein, 2 * differentiate(first, distance), distance)
    return stein


def _add_product(total: Term, derivative: Term | float, factor: Term) -> Term:
    return total + derivative * factor if isinstance(derivative, Term) or derivative else total


def _multiply_rows(x: Any, score: Any) -> Any:
    return get_namespace(x).sum(x * score, axis=1)
