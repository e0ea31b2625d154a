"""The pairs of rows that a form sums, and every count that follows from them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ustatx import _native
from ustatx._expression.term import Term
from ustatx._utils.indexing import Array, count_pairs, get_group_slices


class PairWeights:
    """Weight 1 for each ordered pair of distinct rows, in consecutive groups. A subclass masks some pairs.

    Its matrices are indexed [h, g], for the rows in group g and their partners in group h.
    """

    def __init__(self, group_sizes: Sequence[int]) -> None:
        self.group_sizes, self.group_slices = tuple(group_sizes), get_group_slices(group_sizes)
        self.row_counts = rows = np.array(group_sizes, np.float64)
        self._pair_counts, is_within = count_pairs(group_sizes), np.eye(len(group_sizes), dtype=bool)
        # What remains of a row's partners, and of a block's entries, once the row effects have been estimated
        self.free_partners = np.where(is_within, np.maximum(rows - 2, 1), rows[:, None])
        self.degrees_of_freedom = np.where(is_within, rows * (rows - 3), np.outer(rows - 1, rows - 1))
        self._effect_divisors = 2 * np.maximum(rows - is_within, 1)

    def apply_to(self, term: Term) -> Term:
        return term

    def sum_pair_weights(self, with_diagonal: bool = False) -> Array:
        return self._pair_counts + np.diag(self.group_sizes) if with_diagonal else self._pair_counts

    def sum_partner_weights(self) -> Array:
        """Return, for each row, the weight of its pairs within its own group."""
        return np.repeat(self.row_counts - 1, self.group_sizes)

    def solve_row_effects(self, row_sums: Array) -> Array:
        """Return e such that U_ij - e[group of j, i] - e[group of i, j] sums to zero along each row of each block."""
        offsets = _native.core.sum_by_group(row_sums, self.group_sizes) / self._effect_divisors
        return _native.core.standardize_by_group(row_sums, offsets, 1 / self.free_partners, self.group_sizes)


@functools.lru_cache(256)
def get_all_pairs(*group_sizes: int) -> PairWeights:
    return PairWeights(group_sizes)
