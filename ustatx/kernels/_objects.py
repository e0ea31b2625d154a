"""Samples of objects that are not vectors, such as strings and graphs, which only a metric function can compare."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NoReturn

import numpy as np

from ustatx._inputs import Sample
from ustatx._inputs.sources.base import HOST, Indices, Location, RowSource
from ustatx._inputs.sources.conversion import create_missing_value_error
from ustatx._utils.indexing import Array

_REMEDY = (
    "to compare objects that are not vectors, pass metric=function, or distances with metric='precomputed'"
)


class ObjectSource(RowSource):
    """One object in each row. Reading the rows as numbers raises an error."""

    def __init__(self, name: str, objects: list[Any]) -> None:
        self.name, self.objects, self.row_count, self.column_count = name, objects, len(objects), 1

    def read_rows(self, indices: Indices, destination: Location = HOST) -> NoReturn:
        raise TypeError(
            f"the rows of {self.name} are objects, got an option or a kernel that needs numeric columns; give every "
            "kernel metric=function, and leave standardize and by_column unset"
        )


class ObjectSample(Sample):
    """A sample whose `rows` is an ObjectSource."""

    __slots__ = ()

    def is_binary(self) -> bool:
        return False

    def prepend_rows(self, points: Sample) -> Sample:
        rows = ObjectSource(self.name, list_rows(points) + list_rows(self))
        return self._replace(rows=rows, sizes=(rows.row_count,), cache={})


def list_rows(x: Sample) -> list[Any]:
    """Return the arguments of a metric function: the objects, or each numeric row as a read-only 1-d array."""
    if isinstance(x.rows, ObjectSource):
        return x.rows.objects
    rows = np.array(x.get_scaled_rows().read_all(), np.float64)
    rows.flags.writeable = False
    return list(rows)


def read_with_objects(
    read: Callable[[list[Any]], Sequence[Sample]],
    groups: Sequence[Mapping[str, Any]],
    allows_objects: Sequence[bool],
    like: Sequence[Sample] | None = None,
) -> list[Sample]:
    """Call `read` with placeholders for the arguments that hold objects, and put the objects in its samples.

    Parameters
    ----------
    read : callable
        It maps the flat list of arguments to one sample for each group.
    groups : sequence of dict
        For each sample, the named arguments that are pooled in it.
    allows_objects : sequence of bool
        For each sample, whether its kernel has a metric function.
    like : sequence of Sample, optional
        The samples of which these are further points.
    """
    arguments: list[Any] = []
    group_objects = []
    for index, (group, is_allowed) in enumerate(zip(groups, allows_objects, strict=True)):
        if like is not None:
            has_objects = isinstance(like[index], ObjectSample)
        else:
            has_objects = is_allowed and not _are_vectors([*group.values()])
        parts = [_list_objects(name, data) for name, data in group.items()] if has_objects else []
        group_objects.append([item for part in parts for item in part])
        arguments += [_create_placeholder(len(part)) for part in parts] or group.values()
        for name, data in group.items():
            # NumPy would read a list of graphs as a matrix of their node labels.
            if not has_objects and _is_container(item := _get_first_item(data)):
                raise TypeError(f"{name} must hold vectors, got a {type(item).__name__} in row 0; {_REMEDY}")
    try:
        samples = read(arguments)
    except (TypeError, ValueError) as error:
        is_about_objects = re.search("must hold|ragged|data frame too|equal length", str(error))
        if (
            type(error) not in (TypeError, ValueError)
            or not is_about_objects
            or all(map(_is_numeric, arguments))
        ):
            raise
        raise type(error)(f"{error}; {_REMEDY}") from None
    return [
        ObjectSample(*sample._replace(rows=ObjectSource(sample.name, objects))) if objects else sample
        for sample, objects in zip(samples, group_objects, strict=True)
    ]


def _create_placeholder(row_count: int) -> Array:
    return np.zeros((row_count, 1))


def _to_items(data: Any) -> Any:
    """Return the rows of a list, tuple, series, NumPy array or array of matrices, or None for any other input."""
    is_array = getattr(data, "ndim", 0) > (0 if isinstance(data, np.ndarray) else 2)
    if is_array or isinstance(data, list | tuple):
        return data
    if not hasattr(type(data), "columns"):  # an Arrow table has to_pylist too
        for name in "to_list", "to_pylist":
            if hasattr(type(data), name):
                return getattr(data, name)()
    return None


def _get_first_item(data: Any) -> Any:
    is_sequence = isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype == object)
    return data[0] if is_sequence and getattr(data, "ndim", 1) and len(data) else None


def _is_container(item: Any) -> bool:
    """Return whether `item` has a length but is neither a sequence nor an array, as a dict, set or graph."""
    return isinstance(item, Sized) and not (isinstance(item, Sequence) or hasattr(item, "shape"))


def _get_vector_length(item: Any) -> int | None:
    """Return the number of values in a number or a flat sequence of numbers, or None for any other object."""
    if isinstance(item, numbers.Number | np.bool_):
        return 1
    if isinstance(item, list | tuple):
        return len(item) if all(isinstance(value, numbers.Number | np.bool_) for value in item) else None
    if _has_numeric_dtype(item) and (axis_count := getattr(item, "ndim", 1)) <= 1:
        return len(item) if axis_count else 1
    return None


def _is_numeric(data: Any) -> bool:
    """Return whether `data` is a numeric array of any shape, or a sequence of vectors of one length."""
    return _has_numeric_dtype(data) or _are_vectors([data])


def _has_numeric_dtype(data: Any) -> bool:
    return hasattr(data, "__dlpack__") and getattr(getattr(data, "dtype", None), "kind", "f") not in "OSTU"


def _are_vectors(arguments: Sequence[Any]) -> bool:
    """Return False if any row is an object, or if rows that are not in a numeric matrix differ in length."""
    lengths: set[int | None] = set()
    for data in arguments:
        is_matrix = _has_numeric_dtype(data) and getattr(data, "ndim", math.inf) <= 2
        if not is_matrix and (items := _to_items(data)) is not None:
            lengths.update(_get_vector_length(item) for item in items if item is not None)
    return None not in lengths and len(lengths) <= 1


def _list_objects(name: str, data: Any) -> list[Any]:
    if (items := _to_items(data)) is None:
        raise TypeError(f"{name} must be a list, array or series of objects, got {type(data).__name__}")
    for row_index, item in enumerate(items):
        if item is None or type(item).__name__ == "NAType" or (isinstance(item, float) and np.isnan(item)):
            raise create_missing_value_error(name, row_index)
    return list(items)
