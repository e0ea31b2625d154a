"""The Hamming metric, against NumPy."""

import array_api_strict
import dask
import dask.array as da
import numpy as np
import pytest

from ustatx._engine import planner
from ustatx._engine.algorithms.structure import Decomposition, UnsupportedError
from ustatx._engine.operations import Reduce
from ustatx._engine.options import ExecutionOptions
from ustatx._expression import metrics
from ustatx._expression.term import create_metric_node
from ustatx._inputs.sources.base import ArraySource
from ustatx._inputs.sources.dask import DaskSource
from ustatx._inputs.sources.device import DeviceLocation

DEVICE = DeviceLocation(array_api_strict, array_api_strict.Device("device1"))
SOURCES = {
    "cpu": ArraySource,
    "array_api": lambda codes: DEVICE.create_source([codes]),
    "dask": lambda codes: DaskSource(da.from_array(codes, chunks=50)),
}


def count_differences(codes, multipliers):
    return ((codes[:, None] != codes) & (multipliers != 0)).sum(-1)


@pytest.mark.parametrize("backend", SOURCES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("column_count", [1, 5, 300])
def test_hamming_distance_is_exact(backend, dtype, column_count, rng):
    codes = rng.choice([0, 1, 2, 2**24 - 2, 2**24 - 1], size=(131, column_count)).astype(dtype)
    multipliers = np.resize([1, 0, 2.0**-40, 8], column_count)
    rows = SOURCES[backend](codes)
    context = planner.create_context(
        ExecutionOptions(use_float32=dtype is np.float32), [("x", rows.location)]
    )
    term = create_metric_node(metrics.HAMMING, rows, multipliers)
    with dask.config.set(scheduler="synchronous"):
        matrix = planner.evaluate_matrix(term, slice(3, 131), slice(0, 130), context)
    np.testing.assert_array_equal(matrix, count_differences(codes, multipliers)[3:, :130])


@pytest.mark.parametrize(
    "formula", [lambda h, d: h + d, lambda h, d: np.exp(-h - d), lambda h, d: h * np.exp(-d)]
)
def test_subquadratic_algorithms_decline_hamming_distance(formula, rng):
    codes, x = rng.integers(4, size=(2000, 2)).astype(float), rng.normal(size=(2000, 1))
    term = formula(
        create_metric_node(metrics.HAMMING, ArraySource(codes), np.ones(2)),
        create_metric_node(metrics.SQUARED_DISTANCE, ArraySource(x), np.ones(1)),
    )
    with pytest.raises(UnsupportedError):
        Decomposition(term, {}, cost_limit=1e12)
    (sums,) = planner.execute(Reduce([2000]), [term], planner.create_context(ExecutionOptions(), []))
    matrix = formula(count_differences(codes, np.ones(2)), (x - x.T) ** 2)
    assert sums.totals.item() == pytest.approx(matrix.sum() - matrix.trace(), rel=1e-11)
