"""The base class of the regressors: input validation, normalization, and the fitted attributes."""

import math
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from ustatx._inputs.dense import read_matrix, read_vector
from ustatx._utils.indexing import Array
from ustatx.shape._certificate import Certificate
from ustatx.shape._curve_fit import CurveFit, estimate_sigma
from ustatx.shape._preprocessing import Response, read_weights

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ImportError(
        "the regressors of ustatx.shape need scikit-learn: install ustatx with its 'sklearn' extra"
    ) from error


class Fit(Protocol):
    """A solver's result, on the normalized scale of its `Response`."""

    @property
    def df(self) -> int: ...
    def get_fitted_values(self) -> Array: ...
    def predict(self, x: Array) -> Array: ...
    def compute_certificate(self) -> Certificate: ...


def _fill_masked(data: Any) -> Any:
    """Replace masked values with NaN, which validation rejects. scikit-learn would ignore the mask."""
    return np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else data


def _to_2d(X: Any, accepts_1d: bool) -> Any:
    X = _fill_masked(X if hasattr(X, "shape") else np.asarray(X))
    return np.asarray(X)[:, None] if accepts_1d and len(X.shape) == 1 else X


class ShapeRegressor(RegressorMixin, BaseEstimator):
    _accepts_1d_input = False  # whether a 1-D X is read as one column

    def _solve(self, x: Array, response: Response) -> Fit:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Minimise the sum of ``sample_weight * (y - f(X))**2`` over functions f with the shape.

        A weight is an inverse variance, up to a common factor, and a row of weight 0 is ignored. This sets:

        - ``fitted_``, the value of f at each row;
        - ``rss_``, the sum that was minimised;
        - ``df_``, the number of free parameters that the fit used;
        - ``sigma_``, the noise standard deviation at weight 1, or NaN if no degrees of freedom remain. It is the
          square root of ``rss_ / (n - 1.5 df_)`` in one column, and of ``rss_ / (n - df_)`` in more.

        Parameters
        ----------
        X : array_like or data frame of shape (n, d)
            The isotonic, unimodal, k-monotone and convex regressors also take one column as shape (n,).
        y : array_like of shape (n,)
        sample_weight : array_like of shape (n,), optional

        Returns
        -------
        self

        Raises
        ------
        ConvergenceError
            If the solver cannot reach the exact fit.
        """
        self._column_names = list(getattr(X, "columns", ()))
        dtypes = getattr(X, "dtypes", ()) if self._column_names else ()
        if any(getattr(dtype, "kind", "") in ("m", "M") for dtype in dtypes):
            read_matrix("X", X)  # raises an error that names the datetime column, unlike scikit-learn's
        X = _to_2d(X, self._accepts_1d_input)
        validated, y = validate_data(self, X, _fill_masked(y), y_numeric=True, ensure_all_finite=False)
        self._input_epsilon = float(np.finfo(validated.dtype if validated.dtype.kind == "f" else float).eps)
        x, y = read_matrix("X", validated), read_vector("y", y)
        w = read_weights("sample_weight", sample_weight, len(y))
        selection = slice(None) if w.all() else w > 0
        response = Response.create(y[selection], w[selection])
        fit = self._solve(x[selection], response)
        fitted = fit.get_fitted_values()
        rss = response.compute_rss(fitted)
        self._fit, self._response = fit, response
        self.df_ = fit.df
        self.rss_ = response.denormalize_rss(rss)
        self._sigma = estimate_sigma(rss, len(fitted), fit.df, isinstance(fit, CurveFit))
        self.sigma_ = self._sigma * response.scale * math.sqrt(response.weight_scale)
        self.fitted_ = response.denormalize(fitted)
        if len(fitted) < len(y):
            self.fitted_, fitted = response.denormalize(self._predict(x)), self.fitted_
            self.fitted_[selection] = fitted
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The fitted function at each row of `X`.

        Parameters
        ----------
        X : array_like or data frame of shape (m, d)
            As for `fit`.

        Returns
        -------
        ndarray of shape (m,)
        """
        x = self._validate_queries(X)
        return self._response.denormalize(self._predict(x))

    def certificate(self) -> Certificate:
        """Check the conditions that hold only at the exact fit. The result is true if they do, to 1e-8.

        Returns
        -------
        Certificate
        """
        check_is_fitted(self)
        return self._fit.compute_certificate()

    def _predict(self, x: Array) -> Array:
        return self._fit.predict(x)

    def _validate_queries(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        X = _to_2d(X, self._accepts_1d_input and self.n_features_in_ == 1)
        return read_matrix("X", validate_data(self, X, reset=False, ensure_all_finite=False))

    def _broadcast_option(self, name: str, option: Any) -> list[Any]:
        """Return one value per column, from a scalar, a sequence, or a mapping keyed by column name."""
        column_count = self.n_features_in_
        if hasattr(option, "keys"):
            columns, option = self._column_names or list(range(column_count)), dict(option)
            if set(option) != set(columns):
                raise ValueError(
                    f"{name} must have a key for each of X's columns {columns}, got {list(option)}"
                )
            return [option[column] for column in columns]
        values = list(option) if np.ndim(option) else [option] * column_count
        if len(values) != column_count:
            raise ValueError(
                f"{name} must have one entry per column of X ({column_count}), got {len(values)}"
            )
        return values
