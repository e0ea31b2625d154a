"""The location and row source protocols, and their implementations for arrays in host memory or on disk."""

from __future__ import annotations

import abc
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ustatx import _native
from ustatx._inputs.sources.block_statistics import ColumnStatistics, compute_power_sums, scan_columns
from ustatx._inputs.sources.conversion import (
    REAL_DTYPE_KINDS,
    copy_into,
    create_empty_input_error,
    fill_masked_values,
    to_contiguous_float,
    to_numpy,
    to_real_dtype,
)
from ustatx._inputs.sources.sparsity import Sparsity
from ustatx._utils.indexing import Array, get_group_slices, iterate_chunks
from ustatx._utils.parallel import run_tasks_in_order

Indices: TypeAlias = slice | Array

_MAX_BLOCK_VALUES = 1 << 22
_CACHE_VALUES = 1 << 16
_MAX_COPIED_VALUES = 1 << 18  # an input up to this size is copied, so later edits cannot change a result
_MAX_CONVERTED_VALUES = 1 << 22  # an input up to this size is converted to contiguous floats only once


def count_indices(indices: Indices) -> int:
    return indices.stop - indices.start if isinstance(indices, slice) else len(indices)


def shift_indices(indices: Indices, offset: int) -> Indices:
    if isinstance(indices, slice):
        return slice(indices.start + offset, indices.stop + offset)
    return indices + offset


class Location(abc.ABC):
    """Where arrays are stored and processed: in host memory, on a device, or on Dask workers."""

    @abc.abstractmethod
    def validate_array(self, name: str, data: Any) -> Any:
        """Return `data` with a real dtype and at least two axes. It is copied only if its type requires that."""

    @abc.abstractmethod
    def reshape(self, array: Any, shape: tuple[int, ...]) -> Any: ...

    @abc.abstractmethod
    def create_source(self, arrays: Sequence[Any]) -> RowSource:
        """Concatenate the rows of validated arrays, each of which is in this location or on the host."""

    def load_arrays(self, name: str, arrays: Sequence[Any]) -> tuple[RowSource, Array, Array]:
        """Return a source for the arrays of the sample `name`, and the minimum and maximum of each column."""
        source = self.create_source(arrays)
        return source, *source.compute_column_statistics()[:2]

    @abc.abstractmethod
    def copy_from_host(self, block: Array) -> Any: ...

    @abc.abstractmethod
    def apply_function(self, function: Callable[..., Any], blocks: Sequence[Any]) -> Any:
        """Apply a row-wise function to blocks that are in this location."""


def validate_unconverted_array(name: str, array: Any, is_real: bool) -> Any:
    """Check the dtype and shape of an array outside host memory, and return it with at least two axes."""
    if not is_real:
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
    if array.ndim == 0 or 0 in array.shape:
        raise create_empty_input_error(name, array.shape)
    return array[:, None] if array.ndim == 1 else array


class HostLocation(Location):
    """The memory of the calling process, and files that it reads. HOST is the only instance."""

    def __reduce__(self) -> str:
        return "HOST"  # pickle stores the global's name, so `is HOST` holds after unpickling

    def __str__(self) -> str:
        return "NumPy arrays"

    def validate_array(self, name: str, data: Any) -> Any:
        is_chunked = hasattr(data, "chunks") and getattr(data, "ndim", 0) > 1
        if is_chunked and data.dtype.kind in REAL_DTYPE_KINDS and data.size:
            return data  # a Zarr or HDF5 array, which is read one block at a time
        array = data if type(data) is np.ndarray else to_numpy(name, data)
        if array.ndim == 0:
            raise TypeError(
                f"{name} must be an array or data frame with one row per observation, got {data!r:.60}"
            )
        if array.size == 0:
            raise create_empty_input_error(name, array.shape)
        if array.dtype.kind not in REAL_DTYPE_KINDS:
            array = to_real_dtype(name, array)
        return array[:, None] if array.ndim == 1 else array

    def reshape(self, array: Any, shape: tuple[int, ...]) -> Any:
        return fill_masked_values(array).reshape(shape)

    def create_source(self, arrays: Sequence[Any]) -> ArraySource:
        row_count, column_count = sum([array.shape[0] for array in arrays]), math.prod(arrays[0].shape[1:])
        matrix, start = np.empty((row_count, column_count)), 0
        for array in arrays:
            copy_into(
                matrix[start : start + array.shape[0]], fill_masked_values(array).reshape(-1, column_count)
            )
            start += array.shape[0]
        return ArraySource(matrix)

    def load_arrays(self, name: str, arrays: Sequence[Any]) -> tuple[RowSource, Array, Array]:
        value_count = sum(map(operator.attrgetter("size"), arrays))
        if value_count <= _MAX_COPIED_VALUES:
            copy = self.create_source(arrays)
            minimum, maximum, _ = _native.core.scan_columns(copy.array)
            return copy, minimum, maximum
        parts = map(to_contiguous_float, arrays) if value_count <= _MAX_CONVERTED_VALUES else arrays
        source = ConcatenatedSource(*map(ArraySource, parts))
        return source, *source.record_checksum(name)

    def copy_from_host(self, block: Array) -> Any:
        return block

    def apply_function(self, function: Callable[..., Any], blocks: Sequence[Any]) -> Any:
        return to_contiguous_float(function(*blocks))


