"""The rows of SciPy's sparse matrices and arrays. This module is imported only when such an input is given."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ustatx import _native
from ustatx._inputs.sources.base import HOST, ArraySource, Indices, Location, RowSource, count_indices
from ustatx._inputs.sources.block_statistics import ColumnStatistics
from ustatx._inputs.sources.conversion import REAL_DTYPE_KINDS, create_empty_input_error
from ustatx._inputs.sources.sparsity import Sparsity, compute_sparse_power_sums, scale_stored_values
from ustatx._utils.indexing import Array, iterate_chunks

# In dense multiply-adds: the cost of a pair of rows, and of each column that both rows store.
_PAIR_COST, _COMMON_COLUMN_COST = 40, 40
_MIN_BLOCK_VALUES = 1 << 19


class SparseLocation(Location):
    """Sparse matrices in host memory. Their sources are in HOST, and return dense blocks unless asked otherwise."""

    def __str__(self) -> str:
        return "SciPy sparse arrays"

    def validate_array(self, name: str, data: Any) -> Any:
        if data.dtype.kind not in REAL_DTYPE_KINDS:
            raise TypeError(f"{name} must hold real numbers, got dtype {data.dtype}")
        if 0 in data.shape:
            raise create_empty_input_error(name, data.shape)
        return data if data.ndim > 1 else data.reshape((-1, 1))

    def reshape(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array.reshape(shape)

    def create_source(self, arrays: Sequence[Any]) -> SparseSource:
        """The rows are copied, so that later edits cannot change a result. Dense arrays among them are compressed."""
        parts = [
            _to_canonical_csr(a) if sparse.issparse(a) else _compress_rows(ArraySource(a)) for a in arrays
        ]
        return SparseSource(sparse.vstack(parts, format="csr", dtype=np.float64))

    def copy_from_host(self, block: Array) -> Any:
        return block

    def apply_function(self, function: Callable[..., Any], blocks: Sequence[Any]) -> Any:
        return HOST.apply_function(function, blocks)


SPARSE = SparseLocation()


def _to_canonical_csr(array: Any) -> Any:
    """Return a copy with sorted indices. Duplicates are summed in the array's own dtype, as `toarray` sums them."""
    matrix = sparse.csr_array(array if array.ndim == 2 else array.reshape((array.shape[0], -1)), copy=True)
    matrix.check_format()  # the compiled core does not check the indices
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _count_column_values(matrix: Any) -> Array:
    counts = np.zeros(matrix.shape[1], np.int64)
    np.add.at(counts, matrix.indices, 1)  # np.bincount would copy the indices to int64
    return counts


def _iterate_sparse_blocks(rows: RowSource) -> Iterator[Any]:
    """A sparse block has at least as many values as columns, so that work for each column does not dominate."""
    row_size = rows.sparsity.row_size if rows.sparsity else rows.column_count
    chunks = iterate_chunks(rows.row_count, row_size, max(_MIN_BLOCK_VALUES, rows.column_count))
    return map(rows.read_sparse_rows, chunks)


def _compress_rows(rows: RowSource) -> Any:
    return sparse.vstack(list(_iterate_sparse_blocks(rows)), format="csr")


