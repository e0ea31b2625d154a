"""Weighted sums of one summand's means within and between samples."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from ustatx import _native
from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import Matmul
from ustatx._engine.sums import Sums
from ustatx._engine.tiling import Region
from ustatx._expression.term import Term, create_parameter, fold_constant_offset, map_inputs
from ustatx._forms.base import TIE_ROUNDINGS, Form, Variance, VarianceComponents, compute_entry_magnitude
from ustatx._forms.centring import CentredMatrix
from ustatx._forms.normalization import NormalizedSummand, compute_typical_value, run_first_pass
from ustatx._forms.pair_weights import get_all_pairs
from ustatx._forms.spectra import compute_cubed_trace
from ustatx._inputs.sources.views import RangeSource
from ustatx._utils.indexing import Array, get_group_slices
from ustatx._utils.records import cached_property

_SUBSAMPLE_ROWS = 1400  # for higher moments


def compute_weighted_means(term: Term, point_count: int, weights: Array, context: Context) -> Array:
    """Return, for each of a term's first `point_count` rows, its weighted sum over the remaining rows."""
    region = Region(*get_group_slices([point_count, len(weights)]))  # type: ignore[arg-type]
    return planner.execute(Matmul(region, weights[:, None]), [term], context)[:, 0]


def build_paired_summand(summand: Term, sizes: Sequence[int], context: Context) -> Term:
    """Return u(x, x') + u(y, y') - u(x, y') - u(y, x') on rows (x, y), from u on the pooled rows."""
    if sizes[0] != sizes[1]:
        raise ValueError(f"estimator='paired' needs samples of one size, got {sizes[0]} and {sizes[1]} rows")
    x, y = (functools.cache(functools.partial(RangeSource, rows=rows)) for rows in get_group_slices(sizes))
    # Without a common typical value subtracted first, kernel values near 1 would lose their digits in the sum.
    centred = fold_constant_offset(
        summand - create_parameter(compute_typical_value(summand, sizes[0], context))
    )
    xx, xy, yy, yx = (map_inputs(centred, *sides) for sides in [(x, x), (x, y), (y, y), (y, x)])
    return (xx - xy) + (yy - yx)


