import numpy as np
import pytest
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import parametrize_with_checks
from ustatx_relu import Gaussian, RandomReLURegressor, ReLUKernelRidge, Uniform, WeightedSpline, _gram, _ridge

X = np.array([-1, -0.6, -0.1, 0.3, 0.7, 1])[:, None]
Y = np.array([1, 0, 0.5, 2, 1.5, 3])
GRID = np.linspace(-1, 1, 201)[:, None]


class FirstColumnSpline(WeightedSpline):
    """Fits only the first column, because scikit-learn's checks pass several features."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(self._select_first_column(X), y, sample_weight)

    def predict(self, X):
        return super().predict(self._select_first_column(X))

    def _select_first_column(self, X):
        return X if sparse.issparse(X) or np.asarray(X).ndim != 2 else check_array(X)[:, :1]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


def get_expected_failures(estimator):
    if isinstance(estimator, WeightedSpline):
        names = ["n_features_in", "n_features_in_after_fitting", "fit1d", "fit2d_predict1d"]
        return {f"check_{name}": "it takes one feature, which may be a vector" for name in names}
    if getattr(estimator, "stop_time", None):
        return {"check_regressors_train": "the check sets alpha, which stop_time excludes"}
    return {}


@parametrize_with_checks(
    [
        RandomReLURegressor(),
        RandomReLURegressor(width=8, skip=True),
        RandomReLURegressor(width=100, stop_time=0.1, skip=True),
        ReLUKernelRidge(),
        ReLUKernelRidge(skip=True),
        FirstColumnSpline(lam=0.1, g=Gaussian().g),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (ReLUKernelRidge(0.01), [1.50785531, 0.83243449, 1.75800707]),
        (ReLUKernelRidge(0.01, skip=True), [1.46788805, 0.83228267, 1.75217080]),
        (WeightedSpline(0.01, Gaussian().g), [1.46788805, 0.83228267, 1.75217080]),
        (WeightedSpline(0.01), [1.79997454, 0.86277439, 1.73786252]),
        (ReLUKernelRidge(0.01, law=Uniform(2), skip=True), [1.79997454, 0.86277439, 1.73786252]),
        (ReLUKernelRidge(0.01, law=Uniform(2)), [1.80747425, 0.86319947, 1.74151288]),
    ],
)
def test_predictions_match_reference_values(model, expected):
    np.testing.assert_allclose(model.fit(X, Y).predict([[-1.5], [0], [0.5]]), expected, 0, 1e-8)


@pytest.mark.parametrize(("lam", "expected_distance"), [(0.01, 0.0085), (1, 0.517)])
def test_limit_equals_spline_only_with_skip_term(lam, expected_distance):
    spline = WeightedSpline(lam, Gaussian().g).fit(X, Y).predict(GRID)
    assert abs(ReLUKernelRidge(lam, skip=True).fit(X, Y).predict(GRID) - spline).max() < 1e-12
    distance = abs(ReLUKernelRidge(lam).fit(X, Y).predict(GRID) - spline).max()
    assert distance == pytest.approx(expected_distance, rel=0.01)


@pytest.mark.parametrize("skip", [False, True])
def test_error_decreases_as_inverse_square_root_of_width(skip):
    widths, rng = [100, 800, 6400], np.random.default_rng(0)
    expected = ReLUKernelRidge(0.01, skip=skip).fit(X, Y).predict(GRID[::4])

    def compute_error(width):
        network = RandomReLURegressor(width, 0.01, skip=skip, random_state=rng).fit(X, Y)
        return abs(network.predict(GRID[::4]) - expected).max()

    errors = np.array([np.mean([compute_error(width) for _ in range(100)]) for width in widths])
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.07)
    np.testing.assert_allclose(errors * np.sqrt(widths), 0.83, 0.25)


@pytest.fixture
def dataset():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    return x, np.sin(x).sum(1) + 2, rng.uniform(0.2, 3, 40), rng.normal(size=(9, 3))


@pytest.fixture(params=[False, True])
def batch_sizes(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(_ridge, "_BATCH_ELEMENTS", 100)
        monkeypatch.setattr(_gram, "_PANEL_SIZE", 7)


def build_design(network, x):
    """Return the activations, followed by the skip term's columns."""
    activations = np.maximum(x @ network.weights_.T + network.biases_, 0)
    return np.column_stack([activations, np.ones(len(x)), x]) if network.skip else activations


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("width", [1, 15, 40, 90])
def test_ridge_matches_augmented_least_squares(width, skip, dataset, batch_sizes):
    x, y, weights, x_test = dataset
    network = RandomReLURegressor(width, alpha=0.02, skip=skip, random_state=1).fit(x, y, weights)
    columns = np.sqrt(weights)[:, None] * build_design(network, x)
    stacked = np.vstack([columns, np.sqrt(0.02 * width) * np.eye(width, columns.shape[1])])
    coef = np.linalg.lstsq(stacked, np.concatenate([np.sqrt(weights) * y, np.zeros(width)]))[0]
    np.testing.assert_allclose(network.predict(x_test), build_design(network, x_test) @ coef, 0, 1e-11)


