"""Cantor's pairing of N^d with N."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from ustatx._utils.indexing import Array
from ustatx._utils.validation import validate_array_size, validate_integer

_INT64_MAX = 2**63 - 1
_OVERFLOW_MESSAGE = "a position exceeds the int64 range; pass that index as a tuple of Python integers"


def pair(indices: Any) -> Any:
    """Return the position of a multi-index a: sum_j binom(s_j + j - 1, j), where s_j = a_1 + ... + a_j.

    It orders by total degree, so the first binom(p + d, d) positions are those of degree at most p.

    Parameters
    ----------
    indices : sequence of int, or array of shape (..., d)
        A plain sequence gives a Python integer of any size. An array gives int64, or OverflowError.

    Returns
    -------
    int, or ndarray of shape (...)

    Examples
    --------
    >>> from ustatx import cantor
    >>> cantor.pair([1, 0, 1]), cantor.unpair(6, 3)
    (6, (1, 0, 1))
    """
    if isinstance(indices, list | tuple) and not any(np.ndim(index) for index in indices):
        if not indices:
            raise ValueError("indices must have at least one entry")
        sums = itertools.accumulate(validate_integer("each index", index, 0) for index in indices)
        return sum(math.comb(total + j, j + 1) for j, total in enumerate(sums))
    array = _validate_naturals("indices", indices)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"indices must have shape (..., d) with d >= 1, got {array.shape}")
    position, total = np.zeros((2, *array.shape[:-1]), np.int64)
    for j in range(1, array.shape[-1] + 1):
        total = total + array[..., j - 1]
        if (total < 0).any() or math.comb(int(total.max(initial=0)) + j - 1, j) > _INT64_MAX:
            raise OverflowError(_OVERFLOW_MESSAGE)
        with np.errstate(over="ignore"):
            position = position + _compute_binomials(total, j)
        if (position < 0).any():
            raise OverflowError(_OVERFLOW_MESSAGE)
    return position


def unpair(k: Any, d: int) -> Any:
    """Return the multi-index at position `k`. This is the inverse of `pair`.

    Parameters
    ----------
    k : int or array_like of int
    d : int
        The length of a multi-index.

    Returns
    -------
    tuple of int, or ndarray of shape (..., d)
        A tuple for one integer, which may be of any size. An array gives int64.
    """
    d, is_scalar = validate_integer("d", d, 1, 100_000), np.ndim(k) == 0 and not isinstance(k, np.ndarray)
    remainder: Any = validate_integer("k", k, 0) if is_scalar else _validate_naturals("k", k)
    validate_array_size("the indices", np.size(k), d)
    sums = []
    for j in range(d, 0, -1):
        total = _find_largest_sum(remainder if is_scalar else int(remainder.max(initial=0)), j)
        if not is_scalar and j > 1:
            low, high = np.zeros_like(remainder), np.full_like(remainder, total)
            while (low < high).any():
                middle = high - (high - low) // 2
                is_within = _compute_binomials(middle, j) <= remainder
                low, high = np.where(is_within, middle, low), np.where(is_within, high, middle - 1)
            total = low
        sums.append(remainder if j == 1 else total)
        offset = math.comb(total + j - 1, j) if is_scalar else _compute_binomials(sums[-1], j)
        remainder = remainder - offset
    differences = map(operator.sub, sums[::-1], [0, *sums[:0:-1]])
    return tuple(differences) if is_scalar else np.stack(list(differences), axis=-1)


def _validate_naturals(name: str, values: Any) -> Array:
    array = np.asarray(values)
    is_integer_objects = array.dtype.kind == "O" and all(isinstance(value, int) for value in array.flat)
    if array.dtype.kind not in "iu" and not is_integer_objects:
        raise TypeError(f"{name} must be integers, got dtype {array.dtype}")
    if array.size and array.min() < 0:
        raise ValueError(f"{name} must not be negative, got {array.min()}")
    if array.size and int(array.max()) > _INT64_MAX:
        raise OverflowError(f"{name} exceeds the int64 range; pass Python integers one at a time")
    return array.astype(np.int64)


def _find_largest_sum(position: int, j: int) -> Any:
    """Return the largest s with binom(s + j - 1, j) <= position."""
    low, high = 0, 1
    while math.comb(high + j - 1, j) <= position:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if math.comb(middle + j - 1, j) <= position else (low, middle)
    return low


def _compute_binomials(sums: Array, j: int) -> Array:
    """Return binom(s + j - 1, j), which must fit in int64. For j > 3 that limits s enough to use a table."""
    if j > 3:
        table = [math.comb(s + j - 1, j) for s in range(int(sums.max(initial=0)) + 1)]
        return np.array(table, np.int64)[sums]
    result = sums
    for k in range(2, j + 1):  # result * (s + k - 1) / k, dividing first
        result = result // k * (sums + k - 1) + result % k * (sums + k - 1) // k
    return result
