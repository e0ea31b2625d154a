"""Threads, forks, interrupts and failed allocations leave the process state unchanged, and calls leak no memory."""

import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import oracles
import pytest
from memory_limit import run_with_memory_limit

import ustatx as ux
from ustatx import shape, tails
from ustatx._engine import scheduler, tiling
from ustatx._utils import parallel

pytestmark = pytest.mark.usefixtures("threaded_blas")
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

X, Y = np.random.default_rng(0).normal(size=(2, 130, 1200))  # Wide enough to use BLAS
CALLS = [
    lambda: ux.mmd2(X, Y, workers=2).standard_error,
    lambda: ux.hsic(X, Y, workers=2).confidence_interval(),
    lambda: ux.ksd_test(X[:, :9], Y[:, :9], n_resamples=19, rng=0).pvalue,
    lambda: ux.dcov_test(X[:, 0], Y[:, 0], n_resamples=19, rng=0).pvalue,
    lambda: shape.isotonic_grid(X[:9, :8].reshape(4, 3, 6)).rss,
    lambda: shape.statistical_dimension(20, 3, n_resamples=3, rng=0),
    lambda: ux.mmd2(X[:, 0], Y[:, 0], algorithm="cantor").limit().sf(0),
    lambda: tails.simultaneous_ci(X, n_resamples=19, rng=0).value,
]


def run_all_calls():
    return [call() for call in CALLS]


def get_blas_thread_counts():
    return [library["num_threads"] for library in parallel.get_blas_controller().info()]


@pytest.fixture(autouse=True)
def assert_blas_thread_counts_restored(threaded_blas):
    initial_counts = get_blas_thread_counts()
    yield
    assert get_blas_thread_counts() == initial_counts


@pytest.fixture
def short_switch_interval():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_concurrent_calls_match_serial_calls(short_switch_interval):
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda call: call(), CALLS * 4)) == run_all_calls() * 4


def test_threads_can_share_an_estimate(short_switch_interval):
    shared, lengths = ux.mmd2(X[:40, :3], Y[:40, :3]), [None, 2, 3, 5] * 16
    with ThreadPoolExecutor(8) as pool:
        intervals = list(pool.map(lambda length: shared.confidence_interval(block_length=length), lengths))
    unshared = ux.mmd2(X[:40, :3], Y[:40, :3])
    assert intervals == [unshared.confidence_interval(block_length=length) for length in lengths[:4]] * 16


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_during_call_in_another_thread():
    parent_pid, entered, forked = os.getpid(), threading.Event(), threading.Event()

    def kernel(a, b):
        if os.getpid() == parent_pid and threading.current_thread() is not threading.main_thread():
            counts_during_call.extend(get_blas_thread_counts())
            entered.set()
            forked.wait()
        return a @ b.T

    expected, initial_counts, counts_during_call = run_all_calls(), get_blas_thread_counts(), []
    result = ux.hsic(X[:, :9], Y, kernel_x=kernel, workers=1)  # Narrow, so that its matrix is not cached
    with ThreadPoolExecutor(1) as executor:
        executor.submit(lambda: result.standard_error)
        try:
            assert entered.wait(60)
            assert counts_during_call == [1] * len(initial_counts)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(run_all_calls).get(60) == expected
                assert pool.apply_async(get_blas_thread_counts).get(60) == initial_counts
        finally:
            forked.set()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "backend", ["loky", "threading", pytest.param("multiprocessing", marks=requires_fork)]
)
def test_estimates_return_from_joblib_workers(backend):
    expected = ux.mmd2(X, Y, workers=2)
    # The workers get the arrays as read-only memory maps, and return pickled estimates.
    results = joblib.Parallel(2, backend=backend, timeout=120)(
        joblib.delayed(ux.mmd2)(X, Y, workers=2) for _ in range(3)
    )
    assert {(result.value, result.standard_error) for result in results} == {
        (expected.value, expected.standard_error)
    }
    joblib.externals.loky.get_reusable_executor().shutdown()


@pytest.fixture
def default_sigint_handler():
    # A background job starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.usefixtures("default_sigint_handler")
def test_sigint_stops_long_call(workers, rng):
    initial_counts, thread_count = get_blas_thread_counts(), threading.active_count()
    x = rng.normal(size=(1000, 1200)).astype(np.float32).repeat(12, axis=0)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        ux.mmd2(x, x, kernel=ux.kernels.Laplacian(1), workers=workers)
    timer.join()
    assert (get_blas_thread_counts(), threading.active_count()) == (initial_counts, thread_count)


