"""Dask arrays. The active scheduler runs large rectangles of pairs, each of them through an inner back end."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import cloudpickle
import dask
import numpy as np

from ustatx._engine.backends.base import Backend
from ustatx._engine.operations import ClusterSums, CollectPositive, Matmul, Operation, PermutedInnerProducts
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.scheduler import Accumulator
from ustatx._engine.tiling import Region, Task
from ustatx._expression.binding import BoundProgram
from ustatx._expression.term import Term, get_inputs, map_inputs
from ustatx._inputs.sources import dask as dask_sources
from ustatx._inputs.sources.base import ArraySource, RowSource
from ustatx._inputs.sources.conversion import to_contiguous_float
from ustatx._utils.array_api import to_aligned
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.records import replace_fields
from ustatx._utils.registry import PluginError
from ustatx._utils.validation import validate_integer

_REDUCTION_FAN_IN = 16
_MAX_CLUSTER_COUNT = 4000
_RESULT_SIDES = {"rows": [0], "diagonal": [0], "columns": [1], "both": [0, 1], "neither": []}


class DaskBackend(Backend):
    location = dask_sources.DaskLocation()

    def __init__(self, inner: Backend) -> None:
        self.inner = inner

    def supports_operation(self, operation_type: type[Operation]) -> bool:
        return operation_type is not PermutedInnerProducts  # it would shuffle the rows between workers

    def compile(self, program: BoundProgram) -> Any:
        return self.inner.compile(program)

    def evaluate_outputs(self, executable: Any, task: Task) -> Iterable[tuple[int, Any]]:
        return self.inner.evaluate_outputs(executable, task)

    def execute(self, operation: Operation, terms: Sequence[Term], options: ExecutionOptions) -> Any:
        if isinstance(operation, ClusterSums):
            return self._sum_clusters_by_matmul(operation, terms, options)
        if operation.region.is_indexed or isinstance(operation, CollectPositive):
            # These read few rows, which are copied to this process.
            return self.inner.execute(operation, terms, options)
        return super().execute(operation, terms, options)

    def _sum_clusters_by_matmul(
        self, operation: ClusterSums, terms: Sequence[Term], options: ExecutionOptions
    ) -> Array:
        """The rows cannot be reordered, so multiply the matrix by batches of cluster indicator vectors."""
        labels, groups = operation.labels, operation.groups
        validate_integer(
            "the number of blocks or groups, on Dask arrays,", len(groups), 1, _MAX_CLUSTER_COUNT
        )
        sums = np.empty((len(groups),) * 2)
        for clusters in iterate_chunks(len(groups), len(labels), 1 << 24):
            indicators = (labels[:, None] == np.arange(clusters.start, clusters.stop)).astype(np.float64)
            product = self.execute(Matmul(Region.from_groups([len(labels)]), indicators), terms, options)
            sums[clusters] = [np.bincount(labels, column) for column in product.T]
        np.fill_diagonal(sums, 0)
        return np.square(sums) @ np.eye(groups[-1] + 1)[groups]

    def run_operation(
        self, operation: Operation, program: BoundProgram, accumulate: Accumulator, options: ExecutionOptions
    ) -> None:
        inputs = [binding for term in program.terms for binding in get_inputs(term)]
        sides = [dict.fromkeys(binding[side] for binding in inputs) for side in (0, 1)]
        slots: dict[Any, int] = {source: slot for slot, source in enumerate(sides[0] | sides[1])}
        # The terms are pickled here, so that a worker that lacks a plugin fails in _run_job, which names the cause.
        terms = [map_inputs(term, slots.__getitem__, slots.__getitem__) for term in program.terms]  # type: ignore[arg-type]
        pickled_terms = dask.delayed(cloudpickle.dumps(terms))
        operation_template = replace_fields(operation, operands=(), out=None)
        read_block = functools.cache(
            lambda source, start, stop: source.read_rows(slice(start, stop), self.location)
        )
        operand_blocks: dict[Any, Any] = {}

        # The results for the same rows are added on the workers, so that the client receives O(n) values in total.
        parts: dict[tuple[Any, ...], list[tuple[Task, Any]]] = collections.defaultdict(list)
        column_count = sum(source.column_count for source in slots)
        for task in operation.split_region(
            dask_sources.choose_block_rows(operation.region.longest_side, column_count)
        ):
            ranges = [(rows.start, rows.stop) for rows in task[:2]]
            blocks = [{slots[source]: read_block(source, *ranges[k]) for source in sides[k]} for k in (0, 1)]
            keys = list(zip(map(id, operation.operands), ranges, strict=False))
            for key, operand in zip(keys, operation.slice_operands(task), strict=True):
                if key not in operand_blocks:
                    operand_blocks[key] = self.location.copy_from_host(operand)
            job = _WorkerJob(self.inner, operation_template, task, program.use_float32)
            result = dask.delayed(_run_job)(job, pickled_terms, *blocks, *map(operand_blocks.get, keys))
            for index, axis in enumerate(operation.result_axes):
                if axis != "diagonal" or task.is_triangle:
                    result_ranges = tuple([ranges[side] for side in _RESULT_SIDES[axis]])
                    parts[index, result_ranges, task.row_group, task.column_group].append((task, result))
        totals = [_sum_as_tree([result for _, result in group], key[0]) for key, group in parts.items()]
        # A diagonal is accumulated last, since it overwrites part of its tile.
        for (key, group), total in zip(parts.items(), dask_sources.compute_delayed(totals), strict=True):
            partial_result = [
                to_aligned(total) if k == key[0] else None for k in range(len(operation.result_axes))
            ]
            accumulate(group[0][0], partial_result)


def _add_results(results: Sequence[Any], index: int | None) -> Any:
    parts = results if index is None else [result[index] for result in results]
    return None if parts[0] is None else functools.reduce(operator.add, parts)


def _sum_as_tree(results: list[Any], index: int | None) -> Any:
    sums = [
        dask.delayed(_add_results)(results[chunk], index)
        for chunk in iterate_chunks(len(results), 1, _REDUCTION_FAN_IN)
    ]
    return sums[0] if len(sums) == 1 else _sum_as_tree(sums, None)


class _WorkerJob:
    """The arguments of one task. Dask would traverse a tuple or a dataclass in search of Dask collections."""

    def __init__(self, backend: Backend, operation: Operation, task: Task, use_float32: bool) -> None:
        self.backend, self.operation, self.task, self.use_float32 = backend, operation, task, use_float32


def _run_job(
    job: _WorkerJob, pickled_terms: bytes, left: dict[int, Any], right: dict[int, Any], *operands: Any
) -> list[Any]:
    """Return the partial result of one large task, computed on one thread with indices relative to its start."""
    try:
        terms = cloudpickle.loads(pickled_terms)
    except (ImportError, AttributeError) as error:
        raise PluginError(
            f"a Dask worker cannot load this kernel or statistic ({error}); install it on every worker"
        ) from None
    sources: list[dict[int, RowSource]] = [
        {slot: ArraySource(to_contiguous_float(block)) for slot, block in blocks.items()}
        for blocks in (left, right)
    ]
    sources = [sources[0] | sources[1]] * 2 if job.task.is_triangle else sources
    program = BoundProgram(
        [map_inputs(term, *[side.__getitem__ for side in sources]) for term in terms], job.use_float32
    )
    shape = job.task.shape
    group_sizes = shape[:1] if job.task.is_triangle else ()
    region = Region(slice(0, shape[0]), slice(0, shape[1]), group_sizes, job.operation.region.longest_side)
    operation = replace_fields(job.operation, region=region, operands=tuple(map(to_aligned, operands)))
    totals: list[Any] = [None] * len(operation.result_axes)

    def accumulate(task: Task, partial_result: Sequence[Any]) -> None:
        for index, (axis, part) in enumerate(zip(operation.result_axes, partial_result, strict=True)):
            if part is not None:
                sides = _RESULT_SIDES[axis]
                if totals[index] is None:
                    totals[index] = np.zeros(
                        (len(part), *[shape[k] for k in sides], *part.shape[1 + len(sides) :])
                    )
                totals[index][(slice(None), *[task[k] for k in sides])] += part

    job.backend.run_operation(operation, program, accumulate, ExecutionOptions())
    return totals
