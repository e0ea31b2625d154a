import math

import mpmath
import numpy as np
import pytest
from scipy import stats

import ustatx as ux
from ustatx.kernels import RBF
from ustatx.models import GaussianMeanShift


def build_population(statistic, d, gamma, m):
    return GaussianMeanShift(d, math.sqrt(m)).population(statistic, kernel=RBF(math.sqrt(gamma)))


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (("ksd", 2, 2, 4), (2, 1.404444444444, 6.851851851852, 2.208776127887)),
        (("ksd", 2000, 2000, 4), (1.472253217155, 0.5425586038156, 273.5181085756, 22.45275900224)),
        (("mmd", 27, 16, 4), (0.04288686902165, 9.093324907798e-4, 0.01653390685658, 4.264090258939)),
        (
            ("mmd", 1000, 1e8, 1e-4),
            (9.999899800501e-13, 1.9999599204e-20, 3.999920240795e-13, 4472.136178608),
        ),
        (("mmd", 5000, 1, 4), (0, 0, 0, 2.614065789228e255)),
    ],
)
def test_rbf_moments_match_reference(setting, expected):
    population = build_population(*setting)
    assert (
        population.mean,
        population.sigma_cond**2,
        population.sigma_full**2,
        population.rho,
    ) == pytest.approx(expected, rel=1e-10, abs=0)
    assert population.kind == "certified"


@pytest.mark.parametrize("d", [1, 1000, 10**6])
@pytest.mark.parametrize(("gamma", "m"), [(0.25, 4), (2**20, 2**-40), (2**60, 9)])
def test_mmd_moments_match_mpmath(d, gamma, m):
    # From Gaussian integrals of the kernel, of its square, and of two kernels that share a point.
    with mpmath.workdps(150):
        g = mpmath.mpf(gamma)

        def integrate_kernel(g, offset):
            return (g / (g + 2)) ** (mpmath.mpf(d) / 2) * mpmath.exp(-(offset**2) * m / (2 * (g + 2)))

        def integrate_kernel_product(first, second):
            exponent = ((g + 2) * (first**2 + second**2) - 2 * first * second) * m / (2 * (g + 1) * (g + 3))
            return (g * g / ((g + 1) * (g + 3))) ** (mpmath.mpf(d) / 2) * mpmath.exp(-exponent)

        mean = 2 * (integrate_kernel(g, 0) - integrate_kernel(g, 1))
        conditional = 2 * (
            integrate_kernel_product(0, 0)
            - 2 * integrate_kernel_product(0, 1)
            + integrate_kernel_product(1, 1)
            - (mean / 2) ** 2
        )
        full = (
            2
            * (
                integrate_kernel(g / 2, 0)
                + integrate_kernel(g / 2, 1)
                + integrate_kernel(g, 0) ** 2
                + integrate_kernel(g, 1) ** 2
            )
            - 8 * integrate_kernel_product(0, 1)
            - mean**2
        )
        expected = [float(mpmath.log(value)) for value in (mean, mpmath.sqrt(conditional), mpmath.sqrt(full))]
    population = build_population("mmd", d, gamma, m)
    assert [population.log_mean, population.log_sigma_cond, population.log_sigma_full] == pytest.approx(
        expected, abs=1e-9, rel=0
    )


@pytest.mark.parametrize("statistic", ["ksd", "mmd"])
@pytest.mark.parametrize(("d", "gamma"), [(1, 1), (2, 0.5), (3, 3), (40, 10), (2000, 2000)])
def test_conditional_moment_matches_simulation(statistic, d, gamma, rng):
    population = build_population(statistic, d, gamma, 4)
    assert population.m_cond(2) == pytest.approx(population.sigma_cond, rel=1e-7)

    def compute_embedding(coordinate, orthogonal_norm2):
        return (gamma / (gamma + 1)) ** (d / 2) * np.exp(
            -(coordinate**2 + orthogonal_norm2) / (2 * (gamma + 1))
        )

    (x, y), (r, s) = rng.normal(size=(2, 10**6)), rng.gamma((d - 1) / 2, 2, (2, 10**6))
    if statistic == "ksd":
        g = compute_embedding(x, r) * 2 * (x + 2 + x / (gamma + 1))
    else:
        g = (
            compute_embedding(x, r)
            - compute_embedding(x + 2, r)
            - compute_embedding(y - 2, s)
            + compute_embedding(y, s)
        )
    assert population.m_cond() == pytest.approx(np.mean(abs(g - population.mean) ** 3) ** (1 / 3), rel=0.02)


