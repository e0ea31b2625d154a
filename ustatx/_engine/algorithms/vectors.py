"""The vectors w of the forms w'Uw that an algorithm computes."""

from typing import Any

import numpy as np

from ustatx import _native
from ustatx._utils.indexing import Array


class Vectors:
    """The columns of `matrix`, or one vector of ones if `matrix` is None."""

    def __init__(self, matrix: Any = None) -> None:
        self.matrix = matrix
        self.count: int = 1 if matrix is None else matrix.shape[1]

    def to_dense(self, rows: slice | Array, batch: slice) -> Array:
        """Return a new (vectors, rows) array."""
        if self.matrix is not None:
            return self.matrix[rows, batch].T.copy()
        return np.ones((1, rows.stop - rows.start if isinstance(rows, slice) else len(rows)))

    def multiply(self, values: Array, rows: slice, batch: slice) -> Array:
        """Return the inner product of each row of `values` with each vector in `batch`."""
        return values @ self.to_dense(rows, batch).T


class SignVectors(Vectors):
    """Signs packed as the bits of a (words, vectors) matrix. A slice of rows must start at a multiple of 32."""

    def to_dense(self, rows: slice | Array, batch: slice) -> Array:
        if isinstance(rows, slice):
            words = np.ascontiguousarray(self._get_words(rows, batch).T, "<u4")
            bits = np.unpackbits(words.view(np.uint8), 1, rows.stop - rows.start, bitorder="little")
        else:
            bits = (self.matrix[rows // 32, batch].T >> (rows % 32)) & 1
        return (2 * bits.astype(np.int8) - 1).astype(np.float64)

    def multiply(self, values: Array, rows: slice, batch: slice) -> Array:
        words = np.ascontiguousarray(self._get_words(rows, batch))
        return _native.core.compute_signed_sums(np.ascontiguousarray(values), words)

    def _get_words(self, rows: slice, batch: slice) -> Array:
        return self.matrix[rows.start // 32 : -(-rows.stop // 32), batch]