def test_kernel_ridge_matches_bordered_system(dataset, batch_sizes):
    (x, y, weights, x_test), distribution = dataset, Gaussian(0.5, 2)
    gram, affine = distribution.kernel(x, x), np.column_stack([np.ones(40), x])
    system = np.block([[gram + np.diag(0.3 / weights), affine], [affine.T, np.zeros((4, 4))]])
    coef = np.linalg.solve(system, np.concatenate([y, np.zeros(4)]))
    actual = ReLUKernelRidge(alpha=0.3, law=distribution, skip=True).fit(x, y, weights).predict(x_test)
    expected = np.column_stack([distribution.kernel(x_test, x), np.ones(9), x_test]) @ coef
    np.testing.assert_allclose(actual, expected, 0, 1e-11)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("width", [15, 90])
def test_early_stopping_matches_gradient_descent(width, skip, dataset):
    x, y, weights, x_test = dataset
    network = RandomReLURegressor(width, skip=skip, stop_time=0.01, random_state=1).fit(x, y, weights)
    activations, affine = np.split(np.sqrt(weights)[:, None] * build_design(network, x), [width], axis=1)
    coef, target, affine_pinv = np.zeros(width), np.sqrt(weights) * y, np.linalg.pinv(affine)
    for _ in range(5000):
        residuals = target - activations @ coef
        coef += 0.01 / 5000 * 2 * (residuals - affine @ (affine_pinv @ residuals)) @ activations
    coef = np.concatenate([coef, affine_pinv @ (target - activations @ coef)])
    np.testing.assert_allclose(network.predict(x_test), build_design(network, x_test) @ coef, 0, 3e-4)


def test_early_stopping_approximates_ridge():
    """With one row and y = 1, each prediction equals the method's shrinkage factor."""
    differences = []
    for stop_time in np.geomspace(1e-3, 10, 80):
        stopped = RandomReLURegressor(10, stop_time=stop_time, random_state=0).fit([[1]], [1])
        ridge = RandomReLURegressor(10, alpha=stopped.alpha_, random_state=0).fit([[1]], [1])
        differences.append(abs(stopped.predict([[1]]) - ridge.predict([[1]])))
    assert 0.11 < np.max(differences) <= 0.114


@pytest.mark.parametrize("options", [{"alpha": 1e-12}, {"stop_time": 1e4}])
def test_weak_regularization_gives_minimum_norm_interpolant(options):
    network = RandomReLURegressor(200, random_state=0, **options).fit(X, Y)
    np.testing.assert_allclose(network.coef_, np.linalg.pinv(build_design(network, X)) @ Y, 0, 1e-8)


MODELS = [
    ReLUKernelRidge(skip=True),
    RandomReLURegressor(15, skip=True, random_state=0),
    RandomReLURegressor(60, stop_time=0.01, random_state=0),
]


@pytest.mark.parametrize("model", MODELS)
def test_fit_is_invariant_to_dtype_row_order_and_repetition(model, dataset):
    x, y, _, x_test = dataset
    x, y, counts = np.round(3 * x), np.round(20 * y), np.arange(40) % 4
    expected = model.fit(x, y, counts).predict(x_test)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(40), counts))
    for dtype in (np.float64, np.float32, np.int8, object):
        actual = model.fit(np.asfortranarray(x[rows].astype(dtype)), y[rows].astype(dtype)).predict(x_test)
        np.testing.assert_allclose(actual, expected, 0, 1e-9)


@pytest.mark.parametrize("model", MODELS[:2])
def test_skip_term_is_unpenalised_with_collinear_columns(model, dataset):
    x, y, weights, x_test = dataset
    x, x_test = (np.c_[rows, rows[:, 0] - rows[:, 1], np.full(len(rows), 0.1)] for rows in (x, x_test))
    expected = model.fit(x, y, weights).predict(x_test) + 1e6 + 50 * x_test[:, 1]
    actual = model.fit(x, y + 1e6 + 50 * x[:, 1], weights).predict(x_test)
    np.testing.assert_allclose(actual, expected, 0, 1e-8)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (ReLUKernelRidge(lam=1, alpha=1), X, "not both"),
        (ReLUKernelRidge(lam=1), np.eye(3), "pass alpha"),
        (ReLUKernelRidge(alpha=0), X, "alpha must be a positive"),
        (ReLUKernelRidge(law="cauchy"), X, "law must be"),
        (ReLUKernelRidge(law="uniform"), np.eye(3), "one feature"),
        (ReLUKernelRidge(skip="no"), X, "True or False"),
        (ReLUKernelRidge(), X + 1e9, "standardize X"),
        (ReLUKernelRidge(), np.zeros((20_001, 1)), "at most 20,000"),
        (RandomReLURegressor(3, skip=True, random_state=0), 1e9 * X, "standardize X"),
        (RandomReLURegressor(20_001), np.zeros((20_001, 1)), "at most 20,000"),
        (RandomReLURegressor(10_001, stop_time=1), np.zeros((10_001, 1)), "at most 10,000"),
        (RandomReLURegressor(10**12), X, "at most 200,000,000"),
        (RandomReLURegressor(2.5), X, "width must be"),
        (RandomReLURegressor(stop_time=1, alpha=1), X, "must be None"),
        (RandomReLURegressor(stop_time=-1), X, "stop_time must be"),
    ],
)
def test_invalid_input_is_rejected(model, x, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x, np.ones(len(x)))
