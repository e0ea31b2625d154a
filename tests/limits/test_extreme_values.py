"""Cases at the edge of float64, or of a function's domain, whose exact results are known."""

import math

import numpy as np
import oracles
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import ustatx as ux
from ustatx import bounds, cantor, kernels, models, plots, scores, tails, testing

X, Y = np.random.default_rng(0).normal(size=(2, 12, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: testing.check_kernel("rbf", X[:1]), "rows in x must be at least 8"),
        (lambda: testing.check_statistic("hsic", X[:1], Y[:1]), "at least 4 rows"),
        (lambda: ux.energy_test(1e-300 * X, 1e-300 * Y, exponent=1.5), "underflow"),
        (lambda: ux.mmd_test(1e-200 * X, 1e-200 * Y, kernel="linear"), "underflow"),
        (lambda: ux.dcor2(1e-300 * X, X, exponent=1.5), "underflow"),
        (lambda: ux.ksd2(0 * X, Y, kernel=kernels.RBF(1e-150)), "bandwidths"),
        (
            lambda: ux.ksd2(1e270 * X, 1e270 * Y, standardize=True),
            "standardized score is outside the range of float64",
        ),
        (lambda: ux.mmd2([10**400, 0], [1, 2]), "x is outside the range of float64"),
        (lambda: kernels.Linear()(1e160 * X), "too large"),
        (lambda: scores.Gaussian(0, 1e-200 * np.eye(2))(1e160 * X), "score is outside the range of float64"),
        (lambda: tails.cov_radius(100, 2, 1, 1e160), "radius is outside the range of float64"),
        (lambda: tails.joint_norm(K=1e270, p=10**18, alpha=0.05), "float64"),
        (lambda: tails.rates.kernel_average(n=10, bandwidth=1e-100, p=2, alpha=1, K=1, var=1e300), "float64"),
        (lambda: tails.lasso_radius(n=9, p=2, alpha=1, K=1e200, noise_alpha=1, noise_K=1e200), "float64"),
        (lambda: tails.product_norm(1, 1e-200, 1, 1e-200), "float64"),
        (lambda: plots.limit_laws(ux.energy(0 * X, 0 * Y), ax=Figure().subplots()), "no spread"),
    ],
)
def test_input_without_representable_result_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_estimate_is_rejected_as_population():
    with pytest.raises(TypeError, match=r"estimate's \.population"):
        bounds.chebyshev(ux.mmd2(X, Y), 10, 0.1)


@pytest.mark.parametrize("exponent", [2**19, 2**19 + 0.5, 999])
def test_rational_quadratic_with_large_exponent(exponent):
    kernel = kernels.RationalQuadratic(1, exponent)
    np.testing.assert_allclose(kernel(X, Y), oracles.compute_gram(kernel, X, Y).astype(float), rtol=1e-8)


def test_plugin_profile_with_large_exponent():
    class LargeExponentKernel(kernels.RadialKernel):
        def profile(self, t):
            return (1 + t / 2**41) ** -(2**40)

    np.testing.assert_allclose(LargeExponentKernel(1)(X, Y), oracles.make_rbf(1)(X, Y), rtol=1e-3)


def test_kernel_sum_of_maximum_length():
    result = ux.mmd2(X, Y, kernel=sum(kernels.RBF(1 + k) for k in range(200)))
    assert result.value == pytest.approx(
        sum(oracles.compute_mmd2(X, Y, oracles.make_rbf(1 + k)) for k in range(200))
    )


def test_unbounded_interval_at_tiny_scale():
    interval = ux.dcov2(1e-200 * X, 1e-200 * (np.arange(12) == 1)).confidence_interval()
    assert (interval.low, interval.high) == (-math.inf, math.inf)


def test_overflow_in_total_of_block_squares_is_rejected():
    def kernel(a, b):
        return 1e153 * np.sign(np.sin(1e3 * a @ b.T))

    with pytest.raises(ValueError, match="too large to square"):
        ux.mmd_test(X, Y, kernel=kernel)


