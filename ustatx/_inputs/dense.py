"""Reads numeric input into dense float64 arrays, for the modules that do not use the engine."""

from typing import Any

import numpy as np

from ustatx._inputs.read import read_sample
from ustatx._utils.indexing import Array
from ustatx._utils.validation import validate_array_size


def read_matrix(name: str, data: Any) -> Array:
    validate_array_size(name, *getattr(data, "shape", ()))  # before any memory is allocated
    sample = read_sample(name, data)
    if not sample.is_numeric:
        raise TypeError(
            f"{name} must have only numeric columns, got a text or category column; encode or drop it"
        )
    return sample.rows.read_all().astype(np.float64, copy=False)


def read_vector(name: str, data: Any, size: int | None = None) -> Array:
    values = read_matrix(name, data)
    if values.shape[1] != 1 or size not in (None, len(values)):
        raise ValueError(
            f"{name} must be one column{f' of {size} values' if size else ''}, got shape {values.shape}"
        )
    return values[:, 0]
