import itertools
import math
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import ustatx as ux
from ustatx import tails

NORMAL, LAPLACE = (2, math.sqrt(8 / 3), 1), (1, 2, 2)  # alpha, K and the variance
WEIBULL = 0.5, 4, 24


def test_importing_ustatx_does_not_import_tails():
    check = "import sys, ustatx; sys.exit('ustatx.tails' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_empirical_norms_match_reference(scale):
    x = scale * np.array([1, -2, 3])
    assert [tails.psi_norm(x, a).value / scale for a in (0.5, 1, 2)] == pytest.approx(
        [4.102998, 3.042071, 2.786041], rel=1e-6
    )
    assert tails.psi_norm(np.column_stack([0 * x, x, x / 2]), 1).value / scale == pytest.approx(
        3.042071, rel=1e-6
    )
    assert tails.gbo_norm(x, 0.5, 1).value / scale == pytest.approx(1.543032, rel=1e-6)
    assert tails.psi_norm([0, 0], 1).value == tails.gbo_norm([0, 0], 1, 1).value == 0


@pytest.mark.parametrize(
    ("family", "distribution", "alpha", "shape"),
    [
        ("normal", stats.halfnorm(0, 3), 2, None),
        ("normal", stats.halfnorm(0, 3), 1, None),
        ("laplace", stats.expon(0, 3), 1, None),
        ("exponential", stats.expon(0, 3), 0.5, None),
        ("weibull", stats.weibull_min(0.5, 0, 3), 0.5, None),
        ("weibull", stats.weibull_min(1.5, 0, 3), 1, 1.5),
    ],
)
def test_exact_norms_satisfy_their_definitions(family, distribution, alpha, shape):
    def compute_expectation(log_function):
        return integrate.quad(
            lambda x: math.exp(log_function(x) + distribution.logpdf(x)), 0, np.inf, limit=200
        )[0]

    norm = tails.psi_norm_exact(family, 3, alpha, shape=shape).value
    assert compute_expectation(lambda x: (x / norm) ** alpha) == pytest.approx(2, rel=1e-6)
    assert distribution.moment(4) ** 0.25 <= tails.moment_bound(4, alpha, norm).value
    norm = tails.gbo_norm_exact(family, 3, alpha, 0.7, shape=shape).value

    def solve_level(x):
        return optimize.brentq(lambda u: u**0.5 + 0.7 * u ** (1 / alpha) - x / norm, 0, 1 + (x / norm) ** 2)

    if family in ("laplace", "exponential") and alpha == 1:  # the expectation diverges for any smaller norm
        assert (norm, compute_expectation(solve_level) < 2) == (pytest.approx(3 / 0.7), True)
    else:
        assert compute_expectation(solve_level) == pytest.approx(2, rel=1e-5)
    assert distribution.sf(tails.gbo_radius(norm, alpha, 0.7, q=10).value) <= 0.005


@pytest.mark.parametrize("weight", [0.1, 1e-3, 1e-9])
def test_gbo_norm_with_small_tail_weight(weight):
    assert tails.gbo_norm_exact("laplace", 1, 1, weight).value == pytest.approx(1 / weight)
    assert tails.gbo_norm_exact("weibull", 1, 0.5, weight).value >= 1 / weight
    norm = tails.gbo_norm_exact("laplace", 1, 0.5, weight).value
    peak = 1 / (3 * norm * weight)  # near it, u - c (sqrt(u) + L u^2) increases again to about 0
    u = np.linspace(0, 6 * peak + 50, 4_000_001) if weight > 1e-4 else peak * np.linspace(0.99, 1.01, 100_001)
    assert np.trapezoid(np.exp(u - norm * (np.sqrt(u) + weight * u * u)), u) == pytest.approx(1, rel=5e-3)


def test_deviation_of_bounded_summand(rng):
    population = ux.estimate("kendall", *rng.normal(size=(2, 200))).population
    assert 1.96 * population.standard_deviation(200) < tails.deviation(population, 200).value < 1


def test_norm_identities():
    assert (
        tails.psi_norm_exact("laplace", 1, 2).value
        == tails.gbo_norm_exact("laplace", 1, 1, 0).value
        == math.inf
    )
    assert tails.psi_norm_exact("bounded", 3, 2).value == pytest.approx(tails.psi_norm([3, -3], 2).value)
    assert [part.value for part in tails.product_norm(2, 3, 1, 5)] == pytest.approx([2 / 3, 15])
    assert tails.joint_norm(4, 0.5, 3).value == 24


