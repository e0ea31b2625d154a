"""Ordered execution of tasks on a thread pool, and the limit of one BLAS thread for each of its workers."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
_ThreadCounts: TypeAlias = list[tuple[Any, int]]  # (threadpoolctl LibController, its thread count)

MAX_WORKERS = 64  # OpenBLAS allocates buffers for at most this many calling threads.

# From threadpoolctl 3.8, only the thread that first set OpenBLAS's process-wide limit can change it.
_clear_controlling_thread = getattr(OpenBLASController, "clear_controlling_thread", lambda force: None)


def resolve_worker_count(workers: int | None) -> int:
    """Return the thread count for a `workers` option. None and -1 mean every core available to the process."""
    if workers is None or workers == -1:
        workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    elif isinstance(workers, bool) or not hasattr(workers, "__index__") or workers < 1:
        raise ValueError(f"workers must be a positive integer, or None or -1 for all cores, got {workers!r}")
    return min(operator.index(workers), MAX_WORKERS)


@functools.cache
def get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def partition_blas_libraries() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries for which threadpoolctl's limit is per thread, and those where it is process-wide."""
    libraries = get_blas_controller().lib_controllers
    per_thread = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return per_thread, [library for library in libraries if library not in per_thread]


def _get_multithreaded_counts(libraries: list[Any]) -> _ThreadCounts:
    return [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]


def _set_thread_counts(thread_counts: _ThreadCounts, override: int | None = None) -> None:
    for library, count in thread_counts:
        _clear_controlling_thread(force=True)  # Another thread may be inside its own threadpool_limits.
        library.set_num_threads(override or count)
        _clear_controlling_thread(force=False)


class _SerialBlas:
    """Limits BLAS to one thread during a call.

    Each call sets and restores the per-thread limits of its own thread. Among overlapping calls, the first sets the
    process-wide limits and the last restores them. This is not a context manager, because a KeyboardInterrupt on
    entry to `__exit__` would leave the limits set.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_calls: set[object] = set()
        self._process_counts: _ThreadCounts | None = None  # The counts to restore

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def run_limited(*args: P.args, **kwargs: P.kwargs) -> R:
            return self.run(function, *args, **kwargs)

        return run_limited

    @property
    def is_active(self) -> bool:
        return bool(self._active_calls)

    def run(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        per_thread_libraries = partition_blas_libraries()[0]
        token, local_counts = (
            object(),
            per_thread_libraries and _get_multithreaded_counts(per_thread_libraries),
        )
        try:
            self._acquire_limit(token, local_counts)
            result = function(*args, **kwargs)
            self._release_limit(token, local_counts)
        except BaseException:
            self._release_limit(
                token, local_counts
            )  # Idempotent, so it also completes an interrupted release.
            raise
        return result

    def _acquire_limit(self, token: object, local_counts: _ThreadCounts) -> None:
        _set_thread_counts(local_counts, override=1)
        with self._lock:
            if self._process_counts is None:
                self._process_counts = _get_multithreaded_counts(partition_blas_libraries()[1])
            if not self._active_calls:
                _set_thread_counts(self._process_counts, override=1)
            self._active_calls.add(token)

    def _release_limit(self, token: object, local_counts: _ThreadCounts) -> None:
        _set_thread_counts(local_counts)
        with self._lock:
            self._active_calls.discard(token)
            if not self._active_calls and self._process_counts is not None:
                _set_thread_counts(self._process_counts)
                self._process_counts = None

    def reset_after_fork(self) -> None:
        """Release the lock and the process-wide limits, since the threads that held them are not in the child."""
        self._lock, self._active_calls = threading.Lock(), set()
        self._release_limit(None, [])


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset_after_fork)


class _OrderedTaskQueue(Generic[T, R]):
    """Accumulates results in task order, with at most `max_pending` tasks started but not yet accumulated."""

    def __init__(
        self,
        function: Callable[[T], R],
        tasks: Iterable[T],
        accumulate: Callable[[T, R], object],
        max_pending: int,
    ) -> None:
        self._function, self._tasks, self._accumulate = function, iter(tasks), accumulate
        self._max_pending = max_pending
        # Acquire the lock directly: a KeyboardInterrupt in Condition.__exit__ would leave it held.
        self._lock = threading.RLock()
        self._condition = threading.Condition(self._lock)
        self._results: dict[int, tuple[T, R]] = {}
        self._started_count = self._accumulated_count = 0
        self._is_stopped = False

    def process_tasks(self) -> None:
        try:
            while indexed_task := self._get_next_task():
                index, task = indexed_task
                result = self._function(task)
                with self._lock:
                    self._results[index] = task, result
                    while self._accumulated_count in self._results:
                        self._accumulate(*self._results.pop(self._accumulated_count))
                        self._accumulated_count += 1
                    self._condition.notify_all()
        finally:
            self.stop_workers()

    def stop_workers(self) -> None:
        with self._lock:
            self._is_stopped = True
            self._condition.notify_all()

    def _get_next_task(self) -> tuple[int, T] | None:
        with self._lock:
            self._condition.wait_for(
                lambda: self._is_stopped or self._started_count - self._accumulated_count < self._max_pending
            )
            task = None if self._is_stopped else next(self._tasks, None)
            self._started_count += 1
            return None if task is None else (self._started_count - 1, task)


def run_tasks_in_order(
    function: Callable[[T], R], tasks: Iterable[T], accumulate: Callable[[T, R], object], workers: int
) -> None:
    """Call `accumulate(task, function(task))` in the order of `tasks`, whichever thread finishes first.

    The calling thread is one of the `workers`; if it only collected results, it would keep preempting them.
    Inside `serial_blas`, the other workers also run with one BLAS thread.
    """
    if workers == 1:
        for task in tasks:
            accumulate(task, function(task))
        return
    queue = _OrderedTaskQueue(function, tasks, accumulate, max_pending=3 * workers)
    run_worker = serial_blas(queue.process_tasks) if serial_blas.is_active else queue.process_tasks
    with ThreadPoolExecutor(workers - 1, "ustatx") as pool:  # A cached pool would hang after a fork.
        try:
            futures = [pool.submit(run_worker) for _ in range(workers - 1)]
            queue.process_tasks()
        finally:
            queue.stop_workers()
            pool.shutdown()  # An interrupt can skip either this or the pool's exit, but not both.
    for future in futures:
        future.result()
