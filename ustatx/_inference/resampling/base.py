"""The relabellings that a resampling test compares the data with. The first is always the observed one."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np

from ustatx._engine.context import Context
from ustatx._forms import Form
from ustatx._inference.dependence.structure import Dependence
from ustatx._utils.indexing import Array, concatenate_labels, iterate_chunks

F = TypeVar("F", bound=Form)

_MAX_BATCH_BYTES, _MAX_BATCH_SIZE = 1 << 26, 1 << 14
_MIN_LONG_SERIES_ROWS, _MIN_LONG_SERIES_BLOCKS = 10_001, 30


class Resampler(abc.ABC, Generic[F]):
    """Random relabellings of the units, which are rows or clusters; or all of them, if there are few enough.

    They are drawn again from one seed for each batch of statistics, so that every batch gets the same ones.
    """

    null: ClassVar[str]  # the `testable_null` of the forms that it supports
    method: ClassVar[str] = "permutation"
    supports_chains: ClassVar[bool] = False  # whether the rows may be a sampler's autocorrelated output
    reorders_rows: ClassVar[bool] = False
    bytes_per_row: ClassVar[float] = 1 / 8

    def __init__(self, dependence: Dependence, n_resamples: int, rng: np.random.Generator) -> None:
        self.dependence, self.row_count = dependence, sum(dependence.sizes)
        self._seed = rng.integers(2**63, size=2).tolist()
        self.row_clusters = concatenate_labels(dependence.get_clusters()) if dependence else None
        self.unit_count = self.row_count if self.row_clusters is None else int(self.row_clusters.max()) + 1
        distinct_count = self.count_labellings()
        if distinct_count == 1:
            option = "block_length" if dependence.groups is None else "groups"
            raise ValueError(
                f"{option} must allow at least 2 distinct resamples, got 1 from {self.unit_count} clusters; at least "
                "two clusters must be exchangeable"
            )
        self.is_enumerated = distinct_count <= n_resamples + 1
        self.count = int(distinct_count) if self.is_enumerated else n_resamples + 1

    def get_batch_slices(self) -> list[slice]:
        batch_size = min(_MAX_BATCH_SIZE, max(2, int(_MAX_BATCH_BYTES / self.bytes_per_row / self.row_count)))
        return list(iterate_chunks(self.count, 1, batch_size))

    def iterate_batches(self) -> Iterator[Array]:
        rng, labellings = (
            np.random.default_rng(self._seed),
            self.enumerate_labels() if self.is_enumerated else iter(()),
        )
        for resamples in self.get_batch_slices():
            size = resamples.stop - resamples.start
            if self.is_enumerated:
                yield self.expand_labels(np.array(list(itertools.islice(labellings, size))))
                continue
            batch = self.draw_labels(rng, size)
            if resamples.start == 0:
                batch[0] = self.expand_labels(self.get_observed_labels()[None])[0]
            yield batch

    @abc.abstractmethod
    def compute_statistics(
        self, forms: Sequence[F], labels: Array, context: Context, is_ranked: bool
    ) -> Array:
        """Return each form's unbiased value under each relabelling, as a multiple of its scale.

        Unless `is_ranked`, only their order against the observed value needs to be exact.
        """

    @abc.abstractmethod
    def count_labellings(self) -> float:
        """Return the number of distinct relabellings, or infinity if it exceeds any n_resamples."""

    @abc.abstractmethod
    def enumerate_labels(self) -> Iterator[Array]:
        """Yield every relabelling of the units, the observed one first."""

    @abc.abstractmethod
    def get_observed_labels(self) -> Array: ...

    @abc.abstractmethod
    def draw_labels(self, rng: np.random.Generator, count: int) -> Array:
        """Return random relabellings of the rows, in the format of `expand_labels`."""

    def expand_labels(self, labels: Array) -> Array:
        """Turn (count, units) labels into those of the rows. By default they are bits, as (count, words) of uint32."""
        words = np.zeros((len(labels), -(-self.row_count // 32)), "<u4")
        for chunk in iterate_chunks(len(labels), self.row_count, 1 << 22):
            bits = (
                labels[chunk] if self.row_clusters is None else labels[chunk].take(self.row_clusters, axis=1)
            )
            words[chunk].view(np.uint8)[:, : -(-self.row_count // 8)] = np.packbits(
                bits, axis=1, bitorder="little"
            )
        return words

    def can_skip_bias_correction(self, forms: Sequence[F]) -> bool:
        """Return whether no relabelling changes the bias from dependent pairs, or too little to visit every pair."""
        if self.row_clusters is None:
            return True
        if self.dependence.block_length is None:
            return not np.ptp(np.bincount(self.row_clusters))
        block_count = min(self.dependence.sizes) / self.dependence.block_length
        is_long = self.row_count >= _MIN_LONG_SERIES_ROWS and block_count >= _MIN_LONG_SERIES_BLOCKS
        return is_long and all(form.sums.is_low_dimensional for form in forms)
