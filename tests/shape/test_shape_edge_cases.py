"""Property tests of ustatx.shape on edge-case data, and its argument validation."""

import inspect
import itertools

import numpy as np
import pytest
import shape_oracles as oracles
from error_checks import (
    call_allowing_error,
    call_expecting_error,
    call_requiring_success,
    check_argument_validation,
)
from hypothesis import given
from hypothesis import strategies as st
from strategies import ROW_COUNTS, matrix_specs

from ustatx import shape

UNIVARIATE_MODELS = {
    "increasing": shape.IsotonicRegressor(),
    "concave": shape.ConvexRegressor(True),
    "decreasing convex": shape.ConvexRegressor(monotone="decreasing"),
    3: shape.KMonotoneRegressor(3),
}
OTHER_MODELS = [
    shape.UnimodalRegressor(),
    shape.ConvexRegressor(),
    shape.ConvexRegressor(True, "increasing"),
    shape.PartialOrderRegressor("majorization"),
    shape.AdditiveShapeRegressor("convex"),
    shape.SingleIndexRegressor("convex", n_starts=1),
]
WEIGHT_FUNCTIONS = st.sampled_from(
    [np.ones_like, np.exp, lambda z: 1e200 * np.exp(3 * z), lambda z: z > -0.5]
)


def normalize(values):
    """Return `values` mapped onto [0, 1], and the affine map that does it."""
    low, scale = values.min(), np.ptp(values) or 1
    return (values - low) / scale, lambda other: (other - low) / scale


def assert_close(actual, expected, y, weights):
    rounding_error = 1e-15 * abs(y).max() / (np.ptp(y) or np.inf)
    assert np.sqrt(np.average(np.square(actual - expected), weights=weights)) <= 1e-6 + rounding_error


def get_required_errors(*arrays, weights=1):
    return {
        "values of size at most": max(abs(array).max() for array in arrays) > 1e280,
        "weight": not np.any(weights),
    }


@given(st.sampled_from(list(UNIVARIATE_MODELS)), ROW_COUNTS, matrix_specs(), matrix_specs(), WEIGHT_FUNCTIONS)
def test_univariate_fit_matches_reference(name, n, x_spec, y_spec, compute_weights):
    (formatted_x, x), (formatted_y, y) = x_spec.generate(n, 1), y_spec.generate(n, 1)
    weights = 1.0 * compute_weights(np.random.default_rng(n).normal(size=n))
    required = get_required_errors(x, y, weights=weights)
    model = call_expecting_error(
        required, {}, UNIVARIATE_MODELS[name].fit, formatted_x, np.ravel(formatted_y), weights
    )
    if model is None:
        return
    assert model.certificate()
    assert np.isfinite(call_requiring_success(model.predict, formatted_x)).all()
    points, is_used = x[:3, 0], weights > 0
    x, y, fitted, weights = (
        x[is_used, 0],
        y[is_used, 0],
        model.fitted_[is_used],
        weights[is_used] / weights.max(),
    )
    if hasattr(model, "confidence_interval"):
        distinct_count = len(np.unique(x))
        allowed = {
            "at least 2 distinct x": distinct_count < 2 or len(x) <= 1.5 * model.df_,
            "at least 4 distinct x": name != "increasing" and distinct_count < 4 * model.df_,
            "within the data": points.min() < x.min() or points.max() > x.max(),
        }
        call_allowing_error(allowed, model.confidence_interval, points)
    target, apply_normalization = normalize(y)
    # On these patterns the dense oracle is accurate only for the monotone fit.
    if name == "increasing" or x_spec.pattern not in ("heavy tails", "an outlier"):
        expected = oracles.fit_curve(x if name == "increasing" else normalize(x)[0], target, weights, name)
        assert_close(apply_normalization(fitted), expected, y, weights)


@given(
    st.sampled_from(OTHER_MODELS),
    st.integers(1, 14),
    st.integers(2, 3),
    matrix_specs(),
    matrix_specs(),
    WEIGHT_FUNCTIONS,
)
def test_fit_is_certified_and_finite(model, n, d, x_spec, y_spec, compute_weights):
    formatted_x, x = x_spec.generate(n, 1 if isinstance(model, shape.UnimodalRegressor) else d)
    formatted_y, y = y_spec.generate(n, 1)
    weights = 1.0 * compute_weights(np.random.default_rng(n).normal(size=n))
    required = get_required_errors(x, y, weights=weights)
    if call_expecting_error(required, {}, model.fit, formatted_x, np.ravel(formatted_y), weights) is not None:
        assert model.certificate()
        assert np.isfinite([model.fitted_, model.predict(formatted_x)]).all()


def compute_isotonic_grid(y):
    """Brunk's minimum lower sets algorithm, which is exact under ties, unlike the least-squares solvers."""
    row_count, column_count = y.shape
    lengths = np.array(list(itertools.combinations_with_replacement(range(column_count, -1, -1), row_count)))
    lower_sets = (np.arange(column_count) < lengths[..., None]).reshape(-1, y.size)
    fitted, is_remaining = np.empty(y.size), np.ones(y.size, bool)
    while is_remaining.any():
        candidates = lower_sets[(lower_sets & is_remaining).any(1)] & is_remaining
        means = candidates @ y.ravel() / candidates.sum(1)
        level_set = candidates[means.argmin()]
        fitted[level_set], is_remaining[level_set] = means.min(), False
    return fitted


@given(st.integers(1, 6), st.integers(1, 6), matrix_specs())
def test_partial_order_fit_matches_reference(row_count, column_count, spec):
    formatted, y = spec.generate(row_count, column_count)
    edges = oracles.find_dominance_pairs(np.indices(y.shape).reshape(2, -1).T)
    target, apply_normalization = normalize(y.ravel())
    for call in (shape.isotonic_grid, formatted), (shape.isotonic_dag, y.ravel(), edges):
        if result := call_expecting_error(get_required_errors(y), {}, *call):
            expected = compute_isotonic_grid(target.reshape(y.shape))
            assert_close(apply_normalization(result.fitted.ravel()), expected, y, None)
            assert result.certificate()


ISOTONIC_FIT = shape.IsotonicRegressor().fit(range(9), np.cos(range(9)))
CONVEX_FIT = shape.ConvexRegressor().fit(range(30), np.cos(range(30)))


@pytest.mark.parametrize(
    ("function", "arguments", "valid_labels"),
    [
        (shape.isotonic_dag, ([2, 1], [(0, 1)], [1, 2]), {"y": "[1,2]", "edges": "[]", "w": "None [1,2]"}),
        (shape.isotonic_grid, ([2, 1], [1, 2]), {"Y": "[1,2]", "w": "None [1,2]"}),
        (
            shape.risk_bound,
            ([1, 2], 1),
            {"truth": "[1,2]", "sigma": "2.5", "x": "[1,2]", "estimated": "True"},
        ),
        # The monotone cone has a closed form, so the simulation's limit on n_resamples does not apply.
        (shape.statistical_dimension, (2,), {"x": "[1,2]", "n_resamples": "1e400"}),
        (ISOTONIC_FIT.confidence_interval, (4,), {"x": "True -1 0 2.5 [1,2]"}),
        (CONVEX_FIT.confidence_interval, (4,), {"x": "True 0 2.5 [1,2]", "slope": "True"}),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_invalid_arguments_are_rejected(function, arguments, valid_labels):
    bound_arguments = inspect.signature(function).bind(*arguments)
    bound_arguments.apply_defaults()
    check_argument_validation(function, bound_arguments, valid_labels)
