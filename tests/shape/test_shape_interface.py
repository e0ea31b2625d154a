"""scikit-learn compatibility, input handling, error messages and plots of ustatx.shape."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from ustatx import shape
from ustatx.shape import (
    AdditiveShapeRegressor,
    ConvexRegressor,
    IsotonicRegressor,
    KMonotoneRegressor,
    PartialOrderRegressor,
    SingleIndexRegressor,
    UnimodalRegressor,
)

MODELS = [
    (IsotonicRegressor(), 1),
    (UnimodalRegressor(), 1),
    (KMonotoneRegressor(), 1),
    (ConvexRegressor(monotone="increasing"), 1),
    (ConvexRegressor(), 2),
    (PartialOrderRegressor(), 2),
    (AdditiveShapeRegressor(["convex", "increasing"]), 2),
]


class SingleColumnMixin:
    """Selects one column, so that scikit-learn's multi-column checks can run on a univariate regressor."""

    _accepts_1d_input = False

    def _solve(self, x, response):
        self._column = 4 if x.shape[1] == 10 else 0  # the informative column of their data set
        return super()._solve(x[:, [self._column]], response)

    def _predict(self, x):
        return super()._predict(x[:, [self._column]])


class Isotonic(SingleColumnMixin, IsotonicRegressor): ...


class Unimodal(SingleColumnMixin, UnimodalRegressor): ...


class KMonotone(SingleColumnMixin, KMonotoneRegressor): ...


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        Isotonic(),
        Unimodal(),
        KMonotone(),
        ConvexRegressor(),
        PartialOrderRegressor(),
        AdditiveShapeRegressor(),
        SingleIndexRegressor(n_starts=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimator_passes_scikit_learn_checks(model):
    expected_failures = (
        {"check_fit1d": "a vector is one column"} if isinstance(model, ConvexRegressor) else {}
    )
    results = check_estimator(model, expected_failed_checks=expected_failures)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_estimator_works_in_pipeline_grid_search(rng):
    frame = pd.DataFrame({"dose": rng.random(300), "other": rng.random(300)})
    y = np.sqrt(frame["dose"]) + 0.05 * rng.normal(size=300)
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["dose"])), ConvexRegressor())
    search = GridSearchCV(pipeline, {"convexregressor__concave": [False, True]}).fit(frame, y)
    assert search.best_params_ == {"convexregressor__concave": True}
    assert search.best_score_ > 0.9


def generate_data(rng, column_count, row_count=40):
    x = rng.integers(0, 12, (row_count, column_count))
    return x, (x**2).sum(1) // 9 + rng.integers(0, 9, row_count)


@pytest.mark.parametrize(("model", "column_count"), MODELS)
def test_fit_is_invariant_to_dtype_scale_and_row_order(model, column_count, rng):
    x, y = generate_data(rng, column_count)
    expected, order = clone(model).fit(x.astype(float), y.astype(float)), rng.permutation(len(y))
    for other_x, other_y in [
        (x.astype(np.uint8), y.astype(np.float32)),
        (pd.DataFrame(x), pd.Series(y)),
        (x.tolist(), y),
    ]:
        assert_allclose(clone(model).fit(other_x, other_y).fitted_, expected.fitted_, atol=1e-7)
    assert_allclose(clone(model).fit(x[order], y[order]).fitted_, expected.fitted_[order], atol=1e-7)
    for scale, offset in [(1e-200, 0), (1e200, 0), (1, 1.7e9), (1 / 3, -5)]:
        actual = clone(model).fit(x * scale + offset, y * scale + offset, np.full(len(y), 1 / scale))
        assert_allclose((actual.fitted_ - offset) / scale, expected.fitted_, atol=1e-6)
        assert_allclose((actual.predict(x * scale + offset) - offset) / scale, expected.fitted_, atol=1e-6)
        assert (actual.rss_ / scale, actual.df_) == (pytest.approx(expected.rss_), expected.df_)
        assert actual.certificate()