class ContrastForm(Form):
    """sum_{g, h} contrast[g, h] (the mean of the summand between samples g and h)."""

    min_rows = 2
    contrast: ClassVar[Array]
    witness_weights: ClassVar[tuple[float, ...]]

    def __init__(self, summand: NormalizedSummand, sums: Sums, context: Context) -> None:
        self._term, self.scale, self._offset = summand
        self.sums, self.sizes, self.algorithm, self.context = sums, sums.group_sizes, sums.algorithm, context
        self.pairs = get_all_pairs(*self.sizes)

    @classmethod
    def create_batch(
        cls, summands: Sequence[Sequence[Term]], sizes: Sequence[int], context: Context
    ) -> list[Self]:
        return [
            cls(summand, sums, context) for (summand,), (sums,) in run_first_pass(summands, sizes, context)
        ]

    def _combine_totals(self, totals: Array, with_diagonal: bool) -> float:
        mean = sum((self.contrast * totals / self.pairs.sum_pair_weights(with_diagonal)).ravel().tolist())
        return mean if self.sizes[1:] else mean + self._offset  # between samples, a constant cancels

    def compute_value(self) -> float:
        return self._combine_totals(self.sums.totals, False)

    def compute_biased_value(self) -> float:
        return self._combine_totals(
            self.sums.totals + np.diag(_native.core.sum_by_group(self.sums.diagonal[None], self.sizes)[0]),
            True,
        )

    def compute_biased_magnitude(self) -> float:
        return compute_entry_magnitude(self.sums) + abs(self._offset)

    def compute_error_bound(self, biased: bool = False) -> float:
        if self.sums.truncation_errors is None:
            return 0.0
        return float(
            (abs(self.contrast) * self.sums.truncation_errors / self.pairs.sum_pair_weights(biased)).sum()
        )

    def build_matrix(self) -> CentredMatrix:
        return CentredMatrix(
            self._term, self.sums, self.context, self.contrast / self.pairs.sum_pair_weights()
        )

    @cached_property
    def _components(self) -> tuple[Array, VarianceComponents]:
        """l, and the components of the variance."""
        row_counts, partners = self.pairs.row_counts, self.pairs.free_partners
        degenerate = self.contrast * self.contrast * self.matrix.squares / self.pairs.degrees_of_freedom
        means, weights = self.sums.totals.T / row_counts, 2 * self.contrast / (row_counts * partners)
        influence = np.add.reduce(
            _native.core.standardize_by_group(self.sums.row_sums, means, weights, self.sizes)
        )
        squares, noise = (
            _native.core.sum_by_group((influence * influence)[None], self.sizes)[0],
            np.add.reduce(degenerate / partners),
        )
        parts = zip(self.sizes, squares.tolist(), noise.tolist(), strict=True)
        linear = [total * n * n / (4 * (n - 1)) - bias for n, total, bias in parts]
        return influence, VarianceComponents(linear, degenerate)

    def get_variance_components(self) -> VarianceComponents:
        return self._components[1]

    def compute_variance(self) -> Variance:
        influence, components = self._components
        return Variance(influence, *components.compute_variances(self.sizes))

    def compute_moment_ratio(self, order: float) -> float:
        if len(self.sizes) == 1:
            return super().compute_moment_ratio(order)
        values = self.sample_deviations()
        if not values.any():
            return 1.0
        values /= abs(values).max()  # or the squares may underflow
        return float(np.mean(abs(values / values.std()) ** order) ** (1 / order))

    def sample_deviations(self) -> Array:
        """For several samples, it is the paired summand."""
        count, rng = len(self.sizes), np.random.default_rng(0)
        size, groups = min(*self.sizes, _SUBSAMPLE_ROWS // count), self.pairs.group_slices
        indices = np.concatenate(
            [rows.start + rng.choice(rows.stop - rows.start, size, replace=False) for rows in groups]
        )
        blocks = planner.evaluate_matrix(self._term, indices, indices, self.context).reshape(
            count, size, count, size
        )
        values = np.einsum("gh,gihj->ij", self.contrast, blocks)[np.triu_indices(size, 1)]
        return (values - values[0]) - (values - values[0]).mean()

    @cached_property
    def pooled_matrix(self) -> CentredMatrix:
        """H, the matrix that is centred as if the samples were one."""
        return self.matrix.merge_groups()

    @cached_property
    def _pooled_entry_std(self) -> float:
        return self.pooled_matrix.norm / math.sqrt(max(self.pooled_matrix.pairs.degrees_of_freedom.item(), 1))

    def get_null_factors(self) -> tuple[float, Sequence[CentredMatrix]]:
        return self._pooled_entry_std * math.sqrt(np.vdot(self.contrast, self.contrast)), [self.pooled_matrix]

    def compute_null_std(self) -> float:
        return self._pooled_entry_std * math.sqrt(2 * np.vdot(self.contrast, self.matrix.block_weights))

    def compute_null_skewness(self) -> float:
        return math.sqrt(8) * compute_cubed_trace(self.pooled_matrix)

    def get_tie_tolerance(self) -> float:
        rounding = TIE_ROUNDINGS * self.context.options.epsilon * self.matrix.row_count * self.matrix.raw_norm
        return rounding * abs(self.matrix.block_weights).max()

    def compute_witness(self, summands: Sequence[Term], point_count: int) -> Array:
        weights = np.repeat(np.divide(self.witness_weights, self.sizes), self.sizes)
        return compute_weighted_means(summands[0], point_count, weights, self.context)


class OneSampleForm(ContrastForm):
    """The mean of the summand over the pairs of one sample."""

    contrast, witness_weights, testable_null = np.ones((1, 1)), (1,), "degenerate"

    def get_summand(self) -> Term:
        return self._term + create_parameter(self._offset)

    def compute_null_std(self) -> float:
        return super().compute_null_std() if self.sizes[0] > 3 else self.matrix.raw_norm

    def get_tie_tolerance(self) -> float:
        return super().get_tie_tolerance() + TIE_ROUNDINGS * self.context.options.epsilon * abs(self._offset)


class TwoSampleForm(ContrastForm):
    """The mean within x + the mean within y - twice the mean between them."""

    contrast, witness_weights, testable_null = np.array([[1.0, -1], [-1, 1]]), (1, -1), "exchangeable"


class ComparisonForm(ContrastForm):
    """The two-sample form of (reference, a), minus that of (reference, b)."""

    contrast = np.array([[0.0, -1, 1], [-1, 1, 0], [1, 0, -1]])
    witness_weights, testable_null, has_either_sign = (0, 1, -1), None, True
