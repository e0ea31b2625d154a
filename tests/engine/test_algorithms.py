"""The subquadratic algorithms, compared with the pairwise sum, which other tests compare with dense oracles."""

import tracemalloc
from fractions import Fraction

import numpy as np
import oracles
import pytest
from scipy import stats

import ustatx as ux
from ustatx._engine import deferred_sums
from ustatx._engine.algorithms import base as algorithms
from ustatx.kernels import RBF

DISTRIBUTIONS = {
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "heavy": lambda rng, shape: rng.standard_t(1.5, shape),
    "clustered": lambda rng, shape: rng.normal(size=shape) + 12 * rng.integers(3, size=(shape[0], 1)),
    "offset": lambda rng, shape: rng.normal(1.7e9, size=shape),
    "tied": lambda rng, shape: 0.1 * rng.poisson(2, shape),
    "outlier": lambda rng, shape: rng.normal(size=shape) + 1e7 * (np.arange(shape[0]) == 5)[:, None],
}


def assert_same_resamples(test, x, y, algorithm, tolerance):
    exact, actual = (test(x, y, algorithm=name, n_resamples=49, rng=1) for name in ("pairwise", algorithm))
    assert actual.pvalue == exact.pvalue
    np.testing.assert_allclose(
        actual.null_distribution, exact.null_distribution, atol=tolerance * exact.null_distribution.std()
    )


@pytest.fixture
def force_subquadratic_algorithms(monkeypatch):
    """Select a subquadratic algorithm wherever one applies, regardless of its cost."""
    monkeypatch.setattr(algorithms, "SETUP_COST", -1e9)


def get_inference_values(result):
    interval = result.confidence_interval()
    return result.standard_error, result.sigma_full, interval.low, interval.high, result.limit().isf(0.1)


def iterate_estimators(x, y):
    score = np.tanh(np.median(x, 0) - x)
    for estimator in ("unbiased", "biased"):
        yield lambda estimator=estimator, **options: ux.mmd2(x, y[50:], estimator=estimator, **options)
        yield lambda estimator=estimator, **options: ux.ksd2(
            x, score, kernel="rbf", estimator=estimator, **options
        )
        yield lambda estimator=estimator, **options: ux.hsic(
            x, x[:, 0] + y[:, 0], estimator=estimator, **options
        )
    yield lambda **options: ux.mmd2(x, y, estimator="paired", **options)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-12])
def test_cantor_error_is_within_error_bound(distribution, d, tol, rng):
    x, y = DISTRIBUTIONS[distribution](rng, (500, d)), 0.2 + DISTRIBUTIONS[distribution](rng, (500, d))
    for estimate in iterate_estimators(x, y):
        exact, expanded = estimate(algorithm="pairwise"), estimate(algorithm="cantor", tol=tol)
        assert (exact.algorithm, exact.error_bound, expanded.algorithm) == ("exact", 0, "cantor")
        assert abs(expanded.value - exact.value) <= expanded.error_bound + 2e-14
        assert 0 < expanded.error_bound < tol * max(1, 2 * exact.sigma_full)


@pytest.mark.parametrize("distribution", ["uniform", "heavy"])
def test_cantor_inference_matches_pairwise(distribution, rng, each_instruction_set):
    x, y = DISTRIBUTIONS[distribution](rng, (900, 2)), 0.2 + DISTRIBUTIONS[distribution](rng, (900, 2))
    for estimate in list(iterate_estimators(x, y))[:3]:
        exact, expanded = estimate(algorithm="pairwise"), estimate(algorithm="cantor")
        assert get_inference_values(expanded) == pytest.approx(get_inference_values(exact), rel=1e-5)
        assert estimate(algorithm="cantor", workers=3).value == estimate(algorithm="cantor", workers=1).value


@pytest.mark.parametrize(
    "test",
    [ux.mmd_test, ux.hsic_test, lambda x, y, **options: ux.ksd_test(x, np.tanh(-x), kernel="rbf", **options)],
)
@pytest.mark.parametrize("distribution", ["heavy", "tied"])
def test_cantor_hypothesis_test_matches_pairwise(test, distribution, rng):
    x, y = DISTRIBUTIONS[distribution](rng, (700, 1)), DISTRIBUTIONS[distribution](rng, (700, 1))
    assert_same_resamples(test, x, y, "cantor", tolerance=1e-5)


@pytest.mark.parametrize("bandwidth", [1e2, 1e4, 1e7])
def test_cantor_is_accurate_for_large_bandwidth(bandwidth, rng):
    x, y = rng.normal(size=(2, 600, 3))
    exact, expanded = (
        ux.mmd2(x, y + 0.3, kernel=RBF(bandwidth), algorithm=name) for name in ("pairwise", "cantor")
    )
    assert (expanded.value, expanded.standard_error) == pytest.approx(
        (exact.value, exact.standard_error), rel=1e-9, abs=0
    )


