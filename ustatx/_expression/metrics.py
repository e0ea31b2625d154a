"""The operators that turn two blocks of rows into a tile: metrics, and per-row values.

Each class holds the array API implementation. The compiled core has a loop under the same `name`.
"""

from __future__ import annotations

import functools
from typing import Any, ClassVar, NamedTuple

from ustatx._expression.operators import Operator
from ustatx._utils.indexing import iterate_chunks

_MAX_DIRECT_COLUMNS = 2
_RECOMPUTE_THRESHOLD = 2.2e-3  # of a right row's squared norm; packing.pxi gives the reason


class Blocks(NamedTuple):
    """The float64 operands of one tile, as arrays of one namespace."""

    left: Any
    right: Any
    multipliers: Any
    centre: Any
    dtype: Any  # of the tile

    def standardize(self, xp: Any, centre: Any) -> list[Any]:
        return [xp.astype((rows - centre) * self.multipliers, self.dtype, copy=False) for rows in self[:2]]

    def subtract_column(self, index: int) -> Any:
        return (self.left[:, index : index + 1] - self.right[:, index : index + 1].T) * self.multipliers[
            index
        ]


class Metric(Operator):
    """Its first operand is an input node. It costs one more multiply-add for each column of that input."""

    differentiable_operands = slice(0)

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        raise NotImplementedError


class Dot(Metric):
    name = "dot"

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        left, right = blocks.standardize(xp, blocks.centre)
        return left @ right.T


class Manhattan(Metric):
    name = "manhattan"

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        parts = (abs(blocks.subtract_column(k)) for k in range(blocks.left.shape[1]))
        return xp.astype(functools.reduce(xp.add, parts), blocks.dtype, copy=False)


class Hamming(Metric):
    """The number of columns in which two rows of category codes differ. A multiplier of 0 excludes its column."""

    name = "hamming"

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        parts = (xp.astype(blocks.subtract_column(k) != 0, blocks.dtype) for k in range(blocks.left.shape[1]))
        return functools.reduce(xp.add, parts)


class DifferenceProduct(Metric):
    """(x - x').(s - s'), for rows [x, s]. Its second operand, |x - x'|^2, identifies the close pairs.

    Wide rows use a matrix product. That cancels on close pairs, which are then recomputed from the rows.
    """

    name = "difference_product"
    part_count: ClassVar[int] = 2

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        row_count, column_count = blocks.left.shape
        width = column_count // self.part_count
        start = column_count - width  # of s
        if width <= _MAX_DIRECT_COLUMNS:
            parts = (blocks.subtract_column(k) * blocks.subtract_column(start + k) for k in range(width))
            return xp.astype(functools.reduce(xp.add, parts), blocks.dtype, copy=False)
        pilot_rows = xp.stack([blocks.left[k, :] for k in (0, row_count // 2, row_count - 1)])
        left, right = blocks.standardize(xp, xp.sort(pilot_rows, axis=0)[1, :])
        left_norms, right_norms = (
            xp.sum(z[:, :width] * z[:, start:], axis=1, keepdims=True) for z in (left, right)
        )
        swapped = xp.concat([right[:, start:], right[:, :start]], axis=1) if start else 2 * right
        values = (
            xp.concat([-left, left_norms, xp.ones_like(left_norms)], axis=1)
            @ xp.concat([swapped, xp.ones_like(right_norms), right_norms], axis=1).T
        )
        thresholds = _RECOMPUTE_THRESHOLD * xp.sum(right[:, :width] ** 2, axis=1)
        is_close = (operands[0] if operands else values) < thresholds
        if not bool(xp.any(is_close)):
            return values
        (rows, columns), exact = xp.nonzero(is_close), []
        for pairs in iterate_chunks(rows.shape[0], column_count, 1 << 24):
            z = xp.take(blocks.left, rows[pairs], axis=0) - xp.take(blocks.right, columns[pairs], axis=0)
            z = z * blocks.multipliers
            exact.append(xp.astype(xp.sum(z[:, :width] * z[:, start:], axis=1), values.dtype))
        # The array API cannot scatter, so each close pair looks up its value by its rank among the close pairs.
        ranks = xp.cumulative_sum(xp.astype(xp.reshape(is_close, (-1,)), xp.int64))
        return xp.where(
            is_close, xp.reshape(xp.take(xp.concat([exact[0][:1], *exact]), ranks), values.shape), values
        )


class SquaredDistance(DifferenceProduct):
    """The case s = x."""

    name, part_count = "squared_distance", 1


class LeftValue(Metric):
    """A per-row node: the one column of the left row, repeated along each row of the tile."""

    name = "left_value"

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        return xp.astype(xp.broadcast_arrays(blocks.left, blocks.right.T)[0], blocks.dtype)


class RightValue(Metric):
    name = "right_value"

    def evaluate_tile(self, xp: Any, blocks: Blocks, *operands: Any) -> Any:
        return xp.astype(xp.broadcast_arrays(blocks.left, blocks.right.T)[1], blocks.dtype)


DOT, MANHATTAN, HAMMING = Dot(), Manhattan(), Hamming()
LEFT_VALUE, RIGHT_VALUE = LeftValue(), RightValue()
DIFFERENCE_PRODUCT, SQUARED_DISTANCE = DifferenceProduct(), SquaredDistance()
SPARSE_METRICS = {DOT, MANHATTAN, SQUARED_DISTANCE}  # the compiled core reads sparse blocks for these
