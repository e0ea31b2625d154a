"""The Lasso's penalty and error. It minimises |y - Xb|^2 / (2n) + penalty |b|_1, with no intercept."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from ustatx._inputs.dense import read_matrix, read_vector
from ustatx._utils.indexing import Array, get_next_power_of_two
from ustatx._utils.results import Result
from ustatx._utils.validation import guard_float64_range, validate_array_size, validate_real
from ustatx.limits._bound import Bound
from ustatx.tails._arguments import ArgumentReader, Scalar, get_error_rate, validate_count
from ustatx.tails._bootstrap import MultiplierBootstrap
from ustatx.tails._chernoff import compute_radius
from ustatx.tails._norms import product_norm
from ustatx.tails._sparse import restricted_eigenvalue

_MAX_REFITS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Penalty(Bound):
    """A penalty of at least `c` times max |X' noise| / n, at the stated confidence.

    Attributes
    ----------
    value, c : float
    """

    c: float


@dataclasses.dataclass(frozen=True, eq=False)
class LassoFit(Result):
    """The result of `fit_lasso`.

    Attributes
    ----------
    coef : ndarray of shape (p,)
    penalty : Penalty
    residual : float
        The largest violation of the optimality conditions by `coef`, for `lasso_bound`.
    """

    coef: Array
    penalty: Penalty
    residual: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class LassoBound(Bound):
    """The result of `lasso_bound`.

    Attributes
    ----------
    value : float
        A bound on |fit - beta|_2. It is infinite if `gamma` is 0.
    gamma : float
        The restricted eigenvalue.
    prediction_factor : float
        |X (fit - beta)|^2 / n is at most this times |beta|_1, whatever `gamma` is.
    """

    gamma: float
    prediction_factor: float


@guard_float64_range("the Lasso's penalty")
def lasso_radius(
    n: int,
    p: int,
    alpha: Scalar,
    K: Scalar,
    noise_alpha: Scalar,
    noise_K: Scalar,
    *,
    var: Scalar | None = None,
    c: float = 1.1,
    confidence_level: float = 0.95,
    estimated: bool = False,
) -> Penalty:
    """Return the certified penalty from the tails of the features and the noise, whose products have mean 0.

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    alpha, K : float or Bound
        The tail order and norm of each feature.
    noise_alpha, noise_K : float or Bound
        The tail order and norm of the noise.
    var : float or Bound, optional
        A bound on the variance of a feature times the noise.
    c : float
        The ratio of the penalty to the noise's critical value. It must be greater than 1.
    confidence_level, estimated
        As for `mean_radius`.

    Returns
    -------
    Penalty
    """
    reader, n, p = ArgumentReader(estimated), validate_count("n", n), validate_count("p", p)
    order, norm = product_norm(
        reader.read_order("alpha", alpha),
        reader.read_positive("K", K),
        reader.read_order("noise_alpha", noise_alpha),
        reader.read_positive("noise_K", noise_K),
    )
    log_failure = math.log(get_error_rate(confidence_level)) - math.log(p)
    radius = compute_radius(order.value, norm.value, reader.read_optional("var", var), 0, n, n, log_failure)
    return Penalty(validate_real("c", c, 1) * radius, reader.kind, "the Lasso's penalty", c=c)


@guard_float64_range("the Lasso's penalty")
def lasso_penalty(
    X: Any,
    resid: Any,
    *,
    c: float = 1.1,
    confidence_level: float = 0.95,
    n_resamples: int = 2000,
    rng: Any = None,
    workers: int | None = None,
) -> Penalty:
    """Compute the bootstrap penalty from residuals that approximate the noise. `fit_lasso` computes them itself.

    Parameters
    ----------
    X : array_like of shape (n, p)
    resid : array_like of shape (n,)
    c : float
        The ratio of the penalty to the noise's critical value. It must be greater than 1.
    confidence_level, n_resamples, rng, workers
        As for `simultaneous_ci`.

    Returns
    -------
    Penalty
    """
    x = read_matrix("X", X)
    residuals = read_vector("resid", resid, len(x))
    bootstrap = MultiplierBootstrap(len(x), confidence_level, n_resamples, rng, workers)
    return _compute_penalty(x, residuals, c, bootstrap)


def _compute_penalty(x: Array, residuals: Array, c: float, bootstrap: MultiplierBootstrap) -> Penalty:
    factor = validate_real("c", c, 1)
    quantile = bootstrap.compute_quantile(
        x.shape[1], lambda rows, chunk: x[rows, chunk] * residuals[rows, None]
    )
    return Penalty(factor * quantile, "estimated", "the Lasso's penalty", c=factor)


@guard_float64_range("the Lasso's fit")
def fit_lasso(
    X: Any,
    y: Any,
    *,
    c: float = 1.1,
    confidence_level: float = 0.95,
    n_resamples: int = 2000,
    rng: Any = None,
    workers: int | None = None,
) -> LassoFit:
    """Fit scikit-learn's Lasso at the bootstrap penalty, computed first from y and then from each fit's residuals.

    There is no intercept and one penalty for all columns, so centre and scale them first.

    Parameters
    ----------
    X : array_like of shape (n, p)
    y : array_like of shape (n,)
    c : float
        The ratio of the penalty to the noise's critical value. It must be greater than 1.
    confidence_level, n_resamples, rng, workers
        As for `simultaneous_ci`.

    Returns
    -------
    LassoFit
    """
    try:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import Lasso
    except ModuleNotFoundError as error:
        raise ImportError("fit_lasso needs scikit-learn: install ustatx with its 'sklearn' extra") from error
    x = read_matrix("X", X)
    target = read_vector("y", y, len(x))
    bootstrap = MultiplierBootstrap(len(x), confidence_level, n_resamples, rng, workers)
    # The solver squares X and y, so scale both to unit magnitude to prevent overflow.
    x_scale, y_scale = (
        np.float64(get_next_power_of_two(max(array.max(), -array.min()))) for array in (x, target)
    )
    scaled = np.divide(x, x_scale, order="F"), target / y_scale
    model = Lasso(fit_intercept=False, copy_X=False, warm_start=True, tol=1e-13, max_iter=100_000)
    coef = np.zeros(x.shape[1])
    for _ in range(1 + _MAX_REFITS):
        penalty = _compute_penalty(x, target - x @ coef, c, bootstrap)
        if penalty.value == 0:  # the fit is exact
            break
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # checked below
            model.set_params(alpha=penalty.value / x_scale / y_scale).fit(*scaled)
        previous_coef, coef = coef, model.coef_ * y_scale / x_scale
        if np.array_equal(previous_coef, coef):  # the penalty has reached a fixed point
            break
    gradient = x.T @ (target - x @ coef) / len(x)
    violations = np.where(coef, abs(gradient - penalty.value * np.sign(coef)), abs(gradient) - penalty.value)
    residual = float(violations.max(initial=0))
    if getattr(model, "n_iter_", 0) == model.max_iter and residual > 0.01 * penalty.value:
        raise ValueError(
            "the Lasso does not converge on X, whose columns are nearly dependent; centre and scale them"
        )
    return LassoFit(coef, penalty, residual)


@guard_float64_range("the Lasso's error")
def lasso_bound(
    X: Any, lam: Scalar, k: int, *, c: float | None = None, Sigma: Any = None, residual: float = 0.0
) -> LassoBound:
    """Bound the distance from the fit to a true vector with `k` nonzero entries, if `lam` dominates the noise.

    Parameters
    ----------
    X : array_like of shape (n, p)
    lam : Penalty or float
        The result has its `kind`. A plain number is "estimated".
    k : int
    c : float, optional
        At most `lam.c`, which is the default. If `lam` is a plain number, the default is 1.1.
    Sigma : array_like, optional
        As for `restricted_eigenvalue`.
    residual : float
        The fit's optimality residual, if it is not the exact minimiser.

    Returns
    -------
    LassoBound
    """
    x, reader = read_matrix("X", X), ArgumentReader(estimated=not isinstance(lam, Penalty))
    validate_array_size("the Gram matrix of X", x.shape[1], x.shape[1])
    penalty, max_c = reader.read_positive("lam", lam), lam.c if isinstance(lam, Penalty) else math.inf
    margin = validate_real("c", (1.1 if max_c == math.inf else max_c) if c is None else c, 1)
    if margin > max_c:
        raise ValueError(f"c must be at most the penalty's c, {max_c}, got {c}")
    margin = 1 / (1 / margin + validate_real("residual", residual, 0, closed=True) / penalty)
    if margin <= 1:
        raise ValueError(f"residual={residual:g} is too large for lam={penalty:g}; fit more precisely")
    gamma = restricted_eigenvalue(x.T @ x / len(x), k, 2 * margin / (margin - 1), Sigma=Sigma).value
    factor = (1 + 1 / margin) * penalty
    value = factor * math.sqrt(k) / gamma if gamma else math.inf
    return LassoBound(
        value, reader.kind, "the Lasso's l2 error", vacuous=not gamma, gamma=gamma, prediction_factor=factor
    )
