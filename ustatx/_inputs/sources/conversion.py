"""Conversion of array-likes in host memory to NumPy arrays of real numbers."""

import datetime
import decimal
import numbers
from typing import Any

import numpy as np

from ustatx._utils.array_api import detach_tensor
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.validation import guard_float64_range

REAL_DTYPE_KINDS = "fiub"
BFLOAT16_BIT_COUNT = 8  # its significant bits, so that it ranks below the more precise float16
_FLOAT_DTYPES = np.dtype(np.float64), np.dtype(np.float32)


def create_missing_value_error(name: str, row_index: int, detail: str = "") -> ValueError:
    return ValueError(
        f"{name} must have no missing or infinite values, but row {row_index} has one{detail}; drop or impute it"
        ", or for NaN pass nan_policy='omit' to an estimator or test. A missing cell is data only in a data frame "
        "under a 'median' bandwidth"
    )


def create_empty_input_error(name: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"{name} must have at least one row and one column, got shape {tuple(shape)}")


def get_float_bit_count(dtype_name: str) -> int:
    """Return 16 or 32 for a float dtype of that size, BFLOAT16_BIT_COUNT for bfloat16, and 64 for any other dtype."""
    if "bfloat16" in dtype_name:
        return BFLOAT16_BIT_COUNT
    return next((count for count in (16, 32) if f"float{count}" in dtype_name.lower()), 64)


def is_null(value: Any) -> bool:
    """Return whether `value` is None, or pandas' NA or NaT."""
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def to_numpy(name: str, data: Any) -> Array:
    """Return `data` as a NumPy array, in which each masked value is NaN."""
    if hasattr(data, "tocsr"):
        raise TypeError(f"{name} must be dense, got a sparse matrix; pass {name}.toarray()")
    if isinstance(data, (list, tuple)) and data and hasattr(data[0], "shape") and not np.isscalar(data[0]):
        data = [row if type(row) is np.ndarray else to_numpy(name, row) for row in data]
    try:
        return fill_masked_values(detach_tensor(data))
    except ValueError as error:
        raise ValueError(
            f"{name} must have rows of equal length, got a ragged sequence; if it holds batches, concatenate them"
        ) from error


def fill_masked_values(data: Any) -> Array:
    """Return a plain array with NaN for each masked value. A netCDF4 variable has a mask once it is read."""
    array = np.asanyarray(data)
    if type(array) is np.ndarray or not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind not in REAL_DTYPE_KINDS:
        missing_value = np.timedelta64("NaT") if array.dtype.kind == "m" else np.array(None)
        return np.where(np.ma.getmaskarray(array), missing_value, np.asarray(array))
    return np.ma.filled(array.astype(np.promote_types(array.dtype, np.float32)), np.nan)


def to_seconds(name: str, durations: Any) -> Any:
    """Convert a NumPy or Dask array of timedelta64 to float64 seconds, with NaN for NaT."""
    if np.datetime_data(durations.dtype)[0] in ("Y", "M", "generic", "as"):
        raise TypeError(
            f"{name} must hold durations in a fixed unit from weeks to femtoseconds, got dtype {durations.dtype}; "
            "convert them to numbers in a unit of your choice"
        )
    return durations / np.timedelta64(1, "s")


def to_real_dtype(name: str, array: Array) -> Array:
    """Convert an array whose dtype is not in REAL_DTYPE_KINDS to float64, if its values are real numbers."""
    kind = array.dtype.kind
    if kind == "V" and array.dtype.names is None and np.can_cast(array.dtype, np.float64):  # JAX's bfloat16
        return array.astype(np.float64)
    if kind == "m":
        return to_seconds(name, array)
    if kind == "O" and all(isinstance(value, datetime.timedelta) for value in array.flat):
        return np.reshape([value.total_seconds() for value in array.flat], array.shape)
    if kind == "O":
        for flat_index, value in enumerate(array.flat):
            if not isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
                row_index = flat_index // (array.size // len(array))
                if is_null(value):
                    raise create_missing_value_error(name, row_index)
                raise TypeError(f"{name} must hold real numbers, but row {row_index} holds {value!r:.60}")
        with guard_float64_range(name):
            return array.astype(np.float64)
    remedy = {
        "c": "put the real and imaginary parts in separate columns",
        "M": "convert dates to numbers in a unit of your choice",
    }.get(kind, "to have text read as categories, pass a data frame")
    raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype.name}; {remedy}")


def to_contiguous_float(block: Any) -> Array:
    """Return `block` as the contiguous float32 or float64 matrix that the core reads, without a copy if possible."""
    block = block if type(block) is np.ndarray else fill_masked_values(block)
    dtype = block.dtype if block.dtype in _FLOAT_DTYPES else np.float64
    if not (block.flags.c_contiguous and block.flags.aligned and block.dtype is dtype):
        block = copy_into(np.empty(block.shape, dtype), block)
    return block if block.ndim == 2 else block.reshape(len(block), -1)


def copy_into(out: Array, block: Array) -> Array:
    """Copy `block`, 128 columns at a time if it is Fortran-ordered and each column is on a different page."""
    if block.ndim == 2 and block.strides[1] > max(block.strides[0], 1024):
        for columns in iterate_chunks(block.shape[1], 1, 128):
            out[:, columns] = block[:, columns]
    else:
        out[...] = block
    return out
