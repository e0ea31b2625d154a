"""The compiled core, which fuses every operation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ustatx import _native
from ustatx._engine.backends.base import Backend
from ustatx._engine.operations import Evaluate, PermutedInnerProducts, require_finite
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.scheduler import run_pass
from ustatx._engine.tiling import Region, Task
from ustatx._expression.binding import BoundProgram
from ustatx._expression.term import Term, create_parameter
from ustatx._utils.indexing import Array, iterate_chunks

_MAX_STORED_ROWS = (
    2048  # up to here the permuted matrix stays in cache, and a lookup costs less than recomputation
)
_MAX_STORED_ROWS_AT_HIGH_COST = 4096
_HIGH_COST_THRESHOLD = 60
_ROW_BYTES_PER_COST = 450  # out of cache, a lookup slows in proportion to the size of a row
_MAX_STORED_BYTES = 1 << 27
_FLOAT32_ERROR = 72 * 2.0**-24  # two roundings to float32, a product, and sums of at most 64 + 2 terms


class CPUBackend(Backend):
    def compile(self, program: BoundProgram) -> Any:
        return _native.core.Program(program)

    def evaluate_outputs(self, executable: Any, task: Task) -> Iterable[tuple[int, Any]]:
        return enumerate(self.keep_tile(executable, Task(task.rows, task.columns)))

    def evaluate_tile(self, executable: Any, task: Task) -> Any:
        return _native.core.evaluate_tile(executable, task)

    def collect_positive_entries(self, executable: Any, task: Task) -> Array:
        return _native.core.collect_positive_entries(executable, task)

    def reduce_tile(self, executable: Any, task: Task) -> Any:
        return _native.core.reduce_tile(executable, task)

    def multiply_tile(self, executable: Any, task: Task, left_factor: Any, right_factor: Any) -> Any:
        return _native.core.multiply_tile(executable, task, left_factor, right_factor)

    def sum_signed_entries(self, executable: Any, task: Task, row_signs: Any, column_signs: Any) -> Array:
        return _native.core.sum_signed_entries(executable, task, row_signs, column_signs)

    def keep_tile(self, executable: Any, task: Task) -> Any:
        return _native.core.evaluate_tile(executable, task)[0]

    def compute_inner_products(self, executable: Any, task: Task, tiles: Any) -> Array:
        return _native.core.compute_inner_products(executable, task, tiles)

    def permute_inner_products(
        self,
        operation: PermutedInnerProducts,
        left: Sequence[Term],
        right: Sequence[Term],
        options: ExecutionOptions,
    ) -> tuple[Array, float]:
        """Store each distinct right matrix, one range of columns at a time, if lookups cost less than recomputation."""
        (count, row_count), dtype = (
            operation.permutations.shape,
            np.dtype("f4" if operation.allow_float32 else "f8"),
        )
        step = 16 * max(1, _MAX_STORED_BYTES // (16 * row_count * dtype.itemsize))
        column_ranges = list(iterate_chunks(row_count, 1, step))
        costs = BoundProgram(left).cost, BoundProgram(right).cost
        is_expensive = min(costs) > _HIGH_COST_THRESHOLD * len(left)
        if row_count <= (
            _MAX_STORED_ROWS_AT_HIGH_COST if is_expensive or operation.allow_float32 else _MAX_STORED_ROWS
        ):
            should_store = is_expensive or count > 16 or row_count < 256
        else:  # both triangles of the left matrix are computed for each range of columns
            setup_cost = 4 * len(column_ranges) * costs[0] + 2 * costs[1]
            lookup_cost = len(left) * row_count * dtype.itemsize / _ROW_BYTES_PER_COST
            should_store = setup_cost / count + lookup_cost < min(costs)
        if not should_store:
            return super().permute_inner_products(operation, left, right, options)

        programs = [BoundProgram([term]) for term in right]
        sharing: dict[Any, list[int]] = {}
        for index, program in enumerate(programs):
            sharing.setdefault((*program.get_steps(), *program.scales), []).append(index)
        sums, inverses = np.zeros((len(left), count)), operation.invert_permutations()
        for indices, columns in itertools.product(sharing.values(), column_ranges):
            scale, region = programs[indices[0]].scales[0], Region(operation.region.rows, columns)
            term = right[indices[0]] / create_parameter(
                scale or 1.0
            )  # float32 may be unable to hold the scale
            matrix = self.execute(Evaluate(region, np.empty(region.shape, dtype)), [term], options)
            np.fill_diagonal(matrix[columns], 0)
            fixed = BoundProgram([left[index] for index in indices])
            sums[indices] += scale * self._gather_products(
                operation, fixed, matrix, columns.start, inverses, options
            )
            del matrix  # before the next one is allocated
        return sums, _FLOAT32_ERROR * operation.allow_float32

    def _gather_products(
        self,
        operation: PermutedInnerProducts,
        fixed: BoundProgram,
        matrix: Array,
        column_start: int,
        inverses: Array,
        options: ExecutionOptions,
    ) -> Array:
        permutations, executable, sums = (
            operation.permutations,
            self.compile(fixed),
            operation.allocate_result(fixed),
        )
        count, row_count = permutations.shape
        pair_cost = count * 4 * (len(sums) + 2) * matrix.shape[1] / row_count + fixed.cost
        # Each task reads the whole matrix, so tasks get taller as the matrix outgrows the cache.
        height = 16 * min(max(4, matrix.nbytes >> 22), 16, max(1, int(5e9 / (16 * row_count * pair_cost))))
        tasks = (Task(rows, operation.region.columns) for rows in iterate_chunks(row_count, 1, height))

        def execute_task(task: Task) -> Array:
            tiles = self.keep_tile(executable, task)
            return _native.core.sum_permuted_products(
                tiles, task.rows.start, matrix, column_start, permutations, inverses
            )

        accumulate = functools.partial(operation.accumulate_result, fixed, sums)
        run_pass(execute_task, tasks, accumulate, row_count**2, pair_cost, options, executable.may_call_blas)
        return require_finite(np.array(fixed.scales)[:, None] * sums, fixed)
