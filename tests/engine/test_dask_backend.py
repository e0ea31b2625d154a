"""Dask arrays, on a real cluster of processes."""

import os
import signal
import subprocess
import sys
import types

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import ustatx as ux
from ustatx import kernels
from ustatx._engine import operations, planner
from ustatx._engine.options import ExecutionOptions
from ustatx._expression.metrics import SQUARED_DISTANCE
from ustatx._expression.term import create_metric_node
from ustatx._inputs.sources import dask as dask_sources
from ustatx._inputs.sources.base import HOST

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)

CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 1,
}
# Dask reads the option when dask.array is first imported, so this runs in a new process.
QUERY_PLANNING_SCRIPT = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np, ustatx as ux

x, y = np.random.default_rng(0).normal(size=(2, 120, 4))
for estimate, a, b in [
    (ux.mmd2, x, y),
    (ux.hsic, x[:, 0], y.reshape(120, 2, 2)),
    (lambda a, b: ux.ksd_test(a, b, n_resamples=9).estimate, x.reshape(2, 60, 4), y.reshape(2, 60, 4)),
    (lambda a, b: ux.ksd2(a, np.negative), x, y),
    (lambda a, b: ux.mmd_test(a, y, n_resamples=9, by_column=True).estimate, x, y),
]:
    expected = estimate(a + 1, b)
    actual = estimate((da.from_array(a, chunks=50) + 1).rechunk(40), da.from_array(b, chunks=30).persist())
    assert str(actual._analysis.form.context.backend.location) == "Dask arrays"
    np.testing.assert_allclose(
        [actual.value, actual.standard_error], [expected.value, expected.standard_error], rtol=1e-9
    )
