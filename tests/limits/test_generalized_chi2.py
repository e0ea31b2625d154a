import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from ustatx.limits import GeneralizedChi2, pearson3


def compute_exponential_sum_logsf(weights, x):
    """With df = 2 and distinct weights, the tail is a finite sum."""
    with mpmath.workdps(600):
        sign = 1 if x >= 0 else -1
        weights = [sign * mpmath.mpf(w) for w in weights]
        terms = (
            mpmath.exp(-abs(x) / (2 * w)) * mpmath.fprod(w / (w - other) for other in weights if other != w)
            for w in weights
            if w > 0
        )
        tail = mpmath.fsum(terms)
        return float(mpmath.log(tail if x >= 0 else 1 - tail))


def compute_noncentral_logsf(x, df, noncentrality):
    """Sum the Poisson mixture of central chi-square tails."""
    with mpmath.workdps(30):
        half = mpmath.mpf(noncentrality) / 2
        terms = (
            half**j / mpmath.factorial(j) * mpmath.gammainc(df / 2 + j, x / 2, regularized=True)
            for j in range(220)
        )
        return float(mpmath.log(mpmath.fsum(terms)) - half)


def test_tail_probabilities_match_reference():
    distribution = GeneralizedChi2([2, 1], df=2)
    np.testing.assert_allclose(distribution.sf([20, 400]), [0.01343049407, 7.440151952e-44], rtol=1e-9)
    assert distribution.logsf(4000) == pytest.approx(-999.3068528, abs=1e-7)
    assert GeneralizedChi2([1, -0.001], noncentrality=[0, 1e4]).sf(-6) == pytest.approx(
        0.04581177716, rel=1e-9
    )
    assert GeneralizedChi2([1, -1 / 999], df=[1, 999]).cdf(-0.5) == pytest.approx(0.5198, abs=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_both_tails_with_mixed_sign_weights(seed):
    rng = np.random.default_rng(seed)
    weight_count = [2, 5, 40][seed % 3]
    weights = np.exp(rng.uniform(-5, 0, weight_count)) * (
        rng.choice([-1, 1], weight_count) if seed % 4 else 1
    )
    distribution = GeneralizedChi2(weights, df=2)
    points = [distribution.mean() + distribution.std() * z for z in (-0.7, -0.1, 0, 1, 4)] + [
        1e-6,
        1380 * weights.max(),
        1380 * weights.min(),
    ]
    for x in points:
        assert distribution.logsf(x) == pytest.approx(compute_exponential_sum_logsf(weights, x), abs=1e-9)
        assert distribution.logcdf(x) == pytest.approx(compute_exponential_sum_logsf(-weights, -x), abs=1e-9)


@pytest.mark.parametrize("df", [0.05, 1, 7.5, 1e3, 1e5])
def test_single_weight_tails_down_to_1e_minus_300(df):
    distribution = GeneralizedChi2([3], df)
    for level in (0.4, 1e-3, 1e-50, 1e-300):
        upper, lower = stats.chi2.isf(level, df), stats.chi2.ppf(level, df)
        assert distribution.logsf(3 * upper) == pytest.approx(
            float(mpmath.log(mpmath.gammainc(df / 2, upper / 2, regularized=True))), abs=1e-9
        )
        if lower > 1e-290:
            expected = mpmath.log(mpmath.gammainc(df / 2, 0, lower / 2, regularized=True))
            assert distribution.logcdf(3 * lower) == pytest.approx(float(expected), abs=1e-9)


@pytest.mark.parametrize("x", [0.5, 12, 1500])
def test_noncentral_tail_matches_poisson_mixture(x):
    distribution = GeneralizedChi2([1, 1], df=[1, 2], noncentrality=[4, 6])
    assert distribution.logsf(x) == pytest.approx(compute_noncentral_logsf(x, 3, 10), abs=1e-9)


@pytest.mark.parametrize("x", [-35, -3, 0, 5, 1300])
def test_normal_term_matches_closed_form(x):
    # An exponential of mean 2 plus a standard normal
    with mpmath.workdps(400):
        sf = mpmath.ncdf(-x) + mpmath.exp(mpmath.mpf(1) / 8 - mpmath.mpf(x) / 2) * mpmath.ncdf(x - 0.5)
        expected = float(mpmath.log(sf)), float(mpmath.log(1 - sf))
    distribution = GeneralizedChi2([1], df=2, sigma=1, loc=7)
    assert (distribution.logsf(x + 7), distribution.logcdf(x + 7)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize(
    ("arguments", "reference"),
    [
        (([], 1, 0, 2, 1), stats.norm(1, 2)),
        (([0.5], 3, 0, 0, 1), stats.gamma(1.5, 1)),
        (([1, 0], 2), stats.expon(0, 2)),
        (([1], 4, 9), stats.ncx2(4, 9)),
        (([1, -1], 2), stats.laplace(0, 2)),
    ],
)
def test_methods_match_scipy(arguments, reference, scale):
    unscaled = GeneralizedChi2(*arguments)
    distribution = GeneralizedChi2(
        scale * unscaled.weights,
        unscaled.df,
        unscaled.noncentrality,
        scale * unscaled.sigma,
        scale * unscaled.loc,
    )
    x, q = np.array([[-np.inf, -4, 0, 0.5], [1, 3, 40, np.nan]]), [-1, 0, 1e-9, 0.3, 0.99, 1, np.nan]
    for method in ("cdf", "sf"):
        np.testing.assert_allclose(
            getattr(distribution, method)(scale * x), getattr(reference, method)(x), rtol=1e-10
        )
    np.testing.assert_allclose(scale * distribution.pdf(scale * x), reference.pdf(x), rtol=1e-10)
    for method in ("ppf", "isf"):
        np.testing.assert_allclose(
            getattr(distribution, method)(q) / scale, getattr(reference, method)(q), rtol=1e-8
        )
    np.testing.assert_allclose(
        [distribution.mean() / scale, distribution.std() / scale, *distribution.stats("sk")],
        [reference.mean(), reference.std(), *reference.stats("sk")],
    )
    np.testing.assert_allclose(
        [unscaled.moment(3), unscaled.var(), *unscaled.support()],
        [reference.moment(3), reference.var(), *reference.support()],
    )
    np.testing.assert_allclose(unscaled.interval(0.9), reference.interval(0.9))
    assert isinstance(distribution.sf(1.0), float)


def test_entropy_matches_scipy():
    assert GeneralizedChi2([1], 6).entropy() == pytest.approx(stats.chi2(6).entropy(), rel=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_methods_are_consistent_for_ill_conditioned_parameters(seed):
    rng = np.random.default_rng(seed)
    weight_count = rng.choice([1, 2, 3, 30, 200])
    weights = np.exp(rng.uniform(-9, 0, weight_count)) * rng.choice([-1, 1], weight_count)
    df, noncentrality = rng.choice([1, 1, 2.5, 999], weight_count), rng.choice([0, 0, 3, 1e4], weight_count)
    distribution = GeneralizedChi2(weights, df, noncentrality, sigma=rng.choice([0, 1e-4, 1]))
    for level in (0.3, 1e-4, 1e-100):
        assert distribution.logsf(distribution.isf(level)) == pytest.approx(math.log(level), abs=1e-9)
        assert distribution.logcdf(distribution.ppf(level)) == pytest.approx(math.log(level), abs=1e-9)
    low, high = distribution.ppf([0.6, 0.7])
    assert integrate.quad(distribution.pdf, low, high, points=[0])[0] == pytest.approx(0.1, rel=1e-6)
    draws = distribution.rvs(4000, rng=rng)
    assert np.mean(draws < low) == pytest.approx(0.6, abs=0.035)


def test_zero_weight_gives_point_mass():
    distribution = GeneralizedChi2([0], loc=2)
    assert (distribution.cdf([1, 2, 3]).tolist(), distribution.ppf(0.3), distribution.rvs()) == (
        [0, 1, 1],
        2,
        2,
    )


@pytest.mark.parametrize("skewness", [-1.5, 0, 1e-3, 3])
def test_pearson3_matches_scipy(skewness):
    np.testing.assert_allclose(
        pearson3(1, 2, skewness).sf([-1, 1, 3]), stats.pearson3(skewness, 1, 2).sf([-1, 1, 3]), rtol=1e-8
    )


@pytest.mark.parametrize(
    "options",
    [
        {"weights": [np.nan]},
        {"weights": [[1]]},
        {"df": 0},
        {"df": [1, 2]},
        {"noncentrality": -1},
        {"sigma": -1},
    ],
)
def test_invalid_parameters_are_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        GeneralizedChi2(**{"weights": [1], **options})
