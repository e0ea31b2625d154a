"""The sums of a subquadratic algorithm, each of which is computed on first use."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ustatx import _native
from ustatx._engine.algorithms import selection
from ustatx._engine.algorithms.base import EPSILON, MAX_CANCELLATION_ERROR, Algorithm, PlanRequest
from ustatx._engine.algorithms.matching import Matching
from ustatx._engine.algorithms.structure import UnsupportedError
from ustatx._engine.context import Context
from ustatx._engine.operations import UNWEIGHTED, Reduce
from ustatx._engine.sums import Sums
from ustatx._engine.tiling import Task
from ustatx._expression.binding import BoundProgram
from ustatx._expression.term import Term
from ustatx._utils.indexing import Array, build_group_indicators, count_pairs, get_group_slices
from ustatx._utils.parallel import serial_blas
from ustatx._utils.records import cached_property

_MAX_UNSAMPLED_COST = 5e10
_SAMPLED_TILE_COUNT, _SAMPLED_TILE_ROWS = 512, 128
_SQUARES_TOLERANCE = 1e-10


def estimate_squares(term: Term, sizes: Sequence[int], context: Context) -> tuple[Array, bool]:
    """Return each block's sum of squares in subquadratic time, and whether they come from a sample of the pairs."""
    context.verify_sources()
    cost = sum(sizes) ** 2 / 2 * BoundProgram([term]).cost
    try:
        request = PlanRequest(sizes, min(cost, sum(sizes) * 3e5 + _MAX_UNSAMPLED_COST), _SQUARES_TOLERANCE)
        if Matching.supports_term(term):
            return Matching.create_plan(term * term, request, context).compute_totals(), False
        plan = selection.create_structured_plan(term * term, request, context)
        squares = plan.compute_totals()
        if (EPSILON * plan.estimate_magnitudes() <= MAX_CANCELLATION_ERROR * squares).all():
            return squares, False
    except UnsupportedError:
        pass
    if cost <= _MAX_UNSAMPLED_COST:
        return context.backend.execute(Reduce(sizes), [term], context.options)[0].squares, False
    return _sample_squares(term, sizes, context), True


@serial_blas
def _sample_squares(term: Term, sizes: Sequence[int], context: Context) -> Array:
    """Each seeded tile is of one random set of rows against another."""
    program, rng, groups = BoundProgram([term]), np.random.default_rng(0), get_group_slices(sizes)
    executable, (sums, counts) = context.backend.compile(program), np.zeros((2, len(sizes), len(sizes)))
    for g, h in list(itertools.combinations_with_replacement(range(len(sizes)), 2)) * _SAMPLED_TILE_COUNT:
        rows, columns = (rng.integers(groups[k].start, groups[k].stop, _SAMPLED_TILE_ROWS) for k in (g, h))
        entries = context.backend.evaluate_tile(executable, Task(rows, columns))[0][0][
            rows[:, None] != columns
        ]
        sums[g, h] = sums[h, g] = sums[g, h] + np.square(entries).sum()
        counts[g, h] = counts[h, g] = counts[g, h] + len(entries)
    return program.scales[0] ** 2 * sums / np.maximum(counts, 1) * count_pairs(sizes)


class DeferredSums(Sums):
    """Only the totals are computed at once: an estimate needs no more, and they take no memory."""

    is_subquadratic = True

    def __init__(self, plan: Algorithm, needs_row_sums: bool = False) -> None:
        self._plan, self.group_sizes, self.algorithm = plan, plan.group_sizes, plan.name
        self.truncation_errors, self.is_low_dimensional = plan.truncation_errors, plan.is_low_dimensional
        self.totals = (
            _native.core.sum_by_group(self.row_sums, self.group_sizes).T
            if needs_row_sums
            else plan.compute_totals()
        )

    @cached_property
    def row_sums(self) -> Array:  # type: ignore[override]
        self._plan.context.verify_sources()
        indicators = build_group_indicators(self.group_sizes)
        return np.ascontiguousarray(self._plan.matmul(indicators, [len(indicators)], UNWEIGHTED).T)

    @cached_property
    def _squares(self) -> tuple[Array, bool]:
        return estimate_squares(self._plan.term, self.group_sizes, self._plan.context)

    @property
    def squares(self) -> Array:  # type: ignore[override]
        return self._squares[0]

    @property
    def squares_are_sampled(self) -> bool:  # type: ignore[override]
        return self._squares[1]

    @cached_property
    def diagonal(self) -> Array:  # type: ignore[override]
        return self._plan.compute_diagonal()
