"""The fits of ustatx.shape, against dense solvers and known values."""

import numpy as np
import pytest
import shape_oracles as oracles
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression
from sklearn.isotonic import IsotonicRegression

from ustatx import shape
from ustatx.shape import (
    AdditiveShapeRegressor,
    ConvexRegressor,
    IsotonicRegressor,
    KMonotoneRegressor,
    PartialOrderRegressor,
    SingleIndexRegressor,
    UnimodalRegressor,
    _additive,
    _interior_point,
)
from ustatx.shape._curve_fit import CurveFit
from ustatx.shape._curves import CONES, Cone, Unimodal
from ustatx.shape._dominance import DominanceFit, OrderTransform
from ustatx.shape._preprocessing import Response

X, Y = [0, 1, 2, 4, 5, 7, 8], [3, 1, 4, 1, 5, 9, 2]
UNIVARIATE_MODELS = {
    "increasing": IsotonicRegressor(),
    "decreasing": IsotonicRegressor(False),
    "convex": ConvexRegressor(),
    "concave": ConvexRegressor(True),
    "increasing convex": ConvexRegressor(False, "increasing"),
    "decreasing convex": ConvexRegressor(False, "decreasing"),
    "increasing concave": ConvexRegressor(True, "increasing"),
    "decreasing concave": ConvexRegressor(True, "decreasing"),
    **{k: KMonotoneRegressor(k) for k in range(1, 7)},
}


def generate_small_cases(rng, count, column_count, max_rows=25):
    """Yield `count` unsorted, weighted data sets (x, y, w), of which every second has ties in x."""
    for case in range(count):
        n = rng.integers(1, max_rows)
        x = rng.normal(size=(n, column_count)).round(1 if case % 2 else 8) * (1 if case % 4 else 0.3)
        x = (2 * x).round() if case % 4 == 1 else x
        trend = rng.normal() * x.sum(1) + rng.normal() * (x**2).sum(1) + rng.normal() * x[:, 0] ** 3
        yield x, trend + rng.normal(size=n), rng.uniform(0.1, 3, n)


def normalize_response(y):
    return Response.create(y, np.ones(len(y)))


def test_small_fits_match_known_values():
    assert_allclose(IsotonicRegressor().fit(X, Y).fitted_, [2, 2, 2.5, 2.5, 5, 5.5, 5.5])
    unimodal = UnimodalRegressor().fit(X, Y)
    assert_allclose(unimodal.fitted_, [2, 2, 2.5, 2.5, 5, 9, 2])
    assert unimodal.mode_ == 7
    for name, rss in {
        "convex": 38.688645,
        "increasing convex": 39.253219,
        "concave": 22.057416,
        3: 39.872269,
    }.items():
        assert UNIVARIATE_MODELS[name].fit(X, Y).rss_ == pytest.approx(rss, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "size", "truth", "rss"),
    [
        (IsotonicRegressor(), (10**6, 1), lambda x: x**2, 89790.924943),
        (ConvexRegressor(), 10**4, lambda x: 4 * (x - 0.5) ** 2, 894.701229),
        (ConvexRegressor(), 10**5, lambda x: 4 * (x - 0.5) ** 2, 8999.731718),
        (PartialOrderRegressor(), (2000, 3), lambda x: x, 88.2243895),
        (ConvexRegressor(), (300, 4), lambda x: 4 * (x - 0.5) ** 2, 7.24930838),
        (AdditiveShapeRegressor(), (5000, 5), lambda x: x**2, 420.534107),
    ],
)
def test_large_fits_match_known_rss(model, size, truth, rss):
    rng = np.random.default_rng(0)
    x = rng.random(size) if np.ndim(size) else np.arange(1, size + 1)[:, None] / size
    model.fit(x, truth(x).sum(1) + 0.3 * rng.standard_normal(len(x)))
    assert model.rss_ == pytest.approx(rss, rel=1e-8)
    assert model.certificate()


@pytest.mark.parametrize(("row_count", "rss"), [(100, 824.296324), (300, 7856.163341)])
def test_grid_fits_match_known_rss(row_count, rss):
    u = np.arange(1, row_count + 1) / row_count
    result = shape.isotonic_grid(
        u[:, None] + u + 0.3 * np.random.default_rng(0).standard_normal((row_count, row_count))
    )
    assert result.rss == pytest.approx(rss, rel=1e-8)
    assert result.certificate()


