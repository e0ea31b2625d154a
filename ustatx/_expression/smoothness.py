"""Checks that a term has a continuous derivative in a squared distance."""

import itertools
from typing import Any

import numpy as np

from ustatx._expression import metrics, operators
from ustatx._expression.differentiation import differentiate, evaluate_term, find_active_nodes
from ustatx._expression.graph import Graph, cache_by_graph
from ustatx._expression.term import Term

_TOLERANCE = 1e-3
_UNKNOWN, _NON_NEGATIVE, _POSITIVE = range(3)


@cache_by_graph
def is_provably_smooth(graph: Graph) -> bool:
    """Return whether the signs of the operands show that no operator is applied at a kink or a pole."""
    signs: list[int] = []
    varies: list[bool] = []
    active = set(find_active_nodes(graph.nodes, graph.outputs[0]))
    for index, (operator, operands, attribute) in enumerate(graph.nodes):
        sign, first = _UNKNOWN, signs[operands[0]] if operands else _UNKNOWN
        singular_operand = None  # where it reaches zero, the operator is not smooth
        if operator is operators.CONSTANT:
            sign = int(attribute >= 0) + int(attribute > 0)
        elif operator is metrics.SQUARED_DISTANCE:
            sign = _NON_NEGATIVE
        elif operator is operators.EXP:
            sign = _POSITIVE
        elif operator is operators.ADD:
            sign = first and signs[operands[1]] and max(first, signs[operands[1]])
        elif operator in (operators.MULTIPLY, operators.DIVIDE):
            sign = min(first, signs[operands[1]])
            singular_operand = operands[1] if operator is operators.DIVIDE else None
        elif operator is operators.POW:
            exponent = graph.nodes[operands[1]].attribute
            sign = max(first, int(exponent % 2 == 0))
            singular_operand = None if exponent >= 0 and exponent.is_integer() else operands[0]
        elif operator in (operators.LOG, operators.ABS, operators.SIGN):
            singular_operand = operands[0]
        signs.append(sign)
        varies.append(operator is operators.INPUT or any(varies[k] for k in operands))
        if (
            index in active
            and singular_operand is not None
            and varies[singular_operand]
            and signs[singular_operand] != _POSITIVE
        ):
            return False
    return True


@np.errstate(all="ignore")
def find_distance_offset(term: Term, distance: Term) -> float | None:
    """Return what to add to the distance so that f' is accurate at zero, or None if f or f' is discontinuous.

    The derivative of a formula in the root of the distance is 0 / 0 at zero. Towards zero it first converges and then
    becomes rounding error, and the offset lies between the two, where it has about eight digits.
    """
    terms: list[Any] = [term, first := differentiate(term, distance), differentiate(first, distance)]

    def evaluate(grid: Any) -> list[Any]:
        return [evaluate_term(one, {metrics.SQUARED_DISTANCE: grid}) + 0 * grid for one in terms]

    decades = np.append(10.0 ** np.arange(200, -201, -1), 0)
    values, slopes, _ = at_decades = evaluate(decades)
    # Below this decade, f differs from f(0) by under 1e-8.
    start = np.flatnonzero(~(abs(values - values[-1]) <= 1e-8 * (abs(values[-1]) or 1))).max(initial=0) + 1
    if start > len(decades) - 4:
        return None
    grid = np.geomspace(decades[start], decades[start] * 1e20, 30_000)
    on_grid = evaluate(grid)
    # Each increment must match the integral of the next derivative, except where the formula overflows.
    for function, derivative in itertools.pairwise(on_grid):
        errors = np.diff(function) - np.diff(grid) * (derivative[1:] + derivative[:-1]) / 2
        if (abs(errors) > _TOLERANCE * np.fmax.accumulate(abs(function))[1:]).any():
            return None
    if np.isfinite([column[-1] for column in at_decades]).all():
        return 0.0
    changes = abs(np.diff(slopes[start:-1]))
    stop = np.argmin(np.append(changes[1:] < changes[:-1], False))
    is_settled = changes[stop] <= _TOLERANCE * np.nanmax(abs(on_grid[1][: len(grid) // 2]))
    return float(decades[start + stop]) if is_settled else None