def test_linear_mmd_with_any_covariance(rng):
    root, shift = rng.normal(size=(4, 4)), rng.normal(size=4)
    covariance = root @ root.T
    model = GaussianMeanShift(4, shift, covariance)
    population, shift_variance = model.population("mmd", kernel="linear"), shift @ covariance @ shift
    assert (population.mean, population.sigma_cond**2) == pytest.approx((shift @ shift, 2 * shift_variance))
    assert population.sigma_full**2 == pytest.approx(
        4 * np.trace(covariance @ covariance) + 4 * shift_variance
    )
    np.testing.assert_allclose(population.spectrum.eigenvalues, 2 * np.linalg.eigvalsh(covariance)[::-1])
    rows = model.sample(100_000, rng=rng)
    np.testing.assert_allclose(np.cov(rows.T), covariance, atol=0.15)
    np.testing.assert_allclose(model.score(rows[:3]), -np.linalg.solve(covariance, rows[:3].T).T)


def test_pilot_moments_match_closed_form():
    model = GaussianMeanShift(5, 1.5)
    exact, pilot = (
        model.population("mmd", kernel=RBF(2)),
        model.population("mmd", kernel=ux.kernels.Matern(2, np.inf)),
    )
    assert pilot.kind == "estimated"
    assert (pilot.mean, pilot.sigma_cond, pilot.sigma_full) == pytest.approx(
        (exact.mean, exact.sigma_cond, exact.sigma_full), rel=0.08
    )


@pytest.mark.parametrize("statistic", ["ksd", "mmd"])
def test_high_dimensional_simulation_matches_exact_moments(statistic, rng):
    model, kernel = GaussianMeanShift(10**5, 8.0), RBF(300)
    draws, exact = (
        model.simulate(statistic, 10, 1500, kernel=kernel, rng=rng),
        model.population(statistic, kernel=kernel),
    )
    assert draws.std() == pytest.approx(exact.standard_deviation(10), rel=0.07)
    assert stats.ttest_1samp(draws, exact.mean).pvalue > 1e-3


def test_power_and_bounds_work_when_moments_underflow():
    population = build_population("mmd", 5000, 1, 4)
    assert (
        0 < population.power(100) <= 0.05
    )  # the shift only reduces the number of non-negligible kernel values
    assert population.berry_esseen(100).vacuous
    with pytest.raises(ValueError, match="underflow"):
        population.limit(100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 1), "d must"),
        ((2, [1, 2, 3]), "shift"),
        ((2, 1, [1, 2, 3]), "covariance"),
        ((2, 1, [1, -1]), "positive"),
    ],
)
def test_invalid_model_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        GaussianMeanShift(*arguments)


@pytest.mark.parametrize(("statistic", "d", "shift"), [("mmd", 30, 0.1), ("ksd", 10, 0.03)])
def test_pilot_resolves_small_effect(statistic, d, shift):
    exact = GaussianMeanShift(d, shift).population(statistic, kernel=RBF(d**0.5))
    doubled = GaussianMeanShift(d, 2 * shift, 4).population(statistic, kernel=RBF(2 * d**0.5))
    scale = 4 if statistic == "ksd" else 1
    assert doubled.kind == "estimated"
    assert scale * doubled.mean == pytest.approx(exact.mean, rel=0.03)
    assert scale * doubled.sigma_cond == pytest.approx(exact.sigma_cond, rel=0.05)
    assert doubled.sample_size().value == pytest.approx(exact.sample_size().value, rel=0.08)
