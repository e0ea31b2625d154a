"""Sparse rows, against SciPy's distances and against the results on dense copies."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import _native, kernels
from ustatx._engine import planner, tiling
from ustatx._engine.operations import Evaluate
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Region
from ustatx._expression import metrics
from ustatx._expression.binding import BoundProgram
from ustatx._expression.term import create_metric_node
from ustatx._inputs.read import read_sample
from ustatx._inputs.sources.sparse import normalize_sparse_rows


def draw_rows(rng, row_count, column_count=203, shift=0.0):
    """Return sparse values, with a full column of large offset, a frequent column, an empty one and an empty row."""
    rows = rng.normal(shift, size=(row_count, column_count)) * (rng.random((row_count, column_count)) < 0.05)
    rows[:, 1] = rng.exponential(size=row_count) * (rng.random(row_count) < 0.8)
    rows[:, 2] = rows[5] = 0
    rows[:, 0] = 1e6 + rng.normal(size=row_count)
    return rows


@pytest.fixture
def samples(rng):
    return draw_rows(rng, 90), draw_rows(rng, 90, shift=0.5)


@pytest.mark.parametrize("instruction_set", _native.INSTRUCTION_SETS)
@pytest.mark.parametrize("use_float32", [False, True])
@pytest.mark.parametrize(
    "metric", [metrics.SQUARED_DISTANCE, metrics.MANHATTAN, metrics.DOT], ids=lambda m: m.name
)
def test_metric_matches_scipy(metric, use_float32, instruction_set, rng, monkeypatch):
    monkeypatch.setattr(_native, "core", _native.load_core(instruction_set))
    monkeypatch.setattr(tiling, "choose_block_rows", lambda *_: 128)
    x = draw_rows(rng, 271)
    x[[7, 8, 260]] = x[200]
    x[8, 1] += 1e-7
    multipliers, centre = 2.0 ** rng.integers(-2, 2, x.shape[1]), x.mean(0)
    z = (x - centre) * multipliers
    expected = {
        "dot": z @ z.T,
        "manhattan": cdist(x * multipliers, x * multipliers, "cityblock"),
        "squared_distance": cdist(x * multipliers, x * multipliers, "sqeuclidean"),
    }[metric.name]
    rows = read_sample("x", sparse.csr_array(x)).rows
    term = create_metric_node(metric, rows, multipliers, centre=centre if metric is metrics.DOT else None)
    assert BoundProgram([term]).sparse_steps
    context = planner.create_context(ExecutionOptions(use_float32=use_float32), [])
    tolerance = 1e-4 if use_float32 else 1e-12
    indices = np.array([200, 8, 8, 5])
    for region, entries in [
        (Region.from_groups([150, 121]), np.triu(expected)),
        (Region(slice(3, 271), slice(0, 270)), expected[3:, :270]),
        (Region(indices, indices[::-1]), expected[np.ix_(indices, indices[::-1])]),
    ]:
        actual = planner.execute(Evaluate(region), [term], context)
        # With atol=0, duplicate rows must be at a distance of exactly 0.
        np.testing.assert_allclose(actual, entries, rtol=tolerance, atol=tolerance * (metric is metrics.DOT))


def compute_mmd_witness(x, y, **options):
    return ux.mmd2(x, y, **options).witness(x[:7])


def compute_column_pvalues(x, y):
    return ux.mmd_test(x[:, :60], y[:, :60], by_column=True, n_resamples=19, rng=0).columns.pvalues


CALLS = {
    "mmd2": lambda x, y: ux.mmd2(x, y).value,
    "paired": lambda x, y: ux.mmd2(x, y, estimator="paired").value,
    "standardized": lambda x, y: ux.mmd2(x, y, standardize=True).value,
    "laplace": lambda x, y: ux.mmd2(x, y, kernel=kernels.Laplacian()).value,
    "polynomial": lambda x, y: ux.mmd2(x, y, kernel=kernels.Polynomial(), standardize=True).value,
    "linear": lambda x, y: ux.mmd2(x, y, kernel="linear").value,
    "plugin": lambda x, y: ux.mmd2(x, y, kernel=lambda a, b: np.exp(-cdist(a, b, "chebyshev"))).value,
    "incomplete": lambda x, y: ux.mmd2(x, y, algorithm="incomplete", max_pairs=9000, rng=0).value,
    "interval": lambda x, y: ux.energy(x, y).confidence_interval().low,
    "block_interval": lambda x, y: ux.mmd2(x, y).confidence_interval(block_length=5).low,
    "dcor2": lambda x, y: ux.dcor2(x, y).value,
    "ksd2": lambda x, y: ux.ksd2(x[:, 1:], lambda z: -z).value,
    "ksd_test": lambda x, y: ux.ksd_test(x[:, 1:], -y[:, 1:], n_resamples=99, rng=0).pvalue,
    "mmd_test": lambda x, y: ux.mmd_test(x[:45], x[45:], n_resamples=99, rng=0).pvalue,
    "hsic_test": lambda x, y: ux.hsic_test(x, y, n_resamples=99, rng=0).pvalue,
    "by_column": compute_column_pvalues,
    "witness": compute_mmd_witness,
    "standardized_witness": lambda x, y: compute_mmd_witness(x, y, kernel="linear", standardize=True),
    "kernel_call": lambda x, y: kernels.RBF(3.0)(x, y),
    "pickled": lambda x, y: pickle.loads(pickle.dumps(ux.mmd2(x, y))).value,
}


@pytest.mark.parametrize("name", CALLS)
def test_result_matches_dense_copy(name, samples):
    actual = CALLS[name](*map(sparse.csr_array, samples))
    np.testing.assert_allclose(actual, CALLS[name](*samples), rtol=1e-7)


@pytest.mark.parametrize("standardize", [False, True])
def test_low_rank_algorithm_matches_dense_copy(standardize, rng):
    x, y = draw_rows(rng, 2500), draw_rows(rng, 2500, shift=0.5)
    actual, expected = (
        ux.mmd2(*pair, kernel="linear", standardize=standardize)
        for pair in [map(sparse.csr_array, (x, y)), (x, y)]
    )
    assert actual.algorithm == "factored"
    assert actual.value == pytest.approx(expected.value, rel=1e-9)
    assert actual.confidence_interval().low == pytest.approx(expected.confidence_interval().low, rel=1e-8)
    variance = ux.estimate("variance", sparse.csr_array(x))
    assert variance.value == pytest.approx(x.var(0, ddof=1).sum(), rel=1e-10)
    assert variance.standard_error == pytest.approx(ux.estimate("variance", x).standard_error, rel=1e-8)


@pytest.mark.parametrize("kind", ["real", "binary", "unit_norm"])
def test_subsampled_median_matches_dense_copy(kind, rng):
    """Binary and normalized rows have nearly equal keys, whose order depends on the last bit."""
    x = draw_rows(rng, 3000)
    x = {
        "real": x,
        "binary": 1.0 * (x > 0),
        "unit_norm": x[6:, 3:] / np.maximum(np.linalg.norm(x[6:, 3:], axis=1, keepdims=True), 1e-9),
    }[kind]
    actual, expected = (kernels.RBF().fit(rows).bandwidth for rows in (sparse.csr_array(x), x))
    assert actual == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.longdouble])
@pytest.mark.parametrize("container", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format_and_dtype_matches_dense_copy(layout, container, dtype, rng):
    x, y = (rng.poisson(0.05, (2, 12, 80)) * 100).astype(dtype)
    expected = ux.energy(x, y).value
    convert = getattr(sparse, f"{layout}_{container}")
    assert ux.energy(convert(x), convert(y)).value == pytest.approx(expected, rel=1e-10)
    assert ux.energy(x.tolist(), convert(y)).value == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("dtype", [bool, np.float64])
def test_noncanonical_matrix_is_read_but_not_modified(dtype, rng):
    values, indices = rng.integers(3, size=400).astype(dtype), rng.integers(90, size=400, dtype=np.int32)
    x, y = (
        sparse.csr_array((values, indices, np.arange(0, 401, 10)), (40, 90), copy=True),
        draw_rows(rng, 30, 91)[:, 1:],
    )
    result, dense = ux.mmd2(x, y), x.toarray()
    np.testing.assert_array_equal(x.data, values)
    np.testing.assert_array_equal(x.indices, indices)
    x.data[:] = 0
    assert result.confidence_interval().low == pytest.approx(
        ux.mmd2(dense, y).confidence_interval().low, rel=1e-9
    )


@pytest.mark.parametrize("shape", [(60,), (60, 2), (60, 10, 9)])
def test_narrow_and_multidimensional_arrays_match_dense_copy(shape, rng):
    x, y = rng.poisson(0.1, (2, *shape))
    assert ux.mmd2(sparse.coo_array(x), sparse.coo_array(y)).value == pytest.approx(
        ux.mmd2(x, y).value, rel=1e-9
    )


def test_empty_sample_is_not_mistaken_for_its_pair(samples):
    x, y = np.zeros((90, 202)), samples[1][:, 1:]
    actual, expected = (ux.mmd2(rows, y, estimator="paired") for rows in (sparse.csr_array(x), x))
    assert actual.value == pytest.approx(expected.value, rel=1e-9)
    assert actual.standard_error == pytest.approx(expected.standard_error, rel=1e-9)


def test_permutation_test_spans_several_tiles(rng):
    x, y = draw_rows(rng, 700), draw_rows(rng, 650)
    actual, expected = (ux.mmd_test(rows, y, n_resamples=199, rng=0) for rows in (sparse.csr_array(x), x))
    assert actual.pvalue == expected.pvalue


def test_huge_constant_column_does_not_overflow(samples):
    x, y = samples
    x[:, 0] = y[:, 0] = 1e200
    assert ux.mmd2(sparse.csr_array(x), y).value == pytest.approx(ux.mmd2(x[:, 1:], y[:, 1:]).value, rel=1e-9)


def test_sparse_sample_pairs_with_dask_array(samples):
    x, y = samples
    assert ux.hsic(sparse.csr_array(x), da.from_array(y)).value == pytest.approx(
        ux.hsic(x, y).value, rel=1e-9
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_missing_value_raises_as_in_dense_data(value, samples):
    x, y = samples
    y[17, 40] = value
    with pytest.raises(ValueError, match="y must have no missing or infinite values, but row 17"):
        ux.mmd2(sparse.csr_array(x), sparse.csr_array(y))


def test_invalid_sparse_input_is_rejected():
    with pytest.raises(TypeError, match="x must hold real numbers, got dtype complex128"):
        ux.mmd2(sparse.eye_array(3, dtype=complex), np.eye(3))
    with pytest.raises(ValueError, match="x must have at least one row"):
        ux.mmd2(sparse.csr_array((0, 3)), np.eye(3))
    with pytest.raises(ValueError, match="indices must be < 3"):
        ux.mmd2(sparse.csr_array(([1.0, 1.0], [0, 7], [0, 1, 2]), (2, 3)), np.eye(3))


def test_wide_rows_are_not_densified(rng):
    """The dense copies would take 2.4 GB, and the rows for the median 800 MB."""
    x, y = (sparse.random_array((750, 200_000), density=2e-4, format="csr", rng=rng) for _ in range(2))
    tracemalloc.start()
    try:
        ux.mmd2(x, y, workers=1).witness(x)
        ux.hsic_test(x, y, n_resamples=19, rng=0, workers=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_normalized_rows_match_numpy(unit, rng):
    x, multipliers = draw_rows(rng, 40)[:, 1:], rng.uniform(1, 2, 202)
    rows = read_sample("x", sparse.csr_array(unit * x)).rows
    actual, is_zero = normalize_sparse_rows(rows, multipliers).toarray(), ~x.any(1)
    z = x[~is_zero] * multipliers
    np.testing.assert_allclose(actual[~is_zero], z / np.linalg.norm(z, axis=1, keepdims=True), rtol=1e-14)
    np.testing.assert_array_equal(np.isnan(actual).any(1), is_zero)
    np.testing.assert_array_equal(rows.read_all(), unit * x)
