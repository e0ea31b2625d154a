import decimal
from decimal import Decimal

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.interpolate import CubicSpline, make_smoothing_spline
from ustatx_relu import Gaussian, ReLUKernelRidge, Uniform, WeightedSpline


def generate_data(row_count, seed=0, decimals=None):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, row_count)
    x = x if decimals is None else x.round(decimals)
    return x, np.sin(4 * x) + 0.3 * rng.normal(size=row_count), rng.uniform(0.2, 3, row_count)


def solve_reinsch(x, y, lam):
    """Return the cubic smoothing spline at sorted, distinct x. Reinsch's method is unstable, so use 80 digits."""
    with decimal.localcontext(prec=80):
        x, y, lam = np.array([*map(Decimal, x)]), np.array([*map(Decimal, y)]), Decimal(lam)
        lengths = np.diff(x)
        a, c = 1 / lengths[:-1], 1 / lengths[1:]  # a, b, c are the bands of the second-difference matrix
        b, padding = -a - c, [Decimal(0)] * 2
        diagonal = [*((lengths[:-1] + lengths[1:]) / 3 + lam * (a * a + b * b + c * c)), *padding]
        band1 = [*(lengths[1:-1] / 6 + lam * (b[:-1] * a[1:] + c[:-1] * b[1:])), *padding]
        band2, curvatures = [*(lam * c[:-2] * a[2:]), *padding], [*np.diff(np.diff(y) / lengths), *padding]
        for i in range(len(a)):
            ratio1, ratio2 = band1[i] / diagonal[i], band2[i] / diagonal[i]
            diagonal[i + 1] -= ratio1 * band1[i]
            band1[i + 1] -= ratio1 * band2[i]
            diagonal[i + 2] -= ratio2 * band2[i]
            curvatures[i + 1] -= ratio1 * curvatures[i]
            curvatures[i + 2] -= ratio2 * curvatures[i]
        curvatures[-2:] = padding
        for i in reversed(range(len(a))):
            curvatures[i] -= band1[i] * curvatures[i + 1] + band2[i] * curvatures[i + 2]
            curvatures[i] /= diagonal[i]
        third_derivatives = np.diff([0, *curvatures[:-1]]) / lengths
        return (y - lam * np.diff(third_derivatives, prepend=0, append=0)).astype(float)


@pytest.mark.parametrize("lam", [1e-6, 1e-2, 10])
def test_spline_matches_scipy_on_evenly_spaced_points(lam):
    (_, y, weights), x, x_test = generate_data(50), np.linspace(2, 5, 50), np.linspace(2, 5, 333)
    actual = WeightedSpline(lam).fit(x, y, weights).predict(x_test)
    np.testing.assert_allclose(actual, make_smoothing_spline(x, y, weights, lam)(x_test), 0, 1e-9)


@pytest.mark.parametrize("lam", [1e-12, 1e-4, 1, 1e8])
def test_spline_matches_high_precision_on_nearly_tied_points(lam):
    x, y, _ = generate_data(10_000)
    x[::2] = np.nextafter(x[1::2], 2)
    x = np.sort(x)
    np.testing.assert_allclose(WeightedSpline(lam).fit(x, y).predict(x), solve_reinsch(x, y, lam), 0, 1e-13)


@pytest.mark.parametrize(
    ("g", "breakpoints"),
    [
        (lambda x: np.exp(3 * x), []),
        (lambda x: np.where(x > 0.2, 30.0, 1.0), [0.2]),
        (lambda x: 0.1 + abs(x + 0.31), [-0.31]),
        (lambda x: 1 + 1e3 * np.exp(-(((x - 0.5) / 2e-3) ** 2)), [0.48, 0.5, 0.52]),
    ],
)
def test_weighted_spline_matches_kernel_quadrature(g, breakpoints):
    x, y, weights = generate_data(7)
    points = np.concatenate([x, [-1.2, -0.3, 0.1, 0.499, 0.6, 1.3]])

    def integrate_kernel(a, b):
        options = {"points": [point for point in breakpoints if point < min(a, b)], "epsabs": 1e-12}
        return quad(lambda s: (a - s) * (b - s) * g(s) / g(0), -1.2, min(a, b), **options)[0]

    gram, affine = np.vectorize(integrate_kernel, otypes=[float])(points[:, None], x), np.vander(points, 2)
    system = np.block([[gram[:7] + np.diag(0.01 / weights), affine[:7]], [affine[:7].T, np.zeros((2, 2))]])
    expected = np.hstack([gram, affine]) @ np.linalg.solve(system, [*y, 0, 0])
    np.testing.assert_allclose(WeightedSpline(0.01, g).fit(x, y, weights).predict(points), expected, 0, 1e-10)