def test_margin_test_with_extreme_margin():
    assert ux.margin_test(ux.energy(X, Y), -1e270).pvalue < 1e-100


def test_truncation_bound_far_from_center():
    # Far from the center the truncation omits the whole Stein kernel, and its diagonal is |s|^2 + d.
    result = cantor.RBFExpansion(1, 2, 3).ksd2(X + 1.7e9, Y)
    assert (result.value, result.error_bound) == pytest.approx((0, np.sqrt((Y**2).sum(1) + 2).mean() ** 2))


def test_mean_radius_with_variance_far_below_norm():
    assert tails.mean_radius(100, 2, 1e200, var=1, mu=0).value >= stats.norm.isf(0.025) / 10


def test_threshold_cov_of_one_column():
    assert tails.threshold_cov(X[:, 0], rng=0).covariance.item() == pytest.approx(X[:, 0].var())


@pytest.mark.parametrize(("x_scale", "y_scale"), [(2.0**-600, 1), (1, 2.0**800), (2.0**500, 2.0**-300)])
def test_lasso_is_scale_equivariant(x_scale, y_scale):
    x = np.linalg.qr(X)[0] * 12**0.5  # orthogonal, so the fit is a soft threshold
    y = x @ [3, 0] + Y[:, 0]
    fit = tails.fit_lasso(x_scale * x, y_scale * y, n_resamples=99, rng=0)
    products, penalty = x.T @ y / 12, fit.penalty.value / x_scale / y_scale
    assert fit.coef[0] > 0
    assert fit.coef * x_scale / y_scale == pytest.approx(
        np.sign(products) * np.maximum(abs(products) - penalty, 0)
    )


def test_model_with_tiny_variance(monkeypatch):
    for name in ("_SPECTRUM_ROWS", "_MOMENT_ROWS"):
        monkeypatch.setattr(models._mean_shift, name, 12)
    population = models.GaussianMeanShift(1, 0, 1e-160).population("mmd", kernel=kernels.RBF(1))
    assert population.power(9) == pytest.approx(0.05)


def test_population_with_subnormal_linear_component():
    spectrum = ux.limits.Spectrum.of([1e-300], [1e-309])
    distribution = ux.Population(0, 1e-309, 1e-300, spectrum=spectrum).limit(10)
    assert distribution.std() / 1e-300 == pytest.approx((2 / 90) ** 0.5)


def test_expansion_population_with_subnormal_moments(rng):
    expansion = cantor.RBFExpansion(1e160, 3, 0)
    for x in 1e160 * rng.normal(size=(40, 3, 3)):
        assert expansion.population("ksd", x, 0 * x).sigma_full < 1e-300


def test_moment_ratios_when_squared_terms_underflow():
    tiny, moderate = (
        ux.mmd2(scale * X[:8, 0], scale * Y[:4, 0], kernel=kernels.RBF(0.05)) for scale in (1e-100, 1e-20)
    )
    assert bounds.moment_ratios(tiny.population) == pytest.approx(bounds.moment_ratios(moderate.population))


def test_hsic_interval_when_third_moments_overflow():
    x = np.random.default_rng(0).normal(size=64)
    large, moderate = (
        ux.hsic(z, z, kernel_x=kernel, kernel_y=kernel).confidence_interval()
        for z, kernel in [(1e9 * x, kernels.Polynomial(4, 0.3, 1)), (x, kernels.Polynomial(4, 0.3, 1e-18))]
    )
    assert (large.low / 1e144, large.high / 1e144) == pytest.approx((moderate.low, moderate.high))


def test_generalized_chi2_with_negligible_normal_component():
    assert ux.limits.GeneralizedChi2([1e200], sigma=0.3).cdf(0) == pytest.approx(0, abs=1e-50)