@pytest.mark.parametrize("workers", [1, 2])
def test_interrupt_at_each_function_entry_restores_blas(workers, monkeypatch):
    """Python checks for signals on entry to a function, so raise KeyboardInterrupt at each entry in turn."""
    monkeypatch.setattr(scheduler, "_MIN_THREADED_WORK", 0)
    monkeypatch.setattr(tiling, "choose_block_rows", lambda *_: 64)
    x, y, initial_counts = X[:9], Y[:9], get_blas_thread_counts()
    kernel = oracles.make_rbf(50)  # A Python kernel may call BLAS, so it runs under serial_blas.
    expected = pytest.approx(oracles.compute_mmd2(x, y, kernel))

    external_callees = {
        "__enter__",
        "__exit__",
        "set_num_threads",
        "clear_controlling_thread",
        "notify_all",
        "submit",
    }

    def raise_at_countdown(frame, event, _):
        owner_frame = frame.f_back if frame.f_code.co_name in external_callees else frame
        if event == "call" and owner_frame.f_code.co_filename == parallel.__file__ and next(countdown) == 0:
            raise KeyboardInterrupt

    for entry_index in itertools.count():
        countdown = itertools.count(entry_index, -1)
        try:
            sys.setprofile(raise_at_countdown)
            value = ux.mmd2(x, y, kernel=kernel, workers=workers).value
            break
        except KeyboardInterrupt:
            assert get_blas_thread_counts() == initial_counts
        finally:
            sys.setprofile(None)
    assert entry_index > 10
    assert value == expected


ALLOCATION_FAILURE_SCRIPT = """
x, y = np.random.default_rng(0).normal(size=(2, 700, 12))
calls = [
    lambda: ux.mmd2(x, y, workers=1).confidence_interval(),
    lambda: ux.hsic_test(x, y, n_resamples=9, rng=0, workers=1).pvalue,
    lambda: ux.ksd2(x[:, :2], y[:, :2], kernel="rbf", algorithm="cantor", tol=1e-4, workers=1).value,
    lambda: ux.kernels.RBF(1)(x.repeat(3, 0), y, workers=2).sum(),
]
expected, initial_info, failure_count = [call() for call in calls], threadpool_info(), 0
for call, value in zip(calls, expected):
    for kilobytes in (64, 256, 1024, 4096, 8192):
        try:
            with limit_memory(1024 * kilobytes):
                actual = call()
            assert actual == value
        except MemoryError:
            failure_count += 1
        assert threadpool_info() == initial_info
assert [call() for call in calls] == expected
print(failure_count)
"""


@pytest.mark.memory_limited
def test_allocation_failure_leaves_state_unchanged():
    # Unmap freed arrays immediately; otherwise malloc reuses them without counting against the memory limit.
    assert int(run_with_memory_limit(ALLOCATION_FAILURE_SCRIPT, MALLOC_MMAP_THRESHOLD_="131072")) >= 8


def test_worker_exception_propagates_to_caller():
    def kernel(a, b):
        if threading.current_thread() is threading.main_thread():
            failed.wait(0.01)
            return a @ b.T
        failed.set()
        raise MemoryError

    failed, thread_count = threading.Event(), threading.active_count()
    with pytest.raises(MemoryError):
        ux.mmd2(X.repeat(8, 0), Y, kernel=kernel, workers=3)
    assert threading.active_count() == thread_count


@pytest.mark.skipif(not sys.getallocatedblocks(), reason="needs Python's own allocator")
def test_repeated_calls_leak_no_memory():
    x, y, distribution = X[:6, :2], Y[:6, :2], ux.limits.GeneralizedChi2([1.0])

    def call_with_invalid_kernel():
        with pytest.raises(ValueError, match="non-finite"):
            ux.mmd2(x, y, kernel=lambda a, b: np.inf * (a @ b.T))

    calls = [
        *[lambda: ux.estimate("gini", x), lambda: ux.mmd2(x, y), lambda: distribution.sf(np.inf)] * 15,
        lambda: ux.ksd2(x, y, precision="single").standard_error,
        lambda: ux.hsic_test(x, y, n_resamples=3, rng=0),
        lambda: ux.mmd_test(x, y, kernel=lambda a, b: a @ b.T, n_resamples=3, rng=0),
        lambda: ux.mmd2(x[:, 0], y[:, 0], algorithm="cantor"),
        call_with_invalid_kernel,
    ]

    def count_blocks_after_calls(count):
        for call in itertools.islice(itertools.cycle(calls), count):
            call()
        gc.collect()
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()
        return sys.getallocatedblocks()  # Includes arrays and compiled programs.

    baseline_blocks, reference_count = count_blocks_after_calls(500), sys.getrefcount(x)
    assert count_blocks_after_calls(10_000) - baseline_blocks < 100  # The least frequent call runs 200 times.
    assert sys.getrefcount(x) == reference_count


@pytest.mark.parametrize("test", [ux.mmd_test, ux.hsic_test, ux.ksd_test])
def test_retained_state_size_is_close_to_input_size(test, rng):
    x, y = rng.normal(size=(2, 900, 200))
    result = test(x, y, n_resamples=19, rng=0)
    interval, pickled = result.confidence_interval(), pickle.dumps(result.estimate._analysis.form)
    assert len(pickled) < 1.2 * (x.nbytes + y.nbytes)
    assert interval.low < result.statistic < interval.high