@pytest.mark.parametrize("name", UNIVARIATE_MODELS)
def test_univariate_fit_matches_oracle(name, rng):
    for x, y, w in generate_small_cases(rng, 40, 1):
        model = UNIVARIATE_MODELS[name].fit(x, y, w)
        assert_allclose(model.fitted_, oracles.fit_curve(x[:, 0], y, w, name), atol=1e-7)
        assert_allclose(model.predict(x), model.fitted_, atol=1e-9)
        assert model.rss_ == pytest.approx(w @ (y - model.fitted_) ** 2, rel=1e-12, abs=1e-12)
        assert model.certificate()


@pytest.mark.parametrize("name", ["convex", "decreasing concave", 3, 4])
@pytest.mark.parametrize("noise", [1e-3, 1])
def test_larger_univariate_fit_matches_oracle(name, noise, rng):
    x, w = rng.random(300), rng.uniform(0.1, 3, 300)
    y = (-1 if name == "decreasing concave" else 1) * np.exp(3 * x) + noise * rng.normal(size=300)
    assert_allclose(UNIVARIATE_MODELS[name].fit(x, y, w).fitted_, oracles.fit_curve(x, y, w, name), atol=1e-6)


@pytest.mark.parametrize("name", ["increasing", "convex", "increasing convex", 3, 4, 6])
def test_feasible_data_is_unchanged(name, rng):
    x = rng.random(20_000)
    for y in np.exp(3 * x), np.maximum(x - 0.4, 0) ** 5, np.full(len(x), 0.1):
        assert_allclose(UNIVARIATE_MODELS[name].fit(x, y).fitted_, y, atol=1e-8 * y.std() + 1e-17, rtol=1e-15)


@pytest.mark.parametrize("peak", [True, False])
def test_unimodal_rss_matches_oracle(peak, rng):
    for x, y, w in generate_small_cases(rng, 20, 1, 14):
        model = UnimodalRegressor(peak).fit(x, y, w)
        assert model.rss_ == pytest.approx(
            oracles.compute_unimodal_rss(x[:, 0], y if peak else -y, w), abs=1e-9
        )
        assert model.certificate()


def test_mode_tie_break_is_affine_invariant():
    for y in np.array([0, 3, 0, 3, 0]) * np.array([[1], [0.1], [1 / 3]]) + np.array([[0], [0.7], [1e3]]):
        assert UnimodalRegressor().fit(range(5), y).mode_ == 1


def test_predict_interpolates_and_extrapolates(rng):
    queries = np.array([-1, 0.5, 3.9, 4, 6, 20])
    assert_allclose(IsotonicRegressor().fit(X, Y).predict(queries), [2, 2, 2.5, 2.5, 5, 5.5])
    x, y, queries = rng.random(200), rng.normal(size=200), np.linspace(-0.5, 1.5, 999)
    assert_allclose(
        IsotonicRegressor(interpolation="linear").fit(x, y + 3 * x).predict(queries),
        IsotonicRegression(out_of_bounds="clip").fit(x, y + 3 * x).predict(queries),
    )
    assert_allclose(ConvexRegressor().fit([0, 1, 3], [1, 0, 4]).predict([-2, 0.5, 2, 4]), [3, 0.5, 2, 6])
    assert_allclose(
        UNIVARIATE_MODELS["increasing convex"].fit([0, 1, 3], [1, 0, 4.5]).predict([-2, 4]), [0.5, 6.5]
    )


@pytest.mark.parametrize("k", [3, 4])
def test_k_monotone_predicts_by_local_polynomial(k, rng):
    x = np.cumsum(rng.uniform(0.5, 1.5, 30))
    model = KMonotoneRegressor(k).fit(x, np.exp(x / 6) + rng.normal(size=30))
    for i, first in [(0, 0), (12, 11), (20, 19), (29, 30 - k)]:
        window = slice(first, first + k)
        polynomial = np.polynomial.Polynomial.fit(x[window], model.fitted_[window], k - 1)
        assert model.predict([x[i] + 0.4]) == pytest.approx(polynomial(x[i] + 0.4))


