"""Row sources that are computed from other row sources, without a copy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ustatx._inputs.sources.base import HOST, Indices, Location, RowSource, count_indices, shift_indices
from ustatx._utils.array_api import copy_to_device_of, get_namespace, to_float64
from ustatx._utils.indexing import Array


class RangeSource(RowSource):
    """A range of the rows of another source."""

    def __init__(self, source: RowSource, rows: slice) -> None:
        self.source, self.start, self.sparsity = source, rows.start, source.sparsity
        self.row_count, self.column_count = count_indices(rows), source.column_count

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        return self.source.read_rows(shift_indices(indices, self.start), destination)

    def read_sparse_rows(self, indices: Indices) -> Any:
        return self.source.read_sparse_rows(shift_indices(indices, self.start))


class IndexedSource(RowSource):
    """The rows of another source at the given indices."""

    def __init__(self, source: RowSource, indices: Array) -> None:
        self.source, self.indices, self.sparsity = source, indices, source.sparsity
        self.row_count, self.column_count = len(indices), source.column_count

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        return self.source.read_rows(self.indices[indices], destination)

    def read_sparse_rows(self, indices: Indices) -> Any:
        return self.source.read_sparse_rows(self.indices[indices])


class MappedSource(RowSource):
    """A row-wise function of other sources."""

    def __init__(self, function: Callable[..., Any], sources: Sequence[RowSource], column_count: int) -> None:
        self.function, self.sources = function, sources
        self.row_count, self.column_count = sources[0].row_count, column_count

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        blocks = [source.read_rows(indices, destination) for source in self.sources]
        return destination.apply_function(self.function, blocks)


def _subtract_centre(centre: Array, block: Any) -> Any:
    return to_float64(block) - copy_to_device_of(block, centre)


def _apply_to_centred(function: Callable[[Any], Any], centre: Array, block: Any) -> Any:
    return function(_subtract_centre(centre, block))


class CentredSource(MappedSource):
    """Another source minus a centre. Functions of its blocks run in the location of that source."""

    def __init__(self, source: RowSource, centre: Array) -> None:
        super().__init__(functools.partial(_subtract_centre, centre), [source], source.column_count)
        self.centre, self.location = centre, source.location
        self.sparsity = source.sparsity and source.sparsity.subtract_centre(centre)

    def read_sparse_rows(self, indices: Indices) -> Any:
        return self.sources[0].read_sparse_rows(indices)

    def select_columns(self, columns: slice) -> RowSource:
        return CentredSource(self.sources[0].select_columns(columns), self.centre[columns])

    def map_row_blocks(self, function: Callable[[Any], Any]) -> Iterable[Any]:
        return self.sources[0].map_row_blocks(functools.partial(_apply_to_centred, function, self.centre))

    def transform_rows(self, function: Callable[[Any], Any]) -> Any:
        return self.sources[0].transform_rows(functools.partial(_apply_to_centred, function, self.centre))


def _concatenate_blocks(*blocks: Any) -> Any:
    return get_namespace(blocks[0]).concat(blocks, axis=1)


def concatenate_columns(*sources: RowSource) -> RowSource:
    return MappedSource(_concatenate_blocks, sources, sum([source.column_count for source in sources]))
