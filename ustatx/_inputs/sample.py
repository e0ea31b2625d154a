"""A validated sample, with the bounds and the multipliers of its columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ustatx import _native
from ustatx._inputs.containers import PLAIN_FORMAT, InputFormat
from ustatx._inputs.sources.base import ArraySource, RowSource
from ustatx._inputs.sources.conversion import BFLOAT16_BIT_COUNT
from ustatx._inputs.sources.views import IndexedSource, MappedSource
from ustatx._inputs.tables.schema import Schema
from ustatx._inputs.tables.table import Table
from ustatx._utils.array_api import copy_to_device_of, get_namespace, to_float64
from ustatx._utils.indexing import Array, get_next_power_of_two

# For each float size in bits, the maximum relative difference between two roundings of one number.
ROUNDING_ERRORS = {BFLOAT16_BIT_COUNT: 2.0**-7, 16: 2.0**-10, 32: 2.0**-23, 64: 2.0**-50}
_MAX_ROUNDING_ERROR = max(ROUNDING_ERRORS.values())


class ColumnScales(NamedTuple):
    """The parameters with which a kernel standardizes the numeric columns.

    Attributes
    ----------
    values : tuple of float
        The divisor of each column.
    names : tuple or None
        The column names, or None if the data had none.
    centres : tuple of float or None
        The value that is subtracted from each column before the division.
    widths : tuple of float or None
        If given, a centred value u becomes arctan(u / (2 * width)) before the division, and missing cells are data.
        A component of a vector has an infinite width, and stays linear.
    orders : tuple
        For each ordered column whose ranks are scaled, its name and its levels from lowest to highest.
    """

    values: tuple[float, ...]
    names: tuple[Hashable, ...] | None = None
    centres: tuple[float, ...] | None = None
    widths: tuple[float, ...] | None = None
    orders: tuple[tuple[Hashable, tuple[Hashable, ...]], ...] = ()

    def linearize(self) -> ColumnScales:
        """Return the linear scales that have the slope of the bounded transform at its centre."""
        if self.widths is None:
            return self
        pairs = zip(self.values, self.widths, strict=True)
        return ColumnScales(
            tuple(value * (2 * width if width < math.inf else 1) for value, width in pairs), self.names
        )

    def __repr__(self) -> str:
        return f"<scales of {len(self.values)} columns>"


def _has_only_two_rows(first_row: Array, second_row: Array, block: Any) -> bool:
    """Return whether each row of `block` equals `first_row`, or equals `second_row` up to rounding."""
    xp, rows = get_namespace(block), to_float64(block)
    tolerances = copy_to_device_of(block, 1e-12 * abs(second_row))
    is_first = xp.all(rows == copy_to_device_of(block, first_row), axis=1)
    is_second = xp.all(abs(rows - copy_to_device_of(block, second_row)) <= tolerances, axis=1)
    return bool(xp.all(is_first | is_second))


def multiply_block(column_multipliers: Array, block: Any) -> Any:
    return to_float64(block) * copy_to_device_of(block, column_multipliers)


class Sample(NamedTuple):
    """Validated rows. A pooled sample concatenates several samples, whose row counts are `sizes`."""

    name: str
    rows: RowSource
    sizes: tuple[int, ...]
    low: Array  # the minimum of each column
    high: Array  # the maximum of each column
    scale: float  # a power of two above the range of every column, after its multiplier is applied
    column_multipliers: Array
    schema: Schema | None
    cache: dict[Hashable, Any]  # values computed from these rows, which several kernels share
    rounding: Array | float = ROUNDING_ERRORS[64]  # the relative rounding error of each column
    is_packed: bool = False  # whether the rows hold a plugin's uint64 words, viewed as float64
    needs_derivatives: bool = False  # whether terms on these rows will be differentiated with respect to them
    input_format: InputFormat = PLAIN_FORMAT
    resolution: float = 0.0  # if it is known, the distance below which discrete rows differ only by rounding

    @property
    def row_count(self) -> int:
        return self.rows.row_count

    @property
    def column_count(self) -> int:
        return self.rows.column_count

    @property
    def is_table(self) -> bool:
        return self.schema is not None and self.schema.is_table

    @property
    def is_numeric(self) -> bool:
        return self.schema is None or not self.schema.coded_names

    @property
    def column_kinds(self) -> dict[Hashable, str] | None:
        """How each column of a frame or series was read. The column of a series has the name 0."""
        if self.schema is None:
            return None
        return {0 if name is None else name: column.kind for name, column in self.schema.types.items()}

    @property
    def dimension(self) -> int:
        """The number of columns, without those of levels that only further points have."""
        return self.column_count - (self.schema.new_level_count if self.schema else 0)

    @classmethod
    def from_table(cls, name: str, sizes: tuple[int, ...], table: Table, rounding: Array | float) -> Sample:
        is_matrix = table.row_counts is None and not table.schema.coded_names
        rows, ones = ArraySource(table.values) if is_matrix else table, np.ones(table.column_count)
        return cls(
            name, rows, sizes, *table.compute_bounds(), 1.0, ones, table.schema, {}, rounding
        ).multiply_columns(ones)

    def to_table(self) -> Table:
        """Return the rows of a sample that has a schema, without the column multipliers."""
        assert self.schema is not None
        if isinstance(self.rows, Table):
            return self.rows
        return Table(self.schema, self.rows.read_all(), np.empty((self.row_count, 0), np.float32))

    def require_complete(self) -> Sample:
        if isinstance(self.rows, Table):
            self.rows.require_complete()
        return self

    def split_codes(self) -> tuple[Sample | None, RowSource | None]:
        """Return the other columns, if any, and the category codes, if those are compared instead of one-hot rows."""
        if not (self.schema and isinstance(self.rows, Table) and self.rows.compares_codes):
            return self, None
        return self.select_values() if self.rows.values.size else None, self.rows.sources[1]

    def select_values(self) -> Sample:
        """Return the columns that have no codes."""
        if not isinstance(self.rows, Table):
            return self
        indices = self.rows.schema.value_indices
        return self._replace(
            rows=self.rows.sources[0],
            low=self.low[indices],
            high=self.high[indices],
            column_multipliers=self.column_multipliers[indices],
            rounding=np.broadcast_to(self.rounding, self.column_count)[indices],
            schema=None,
            cache=self.cache.setdefault("values", {}),
        )

    def select_rows(self, indices: Array) -> Sample:
        """Return some rows on the host, with this sample's bounds and scale."""
        rows = self.rows
        if isinstance(rows, Table):
            rows = rows.select_rows(indices)
        else:
            rows = IndexedSource(rows, indices) if rows.sparsity else ArraySource(rows.read_rows(indices))
        return self._replace(rows=rows, sizes=(len(indices),), cache={})

    def compute_magnitude(self) -> float:
        """Return a power of two above every absolute value, after the column multipliers are applied."""
        return get_next_power_of_two(
            _native.core.compute_extent(self.low, self.high, self.column_multipliers)[0]
        )

    def get_typical_row(self) -> Array:
        """Return the column-wise median of the first, middle and last rows, which is robust to one outlier."""
        indices = np.array([0, self.rows.row_count // 2, self.rows.row_count - 1])
        first, middle, last = self.rows.read_rows(indices).astype(np.float64, copy=False)
        return np.maximum(np.minimum(first, middle), np.minimum(np.maximum(first, middle), last))

    def multiply_columns(self, factors: Array) -> Sample:
        multipliers = self.column_multipliers * factors
        max_range = _native.core.compute_extent(self.low, self.high, multipliers)[1]
        if max_range == math.inf:
            raise OverflowError
        return self._replace(column_multipliers=multipliers, scale=get_next_power_of_two(max_range))

    def get_scaled_rows(self) -> RowSource:
        if not np.count_nonzero(self.column_multipliers != 1):
            return self.rows
        return MappedSource(
            functools.partial(multiply_block, self.column_multipliers), [self.rows], self.column_count
        )

    @property
    def user_column_count(self) -> int:
        """The number of columns before one-hot encoding."""
        return self.column_count if self.schema is None else len(self.schema.types)

    def get_column_slices(self) -> dict[Hashable, slice]:
        """Return the slice of each of the user's columns. A categorical column has one index for each level."""
        if self.schema is None:
            return {k: slice(k, k + 1) for k in range(self.column_count)}
        return {0 if name is None else name: columns for name, columns in self.schema.slices.items()}

    def select_columns(self, columns: slice) -> Sample:
        """Return a copy of one of the user's columns. The most recent selection is cached."""
        key = columns, self.column_multipliers.tobytes()
        if self.cache.get("columns", (None,))[0] != key:
            rounding = np.broadcast_to(self.rounding, self.column_count)[columns]
            schema = self.schema and self.schema.select_column(columns.start)
            if isinstance(self.rows, Table):
                assert schema is not None
                selection = Sample.from_table(
                    self.name, self.sizes, self.rows.select_column(schema), rounding
                )
            else:
                rows, low, high = self.rows.select_columns(columns), self.low[columns], self.high[columns]
                selection = Sample(
                    self.name, rows, self.sizes, low, high, 1.0, np.ones(len(low)), schema, {}, rounding
                )
            selection = selection._replace(input_format=self.input_format)
            selection = selection.multiply_columns(self.column_multipliers[columns])
            self.cache["columns"] = key, selection.remove_rounding_noise()
        return self.cache["columns"][1]

    def remove_rounding_noise(self) -> Sample:
        """Make the rows constant if they differ only by rounding error, which rescaling would turn into signal."""
        if self.high[0] - self.low[0] > 2 * _MAX_ROUNDING_ERROR * abs(self.high[0]):  # the common case
            return self
        ranges = self.high - self.low
        if (
            isinstance(self.rows, Table)
            or not ranges.any()
            or (ranges > self.rounding * np.maximum(self.high, -self.low)).any()
        ):
            return self
        return self._replace(
            rows=ArraySource(np.broadcast_to(self.low, (self.row_count, self.column_count))), high=self.low
        )

    def prepend_rows(self, points: Sample) -> Sample:
        """Return the rows of `points` followed by this sample's rows, with this sample's column multipliers."""
        if isinstance(self.rows, Table) or isinstance(points.rows, Table):
            table = (own := self.to_table()).prepend_table(points.to_table())
            multipliers = np.ones(table.column_count)
            multipliers[table.schema.value_indices] = self.column_multipliers[own.schema.value_indices]
            joined = Sample.from_table(self.name, (table.row_count,), table, ROUNDING_ERRORS[64])
            return joined.multiply_columns(multipliers)
        low, high = np.minimum(self.low, points.low), np.maximum(self.high, points.high)
        rows = self.rows.prepend_rows(points.rows)
        return self._replace(
            rows=rows, sizes=(rows.row_count,), low=low, high=high, cache={}
        ).multiply_columns(np.ones(1))

    def is_binary(self) -> bool:
        """Return whether the sample has at most two distinct rows."""
        leading_rows = self.rows.read_rows(slice(0, min(self.row_count, 8)))
        if len(set(leading_rows[:, 0].tolist())) > 2:
            return False
        first_row = leading_rows[0].astype(np.float64)
        second_row = self.low + self.high - first_row
        return all(self.rows.map_row_blocks(functools.partial(_has_only_two_rows, first_row, second_row)))
