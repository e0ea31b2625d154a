"""Recognizes values that are roundings of each other, as after a float32 conversion or a text file."""

import numpy as np

from ustatx._utils.indexing import Array

_MIN_DECIMALS, _MAX_RELATIVE_ERROR = 4, 0.01


def are_roundings(low: Array, high: Array) -> Array:
    """Return where one of `low` <= `high` is the other in float32, or rounded to four or more decimals."""
    with np.errstate(all="ignore"):
        gaps = high - low
        is_close = (gaps > 0) & (gaps < np.maximum(10**-_MIN_DECIMALS, 2**-23 * abs(low)))
        if not is_close.any():
            return is_close
        is_close &= (gaps < _MAX_RELATIVE_ERROR * abs(low)) & ((low != low.round()) | (high != high.round()))
        factors = 10 ** np.floor(-np.log10(2 * gaps) + 1e-9)
        low_decimal, high_decimal = np.round(low * factors) / factors, np.round(high * factors) / factors
        is_decimal = ((low_decimal == high) | (high_decimal == low)) & (factors >= 10**_MIN_DECIMALS)
        is_float32 = (low.astype(np.float32) == high) | (high.astype(np.float32) == low)
    return is_close & (is_decimal | is_float32)


def merge_roundings(sorted_values: Array, relative_errors: Array | float = 0.0) -> Array:
    """In each sorted row, replace a value by its predecessor if they differ only by rounding."""
    low, high = sorted_values[:, :-1], sorted_values[:, 1:]
    is_merged = are_roundings(low, high) | (high - low <= relative_errors * abs(low))
    merged = sorted_values.copy()
    merged[:, 1:][is_merged] = -np.inf
    return np.maximum.accumulate(merged, axis=1)