def test_weight_function_may_be_float32_or_zero_outside_data():
    x, y, _ = generate_data(50)
    float64_fit = WeightedSpline(0.01, np.exp).fit(x, y)
    float32_fit = WeightedSpline(0.01, lambda s: np.exp(s, dtype=np.float32)).fit(x, y)
    np.testing.assert_allclose(float32_fit.values_, float64_fit.values_, 0, 1e-7)
    truncated_fit = WeightedSpline(0.01, lambda s: (x.min() <= s) & (s <= x.max())).fit(x, y)
    expected = WeightedSpline(0.01).fit(x, y).predict(2 * x)
    np.testing.assert_allclose(truncated_fit.predict(2 * x), expected, 0, 1e-12)


def test_weight_function_may_be_narrower_than_knot_spacing():
    x, x_test = np.array([-9, -4, -1, 2, 3, 8.0])[:, None], np.linspace(-10, 10, 99)[:, None]
    y, distribution = np.cos(x[:, 0]), Gaussian(0.05, 1)
    actual = WeightedSpline(1e-3, distribution.g).fit(x, y).predict(x_test)
    expected = ReLUKernelRidge(1e-3, law=distribution, skip=True).fit(x, y).predict(x_test)
    np.testing.assert_allclose(actual, expected, 0, 1e-9)


def test_extreme_lam_gives_interpolant_or_line():
    x, y, _ = generate_data(30)
    x_test, order = np.linspace(x.min(), x.max(), 100), np.argsort(x)
    interpolant = CubicSpline(x[order], y[order], bc_type="natural")
    actual = WeightedSpline(1e-300).fit(x, y).predict(x_test)
    np.testing.assert_allclose(actual, interpolant(x_test), 0, 1e-10)
    line = np.polyval(np.polyfit(x, y, 1), x_test)
    np.testing.assert_allclose(WeightedSpline(1e300).fit(x, y).predict(x_test), line, 0, 1e-13)
    assert WeightedSpline().fit([1, 3, 3], [0, 1, 3]).predict([0, 2, 5]) == pytest.approx([-1, 1, 4])


@pytest.mark.parametrize("g", [None, Gaussian().g])
def test_fit_is_accurate_on_a_million_unsorted_tied_points(g):
    x, y, _ = generate_data(1_000_000)
    x[::2] = x[::2].round(5)
    fit, reflected = WeightedSpline(1, g).fit(x, y), WeightedSpline(1, g).fit(-x[::-1], y[::-1])
    np.testing.assert_allclose(fit.values_, reflected.values_[::-1], 0, 1e-11)
    x_test = np.linspace(-0.8, 0.8, 1000)
    np.testing.assert_allclose(fit.predict(x_test), np.sin(4 * x_test), 0, 0.01)


@pytest.mark.parametrize("lam", [1e-3, "cv"])
@pytest.mark.parametrize(("offset", "scale"), [(2.0**30, 1), (0, 1e-30), (-(2.0**70), 2.0**40)])
def test_fit_is_equivariant_to_offset_and_scale(offset, scale, lam):
    x, y, weights = generate_data(300)
    x, y = (np.round(values * 2**20) / 2**20 for values in (x, y))  # makes adding the offsets exact
    x_test = np.arange(-300, 300) / 256
    expected = WeightedSpline(lam).fit(x, y, weights).predict(x_test)
    transformed = WeightedSpline(lam if lam == "cv" else lam * 1e-9 * scale**3)
    actual = transformed.fit(offset + scale * x, y + 1024, 1e-9 * weights).predict(offset + scale * x_test)
    np.testing.assert_allclose(actual - 1024, expected, 0, 1e-10)


def test_weight_function_is_integrated_accurately_at_large_offset():
    x, y, _ = generate_data(300)
    x = np.round(x * 2**20) / 2**20
    original = WeightedSpline(1e-3, lambda s: 1 + np.tanh(s) ** 2 - np.tanh(s) ** 4).fit(x, y)
    shifted = WeightedSpline(1e-3, lambda s: original.g(s - 2.0**30)).fit(x + 2.0**30, y)
    np.testing.assert_allclose(shifted.values_, original.values_, 0, 1e-7)