def test_cantor_supports_sums_and_products_of_kernels(rng):
    x, y = rng.normal(size=(2, 400, 2))
    kernel, oracle = (
        2 * RBF(1) + RBF(3) * ux.kernels.Linear(),
        lambda a, b: 2 * oracles.make_rbf(1)(a, b) + oracles.make_rbf(3)(a, b) * (a @ b.T),
    )
    assert ux.mmd2(x, y + 1, kernel=kernel, algorithm="cantor").value == pytest.approx(
        oracles.compute_mmd2(x, y + 1, oracle), rel=1e-10
    )


@pytest.mark.parametrize(
    ("d", "kernel", "message"),
    [
        (30, "rbf", "features"),
        (500, "rbf", "at most 40 columns, got 500"),
        (2, RBF(1e-3), "slower than the exact"),
        (2, "imq", "RBF kernel"),
    ],
)
def test_cantor_rejects_unsupported_problems(d, kernel, message, rng):
    x, y = rng.normal(size=(2, 3000, d))
    with pytest.raises(ValueError, match=message):
        ux.mmd2(x, y, kernel=kernel, algorithm="cantor")
    assert ux.mmd2(x, y, kernel=kernel).algorithm == "exact"


@pytest.mark.slow
def test_cantor_on_one_million_rows(rng):
    model, kernel = ux.models.GaussianMeanShift(2, 0.1), RBF(1.5)
    x, y, population = (
        model.sample(10**6, rng=rng),
        model.sample_target(10**6, rng=rng),
        model.population("mmd", kernel=kernel),
    )
    tracemalloc.start()
    result = ux.mmd2(x, y, kernel=kernel, workers=2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.algorithm, peak_bytes < x.nbytes) == ("cantor", True)
    assert abs(result.value - population.mean) < 4 * result.standard_error
    assert result.sigma_full == pytest.approx(population.sigma_full, rel=0.01)
    x[0] = 1
    with pytest.raises(RuntimeError, match="edited"):
        result.confidence_interval()


def test_higher_moments_are_subsampled(rng, monkeypatch):
    x = rng.normal(0.5, size=(3000, 2))
    exact = ux.bounds.moment_ratios(ux.ksd2(x, -x, kernel="rbf", algorithm="pairwise").population)
    monkeypatch.setattr(deferred_sums, "_MAX_UNSAMPLED_COST", 0)
    sampled = ux.bounds.moment_ratios(ux.ksd2(x, -x, kernel="rbf", algorithm="cantor").population)
    assert sampled == pytest.approx(exact, rel=0.02)
    assert sampled[1] != exact[1]


SORTABLE_ESTIMATORS = {
    "energy": lambda x, y, **options: ux.energy(x, y[40:], **options),
    "gini": lambda x, y, **options: ux.estimate("gini", x, **options),
    "dcov": lambda x, y, **options: ux.dcov2(x, y, **options),
    "dcor": lambda x, y, **options: ux.dcor2(x, y, **options),
    "kendall": lambda x, y, **options: ux.estimate("kendall", x, y, **options),
}


