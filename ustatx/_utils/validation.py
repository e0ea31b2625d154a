"""Validation of options and sizes. Each error names the argument, the requirement and the value received."""

import contextlib
import math
import numbers
import sys
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ustatx._utils.array_api import detach_tensor

MAX_ARRAY_SIZE = 2 * 10**9  # Entries in any one allocated array: 16 GB of float64


def unwrap_scalar(value: Any) -> Any:
    """Return the Python scalar in a 0-d array or tensor, and any other value unchanged."""
    if getattr(value, "ndim", None) != 0 or isinstance(value, np.generic) or np.ma.is_masked(value):
        return value
    return np.asarray(detach_tensor(value)).item()


def unwrap_scalar_fields(record: Any, *names: str) -> None:
    """Apply `unwrap_scalar` to fields of a frozen dataclass, from its `__post_init__`."""
    for name in names:
        object.__setattr__(record, name, unwrap_scalar(getattr(record, name)))


def validate_real(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, closed: bool = False
) -> float:
    """Return `value` as a finite float in (`low`, `high`), or in [`low`, `high`] if `closed`."""
    value = unwrap_scalar(value)
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number) or not (low <= number <= high if closed else low < number < high):
        left, right = "[" if closed and low > -math.inf else "(", "]" if closed and high < math.inf else ")"
        raise ValueError(f"{name} must be in {left}{low:g}, {high:g}{right}, got {value!r:.40}")
    return number


def validate_integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not low <= int(value) <= high:
        bound = f"at least {low}" if int(value) < low else f"at most {high:,.0f}"
        raise ValueError(f"{name} must be {bound}, got {value!r:.40}")
    return int(value)


def validate_choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    if not isinstance(value, (str, bool, np.bool_)) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")


def validate_bool(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def validate_instance(name: str, value: Any, *expected_types: type) -> None:
    if not isinstance(value, expected_types):
        type_names = " or ".join(expected_type.__name__ for expected_type in expected_types)
        raise TypeError(f"{name} must be of type {type_names}, got {type(value).__name__}")


def _convert_to_float64(name: str, values: Any) -> NDArray[np.float64]:
    try:
        array = np.asarray(detach_tensor(values))
        return array.astype(np.float64, casting="same_kind" if array.dtype.kind == "c" else "unsafe")
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be real numbers, got {values!r:.80}") from None


def validate_real_array(name: str, values: Any) -> NDArray[np.float64]:
    """Return a float64 copy of `values`, which may contain infinities but no NaN."""
    array = _convert_to_float64(name, values)
    if np.count_nonzero(np.isnan(array)):
        raise ValueError(f"{name} must have no missing values, got {values!r:.80}")
    return array


def validate_finite_array(name: str, values: Any) -> NDArray[np.float64]:
    array = _convert_to_float64(name, values)
    if np.count_nonzero(np.isfinite(array)) < array.size:
        validate_real_array(name, values)  # Raises the more specific error for NaN.
        raise ValueError(f"{name} must be finite, got {values!r:.80}")
    return array


def validate_array_size(name: str, *shape: int) -> None:
    """Reject a `shape` with more than MAX_ARRAY_SIZE entries, before the array is allocated."""
    if math.prod(shape) > MAX_ARRAY_SIZE:
        raise ValueError(f"{name} must have at most {MAX_ARRAY_SIZE:,} entries, got shape {shape}")


@contextlib.contextmanager
def guard_float64_range(name: str) -> Iterator[None]:
    """Convert an overflow, or a division by an underflowed value, into a ValueError that names the result."""
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            yield
    except (OverflowError, ZeroDivisionError, FloatingPointError) as error:
        raise ValueError(f"{name} is outside the range of float64 for these inputs; rescale them") from error


def warn_caller(message: str) -> None:
    """Issue a warning attributed to the innermost stack frame outside the package."""
    frame, stack_level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ustatx."):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, stacklevel=stack_level)