@pytest.mark.parametrize("sigma", [1e-40, 1e-200, 1e-300])
def test_generalized_chi2_at_origin_with_tiny_sigma(sigma):
    # P(chi2 <= x) = sqrt(2 x / pi) for a small x; the result is its expectation at x = max(-sigma Z, 0).
    expected = sigma**0.5 * 2**-0.25 * special.gamma(0.75) / math.pi
    assert ux.limits.GeneralizedChi2([1], sigma=sigma).cdf(0) / expected == pytest.approx(1)
    # A difference of two chi2 has density K0(|x| / 2) / (2 pi), and K0(x) = -log(x / 2) - gamma for a small x.
    expected = (-math.log(sigma / 4) + (math.log(2) - np.euler_gamma) / 2) / (2 * math.pi)
    assert ux.limits.GeneralizedChi2([1, -1], sigma=sigma).pdf(0) == pytest.approx(expected)
    expected = special.k0(sigma / 2) / (2 * math.pi)
    assert ux.limits.GeneralizedChi2([1, -1]).pdf(sigma) == pytest.approx(expected)


@pytest.mark.parametrize(("df", "x"), [(1, 1e-310), (3, 1e-260), (1e9, 1e-300)])
def test_generalized_chi2_near_endpoint_of_support(df, x):
    # The leading term of the series of the incomplete gamma function, and the Poisson weight of that term.
    expected = df / 2 * math.log(x / 2) - math.lgamma(df / 2 + 1) - 3 / 2
    distribution = ux.limits.GeneralizedChi2([1], df, 3)
    assert distribution.logcdf(x) == pytest.approx(expected, rel=1e-10)
    assert distribution.logpdf(x) == pytest.approx(expected + math.log(df / 2) - math.log(x), rel=1e-10)


@pytest.mark.parametrize("mean", [1e270, -1e270])
def test_population_when_mean_over_sigma_overflows(mean):
    population = ux.Population(mean, 1e-100, 2e-100, spectrum=ux.limits.Spectrum.of([1e-100]))
    limit = population.limit(4, "gaussian")
    assert (population.mean, limit.mean(), limit.std() * 1e100) == pytest.approx((mean, mean, 1))
    assert [population.power(4, threshold=mean + step) for step in (-1e260, 1e260)] == [1, 0]
    assert population.power(4) == (mean > 0)


def test_lasso_radius_at_smallest_tail_orders():
    # Both bound a product of two variables of order 0.05, with a union bound over 3 such products.
    penalty = tails.lasso_radius(100, 3, 0.05, 2, 0.05, 2, c=2)
    assert penalty.value == pytest.approx(2 * tails.cov_radius(100, 2, 0.05, 2, s2=0, center=False).value)


def test_rip_radius_at_largest_confidence_level():
    arguments = {"n": 100, "p": 2, "k": 1, "alpha": 1, "K": 1, "sparse_s2": 1}
    largest, moderate = (
        tails.rip_radius(**arguments, confidence_level=level) for level in (1 - 2**-53, 0.95)
    )
    assert largest.value > moderate.value


def test_hoeffding_bound_ignores_dominant_kernel_constant():
    population = ux.mmd2(X, Y, kernel=1e-30 * kernels.RBF(1) + 2).population
    assert [bounds.hoeffding(population, 10, epsilon).value for epsilon in (1e-31, 1)] == [1, 0]


def test_model_with_shift_far_above_noise():
    population = models.GaussianMeanShift(1, 1e100, 1e-160).population("mmd", kernel="linear")
    assert population.standard_deviation(8) == pytest.approx(1e20)


@pytest.mark.parametrize("bandwidth", [1e-3, 1e-40, 1e9])
def test_derivatives_are_checked_at_bandwidth_scale(bandwidth):
    class WrongDerivativeKernel(kernels.IMQ):
        def derivatives(self, t):
            return kernels.RBF().derivatives(t)

    testing.check_kernel(kernels.IMQ(bandwidth), X + 1e4)
    with pytest.raises(AssertionError, match="derivatives"):
        testing.check_kernel(WrongDerivativeKernel(bandwidth), X + 1e4)