def test_tail_order_matches_reference(rng):
    draws = [rng.normal(size=(21, 10**4)), rng.laplace(size=(21, 10**4)), rng.weibull(0.5, (21, 10**4))]
    assert [np.median([tails.tail_order(x).value for x in samples]) for samples in draws] == pytest.approx(
        [1.56, 0.99, 0.5], abs=0.05
    )


@pytest.mark.parametrize(
    ("parameters", "level", "radius", "theorem", "constant"),
    [
        (NORMAL, 0.95, 0.089274, 17.8524, 17.73174),
        (LAPLACE, 0.95, 0.132700, 17.4256, 24.51884),
        (WEIBULL, 0.999, 1.42360, 105283, 6535.232),
    ],
)
def test_mean_radius_matches_reference(parameters, level, radius, theorem, constant):
    chernoff = tails.mean_radius(1000, *parameters[:2], var=parameters[2], mu=0, confidence_level=level)
    paper = tails.mean_radius(1000, *parameters[:2], confidence_level=level, method="paper")
    assert (chernoff.value, chernoff.kind) == (pytest.approx(radius, rel=1e-3), "certified")
    assert (paper.value, paper.terms["C(alpha)"]) == (
        pytest.approx(theorem, rel=1e-5),
        pytest.approx(constant, rel=1e-6),
    )


def test_u_statistic_and_covariance_radii_match_reference():
    assert tails.mean_radius(1000, 1, 8 / 3, var=2, mu=1, degree=2).value == pytest.approx(0.209774, rel=1e-3)
    assert tails.cov_radius(200, 20, *NORMAL[:2], var_prod=2, s2=1).value == pytest.approx(0.76227, rel=1e-3)
    assert tails.cov_radius(200, 20, *LAPLACE[:2], var_prod=20, s2=2).value == pytest.approx(6.6129, rel=1e-3)
    assert (
        1
        < tails.mean_radius(1000, *NORMAL[:2], var=1, mu=0).value / stats.norm.isf(0.025, 0, 1000**-0.5)
        < 1.5
    )


@pytest.mark.parametrize(
    ("n", "p", "alpha"), list(itertools.product([2, 30, 2000], [0.001, 0.05, 0.5], [0.5, 2]))
)
def test_mean_radius_covers_exact_bernoulli_tails(n, p, alpha):
    counts = np.arange(n + 1)
    for degree, values in {1: counts / n, 2: counts * (counts - 1) / (n * (n - 1))}.items():
        mean = p**degree
        norm = math.log(1 + 1 / mean) ** (-1 / alpha)
        radius = tails.mean_radius(n, alpha, norm, var=mean * (1 - mean), mu=mean, degree=degree).value
        assert stats.binom.pmf(counts, n, p)[abs(values - mean) > radius].sum() <= 0.05


def test_kernel_average_and_rip_radii_exceed_simulated_quantiles(rng):
    x, y = rng.uniform(-1, 1, (500, 2000)), rng.laplace(size=(500, 2000))
    errors = abs((y * (abs(x) < 0.1) / 2 / 0.1).mean(1))  # the box kernel
    radius = tails.kernel_average_radius(
        2000, 1, 2, bandwidth=0.1, p=1, second_moment=1, kernel_max=0.5, kernel_roughness=0.5
    )
    assert 1 < radius.value / np.quantile(errors, 0.95) < 4
    norms = [tails.sparse_opnorm(z.T @ z / 500 - np.eye(8), 3).value for z in rng.normal(size=(100, 500, 8))]
    radius = tails.rip_radius(
        500, 8, 3, *NORMAL[:2], var_prod=2, s2=1, sparse_K=NORMAL[1], sparse_var=2, sparse_s2=1
    )
    assert 1 < radius.value / np.quantile(norms, 0.95) < 6
    assert math.isfinite(tails.rip_radius(10**6, 10**6, 2000, 1, 1).terms["net"])


