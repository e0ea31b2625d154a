"""serial_blas limits every worker and restores the caller's thread counts, whatever the scope of the BLAS limit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import oracles
import pytest

import ustatx as ux
from ustatx._utils import parallel
from ustatx._utils.parallel import run_tasks_in_order, serial_blas

TIMEOUT_SECONDS = 60


class FakeBlas:
    """A threadpoolctl LibController that defaults to 4 threads."""

    def __init__(self, internal_api, threading_layer, state):
        self.internal_api, self.threading_layer, self.state = internal_api, threading_layer, state

    def get_num_threads(self):
        return getattr(self.state, "thread_count", 4)

    def set_num_threads(self, thread_count):
        self.state.thread_count = thread_count


@pytest.fixture(params=["installed", "mkl", "openmp", "pthreads", "mixed", "none"])
def get_thread_counts(request, monkeypatch, threaded_blas):
    """Select the BLAS libraries, and yield a function that returns their thread counts in the calling thread."""
    if request.param != "installed":
        fakes = {
            "mkl": FakeBlas("mkl", "intel", threading.local()),
            "openmp": FakeBlas("openblas", "openmp", threading.local()),
            "pthreads": FakeBlas("openblas", "pthreads", SimpleNamespace()),
        }
        libraries = [fake for name, fake in fakes.items() if request.param in (name, "mixed")]
        monkeypatch.setattr(
            parallel, "get_blas_controller", lambda: SimpleNamespace(lib_controllers=libraries)
        )
    parallel.partition_blas_libraries.cache_clear()
    yield lambda: [library.get_num_threads() for library in parallel.get_blas_controller().lib_controllers]
    parallel.partition_blas_libraries.cache_clear()


def test_every_worker_has_one_blas_thread(get_thread_counts):
    initial_counts, worker_counts = get_thread_counts(), []
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def run_task(_):
        barrier.wait()  # Each task runs on a different thread.
        return get_thread_counts()

    serial_blas.run(run_tasks_in_order, run_task, range(3), lambda _, counts: worker_counts.append(counts), 3)
    assert worker_counts == [[1] * len(initial_counts)] * 3
    assert get_thread_counts() == initial_counts


def test_overlapping_calls_each_restore_their_thread(get_thread_counts):
    """The main thread enters first and exits first."""
    entered, main_exited = threading.Event(), threading.Event()

    @serial_blas
    def wait_for_main_exit():
        entered.set()
        assert main_exited.wait(TIMEOUT_SECONDS)
        return get_thread_counts()

    @serial_blas
    def start_overlapping_call():
        future = executor.submit(wait_for_main_exit)
        assert entered.wait(TIMEOUT_SECONDS)
        return future

    with ThreadPoolExecutor(1) as executor:
        main_counts, other_counts = get_thread_counts(), executor.submit(get_thread_counts).result()
        future = start_overlapping_call()
        main_exited.set()
        assert future.result() == [1] * len(main_counts)
        assert executor.submit(get_thread_counts).result() == other_counts
    assert get_thread_counts() == main_counts


def test_nested_call_keeps_the_limit_and_an_exception_restores_it(get_thread_counts):
    initial_counts = get_thread_counts()

    @serial_blas
    def raise_after_nested_call():
        assert serial_blas.run(get_thread_counts) == get_thread_counts() == [1] * len(initial_counts)
        raise KeyError

    with pytest.raises(KeyError):
        raise_after_nested_call()
    assert get_thread_counts() == initial_counts


def test_estimate_matches_oracle_with_any_blas(get_thread_counts):
    x, y = np.random.default_rng(0).normal(size=(2, 130, 1200))
    result = ux.mmd2(x, y, kernel=ux.kernels.RBF(50), workers=2)
    assert result.value == pytest.approx(oracles.compute_mmd2(x, y, oracles.make_rbf(50)))


@pytest.mark.usefixtures("threaded_blas")
def test_limit_scope_matches_threadpoolctl_measurement():
    per_thread, process_wide = parallel.partition_blas_libraries()
    for libraries, expected_scope in [(per_thread, "current_thread"), (process_wide, "process")]:
        for library in libraries:
            assert library.info(debugging_info=True)["thread_limit_scope"] in (expected_scope, "unknown")
