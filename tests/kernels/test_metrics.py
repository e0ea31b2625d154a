"""The `metric` option, against SciPy's distance matrices."""

import collections
import dataclasses
import pickle

import array_api_strict
import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.spatial import distance

import ustatx as ux
from ustatx import kernels, models, testing

POOLED = np.random.default_rng(0).normal(0.5, size=(40, 3)) * [1, 2, 5]
X, Y = POOLED[:25], POOLED[25:]
WORDS = ["stare", "tears", "rate", "treat", "art", "could", "cloud", "mould", "old", "world", "sold"]


def compute_distances(a, b, metric):
    if metric == "cosine":
        return distance.cdist(*(z / np.linalg.norm(z, axis=1, keepdims=True) for z in (a, b)))
    return distance.cdist(a, b, "cityblock" if metric == "manhattan" else metric)


def compute_mmd2(matrix, n):
    xx, yy, m = matrix[:n, :n], matrix[n:, n:], len(matrix) - n
    within = (xx.sum() - xx.trace()) / (n * (n - 1)) + (yy.sum() - yy.trace()) / (m * (m - 1))
    return within - 2 * matrix[:n, n:].mean()


def compute_biased_dcov2(first, second):
    centring = np.eye(len(first)) - 1 / len(first)
    return (centring @ first @ centring * second).mean()


def compute_jaccard(a, b):
    return 1 - len(set(a) & set(b)) / len(set(a) | set(b))


DISTANCES = distance.cdist(POOLED, POOLED)
WORD_DISTANCES = np.array([[compute_jaccard(a, b) for b in WORDS] for a in WORDS])
METRICS = ["euclidean", "manhattan", "cosine", distance.chebyshev]
PROFILES = {kernels.RBF: lambda r: np.exp(-(r**2) / 2), kernels.Laplacian: lambda r: np.exp(-r)}


@pytest.mark.parametrize("exponent", [0.5, 1])
@pytest.mark.parametrize("metric", METRICS)
def test_energy_matches_scipy(metric, exponent):
    matrix = compute_distances(POOLED, POOLED, metric)
    direct = ux.energy(X, Y, metric=metric, exponent=exponent)
    supplied = ux.energy(matrix[:25], matrix[25:], metric="precomputed", exponent=exponent)
    assert [direct.value, supplied.value] == pytest.approx([compute_mmd2(-(matrix**exponent), 25)] * 2)
    assert direct.confidence_interval().high == pytest.approx(supplied.confidence_interval().high)
    points = POOLED[:3] + 1
    cross = compute_distances(points, POOLED, metric)
    expected = (cross[:, 25:] ** exponent).mean(1) - (cross[:, :25] ** exponent).mean(1)
    np.testing.assert_allclose([direct.witness(points), supplied.witness(cross)], [expected] * 2)


@pytest.mark.parametrize("kernel_type", PROFILES)
@pytest.mark.parametrize("metric", METRICS)
def test_radial_kernel_matches_scipy(metric, kernel_type):
    matrix = compute_distances(POOLED, POOLED, metric)
    median = np.median(matrix[np.triu_indices(40, 1)])
    expected = compute_mmd2(PROFILES[kernel_type](matrix / median), 25)
    for option, rows in [(metric, POOLED), ("precomputed", matrix)]:
        result = ux.mmd2(rows[:25], rows[25:], kernel=kernel_type(metric=option))
        assert (result.value, result.kernel.bandwidth) == pytest.approx((expected, median))
    testing.check_kernel(kernel_type(metric=metric), POOLED[:12])


@pytest.mark.parametrize("metric", METRICS)
def test_each_variable_has_its_own_metric(metric):
    other = np.cos(POOLED)
    first, second = compute_distances(POOLED, POOLED, metric), compute_distances(other, other, "manhattan")
    expected = compute_biased_dcov2(first, second)
    actual = ux.dcov2(POOLED, second, metric=(metric, "precomputed"), estimator="biased")
    assert actual.value == pytest.approx(expected)
    norm = np.sqrt(compute_biased_dcov2(first, first) * compute_biased_dcov2(second, second))
    actual = ux.dcor2(POOLED, other, metric=(metric, "manhattan"), estimator="biased")
    assert actual.value == pytest.approx(expected / norm)
    direct = ux.dcov_test(POOLED, other, metric=(metric, "manhattan"), rng=0)
    supplied = ux.dcov_test(first, second, metric="precomputed", rng=0)
    np.testing.assert_allclose(direct.null_distribution, supplied.null_distribution, atol=1e-12)


