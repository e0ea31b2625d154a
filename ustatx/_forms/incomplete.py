"""An incomplete U-statistic: the mean of the complete ones on disjoint random blocks of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.scheduler import map_tasks
from ustatx._expression.term import Term, get_inputs, select_rows
from ustatx._forms.base import Form, HoeffdingDecomposition, Variance
from ustatx._forms.centring import CentredMatrix
from ustatx._utils.indexing import Array, get_group_slices

_MIN_BLOCK_ROWS = 256  # tiny blocks are slow, so a smaller budget uses fewer rows instead


def draw_blocks(
    sizes: Sequence[int], max_pairs: int, min_rows: int, rng: np.random.Generator
) -> list[list[Array]]:
    """Return, for each block, each sample's rows. The blocks have one shape, and at most `max_pairs` pairs in all."""
    row_count, min_pairs = sum(sizes), math.comb(sum(min(size, min_rows) for size in sizes), 2)
    if max_pairs < min_pairs:
        raise ValueError(f"max_pairs must be at least {min_pairs} for these samples, got {max_pairs}")
    block_rows = min(row_count, max(2 * max_pairs // row_count, _MIN_BLOCK_ROWS))
    # Blocks with fewer than 64 rows of the smallest sample would omit most of its within-sample pairs.
    limits = math.ceil(row_count / block_rows), max_pairs // math.comb(block_rows, 2), min(sizes) // 64
    block_count = max(1, min(limits))
    free_rows, shape = (1 + math.isqrt(1 + 8 * (max_pairs // block_count))) // 2, [0] * len(sizes)
    for rank, k in enumerate(np.argsort(sizes, kind="stable")):
        shape[k] = min(sizes[k] // block_count, free_rows // (len(sizes) - rank))
        free_rows -= shape[k]
    indices = [
        rows.start + np.sort(rng.permutation(size)[: block_count * count].reshape(block_count, count))
        for rows, size, count in zip(get_group_slices(sizes), sizes, shape, strict=True)
    ]
    return [[rows[k] for rows in indices] for k in range(block_count)]


class BlockDiagonalMatrix(CentredMatrix):
    """The matrix of each block at that block's rows, divided by the number of blocks."""

    def __init__(
        self, blocks: Sequence[Form], indices: Sequence[Array], row_count: int, context: Context
    ) -> None:
        self._blocks, self._indices, self.row_count, self.context = blocks, indices, row_count, context
        self.norm = float(linalg.norm([block.matrix.norm for block in blocks])) / len(blocks)

    def matmul(self, factor: Array, for_quadratic_forms: bool = False) -> Array:
        self.context.verify_sources()
        product = np.zeros(factor.shape)
        for block, rows in zip(self._blocks, self._indices, strict=True):
            product[rows] = block.matrix.matmul(factor[rows], for_quadratic_forms) / len(self._blocks)
        return product

    def cache_pairs(self) -> CentredMatrix:
        return self

    def to_dense(self) -> Array:
        return self.matmul(np.eye(self.row_count))


class Incomplete(HoeffdingDecomposition):
    """The blocks are independent, so their variances add. That includes the variance from the omitted pairs."""

    algorithm = "incomplete"

    def __init__(
        self,
        form_type: type[Form],
        summands: Sequence[Term],
        sizes: Sequence[int],
        max_pairs: int,
        rng: np.random.Generator,
        context: Context,
    ) -> None:
        if not planner.can_reorder_rows(context):
            raise ValueError(
                f"algorithm='incomplete' shuffles the rows, so it does not run on {context.backend.location}"
            )
        blocks = draw_blocks(sizes, max_pairs, form_type.min_rows_for_variance, rng)
        shape, self._indices = [len(rows) for rows in blocks[0]], [np.concatenate(block) for block in blocks]
        # The threads run different blocks if there are enough of those, and otherwise the pairs of one block.
        workers = context.options.workers
        inner = context.options._replace(workers=1 if len(blocks) > workers else workers, progress=False)
        outer = context.options._replace(workers=workers // inner.workers)

        def create_form(indices: Array) -> Form:
            return form_type.create_batch(
                [select_rows(summands, indices)], shape, Context(inner, context.backend)
            )[0]

        column_count = sum(binding.left.column_count for term in summands for binding in get_inputs(term))
        work = sum(shape) ** 2 / 2 * (column_count + 20) * len(blocks)
        self._blocks = map_tasks(create_form, self._indices, work, outer, "blocks")
        self.sizes, self.context, self.scale = sizes, context, self._blocks[0].scale
        self.degree, self.has_either_sign = form_type.degree, form_type.has_either_sign

    def get_blocks(self) -> Sequence[Form]:
        return self._blocks

    def compute_value(self) -> float:
        return math.fsum(block.compute_value() for block in self._blocks) / len(self._blocks)

    def compute_variance(self) -> Variance:
        self.context.verify_sources()
        influence, count = np.zeros(sum(self.sizes)), len(self._blocks)
        for block, rows in zip(self._blocks, self._indices, strict=True):
            influence[rows] = block.variance.influence / count
        linear, quadratic = np.sum([block.variance[1:] for block in self._blocks], axis=0) / count**2
        return Variance(influence, float(linear), float(quadratic))

    def build_matrix(self) -> CentredMatrix:
        return BlockDiagonalMatrix(self._blocks, self._indices, sum(self.sizes), self.context)

    def compute_typical_magnitude(self) -> float:
        return 0.0  # each block has already compared its variance with its rounding error