class SparseSource(RowSource):
    """The rows of a canonical CSR array of float64. It has no `sparsity` if dense blocks cost less."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, (self.row_count, self.column_count) = matrix, matrix.shape
        counts = _count_column_values(matrix)
        is_full = counts == self.row_count
        minimum, maximum = np.where(is_full, np.inf, 0.0), np.where(is_full, -np.inf, 0.0)
        with np.errstate(invalid="ignore"):  # NaN propagates, and the caller reports it
            np.minimum.at(minimum, matrix.indices, matrix.data)
            np.maximum.at(maximum, matrix.indices, matrix.data)
        self._statistics = ColumnStatistics(minimum, maximum, 0)
        pair_cost = math.ceil(_PAIR_COST + _COMMON_COLUMN_COST * np.square(counts / self.row_count).sum())
        if pair_cost < self.column_count:
            self.sparsity = Sparsity(
                max(1, math.ceil(matrix.nnz / self.row_count)), pair_cost, is_full, minimum
            )

    @functools.cached_property
    def _transposed(self) -> Any:
        return self.matrix.T.tocsr()

    def read_sparse_rows(self, indices: Indices) -> Any:
        if not isinstance(indices, slice):
            return self.matrix[indices]
        # SciPy's slicing and its constructor would both copy the values.
        row_starts = self.matrix.indptr[indices.start : indices.stop + 1]
        block = sparse.csr_array((len(row_starts) - 1, self.column_count))
        entries = slice(row_starts[0], row_starts[-1])
        block.data, block.indices = self.matrix.data[entries], self.matrix.indices[entries]
        block.indptr = row_starts - row_starts[0]
        return block

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        return destination.copy_from_host(self.read_sparse_rows(indices).toarray())

    def read_columns(self, columns: slice, out: Array | None = None) -> Array:
        out = np.empty((count_indices(columns), self.row_count)) if out is None else out
        out[...] = self._transposed[columns].toarray()
        return out

    def compute_column_statistics(self) -> ColumnStatistics:
        return self._statistics

    def compute_power_sums(self, centre: Array, multipliers: Array) -> Array:
        blocks = _iterate_sparse_blocks(self)
        return functools.reduce(np.add, (compute_sparse_power_sums(b, centre, multipliers) for b in blocks))

    def prepend_rows(self, points: RowSource) -> RowSource:
        return SparseSource(
            sparse.vstack([_compress_rows(points), self.matrix], format="csr", dtype=np.float64)
        )


def compute_median_and_skew(rows: RowSource, compute_dense: Callable[[Array], Array]) -> Array:
    """Return the median, and the mean minus the median, of each column of the stored rows.

    A column that fewer than half of the rows store has the median 0. The others are passed to `compute_dense`.
    """
    matrix = rows.read_sparse_rows(slice(0, rows.row_count))
    result = np.array([np.zeros(rows.column_count), matrix.sum(axis=0) / rows.row_count])
    if len(frequent := np.flatnonzero(2 * _count_column_values(matrix) >= rows.row_count)):
        blocks = SparseSource(matrix[:, frequent]).map_column_blocks(compute_dense)
        result[:, frequent] = np.concatenate(blocks, axis=1)
    return result


def compute_ordering_keys(rows: RowSource, medians: Array, multipliers: Array, direction: Array) -> Array:
    """Return the keys of `block_statistics.compute_ordering_keys`. Subtracting `medians` at most doubles the values."""
    centre, keys = sparse.csr_array(medians[None]), []
    for block in _iterate_sparse_blocks(rows):
        centred = block - centre[np.zeros(block.shape[0], np.intp)] if centre.nnz else block
        keys.append(_native.core.compute_sparse_ordering_keys(centred, multipliers, direction))
    return np.concatenate(keys)


def normalize_sparse_rows(rows: RowSource, multipliers: Array) -> Any:
    """Return the scaled stored rows divided by their Euclidean norms, as a CSR array. A row of zeros gets a NaN."""
    stored_rows = rows.read_sparse_rows(slice(0, rows.row_count))
    matrix = scale_stored_values(stored_rows, np.zeros(rows.column_count), multipliers)
    row_sizes, magnitudes = np.diff(matrix.indptr), abs(matrix).max(axis=1).toarray()
    with np.errstate(invalid="ignore"):
        matrix.data /= magnitudes.repeat(row_sizes)  # so that the squares cannot overflow or underflow
        matrix.data /= np.sqrt(matrix.power(2).sum(axis=1)).repeat(row_sizes)
    if len(empty_rows := np.flatnonzero(row_sizes == 0)):
        matrix += sparse.csr_array(
            (np.full(len(empty_rows), np.nan), (empty_rows, 0 * empty_rows)), matrix.shape
        )
    return matrix