@pytest.mark.parametrize("lam", [30.0, "cv"])
def test_fit_is_invariant_to_dtype_and_row_order(lam):
    x, y, _ = generate_data(200)
    x, y, order = np.round(120 * x), np.round(50 * y), np.random.default_rng(0).permutation(200)
    expected = WeightedSpline(lam).fit(x, y).predict(x)
    for dtype in (np.float32, np.int8, np.int64, object):
        fit = WeightedSpline(lam).fit(x[order, None].astype(dtype), y[order].astype(dtype))
        np.testing.assert_allclose(fit.predict(x.astype(dtype)), expected, 0, 1e-9)


@pytest.mark.parametrize("decimals", [None, 1])
def test_cross_validation_matches_dense_hat_matrix(decimals):
    (x, y, weights), distribution = generate_data(60, decimals=decimals), Gaussian()
    gram, affine = distribution.kernel(x[:, None], x[:, None]), np.vander(x, 2)

    def compute_cv_error(lam):
        """In a bordered system, row i's leave-one-out error is its coefficient over inverse[i, i]."""
        penalty = np.diag(lam * distribution.g(0) / weights)
        system = np.block([[gram + penalty, affine], [affine.T, np.zeros((2, 2))]])
        inverse = np.linalg.inv(system)[:60, :60]
        return weights @ (inverse @ y / inverse.diagonal()) ** 2

    expected = min(np.geomspace(1e-6, 10, 700), key=compute_cv_error)
    assert WeightedSpline(g=distribution.g).fit(x, y, weights).lam_ == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_cross_validation_selects_linear_fit_when_errors_tie(seed):
    x, y, _ = generate_data(3, seed)
    expected = np.polyval(np.polyfit(x, y, 1), x)
    np.testing.assert_allclose(WeightedSpline().fit(x, y).predict(x), expected, 0, 1e-3)


def test_cross_validation_is_robust_to_distant_outlier():
    x, y, _ = generate_data(5000)
    x_test = np.linspace(-0.9, 0.9, 50)
    actual = WeightedSpline().fit([*x, 1e7], [*y, 0], [*np.ones(5000), 1e-20]).predict(x_test)
    np.testing.assert_allclose(actual, np.sin(4 * x_test), 0, 0.06)


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, [2, 2, 2], "2 distinct values"),
        ({}, [1, np.nan, 2], "NaN"),
        ({}, [1, np.inf, 2], "infinity"),
        ({}, [1, 1e300, 2], "at most 1e"),
        ({}, 2**62 + np.arange(3), "too large for float64"),
        ({}, np.arange(3).astype("datetime64[D]"), "must be numeric"),
        ({}, np.eye(3), "one feature"),
        ({}, np.broadcast_to(0.0, 50_000_001), "at most 50,000,000"),
        ({"lam": 0}, [1, 2, 3], "must be a positive"),
        ({"lam": "gcv"}, [1, 2, 3], "must be a positive"),
        ({"g": lambda x: x}, [1, 2, 3], r"positive and finite.*g\(0\) = 0"),
        ({"g": lambda x: np.cos(2 * np.pi * x)}, [1, 2, 3], "positive and finite"),
        ({"g": lambda x: x * np.nan}, [1, 2, 3], "positive and finite"),
        ({"g": Uniform(2).g}, [1, 2, 3], "positive and finite"),
        ({"g": lambda x: np.ones(2)}, [1, 2, 3], "one value for each"),
        ({"g": lambda x: 2 + np.sin(1e9 * x)}, [1, 2, 3], "piecewise smooth"),
    ],
)
def test_invalid_input_is_rejected(options, x, message):
    with pytest.raises(ValueError, match=message):
        WeightedSpline(**options).fit(x, [1, 2, 4])


@pytest.mark.parametrize(("weights", "message"), [([1, -1, 1], "non-negative"), ([0, 0, 1], "2 distinct")])
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(ValueError, match=message):
        WeightedSpline().fit([1, 2, 3], [1, 2, 4], weights)


def test_masked_values_are_rejected():
    unmasked, masked = np.arange(5.0), np.ma.masked_equal([0, 1, -999, 3, 4], -999)
    for x, y in (unmasked, masked), (masked, unmasked):
        with pytest.raises(ValueError, match="NaN"):
            WeightedSpline(1.0).fit(x, y)
