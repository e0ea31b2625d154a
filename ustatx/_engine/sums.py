"""The result of reducing a matrix of pairs."""

from __future__ import annotations

from collections.abc import Sequence

from ustatx import _native
from ustatx._utils.indexing import Array
from ustatx._utils.records import cached_property


class Sums:
    """The sums of a symmetric matrix without its diagonal, whose rows form consecutive groups."""

    row_sums: Array  # [g, i]: of row i, over the columns in group g
    squares: Array  # [g, h]: of the squared entries of one block
    diagonal: Array
    algorithm = "exact"  # the name that results report
    is_subquadratic = False
    is_low_dimensional = False  # whether the algorithm that ran applies only to rows of few columns
    truncation_errors: Array | None = None  # [g, h]: a bound on the summed errors of one block's entries
    squares_are_sampled = False

    def __init__(self, row_sums: Array, squares: Array, diagonal: Array, group_sizes: Sequence[int]) -> None:
        self.row_sums, self.squares, self.diagonal, self.group_sizes = (
            row_sums,
            squares,
            diagonal,
            group_sizes,
        )

    @cached_property
    def totals(self) -> Array:
        """[g, h]: the sum of one block."""
        return _native.core.sum_by_group(self.row_sums, self.group_sizes).T

    def multiply(self, factor: float) -> Sums:
        if factor == 1:
            return self
        squares = factor * (factor * self.squares)
        return Sums(factor * self.row_sums, squares, factor * self.diagonal, self.group_sizes)

    def merge_groups(self) -> Sums:
        row_sums, squares = self.row_sums.sum(0, keepdims=True), self.squares.sum(keepdims=True)
        merged = Sums(row_sums, squares, self.diagonal, [sum(self.group_sizes)])
        merged.is_subquadratic, merged.squares_are_sampled = self.is_subquadratic, self.squares_are_sampled
        return merged
