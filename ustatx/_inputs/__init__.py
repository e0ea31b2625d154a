"""Validates the user's data once, and converts it to samples."""

from ustatx._inputs.functions import apply_row_function
from ustatx._inputs.read import (
    encode_sample,
    read_like,
    read_pooled,
    read_sample,
    validate_same_length,
)
from ustatx._inputs.sample import ColumnScales, Sample
from ustatx._inputs.tables.ambiguity import validate_row_order

__all__ = [
    "ColumnScales",
    "Sample",
    "apply_row_function",
    "encode_sample",
    "read_like",
    "read_pooled",
    "read_sample",
    "validate_row_order",
    "validate_same_length",
]
