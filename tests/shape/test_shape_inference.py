"""Intervals, Chernoff's distribution, statistical dimension and risk bounds."""

import mpmath
import numpy as np
import pytest
import shape_oracles as oracles
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, lsq_linear

from ustatx.shape import (
    ConvexRegressor,
    IsotonicRegressor,
    chernoff,
    risk_bound,
    statistical_dimension,
)
from ustatx.shape._curve_fit import CurveFit
from ustatx.shape._curves import Cone
from ustatx.shape._intervals import smooth_fit
from ustatx.shape._preprocessing import Response

DESIGN = (np.arange(1000) + 0.5) / 1000


def test_chernoff_matches_known_quantiles_and_variance():
    quantiles = [0.664235, 0.845081, 0.998181, 1.171534, 1.286659]
    assert_allclose(chernoff.ppf([0.9, 0.95, 0.975, 0.99, 0.995]), quantiles, atol=1e-6)
    assert_allclose(chernoff.cdf(-np.array(quantiles)), [0.1, 0.05, 0.025, 0.01, 0.005], atol=1e-6)
    assert chernoff.var() == pytest.approx(0.26355964, abs=1e-8)
    assert (chernoff.cdf(0), chernoff.ppf(0.5)) == (
        pytest.approx(0.5, abs=1e-12),
        pytest.approx(0, abs=1e-12),
    )
    assert_allclose(chernoff.cdf([-np.inf, -50, 50, np.inf]), [0, 0, 1, 1])


def test_chernoff_tail_matches_groeneboom_asymptotics():
    airy_zero = float(mpmath.airyaizero(1))
    z, slope = np.array([5, 9]), float(mpmath.airyai(airy_zero, 1))
    leading_term = 4 ** (4 / 3) * z * np.exp(-2 / 3 * z**3 + 2 ** (1 / 3) * airy_zero * z) / (2 * slope)
    assert_allclose(chernoff.pdf(z), leading_term, rtol=0.005)
    tails = np.array([1e-5, 1e-30, 1e-200])
    assert_allclose(chernoff.sf(chernoff.isf(tails)), tails, rtol=1e-9)


def compute_constrained_rss(x, y, w, query, value):
    """Return the minimum RSS of an increasing f with f(query) = value, by bounded least squares."""
    knots = np.unique(x)
    steps = np.where(knots <= query, -1.0 * (x[:, None] <= knots), x[:, None] >= knots)
    return 2 * lsq_linear(np.sqrt(w)[:, None] * steps, np.sqrt(w) * (y - value), (0, np.inf), "bvls").cost


@pytest.mark.parametrize("sign", [1, -1])
def test_likelihood_ratio_endpoints_increase_rss_by_quantile(sign, rng):
    x, w = rng.random(60).round(2), rng.uniform(0.5, 8, 60)
    y = 100 + 5 * x + rng.normal(size=60) / np.sqrt(w)
    model = IsotonicRegressor(sign > 0).fit(x, sign * y, w)
    interval = model.confidence_interval(np.r_[np.linspace(0.1, 0.9, 9), x[0]], 0.9)
    for query, *endpoints in zip(interval.x, interval.low, interval.high, strict=True):
        rss_increases = [
            compute_constrained_rss(x, y, w, query, sign * endpoint) - model.rss_ for endpoint in endpoints
        ]
        assert_allclose(rss_increases, 1.60 * model.sigma_**2, rtol=1e-6)
    assert (interval.low < interval.estimate).all()
    assert (interval.estimate < interval.high).all()
    outside = model.confidence_interval([-1, 2])
    assert np.isinf([outside.low, outside.high]).tolist() == [[sign > 0, sign < 0], [sign < 0, sign > 0]]