@pytest.mark.parametrize(("model", "column_count"), MODELS)
def test_zero_weight_rows_are_predicted_but_not_fitted(model, column_count, rng):
    x, y = generate_data(rng, column_count)
    has_weight = np.arange(len(y)) % 4 > 0
    actual, expected = (
        clone(model).fit(x, np.where(has_weight, y, 1e30), has_weight),
        clone(model).fit(x[has_weight], y[has_weight]),
    )
    assert_allclose(actual.fitted_, expected.predict(x), atol=1e-7)
    assert_allclose([actual.rss_, actual.sigma_], [expected.rss_, expected.sigma_])
    assert pickle.loads(pickle.dumps(actual)).certificate()


def test_large_outlier_does_not_round_other_values():
    assert IsotonicRegressor().fit(range(5), [1, 3, 2, 4, 1e18]).fitted_.tolist() == [1, 2.5, 2.5, 4, 1e18]


def test_options_accept_column_names(rng):
    x, y = generate_data(rng, 2)
    frame = pd.DataFrame(x, columns=["a", "b"])
    named = AdditiveShapeRegressor({"b": "decreasing", "a": "convex"}).fit(frame, y)
    assert_allclose(named.fitted_, AdditiveShapeRegressor(["convex", "decreasing"]).fit(x, y).fitted_)
    with pytest.raises(ValueError, match="same order"):
        named.predict(frame[["b", "a"]])


def test_sigma_counts_rows_before_pooling():
    model = IsotonicRegressor().fit([0, 0, 0, 1, 1, 1], [0, 1, 2, 4, 5, 6], [4] * 6)
    assert (model.rss_, model.df_, model.sigma_) == (16, 2, pytest.approx((16 / 3) ** 0.5))
    assert np.isnan(IsotonicRegressor().fit([0, 1, 2], [0, 1, 2]).sigma_)


