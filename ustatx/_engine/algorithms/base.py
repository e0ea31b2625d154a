"""The protocol of the subquadratic algorithms, and the treatment of outlying rows."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ustatx._engine.algorithms.structure import Decomposition, RowBlock
from ustatx._engine.algorithms.vectors import Vectors
from ustatx._engine.context import Context
from ustatx._engine.operations import Evaluate
from ustatx._engine.scheduler import Accumulator, run_tasks
from ustatx._engine.tiling import Region, Task
from ustatx._expression.binding import BoundProgram
from ustatx._expression.term import Term
from ustatx._utils.indexing import Array, get_group_slices, iterate_chunks
from ustatx._utils.parallel import serial_blas

# Costs are in multiply-adds.
SETUP_COST = 4e6  # of planning and of Python's overhead
OUTLIER_PAIR_COST = 70  # such a pair is stored, and so costs more than one that is only summed
EPSILON = 2.0**-52
MAX_CANCELLATION_ERROR = 1e-9  # among the parts of a term, relative to the standard deviation of its values
COST_LIMIT_MESSAGE = "it cannot reach tol in less time than the exact sum"


class PlanRequest(NamedTuple):
    group_sizes: Sequence[int]
    cost_limit: float  # of one pass
    tol: float
    vector_count: int = 1
    is_signed: bool = False  # whether the vectors hold signs


class Algorithm(abc.ABC):
    """An instance is the plan for one symmetric term."""

    name: ClassVar[str]  # as results report it
    is_low_dimensional: ClassVar[bool] = True  # whether it applies only to rows of few columns
    setup_multiple: ClassVar[int] = 1
    signs_per_vector: ClassVar[int] = 4  # this many vectors of signs cost as much as one real vector
    truncation_errors: Array | None = None

    def __init__(self, term: Term, group_sizes: Sequence[int], context: Context) -> None:
        self.term, self.context = term, context
        self.group_sizes, self.row_count = group_sizes, sum(group_sizes)

    @classmethod
    @abc.abstractmethod
    def supports_term(cls, term: Term) -> bool:
        """Return whether the term's operators suit this algorithm. It reads no data."""

    @classmethod
    @abc.abstractmethod
    def create_plan(cls, term: Term, request: PlanRequest, context: Context) -> Self:
        """Return the plan, or raise UnsupportedError."""

    @classmethod
    def get_setup_cost(cls) -> float:
        return cls.setup_multiple * SETUP_COST

    @classmethod
    def count_vectors(cls, request: PlanRequest) -> int:
        return request.vector_count // cls.signs_per_vector + 1 if request.is_signed else request.vector_count

    @abc.abstractmethod
    def estimate_cost(self, vector_count: int) -> float:
        """Return the multiply-adds of one pass."""

    @abc.abstractmethod
    def compute_quadratic_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array:
        """Return [g, h, k]: w_k' U w_k over block (g, h)."""

    @abc.abstractmethod
    def matmul(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array: ...

    @abc.abstractmethod
    def compute_diagonal(self) -> Array: ...

    def compute_totals(self) -> Array:
        return self.compute_quadratic_forms(Vectors(), self.group_sizes)[..., 0]

    def run_row_tasks(
        self, sizes: Sequence[int], row_width: float, cost: float, evaluate: Callable, accumulate: Accumulator
    ) -> None:
        tasks = (Task(rows, rows, group) for rows, group in split_rows(sizes, row_width))
        run_tasks(evaluate, tasks, accumulate, cost, self.context.options.workers)


class StructuredAlgorithm(Algorithm):
    """Applies the parts of a `Decomposition` to the inlying rows, and sums the outlying rows pair by pair."""

    outlier_indices: Array  # sorted

    def __init__(self, term: Term, request: PlanRequest, context: Context) -> None:
        super().__init__(term, request.group_sizes, context)
        cost_limit = math.inf if context.options.algorithm == "cantor" else request.cost_limit / 4
        decomposition = Decomposition(term, context.cache, cost_limit)
        self.parts, self.coordinates = decomposition.parts, decomposition.coordinates

    @classmethod
    def create_plan(cls, term: Term, request: PlanRequest, context: Context) -> Self:
        return cls(term, request, context)

    @abc.abstractmethod
    def estimate_magnitudes(self) -> Array:
        """Return, for each block, the magnitude of the summed terms, which may far exceed the result."""

    @abc.abstractmethod
    def compute_inlier_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array: ...

    @abc.abstractmethod
    def compute_inlier_product(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array: ...

    @serial_blas
    def compute_quadratic_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array:
        forms = self.compute_inlier_forms(vectors, sizes)
        if len(self.outlier_indices):
            weights = vectors.to_dense(self.outlier_indices, slice(None))
            groups = self._get_outlier_groups(sizes)

            def evaluate(task: Task, block: Array) -> Array:
                return vectors.multiply(block, task.columns, slice(None)).T

            def accumulate(task: Task, product: Array) -> None:
                for g in range(len(sizes)):
                    totals = (weights * product)[:, groups == g].sum(1)
                    forms[g, task.column_group] += totals
                    forms[task.column_group, g] += totals

            self._run_outlier_tasks(sizes, 1, evaluate, accumulate)
        return forms

    @serial_blas
    def matmul(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array:
        product = self.compute_inlier_product(factor, sizes, block_weights)
        if len(self.outlier_indices):
            weights = block_weights[self._get_outlier_groups(sizes)]

            def evaluate(task: Task, block: Array) -> tuple[Array, Array]:
                block *= weights[:, [task.column_group]]
                return block @ factor[task.columns], block.T @ factor[self.outlier_indices]

            def accumulate(task: Task, result: tuple[Array, Array]) -> None:
                product[self.outlier_indices] += result[0]
                product[task.columns] += result[1]

            self._run_outlier_tasks(sizes, factor.shape[1], evaluate, accumulate)
        return product

    def compute_diagonal(self) -> Array:
        diagonal = np.zeros(self.row_count)
        for rows in iterate_chunks(self.row_count, 16):
            diagonal[rows] = RowBlock(self.coordinates, rows).compute_diagonal(self.parts)
        for chunk in iterate_chunks(len(self.outlier_indices), 1, 64):  # the parts cancel at outliers
            indices = self.outlier_indices[chunk]
            diagonal[indices] = self.evaluate_entries(indices, indices).diagonal()
        return diagonal

    def evaluate_entries(self, rows: Array, columns: Array) -> Array:
        options = self.context.options._replace(use_float32=False, progress=False)
        return self.context.backend.execute(Evaluate(Region(rows, columns)), [self.term], options)

    def read_inlier_block(self, rows: slice) -> tuple[RowBlock, Array]:
        """Return the block with its outliers moved to the centre, where nothing overflows, and their indices."""
        block, outliers = RowBlock(self.coordinates, rows), self._get_outliers_within(rows)
        for index in range(len(self.coordinates)) if len(outliers) else ():
            block.get_coordinates(index)[:, outliers] = 0
        return block, outliers

    def _get_outliers_within(self, rows: slice) -> Array:
        start, stop = np.searchsorted(self.outlier_indices, [rows.start, rows.stop])
        return self.outlier_indices[start:stop] - rows.start

    def _get_outlier_groups(self, sizes: Sequence[int]) -> Array:
        return np.searchsorted(np.cumsum(sizes), self.outlier_indices, side="right")

    def _run_outlier_tasks(
        self, sizes: Sequence[int], vector_count: int, evaluate: Callable, accumulate: Accumulator
    ) -> None:
        """The blocks of the outlying rows and their transposes together hold each of those rows' pairs once."""
        program, backend, outliers = BoundProgram([self.term]), self.context.backend, self.outlier_indices
        executable = backend.compile(program)

        def execute_task(task: Task) -> object:
            block = backend.evaluate_tile(executable, task)[0][0]
            outlier_columns = self._get_outliers_within(task.columns)
            block[np.searchsorted(outliers, task.columns.start + outlier_columns), outlier_columns] = 0
            block[:, outlier_columns] /= 2
            block *= program.scales[0]
            return evaluate(task, block)

        ranges = split_rows(sizes, len(outliers) + vector_count + 16)
        tasks = (Task(outliers, rows, 0, group) for rows, group in ranges)
        cost = len(outliers) * self.row_count * (OUTLIER_PAIR_COST + vector_count)
        run_tasks(execute_task, tasks, accumulate, cost, self.context.options.workers)


def split_rows(sizes: Sequence[int], row_width: float) -> Iterator[tuple[slice, int]]:
    """Yield ranges of rows of bounded size, each within one group, together with that group."""
    step = 32 * max(1, int(16384 / row_width))  # whole words of signs
    for group, rows in enumerate(get_group_slices(sizes)):
        bounds = [*range(rows.start, rows.stop, step), rows.stop]
        yield from ((slice(*endpoints), group) for endpoints in itertools.pairwise(bounds))
