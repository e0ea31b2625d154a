"""Runs tasks on threads where that pays, with a progress bar, and accumulates their results in order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Task
from ustatx._utils.parallel import run_tasks_in_order, serial_blas
from ustatx._utils.progress import show_progress

T = TypeVar("T")
Accumulator: TypeAlias = Callable[[Any, Any], object]

MAX_PAIRS = 1e14  # in one pass in this process: more than a day's work for one core
_MIN_THREADED_WORK = 4e7  # multiply-adds; for less, starting threads costs more than it saves

_run_with_serial_blas = serial_blas(run_tasks_in_order)


def run_tasks(
    function: Callable[[Any], Any], tasks: Iterable[Any], accumulate: Accumulator, work: float, workers: int
) -> None:
    _run_with_serial_blas(function, tasks, accumulate, workers if work > _MIN_THREADED_WORK else 1)


def map_tasks(
    function: Callable[[Any], T],
    items: Sequence[Any],
    work: float,
    options: ExecutionOptions,
    label: str = "",
) -> list[T]:
    """Apply the function to each item. `work` is their total, and a `label` allows a progress bar."""
    results: list[T] = []
    with show_progress(work, options.progress if label else False, label) as advance:

        def accumulate(item: Any, result: T) -> None:
            results.append(result)
            advance(work / len(items))

        run_tasks(function, items, accumulate, work * (len(items) > 1), options.workers)
    return results


def run_pass(
    function: Callable[[Task], Any],
    tasks: Iterable[Task],
    accumulate: Accumulator,
    pair_count: float,
    pair_cost: float,
    options: ExecutionOptions,
    may_call_blas: bool = True,
) -> None:
    """Run tasks that cover `pair_count` pairs, each of which costs `pair_cost` multiply-adds."""
    run = _run_with_serial_blas if may_call_blas else run_tasks_in_order
    if pair_count * pair_cost <= _MIN_THREADED_WORK and not options.progress:
        run(function, tasks, accumulate, 1)
        return
    if pair_count > MAX_PAIRS:
        raise ValueError(
            f"a pass must visit at most {MAX_PAIRS:g} pairs, got {pair_count:.3g}; use algorithm='incomplete', "
            "or Dask arrays"
        )
    with show_progress(pair_count * pair_cost, options.progress, "summing pairs") as advance:

        def accumulate_and_report(task: Task, result: Any) -> None:
            accumulate(task, result)
            advance(task.pair_count * pair_cost)

        run(function, tasks, accumulate_and_report, options.workers)
