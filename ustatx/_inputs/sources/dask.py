"""Dask arrays, whose blocks stay on the workers."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import numpy as np
from dask.array import core as dask_array

from ustatx._inputs.sources.base import (
    HOST,
    ArraySource,
    Indices,
    Location,
    RowSource,
    validate_unconverted_array,
)
from ustatx._inputs.sources.conversion import (
    REAL_DTYPE_KINDS,
    fill_masked_values,
    to_contiguous_float,
    to_seconds,
)
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.records import cached_property

_MIN_BLOCK_ROWS = 16384  # so that a task takes longer than the scheduler's overhead
_TARGET_BLOCK_COUNT, _MAX_BLOCK_COUNT = 64, 180  # the task graph grows with the square of the block count
_MAX_BLOCK_VALUES = 1 << 26
_COLUMN_BLOCK_COUNT, _MIN_COLUMN_BLOCK_VALUES = 64, 1 << 22


def choose_block_rows(row_count: int, column_count: int) -> int:
    preferred_rows = min(
        max(row_count / _TARGET_BLOCK_COUNT, _MIN_BLOCK_ROWS), _MAX_BLOCK_VALUES / column_count
    )
    return math.ceil(max(row_count / _MAX_BLOCK_COUNT, preferred_rows, 64))


def compute_delayed(results: Iterable[Any]) -> tuple[Any, ...]:
    """Compute without task fusion, which would give one key a different task in each pass."""
    return dask.compute(*results, optimize_graph=False)


def _to_graph_array(array: Any) -> Any:
    """Convert an array of `array.query-planning`, which lacks reshape, to_delayed and indexing by arrays."""
    if isinstance(array, dask_array.Array):
        return array
    array = array.optimize()
    return dask_array.Array(array.__dask_graph__(), array.name, array.chunks, dtype=array.dtype)


def _to_unmasked_floats(array: Any) -> Any:
    """Replace masked values with NaN. An array's metadata does not always show that its chunks are masked."""
    dtype = np.promote_types(array.dtype, np.float32)
    return array.map_blocks(_fill_chunk, dtype, meta=np.empty((0,) * array.ndim, dtype))


def _fill_chunk(chunk: Any, float_dtype: Any) -> Array:
    return fill_masked_values(chunk).astype(float_dtype, copy=False)


def _merge_chunks(array: Any) -> Any:
    return array.rechunk(-1).to_delayed(optimize_graph=False).item()


@dataclasses.dataclass(frozen=True)
class DaskLocation(Location):
    def __str__(self) -> str:
        return "Dask arrays"

    def validate_array(self, name: str, data: Any) -> Any:
        array = _to_graph_array(data)
        if math.isnan(math.prod(array.shape)):
            array = array.copy().compute_chunk_sizes()
        array = to_seconds(name, array) if array.dtype.kind == "m" else array
        return validate_unconverted_array(name, array, array.dtype.kind in REAL_DTYPE_KINDS)

    def reshape(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array.reshape(shape)

    def create_source(self, arrays: Sequence[Any]) -> RowSource:
        matrices = [
            _to_unmasked_floats(dask_array.asarray(array)).reshape(array.shape[0], -1) for array in arrays
        ]
        return DaskSource(dask_array.concatenate(matrices))

    def load_arrays(self, name: str, arrays: Sequence[Any]) -> tuple[RowSource, Array, Array]:
        source = self.create_source(arrays)
        return source, *source.record_checksum(name)

    def copy_from_host(self, block: Array) -> Any:
        return dask.delayed(block, traverse=False)

    def apply_function(self, function: Callable[..., Any], blocks: Sequence[Any]) -> Any:
        return dask.delayed(function, traverse=False)(*blocks)


class DaskSource(RowSource):
    location = DaskLocation()

    def __init__(self, array: Any) -> None:
        self.array, (self.row_count, self.column_count) = array, array.shape

    @cached_property
    def _futures(self) -> list[Any]:
        """The persisted chunks that the array depends on."""
        distributed = sys.modules.get("distributed")
        return distributed.futures_of(self.array) if distributed else []

    def _verify_futures(self) -> None:
        if any(future.cancelled() for future in self._futures):
            raise RuntimeError(
                "this computation must read a persisted Dask array, but the client that held its chunks was "
                "closed or restarted; call summary(), confidence_interval() and other methods of a result "
                "while the client is open, or pass an array that is not persisted"
            )

    @cached_property
    def _row_blocks(self) -> tuple[list[Any], Array]:
        """The delayed row blocks and their start indices. Suitable chunks are not rechunked, which saves a copy."""
        array, chunk_rows = self.array.rechunk({1: -1}), self.array.chunks[0]
        is_too_large = max(chunk_rows) * self.column_count > _MAX_BLOCK_VALUES
        if len(chunk_rows) > _MAX_BLOCK_COUNT or min(chunk_rows) == 0 or is_too_large:
            array = self.array.rechunk((choose_block_rows(*self.array.shape), -1))
        return list(array.to_delayed(optimize_graph=False)[:, 0]), np.cumsum([0, *array.chunks[0]])

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        self._verify_futures()
        if destination is not HOST:
            return _merge_chunks(self.array[indices])
        if isinstance(indices, slice):
            return to_contiguous_float(compute_delayed([self.array[indices]])[0])
        (blocks, starts), (distinct, inverse) = self._row_blocks, np.unique(indices, return_inverse=True)
        selections = zip(
            blocks, starts, np.split(distinct, np.searchsorted(distinct, starts[1:-1])), strict=False
        )
        parts = compute_delayed(block[rows - start] for block, start, rows in selections if len(rows))
        return to_contiguous_float(np.concatenate(parts))[inverse]

    def map_row_blocks(self, function: Callable[[Any], Any]) -> list[Any]:
        self._verify_futures()
        return _map_on_workers(self._row_blocks[0], ArraySource.map_row_blocks, function)

    def map_column_blocks(self, function: Callable[[Any], Any], workers: int = 1) -> list[Any]:
        self._verify_futures()
        step = max(
            math.ceil(self.column_count / _COLUMN_BLOCK_COUNT), _MIN_COLUMN_BLOCK_VALUES // self.row_count
        )
        blocks = [
            _merge_chunks(self.array[:, columns]) for columns in iterate_chunks(self.column_count, 1, step)
        ]
        return _map_on_workers(blocks, ArraySource.map_column_blocks, function)

    def select_columns(self, columns: slice) -> RowSource:
        return DaskSource(self.array[:, columns])

    def transform_rows(self, function: Callable[[Array], Any]) -> Any:
        first_rows = _transform_block(self.read_rows(slice(0, min(2, self.row_count))), function)
        array = self.array.rechunk({1: -1})
        array = array.rechunk({0: choose_block_rows(*array.shape)}) if 0 in array.chunks[0] else array
        chunks = array.chunks[0], first_rows.shape[1:]
        return array.map_blocks(
            _transform_block, function, chunks=chunks, meta=np.empty((0, 0), first_rows.dtype)
        )


def _transform_block(block: Any, function: Callable[[Array], Any]) -> Array:
    return np.asarray(function(to_contiguous_float(block))).reshape(len(block), -1)


def _map_block(block: Array, functions: Sequence[Callable[..., Any]]) -> list[Any]:
    method, function = functions
    return list(method(ArraySource(block), function))


def _map_on_workers(blocks: Sequence[Any], *functions: Callable[..., Any]) -> list[Any]:
    """The functions are passed in a list, since Dask treats a tuple that starts with a callable as a task."""
    results = compute_delayed(dask.delayed(_map_block)(block, list(functions)) for block in blocks)
    return [item for block_results in results for item in block_results]
