"""Determines the kind of one column from its values, in a form that no longer depends on the frame library."""

import datetime
import decimal
import enum
import numbers
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ustatx._inputs.sources.conversion import get_float_bit_count, is_null, to_numpy
from ustatx._utils.indexing import Array
from ustatx._utils.validation import guard_float64_range

Kind: TypeAlias = Literal["numeric", "categorical", "ordered", "boolean", "duration", "vector"]
CODED_KINDS = ("categorical", "ordered")

_NUMBER_TYPES = numbers.Real, decimal.Decimal, np.bool_
_DATE_REMEDY = "convert it to a number in a unit of your choice, or drop it"


class Column(NamedTuple):
    """The values of one column of one sample. A missing cell is NaN, or has the code -1."""

    kind: Kind
    values: Array  # of shape (n,), or (n, length) for vectors; indices into `levels` for the coded kinds
    levels: Sequence[Hashable] = ()
    is_declared: bool = False  # whether the dtype is categorical, so that the levels are taken literally
    bit_count: int = 64  # of the original floats

    def find_missing_rows(self) -> Array:
        if self.kind in CODED_KINDS:
            return self.values < 0
        return np.isnan(self.values).any(tuple(range(1, self.values.ndim)))  # type: ignore[return-value]

    def count_levels(self) -> dict[Hashable, int]:
        """Return the number of rows of each level that occurs. The level of a missing cell is None."""
        counts = np.bincount(self.values + 1).tolist()
        return {level: count for level, count in zip([None, *self.levels], counts, strict=False) if count}


def describe_column(name: str, column: Hashable) -> str:
    return name if column is None else f"column {column!r} of {name}"


def read_column(description: str, array: Array) -> Column:
    """Read the NumPy array that a frame library makes of a column whose dtype is not categorical."""
    kind = array.dtype.kind
    if kind in "fiub":
        column_kind: Kind = "vector" if array.ndim > 1 else "boolean" if kind == "b" else "numeric"
        bit_count = 64 if array.itemsize == 8 else get_float_bit_count(array.dtype.name)
        return Column(column_kind, array, bit_count=bit_count)
    if kind == "m":
        return Column("duration", array / np.timedelta64(1, "s"))
    if kind in "OUST" and array.ndim == 1:
        return read_cells(description, array.tolist())
    got, remedy = ("dates", _DATE_REMEDY) if kind == "M" else (f"dtype {array.dtype}", "drop it")
    raise TypeError(f"{description} must hold numbers, categories, durations or vectors, got {got}; {remedy}")


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    if isinstance(cell, (float, np.floating, decimal.Decimal, np.timedelta64)):
        return bool(cell != cell)
    return is_null(cell)


def read_cells(description: str, cells: list[Any]) -> Column:
    """Read Python objects. The kind depends on all of them, so that the order of the rows does not matter."""
    if any(_is_vector_type(cell_type) for cell_type in set(map(type, cells))):
        return _read_vectors(description, cells)
    try:
        distinct = list(dict.fromkeys(cells))
    except TypeError:
        raise _create_object_error(
            description, next(c for c in cells if not isinstance(c, Hashable))
        ) from None
    indices = dict(zip(distinct, range(len(distinct)), strict=True))
    return read_levels(
        description, np.fromiter(map(indices.__getitem__, cells), np.intp, len(cells)), distinct
    )


def read_levels(description: str, codes: Array, distinct: list[Any]) -> Column:
    """Read a column from its `distinct` cells and each row's index into them, which may be -1 for a missing cell."""
    is_present = [not is_missing(cell) for cell in distinct]
    if not all(is_present):
        codes = np.append(np.where(is_present, np.cumsum(is_present) - 1, -1), -1)[codes]
        distinct = [cell for cell, keep in zip(distinct, is_present, strict=True) if keep]
    types = set(map(type, distinct))

    def has_only(*expected: Any) -> bool:
        return all(issubclass(cell_type, expected) for cell_type in types)

    if types and has_only(datetime.timedelta, np.timedelta64):
        seconds = [np.timedelta64(cell) / np.timedelta64(1, "s") for cell in distinct]
        return Column("duration", np.array([*seconds, np.nan])[codes])
    if has_only(*_NUMBER_TYPES):
        with guard_float64_range(description):
            values = np.array([*distinct, np.nan], np.float64)[codes]
        return Column("boolean" if types and has_only(bool, np.bool_) else "numeric", values)
    level_types = str, bytes, enum.Enum, *_NUMBER_TYPES
    if not has_only(*level_types):
        raise _create_object_error(description, next(c for c in distinct if not isinstance(c, level_types)))
    return Column("categorical", codes, distinct)


def _create_object_error(description: str, cell: Any) -> TypeError:
    is_date = (
        isinstance(cell, (datetime.date, datetime.time, np.datetime64)) or type(cell).__name__ == "Period"
    )
    remedy = _DATE_REMEDY if is_date else "drop it, or pass such objects alone with a function as metric="
    return TypeError(
        f"{description} must hold numbers, categories, durations or vectors, got {cell!r:.60}; {remedy}"
    )


def _is_vector_type(cell_type: type) -> bool:
    is_array = hasattr(cell_type, "__array__") and not issubclass(cell_type, np.generic)
    return is_array or issubclass(cell_type, (list, tuple))


def _read_vectors(description: str, cells: list[Any]) -> Column:
    vectors = {row: to_numpy(description, cell) for row, cell in enumerate(cells) if not is_missing(cell)}
    first_row, first = next(iter(vectors.items()))
    for row, vector in vectors.items():
        if vector.shape != first.shape or vector.dtype.kind not in "fiub" or not vector.size:
            raise ValueError(
                f"{description} must hold numeric vectors of one length, but row {row} holds {cells[row]!r:.60}"
                + (f" and row {first_row} has shape {first.shape}" if row != first_row else "")
            )
    values = np.full((len(cells), first.size), np.nan)
    values[list(vectors)] = np.reshape(list(vectors.values()), (len(vectors), -1))
    return Column("vector", values, bit_count=get_float_bit_count(first.dtype.name))