def test_kind_propagates_through_arguments(rng):
    estimated, exact = tails.psi_norm(rng.normal(size=99), 2), tails.psi_norm_exact("normal", 1, 2)
    for compute_bound in (
        lambda K, **options: tails.mean_radius(99, 2, K, **options),
        lambda K, **options: tails.cov_radius(99, 5, 2, K, **options),
        lambda K, **options: tails.rip_radius(99, 5, 2, 2, K, **options),
        lambda K, **options: tails.lasso_bound(
            np.eye(5), tails.lasso_radius(99, 5, 2, K, 1, 2, **options), 1
        ),
        lambda K, **options: tails.threshold_cov(np.eye(5), tails.cov_radius(99, 5, 2, K, **options)),
    ):
        assert [
            compute_bound(exact).kind,
            compute_bound(estimated).kind,
            compute_bound(1.6, estimated=True).kind,
        ] == [
            "certified",
            "estimated",
            "estimated",
        ]
    assert tails.lasso_bound(np.eye(5), 0.1, 1).kind == "estimated"
    with pytest.raises(TypeError, match="unknown constant"):
        tails.mean_radius(99, 2, tails.rates.means(99, 2, 1, 1))


# Computed with mpmath at 40 digits from the theorems of Kuchibhotla and Chakrabortty, with unknown constants of 1.
@pytest.mark.parametrize(
    ("name", "arguments", "options", "gaussian", "tail"),
    [
        ("gbo_sum", (100, *WEIBULL), {}, 652.3876388, 1134.556653),  # Theorem 3.2
        ("means", (100, *WEIBULL), {"q": 10}, 7.896733546, 31.57266358),  # Theorem 3.4
        ("means", (100, 2, 4, 24), {"q": 10}, 7.896733546, 0.488221187),
        ("kernel_average", (100, 0.5, 1, 6), {"bandwidth": 0.5, "p": 2}, 5.939696962, 10.10598009),  # (3.4)
        ("covariance", (100, 10, 1, 2, 24), {}, 9.457103224, 64.94620856),  # Theorem 4.1
        ("rip", (100, 9, 2, 1, 3, 24), {}, 24.89500077, 1754.253647),  # Theorem 4.3
        ("restricted_eigenvalue", (100, 9, 2, 1, 3, 24), {}, 32.45610999, 5067.919154),  # Theorem 4.4
        ("restricted_eigenvalue", (100, 9, 2, 1, 3, 24), {"joint": True}, 32.45610999, 2533.959577),
        ("lasso", (100, 10, 1, 2, 2, 24), {"noise_alpha": 1}, 25.49277577, 428.6470139),  # Theorem 4.5
        ("lasso", (81, 10, 0.5, 2, 3, 24), {"noise_moments": 4}, 27.88992875, 257.9751167),  # Theorem 4.6
    ],
)
def test_rates_match_reference(name, arguments, options, gaussian, tail):
    rate = getattr(tails.rates, name)(*arguments, **options)
    assert rate.terms == pytest.approx({"gaussian": gaussian, "tail": tail}, rel=1e-9)
    assert (rate.value, rate.kind) == (pytest.approx(gaussian + tail, rel=1e-9), "rate")


def test_process_rate_matches_reference():
    # Appendix B of the same paper, evaluated by hand.
    assert tails.rates.process(4, 0.5, 1, 9, 2).terms == {"mean": 1, "gaussian": 6, "tail": 32}


@pytest.mark.parametrize(("residual", "expected"), [(0, 0.3374827819), (0.01, 0.3410183158)])
def test_lasso_bound_matches_reference(residual, expected):
    # Computed with mpmath from the Lasso's basic inequality, for a Gram matrix with minimum eigenvalue 4.
    bound = tails.lasso_bound(3**0.5 * np.diag([2, 3, 4]), 0.5, 2, residual=residual)
    assert (bound.value, bound.gamma) == pytest.approx((expected, 4), rel=1e-9)


def test_bootstrap_on_orthogonal_columns(rng):
    # The multiplier sums are then independent normals, whose maximum has a known distribution.
    z = rng.normal(size=(900, 700))
    z = np.linalg.qr(z - z.mean(0))[0] * 30 + 1.7e9
    results = [tails.simultaneous_ci(z, n_resamples=4000, rng=1, workers=workers) for workers in (1, 3)]
    assert (
        results[0].value
        == results[1].value
        == pytest.approx(stats.norm.isf((1 - 0.95 ** (1 / 700)) / 2) / 30, rel=0.01)
    )
    np.testing.assert_allclose(results[0].high - results[0].low, 2 * results[0].value, rtol=1e-4)
    scales = 10.0 ** rng.integers(-200, 200, 700)
    scaled = tails.simultaneous_ci((z - 1.7e9) * scales, n_resamples=4000, studentize=True, rng=1)
    np.testing.assert_allclose(scaled.high / scales, results[0].value, rtol=1e-4)


