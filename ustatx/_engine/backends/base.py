"""The back-end protocol. A back end evaluates tiles, and this class derives every operation from that."""

from __future__ import annotations

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from ustatx._engine import operations, tiling
from ustatx._engine.operations import ClusterChunk, Operation, PermutedInnerProducts, require_finite
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.scheduler import Accumulator, run_pass
from ustatx._engine.tiling import Task
from ustatx._expression.binding import BoundProgram
from ustatx._expression.term import Term
from ustatx._inputs.sources.base import HOST, Location
from ustatx._utils.array_api import copy_to_host, to_float64
from ustatx._utils.indexing import Array, iterate_chunks

_MAX_KEPT_VALUES = 1 << 20


class Executable:
    """A program in the form that one back end runs. The compiled core has its own class, with these attributes."""

    may_call_blas = True

    def __init__(self, source: BoundProgram) -> None:
        self.source = source


class Backend(abc.ABC):
    """A subclass defines `evaluate_outputs`, and overrides the operations that it can fuse.

    The methods that take an executable compute the partial result of one task, without the program's `scales`.
    """

    has_exact_float32: ClassVar[bool] = True  # False if the library may round float32 products further
    location: Location = HOST  # of the rows
    xp: Any = np  # the namespace of the tiles

    def supports_operation(self, operation_type: type[Operation]) -> bool:
        return True

    def estimate_cost(self, operation: Operation, terms: Sequence[Term], options: ExecutionOptions) -> float:
        """Return the number of multiply-adds."""
        pair_cost = BoundProgram(terms).cost + operation.get_pair_cost(len(terms))
        return operation.region.pair_count * pair_cost / (2 if options.use_float32 else 1)

    def execute(self, operation: Operation, terms: Sequence[Term], options: ExecutionOptions) -> Any:
        if isinstance(operation, PermutedInnerProducts):
            return self.permute_inner_products(
                operation, terms[: len(terms) // 2], terms[len(terms) // 2 :], options
            )
        use_float32 = options.use_float32 or (operation.allow_float32 and self.has_exact_float32)
        program = BoundProgram(terms, use_float32 and operation.supports_float32)
        result = operation.allocate_result(program)
        self.run_operation(
            operation, program, functools.partial(operation.accumulate_result, program, result), options
        )
        return operation.finalize_result(program, result)

    def compile(self, program: BoundProgram) -> Any:
        return Executable(program)

    def choose_block_rows(self, operation: Operation, pair_cost: float, program: BoundProgram) -> int:
        return tiling.choose_block_rows(operation.region.longest_side, pair_cost, program.row_size)

    def run_operation(
        self, operation: Operation, program: BoundProgram, accumulate: Accumulator, options: ExecutionOptions
    ) -> None:
        """Call `accumulate` with each task and its partial result, in a fixed order."""
        executable, pair_cost = (
            self.compile(program),
            program.cost + operation.get_pair_cost(len(program.scales)),
        )
        tasks = operation.split_region(self.choose_block_rows(operation, pair_cost, program))
        execute_task = functools.partial(self.execute_task, operation, executable)
        may_call_blas = executable.may_call_blas or operation.calls_blas
        run_pass(
            execute_task, tasks, accumulate, operation.region.pair_count, pair_cost, options, may_call_blas
        )

    def execute_task(self, operation: Operation, executable: Any, task: Task) -> Any:
        match operation:
            case operations.Reduce():
                return self.reduce_tile(executable, task)
            case operations.Evaluate():
                return self.evaluate_tile(executable, task)
            case operations.Matmul(factor_scale=scale):
                factors = [
                    None if factor is None else factor / scale for factor in operation.slice_operands(task)
                ]
                return self.multiply_tile(executable, task, *factors)
            case operations.QuadraticForms():
                return (self.sum_signed_entries(executable, task, *operation.slice_operands(task)),)
            case operations.ClusterSums():
                return self.sum_clusters(executable, task, *operation.slice_operands(task))
            case operations.CollectPositive():
                return self.collect_positive_entries(executable, task)
        raise NotImplementedError(f"{type(self).__name__} cannot execute {type(operation).__name__}")

    @abc.abstractmethod
    def evaluate_outputs(self, executable: Any, task: Task) -> Iterable[tuple[int, Any]]:
        """Yield the index and the whole tile of each output, in any order."""

    def _map_outputs(self, executable: Any, task: Task, function: Callable[..., Sequence[Any]]) -> list[Any]:
        """Call function(index, tile, diagonal) on each output. A triangle's tile is zero on and below the diagonal."""
        xp, results = self.xp, {}
        with np.errstate(all="ignore"):  # some array libraries are built on NumPy
            for index, tile in self.evaluate_outputs(executable, task):
                parts = (xp.triu(tile, k=1), xp.linalg.diagonal(tile)) if task.is_triangle else (tile, None)
                results[index] = function(index, *parts)
        return [results[index] for index in range(len(results))]

    def _map_to_host(self, executable: Any, task: Task, function: Callable[..., Sequence[Any]]) -> Any:
        return tuple(
            None if parts[0] is None else np.array([copy_to_host(to_float64(part)) for part in parts])
            for parts in zip(*self._map_outputs(executable, task, function), strict=True)
        )

    def evaluate_tile(self, executable: Any, task: Task) -> Any:
        """Return the tiles, and the diagonals of a triangle."""
        return self._map_to_host(executable, task, lambda _, *parts: parts)

    def collect_positive_entries(self, executable: Any, task: Task) -> Array:
        tile = self.evaluate_tile(executable, task)[0][0]
        return tile[tile > 0]

    def reduce_tile(self, executable: Any, task: Task) -> Any:
        """Return the sums along rows and along columns, the sums of squares, and the diagonals of a triangle."""

        def reduce(index: int, tile: Any, diagonal: Any) -> Sequence[Any]:
            tile = to_float64(tile)
            entries = self.xp.reshape(tile, (-1,))
            return self.xp.sum(tile, axis=1), self.xp.sum(tile, axis=0), entries @ entries, diagonal

        return self._map_to_host(executable, task, reduce)

    def multiply_tile(self, executable: Any, task: Task, left_factor: Any, right_factor: Any) -> Any:
        """Return U @ right_factor, and U' @ left_factor if that is given."""

        def multiply(tile: Any, factor: Array | None) -> Any:
            return (
                None
                if factor is None
                else tile @ self.xp.astype(self.location.copy_from_host(factor), tile.dtype)
            )

        return self._map_to_host(
            executable,
            task,
            lambda _, tile, __: (multiply(tile, right_factor), multiply(tile.T, left_factor)),
        )

    def sum_signed_entries(self, executable: Any, task: Task, row_signs: Any, column_signs: Any) -> Array:
        """Return r'Uc for each pair of sign vectors r and c."""
        xp, copy_from_host = self.xp, self.location.copy_from_host

        def unpack_signs(words: Array, count: int) -> Any:
            indices = copy_from_host(np.arange(count))
            words = xp.take(copy_from_host(words.astype(np.int64)), indices // 32, axis=0)
            return 2 * xp.astype((words >> xp.reshape(indices % 32, (-1, 1))) & 1, xp.float64) - 1

        left, right = map(unpack_signs, (row_signs, column_signs), task.shape)
        return self._map_to_host(
            executable, task, lambda _, tile, __: [xp.sum(left * (tile @ right), axis=0)]
        )[0]

    def sum_clusters(self, executable: Any, task: Task, *sides: Sequence[ClusterChunk]) -> Array:
        sums = np.zeros(task.shape)
        for left, right in itertools.product(*sides):
            tile = self.evaluate_tile(executable, Task(right.rows, left.rows))[0][0]
            sums[left.clusters, right.clusters] += left.indicators @ (right.indicators @ tile).T
        return sums

    def keep_tile(self, executable: Any, task: Task) -> Any:
        """Return the tiles in the form that `compute_inner_products` takes, without a copy to the host."""
        return self._map_outputs(executable, task, lambda _, tile, __: tile)

    def compute_inner_products(self, executable: Any, task: Task, tiles: Any) -> Array:
        return self._map_to_host(executable, task, lambda index, tile, _: [self.xp.sum(tile * tiles[index])])[
            0
        ]

    def permute_inner_products(
        self,
        operation: PermutedInnerProducts,
        left: Sequence[Term],
        right: Sequence[Term],
        options: ExecutionOptions,
    ) -> tuple[Array, float]:
        """Keep each tile of the more expensive side for a run of permutations, and recompute the other for each."""
        fixed, permuted, permutations = BoundProgram(left), BoundProgram(right), operation.permutations
        count, row_count = permutations.shape
        if fixed.cost < permuted.cost:  # permuting one side equals permuting the other by the inverse
            fixed, permuted, permutations = permuted, fixed, operation.invert_permutations()[:, :row_count]
        executables = self.compile(fixed), self.compile(permuted)
        block_rows = max(128, math.isqrt(_MAX_KEPT_VALUES // len(left)))
        runs = list(iterate_chunks(count, block_rows**2 * permuted.cost, 2 * 10**9))
        tasks = (task._replace(resamples=run) for task in operation.split_region(block_rows) for run in runs)

        def execute_task(task: Task) -> Array:
            tiles, products = self.keep_tile(executables[0], task), []
            for permutation in permutations[task.resamples]:
                rows = permutation[task.rows]
                columns = rows if task.is_triangle else permutation[task.columns]
                products.append(
                    self.compute_inner_products(executables[1], Task(rows, columns, *task[2:]), tiles)
                )
            return np.transpose(products)

        sums = operation.allocate_result(fixed)
        accumulate = functools.partial(operation.accumulate_result, fixed, sums)
        pair_count, pair_cost = len(runs) * operation.region.pair_count, permuted.cost * count / len(runs)
        run_pass(execute_task, tasks, accumulate, pair_count, pair_cost, options)
        return require_finite(2 * np.multiply(fixed.scales, permuted.scales)[:, None] * sums, permuted), 0.0
