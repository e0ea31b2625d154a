"""Splits a matrix of pairs into tasks. The split depends on the shape of the data alone, never on the workers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ustatx._inputs.sources.base import count_indices
from ustatx._utils.indexing import get_group_slices

# Work is counted in multiply-adds, of which a core does about 5e10 per second.
_MIN_TASK_WORK = 2e7  # so that Python's overhead is small
_MAX_TASK_WORK = 5e9  # so that Ctrl-C is handled promptly
_MAX_BLOCK_ROWS = 4096
_MAX_BLOCK_VALUES = 1 << 21  # each worker holds two blocks
_BLOCK_COUNT = 8  # gives 36 tasks, where the other limits allow it


class Task(NamedTuple):
    """One rectangle of pairs; or if `is_triangle`, the pairs i < j of one block of rows."""

    rows: Any  # a slice, or an array of indices
    columns: Any
    row_group: int = 0
    column_group: int = 0
    is_triangle: bool = False
    resamples: slice | None = None  # where an operation splits those too

    @property
    def shape(self) -> tuple[int, int]:
        return count_indices(self.rows), count_indices(self.columns)

    @property
    def pair_count(self) -> float:
        return math.prod(self.shape) / (1 + self.is_triangle)


class Region:
    """A rectangle of pairs; or with `group_sizes`, the upper triangle of a symmetric matrix.

    No task spans two of those groups of rows. A rectangle whose sides are arrays of indices is one task, and so must be
    small. A region that is part of a larger one inherits the `longest_side` that sets its block size.
    """

    def __init__(
        self, rows: Any, columns: Any, group_sizes: Sequence[int] = (), longest_side: int = 0
    ) -> None:
        self.rows, self.columns, self.group_sizes = rows, columns, group_sizes
        self.is_symmetric, self.is_indexed = bool(group_sizes), not isinstance(rows, slice)
        self.shape = height, width = count_indices(rows), count_indices(columns)
        self.pair_count = height * width / (1 + self.is_symmetric)
        self.longest_side = longest_side or max(height, width)

    @classmethod
    def from_groups(cls, group_sizes: Sequence[int]) -> Region:
        rows = slice(0, sum(group_sizes))
        return cls(rows, rows, group_sizes)

    def split(self, block_rows: int) -> Iterator[Task]:
        if self.is_indexed:
            yield Task(self.rows, self.columns)
        elif not self.is_symmetric:
            sides = _split_range(self.rows, block_rows), _split_range(self.columns, block_rows)
            yield from itertools.starmap(Task, itertools.product(*sides))
        else:
            groups = enumerate(get_group_slices(self.group_sizes))
            blocks = [(block, group) for group, rows in groups for block in _split_range(rows, block_rows)]
            for (rows, row_group), (columns, column_group) in itertools.combinations(blocks, 2):
                yield Task(rows, columns, row_group, column_group)
            for rows, group in blocks:  # the half-size tasks come last, which balances the workers' loads
                yield Task(rows, rows, group, group, True)


def choose_block_rows(row_count: int, pair_cost: float, column_count: int) -> int:
    # Wide rows come from main memory and are slow to pack, so their blocks are larger.
    wide_rows = min(1.5 * column_count, max(row_count / 4, 256))
    rows = max(row_count / _BLOCK_COUNT, math.sqrt(_MIN_TASK_WORK / pair_cost), wide_rows)
    max_values = _MAX_BLOCK_VALUES * (2 if column_count > 1024 else 1)
    rows = min(rows, math.sqrt(_MAX_TASK_WORK / pair_cost), _MAX_BLOCK_ROWS, max_values / column_count)
    # A small block is rounded down, because `_split_range` could otherwise double it.
    return math.ceil(rows) if rows > 256 else 64 * max(1, int(rows) // 64)


def _split_range(rows: slice, block_rows: int) -> list[slice]:
    """Return nearly equal ranges of at most about `block_rows` rows, split at multiples of a tile's width."""
    size = rows.stop - rows.start
    if size <= block_rows:
        return [rows]
    count = -(-size // block_rows)
    bounds = [min(size, 64 * round(size * k / count / 64)) for k in range(count)] + [size]
    return [
        slice(rows.start + low, rows.start + high) for low, high in itertools.pairwise(bounds) if high > low
    ]