VECTOR, MATRIX = [0.0, 1, 2], np.eye(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: IsotonicRegressor().fit([0, np.nan, 2], VECTOR), "X must have no missing .* row 1"),
        (
            lambda: IsotonicRegressor().fit(np.ma.masked_equal(VECTOR, 2), VECTOR),
            "X must have no missing .* row 2",
        ),
        (lambda: IsotonicRegressor().fit(VECTOR, [0, 1, np.inf]), "y contains infinity"),
        (
            lambda: IsotonicRegressor().fit(VECTOR, VECTOR, [1, -1, 1]),
            "sample_weight must not be negative, but row 1",
        ),
        (
            lambda: IsotonicRegressor().fit(VECTOR, VECTOR, [1, np.nan, 1]),
            "sample_weight must have no missing",
        ),
        (lambda: IsotonicRegressor().fit(VECTOR, VECTOR, [0, 0, 0]), "all are zero"),
        (lambda: IsotonicRegressor().fit(VECTOR, VECTOR).predict([np.nan]), "X must have no missing"),
        (lambda: IsotonicRegressor().fit(MATRIX, VECTOR), "one column for IsotonicRegressor, got 3"),
        (lambda: IsotonicRegressor("auto").fit(VECTOR, VECTOR), "increasing must be True or False"),
        (lambda: IsotonicRegressor().fit(2**60 + np.arange(3), VECTOR), "too large for float64"),
        (lambda: KMonotoneRegressor(7).fit(VECTOR, VECTOR), "k must be at most 6"),
        (lambda: ConvexRegressor(monotone=True).fit(VECTOR, VECTOR), "monotone must be one of"),
        (
            lambda: ConvexRegressor().fit(np.arange(6002).reshape(-1, 2), np.zeros(3001)),
            "at most 3,000 distinct",
        ),
        (
            lambda: ConvexRegressor().fit(np.eye(400), np.zeros(400)),
            "at most 353 distinct rows .* 400 columns",
        ),
        (
            lambda: PartialOrderRegressor().fit(np.outer(np.arange(100_001), [1, -1]), np.zeros(100_001)),
            "100,000",
        ),
        (lambda: AdditiveShapeRegressor(["convex"]).fit(MATRIX, VECTOR), r"per column of X \(3\), got 1"),
        (lambda: AdditiveShapeRegressor("unknown").fit(MATRIX, VECTOR), "shapes must be one of"),
        (lambda: SingleIndexRegressor().fit(np.eye(101), np.zeros(101)), "at most 100 columns"),
        (
            lambda: shape.isotonic_dag(range(4), [(3, 0), (0, 1), (1, 2), (2, 0)]),
            "acyclic, but nodes 0, 1, 2 are",
        ),
        (lambda: shape.isotonic_dag(VECTOR, [(0, 3)]), "from 0 to 2, got 0 to 3"),
        (lambda: shape.isotonic_dag(VECTOR, [(-1, 2)]), "from 0 to 2, got -1 to 2"),
        (lambda: shape.isotonic_dag(VECTOR, [(0, 1.5)]), "integer indices"),
        (lambda: shape.isotonic_dag(VECTOR, [0, 1, 2]), r"a row \(i, j\)"),
        (lambda: shape.isotonic_grid([[0, np.nan]]), "Y must have no missing"),
        (lambda: shape.isotonic_grid(MATRIX, VECTOR), "w must have the shape of Y"),
        (lambda: shape.isotonic_grid(np.broadcast_to(0.0, (10**5, 10**5))), "at most 100,000,000 cells"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_only_the_regressors_need_scikit_learn():
    script = """
import sys
sys.modules["sklearn"] = None
import ustatx
assert "ustatx.shape" not in sys.modules
from ustatx import shape
print(shape.isotonic_grid([2, 0]).fitted)
shape.IsotonicRegressor
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "[1. 1.]\n"
    assert "install ustatx with its 'sklearn' extra" in process.stderr


def test_plot_draws_data_fit_and_intervals(rng):
    frame = pd.DataFrame({"$cost_$": rng.random(200), "size": rng.random(200)})
    y = (frame**2).sum(axis=1) + 0.1 * rng.normal(size=200)
    for model, x, options, band_count in [
        (IsotonicRegressor(), frame[["$cost_$"]], {}, 1),
        (ConvexRegressor(), frame[["$cost_$"]], {"confidence_level": 0.9}, 1),
        (UnimodalRegressor(), frame[["$cost_$"]], {}, 0),
        (AdditiveShapeRegressor(), frame, {"column": "$cost_$"}, 0),
        (SingleIndexRegressor(n_starts=1), frame, {}, 0),
    ]:
        ax = model.fit(x, y).plot(ax=Figure().subplots(), **options)
        ax.figure.draw_without_rendering()
        (markers, line), queries = ax.lines, ax.lines[1].get_xdata()
        assert (len(ax.collections), len(markers.get_xdata())) == (band_count, 200)
        if x.shape[1] == 1:
            assert_allclose(markers.get_xydata(), np.c_[x, y])
            assert_allclose(line.get_ydata(), model.predict(pd.DataFrame({"$cost_$": queries})))


def test_data_frame_labels_and_dtypes_are_validated(rng):
    frame = pd.DataFrame(rng.random((30, 2)), columns=[1, 0])
    for increasing in {0: True, 1: False}, pd.Series({0: True, 1: False}):
        assert PartialOrderRegressor(increasing=increasing).fit(frame, frame[0] - frame[1]).rss_ < 1e-20
    with pytest.raises(ValueError, match="w must have the columns of Y"):
        shape.isotonic_grid(frame, frame[[0, 1]])
    with pytest.raises(TypeError, match="column 'day' of X"):
        PartialOrderRegressor().fit(
            pd.DataFrame({"a": frame[0], "day": pd.date_range("2020", periods=30)}), frame[0]
        )