@pytest.mark.parametrize("n", [12, 30_000])
def test_bootstrap_on_correlated_columns(n, rng):
    z = rng.exponential(size=(n, 3)) @ np.array([[1, 0.9, 0], [0, 0.5, -0.4], [0, 0, 1]])
    value = tails.simultaneous_ci(z, n_resamples=100_000, rng=1).value
    distribution = stats.multivariate_normal(cov=np.cov(z.T, bias=True) / n, seed=0)
    assert distribution.cdf(np.full(3, value), lower_limit=np.full(3, -value)) == pytest.approx(
        0.95, abs=0.003
    )
    # A duplicated column does not change the maximum, though it makes the covariance singular.
    assert tails.simultaneous_ci(np.c_[z, z, 0 * z], n_resamples=100_000, rng=1).value == pytest.approx(
        value, rel=0.015
    )
    for scale in 1e-200, 1, 1e200:
        transformed = (z[:, ::-1] * [1, -1, 1] + 1e5) * scale
        assert tails.simultaneous_ci(transformed, n_resamples=100_000, rng=1).value / scale == pytest.approx(
            value, rel=1e-5
        )


@pytest.mark.parametrize("shift", [0, 0.7])
@pytest.mark.slow
def test_simultaneous_coverage_of_estimates(shift, rng):
    true_value, runs = 2 * (1 - math.exp(-(shift**2) / 6)) / 3**0.5, []
    for x, y in rng.normal(size=(120, 2, 10, 60)):
        estimates = [ux.mmd2(a + shift, b, kernel=ux.kernels.RBF(1)) for a, b in zip(x, y, strict=True)]
        result = tails.simultaneous_ci(estimates, n_resamples=300, rng=rng)
        runs.append((result.low, result.high))
    low, high = np.swapaxes(runs, 0, 1)
    assert ((low <= true_value) & (true_value <= high)).all(1).mean() >= 0.91
    # Check the width too: for ten independent estimates, Sidak's correction is exact.
    sidak = [estimate.confidence_interval(0.95**0.1) for estimate in estimates]
    assert np.mean(high[-1] - low[-1]) == pytest.approx(
        np.mean([interval.high - interval.low for interval in sidak]), rel=0.25
    )