HOST: Location = HostLocation()


def get_common_location(locations: Iterable[tuple[str, Location]]) -> Location:
    """Return the one location of the named samples other than HOST, or HOST if there is none."""
    common_name, common_location = "", HOST
    for name, location in locations:
        if common_location is HOST:
            common_name, common_location = name, location
        elif location is not HOST and location != common_location:
            raise ValueError(
                "all samples must use one array library and device, "
                f"got {common_name} as {common_location} and {name} as {location}"
            )
    return common_location


class RowSource(abc.ABC):
    """A matrix that is read one block of rows at a time, so that no full copy is needed."""

    row_count: int
    column_count: int
    location = HOST
    sparsity: Sparsity | None = None  # set if metrics cost less on the blocks of `read_sparse_rows`
    _named_checksum: tuple[str, int] | None = None

    @abc.abstractmethod
    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        """Return rows as a block in `destination`, which is the host or the location of this source."""

    def read_sparse_rows(self, indices: Indices) -> Any:
        """Return rows as a canonical CSR array, from which `sparsity.offset` has yet to be subtracted."""
        from scipy.sparse import csr_array

        return csr_array(self.read_rows(indices))

    def prepend_rows(self, points: RowSource) -> RowSource:
        return ConcatenatedSource(points, self)

    def compute_power_sums(self, centre: Array, multipliers: Array) -> Array:
        """Return the sum and the sum of squares of each column of (rows - centre) * multipliers."""
        return functools.reduce(
            np.add, self.map_row_blocks(functools.partial(compute_power_sums, centre, multipliers))
        )

    def read_all(self) -> Array:
        return self.read_rows(slice(0, self.row_count))

    def copy_to_host(self) -> RowSource:
        return self if self.location is HOST else ArraySource(self.read_all())

    def read_columns(self, columns: slice, out: Array | None = None) -> Array:
        """Return whole columns as a (columns, row_count) float64 array."""
        out = np.empty((count_indices(columns), self.row_count)) if out is None else out
        for rows in iterate_chunks(self.row_count, 8 * self.column_count):  # the transpose stays in cache
            out[:, rows] = self.read_rows(rows)[:, columns].T
        return out

    def compute_column_statistics(self) -> ColumnStatistics:
        return functools.reduce(ColumnStatistics.merge, self.map_row_blocks(scan_columns))

    def record_checksum(self, name: str) -> tuple[Array, Array]:
        """Store a checksum of rows that the caller may edit, and return the minimum and maximum of each column."""
        minimum, maximum, checksum = self.compute_column_statistics()
        self._named_checksum = name, checksum
        return minimum, maximum

    def verify_checksum(self) -> None:
        """Raise an error if the values have changed since `record_checksum`."""
        if self._named_checksum and self.compute_column_statistics().checksum != self._named_checksum[1]:
            raise RuntimeError(
                f"the data in {self._named_checksum[0]} was edited after the estimate was made, and this result must "
                "read it again; compute the result before editing the data, or pass a copy"
            )

    def map_row_blocks(self, function: Callable[[Any], Any]) -> Iterable[Any]:
        """Apply a function to each block of rows, in the location of the rows."""
        return (function(self.read_rows(rows)) for rows in iterate_chunks(self.row_count, self.column_count))

    @property
    def columns_per_block(self) -> int:
        return max(1, _MAX_BLOCK_VALUES // self.row_count)

    def map_column_blocks(self, function: Callable[[Any], Any], workers: int = 1) -> list[Any]:
        """Apply a function to each block of columns, which is a new (columns, row_count) float64 array."""
        results: list[Any] = []
        chunks = list(iterate_chunks(self.column_count, 1, self.columns_per_block))
        # Large blocks are processed serially, to bound the memory.
        use_threads = self.column_count > _MAX_BLOCK_VALUES / 4 / self.row_count >= chunks[0].stop
        run_tasks_in_order(
            lambda columns: function(self.read_columns(columns)),
            chunks,
            lambda _, result: results.append(result),
            workers if use_threads else 1,
        )
        return results

    def select_columns(self, columns: slice) -> RowSource:
        return ArraySource(np.ascontiguousarray(self.read_columns(columns).T))

    def transform_rows(self, function: Callable[[Any], Any]) -> Any:
        """Apply a row-wise function, and return the result as one array in the location of the rows."""
        if self.row_count * self.column_count <= _MAX_BLOCK_VALUES:
            return function(self.read_all())
        return np.concatenate([np.asarray(block) for block in self.map_row_blocks(function)])


class ArraySource(RowSource):
    """The rows of a NumPy array, a memory map, or a Zarr or HDF5 array."""

    def __init__(self, array: Any) -> None:
        self.array, self.row_count, self.column_count = array, array.shape[0], math.prod(array.shape[1:])

    @property
    def columns_per_block(self) -> int:
        """In memory, a block should stay in cache. On disk, reading some columns may cost as much as reading all."""
        if type(self.array) is not np.ndarray:
            return min(super().columns_per_block, self.column_count)
        return min(super().columns_per_block, max(64, _CACHE_VALUES // self.row_count))

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        if isinstance(indices, slice):
            block = self.array[indices]
        elif not isinstance(self.array, np.ndarray):
            distinct, inverse = np.unique(indices, return_inverse=True)
            block = fill_masked_values(self.array[distinct])[inverse]
        else:  # `take` is faster, but first copies an array that is not contiguous
            block = self.array.take(indices, 0) if self.array.flags.c_contiguous else self.array[indices]
        return destination.copy_from_host(to_contiguous_float(block))

    def read_columns(self, columns: slice, out: Array | None = None) -> Array:
        if self.array.ndim != 2:
            return super().read_columns(columns, out)
        out = np.empty((count_indices(columns), self.row_count)) if out is None else out
        chunk_size = _CACHE_VALUES if isinstance(self.array, np.ndarray) else _MAX_BLOCK_VALUES
        for rows in iterate_chunks(self.row_count, len(out), chunk_size):
            out[:, rows] = self.array[rows, columns].T
        return out


class ConcatenatedSource(RowSource):
    """The rows of several sources, one source after another."""

    def __init__(self, *parts: RowSource) -> None:
        self.parts = list(zip(parts, get_group_slices([part.row_count for part in parts]), strict=True))
        self.row_count, self.column_count = self.parts[-1][1].stop, parts[0].column_count

    @property
    def columns_per_block(self) -> int:
        return min(super().columns_per_block, max(part.columns_per_block for part, _ in self.parts))

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        is_range = isinstance(indices, slice)
        start, stop = (indices.start, indices.stop) if is_range else (indices.min(), indices.max() + 1)  # type: ignore[union-attr]
        parts = [(part, rows) for part, rows in self.parts if rows.start < stop and start < rows.stop]
        if len(parts) == 1:
            return parts[0][0].read_rows(shift_indices(indices, -parts[0][1].start), destination)
        if isinstance(indices, slice):
            ranges = [
                slice(max(start - rows.start, 0), min(stop, rows.stop) - rows.start) for _, rows in parts
            ]
            block = np.concatenate(
                [part.read_rows(rows) for (part, _), rows in zip(parts, ranges, strict=True)]
            )
            return destination.copy_from_host(block)
        block = np.empty((len(indices), self.column_count))
        for part, rows in parts:
            if (is_inside := (indices >= rows.start) & (indices < rows.stop)).any():
                block[is_inside] = part.read_rows(indices[is_inside] - rows.start)
        return destination.copy_from_host(block)

    def read_columns(self, columns: slice, out: Array | None = None) -> Array:
        out = np.empty((count_indices(columns), self.row_count)) if out is None else out
        for part, rows in self.parts:
            part.read_columns(columns, out[:, rows])
        return out
