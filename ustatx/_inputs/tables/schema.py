"""How each column of a table is read, and which columns of the encoded matrix it occupies."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ustatx._inputs.tables.columns import CODED_KINDS, Kind
from ustatx._utils.indexing import Array, get_group_slices
from ustatx._utils.records import cached_property


class ColumnType(NamedTuple):
    kind: Kind
    width: int = 1  # in the encoded matrix: the length of a vector, or the number of levels
    levels: tuple[Hashable, ...] = ()  # those that occur, with None for a missing cell
    order: tuple[Hashable, ...] = ()  # the declared levels of an ordered column, from lowest to highest


NUMERIC = ColumnType("numeric")


@dataclasses.dataclass(frozen=True)
class Schema:
    """The type of each column, by name. The one column of a series has the name None.

    A table stores a matrix of values and a matrix of codes. In the encoded matrix, which plugins see, the columns are
    in the frame's order and each code is one-hot.
    """

    types: dict[Hashable, ColumnType]
    new_level_count: int = 0  # the levels that were added for further points, after the schema was inferred

    @property
    def is_table(self) -> bool:
        return len(self.types) > 1 or None not in self.types

    @cached_property
    def is_scalar(self) -> bool:
        """Whether each column is one number."""
        return not any(kind in CODED_KINDS or kind == "vector" for kind, *_ in set(self.types.values()))

    @cached_property
    def coded_names(self) -> list[Hashable]:
        return (
            [] if self.is_scalar else [name for name, (kind, *_) in self.types.items() if kind in CODED_KINDS]
        )

    @cached_property
    def slices(self) -> dict[Hashable, slice]:
        """The columns of the encoded matrix that each column occupies."""
        return dict(zip(self.types, get_group_slices([t.width for t in self.types.values()]), strict=True))

    @cached_property
    def value_slices(self) -> dict[Hashable, slice]:
        """The columns of the matrix of values that each column without codes occupies."""
        widths = {name: t.width for name, t in self.types.items() if t.kind not in CODED_KINDS}
        return dict(zip(widths, get_group_slices(list(widths.values())), strict=True))

    @cached_property
    def value_names(self) -> tuple[Hashable, ...]:
        """A name for each column of the matrix of values. That of a vector's component is (column, index)."""
        if self.is_scalar:
            return tuple(self.types)
        names = (
            [(name, k) for k in range(self.types[name].width)]
            if self.types[name].kind == "vector"
            else [name]
            for name in self.value_slices
        )
        return tuple(itertools.chain.from_iterable(names))

    @cached_property
    def value_indices(self) -> Array:
        """The index in the encoded matrix of each column of the matrix of values."""
        if not self.coded_names:
            return np.arange(len(self.value_names))
        types = self.types.values()
        return np.flatnonzero(np.repeat([t.kind not in CODED_KINDS for t in types], [t.width for t in types]))

    @cached_property
    def code_offsets(self) -> Array:
        """The index in the encoded matrix of each coded column's first level."""
        return np.array([self.slices[name].start for name in self.coded_names], np.intp)

    @cached_property
    def _names_by_start(self) -> dict[int, Hashable]:
        return {columns.start: name for name, columns in self.slices.items()}

    def select_column(self, start: int) -> Schema:
        """Return the schema of the one column that begins at index `start` of the encoded matrix."""
        name = self._names_by_start[start]
        return Schema({name: self.types[name]})

    def get_vector_slices(self) -> list[slice]:
        """Return the columns of the matrix of values that each vector occupies."""
        slices = {} if self.is_scalar else self.value_slices
        return [columns for name, columns in slices.items() if self.types[name].kind == "vector"]

    def get_orders(self) -> dict[Hashable, tuple[Hashable, ...]]:
        return {name: self.types[name].order for name in self.coded_names if self.types[name].order}