def test_isotonic_dag_matches_oracle(rng):
    for _, y, w in generate_small_cases(rng, 60, 1):
        edges = rng.permutation(len(y))[
            np.argwhere(np.triu(rng.random((len(y), len(y))) < rng.uniform(0, 0.5)))
        ]
        result = shape.isotonic_dag(y, np.vstack([edges, edges[:3]]), w)
        assert_allclose(result, oracles.fit_partial_order(y, w, edges), atol=1e-9)
        assert result.certificate()


@pytest.mark.parametrize("slope", [1, 0, -1])
def test_isotonic_dag_on_chain_matches_scipy(slope, rng):
    n = 50_000
    y, nodes = slope * np.linspace(0, 1, n) + 0.3 * rng.normal(size=n), np.arange(n)
    assert_allclose(shape.isotonic_dag(y, np.c_[nodes[:-1], nodes[1:]]), isotonic_regression(y).x, atol=1e-12)


def test_zero_weight_node_propagates_constraints():
    assert_allclose(shape.isotonic_dag([3, 1e200, 1], [(0, 1), (1, 2)], [1, 0, 1]), [2, 2, 2])
    assert_allclose(shape.isotonic_grid([[3, -9], [9, 1]], [[1, 0], [0, 3]]), np.full((2, 2), 1.5))


@pytest.mark.parametrize("size", [(9,), (1, 7), (7, 1), (5, 6), (8, 3), (3, 2, 4)])
def test_isotonic_grid_matches_oracle(size, rng):
    cells = np.indices(size).reshape(len(size), -1).T
    for slope in np.linspace(-0.5, 1, 10):
        y, w = (slope * cells.sum(1) + rng.normal(size=len(cells))).round(1), rng.integers(1, 4, len(cells))
        result = shape.isotonic_grid(np.asfortranarray(y.reshape(size)), w.reshape(size))
        assert_allclose(
            result,
            oracles.fit_partial_order(y, w, oracles.find_dominance_pairs(cells)).reshape(size),
            atol=1e-9,
        )
        assert result.df == len(np.unique(result.fitted.round(9)))
        assert result.certificate()


@pytest.mark.parametrize(
    ("options", "coordinates", "sign"),
    [
        ({}, lambda x: x, 1),
        ({"increasing": False}, lambda x: x, -1),
        ({"increasing": [True, False, True]}, lambda x: x * [1, -1, 1], 1),
        ({"order": "majorization"}, lambda x: x.cumsum(1).round(9), 1),
    ],
)
def test_partial_order_fit_matches_oracle(options, coordinates, sign, rng):
    for x, y, w in generate_small_cases(rng, 16, 3, 80):
        model = PartialOrderRegressor(**options).fit(x, y, w)
        expected = oracles.fit_partial_order(sign * y, w, oracles.find_dominance_pairs(coordinates(x)))
        assert_allclose(model.fitted_, sign * expected, atol=1e-9)
        queries = np.vstack([x, rng.normal(size=(20, 3))])
        is_dominated = (coordinates(x) <= coordinates(queries)[:, None]).all(2)
        assert_allclose(
            model.predict(queries), sign * np.where(is_dominated, expected, expected.min()).max(1), atol=1e-9
        )
        assert model.certificate()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_majorization_ignores_rounding_in_partial_sums(dtype, rng):
    counts, y = rng.multinomial(10, [0.25] * 4, 60), rng.normal(size=60)
    expected = oracles.fit_partial_order(y, np.ones(60), oracles.find_dominance_pairs(counts.cumsum(1)))
    shares = (counts / 10).astype(dtype)
    model = PartialOrderRegressor("majorization").fit(shares, y)
    assert_allclose(model.fitted_, expected, atol=1e-9)
    assert_allclose(model.predict(shares), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("concave", "monotone", "directions"),
    [
        (False, None, [0, 0]),
        (True, None, [0, 0]),
        (False, "increasing", [1, 1]),
        (True, ["increasing", None], [-1, 0]),
    ],
)
def test_bivariate_convex_fit_matches_oracle(concave, monotone, directions, rng):
    sign = -1 if concave else 1
    for x, y, w in generate_small_cases(rng, 16, 2, 12):
        model = ConvexRegressor(concave, monotone).fit(x, y, w)
        if len(y) > 1:
            assert_allclose(model.fitted_, sign * oracles.fit_convex(x, sign * y, w, directions), atol=1e-6)
        assert_allclose(model.predict(x), model.fitted_, atol=1e-8)
        assert model.certificate()


