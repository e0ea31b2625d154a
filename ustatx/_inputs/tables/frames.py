"""Reads the columns of pandas, Polars, Arrow and Dask frames, and of sequences of labels."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ustatx._inputs.draws import VariableTable
from ustatx._inputs.sources.conversion import create_empty_input_error, get_float_bit_count
from ustatx._inputs.tables.columns import (
    Column,
    describe_column,
    is_missing,
    read_cells,
    read_column,
    read_levels,
)
from ustatx._utils.array_api import is_library_instance
from ustatx._utils.indexing import Array
from ustatx._utils.records import cached_property


class Frame:
    """The named columns of one sample. The one column of a series has the name None."""

    matrix: Array | None = None  # all the columns at once, if each holds plain floats or integers

    def __init__(self, columns: dict[Hashable, Column]) -> None:
        self.names, self.columns = list(columns), columns

    def get_bit_counts(self) -> list[int]:
        return [column.bit_count for column in self.columns.values()]

    def rename_single_column(self, name: Hashable) -> Frame:
        return Frame({name: self.columns[self.names[0]]}) if len(self.names) == 1 else self


class NumericFrame(Frame):
    """A frame that is read as one matrix, because a frame library takes 30 microseconds to return a column."""

    matrix: Array

    def __init__(self, names: list[Hashable], matrix: Array, bit_counts: list[int]) -> None:
        self.names, self.matrix, self._bit_counts = names, matrix, bit_counts

    def get_bit_counts(self) -> list[int]:
        return self._bit_counts

    @cached_property
    def columns(self) -> dict[Hashable, Column]:  # type: ignore[override]
        parts = zip(self.names, self.matrix.T, self._bit_counts, strict=True)
        return {name: Column("numeric", values, bit_count=bit_count) for name, values, bit_count in parts}


def read_frame(name: str, data: Any) -> Frame | None:
    """Return the columns of a frame, a series or a sequence of labels, or None for any other input."""
    if isinstance(data, Frame):
        return data
    if isinstance(data, VariableTable):
        bit_counts = [get_float_bit_count(values.dtype.name) for values in data.columns]
        return NumericFrame(data.column_names, np.stack(data.columns, axis=1), bit_counts)
    if isinstance(data, (np.ndarray, list, tuple)):
        return Frame({None: read_cells(name, list(np.asarray(data, object)))}) if _has_labels(data) else None
    if is_library_instance(data, "polars", "LazyFrame"):
        raise TypeError(f"{name} must be in memory, got a lazy frame; collect it first")
    if _is_any_instance(data, "dask.dataframe", "DataFrame", "Series"):
        data = data.compute()
    if is_library_instance(data, "pandas", "DataFrame"):
        _validate_pandas_index(name, data.index)
        names = data.columns.tolist()
        series = (values for _, values in data.items())
        return _read_numeric_frame(name, data, names) or _read_columns(
            name, data, names, series, _read_pandas
        )
    if is_library_instance(data, "polars", "DataFrame"):
        names = data.columns
        return _read_numeric_frame(name, data, names) or _read_columns(name, data, names, data, _read_polars)
    if _is_any_instance(data, "pyarrow", "Table", "RecordBatch"):
        index_names = (data.schema.pandas_metadata or {}).get("index_columns", [])
        data = data.select([k for k, column in enumerate(data.column_names) if column not in index_names])
        return _read_columns(name, data, data.column_names, data.columns, _read_arrow)
    if _is_any_instance(data, "pandas", "Series", "Index") or is_library_instance(
        data, "pandas.api.extensions", "ExtensionArray"
    ):
        return _read_columns(name, data, [None], [data], _read_pandas)
    if is_library_instance(data, "polars", "Series"):
        return _read_columns(name, data, [None], [data], _read_polars)
    if _is_any_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return _read_columns(name, data, [None], [data], _read_arrow)
    return None


def _validate_pandas_index(name: str, index: Any) -> None:
    """After a title row, `read_csv` moves the leading columns to an unnamed index, whose first entry is the header."""
    is_unnamed = index.nlevels > 1 and not any(index.names) and len(index)
    is_text = is_unnamed and all(isinstance(label, str) for label in index[0])
    if is_text and np.count_nonzero(index.codes[0] == index.codes[0][0]) == 1:
        raise ValueError(
            f"{name} has {index.nlevels} unnamed columns in its index, starting with {index[0]!r:.80}, so its file "
            "probably has a title row; read it with skiprows, or if the index is right, name its levels"
        )


def _is_any_instance(data: Any, module: str, *class_names: str) -> bool:
    return any(is_library_instance(data, module, class_name) for class_name in class_names)


def _has_labels(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "OUST" or data.ndim != 1:
            return False
    elif not data or isinstance(data[0], (list, tuple, np.ndarray)):
        return False
    return any(issubclass(cell_type, (str, bytes)) for cell_type in set(map(type, data)))


def _validate_shape(name: str, row_count: int, names: Sequence[Hashable]) -> None:
    if not (row_count and names):
        raise create_empty_input_error(name, (row_count, len(names)))
    if len(set(names)) < len(names):
        duplicate = collections.Counter(names).most_common(1)[0][0]
        raise ValueError(f"{name} must have unique column names, got {duplicate!r} more than once")


def _read_numeric_frame(name: str, data: Any, names: list[Hashable]) -> Frame | None:
    dtypes = data.dtypes
    classes = list(map(type, dtypes if isinstance(dtypes, list) else dtypes.tolist()))
    if not all(map(_is_float_or_integer, distinct_classes := set(classes))):
        return None
    _validate_shape(name, len(data), names)
    bit_counts = {dtype_class: get_float_bit_count(dtype_class.__name__) for dtype_class in distinct_classes}
    return NumericFrame(names, data.to_numpy(), list(map(bit_counts.__getitem__, classes)))


def _is_float_or_integer(dtype_class: Any) -> bool:
    """`dtype_class` is the class of a NumPy dtype, which pandas uses, or of a Polars dtype."""
    if issubclass(dtype_class, np.dtype):
        return np.dtype(dtype_class.type).kind in "fiu"
    return hasattr(dtype_class, "is_float") and (dtype_class.is_float() or dtype_class.is_integer())


def _read_columns(
    name: str, data: Any, names: list[Hashable], series: Iterable[Any], read: Callable[[str, Any], Column]
) -> Frame:
    _validate_shape(name, len(data), names)
    pairs = zip(names, series, strict=True)
    return Frame({column: read(describe_column(name, column), values) for column, values in pairs})


def _read_pandas(description: str, series: Any) -> Column:
    dtype, array = series.dtype, getattr(series, "array", series)
    if isinstance(dtype, np.dtype):
        return read_column(description, series.to_numpy())
    if dtype.name == "category":
        kind: Any = "ordered" if dtype.ordered else "categorical"
        return Column(kind, array.codes.astype(np.intp), dtype.categories.tolist(), is_declared=True)
    if hasattr(dtype, "pyarrow_dtype"):
        return _read_arrow(description, array.__arrow_array__())
    if dtype.type is str:
        codes, distinct = array.factorize()
        return read_levels(description, codes, distinct.tolist())
    return read_column(description, np.asarray(array))


def _read_polars(description: str, series: Any) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if isinstance(dtype, polars.Enum):
        return _declare_levels(series.to_list(), dtype.categories.to_list(), is_ordered=True)
    if isinstance(dtype, polars.Categorical):
        return _declare_levels(cells := series.to_list(), set(cells) - {None}, is_ordered=False)
    if isinstance(dtype, (polars.String, polars.Struct)):
        return read_cells(description, series.to_list())
    return read_column(description, series.to_numpy())


def _declare_levels(cells: list[Any], levels: Iterable[Hashable], is_ordered: bool) -> Column:
    indices = {level: code for code, level in enumerate(levels)}
    codes = np.fromiter(map((indices | {None: -1}).__getitem__, cells), np.intp, len(cells))
    return Column("ordered" if is_ordered else "categorical", codes, list(indices), is_declared=True)


def _read_arrow(description: str, array: Any) -> Column:
    pyarrow = sys.modules["pyarrow"]
    array = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
    is_text = pyarrow.types.is_string(array.type) or pyarrow.types.is_large_string(array.type)
    if not (is_text or pyarrow.types.is_dictionary(array.type)):
        return read_column(description, array.to_numpy(zero_copy_only=False))
    array = array.dictionary_encode()
    codes, levels = array.indices.cast("int64").fill_null(-1).to_numpy(), array.dictionary.to_pylist()
    if is_text:
        return read_levels(description, codes, levels)
    codes = (
        np.where(np.array([*map(is_missing, levels), True])[codes], -1, codes) if None in levels else codes
    )
    return Column("ordered" if array.type.ordered else "categorical", codes, levels, is_declared=True)
