"""Validation of arguments that are plain numbers, assumed exact, or earlier results that have a `kind`."""

import math
from typing import TypeAlias

from ustatx._utils.validation import validate_bool, validate_integer, validate_real
from ustatx.limits._bound import Bound, Kind

Scalar: TypeAlias = float | Bound

_MAX_COUNT = 10**18


class ArgumentReader:
    """Validates the arguments of one bound, and records whether any of them was estimated."""

    def __init__(self, estimated: bool = False) -> None:
        validate_bool("estimated", estimated)
        self.kind: Kind = "estimated" if estimated else "certified"

    def read_positive(self, name: str, value: Scalar, allow_zero: bool = False) -> float:
        if isinstance(value, Bound):
            self.kind = "estimated" if value.kind == "estimated" else self.kind
            value = float(value)  # raises TypeError for a rate
        return validate_real(name, value, 0, closed=allow_zero)

    def read_optional(self, name: str, value: Scalar | None) -> float | None:
        return None if value is None else self.read_positive(name, value, allow_zero=True)

    def read_order(self, name: str, value: Scalar) -> float:
        """The constants of the bounds overflow for an order below 0.05."""
        return validate_real(name, self.read_positive(name, value), 0.05, closed=True)


def validate_count(name: str, value: int, minimum: int = 1) -> int:
    return validate_integer(name, value, minimum, _MAX_COUNT)


def check_representable(value: float) -> float:
    """Raise for `guard_float64_range` if a product of positive floats silently overflowed or underflowed."""
    if not 0 < value < math.inf:
        raise FloatingPointError
    return value


def get_error_rate(confidence_level: float) -> float:
    return 1 - validate_real("confidence_level", confidence_level, 0, 1)