"""


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, **CLUSTER_OPTIONS) as local_cluster,
        Client(local_cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(dask_sources, "_MIN_BLOCK_ROWS", 500)


@pytest.fixture
def transferred_row_counts(monkeypatch):
    """Record the number of rows in each transfer to the client."""
    counts, read_rows = [], dask_sources.DaskSource.read_rows

    def record_transfer(self, indices, destination=HOST):
        rows = read_rows(self, indices, destination)
        if destination is HOST:
            counts.append(len(rows))
        return rows

    monkeypatch.setattr(dask_sources.DaskSource, "read_rows", record_transfer)
    return counts


def make_samples(rng, n=1300, m=1300):
    x, y = rng.normal(size=(n, 7)).astype(np.float32), rng.normal(0.05, size=(m, 7))
    return (x, y), (da.from_array(x, chunks=(301, 3)), da.from_array(y, chunks=(m, 7)))


@pytest.mark.parametrize(
    "estimate",
    [
        lambda x, y: ux.mmd2(x, y[:777]),
        lambda x, y: ux.mmd2(x, y, kernel="linear", estimator="paired", standardize=True),
        lambda x, y: ux.energy(x[:, 0], y[:, 0], estimator="biased"),
        lambda x, y: ux.ksd2(x, np.negative),
        lambda x, y: ux.dcor2(x, y),
    ],
)
def test_estimate_matches_cpu_backend(estimate, client, rng, transferred_row_counts):
    local, remote = (estimate(*pair) for pair in make_samples(rng))
    assert remote.value == pytest.approx(local.value, rel=1e-12, abs=1e-14)
    assert remote.standard_error == pytest.approx(local.standard_error, rel=1e-10)
    assert remote.confidence_interval().high == pytest.approx(local.confidence_interval().high, rel=1e-9)
    assert max(transferred_row_counts) <= 500
    assert sum(transferred_row_counts) < 700


@pytest.mark.parametrize(
    "test",
    [
        lambda x, y: ux.mmd_test(x, y, kernel=["rbf", "laplacian"], n_resamples=199, rng=1),
        lambda x, y: ux.energy_test(x, y, block_length=9, n_resamples=199, rng=1),
        lambda x, y: ux.ksd_test(x.reshape(2, 650, 7), np.negative, n_resamples=199, rng=1),
        lambda x, y: ux.hsic_test(x, y, method="moments"),
    ],
)
def test_pvalue_matches_cpu_backend(test, client, rng):
    local, remote = (test(*pair) for pair in make_samples(rng))
    assert remote.pvalue == pytest.approx(local.pvalue, rel=1e-9)


def test_other_features_on_threaded_scheduler(rng):
    (x, y), (remote_x, remote_y) = make_samples(rng, 600, 600)
    with dask.config.set(scheduler="threads"):
        local, remote = (
            ux.mmd_test(x, y, by_column=True, rng=1),
            ux.mmd_test(remote_x, y, by_column=True, rng=1),
        )
        np.testing.assert_array_equal(remote.columns.adjusted_pvalues, local.columns.adjusted_pvalues)
        np.testing.assert_allclose(remote.estimate.witness(x[:5]), local.estimate.witness(x[:5]))
        intervals = (result.estimate.confidence_interval(block_length=10) for result in (local, remote))
        assert next(intervals).low == pytest.approx(next(intervals).low)
        assert ux.energy(remote_x[remote_x[:, 0] > 0], y).value == pytest.approx(
            ux.energy(x[x[:, 0] > 0], y).value
        )
        assert ux.dcov_test(remote_x, remote_y).method == "moments"
        with pytest.raises(ValueError, match="shuffle"):
            ux.dcov_test(remote_x, remote_y, method="permutation")
        y[403, 2] = np.nan
        with pytest.raises(ValueError, match=r"^y must have no missing.*row 403"):
            ux.mmd2(remote_x, da.from_array(y, chunks=100))


def test_plugin_result_is_unchanged_by_worker_crash(client, rng, tmp_path):
    class CrashingKernel(kernels.Kernel):
        def encode(self, rows):
            return rows / 2

        def tile(self, a, b):
            if os.getpid() != client_pid and len(list(tmp_path.iterdir())) < 12:
                call_count = len(list(tmp_path.iterdir()))
                (tmp_path / str(call_count)).touch()
                if call_count == 10:
                    os.kill(os.getpid(), signal.SIGKILL)
            return np.cos(a[:, :1] - b[:, 0])

    client_pid, (local, remote) = os.getpid(), make_samples(rng)
    original_pids = set(client.run(os.getpid).values())
    interrupted = ux.mmd2(*remote, kernel=CrashingKernel()).value
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != original_pids
    assert (
        interrupted
        == ux.mmd2(*remote, kernel=CrashingKernel()).value
        == pytest.approx(ux.mmd2(*local, kernel=CrashingKernel()).value, rel=1e-12)
    )


def test_plugin_missing_on_worker_raises_plugin_error(client, rng, monkeypatch):
    module = types.ModuleType("only_on_the_client")
    exec(
        "import ustatx\nclass Local(ustatx.kernels.Kernel):\n    def tile(self, a, b): return a @ b.T",
        vars(module),
    )
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ux.PluginError, match=r"worker cannot load.*only_on_the_client"):
        ux.mmd2(*make_samples(rng)[1], kernel=module.Local())


def test_query_planning_arrays_match_cpu_backend():
    subprocess.run([sys.executable, "-c", QUERY_PLANNING_SCRIPT], check=True, timeout=120)


@pytest.mark.parametrize("has_new_client", [False, True])
def test_result_after_client_is_closed(has_new_client, rng):
    x, y = rng.normal(size=(2, 60, 3))
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **CLUSTER_OPTIONS) as cluster:
        with Client(cluster) as first_client:
            lazy_x = da.from_array(x, chunks=25)
            scattered_x = da.from_delayed(first_client.scatter(x), x.shape, x.dtype)
            lazy, *persisted = (ux.hsic(array, y) for array in (lazy_x, (2 * lazy_x).persist(), scattered_x))
        with Client(cluster) if has_new_client else dask.config.set(scheduler="synchronous"):
            assert lazy.confidence_interval().high == pytest.approx(ux.hsic(x, y).confidence_interval().high)
            for result in persisted:
                for method in result.summary, result.confidence_interval:
                    with pytest.raises(RuntimeError, match=r"persisted Dask array.*while the client is open"):
                        method()


def test_task_graph_size_is_bounded(monkeypatch):
    class GraphBuilt(Exception):
        pass

    def raise_task_count(*results, **_):
        raise GraphBuilt(len(set().union(*(result.dask.keys() for result in results))))

    rows = dask_sources.DaskSource(da.zeros((10**7, 100), chunks=(10**5, 100), dtype=np.float32))
    monkeypatch.setattr(dask_sources.dask, "compute", raise_task_count)
    term = create_metric_node(SQUARED_DISTANCE, rows, np.ones(100))
    context = planner.create_context(ExecutionOptions(), [("x", rows.location)])
    with pytest.raises(GraphBuilt) as error_info:
        planner.execute(operations.Reduce([5 * 10**6] * 2), [term], context)
    assert error_info.value.args[0] < 5000
