"""The permutation test of two samples."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ustatx._engine import planner
from ustatx._engine.algorithms.vectors import SignVectors
from ustatx._engine.context import Context
from ustatx._engine.operations import ClusterSums, QuadraticForms
from ustatx._forms import TwoSampleForm
from ustatx._inference.dependence.mask import BetweenClusterMask
from ustatx._inference.resampling._labels import draw_subsets
from ustatx._inference.resampling.base import Resampler
from ustatx._utils.indexing import Array


class LabelPermutationResampler(Resampler[TwoSampleForm]):
    """Reassigns the pooled rows, or whole clusters of them, to the two samples."""

    null = "exchangeable"

    def _count_units(self) -> tuple[int, int]:
        """Return the number of units in the first sample, and in the smaller one."""
        rows = self.dependence.sizes[0]
        first = rows if self.row_clusters is None else int(self.row_clusters[:rows].max()) + 1
        return first, min(first, self.unit_count - first)

    def count_labellings(self) -> float:
        smaller = self._count_units()[1]
        return math.comb(self.unit_count, smaller) if smaller < 32 else math.inf

    def get_observed_labels(self) -> Array:
        return np.arange(self.unit_count) < self._count_units()[0]

    def enumerate_labels(self) -> Iterator[Array]:
        for subset in itertools.combinations(range(self.unit_count), self._count_units()[0]):
            labels = np.zeros(self.unit_count, bool)
            labels[list(subset)] = True
            yield labels

    def draw_labels(self, rng: np.random.Generator, count: int) -> Array:
        # The statistic is the same whichever sample a set bit means, so the smaller sample is drawn.
        words = draw_subsets(rng, self.unit_count, self._count_units()[1], count)
        if self.row_clusters is None:
            return words
        return self.expand_labels(
            np.unpackbits(words.astype("<u4").view(np.uint8), axis=1, bitorder="little")
        )

    def compute_statistics(
        self, forms: Sequence[TwoSampleForm], labels: Array, context: Context, is_ranked: bool
    ) -> Array:
        """With H centred, e the indicator of one sample and s = 2 e - 1, the statistic is c e'He = c s'Hs / 4."""
        if not self.can_skip_bias_correction(forms):
            return self._compute_between_clusters(forms, labels, context)
        n = np.bitwise_count(labels).sum(1, dtype=np.float64)
        m = self.row_count - n
        factors = 1 / (n * np.maximum(n - 1, 1)) + 1 / (m * np.maximum(m - 1, 1)) + 2 / (n * m)
        operation = QuadraticForms(self.row_count, np.ascontiguousarray(labels.T))
        return factors / 4 * planner.execute(operation, [form.pooled_matrix.term for form in forms], context)

    def _compute_between_clusters(
        self, forms: Sequence[TwoSampleForm], labels: Array, context: Context
    ) -> Array:
        """Studentize the statistic on the pairs between clusters, and shift the observed one to the estimate.

        That is still exact for exchangeable clusters, and keeps its level where their sizes differ between samples.
        """
        mask = BetweenClusterMask(self.dependence, is_pooled=True)
        terms = [form.pooled_matrix.centre_on(mask) for form in forms]
        signs = np.ascontiguousarray(
            np.vstack([self.expand_labels(self.get_observed_labels()[None]), labels]).T
        )
        statistics = planner.execute(QuadraticForms(self.row_count, signs), terms, context) / 4
        cluster_sizes = np.bincount(mask.labels)
        for values, term in zip(statistics, terms, strict=True):
            spreads = cluster_sizes  # entry (a, b) of the clusters' matrix has a variance near spreads[a] * spreads[b]
            if self.dependence.groups is not None:
                spreads = planner.execute(ClusterSums([mask.labels]), [term], context)[:, 0]
                spreads = np.maximum(spreads / (spreads.max() or 1), 1e-9)
            row_shares = (np.array([cluster_sizes, spreads, spreads**2]) / cluster_sizes)[:, mask.labels]
            signed_sums = SignVectors(signs).multiply(row_shares, slice(0, self.row_count), slice(None))
            sizes, sums, squares = (row_shares.sum(1)[:, None, None] + signed_sums[:, None] * [[1], [-1]]) / 2
            total = (sums / sizes**2).sum(0) ** 2
            deviations = np.sqrt(np.maximum(total - (squares / sizes**4).sum(0), 1e-15 * total))
            values *= (1 / sizes).sum(0) ** 2 * deviations[0] / deviations
        return np.array([[form.compute_value()] for form in forms]) + (statistics[:, 1:] - statistics[:, :1])