@pytest.mark.parametrize("column_count", [2, 3])
def test_convex_fit_is_optimal_on_heavy_tailed_columns(column_count, rng):
    for _ in range(6):
        x, y = rng.lognormal(sigma=3, size=(50, column_count)), rng.normal(size=50)
        model = ConvexRegressor().fit(x, y := y - np.log(x).sum(1))
        residuals, tolerance = y - model.fitted_, 1e-7 * np.linalg.norm(y - y.mean())
        assert_allclose(model.predict(x), model.fitted_, atol=1e-6)
        assert abs(residuals @ model.fitted_) < tolerance * np.linalg.norm(model.fitted_)
        # No hinge, through any row and in any direction, can reduce the error.
        hinges = np.maximum((x[:, None] - x) @ rng.normal(size=(column_count, 40)), 0).reshape(50, -1)
        assert (residuals @ hinges <= tolerance * np.linalg.norm(hinges, axis=0)).all()


@pytest.mark.parametrize(("seed", "size"), [(133, (90, 3)), (162, (50, 2))])
def test_convex_predictions_are_continuous_at_the_hull(seed, size):
    """Some vertices of the convex hull need slopes of 1e5, and the interior-point slopes there reach 1e28."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(sigma=4, size=size)
    model = ConvexRegressor().fit(x, rng.normal(size=len(x)) - np.log(x).sum(1))
    for factor in 1, 1 - 1e-9, 1 + 1e-9:
        assert_allclose(model.predict(factor * x), model.fitted_, atol=1e-5)


def test_convex_fit_on_collinear_rows_matches_univariate_fit(rng):
    x = rng.random(60)
    y = 4 * (x - 0.5) ** 2 + 0.1 * rng.normal(size=60)
    multivariate, univariate = (
        ConvexRegressor().fit(np.c_[x, 5 - 2 * x, 0 * x], y),
        ConvexRegressor().fit(x, y),
    )
    assert_allclose(multivariate.fitted_, oracles.fit_curve(x, y, np.ones(60), "convex"), atol=1e-7)
    assert multivariate.df_ == univariate.df_


def test_convex_predictions_are_affine_invariant(rng):
    x, queries, transform = (
        rng.normal(size=(60, 2)),
        rng.normal(size=(30, 2)),
        np.array([[1e3, 2], [-5e2, 1]]),
    )
    y = (x**2).sum(1) + rng.normal(size=60)
    expected = ConvexRegressor().fit(x, y).predict(queries)
    assert_allclose(
        ConvexRegressor().fit(x @ transform + 7, y).predict(queries @ transform + 7), expected, atol=1e-6
    )


def test_multivariate_convex_data_is_unchanged(rng):
    x = rng.random((80, 3))
    for y in abs(x - 0.5).sum(1), x @ [1, 2, 3], np.full(80, 0.1):
        assert_allclose(ConvexRegressor().fit(x, y).fitted_, y, atol=1e-14)


@pytest.mark.parametrize("shapes", [["increasing"] * 3, ["convex", "decreasing", "increasing concave"]])
def test_additive_fit_matches_oracle(shapes, rng):
    for x, y, w in generate_small_cases(rng, 12, 3, 60):
        x[:, 1] += 2 * x[:, 0]
        model = AdditiveShapeRegressor(shapes).fit(x, y, w)
        assert_allclose(model.fitted_, oracles.fit_additive(x, y, w, shapes), atol=1e-6)
        assert_allclose(model.intercept_ + model.components(x).sum(1), model.fitted_, atol=1e-10)
        assert_allclose(w @ model.components(x), 0, atol=1e-9)
        assert model.certificate()


def test_additive_fit_matches_oracle_on_correlated_columns(rng):
    x = rng.normal(size=(150, 1)) + 0.1 * rng.normal(size=(150, 3))
    y = (x**2).sum(1) + 0.3 * rng.normal(size=150)
    expected = oracles.fit_additive(x, y, np.ones(150), ["convex"] * 3)
    assert_allclose(AdditiveShapeRegressor("convex").fit(x, y).fitted_, expected, atol=1e-6)


def test_additive_terms_match_marginal_fits_on_product_grid(rng):
    x = np.indices((9, 7)).reshape(2, -1).T.astype(float)
    y = x[:, 0] / 3 + (x[:, 1] - 3) ** 2 / 4 + rng.normal(size=63)
    terms = AdditiveShapeRegressor(["increasing", "convex"]).fit(x, y).components(x)
    for column, term, name in zip(x.T, terms.T, ["increasing", "convex"], strict=True):
        assert_allclose(term, oracles.fit_curve(column, y, np.ones(63), name) - y.mean(), atol=1e-9)


@pytest.mark.parametrize(("link", "power"), [("increasing", 3), ("convex", 2)])
def test_single_index_recovers_direction(link, power, rng):
    direction, errors = np.array([1, 2, 2]) / 3, []
    for _ in range(5):
        x = rng.uniform(-1, 1, (1000, 3))
        model = SingleIndexRegressor(link, n_starts=2).fit(
            x, (x @ direction) ** power + 0.1 * rng.normal(size=1000)
        )
        errors.append(np.linalg.norm(model.coef_ - direction))
        assert model.certificate()
    assert np.median(errors) < 0.02


def test_single_index_link_is_exact_and_scale_invariant(rng):
    x = rng.normal(size=(80, 2))
    y = -np.exp(x @ [0.6, -0.8]) + 0.1 * rng.normal(size=80)
    model = SingleIndexRegressor("decreasing concave").fit(x, y)
    assert_allclose(
        model.fitted_, oracles.fit_curve(x @ model.coef_, y, np.ones(80), "decreasing concave"), atol=1e-8
    )
    assert_allclose(model.coef_, [0.6, -0.8], atol=0.05)
    rescaled = SingleIndexRegressor("decreasing concave").fit(x * [1e4, 1e-3] + 50, y)
    assert_allclose(rescaled.fitted_, model.fitted_, atol=1e-3)


@pytest.mark.parametrize("name", UNIVARIATE_MODELS)
def test_univariate_certificate_detects_perturbations(name, rng):
    x = np.sort(rng.random(200))
    cone = CONES[name] if name in CONES else Cone(name)
    fit = CurveFit.create(cone, x, normalize_response(np.cos(9 * x) + np.sin(31 * x) + rng.normal(size=200)))
    values, perturbation = fit.curve.values, 1e-5 * (x - 0.5) ** 2
    exact = values.copy()
    values[:] = fit.means
    assert fit.compute_certificate().feasibility > 1e-3
    values[:] = exact + 1e-6
    assert fit.compute_certificate().optimality > 1e-7
    values[:] = exact + perturbation - perturbation.mean()
    assert not fit.compute_certificate()


def test_certificate_detects_feasible_suboptimal_fit(rng):
    x, y = rng.random((100, 2)), rng.normal(size=100)
    increasing, convex = y + 3 * x.sum(1), y + 20 * (x[:, 0] - 0.5) ** 2
    response = normalize_response(increasing)
    fit = DominanceFit.create(OrderTransform(np.ones(2), False, 0.0), 1, x, response)
    fit.fit.values[:] = response.y.mean()
    certificates = [fit.compute_certificate()]
    for constraint, target in [(Cone(1), increasing), (Cone(2), convex), (Unimodal(), -convex)]:
        fit = CurveFit.create(constraint, x[:, 0], normalize_response(target))
        fit.curve.values[:] = fit.response.y.mean()
        certificates.append(fit.compute_certificate())
    for certificate in certificates:
        assert max(certificate.feasibility, certificate.orthogonality) < 1e-12 < 1e-2 < certificate.optimality


def test_certificate_detects_accumulated_convexity_violations():
    x = np.linspace(0, 1, 10**5)
    fit = CurveFit.create(Cone(2), x, normalize_response(x))
    fit.curve.values[:] -= 1e-3 * x**2
    assert fit.compute_certificate().feasibility > 1e-5


def test_iteration_limit_raises_convergence_error(monkeypatch, rng):
    x = rng.normal(size=(40, 1)) + 0.3 * rng.normal(size=(40, 2))
    y = x.sum(1) + rng.normal(size=40)
    monkeypatch.setattr(_additive, "MAX_SWEEPS", 3)
    monkeypatch.setattr(_interior_point, "MAX_STEPS", 3)
    for model in AdditiveShapeRegressor(), ConvexRegressor():
        with pytest.raises(shape.ConvergenceError, match="did not converge"):
            model.fit(x, y)


@pytest.mark.parametrize("digits", [3, 5])
def test_additive_fit_matches_oracle_on_nearly_collinear_columns(digits, rng):
    u = rng.random(100)
    x, y = np.c_[u, (2.54 * u).round(digits)], u**2 + 0.3 * rng.normal(size=100)
    expected = oracles.fit_additive(x, y, np.ones(100), ["convex"] * 2)
    assert_allclose(AdditiveShapeRegressor("convex").fit(x, y).fitted_, expected, atol=1e-5)


@pytest.mark.parametrize(
    "model", [ConvexRegressor(), ConvexRegressor(monotone="increasing"), SingleIndexRegressor("convex", 2)]
)
def test_rounding_does_not_increase_rank(model, rng):
    x = rng.dirichlet([1, 1, 1], 40)
    y = (x**2).sum(1) + x[:, 0] + 0.1 * rng.normal(size=40)
    expected, df = model.fit(x, y).fitted_, model.df_
    for rounded in x.astype(np.float32), np.c_[x.round(6), np.ones((40, 5))]:
        assert_allclose(model.fit(rounded, y).fitted_, expected, atol=1e-3)
        assert model.df_ == df


@pytest.mark.parametrize("outlier", [9999, 999_999, 1e9])
@pytest.mark.parametrize(
    "model",
    [ConvexRegressor(), ConvexRegressor(monotone=["increasing", "decreasing"]), SingleIndexRegressor()],
)
def test_outlying_row_does_not_reduce_rank(model, outlier, rng):
    x = rng.random((60, 2))
    x[0] = outlier
    y = x[:, 0] - x[:, 1]
    assert_allclose(
        model.fit(x, y).predict(x)[1:], y[1:], atol=0.02 if isinstance(model, SingleIndexRegressor) else 1e-6
    )


@pytest.mark.parametrize("outlier", [1e6, 1e8])
def test_concave_fit_converges_with_one_outlying_value(outlier, rng):
    for _ in range(5):
        x = rng.lognormal(size=(40, 2))
        y = np.log1p(x).sum(1) + 0.3 * rng.normal(size=40)
        x[0, 0] = outlier
        model = ConvexRegressor(concave=True).fit(x, y)
        assert_allclose(model.predict(x), model.fitted_, atol=1e-6)
        # The fit can interpolate row 0 with a steep slope, so removing the row cannot increase the RSS.
        assert ConvexRegressor(concave=True).fit(x[1:], y[1:]).rss_ <= model.rss_ + 1e-6 < np.var(y) * 40


def test_predict_matches_fitted_values_with_rounded_sum_column(rng):
    x = rng.lognormal(3, 2, (80, 2)).round(2)
    x = np.c_[x, (1.19 * x.sum(1)).round(2)]
    model = ConvexRegressor(True, "increasing").fit(x, np.log1p(x).sum(1) + 0.3 * rng.normal(size=80))
    assert_allclose(model.predict(x), model.fitted_, atol=1e-7)


@pytest.mark.parametrize("model", [AdditiveShapeRegressor(), SingleIndexRegressor()])
def test_predictions_are_independent_of_column_order(model, rng):
    for x, queries in rng.lognormal(size=(3, 2, 80, 3)):
        y = np.log1p(x).sum(1) + 0.3 * rng.normal(size=80)
        expected = model.fit(x, y).predict(queries)
        assert_allclose(model.fit(x[:, ::-1], y).predict(queries[:, ::-1]), expected, atol=1e-6)