def test_pivotal_intervals_match_closed_form():
    x, w = np.arange(12.0), np.tile([1, 2, 3], 4)
    model = IsotonicRegressor().fit(x, [2, 1, 0, 0, 0, 0, 9, 8, 7, 6, 5, 4], w)
    interval = model.confidence_interval(7.5, method="pivotal")
    assert (interval.estimate, interval.high - interval.low) == pytest.approx(
        (37 / 6, 2 * 2.11 * model.sigma_ / 12**0.5)
    )

    y = 50 + 3 * abs(x - 4) + np.r_[0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0]
    model, exact = ConvexRegressor().fit(10 * x, y, w), oracles.fit_curve(x, y, w, "convex")
    assert np.flatnonzero(np.diff(exact, 2) > 1e-9).tolist() == [3]
    value, slope = (model.confidence_interval(65, 0.99, slope=slope) for slope in (False, True))
    radius = model.sigma_ / w[4:].sum() ** 0.5
    assert (value.estimate, value.high - value.estimate) == pytest.approx((exact[6:8].mean(), 2.99 * radius))
    assert (slope.estimate, slope.high - slope.estimate) == pytest.approx(
        (np.diff(exact)[6] / 10, 14.02 * radius / 70)
    )


def test_smooth_fit_matches_direct_convolution(rng):
    x = 1e6 + np.sort(rng.random(500))
    fit = CurveFit.create(Cone(1), x, Response.create(3 * x + rng.normal(size=500), np.ones(500)))
    values, bandwidth = fit.curve.values, 0.5 * np.ptp(x) * 500**-0.2
    u = np.clip((x[:, None] - (x[1:] + x[:-1]) / 2) / bandwidth, -1, 1)
    expected = values[0] + (0.5 + 15 / 16 * (u - 2 * u**3 / 3 + u**5 / 5)) @ np.diff(values)
    assert_allclose(smooth_fit(fit, x), expected, atol=1e-9)


@pytest.mark.slow
def test_intervals_have_expected_coverage(rng):
    run_count, is_covered = 400, []
    for run in range(run_count):
        y = DESIGN**2 + 0.3 * rng.normal(size=1000)
        monotone, convex = IsotonicRegressor().fit(DESIGN, y), ConvexRegressor().fit(DESIGN, y)
        cases = [
            (monotone.confidence_interval(0.5), 0.25),
            (monotone.confidence_interval(0.5, method="pivotal"), 0.25),
            (convex.confidence_interval(0.5), 0.25),
            (convex.confidence_interval(0.5, slope=True), 1),
            (monotone.confidence_interval(0.5, method="bootstrap", n_resamples=99, rng=run), 0.25),
        ]
        is_covered.append([interval.low <= truth <= interval.high for interval, truth in cases])
    tolerance = 0.045  # 3.3 standard errors
    assert_allclose(np.mean(is_covered, axis=0), [0.955, 0.957, 0.955, 0.938, 0.92], atol=tolerance)


@pytest.mark.parametrize("method", ["lr", "pivotal", "bootstrap"])
def test_intervals_are_affine_equivariant_and_independent_of_row_order(method, rng):
    x, order = rng.integers(0, 40, 200), rng.permutation(200)
    y = 1.0 * (rng.random(200) < x / 40)
    interval = IsotonicRegressor().fit(x, y).confidence_interval([10, 25], method=method, rng=0)
    transformed_model = IsotonicRegressor().fit(x[order] + 1e9, 0.3 * y[order] + 7, np.full(200, 5))
    scaled = transformed_model.confidence_interval(interval.x + 1e9, method=method, rng=0)
    assert_allclose([scaled.low, scaled.high], 0.3 * np.array([interval.low, interval.high]) + 7, rtol=1e-9)


