"""Limit distributions and power."""

import math

import numpy as np
import oracles
import pytest
from scipy import stats

import ustatx as ux
from ustatx.kernels import RBF
from ustatx.limits import Spectrum
from ustatx.models import GaussianMeanShift


def compute_kolmogorov_distance(draws, distribution):
    """Approximate the Kolmogorov distance at 99 quantiles."""
    levels = np.arange(1, 100) / 100
    return abs(distribution.cdf(np.quantile(draws, levels)) - levels).max()


def test_limits_match_their_definitions(rng):
    tau, b, n = np.array([3.0, -1.0, 1e-4]), np.array([0.5, 0.2, 0.3]), 12
    sigma_cond, sigma_full = math.sqrt(b @ b), math.sqrt(tau @ tau + 2 * b @ b)
    population = ux.Population(2, sigma_cond, sigma_full, spectrum=Spectrum.of(tau, b))
    features = rng.normal(size=(100_000, n, 3))
    totals = features.sum(1)
    quadratic = (totals**2 - (features**2).sum(1)) @ tau / (n * (n - 1))
    assert compute_kolmogorov_distance(2 + 2 * totals @ b / n + quadratic, population.limit(n)) < 0.006
    assert population.limit(n).var() == pytest.approx(4 * b @ b / n + 2 * tau @ tau / (n * (n - 1)))

    scale, x = 1 / math.sqrt(n * (n - 1)), np.linspace(1.5, 3, 7)
    assert (
        compute_kolmogorov_distance(
            2 + scale * (features[:, 0] ** 2 - 1) @ tau, population.limit(n, "degenerate")
        )
        < 0.006
    )
    variance = 2 * (sigma_full * scale) ** 2
    references = {
        "gaussian": stats.norm(2, 2 * sigma_cond / math.sqrt(n)),
        "gamma": stats.gamma(4 / variance, scale=variance / 2),
        "chi2": stats.chi2(1, 2 - sigma_full * scale, sigma_full * scale),
    }
    for kind, reference in references.items():
        np.testing.assert_allclose(population.limit(n, kind).cdf(x), reference.cdf(x), rtol=1e-9)


@pytest.mark.parametrize(
    ("statistic", "n", "d", "gamma", "regime"),
    [
        ("ksd", 50, 2000, 2000, "degenerate"),
        ("mmd", 50, 200, 200, "intermediate"),
        ("mmd", 200, 2, 2, "gaussian"),
    ],
)
@pytest.mark.slow
def test_general_limit_matches_simulation_in_every_regime(statistic, n, d, gamma, regime, rng):
    model, kernel = GaussianMeanShift(d, 2.0), RBF(gamma**0.5)
    population, draws = (
        model.population(statistic, kernel=kernel),
        model.simulate(statistic, n, 3000, kernel=kernel, rng=rng),
    )
    assert population.regime(n) == regime
    assert compute_kolmogorov_distance(draws, population.limit(n)) < 0.035
    assert (compute_kolmogorov_distance(draws, population.limit(n, "gaussian")) < 0.035) == (
        regime == "gaussian"
    )


@pytest.mark.parametrize(("statistic", "d", "shift"), [("mmd", 2, 0.5), ("ksd", 300, 1.0)])
@pytest.mark.slow
def test_power_matches_simulation(statistic, d, shift, rng):
    model, kernel = GaussianMeanShift(d, shift), RBF(d**0.5)
    threshold = np.quantile(
        GaussianMeanShift(d, 0).simulate(statistic, 50, 3000, kernel=kernel, rng=rng), 0.95
    )
    simulated = np.mean(model.simulate(statistic, 50, 2000, kernel=kernel, rng=rng) > threshold)
    population = model.population(statistic, kernel=kernel)
    assert (population.power(50), population.power(50, threshold=threshold)) == pytest.approx(
        [simulated] * 2, abs=0.05
    )
    size = population.sample_size(power=0.9)
    assert population.power(int(size) - 1) < 0.9 <= population.power(size)
    assert size.low == size.value == size.high


@pytest.mark.parametrize("n", [100, 1500, 4500])
def test_estimated_spectrum_of_linear_mmd(n, rng):
    # Linear MMD has the eigenvalues of twice the covariance, and b_k = sqrt(tau_k) mu_k.
    stds, shift = np.array([3, 2, 1, 0.1]), np.array([1, 2, 0, 0])
    x, y = rng.normal(size=(2, n, 4)) * stds
    for estimator in ("unbiased", "paired"):
        spectrum = ux.mmd2(x + shift, y, kernel="linear", estimator=estimator).population.spectrum
        leading = np.sort(spectrum.eigenvalues)[::-1][:3]
        np.testing.assert_allclose(leading, [18, 8, 2], rtol=4 / n**0.5)
        mean_difference = (x + shift - y).mean(0)[:2]
        np.testing.assert_allclose(
            spectrum.projections[:2], np.sqrt([18, 8]) * mean_difference, rtol=8 / n**0.5
        )


def test_range_finder_matches_dense_solver(rng):
    x = rng.normal(0.3, size=(1200, 3))
    result = ux.ksd2(x, -x, kernel=RBF(1.5))
    exact = np.linalg.eigvalsh(oracles.u_center(oracles.compute_stein_rbf(x, -x, 1.5)))
    expected = exact[::-1][:15] / np.linalg.norm(exact) * result.population.sigma_deg
    np.testing.assert_allclose(result.population.spectrum.eigenvalues[:15], expected, atol=1e-3 * expected[0])