@pytest.mark.parametrize("convert", [pd.DataFrame, array_api_strict.asarray, dask.array.from_array])
def test_metrics_are_independent_of_the_container(convert):
    for metric, rows in [("cosine", POOLED), ("precomputed", DISTANCES), (distance.chebyshev, POOLED)]:
        kernel = kernels.RBF(metric=metric)
        actual = ux.mmd2(convert(rows[:25]), convert(rows[25:]), kernel=kernel)
        assert actual.value == pytest.approx(ux.mmd2(rows[:25], rows[25:], kernel=kernel).value)


def test_cosine_ignores_row_norms():
    scaled = POOLED * np.geomspace(1e-250, 1e250, 40)[:, None]
    expected = ux.energy(X, Y, metric="cosine").value
    assert ux.energy(scaled[:25], scaled[25:], metric="cosine").value == pytest.approx(expected)


def test_cosine_counts_parallel_rows_as_tied(rng):
    rows = POOLED[(np.arange(60) % 10 == 0).astype(int)] * rng.uniform(1, 9, (60, 1))
    expected = compute_distances(POOLED[:1], POOLED[1:2], "cosine").item()
    assert kernels.RBF(metric="cosine").fit(rows).bandwidth == pytest.approx(expected)
    assert ux.energy_test(rows[1:10], rows[11:20], metric="cosine").pvalue == 1


def test_cosine_error_names_the_zero_row():
    with pytest.raises(ValueError, match=r"metric='cosine'.* row 3 of y"):
        ux.energy(X, Y * (np.arange(15) != 3)[:, None], metric="cosine")


def test_distances_are_refused_as_a_gram_matrix():
    values = np.array([0, 1, 2, 3, 50, 51, 52, 53])
    matrix = abs(values[:, None] - values)
    with pytest.raises(ValueError, match="metric='precomputed'"):
        ux.mmd_test(matrix[:4], matrix[4:], kernel="precomputed")
    assert ux.energy_test(matrix[:4], matrix[4:], metric="precomputed").pvalue == 2 / 70
    assert ux.mmd_test(matrix[:4], matrix[4:], kernel=kernels.RBF(metric="precomputed")).pvalue == 2 / 70
    assert ux.mmd_test(-matrix[:4], -matrix[4:], kernel="precomputed").pvalue == 2 / 70


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (DISTANCES[:, :30], {}, "square"),
        (np.triu(DISTANCES), {}, "symmetric"),
        (np.exp(-DISTANCES), {}, "zero diagonal"),
        (-DISTANCES, {}, "non-negative"),
        (DISTANCES, {"standardize": True}, "standardize=False"),
        (DISTANCES, {"by_column": True}, "by_column=False"),
    ],
)
def test_invalid_distance_matrix_is_refused(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        ux.energy_test(matrix[:25], matrix[25:], metric="precomputed", **options)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_precomputed_distances_allow_extreme_units(unit):
    actual = ux.energy(unit * DISTANCES[:25], unit * DISTANCES[25:], metric="precomputed")
    assert actual.standard_error / unit == pytest.approx(ux.energy(X, Y).standard_error)


def test_subsampled_median_is_independent_of_row_order(rng):
    rows = rng.normal(size=(1100, 3))
    first, second = (
        kernels.RBF(metric="precomputed").fit(distance.cdist(z, z)).bandwidth for z in (rows, rows[::-1])
    )
    assert first == second == pytest.approx(np.median(distance.pdist(rows)), rel=0.02)


@pytest.mark.parametrize(
    "convert",
    [
        *(list, np.array, pd.Series, pl.Series, pa.array),
        lambda words: [*map(set, words)],
        lambda words: [*map(collections.Counter, words)],
        lambda words: [[*map(ord, word)] for word in words],
    ],
)
def test_objects_are_compared_by_a_function(convert):
    def compute_distance(a, b):
        return compute_jaccard(*(item if isinstance(item, str) else [*item] for item in (a, b)))

    result = ux.energy(convert(WORDS[:5]), convert(WORDS[5:]), metric=compute_distance)
    assert result.value == pytest.approx(compute_mmd2(-WORD_DISTANCES, 5))
    expected = WORD_DISTANCES[:2, 5:].mean(1) - WORD_DISTANCES[:2, :5].mean(1)
    np.testing.assert_allclose(result.witness(convert(WORDS[:2])), expected)


def test_objects_work_in_kernels_and_tests():
    kernel, lengths = kernels.Laplacian(2.0, metric=compute_jaccard), [*map(len, WORDS)]
    np.testing.assert_allclose(kernel(WORDS), np.exp(-WORD_DISTANCES / 2))
    for method in "permutation", "moments":
        direct, supplied = (
            ux.hsic_test(rows, lengths, kernel_x=kernels.RBF(metric=metric) + 1, method=method, rng=0).pvalue
            for rows, metric in [(WORDS, compute_jaccard), (WORD_DISTANCES, "precomputed")]
        )
        assert direct == pytest.approx(supplied)
    with pytest.raises(TypeError, match="give every kernel metric=function"):
        ux.mmd_test(WORDS[:5], WORDS[5:], kernel=[kernel, "rbf"])
    with pytest.raises(ValueError, match="missing or infinite values, but row 1"):
        ux.energy(["a", None], WORDS, metric=compute_jaccard)


def test_function_is_called_once_for_each_pair():
    calls = collections.Counter()

    def count_call(a, b):
        calls[a[0], b[0]] += 1
        return abs(a - b)

    result = ux.mmd_test(X[:, 0], Y[:, 0], kernel=kernels.bandwidth_grid(kernels.RBF(metric=count_call)))
    result.estimate.confidence_interval()
    assert calls.total() == 40 * 39 // 2 + 5 * 5  # the second term is the check for symmetry


class Graph:
    """NumPy converts it to its node labels, as it does a NetworkX graph."""

    def __len__(self):
        return 3

    def __getitem__(self, node):
        return range(3)[node]


@pytest.mark.parametrize(
    "rows", [[Graph()] * 4, [{"a": 1}] * 4, [{1}] * 4, [object()] * 4, [[1], [1, 2]] * 2]
)
def test_objects_are_refused_without_a_function(rows):
    for call in ux.energy, ux.mmd2, ux.dcov2:
        with pytest.raises((TypeError, ValueError), match="metric="):
            call(rows, rows)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("cityblock", "one of"),
        (lambda a, b: np.exp(-abs(a - b).sum()), "a row and itself"),
        (lambda a, b: np.maximum(a - b, 0).sum(), "symmetric"),
        (lambda a, b: -abs(a - b).sum(), "non-negative"),
        (lambda a, b: abs(a - b), "one finite"),
    ],
)
def test_invalid_metric_is_refused(metric, message):
    with pytest.raises(ValueError, match=f"metric must .*{message}"):
        ux.energy(X, Y, metric=metric)