def test_threshold_cov_recovers_support_in_bounded_memory(rng):
    x = rng.laplace(size=(300, 300))
    x[:, 7] += 2 * x[:, 3]
    tracemalloc.start()
    result = tails.threshold_cov(x + 1e6, n_resamples=99, rng=rng, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = np.cov(x.T, bias=True)
    expected *= (abs(expected) > result.value) | np.eye(300, dtype=bool)
    np.testing.assert_allclose(result.covariance, expected, atol=1e-8)
    assert np.argwhere(np.triu(result.covariance, 1)).tolist() == [[3, 7]]
    assert peak < 300**3 * 8 / 10


def test_sparse_opnorm_brackets_exact_value(rng):
    toeplitz = 0.5 ** abs(np.subtract.outer(range(6), range(6))) - np.eye(6)
    exact, bracket = tails.sparse_opnorm(toeplitz, 3), tails.sparse_opnorm(toeplitz, 3, max_subsets=0)
    assert (exact.lower, exact.upper, bracket.lower, bracket.upper) == pytest.approx(
        (0.843070, 0.843070, 0.843070, 1), rel=1e-6
    )
    ratios = []
    for x in rng.normal(size=(15, 200, 20)):
        errors = x.T @ x / 200 - np.eye(20)
        exact_norm, bracket = (
            tails.sparse_opnorm(errors, 4).value,
            tails.sparse_opnorm(errors, 4, max_subsets=0),
        )
        ratios.append([bracket.lower / exact_norm, bracket.upper / exact_norm])
    lower, upper = np.transpose(ratios)
    assert 0.95 <= np.median(lower) <= lower.max() <= 1 + 1e-12 < upper.min() <= np.median(upper) <= 1.5
    assert exact_norm == pytest.approx(
        max(np.linalg.norm(errors[np.ix_(s, s)], 2) for s in itertools.combinations(range(20), 4))
    )
    for k in (1, 10, 398):  # k = 398 has few subsets, but enumerating them would take hours
        bracket = tails.sparse_opnorm(np.ones((400, 400)), k)
        assert (bracket.lower, bracket.upper) == pytest.approx((k, k))


def test_restricted_eigenvalue_of_singular_matrices(rng):
    x = rng.normal(size=(10, 30))
    assert tails.restricted_eigenvalue(x.T @ x / 10, 1, 4, Sigma=np.eye(30)).vacuous
    singular = np.eye(400) - 1 / 400  # null only along a dense vector
    gamma = tails.restricted_eigenvalue(singular, 4, 3, Sigma=np.eye(400)).value
    assert gamma == pytest.approx(1 - 36 / 400)  # attained by 36 equal entries


def test_lasso_recovers_support_within_error_bound(rng):
    x, beta = rng.normal(size=(500, 50)), np.r_[np.ones(3), np.zeros(47)]
    noise = rng.laplace(size=500) / 2**0.5
    fit = tails.fit_lasso(x, x @ beta + noise, rng=1)
    bound = tails.lasso_bound(x, fit.penalty, 3, residual=fit.residual)
    assert fit.penalty.value == pytest.approx(tails.lasso_penalty(x, noise, rng=1).value, rel=0.1)
    assert (fit.residual < 1e-6, bound.kind, np.flatnonzero(fit.coef).tolist()) == (
        True,
        "estimated",
        [0, 1, 2],
    )
    assert bound.gamma == pytest.approx(np.linalg.svd(x, compute_uv=False)[-1] ** 2 / 500)
    assert 1 < bound.value / np.linalg.norm(fit.coef - beta) < 6
    assert np.mean((x @ (fit.coef - beta)) ** 2) < 3 * bound.prediction_factor
    assert fit.penalty.value < tails.lasso_radius(500, 50, *NORMAL[:2], 1, 2**0.5, var=1).value


def test_deviation_of_unbounded_summands(rng):
    def simulate_estimate():
        return ux.energy(rng.laplace(1, size=(300, 2)), rng.laplace(size=(500, 2)))

    values, population = (
        np.array([simulate_estimate().value for _ in range(200)]),
        simulate_estimate().population,
    )
    for options in ({}, {"alpha": 1}):
        bound = tails.deviation(population, (300, 500), **options)
        assert (bound.kind, 1 < bound.value / np.quantile(abs(values - values.mean()), 0.95) < 8) == (
            "estimated",
            True,
        )
    # The variance of normal data: u = (x - x')^2 / 2 is chi-square with one degree of freedom.
    known = ux.Population(1, 0.5**0.5, 2**0.5)
    bound = tails.deviation(known, 1000, alpha=1, K=8 / 3)
    assert (bound.value, bound.kind) == (pytest.approx(0.209774, rel=1e-3), "certified")
    model = ux.models.GaussianMeanShift(3, 1.0).population("ksd", kernel=ux.kernels.RBF(2))
    assert 2 < tails.deviation(model, 500).value / model.standard_deviation(500) < 12
    assert tails.deviation(ux.energy(np.ones(9), np.ones(9)).population, 9).vacuous


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tails.psi_norm([1, np.inf], 1), "x must have no missing"),
        (lambda: tails.psi_norm([1], 0), "alpha"),
        (lambda: tails.psi_norm_exact("cauchy", 1, 1), "family"),
        (lambda: tails.tail_order(np.ones(99)), "not all equal"),
        (lambda: tails.tail_order(np.arange(9)), "at least 3"),
        (lambda: tails.mean_radius(9, 1, -1), "K must"),
        (lambda: tails.mean_radius(1, 1, 1, degree=2), "n must be at least 2"),
        (lambda: tails.mean_radius(9, 1, 1, confidence_level=1), "confidence_level"),
        (lambda: tails.simultaneous_ci(np.eye(3), n_resamples=18), "at least 19"),
        (lambda: tails.simultaneous_ci([ux.estimate("gini", range(n)) for n in (5, 6)]), "same rows"),
        (lambda: tails.sparse_opnorm(np.triu(np.ones((3, 3))), 2), "symmetric"),
        (
            lambda: tails.lasso_bound(np.eye(3), tails.lasso_radius(9, 3, 1, 1, 1, 1), 1, c=2),
            "at most the penalty's",
        ),
        (lambda: tails.lasso_bound(np.eye(3), 1.0, 1, residual=0.5), "too large"),
        (lambda: tails.deviation(ux.Population(0, 1, 2), 9), "pass alpha and K"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
