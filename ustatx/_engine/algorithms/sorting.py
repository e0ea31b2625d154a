"""Exact O(n log n) sums over signs of differences, for one-dimensional distances and Kendall's tau."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ustatx import _native
from ustatx._engine.algorithms.base import OUTLIER_PAIR_COST, PlanRequest, StructuredAlgorithm
from ustatx._engine.algorithms.structure import (
    ONES,
    PILOT_ROW_COUNT,
    Part,
    RowBlock,
    StructuredMatrix,
    UnsupportedError,
    Variable,
)
from ustatx._engine.algorithms.vectors import Vectors
from ustatx._engine.context import Context
from ustatx._engine.scheduler import map_tasks
from ustatx._expression import operators
from ustatx._expression.lowering import lower_graph
from ustatx._expression.term import Term
from ustatx._utils.indexing import (
    Array,
    count_pairs,
    get_evenly_spaced_indices,
    get_group_slices,
    iterate_chunks,
)
from ustatx._utils.parallel import serial_blas
from ustatx._utils.records import cached_property

_SORT_COST, _WEIGHT_COST = 1000, 300  # in multiply-adds per row
# A row further than _OUTLIER_THRESHOLD mean deviations from the centre causes cancellation in the polynomials.
_OUTLIER_THRESHOLD, _MAX_OUTLIERS = 1e3, 32
_MAX_BATCH_VALUES = 1 << 23


class Ordering(NamedTuple):
    order: Array
    dense_ranks: Array | None  # each row's rank among the distinct values, or None if there are no ties


class Sorting(StructuredAlgorithm):
    name, signs_per_vector = "sorted", 1

    def __init__(self, term: Term, request: PlanRequest, context: Context) -> None:
        super().__init__(term, request, context)
        if not self.parts or any(part.matrix.kind == "gaussian" for part in self.parts):
            raise UnsupportedError("sorting requires distances or signs of differences in one column")
        self._variables = sorted({variable for part in self.parts for variable in part.matrix.factors})

    @classmethod
    def supports_term(cls, term: Term) -> bool:
        return not lower_graph(term.graph).operators.isdisjoint([operators.SQRT, operators.SIGN])

    @cached_property
    def outlier_indices(self) -> Array:  # type: ignore[override]
        outliers = [np.zeros(0, np.intp)]
        pilot_rows = get_evenly_spaced_indices(self.row_count, PILOT_ROW_COUNT)
        for coordinates in self.coordinates:
            if coordinates.source.column_count == 1:
                deviations = abs(coordinates.read_rows(slice(0, self.row_count))[0])
                indices = np.flatnonzero(deviations > _OUTLIER_THRESHOLD * deviations[pilot_rows].mean())
                outliers.append(indices[np.argsort(-deviations[indices], kind="stable")[:_MAX_OUTLIERS]])
        return np.unique(np.concatenate(outliers))

    def estimate_cost(self, vector_count: int) -> float:
        weight_count = sum(len(part.right) * (0.1, 1, 4)[len(part.matrix.factors)] for part in self.parts)
        weight_cost = _WEIGHT_COST * weight_count * (1 if vector_count == 1 else 1.7 * vector_count)
        return self.row_count * (_SORT_COST * len(self._variables) + weight_cost + OUTLIER_PAIR_COST)

    def estimate_magnitudes(self) -> Array:
        rows = get_evenly_spaced_indices(self.row_count, 16 * PILOT_ROW_COUNT)
        block, is_inlier = RowBlock(self.coordinates, rows), ~np.isin(rows, self.outlier_indices)
        in_group = np.array([(rows >= g.start) & (rows < g.stop) for g in get_group_slices(self.group_sizes)])
        weights = (is_inlier & in_group) * (self.row_count / len(rows))
        magnitudes = np.zeros((len(weights),) * 2)
        for part in self.parts:
            left = weights @ abs(block.evaluate_monomials(part.left)).T
            right = weights @ abs(block.evaluate_monomials(part.right)).T
            magnitudes += left @ abs(part.coefficients) @ right.T
        return magnitudes

    @serial_blas
    def compute_totals(self) -> Array:
        varying = [part for part in self.parts if not part.is_constant]
        if [part.left for part in varying] == [[(), tuple(self._variables)]] and varying[0].matrix != ONES:
            constant = sum(part.coefficients.item() for part in self.parts if part.is_constant)
            distance_totals = varying[0].coefficients[1, 0] * self._compute_distance_totals()
            return distance_totals + constant * count_pairs(self.group_sizes)
        if len(self.group_sizes) > 1 or len(self.outlier_indices):
            return super().compute_totals()
        self._map_parallel(self._get_ordering, self._variables)
        parts_by_cost = sorted(self.parts, key=lambda part: -len(part.matrix.factors))
        return np.full((1, 1), sum(self._map_parallel(self._compute_part_total, parts_by_cost)))

    def _compute_part_total(self, part: Part) -> float:
        """Sum `part` in sorted order. A total needs no row sums, so the original order is never restored."""
        if part.is_constant:
            return part.coefficients.item() * self.row_count * (self.row_count - 1)
        orderings = [self._get_ordering(variable) for variable in part.matrix.factors]
        if part.matrix.kind in ("concordance", "untied"):
            return part.coefficients.item() * _sum_concordance(part.matrix.kind, *orderings)
        block = RowBlock(self.coordinates, orderings[0].order) if orderings else self._inlier_block
        left = block.evaluate_monomials(part.left)
        right = left if part.left == part.right else block.evaluate_monomials(part.right)
        products = _native.core.sum_ordered_products(left, right)
        if len(orderings) == 2:
            ranks = _compute_ranks(orderings[1])[orderings[0].order]
            dominance_sums = _native.core.compute_dominance_sums(right, ranks, self.row_count)
            products = 2 * left @ dominance_sums.T - products
        return 2 * float((part.coefficients * products).sum())

    def _compute_distance_totals(self) -> Array:
        """Sum |z - z'| over each block. This needs only a sort, which is much faster than an argsort."""
        source, multipliers, _ = self.coordinates[self._variables[0][0]]
        values = self._map_parallel(
            lambda rows: np.sort(source.read_rows(rows)[:, 0]).astype(np.float64, copy=False),
            get_group_slices(self.group_sizes),
        )
        scale, totals = np.frombuffer(multipliers)[0], np.empty((len(values),) * 2)
        if len(values) == 1:
            totals[0, 0] = _native.core.sum_sorted_distances(values[0], np.zeros(0), scale)[0]
        for g, h in itertools.combinations(range(len(values)), 2):
            totals[g, g], totals[h, h], cross = _native.core.sum_sorted_distances(values[g], values[h], scale)
            totals[g, h] = totals[h, g] = cross
        return totals

    def compute_inlier_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array:
        group_slices, forms = get_group_slices(sizes), np.empty((len(sizes), len(sizes), vectors.count))
        for batch in self._iterate_batches(vectors.count):
            weights = vectors.to_dense(slice(0, self.row_count), batch)
            for h, columns in enumerate(group_slices):
                product = self._multiply_inliers(weights, columns) * weights
                forms[:, h, batch] = [product[:, rows].sum(1) for rows in group_slices]
        return forms

    def compute_inlier_product(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array:
        product = np.zeros(factor.shape)
        for batch in self._iterate_batches(factor.shape[1]):
            for h, columns in enumerate(get_group_slices(sizes)):
                group_product = self._multiply_inliers(factor[:, batch].T, columns)
                product[:, batch] += (group_product * np.repeat(block_weights[h], sizes)).T
        return product

    def _iterate_batches(self, vector_count: int) -> Iterator[slice]:
        values_per_vector = self.row_count * sum(len(part.right) for part in self.parts)
        return iterate_chunks(vector_count, values_per_vector, _MAX_BATCH_VALUES)

    def _multiply_inliers(self, weights: Array, columns: slice) -> Array:
        """Return the product of the inliers' matrix, restricted to `columns`, with each row of `weights`."""
        self._map_parallel(self._get_ordering, self._variables)
        block, masked = self._inlier_block, np.zeros(weights.shape)
        masked[:, columns] = weights[:, columns]
        masked[:, self.outlier_indices] = 0

        def multiply_part(part: Part) -> Array:
            right = block.evaluate_monomials(part.right)
            if part.matrix == ONES:
                product = (part.coefficients @ (right @ masked.T)).T @ block.evaluate_monomials(part.left)
                return product - block.compute_diagonal([part]) * masked
            sums = self._multiply_matrix(part.matrix, (right[:, None] * masked).reshape(-1, self.row_count))
            left = part.coefficients.T @ block.evaluate_monomials(part.left)
            return np.einsum("ri,rki->ki", left, sums.reshape(len(right), -1, self.row_count))

        total = functools.reduce(np.add, self._map_parallel(multiply_part, self.parts[::-1]))
        total[:, self.outlier_indices] = 0
        return total

    @cached_property
    def _inlier_block(self) -> RowBlock:
        return self.read_inlier_block(slice(0, self.row_count))[0]

    def _map_parallel(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return map_tasks(function, items, self.row_count * _SORT_COST / 4, self.context.options)

    def _get_ordering(self, variable: Variable) -> Ordering:
        source, cache = self.coordinates[variable[0]].source, self.context.cache
        if (key := ("order", source, variable[1])) not in cache:
            values = np.ascontiguousarray(source.read_all()[:, variable[1]])
            order, dense_ranks = np.argsort(values), None
            if not (is_increase := np.diff(values[order]) > 0).all():
                dense_ranks = np.zeros(self.row_count, np.intp)
                dense_ranks[order[1:]] = np.cumsum(is_increase)
            cache[key] = Ordering(order, dense_ranks)
        return cache[key]

    def _multiply_matrix(self, matrix: StructuredMatrix, weights: Array) -> Array:
        """Return the product of `matrix` with each row of `weights`."""
        orderings, out = list(map(self._get_ordering, matrix.factors)), np.zeros(weights.shape)
        if len(orderings) == 1:
            _native.core.add_signed_sums(weights, orderings[0].order, 1, out)
            return out
        first, second = orderings
        if matrix.kind != "signs":
            out -= _sum_tied_weights(first.dense_ranks, second.dense_ranks, weights)
            first, second = _break_ties(first, second), _break_ties(second, first)
        if matrix.kind == "untied":
            return out + (weights.sum(1, keepdims=True) - weights)
        # For two signs s and t, s t = 4 [s > 0 and t > 0] - s - t - 1.
        dominance_sums = _native.core.compute_dominance_sums(
            weights.take(first.order, 1), _compute_ranks(second)[first.order], self.row_count
        )
        out += 4 * dominance_sums.take(_compute_ranks(first), 1)
        _native.core.add_signed_sums(weights, first.order, -1, out)
        _native.core.add_signed_sums(weights, second.order, -1, out)
        out += weights
        return np.subtract(out, weights.sum(1, keepdims=True), out=out)


def _compute_ranks(ordering: Ordering) -> Array:
    ranks = np.empty(len(ordering.order), np.intp)
    ranks[ordering.order] = np.arange(len(ranks))
    return ranks


def _sum_concordance(kind: str, first: Ordering, second: Ordering) -> float:
    """Count the ordered pairs without ties if `kind` is "untied", or else the concordant minus the discordant ones."""
    n, ranks = len(first.order), _compute_ranks(second) if second.dense_ranks is None else second.dense_ranks
    rank_count, first_ties, joint_ties = int(ranks.max()) + 1, 0, 0
    second_ties = 0 if second.dense_ranks is None else _count_tied_pairs(np.bincount(second.dense_ranks))
    if first.dense_ranks is None:
        ranks = ranks[first.order]
    else:
        keys = np.sort(first.dense_ranks << 31 | ranks)
        ranks, first_ties = keys & (2**31 - 1), _count_tied_pairs(np.bincount(first.dense_ranks))
        run_ends = np.flatnonzero(keys[1:] != keys[:-1])
        joint_ties = _count_tied_pairs(np.diff(run_ends, prepend=-1, append=n - 1))
    untied_pairs = n * (n - 1) - first_ties - second_ties + joint_ties
    if kind == "untied":
        return untied_pairs
    dominated_counts = _native.core.compute_dominance_sums(np.ones((1, n)), ranks, rank_count)
    discordant_pairs = n * (n - 1) - 2 * int(dominated_counts.sum(dtype=np.int64)) - second_ties
    return untied_pairs - 2 * discordant_pairs


def _count_tied_pairs(multiplicities: Array) -> int:
    return int((multiplicities * (multiplicities - 1)).sum())


def _break_ties(ordering: Ordering, secondary: Ordering) -> Ordering:
    """Break ties by `secondary` and then by row index, so that every tied pair counts as concordant."""
    if ordering.dense_ranks is None:
        return ordering
    order = secondary.order if secondary.dense_ranks is None else _argsort_stable(secondary.dense_ranks)
    return Ordering(order[_argsort_stable(ordering.dense_ranks[order])], None)


def _argsort_stable(ranks: Array) -> Array:
    return np.sort(ranks * len(ranks) + np.arange(len(ranks))) % len(ranks)


def _sum_tied_weights(first: Array | None, second: Array | None, weights: Array) -> Array | float:
    """For each row, sum the `weights` of the other rows that share its rank in `first` or in `second`."""
    signed_ranks = [(ranks, 1) for ranks in (first, second) if ranks is not None]
    if first is not None and second is not None:
        signed_ranks.append((np.unique(first * (second.max() + 1) + second, return_inverse=True)[1], -1))
    return sum(
        sign * (np.array([np.bincount(ranks, row)[ranks] for row in weights]) - weights)
        for ranks, sign in signed_ranks
    )
