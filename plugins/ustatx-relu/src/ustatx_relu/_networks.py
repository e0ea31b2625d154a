"""Networks with a random ReLU layer and a trained linear layer, at finite and infinite width."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from ustatx_relu._distributions import Distribution, DistributionLike, resolve_distribution
from ustatx_relu._gram import compute_gram
from ustatx_relu._inputs import validate_fit_data, validate_predict_data
from ustatx_relu._ridge import STOP_TIME_FACTOR, LeastSquares, Penalty, split_batches
from ustatx_relu._validation import Array, check_limit, validate_positive

_MAX_UNKNOWNS = 20_000  # a Gram matrix of this order takes 3.2 GB
_MAX_EARLY_STOPPING_UNKNOWNS = 10_000  # early stopping also stores the eigenvectors
_MAX_WEIGHTS = 200_000_000


def _resolve_alpha(
    distribution: Distribution, feature_count: int, lam: float | None, alpha: float | None
) -> float:
    if lam is None:
        return 1.0 if alpha is None else validate_positive("alpha", alpha)
    if alpha is not None:
        raise ValueError(f"pass lam or alpha, not both; got lam={lam!r} and alpha={alpha!r}")
    if feature_count != 1:
        raise ValueError(f"lam requires one feature, but X has {feature_count}; pass alpha instead")
    return validate_positive("lam", lam) * float(distribution.g(0.0))


def _validate_skip(skip: Any) -> bool:
    if not isinstance(skip, bool | np.bool_):
        raise ValueError(f"skip must be True or False, got {skip!r}")
    return bool(skip)


class RandomReLURegressor(RegressorMixin, BaseEstimator):
    """f(x) = sum_k w_k relu(b_k + v_k.x), with random b_k and v_k. Only w is trained.

    It minimises the weighted sum of squared errors plus ``alpha * width * |w|^2``, and as the width grows it
    tends to `ReLUKernelRidge`. For N rows and m = min(N, width), fitting takes O(N width m) time and O(m^2)
    memory. m is at most 20,000, or 10,000 with `stop_time`. The layer has at most 200 million weights.

    Parameters
    ----------
    width : int
        The number of units.
    lam : float, optional
        For one feature: the penalty in the units of `WeightedSpline`, so that alpha = lam g(0).
    alpha : float, optional
        The penalty in the units of kernel ridge. It is 1 if none of `lam`, `alpha` and `stop_time` is given.
    law : {"gaussian", "uniform"}, Gaussian or Uniform
        The distribution of b and v. The defaults suit standardized features.
    skip : bool
        Whether to add an unpenalised a + c.x.
    stop_time : float, optional
        In place of a penalty, stop gradient descent from w = 0 at this time: the step size times the number of
        steps, in the limit of small steps. The skip term is optimal at every step.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    biases_, weights_, coef_ : ndarray
        b, v and w, of shapes (width,), (width, d) and (width,).
    intercept_, skip_coef_ : float and ndarray
        a and c, which are 0 without `skip`.
    alpha_ : float
        The penalty. With `stop_time`, it is the closest ridge penalty, 1 / (3.437 stop_time width).
    """

    biases_: Array
    weights_: Array
    coef_: Array
    intercept_: float
    skip_coef_: Array

    def __init__(
        self,
        width: int = 1000,
        lam: float | None = None,
        alpha: float | None = None,
        law: DistributionLike = "gaussian",
        skip: bool = False,
        stop_time: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.width, self.lam, self.alpha, self.law, self.skip = width, lam, alpha, law, skip
        self.stop_time, self.random_state = stop_time, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if isinstance(self.width, bool) or not isinstance(self.width, numbers.Integral) or self.width < 1:
            raise ValueError(f"width must be a positive integer, got {self.width!r}")
        X, y, weights = validate_fit_data(self, X, y, sample_weight)
        (row_count, feature_count), width = X.shape, int(self.width)
        max_unknowns = _MAX_UNKNOWNS if self.stop_time is None else _MAX_EARLY_STOPPING_UNKNOWNS
        check_limit("min(width, row count)", min(row_count, width), max_unknowns, "reduce width")
        check_limit("width * (1 + feature count)", width * (1 + feature_count), _MAX_WEIGHTS, "reduce width")
        distribution = resolve_distribution(self.law, feature_count)
        penalty = self._create_penalty(distribution, feature_count)
        problem = LeastSquares(X, y, weights, _validate_skip(self.skip))
        rng = np.random.default_rng(self.random_state)
        self.biases_, self.weights_ = distribution.draw(width, feature_count, rng)
        if row_count > width:
            coef, intercept, slopes = problem.solve_primal(
                lambda rows: self._compute_activations(X[rows]) * width**-0.5, width, penalty
            )
            coef *= width**-0.5
        else:
            batches = split_batches(width, row_count, row_count // 8)  # each is a pass over the Gram matrix
            gram = compute_gram((self._compute_activations(X, units).T for units in batches), row_count)
            gram /= width
            dual_coef, intercept, slopes = problem.solve_dual(gram, penalty)
            coef = np.concatenate([dual_coef @ self._compute_activations(X, units) for units in batches])
            coef /= width
        self.coef_, self.intercept_, self.skip_coef_, self.alpha_ = coef, intercept, slopes, penalty.alpha
        return self

    def predict(self, X: Any) -> Array:
        X = validate_predict_data(self, X)
        batches = split_batches(len(X), len(self.coef_))
        outputs = [self._compute_activations(X[rows]) @ self.coef_ for rows in batches]
        return np.concatenate(outputs) + X @ self.skip_coef_ + self.intercept_

    def _create_penalty(self, distribution: Distribution, feature_count: int) -> Penalty:
        if self.stop_time is None:
            return Penalty(_resolve_alpha(distribution, feature_count, self.lam, self.alpha))
        if self.lam is not None or self.alpha is not None:
            raise ValueError(f"with stop_time, lam and alpha must be None, got {self.lam} and {self.alpha}")
        stop_time = validate_positive("stop_time", self.stop_time)
        return Penalty(1 / (STOP_TIME_FACTOR * stop_time * self.width), use_early_stopping=True)

    def _compute_activations(self, X: Array, units: slice = slice(None)) -> Array:
        activations = X @ self.weights_[units].T
        activations += self.biases_[units]
        return np.maximum(activations, 0, out=activations)


class ReLUKernelRidge(RegressorMixin, BaseEstimator):
    """f(x) = k(x, X) (K + alpha I)^-1 y, for the law's kernel: `RandomReLURegressor` at infinite width.

    Fitting takes O(N^3) time and O(N^2) memory, for up to 20,000 rows.

    Parameters
    ----------
    lam, alpha, law, skip
        As for `RandomReLURegressor`. With `skip` and one feature, the fit is ``WeightedSpline(lam, law.g)``.

    Attributes
    ----------
    X_fit_, dual_coef_ : ndarray
        The rows of positive weight, and the coefficient of each.
    intercept_, skip_coef_ : float and ndarray
        The skip term, which is 0 without `skip`.
    alpha_ : float
        The penalty used.
    law_ : Gaussian or Uniform
    """

    def __init__(
        self,
        lam: float | None = None,
        alpha: float | None = None,
        law: DistributionLike = "gaussian",
        skip: bool = False,
    ) -> None:
        self.lam, self.alpha, self.law, self.skip = lam, alpha, law, skip

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = validate_fit_data(self, X, y, sample_weight)
        row_count, feature_count = X.shape
        check_limit("the row count", row_count, _MAX_UNKNOWNS, "use RandomReLURegressor or WeightedSpline")
        distribution = resolve_distribution(self.law, feature_count)
        alpha = _resolve_alpha(distribution, feature_count, self.lam, self.alpha)
        problem = LeastSquares(X, y, weights, _validate_skip(self.skip))
        gram = np.empty((row_count, row_count))
        for rows in split_batches(row_count, row_count):
            gram[rows] = distribution.kernel(X[rows], X)
        self.dual_coef_, self.intercept_, self.skip_coef_ = problem.solve_dual(gram, Penalty(alpha))
        self.X_fit_, self.alpha_, self.law_ = X.copy(), alpha, distribution
        return self

    def predict(self, X: Any) -> Array:
        X = validate_predict_data(self, X)
        batches = split_batches(len(X), len(self.X_fit_))
        outputs = [self.law_.kernel(X[rows], self.X_fit_) @ self.dual_coef_ for rows in batches]
        return np.concatenate(outputs) + X @ self.skip_coef_ + self.intercept_