@pytest.mark.parametrize("metric", METRICS[1:])
def test_ksd_refuses_other_metrics(metric):
    for kernel in kernels.IMQ(1.0, metric=metric), kernels.RBF(metric=metric) * kernels.IMQ():
        with pytest.raises((TypeError, ValueError), match="metric='euclidean'"):
            ux.ksd2(X, -X, kernel=kernel)


def test_positive_definiteness_depends_on_the_metric():
    assert [kernels.RBF(metric=metric).positive_definite for metric in METRICS] == [True, False, True, False]
    assert [kernels.Laplacian(metric=metric).positive_definite for metric in METRICS] == [True] * 3 + [False]


def test_model_uses_closed_forms_only_for_the_euclidean_metric():
    model = models.GaussianMeanShift(2, 1.0)
    cosine, euclidean = (model.population("mmd", kernel=kernels.RBF(1, metric=m)) for m in METRICS[2::-2])
    assert cosine.mean != pytest.approx(euclidean.mean, rel=0.05)


class ManhattanCauchy(kernels.RadialKernel):
    metric = "manhattan"

    def __post_init__(self):
        """A plugin need not call the parent's method."""

    def profile(self, t):
        return 1 / (1 + t)


@dataclasses.dataclass(frozen=True, slots=True)
class SlottedCauchy(kernels.RadialKernel):
    metric = "manhattan"
    profile = ManhattanCauchy.profile


@pytest.mark.parametrize("kernel_type", [ManhattanCauchy, SlottedCauchy])
def test_class_attribute_sets_the_default_metric(kernel_type):
    assert (kernel_type().metric, repr(kernel_type(2.0))) == (
        "manhattan",
        f"{kernel_type.__name__}(bandwidth=2.0)",
    )
    np.testing.assert_allclose(kernel_type(2.0)(X), 1 / (1 + compute_distances(X, X, "manhattan") / 2))
    np.testing.assert_allclose(kernel_type(2.0, metric="euclidean")(POOLED), 1 / (1 + DISTANCES / 2))


def test_metric_is_part_of_the_kernel():
    kernel = kernels.RBF(2.0, metric="cosine")
    assert repr(kernel) == "RBF(bandwidth=2.0, metric='cosine')"
    assert pickle.loads(pickle.dumps(kernel)) == kernel != kernels.RBF(2.0)
    assert (kernels.RBF.metric, kernels.Laplacian.metric) == ("euclidean", "manhattan")
