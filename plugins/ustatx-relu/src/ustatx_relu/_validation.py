"""Validation of parameters and size limits."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]


def validate_positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, got {value!r}")
    return float(value)


def validate_scale(name: str, value: Any) -> float:
    """Validate a scale parameter. The limits keep products and ratios of scales within float64's range."""
    if not 1e-50 <= validate_positive(name, value) <= 1e50:
        raise ValueError(f"{name} must be between 1e-50 and 1e50, got {value!r}")
    return float(value)


def check_limit(name: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ValueError(f"{name} must be at most {limit:,}, got {size:,}; {remedy}")
