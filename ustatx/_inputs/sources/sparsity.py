"""What the engine must know of sparse rows, and sums over one block of them. Importing it does not load SciPy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ustatx._utils.indexing import Array


class Sparsity(NamedTuple):
    """A source's rows are its stored rows minus `offset`. Views of one source share one instance."""

    row_size: int  # the mean number of stored values in a row, rounded up
    pair_cost: int  # of a metric, in dense multiply-adds
    is_full: Array  # for each column, whether every row stores it
    minimum: Array  # of each stored column
    offset: Array | float = 0.0

    def subtract_centre(self, centre: Array) -> Sparsity:
        return self._replace(offset=self.offset + centre)

    def split_centre(self, centre: bytes | None, multipliers: bytes) -> tuple[Array, Array]:
        """Return (shift, rest) such that (row - centre) * multipliers = (stored row - shift) * multipliers - rest.

        `shift` is 0 outside the full columns, so subtracting it keeps the rows sparse. A distance passes None, because
        any centre suits it. Its shifted values are within the range of their column, and so cannot overflow.
        """
        total = self.minimum if centre is None else self.offset + np.frombuffer(centre)
        shift = np.where(self.is_full, total, 0.0)
        return shift, (total - shift) * np.frombuffer(multipliers)


def scale_stored_values(block: Any, shift: Array, multipliers: Array) -> Any:
    """Return a CSR array that holds (value - shift) * multiplier for each stored value of `block`."""
    values = (block.data - shift[block.indices]) * multipliers[block.indices]
    return type(block)((values, block.indices, block.indptr), block.shape)


def compute_sparse_power_sums(block: Any, centre: Array, multipliers: Array) -> Array:
    """Return the sum and the sum of squares of each column of (block - centre) * multipliers, for a CSR block."""
    z, (row_count, column_count) = scale_stored_values(block, centre, multipliers).data, block.shape
    zero_counts = row_count - np.bincount(block.indices, minlength=column_count)
    scaled_zeros = np.where(zero_counts, -centre, 0.0) * multipliers
    return np.array(
        [
            np.bincount(block.indices, z**power, column_count) + zero_counts * scaled_zeros**power
            for power in (1, 2)
        ]
    )
