"""The base classes of every public result, which convert it to JSON types or to a data frame."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from ustatx._utils.validation import validate_choice


class Result:
    """Exports the public dataclass fields, followed by `_exported_attributes`."""

    _exported_attributes: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the result in the plain types that JSON has.

        Returns
        -------
        dict
            Arrays are lists, infinite and NaN values are None, and a kernel is its name and parameters.
        """
        return convert_to_json_types(self._get_exported_values())

    def _get_exported_values(self) -> dict[str, Any]:
        return _get_public_fields(self) | {name: getattr(self, name) for name in self._exported_attributes}


class TabularResult(Result):
    """`_frame_columns` names the attributes that are columns. A subclass with other names overrides `_get_columns`."""

    _frame_columns: ClassVar[tuple[str, ...]]

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """Return the result as a data frame.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}
            The library of the frame, which must be installed.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame or pyarrow.Table
        """
        import narwhals as nw

        validate_choice("backend", backend, ("pandas", "polars", "pyarrow"))
        columns = {
            name: _build_column(values, allow_objects=backend == "pandas")
            for name, values in self._get_columns().items()
        }
        return nw.from_dict(columns, backend=backend).to_native()

    def _get_columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._frame_columns}


def _build_column(values: Any, allow_objects: bool) -> Any:
    """A tuple holds labels, which may be of any type. They become strings if the frame requires one scalar type."""
    if not isinstance(values, tuple):
        return np.array(values, ndmin=1)
    is_scalar_column = set(map(type, values)) == {int}
    return list(values if allow_objects or is_scalar_column else map(str, values))


def _get_public_fields(record: Any) -> dict[str, Any]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name: getattr(record, field.name) for field in fields if not field.name.startswith("_")}


def compute_or_none(compute: Callable[[], Any]) -> Any:
    """Return None if there are too few rows or groups for a measure of uncertainty, or the rows are unavailable."""
    try:
        return compute()
    except (ValueError, RuntimeError):
        return None


def get_function_name(function: Any) -> str:
    """Unlike the repr of a partial or a bound method, the name shows none of the data that the callable holds."""
    return getattr(function, "__qualname__", type(function).__qualname__)


def convert_to_json_types(value: Any) -> Any:
    """Return `value` as nested dicts with string keys, lists, strings, finite numbers, Booleans and None."""
    if value is None:
        return None
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str | np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        keys = [*map(str, value)]
        unique_keys = keys if len(set(keys)) == len(keys) else map(repr, value)  # 1 and "1" must not collide
        return dict(zip(unique_keys, map(convert_to_json_types, value.values()), strict=True))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return convert_to_json_types(value._asdict())
    if isinstance(value, tuple | list):
        return [*map(convert_to_json_types, value)]
    if isinstance(value, type):
        return value.__qualname__
    if dataclasses.is_dataclass(value):  # a kernel or a statistic, whose subclass may set other attributes
        attributes = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
        parameters = attributes | _get_public_fields(value)
        return {"name": type(value).__name__, "parameters": convert_to_json_types(parameters)}
    if hasattr(value, "tolist"):
        return convert_to_json_types(value.tolist())
    return get_function_name(value) if callable(value) else str(value)
