"""Exact O(n log n) sums of any function of the Hamming distance on a few categorical columns.

If two rows match in m columns, f(m) is the sum, over the subsets S of those columns, of the |S|-th forward difference
of f at 0. So the matrix is a sum over all subsets of a block matrix: 1 where two rows match on the whole subset.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ustatx._engine.algorithms.base import Algorithm, PlanRequest
from ustatx._engine.algorithms.structure import UnsupportedError
from ustatx._engine.algorithms.vectors import Vectors
from ustatx._engine.context import Context
from ustatx._engine.operations import Evaluate
from ustatx._engine.tiling import Region
from ustatx._expression import metrics
from ustatx._expression.lowering import lower_graph
from ustatx._expression.term import Term, get_inputs, map_inputs
from ustatx._inputs.sources.base import ArraySource
from ustatx._utils.indexing import Array, iterate_chunks

_MAX_COLUMNS = 6  # the differences alternate in sign, which multiplies rounding errors by up to 3^columns
_SORT_COST, _VECTOR_COST = 5000, 300  # in multiply-adds, for each row and subset


class Matching(Algorithm):
    name, signs_per_vector, setup_multiple = "sorted", 1, 10

    def __init__(self, term: Term, group_sizes: Sequence[int], context: Context) -> None:
        super().__init__(term, group_sizes, context)
        source = get_inputs(term)[0].left
        self._columns, count = source.read_all().T.astype(np.int64), source.column_count
        # Row m of these codes matches the last row in m columns.
        examples = ArraySource(np.tri(count + 1, count, -1))
        operation = Evaluate(Region(slice(count, count + 1), slice(0, count + 1)))
        options = context.options._replace(use_float32=False, progress=False)
        values = context.backend.execute(operation, [map_inputs(term, *[lambda _: examples] * 2)], options)[0]
        self._diagonal_value = values[-1]
        self._coefficients = [np.diff(values, order)[0] for order in range(count + 1)]

    @classmethod
    def supports_term(cls, term: Term) -> bool:
        return metrics.HAMMING in lower_graph(term.graph).operators

    @classmethod
    def create_plan(cls, term: Term, request: PlanRequest, context: Context) -> Self:
        (left, right, *_), *others = get_inputs(term)
        if others or left is not right or left.column_count > _MAX_COLUMNS:
            raise UnsupportedError(f"it supports at most {_MAX_COLUMNS} columns, all of them categorical")
        return cls(term, request.group_sizes, context)

    def estimate_cost(self, vector_count: int) -> float:
        """Rows that match no other on a subset are dropped, so their share is estimated as for independent columns."""
        match_rates = [np.square(np.bincount(codes) / self.row_count).sum() for codes in self._columns]
        subset_rates = np.ones(1)
        for rate in match_rates:
            subset_rates = np.concatenate([subset_rates, rate * subset_rates])
        shares = -np.expm1(-self.row_count * subset_rates)
        return self.row_count * math.fsum(shares) * (_SORT_COST + _VECTOR_COST * vector_count)

    def _iterate_subsets(
        self, rows: Array, labels: Array, start: int = 0, size: int = 0
    ) -> Iterator[tuple[float, Array, Array]]:
        """Yield each subset's coefficient, the rows that match another on it, and a label that is equal if they do."""
        yield self._coefficients[size], rows, labels
        for index in range(start, len(self._columns)):
            keys = labels << 24 | self._columns[index, rows]
            _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
            if (is_matched := counts[inverse] > 1).any():
                yield from self._iterate_subsets(rows[is_matched], inverse[is_matched], index + 1, size + 1)

    def _iterate_blocks(self, sizes: Sequence[int]) -> Iterator[tuple[float, Array, Array, Array, Any]]:
        """Also yield each row's group, and the sparse matrix that sums the rows of each label and group."""
        from scipy.sparse import csc_array  # It is slow to import.

        all_rows, all_groups = np.arange(self.row_count), np.repeat(np.arange(len(sizes)), sizes)
        for coefficient, rows, labels in self._iterate_subsets(all_rows, np.zeros_like(all_rows)):
            groups, shape = all_groups[rows], ((labels.max() + 1) * len(sizes), len(rows))
            entries = np.ones(len(rows)), labels * len(sizes) + groups, np.arange(len(rows) + 1)
            yield coefficient, rows, labels, groups, csc_array(entries, shape)

    def compute_quadratic_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array:
        forms, diagonal = np.zeros((len(sizes), len(sizes), vectors.count)), np.arange(len(sizes))
        for coefficient, rows, _, groups, indicators in self._iterate_blocks(sizes):
            for batch in iterate_chunks(vectors.count, len(rows)):
                weights = vectors.to_dense(rows, batch).T
                sums = (indicators @ weights).reshape(-1, len(sizes), weights.shape[1])
                products = np.einsum("lgk,lhk->ghk", sums, sums)
                products[diagonal, diagonal] -= [np.square(weights[groups == g]).sum(0) for g in diagonal]
                forms[..., batch] += coefficient * products
        return forms

    def matmul(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array:
        product = np.zeros(factor.shape)
        for coefficient, rows, labels, groups, indicators in self._iterate_blocks(sizes):
            sums = (indicators @ (values := factor[rows])).reshape(-1, len(sizes), factor.shape[1])
            totals = np.einsum("gh,lhk->lgk", block_weights, sums)[labels, groups]
            product[rows] += coefficient * (totals - block_weights[groups, groups, None] * values)
        return product

    def compute_diagonal(self) -> Array:
        return np.full(self.row_count, self._diagonal_value)
