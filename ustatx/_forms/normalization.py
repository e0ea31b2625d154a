"""The first pass, on summands that have been brought to a scale of one and a typical value of zero."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import Reduce
from ustatx._engine.sums import Sums
from ustatx._expression.binding import get_affine_coefficients
from ustatx._expression.term import Term, create_parameter, fold_constant_offset, get_input_width

_PILOT_ROWS = 5
_MAX_TINY_VALUES = 4096


class NormalizedSummand(NamedTuple):
    """A summand as scale * (term + offset), where the values of `term` are of order one and typically near zero."""

    term: Term
    scale: float
    offset: float


# The summands of one statistic, and their sums. The sums of two summands are followed by those of their product.
FirstPass: TypeAlias = tuple[list[NormalizedSummand], list[Sums]]


def normalize_summand(
    summand: Term, sizes: Sequence[int], context: Context, use_pilot: bool
) -> NormalizedSummand:
    """Values near a constant would cancel in sums of squares, so a typical value is subtracted inside the tiles."""
    scale, offset = get_affine_coefficients(summand)
    scale, term = abs(scale) or 1.0, summand + create_parameter(-offset) if offset else summand
    term = term if scale == 1 else term / create_parameter(scale)
    typical_value = compute_typical_value(term, sum(sizes), context) if use_pilot else 0.0
    term = fold_constant_offset(term + create_parameter(-typical_value)) if typical_value else term
    return NormalizedSummand(term, scale, typical_value + offset / scale)


def run_first_pass(
    statistics: Sequence[Sequence[Term]], sizes: Sequence[int], context: Context
) -> list[FirstPass]:
    """Each statistic has one or two summands. A tiny pass costs less than its pilot, so it is first tried without."""
    options, row_count = context.options, sum(sizes)
    is_tiny = row_count <= 100 or row_count * max(*map(get_input_width, statistics[0]), 8) <= _MAX_TINY_VALUES
    if is_tiny and len(statistics) == 1 and options.algorithm != "cantor" and not options.use_float32:
        results = _reduce_summands(statistics, sizes, context, use_pilot=False)
        if not any(map(_is_nearly_constant, results[0][1][:2])):
            return results
    return _reduce_summands(statistics, sizes, context, use_pilot=True)


def _reduce_summands(
    statistics: Sequence[Sequence[Term]], sizes: Sequence[int], context: Context, use_pilot: bool
) -> list[FirstPass]:
    normalized, outputs, row_sum_indices = [], [], []
    for terms in statistics:
        normalized.append([normalize_summand(term, sizes, context, use_pilot) for term in terms])
        for summand in normalized[-1]:
            if len(statistics) == 1:  # several statistics share their distances instead
                planner.cache_for_first_pass(summand.term, sizes, context)
            outputs.append(summand.term)
        if len(terms) == 2:
            row_sum_indices += [len(outputs) - 2, len(outputs) - 1]
            outputs.append(outputs[-2] * outputs[-1])
    sums = planner.execute(Reduce(sizes, row_sum_indices), outputs, context, require_algorithm=True)
    count = len(outputs) // len(statistics)
    return [(summands, sums[k * count : (k + 1) * count]) for k, summands in enumerate(normalized)]


def _is_nearly_constant(sums: Sums) -> bool:
    """Return whether centring would cost the squares more than five digits."""
    row_count, total = sum(sums.group_sizes), sum(sums.totals.ravel().tolist())
    return total * total > (1 - 1e-5) * row_count * (row_count - 1) * sum(sums.squares.ravel().tolist())


def compute_typical_value(term: Term, row_count: int, context: Context) -> float:
    """Return the median of a few entries."""
    rows = [k * row_count // _PILOT_ROWS for k in range(_PILOT_ROWS)]
    columns = [(row + max(1, row_count // (2 * _PILOT_ROWS))) % row_count for row in rows]
    entries = sorted(
        planner.evaluate_matrix(term, np.array(rows), np.array(columns), context).ravel().tolist()
    )
    return entries[len(entries) // 2] if math.isfinite(entries[len(entries) // 2]) else 0.0


def require_no_underflow(summands: Sequence[Term], name: str) -> None:
    """A value of 0 is right to the precision of float64, but a ratio or a rank of such values is not."""
    if not all(get_affine_coefficients(summand)[0] for summand in summands):
        raise ValueError(f"the terms of {name} underflow float64 on this data; rescale the data")
