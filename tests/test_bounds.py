"""The pinned values were computed with mpmath at 40 digits from the published formulas, without ustatx."""

import functools
import math

import numpy as np
import oracles
import pytest
from scipy import stats

import ustatx as ux
from ustatx import bounds
from ustatx.kernels import RBF
from ustatx.models import GaussianMeanShift

# sigma_deg^2 = 9 - 2 = 7, so V_quad / V_lin = 3.5 / (n - 1).
POPULATION = ux.Population(0.5, 1, 3, m_cond=1.2, m_full=4.5, summand_range=40)


@pytest.mark.parametrize(
    ("n", "smoothing", "chen_shao"),
    [
        (401, 0.2520176318, 0.4393849419),
        (10_001, 0.08038088275, 0.08792820598),
        (10**6 + 1, 0.01637046316, 0.008793032266),
    ],
)
def test_berry_esseen_matches_reference(n, smoothing, chen_shao):
    # Shevtsova's bound for the linear part, with a smoothing inequality or with Chen and Shao's.
    bound = POPULATION.berry_esseen(n)
    assert bound.terms == pytest.approx({"smoothing": smoothing, "Chen-Shao": chen_shao}, rel=1e-9)
    assert (float(bound), bound.kind, bound.vacuous) == (min(bound.terms.values()), "certified", False)
    assert (bound.law.mean(), bound.law.var()) == pytest.approx((0.5, 4 / n))


def test_bound_of_one_is_vacuous():
    for bound in (POPULATION.berry_esseen(5), ux.Population(0, 0, 1).berry_esseen(10**6)):
        assert (bound.value, bound.vacuous) == (1, True)


def test_berry_esseen_with_moment_order_below_three_is_estimated():
    # Linear MMD in one dimension, shift 1: g is normal, and rho = 2.
    bound = GaussianMeanShift(1, 1.0).population("mmd", kernel="linear").berry_esseen(10**8, v=2.5)
    assert bound.value == pytest.approx(0.07557079608, rel=1e-9)  # Huang et al., display (3)
    assert bound.kind == "estimated"


def test_two_sample_berry_esseen_matches_reference():
    # The pinned values use the empirical distributions of x and y, which the estimates match to O(1 / n).
    x, y = np.arange(2000.0) % 4, 3 + (np.arange(500.0) % 5) ** 2
    bound = ux.mmd2(x, y, kernel="linear").berry_esseen()
    assert bound.terms == pytest.approx({"smoothing": 0.1206678751, "Chen-Shao": 0.2118075531}, rel=0.01)
    assert bound.kind == "estimated"
    assert list(ux.hsic(x[:500], x[:500] + y).berry_esseen().terms) == ["smoothing"]


def test_concentration_bounds_match_reference():
    assert bounds.chebyshev(POPULATION, 101, 0.5).value == pytest.approx(
        0.163960396
    )  # from the exact variance
    for function in bounds.hoeffding, bounds.concentration:  # Hoeffding (1963), with 2000 disjoint pairs
        assert function(POPULATION, 4001, 2).value == pytest.approx(9.079985952e-05)
    assert bounds.concentration(POPULATION, 101, 0.5).value == bounds.chebyshev(POPULATION, 101, 0.5).value


def test_hoeffding_for_estimated_population(rng):
    # Hoeffding (1963): 500 disjoint summands in a range of length 4, and 250 in a range of length 2.
    x, y = rng.normal(size=(2, 20))
    fixed = bounds.hoeffding(ux.mmd2(x, y, kernel=RBF(1)).population, (1001, 5000), 0.4)
    assert (fixed.value, fixed.kind) == (pytest.approx(9.079985952e-05), "certified")
    fitted = bounds.hoeffding(ux.hsic(x, y).population, 1000, 0.2)
    assert (fitted.value, fitted.kind) == (pytest.approx(0.013475894), "estimated")
    with pytest.raises(ValueError, match="bounded"):
        bounds.hoeffding(ux.energy(x, y).population, 100, 1)


def test_rates_match_reference():
    expected = {  # Huang et al.: Theorem 2, Proposition 9, Corollary 8 and Proposition 6
        bounds.general_rate: [0.8895976672],
        bounds.degenerate_rate: [0.3981071706, 1.618644583, 2.496752061],
        bounds.concentration_rate: [0.09900990099],
        functools.partial(bounds.anti_concentration_rate, epsilon=0.01): [0.317015388, 0.8895976672],
    }
    for function, terms in expected.items():
        rate = function(POPULATION, 101)
        assert (list(rate.terms.values()), rate.kind) == (pytest.approx(terms), "rate")
        with pytest.raises(TypeError, match="unknown constant"):
            float(rate)
    assert bounds.moment_ratios(POPULATION) == (1.2, 1.5)


def test_estimated_full_moment_ratio_matches_oracle(rng):
    x = rng.exponential(size=(200, 2))
    values = oracles.get_off_diagonal(oracles.make_negative_distance()(x, x))
    expected = np.mean(abs(values - values.mean()) ** 3) ** (1 / 3) / values.std()
    assert bounds.moment_ratios(ux.estimate("gini", x).population)[1] == pytest.approx(expected)
    x, y = rng.normal(size=(2, 700, 3))
    paired, pooled = (
        bounds.moment_ratios(ux.mmd2(x + 1, y, estimator=estimator).population)
        for estimator in ("paired", "unbiased")
    )
    assert pooled[1] == pytest.approx(paired[1], rel=0.03)


@pytest.mark.parametrize(("n", "shift"), [(30, 1.0), (2000, 3.0)])
def test_bounds_exceed_simulated_values(n, shift, rng):
    # Paired linear MMD in one dimension is mean^2 - variance / n of the differences, so it can be sampled directly.
    population = GaussianMeanShift(1, shift).population("mmd", kernel="linear")
    draws = rng.normal(shift, math.sqrt(2 / n), 200_000) ** 2 - 2 * rng.chisquare(n - 1, 200_000) / (
        n * (n - 1)
    )
    bound, epsilon = population.berry_esseen(n), 2 * draws.std()
    assert stats.kstest(draws, stats.norm(bound.law.mean(), bound.law.std()).cdf).statistic < bound.value
    assert bound.value < (0.2 if n > 100 else 1)
    assert (
        np.mean(abs(draws - shift**2) > epsilon) < bounds.concentration(population, n, epsilon).value < 0.26
    )


def test_two_sample_bound_exceeds_simulated_distance(rng):
    def simulate_estimate():
        return ux.mmd2(rng.normal(size=400), rng.normal(2, size=250), kernel=RBF(1))

    draws, bound = [simulate_estimate().value for _ in range(600)], simulate_estimate().berry_esseen()
    assert stats.kstest(draws, stats.norm(np.mean(draws), bound.law.std()).cdf).statistic < bound.value < 0.35
