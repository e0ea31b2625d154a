"""The matrix of a summand with the effects of single rows removed, block by block."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from ustatx import _native
from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import UNWEIGHTED, Evaluate, Matmul, Reduce
from ustatx._engine.sums import Sums
from ustatx._engine.tiling import Region
from ustatx._expression.metrics import DOT
from ustatx._expression.term import Term, create_metric_node
from ustatx._forms.pair_weights import PairWeights, get_all_pairs
from ustatx._inputs.sources.base import ArraySource
from ustatx._utils.indexing import Array, build_group_indicators
from ustatx._utils.records import cached_property, replace_fields

MAX_DENSE_ROWS = 300  # up to here the whole matrix costs less than a few products
_MIN_FLOAT32_ROWS = 4001


class CentredMatrix:
    """H_ij = U_ij - effects[group of j, i] - effects[group of i, j], with a zero diagonal.

    Each row of each block of H sums to zero. A group needs at least three rows. As an operator, in `matmul`,
    `to_dense` and `norm`, block (g, h) is multiplied by `block_weights[g, h]`.
    """

    def __init__(self, term: Term, sums: Sums, context: Context, block_weights: Array = UNWEIGHTED) -> None:
        self.raw_term, self.sums, self.context, self.block_weights = term, sums, context, block_weights
        self.sizes, self.row_count = sums.group_sizes, sum(sums.group_sizes)
        self.pairs = get_all_pairs(*self.sizes)

    def merge_groups(self) -> CentredMatrix:
        """Return the unweighted matrix, centred as one group. It needs no new pass."""
        return CentredMatrix(
            self.raw_term, self.sums.merge_groups() if self.sizes[1:] else self.sums, self.context
        )

    @cached_property
    def effects(self) -> Array:
        return self.pairs.solve_row_effects(self.sums.row_sums)

    def compute_effects_on(self, pairs: PairWeights) -> Array:
        """Return the effects that centre the matrix on some of its pairs. It takes a pass."""
        (residuals,) = planner.execute(Reduce(self.sizes), [pairs.apply_to(self.term)], self.context)
        return self.effects + pairs.solve_row_effects(residuals.row_sums)

    def centre_on(self, pairs: PairWeights) -> Term:
        return pairs.apply_to(self.subtract_row_effects(self.compute_effects_on(pairs)))

    def compute_centring_correction(self, other: CentredMatrix) -> Array:
        """Return sum U * V - sum H * G for each block, where `other` is V and its centred form G."""
        products = _native.core.sum_by_group(self.effects * other.sums.row_sums, self.sizes)
        return products + products.T

    @cached_property
    def is_dominated_by_rows(self) -> bool:
        """Whether U is nearly all row effects, as with a huge outlier, so that the centring correction would cancel.

        Squares that were only sampled are too inexact for that subtraction as well.
        """
        if self.sums.squares_are_sampled:
            return True
        thresholds = 100 * math.sqrt(self.context.options.epsilon) * self.sums.squares
        return bool(np.count_nonzero(self._corrected_squares < thresholds))

    @cached_property
    def _corrected_squares(self) -> Array:
        return self.sums.squares - self.compute_centring_correction(self)

    @cached_property
    def squares(self) -> Array:
        """The sum of H^2 over each block, which is exactly 0 if it is only rounding error."""
        if not self.is_dominated_by_rows:
            return self._corrected_squares
        squares = planner.sum_squares(self.term, self.sizes, self.context, self.sums.is_subquadratic)
        return np.where(squares > (8 * self.context.options.epsilon) ** 2 * self.sums.squares, squares, 0.0)

    @cached_property
    def term(self) -> Term:
        return self.subtract_row_effects(self.effects)

    def subtract_row_effects(self, effects: Array) -> Term:
        """The effects form a matrix of rank twice the number of groups, which is one inner product."""
        factors = effects.T, build_group_indicators(self.sizes)
        left, right = (ArraySource(np.ascontiguousarray(np.hstack(factors[::step]))) for step in (1, -1))
        return self.raw_term - create_metric_node(DOT, left, np.ones(left.column_count), right_rows=right)

    @cached_property
    def raw_norm(self) -> float:
        return math.sqrt(sum(self.sums.squares.ravel().tolist()))

    @cached_property
    def norm(self) -> float:
        return math.sqrt(np.vdot(self.block_weights, self.block_weights * self.squares))

    def fits_float32(self) -> bool:
        """Return whether float32 can hold the raw entries, and keep five digits of the centred ones."""
        raw_squares = self.sums.squares
        return bool((self.squares > 1e-3 * raw_squares).all() and 1e-20 < raw_squares.max() < 1e30)

    def to_dense(self) -> Array:
        region, weights = Region.from_groups([self.row_count]), self.block_weights * (self.squares > 0)
        upper = planner.execute(Evaluate(region), [self.raw_term], self.context)
        np.fill_diagonal(upper, 0)
        upper -= self.effects.T.repeat(self.sizes, axis=1)
        matrix = upper + upper.T
        matrix *= weights.repeat(self.sizes, axis=0).repeat(self.sizes, axis=1) if self.sizes[1:] else weights
        np.fill_diagonal(matrix, 0)
        return matrix

    def create_operator(
        self, for_quadratic_forms: bool = False, single_use: bool = False
    ) -> Callable[[Array], Array]:
        """Return `matmul`. A small matrix is formed whole, and unless `single_use`, expensive pairs are cached."""
        if self.row_count <= MAX_DENSE_ROWS:
            return self.to_dense().__matmul__
        matrix = self if single_use else self.cache_pairs()
        return functools.partial(matrix.matmul, for_quadratic_forms=for_quadratic_forms)

    def cache_pairs(self) -> CentredMatrix:
        return replace_fields(
            self, context=planner.cache_for_several_passes(self.raw_term, self.sizes, self.context)
        )

    def matmul(self, factor: Array, for_quadratic_forms: bool = False) -> Array:
        """Return the product with a thin matrix to about five digits, which is enough for probes and draws."""
        weights, is_direct = self.block_weights * (self.squares > 0), self.is_dominated_by_rows
        allow_float32 = not is_direct and self.row_count >= _MIN_FLOAT32_ROWS and self.fits_float32()
        region = Region.from_groups(self.sizes)
        operation = Matmul(
            region, factor, weights, for_quadratic_forms=for_quadratic_forms, allow_float32=allow_float32
        )
        product = planner.execute(operation, [self.term if is_direct else self.raw_term], self.context)
        for (g, rows), (h, columns) in (
            () if is_direct else itertools.product(enumerate(self.pairs.group_slices), repeat=2)
        ):
            part = factor[columns]
            column_sums = part.sum(0) - 2 * part if g == h else part.sum(0)
            product[rows] -= weights[g, h] * (
                self.effects[h, rows, None] * column_sums + self.effects[g, columns] @ part
            )
        return product
