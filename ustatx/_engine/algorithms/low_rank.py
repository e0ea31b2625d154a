"""Exact sums of inner products and squared distances in O(n d), from the low-rank factors of their matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ustatx import _native
from ustatx._engine.algorithms.base import Algorithm, PlanRequest, split_rows
from ustatx._engine.algorithms.structure import UnsupportedError, estimate_centre
from ustatx._engine.algorithms.vectors import Vectors
from ustatx._engine.context import Context
from ustatx._engine.scheduler import Accumulator
from ustatx._engine.tiling import Task
from ustatx._expression import metrics, operators
from ustatx._expression.binding import BoundProgram, get_common_sparsity
from ustatx._expression.lowering import Step, lower_graph
from ustatx._expression.term import Input, Term
from ustatx._inputs.sources.base import RowSource
from ustatx._inputs.sources.sparsity import compute_sparse_power_sums, scale_stored_values
from ustatx._utils.indexing import Array, count_pairs, get_evenly_spaced_indices
from ustatx._utils.parallel import run_tasks_in_order, serial_blas

_VALUE_COST = 50  # of NumPy's passes over one input value, in multiply-adds
_SPARSE_COST_FACTOR = 8  # the cost of a stored sparse value, relative to a dense one
_MAX_SPARSE_MOMENTS = (
    1 << 23
)  # the moments of sparse rows are dense, with one value for each vector and column
_TASK_MOMENTS = 1 << 17  # above this many, tasks grow with the moments
_MIN_PARALLEL_VALUES = 1 << 21
_CENTRE_ROW_COUNT = 9
# The minimum ratio of a typical entry to the largest possible one. Below it, outliers cause cancellation.
_MIN_TYPICAL_RATIO = 1e-6
_OPERATORS = {metrics.DOT, metrics.SQUARED_DISTANCE, operators.ADD, operators.IDENTITY}


class LowRank(Algorithm):
    """Represents the term as `constant + sum of coefficient * left @ right.T` over the metrics in its graph."""

    name, is_low_dimensional = "factored", False

    def __init__(self, term: Term, group_sizes: Sequence[int], context: Context) -> None:
        super().__init__(term, group_sizes, context)
        self._constant: Any = 0.0
        self._leaves: list[tuple[float, bool, Input]] = []  # (coefficient, is_dot, leaf_input)
        steps = (program := BoundProgram([term])).get_steps()
        self._collect_leaves(steps, steps[-1], program.scales[0])
        inputs = [leaf_input for *_, leaf_input in self._leaves]
        self._row_size = sum(map(_get_row_size, inputs))
        self._sparse_column_count = sum(x.left.column_count for x in inputs if get_common_sparsity(x))

    @classmethod
    def supports_term(cls, term: Term) -> bool:
        return lower_graph(term.graph).operators <= _OPERATORS

    @classmethod
    def create_plan(cls, term: Term, request: PlanRequest, context: Context) -> Self:
        plan = cls(term, request.group_sizes, context)
        if (
            request.vector_count > 4
            and request.vector_count * plan._sparse_column_count > _MAX_SPARSE_MOMENTS
        ):
            raise UnsupportedError("the moments of the sparse rows need too much memory")
        rows = get_evenly_spaced_indices(plan.row_count, 16)
        typical_entry = sum(
            abs(coefficient) * np.sort(abs(_dot_rows(left, right)))[len(rows) * 7 // 8 - 1]
            for coefficient, left, right in plan._iterate_factors(rows)
        )
        max_entry = max(abs(scale) * _get_row_size(leaf_input) for scale, _, leaf_input in plan._leaves)
        if typical_entry < _MIN_TYPICAL_RATIO * max_entry:
            raise UnsupportedError("the row norms differ enough to cause catastrophic cancellation")
        return plan

    def _collect_leaves(self, steps: Sequence[Step], step: Step, coefficient: float) -> None:
        for leaf_input in step.arguments:
            if leaf_input.centre is None:
                leaf_input = leaf_input._replace(centre=estimate_centre([leaf_input.left], _CENTRE_ROW_COUNT))
            self._leaves.append((coefficient, step.operator is metrics.DOT, leaf_input))
        a, b, c, e, offset = step.coefficients
        self._constant += coefficient * (offset + b + e)
        for operand, scale in zip(step.operands, (a, c), strict=False):
            self._collect_leaves(steps, steps[operand], coefficient * scale)

    def _iterate_factors(self, rows: slice | Array) -> Iterator[tuple[float, Array, Array]]:
        for coefficient, is_dot, leaf_input in self._leaves:
            left, left_norms = right, right_norms = _read_coordinates(
                leaf_input, leaf_input.left, rows, is_dot
            )
            if leaf_input.left is not leaf_input.right:
                right, right_norms = _read_coordinates(leaf_input, leaf_input.right, rows, is_dot)
            yield coefficient if is_dot else -2 * coefficient, left, right
            if left_norms is not None:  # a + b is the inner product of [a, 1] and [1, b]
                factors = np.ones((2, 2, len(left_norms))).mT
                factors[0, :, 0], factors[1, :, 1] = left_norms, right_norms
                yield coefficient, factors[0], factors[1]

    def estimate_cost(self, vector_count: int) -> float:
        row_size = self._row_size * (_SPARSE_COST_FACTOR if self._sparse_column_count else 1)
        moment_cost = self._sparse_column_count * vector_count * _VALUE_COST
        return self.row_count * (row_size + 20) * (_VALUE_COST + 4 * vector_count) + moment_cost

    def _get_row_width(self, values_per_row: int, vector_count: int = 1) -> float:
        """Return the width for `split_rows`. A task on sparse rows reads more values than its dense moments hold."""
        return values_per_row / max(1, self._sparse_column_count * vector_count / _TASK_MOMENTS)

    def _run_pass(
        self, sizes: Sequence[int], vector_count: int, evaluate: Callable, accumulate: Accumulator
    ) -> None:
        row_width = self._get_row_width(4 * (self._row_size + vector_count), vector_count)
        self.run_row_tasks(sizes, row_width, self.estimate_cost(vector_count), evaluate, accumulate)

    def _compute_moments(self, vectors: Vectors, sizes: Sequence[int]) -> list[list[Array]]:
        """Return, for each group, the (vectors, rank) sums of the left and right factors, and the diagonal's forms."""
        totals: list[Any] = [None] * len(sizes)

        def evaluate(task: Task) -> list[Array]:
            weights = vectors.to_dense(task.rows, slice(None))
            weight_sums = weights.sum(1, keepdims=True)
            left_sums, right_sums, diagonal = [self._constant * weight_sums], [weight_sums], self._constant
            for coefficient, left, right in self._iterate_factors(task.rows):
                right_sums.append(weights @ right)
                left_sums.append(coefficient * (right_sums[-1] if left is right else weights @ left))
                diagonal = diagonal + coefficient * _dot_rows(left, right)
            return [np.hstack(left_sums), np.hstack(right_sums), np.square(weights) @ diagonal]

        def accumulate(task: Task, moments: list[Array]) -> None:
            total = totals[task.row_group]
            totals[task.row_group] = moments if total is None else list(map(np.add, total, moments))

        self._run_pass(sizes, vectors.count, evaluate, accumulate)
        return totals

    def compute_totals(self) -> Array:
        """Use only the column sums and sums of squares if every leaf has the same rows on both sides."""
        if any(leaf_input.left is not leaf_input.right for *_, leaf_input in self._leaves):
            return super().compute_totals()
        pair_counts = count_pairs(self.group_sizes)
        totals = self._constant * pair_counts
        for coefficient, is_dot, leaf_input in self._leaves:
            sums, squares = self._compute_power_sums(leaf_input)
            products = np.einsum("gk,hk->gh", sums, sums) - np.diag(squares)
            norm_totals = pair_counts * (squares / self.group_sizes)
            totals += coefficient * (products if is_dot else norm_totals + norm_totals.T - 2 * products)
        return totals

    def _compute_power_sums(self, leaf_input: Input) -> tuple[Array, Array]:
        """Return, for each group, the sum of its rows and the sum of their squared norms."""
        source, totals = leaf_input.left, np.zeros((len(self.group_sizes), 2, leaf_input.left.column_count))
        centre = np.frombuffer(leaf_input.centre or b"")
        multipliers = np.frombuffer(leaf_input.multipliers or b"")
        row_size, sparsity = _get_row_size(leaf_input), get_common_sparsity(leaf_input)

        def sum_powers(rows: slice) -> Array:
            if sparsity:
                return compute_sparse_power_sums(
                    source.read_sparse_rows(rows), sparsity.offset + centre, multipliers
                )
            return _native.core.compute_power_sums(source.read_rows(rows), centre, multipliers)

        is_parallel = self.row_count * row_size > _MIN_PARALLEL_VALUES
        run_tasks_in_order(
            lambda task: sum_powers(task[0]),
            split_rows(self.group_sizes, self._get_row_width(row_size)),
            lambda task, sums: np.add(totals[task[1]], sums, out=totals[task[1]]),
            self.context.options.workers if is_parallel else 1,
        )
        return totals[:, 0], totals[:, 1].sum(1)

    @serial_blas
    def compute_quadratic_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array:
        left, right, diagonal = map(np.array, zip(*self._compute_moments(vectors, sizes), strict=True))
        return np.vecdot(left[:, None], right) - np.eye(len(sizes))[..., None] * diagonal

    @serial_blas
    def matmul(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array:
        right_sums = np.array([right for _, right, _ in self._compute_moments(Vectors(factor), sizes)])
        weighted_sums, product = np.tensordot(block_weights, right_sums, 1), np.empty(factor.shape)

        def evaluate(task: Task) -> Array:
            g = task.row_group
            sums, start = weighted_sums[g].T, 1
            total, diagonal = self._constant * sums[0], self._constant
            for coefficient, left, right in self._iterate_factors(task.rows):
                total = total + left @ (coefficient * sums[start : start + left.shape[1]])
                diagonal, start = diagonal + coefficient * _dot_rows(left, right), start + left.shape[1]
            return total - (block_weights[g, g] * diagonal)[:, None] * factor[task.rows]

        self._run_pass(sizes, factor.shape[1], evaluate, lambda task, out: np.copyto(product[task.rows], out))
        return product

    def compute_diagonal(self) -> Array:
        chunks = [
            sum(scale * _dot_rows(left, right) for scale, left, right in self._iterate_factors(rows))
            for rows, _ in split_rows(self.group_sizes, self._get_row_width(self._row_size))
        ]
        return self._constant + np.concatenate(chunks)


def _get_row_size(leaf_input: Input) -> int:
    sparsity = get_common_sparsity(leaf_input)
    return sparsity.row_size if sparsity else leaf_input.left.column_count


def _read_coordinates(
    leaf_input: Input, source: RowSource, rows: slice | Array, is_dot: bool
) -> tuple[Any, Array | None]:
    """Return the scaled rows z, and each row's additive part of the metric, or None if the metric is z.z' alone."""
    centre, multipliers = leaf_input.centre or b"", leaf_input.multipliers or b""
    if sparsity := get_common_sparsity(leaf_input):
        shift, rest = sparsity.split_centre(centre, multipliers)
        z = scale_stored_values(source.read_sparse_rows(rows), shift, np.frombuffer(multipliers))
        if is_dot:
            return z, np.square(rest).sum() / 2 - z @ rest
    else:
        z = source.read_rows(rows) - np.frombuffer(centre)
        z *= np.frombuffer(multipliers)
    return z, None if is_dot else _dot_rows(z, z)


def _dot_rows(left: Any, right: Any) -> Array:
    return np.einsum("ij,ij->i", left, right) if isinstance(left, np.ndarray) else (left * right).sum(axis=1)
