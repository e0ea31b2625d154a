"""Validation of the estimators' input arrays, and their conversion to float64."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ustatx_relu._validation import Array

_MAX_MAGNITUDE = 1e50  # keeps products of a few values finite


def validate_fit_data(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
    """Return `X`, `y` and `sample_weight` as float64 arrays, without the rows of weight 0."""
    X, y = validate_data(estimator, _fill_masked(X), _fill_masked(y), y_numeric=True)
    X, y = _to_float64("X", X), _to_float64("y", y)
    if sample_weight is None:
        return X, y, np.ones(len(y))
    weights = _fill_masked(sample_weight)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != y.shape:
        raise ValueError(f"sample_weight must have the shape of y, {y.shape}, got {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight must be non-negative and not all zero, got a minimum weight of {weights.min():g}"
        )
    is_positive = weights > 0
    return X[is_positive], y[is_positive], _to_float64("sample_weight", weights[is_positive])


def validate_predict_data(estimator: Any, X: Any) -> Array:
    check_is_fitted(estimator)
    return _to_float64("X", validate_data(estimator, _fill_masked(X), reset=False))


def _fill_masked(data: Any) -> Any:
    """Replace masked values with NaN, which scikit-learn rejects. It would otherwise ignore the mask."""
    return np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else data


def _to_float64(name: str, values: Any) -> Array:
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numeric, got dtype {values.dtype}; convert it to numbers")
    floats = values.astype(np.float64, copy=False)
    magnitudes = np.maximum(floats.max(axis=0), -floats.min(axis=0))
    if not (magnitudes <= _MAX_MAGNITUDE).all():
        raise ValueError(f"{name} must be at most {_MAX_MAGNITUDE:g} in magnitude, got {magnitudes.max():g}")
    if values.dtype.kind in "iu" and (magnitudes > 2**53).any():
        is_inexact = (magnitudes > 2**53) & (np.ptp(values, axis=0) > 0)
        if (is_inexact & (np.ptp(floats, axis=0) < 1e-10 * magnitudes)).any():
            raise ValueError(f"{name} has integers too large for float64 to distinguish; subtract an offset")
    return floats