@pytest.mark.parametrize("name", SORTABLE_ESTIMATORS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_sorting_matches_pairwise(name, distribution, rng, force_subquadratic_algorithms):
    x, noise = DISTRIBUTIONS[distribution](rng, (601, 1)), DISTRIBUTIONS[distribution](rng, (601, 1))
    y = np.where(rng.random((601, 1)) < 0.3, x, noise)
    for estimator in ("biased", "unbiased"):
        exact, actual = (
            SORTABLE_ESTIMATORS[name](x, y, algorithm=algorithm, estimator=estimator)
            for algorithm in ("pairwise", "auto")
        )
        assert (actual.algorithm, actual.error_bound) == ("sorted", 0)
        assert actual.value == pytest.approx(exact.value, rel=1e-7 if distribution == "outlier" else 1e-10)
    assert get_inference_values(actual) == pytest.approx(get_inference_values(exact), rel=1e-5)


@pytest.mark.parametrize("test", [ux.energy_test, ux.dcov_test])
@pytest.mark.parametrize("distribution", ["heavy", "tied"])
def test_sorting_hypothesis_test_matches_pairwise(
    test, distribution, rng, force_subquadratic_algorithms, each_instruction_set
):
    x, y = DISTRIBUTIONS[distribution](rng, (200, 1)), DISTRIBUTIONS[distribution](rng, (200, 1))
    assert_same_resamples(test, x, y, "auto", tolerance=1e-9)


def test_sorting_matches_scipy_and_closed_forms(rng):
    n = 200_000
    x, y = rng.normal(size=(2, n))
    assert ux.energy(x, 2 * y, estimator="biased").value == pytest.approx(
        stats.energy_distance(x, 2 * y) ** 2, rel=1e-10
    )
    assert ux.estimate("kendall", x, x + y).value == pytest.approx(
        stats.kendalltau(x, x + y).statistic, rel=1e-12
    )
    assert ux.estimate("gini", np.arange(n)).value == pytest.approx(float(Fraction(n + 1, 3)), rel=1e-14)
    assert ux.dcov2(np.arange(n) / n, np.arange(n) / n, estimator="biased").value == pytest.approx(
        2 / 45, rel=1e-8
    )


@pytest.mark.parametrize("function", [ux.mmd2, ux.hsic, ux.ksd2])
def test_incomplete_with_all_pairs_equals_complete(function, rng):
    x, y = rng.normal(size=(2, 300, 3))
    complete, incomplete = function(x, x + y), function(x, x + y, algorithm="incomplete", max_pairs=10**6)
    assert (incomplete.value, incomplete.standard_error) == pytest.approx(
        (complete.value, complete.standard_error)
    )


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.slow
def test_incomplete_interval_accounts_for_omitted_pairs(shift, rng):
    model, kernel, results = ux.models.GaussianMeanShift(30, shift), RBF(5), []
    for _ in range(250):
        x, y = model.sample(1000, rng=rng), model.sample_target(1000, rng=rng)
        results.append(ux.mmd2(x, y, kernel=kernel, algorithm="incomplete", max_pairs=200_000, rng=rng))
    population = model.population("mmd", kernel=kernel)
    assert 0.91 <= np.mean([population.mean in result.confidence_interval() for result in results]) <= 0.99
    empirical_std = np.std([result.value for result in results])
    assert np.mean([result.standard_error for result in results]) == pytest.approx(empirical_std, rel=0.15)
    assert empirical_std > (1.15 if shift else 2.5) * population.standard_deviation(1000)
    assert results[0].sigma_full == pytest.approx(population.sigma_full, rel=0.05)
    assert results[0].limit().std() == pytest.approx(results[0].standard_error)
    assert "incomplete" in results[0].summary()


@pytest.mark.parametrize("max_pairs", [30, 5000, 10**5, 10**6])
def test_incomplete_respects_max_pairs(max_pairs, rng):
    visited_pairs = set()

    def summand(a, b):
        visited_pairs.update(np.unique((np.minimum(a, b.T) * 3000 + np.maximum(a, b.T))[a != b.T]).tolist())
        return a @ b.T

    ux.estimate(summand, np.arange(3000), algorithm="incomplete", max_pairs=max_pairs, rng=rng)
    assert max_pairs / 2 <= len(visited_pairs) <= max_pairs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_pairs": 99}, "'incomplete' and max_pairs go together"),
        ({"algorithm": "incomplete"}, "'incomplete' and max_pairs go together"),
        (
            {"algorithm": "incomplete", "max_pairs": 3},
            "max_pairs must be at least 28 for these samples, got 3",
        ),
        ({"tol": 0}, r"tol must be in \(0, 1\), got 0"),
        ({"algorithm": "fast"}, "algorithm must be one of 'auto', .*'incomplete', got 'fast'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        ux.mmd2(np.arange(50), np.arange(50), **options)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("d", [1, 70])
def test_low_rank_matches_pairwise(distribution, d, force_subquadratic_algorithms, rng):
    x, y = DISTRIBUTIONS[distribution](rng, (90, d)), DISTRIBUTIONS[distribution](rng, (130, d)) + 0.1
    for call in [
        lambda **options: ux.mmd2(x, y, kernel="linear", **options),
        lambda **options: ux.mmd2(x, y[:90], kernel="linear", estimator="paired", **options),
        lambda **options: ux.mmd2(x, y, kernel="linear", estimator="biased", **options),
        lambda **options: ux.estimate("variance", y, **options),
    ]:
        actual, exact = call(), call(algorithm="pairwise")
        assert (
            actual.algorithm == ("exact" if distribution == "outlier" else "factored")
            or distribution == "heavy"
        )
        assert actual.value == pytest.approx(exact.value, rel=1e-9)
        assert get_inference_values(actual) == pytest.approx(get_inference_values(exact), rel=1e-6)
    assert actual.value == pytest.approx((y - y[0]).var(0, ddof=1).sum(), rel=1e-12)
    assert_same_resamples(
        lambda *z, **options: ux.mmd_test(*z, kernel="linear", **options), x, y, "auto", 1e-8
    )


def test_incomplete_allocates_unused_pairs_to_larger_sample(rng):
    x, y = rng.normal(size=50), rng.normal(size=20_000)
    incomplete = ux.mmd2(x, y, kernel=RBF(1), algorithm="incomplete", max_pairs=10**6, rng=0)
    subsampled = ux.mmd2(x, y[:1300], kernel=RBF(1))
    assert incomplete._analysis.form.variance.quadratic < 1.2 * subsampled._analysis.form.variance.quadratic


def test_incomplete_population_is_unbiased_by_omitted_rows(rng):
    x = rng.normal(1, size=(20_000, 2))
    actual = ux.ksd2(x, -x, kernel=RBF(2), algorithm="incomplete", max_pairs=3 * 10**5, rng=0).population
    exact = ux.models.GaussianMeanShift(2, [1, 1]).population("ksd", kernel=RBF(2))
    assert actual.m_cond() == pytest.approx(exact.m_cond(), rel=0.1)
    assert actual.berry_esseen(10_000).value == pytest.approx(exact.berry_esseen(10_000).value, rel=0.15)
    assert actual.sample_size().high < 1.5 * exact.sample_size().value