def test_noiseless_interval_spans_adjacent_levels():
    interval = (
        IsotonicRegressor().fit(np.repeat([0, 1, 2], 4), np.repeat([0, 5, 6], 4)).confidence_interval(1.5)
    )
    assert (interval.low, interval.high) == pytest.approx((5, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.confidence_interval(0.5, 0.999), "where the pivot's quantiles are known"),
        (lambda model: model.confidence_interval(0.5, 95), "confidence_level must be in"),
        (lambda model: model.confidence_interval(1.5, method="pivotal"), "within the data"),
        (lambda model: model.confidence_interval(0.5, method="bootstrap", n_resamples=9), "at least 39"),
        (lambda model: model.fit(DESIGN, DESIGN).confidence_interval(0.5), "to estimate the noise"),
        (lambda model: ConvexRegressor().fit(np.eye(3), [1, 2, 3]).confidence_interval(0.5), "one column"),
        (lambda model: risk_bound([1, 2], 1, "convex", noise="iid"), "noise must be one of 'gaussian'"),
        (lambda model: risk_bound([1, 2], 1, x=[0, 0]), "no ties"),
        (lambda model: statistical_dimension(10**9, "convex"), "n times n_resamples must be at most"),
    ],
)
def test_invalid_arguments_raise(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(IsotonicRegressor().fit(DESIGN, rng.normal(size=1000)))


def test_statistical_dimension_matches_reference(rng):
    assert float(statistical_dimension(100)) == pytest.approx(sum(1 / k for k in range(1, 101)))
    for n, expected in [(10, 3.37), (100, 4.45), (1000, 5.45)]:
        result = statistical_dimension(n, "convex", n_resamples=2000, rng=rng)
        assert abs(result.value - expected) < 0.04 + 3 * result.standard_error
    x, ones = np.array([0, 0, 0, 1, 2, 2, 7, 8.0]), np.ones(8)
    for name in "increasing", 3:
        squared_norms = [
            np.square(oracles.fit_curve(x, rng.normal(size=8), ones, name)).sum() for _ in range(1000)
        ]
        result = statistical_dimension(8, name, x=x, n_resamples=1000, rng=rng)
        assert abs(result.value - np.mean(squared_norms)) < 4 * np.std(squared_norms) / 1000**0.5
    assert statistical_dimension(2, "unimodal", n_resamples=4000, rng=rng).value == pytest.approx(2, abs=0.12)


def test_risk_bound_of_step_function_matches_simulation(rng):
    truth = np.repeat([0.0, 10, 20, 30], 250)
    bound = risk_bound(truth, 1)
    assert (bound.kind, 1000 * bound.terms["pieces"]) == ("certified", pytest.approx(26.09, abs=0.005))
    assert 1000 * risk_bound(-truth, 2, "decreasing", noise="iid").value == pytest.approx(
        16 * 26.086, abs=0.01
    )
    errors = [
        np.square(isotonic_regression(truth + rng.normal(size=1000)).x - truth).sum() for _ in range(2000)
    ]
    assert np.mean(errors) == pytest.approx(24.4, abs=0.6)
    assert 1000 * bound.value == pytest.approx(24.4, abs=0.005)


@pytest.mark.parametrize(("name", "max_ratio"), [("increasing", 6), ("convex", 60)])
def test_risk_bound_holds_under_misspecification(name, max_ratio, rng):
    model = IsotonicRegressor() if name == "increasing" else ConvexRegressor()
    for truth in 3 * DESIGN**2, np.sin(9 * DESIGN), 0 * DESIGN:
        fits = [model.fit(DESIGN, truth + 0.5 * rng.normal(size=1000)).fitted_ for _ in range(50)]
        risk = np.square(fits - truth).mean()
        assert 0.9 * risk < risk_bound(truth, 0.5, name).value < max_ratio * risk


def test_intervals_with_heavily_tied_x(rng):
    x = np.repeat(np.arange(7.0), 30)
    y = x**2 + rng.normal(size=210)
    model = IsotonicRegressor(interpolation="linear").fit(x, y)
    interval = model.confidence_interval(3.5, method="pivotal")
    assert interval.low < 9.5 < interval.estimate == model.predict([3.5])[0] < 15.5 < interval.high
    with pytest.raises(ValueError, match="heavily tied"):
        ConvexRegressor().fit(x, y).confidence_interval(3)
