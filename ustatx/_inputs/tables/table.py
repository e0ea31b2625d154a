"""The rows of a table that has categories or missing cells."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ustatx._inputs.sources.base import HOST, ArraySource, Indices, Location, RowSource
from ustatx._inputs.sources.block_statistics import scan_columns
from ustatx._inputs.sources.conversion import create_missing_value_error
from ustatx._inputs.tables.schema import NUMERIC, ColumnType, Schema
from ustatx._utils.indexing import Array
from ustatx._utils.records import cached_property

# Up to this width, one-hot rows are as fast as codes, and allow the Cantor expansion.
_MAX_ONE_HOT_COLUMNS = 16


class Table(RowSource):
    """Values with NaN for a missing cell, and category codes. Blocks of rows are one-hot encoded as they are read.

    `row_counts` has the name and size of each pooled sample if a cell is missing. Reading such rows raises an error,
    so only a transform that takes `values` and `codes` can accept them.
    """

    def __init__(
        self, schema: Schema, values: Array, codes: Array, row_counts: Mapping[str, int] | None = None
    ) -> None:
        self.schema, self.codes, self.row_counts = schema, codes, row_counts
        self.values = np.ascontiguousarray(values)
        self.row_count, self.column_count = len(values), sum([t.width for t in schema.types.values()])

    @classmethod
    def create(
        cls, schema: Schema, values: Array, codes: Array, row_counts: Mapping[str, int] | None
    ) -> Table:
        """Return a table that keeps `row_counts` only if a cell is missing."""
        table = cls(schema, values, codes)
        table.row_counts = row_counts if row_counts and table.find_missing_cells() else None
        return table

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        self.require_complete()
        values, codes = self.values[indices], self.codes[indices]
        block = np.zeros((len(values), self.column_count))
        block[:, self.schema.value_indices] = values
        np.put_along_axis(block, self.schema.code_offsets + codes.astype(np.intp), 1, axis=1)
        return destination.copy_from_host(block)

    @property
    def compares_codes(self) -> bool:
        """Whether distances come from the codes rather than from one-hot rows."""
        return self.column_count > max(_MAX_ONE_HOT_COLUMNS, self.values.shape[1] + self.codes.shape[1])

    @cached_property
    def sources(self) -> tuple[RowSource, RowSource]:
        """The values and the codes."""
        self.require_complete()
        return ArraySource(self.values), ArraySource(self.codes)

    def find_missing_cells(self) -> dict[Hashable, Array]:
        """Return a Boolean array over the rows for each column that has a missing cell."""
        is_nan, schema = np.isnan(self.values), self.schema
        has_nan: Any = is_nan.any(0).tolist()
        cells = {name: is_nan[:, k.start] for name, k in schema.value_slices.items() if has_nan[k.start]}
        for codes, name in zip(self.codes.T, schema.coded_names, strict=True):
            if None in (levels := schema.types[name].levels):
                cells[name] = codes == levels.index(None)
        return cells

    def require_complete(self) -> None:
        if self.row_counts is None:
            return
        first_rows = {column: int(rows.argmax()) for column, rows in self.find_missing_cells().items()}
        if first_rows:
            column = min(first_rows, key=first_rows.__getitem__)
            detail = "" if column is None else f" in column {column!r}"
            raise create_missing_value_error(*self.locate_row(first_rows[column]), detail)

    def locate_row(self, row: int) -> tuple[str, int]:
        """Return the name of the sample in `row_counts` that holds a pooled row, and the row's index in it."""
        for name, row_count in (self.row_counts or {}).items():
            if row < row_count:
                return name, row
            row -= row_count
        raise IndexError("row is outside the samples of row_counts")

    def compute_bounds(self) -> tuple[Array, Array]:
        """Return the minimum and maximum of each encoded column, over the cells that are not missing."""
        low, high = np.zeros(self.column_count), np.ones(self.column_count)
        low[self.schema.code_offsets] = [
            self.schema.types[name].width == 1 for name in self.schema.coded_names
        ]
        if self.values.size:
            minimum, maximum, _ = scan_columns(self.values)
            for index in np.flatnonzero(np.isnan(maximum)):
                present = (column := self.values[:, index])[column == column]
                minimum[index], maximum[index] = (present.min(), present.max()) if len(present) else (0, 0)
            low[self.schema.value_indices], high[self.schema.value_indices] = minimum, maximum
        return low, high

    def select_rows(self, indices: Array) -> Table:
        return Table(self.schema, self.values[indices], self.codes[indices], self.row_counts)

    def select_column(self, schema: Schema) -> Table:
        (name,) = schema.types
        values = self.values[:, self.schema.value_slices.get(name, slice(0))]
        codes = self.codes[:, [coded_name == name for coded_name in self.schema.coded_names]]
        return Table.create(schema, values.copy(), codes.copy(), self.row_counts)

    def prepend_table(self, points: Table) -> Table:
        """The schema of `points` extends this one."""
        values, codes = np.vstack([points.values, self.values]), np.vstack([points.codes, self.codes])
        names = {"points": points.row_count} | dict(self.row_counts or {})
        return Table(points.schema, values, codes, names if points.row_counts or self.row_counts else None)

    def rank_levels(self, orders: Mapping[Hashable, Sequence[Hashable]]) -> Table:
        """Return a table in which each coded column that `orders` names holds the ranks of its levels instead."""
        schema = self.schema
        is_ranked = np.array([name in orders for name in schema.coded_names], bool)
        if not is_ranked.any():
            return self
        names = [name for name in schema.coded_names if name in orders]
        ranks = [
            _rank_levels(name, schema.types[name], orders[name])[codes.astype(np.intp)]
            for name, codes in zip(names, self.codes.T[is_ranked], strict=True)
        ]
        positions = np.searchsorted(schema.value_indices, schema.code_offsets[is_ranked])
        return Table(
            Schema(schema.types | dict.fromkeys(names, NUMERIC), schema.new_level_count),
            np.insert(self.values, positions, np.transpose(ranks), axis=1),
            np.ascontiguousarray(self.codes[:, ~is_ranked]),
            self.row_counts,
        )


def _rank_levels(name: Hashable, column_type: ColumnType, order: Sequence[Hashable]) -> Array:
    """A level that is not in `order` is placed between its neighbours in the column's own order."""
    ranks: dict[Hashable, float] = {level: rank for rank, level in enumerate(order)}
    if known := [(index, ranks[level]) for index, level in enumerate(column_type.order) if level in ranks]:
        (indices, known_ranks), all_indices = np.transpose(known), np.arange(len(column_type.order))
        excess = all_indices - np.clip(all_indices, indices[0], indices[-1])
        interpolated = np.interp(all_indices, indices, known_ranks) + excess
        ranks = dict(zip(column_type.order, interpolated.tolist(), strict=True)) | ranks
    try:
        return np.array(
            [np.nan if level is None else ranks[level] for level in column_type.levels], np.float64
        )
    except KeyError as error:
        raise ValueError(
            f"column {name!r} is ordered, but its level {error} has no position among {tuple(order)!r:.200}; "
            "declare an order that includes it"
        ) from None
