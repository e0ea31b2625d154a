"""The operations on a matrix of pairs, as records that any back end can execute.

On a symmetric region, every operation but `Evaluate` leaves out the diagonal. The partial result of a task is a tuple
of arrays that are indexed first by term and then as `result_axes` says. A part is None if it does not apply, or if a
back end delivers it with another task.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ustatx import _native
from ustatx._engine.sums import Sums
from ustatx._engine.tiling import Region, Task
from ustatx._expression.binding import BoundProgram
from ustatx._utils.indexing import Array, concatenate_labels, iterate_chunks

_MAX_SUM = 1e305  # leaves room to add the blocks
UNWEIGHTED = np.ones((1, 1))


def require_finite(sums: Array, program: BoundProgram) -> Array:
    if np.count_nonzero(abs(sums) < _MAX_SUM) == sums.size:
        return sums
    remedy = "; use precision='double'" if program.use_float32 else ""
    raise ValueError(
        f"{program.get_callback_names()} gave a non-finite value, or one too large to square, on some pair of "
        f"rows{remedy}"
    )


class Operation:
    result_axes: ClassVar[tuple[Literal["rows", "columns", "both", "diagonal", "neither"], ...]] = (
        "neither",
    )
    supports_float32: ClassVar[bool] = False
    calls_blas: ClassVar[bool] = False
    rows_per_entry: ClassVar[int] = 1  # of the operands

    allow_float32 = False  # whether a back end may use float32 even though the options ask for float64
    operands: tuple[
        Array | None, ...
    ] = ()  # arrays that are aligned with the region's rows and with its columns

    def __init__(self, region: Region) -> None:
        self.region = region

    def get_pair_cost(self, term_count: int) -> float:
        """Return the multiply-adds for each pair, beyond those that evaluate the terms."""
        return 0

    def split_region(self, block_rows: int) -> Iterator[Task]:
        return self.region.split(block_rows)

    def slice_operands(self, task: Task) -> Sequence[Any]:
        step = self.rows_per_entry
        return [
            None
            if operand is None
            else operand[(rows.start - side.start) // step : -((side.start - rows.stop) // step)]
            for operand, rows, side in zip(
                self.operands, task[:2], (self.region.rows, self.region.columns), strict=False
            )
        ]

    def allocate_result(self, program: BoundProgram) -> Any:
        raise NotImplementedError

    def accumulate_result(self, program: BoundProgram, result: Any, task: Task, partial_result: Any) -> None:
        raise NotImplementedError

    def finalize_result(self, program: BoundProgram, result: Any) -> Any:
        return require_finite(result, program)


class Evaluate(Operation):
    """The matrix of one term. Of a symmetric region, only the upper triangle and the diagonal are written."""

    result_axes, supports_float32 = ("both", "diagonal"), True

    def __init__(self, region: Region, out: Array | None = None) -> None:
        self.region, self.out = region, out

    def allocate_result(self, program: BoundProgram) -> Array:
        return np.zeros(self.region.shape) if self.out is None else self.out

    def accumulate_result(
        self, program: BoundProgram, result: Array, task: Task, partial_result: Any
    ) -> None:
        (values, diagonal), block = partial_result, result
        if not self.region.is_indexed:
            top, left = (
                task.rows.start - self.region.rows.start,
                task.columns.start - self.region.columns.start,
            )
            block = result[top : top + task.shape[0], left : left + task.shape[1]]
        if values is not None:
            np.multiply(values[0], program.scales[0], out=block, dtype=np.float64)
        if diagonal is not None:
            np.fill_diagonal(block, program.scales[0] * diagonal[0])

    def finalize_result(self, program: BoundProgram, result: Array) -> Array:
        return result


class CollectPositive(Operation):
    """The positive entries above the diagonal of one small matrix of distances, in no particular order."""

    def split_region(self, block_rows: int) -> Iterator[Task]:
        yield Task(self.region.rows, self.region.rows, is_triangle=True)

    def allocate_result(self, program: BoundProgram) -> list[Array]:
        return []

    def accumulate_result(self, program: BoundProgram, result: Any, task: Task, partial_result: Any) -> None:
        result.append(partial_result if program.scales[0] == 1 else program.scales[0] * partial_result)

    def finalize_result(self, program: BoundProgram, result: list[Array]) -> Array:
        return result[0]


class Reduce(Operation):
    """The `Sums` of each term. `row_sum_indices` lists the terms whose row sums are certain to be read."""

    result_axes, supports_float32 = ("rows", "columns", "neither", "diagonal"), True

    def __init__(self, group_sizes: Sequence[int], row_sum_indices: Sequence[int] = ()) -> None:
        self.region, self.row_sum_indices = Region.from_groups(group_sizes), row_sum_indices

    def allocate_result(self, program: BoundProgram) -> tuple[Array, Array, Array]:
        terms, groups, rows = len(program.scales), len(self.region.group_sizes), self.region.rows.stop
        return np.zeros((terms, groups, rows)), np.zeros((terms, groups, groups)), np.empty((terms, rows))

    def accumulate_result(self, program: BoundProgram, result: Any, task: Task, partial_result: Any) -> None:
        _native.core.add_partial_sums(*result, task, *partial_result)

    def finalize_result(self, program: BoundProgram, result: Any) -> list[Sums]:
        row_sums, squares, diagonal = result
        require_finite(squares, program)
        sizes = self.region.group_sizes
        return [
            Sums(row_sums[k], squares[k], diagonal[k], sizes).multiply(c)
            for k, c in enumerate(program.scales)
        ]


class Matmul(Operation):
    """U @ factor, for one term U and a thin matrix. Block (g, h) of U is multiplied by `block_weights[g, h]`.

    `for_quadratic_forms` lets any matrix with the quadratic forms of U replace it. Twice its upper triangle is one,
    and takes half the work.
    """

    result_axes, supports_float32, calls_blas = ("rows", "columns"), True, True

    def __init__(
        self,
        region: Region,
        factor: Array,
        block_weights: Array = UNWEIGHTED,
        *,
        for_quadratic_forms: bool = False,
        allow_float32: bool = False,
    ) -> None:
        self.region, self.block_weights, self.allow_float32 = region, block_weights, allow_float32
        self.operands = factor if region.is_symmetric and not for_quadratic_forms else None, factor
        self.vector_count = factor.shape[1]
        self.factor_scale = (
            max(factor.max(), -factor.min()) or 1.0
        )  # a tiny factor would underflow in float32
        self._multiplier = (1 + for_quadratic_forms) * self.factor_scale

    def get_pair_cost(self, term_count: int) -> float:
        return (1 + self.region.is_symmetric) * self.vector_count

    def allocate_result(self, program: BoundProgram) -> Array:
        return np.zeros((self.region.rows.stop, self.vector_count))

    def accumulate_result(
        self, program: BoundProgram, result: Array, task: Task, partial_result: Any
    ) -> None:
        weight = self._multiplier * program.scales[0] * self.block_weights[task.row_group, task.column_group]
        for rows, part in zip(task, partial_result, strict=False):
            if part is not None:
                result[rows] += weight * part[0]


class QuadraticForms(Operation):
    """s'Us for each term U and each vector s of signs, as a (terms, vectors) array.

    `signs` is a (words, vectors) array of uint32, which holds 32 rows in each word from the lowest bit up.
    """

    rows_per_entry = 32

    def __init__(self, row_count: int, signs: Array) -> None:
        self.region, self.operands = Region.from_groups([row_count]), (signs, signs)
        self.vector_count = signs.shape[1]

    def get_pair_cost(self, term_count: int) -> float:
        return term_count * self.vector_count / 4

    def allocate_result(self, program: BoundProgram) -> Array:
        return np.zeros((len(program.scales), self.vector_count))

    def accumulate_result(
        self, program: BoundProgram, result: Array, task: Task, partial_result: Any
    ) -> None:
        result += 2 * np.array(program.scales)[:, None] * partial_result[0]


class PermutedInnerProducts(Operation):
    """sum_ij A[i, j] B[p[i], p[j]] for each pair of terms and each permutation p. The terms are each A, then each B.

    The result is a (pairs, permutations) array, and its error relative to |A| |B| if float32 was used, or else 0.
    """

    def __init__(self, permutations: Array, allow_float32: bool = False) -> None:
        self.region = Region.from_groups(permutations.shape[1:])
        self.permutations, self.allow_float32 = permutations, allow_float32

    def invert_permutations(self) -> Array:
        """Return the inverses, padded with zeros to a multiple of 16 columns."""
        count, row_count = self.permutations.shape
        inverses = np.zeros((count, -(-row_count // 16) * 16), self.permutations.dtype)
        for rows in iterate_chunks(count, row_count, 1 << 16):
            np.put_along_axis(
                inverses[rows], self.permutations[rows], np.arange(row_count, dtype=inverses.dtype), 1
            )
        return inverses

    def allocate_result(self, program: BoundProgram) -> Array:
        return np.zeros((len(program.scales), len(self.permutations)))

    def accumulate_result(
        self, program: BoundProgram, result: Array, task: Task, partial_result: Any
    ) -> None:
        result[:, task.resamples or slice(None)] += partial_result


class ClusterChunk(NamedTuple):
    rows: Array
    indicators: Any  # a sparse matrix that sums these rows by cluster
    clusters: slice  # their indices within the task


class ClusterSums(Operation):
    """With M[a, b] the sum of one term over clusters a != b, [a, h] is the sum of M[a, b]^2 over b in group h.

    `clusters` gives, for each group of rows, each row's cluster from 0 up. A task's ranges are of clusters.
    """

    def __init__(self, clusters: Sequence[Array]) -> None:
        self.labels, self.region = concatenate_labels(clusters), Region.from_groups([*map(len, clusters)])
        self.groups = np.repeat(np.arange(len(clusters)), [labels.max() + 1 for labels in clusters])
        self._chunks: dict[int, list[ClusterChunk]] = {}

    def split_region(self, block_rows: int) -> Iterator[Task]:
        """A block is a run of whole clusters from one group."""
        from scipy.sparse import csr_array

        block_rows, order = min(512, block_rows), np.argsort(self.labels, kind="stable")
        bounds = np.concatenate([[0], np.bincount(self.labels).cumsum()])
        is_first = np.diff([(bounds[1:] - 1) // block_rows, self.groups], prepend=-1).any(0)
        blocks = [
            slice(*ends)
            for ends in itertools.pairwise([*np.flatnonzero(is_first).tolist(), len(self.groups)])
        ]
        for block in blocks:
            rows, self._chunks[block.start] = order[bounds[block.start] : bounds[block.stop]], []
            for chunk in iterate_chunks(len(rows), 1, 2 * block_rows):
                labels = self.labels[rows[chunk]] - block.start
                starts = labels.searchsorted(np.arange(labels[0], labels[-1] + 2))
                indicators = csr_array((np.ones(len(labels)), np.arange(len(labels)), starts))
                self._chunks[block.start].append(
                    ClusterChunk(rows[chunk], indicators, slice(labels[0], labels[-1] + 1))
                )
        pairs = itertools.combinations_with_replacement(blocks, 2)
        return (Task(a, b, self.groups[a.start], self.groups[b.start], a is b) for a, b in pairs)

    def slice_operands(self, task: Task) -> Sequence[Any]:
        return self._chunks[task.rows.start], self._chunks[task.columns.start]

    def allocate_result(self, program: BoundProgram) -> Array:
        return np.zeros((len(self.groups), self.groups[-1] + 1))

    def accumulate_result(
        self, program: BoundProgram, result: Array, task: Task, partial_result: Any
    ) -> None:
        squares = np.square(
            program.scales[0] * (np.triu(partial_result, 1) if task.is_triangle else partial_result)
        )
        result[task.rows, task.column_group] += squares.sum(1)
        result[task.columns, task.row_group] += squares.sum(0)