@pytest.mark.parametrize("function", [ux.mmd2, ux.energy, ux.ksd2, ux.hsic, ux.dcor2])
def test_estimated_limit_matches_value_and_standard_error(function, rng):
    x, y = rng.normal(size=(2, 80, 3))
    result = function(x, 0.5 * x + y + 0.5)
    assert (result.limit().mean(), result.limit().std()) == pytest.approx(
        (result.value, result.standard_error)
    )
    draws = result.resample(4000, rng=rng)
    assert (draws.mean(), draws.std()) == pytest.approx(
        (result.value, result.standard_error), abs=0.1 * result.standard_error
    )


@pytest.mark.parametrize("n", [100, 320])
def test_estimated_limit_matches_simulated_quantiles(n, rng):
    def compute_standardized_quantiles(draws):
        return np.quantile(stats.zscore(draws), levels)

    # The null distribution is far from normal. One sample's estimate of it is noisy, so take a median of nine.
    model, levels = GaussianMeanShift(1, 0), [0.05, 0.5, 0.99]
    expected = compute_standardized_quantiles(model.simulate("ksd", 100, 2000, kernel=RBF(2), rng=rng))
    results = [ux.ksd2(model.sample(n, rng=rng), model.score, kernel=RBF(2)) for _ in range(9)]
    limit_quantiles = [
        (result.limit().ppf(levels) - result.value) / result.standard_error for result in results
    ]
    resampled = [compute_standardized_quantiles(result.resample(1000, rng=rng)) for result in results]
    for quantiles in limit_quantiles, resampled:
        np.testing.assert_array_less(abs(np.median(quantiles, axis=0) - expected), [0.25, 0.12, 0.9])


@pytest.mark.slow
def test_pilot_sample_size_interval_covers_exact_size(rng):
    model, kernel = GaussianMeanShift(3, 0.5), RBF(2)
    expected = model.population("mmd", kernel=kernel).sample_size().value
    pilots = [
        ux.mmd2(model.sample(300, rng=rng), model.sample_target(350, rng=rng), kernel=kernel)
        for _ in range(8)
    ]
    sizes = [pilot.population.sample_size() for pilot in pilots]
    assert sum(size.low <= expected <= size.high for size in sizes) >= 7
    assert np.median([size.value for size in sizes]) == pytest.approx(expected, rel=0.35)

    x = rng.normal(size=(50, 3))
    null_size = ux.mmd2(x, x + 0.01).population.sample_size()
    assert null_size.low < null_size.value == null_size.high == math.inf


@pytest.mark.slow
def test_pilot_power_of_independence_test_matches_simulation(rng):
    def simulate_estimate(n, strength):
        x, noise = rng.normal(size=(2, n, 2))
        return ux.dcov2(x, strength * x + noise)

    threshold = np.quantile([simulate_estimate(50, 0).value for _ in range(1000)], 0.95)
    simulated = np.mean([simulate_estimate(50, 0.3).value > threshold for _ in range(500)])
    assert simulate_estimate(4000, 0.3).population.power(50) == pytest.approx(simulated, abs=0.15)


def test_power_curve_from_pilot_and_model(rng):
    x, y = rng.normal(size=(2, 250, 1))
    curve = ux.power_curve("mmd", np.sign(x) + 0.1 * x, y, n=15)
    assert curve.best.bandwidth < 0.5 * oracles.compute_median_distance(y)
    assert curve.power.max() > curve.power[-1] + 0.3
    model = GaussianMeanShift(20, 1.0)
    curve = ux.power_curve("mmd", model, n=50, bandwidths=[1, 8])
    assert curve.power[0] < 0.2 < curve.power[1] == model.population("mmd", kernel=RBF(8)).power(50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda population: population.limit(1), "n must be at least 2"),
        (lambda population: population.limit((5, 6)), "one size"),
        (lambda population: population.limit(9, "normal"), "kind must be"),
        (lambda population: population.power(9, alpha=0.1, threshold=0), "not both"),
        (lambda population: population.power(9), "declares no null"),
        (lambda population: population.sample_size(power=0.01), "power must be"),
        (lambda population: ux.Population(-1, 1, 2).limit(9, "gamma"), "positive mean"),
        (lambda population: ux.Population(1, 1, 2).limit(9), "requires a spectrum"),
        (lambda population: ux.Population(1, 1, 1), "sigma_full"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call(ux.estimate("gini", np.arange(9)).population)


def test_power_interval_includes_alpha_under_null(rng):
    pilots = [ux.mmd2(*rng.normal(size=(2, 60, 5))).population for _ in range(20)]
    assert min(pilot.power(2000) for pilot in pilots) >= 0.045
    assert sum(pilot.power_interval(2000)[0] < 0.06 for pilot in pilots) >= 18


def test_best_bandwidth_is_robust_to_pilot_noise(rng):
    for x, y in rng.normal(size=(4, 2, 60, 100)):
        curve = ux.power_curve("mmd", x + 0.05, y, n=150, bandwidths=[0.9, 1.25, 1.8, 14])
        assert curve.best.bandwidth == 14


def test_spectrum_exceeding_variance_is_rejected():
    with pytest.raises(ValueError, match="norms at most"):
        ux.Population(0, 0.1, 1, spectrum=ux.limits.Spectrum.of([5, 3]))
