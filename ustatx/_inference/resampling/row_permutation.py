"""The permutation test of independence."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import PermutedInnerProducts
from ustatx._forms import ProductForm
from ustatx._inference.dependence.mask import BetweenClusterMask
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.resampling._labels import draw_permutations
from ustatx._inference.resampling.base import Resampler
from ustatx._utils.indexing import Array

_MIN_FLOAT32_ROWS = 256


class RowPermutationResampler(Resampler[ProductForm]):
    """Permutes one variable's rows against the other's. A cluster is exchanged only with those of its size."""

    null, reorders_rows, bytes_per_row = "independent", True, 4

    def __init__(self, dependence: Dependence, n_resamples: int, rng: np.random.Generator) -> None:
        if dependence.groups is not None:
            sizes = np.bincount(dependence.groups[0])
            fixed_rows = sizes[np.bincount(sizes)[sizes] == 1].sum()
            if 2 * fixed_rows > sizes.sum():
                raise ValueError(
                    f"groups are exchanged only with those of equal size, so {fixed_rows} of the {sizes.sum()} "
                    "rows would never move; use margin_test(estimate, 0, groups=groups), which allows any sizes"
                )
        super().__init__(dependence, n_resamples, rng)

    def _get_strata(self) -> list[Array]:
        if self.row_clusters is None:
            return [np.arange(self.row_count)]
        sizes = np.bincount(self.row_clusters)
        return [np.flatnonzero(sizes == size) for size in np.unique(sizes)]

    def count_labellings(self) -> float:
        return math.prod(float(math.factorial(min(len(stratum), 20))) for stratum in self._get_strata())

    def get_observed_labels(self) -> Array:
        return np.arange(self.unit_count)

    def enumerate_labels(self) -> Iterator[Array]:
        strata = self._get_strata()
        inverse = np.argsort(np.concatenate(strata))
        return (
            np.concatenate(parts)[inverse]
            for parts in itertools.product(*map(itertools.permutations, strata))
        )

    def draw_labels(self, rng: np.random.Generator, count: int) -> Array:
        if self.row_clusters is None:
            return draw_permutations(rng, self.row_count, count)
        permutations = np.empty((count, self.unit_count), np.int32)
        for stratum in self._get_strata():
            permutations[:, stratum] = stratum[draw_permutations(rng, len(stratum), count)]
        return self.expand_labels(permutations)

    def expand_labels(self, labels: Array) -> Array:
        if self.row_clusters is None:
            return labels.astype(np.int32)
        members, sizes = np.argsort(self.row_clusters, kind="stable"), np.bincount(self.row_clusters)
        starts = np.cumsum(sizes) - sizes
        offsets = np.argsort(members) - starts[self.row_clusters]
        return np.array(
            [members[starts[permutation[self.row_clusters]] + offsets] for permutation in labels], np.int32
        )

    def compute_statistics(
        self, forms: Sequence[ProductForm], labels: Array, context: Context, is_ranked: bool
    ) -> Array:
        if self.dependence.block_length is None or self.can_skip_bias_correction(forms):
            return self._compute_permuted(forms, labels, context, is_ranked)
        # The rows on both sides of a block's end are close in both variables, until they are permuted.
        mask = BetweenClusterMask(self.dependence)
        masked = [form.centre_on(mask) for form in forms]
        shifts = [
            [form.compute_value() - other.compute_value()] for form, other in zip(forms, masked, strict=True)
        ]
        return self._compute_permuted(masked, labels, context, is_ranked) + shifts

    def _compute_permuted(
        self, forms: Sequence[ProductForm], labels: Array, context: Context, is_ranked: bool
    ) -> Array:
        """A single statistic may be summed in float32, and then only the near ties are repeated in float64."""
        terms = [
            term for side in zip(*[form.get_factor_terms() for form in forms], strict=True) for term in side
        ]
        form = forms[0]
        is_eligible = (
            self.row_count >= _MIN_FLOAT32_ROWS and not is_ranked and form.sums.truncation_errors is None
        )
        operation = PermutedInnerProducts(
            labels, is_eligible and form.a.fits_float32() and form.b.fits_float32()
        )
        sums, relative_error = planner.execute(operation, terms, context)
        if relative_error:
            tolerance = form.get_tie_tolerance() / form.get_normalizer()
            is_close = abs(sums[0] - form.total) <= relative_error * form.a.norm * form.b.raw_norm + tolerance
            if is_close.any():
                sums[:, is_close] = planner.execute(PermutedInnerProducts(labels[is_close]), terms, context)[
                    0
                ]
        return np.array([[form.get_normalizer()] for form in forms]) * sums
