"""The wild bootstrap of a degenerate statistic."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import QuadraticForms
from ustatx._forms import OneSampleForm
from ustatx._inference.dependence.mask import build_lag_mask
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.resampling.base import Resampler
from ustatx._utils.indexing import Array, iterate_chunks


class WildBootstrapResampler(Resampler[OneSampleForm]):
    """Draws a sign for each row or group; or along a series, a Markov chain of signs."""

    null, method, supports_chains = "degenerate", "wild", True

    def __init__(self, dependence: Dependence, n_resamples: int, rng: np.random.Generator) -> None:
        self._block_length, self._series = dependence.block_length, dependence
        super().__init__(Dependence(dependence.sizes, groups=dependence.groups), n_resamples, rng)

    def count_labellings(self) -> float:
        return 2 ** (self.unit_count - 1) if self.unit_count < 40 and self._block_length is None else math.inf

    def get_observed_labels(self) -> Array:
        return np.ones(self.unit_count, bool)

    def enumerate_labels(self) -> Iterator[Array]:
        return (
            np.array([True, *rest]) for rest in itertools.product([True, False], repeat=self.unit_count - 1)
        )

    def draw_labels(self, rng: np.random.Generator, count: int) -> Array:
        if self.row_clusters is None and self._block_length is None:
            return rng.integers(2**32, size=(count, -(-self.row_count // 32)), dtype=np.uint32)
        chains, draws = self._series.get_chain_indices(self.unit_count)
        order = np.argsort(chains, kind="stable")
        flip_probabilities = np.where(draws[order], 1 / (self._block_length or 2), 0.5).astype(np.float32)
        units, words = np.argsort(order) if self._series.is_interleaved else slice(None), []
        for chunk in iterate_chunks(count, self.unit_count):
            flips = rng.random((chunk.stop - chunk.start, self.unit_count), np.float32) < flip_probabilities
            words.append(self.expand_labels(np.logical_xor.accumulate(flips, axis=1)[:, units]))
        return np.concatenate(words)

    def compute_statistics(
        self, forms: Sequence[OneSampleForm], labels: Array, context: Context, is_ranked: bool
    ) -> Array:
        terms, signs = [form.get_summand() for form in forms], np.ascontiguousarray(labels.T)
        pair_count = forms[0].pairs.sum_pair_weights().item()
        if self._block_length is None:
            return planner.execute(QuadraticForms(self.row_count, signs), terms, context) / pair_count
        # Neighbours in a chain bias the statistic, by more standard deviations the higher the dimension, and a
        # flip between them would cancel some of that bias. So their pairs keep their sign in every resample.
        mask = build_lag_mask(self._block_length // 2, self._series.get_times())
        signs = np.ascontiguousarray(np.column_stack([np.full(len(signs), 2**32 - 1, np.uint32), signs]))
        sums = planner.execute(
            QuadraticForms(self.row_count, signs), [term * mask for term in terms], context
        )
        sums /= pair_count
        return np.array([[form.compute_value()] for form in forms]) + (sums[:, 1:] - sums[:, :1])
