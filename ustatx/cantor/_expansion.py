"""The truncated series expansion of the RBF kernel, with explicit features."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from scipy import linalg

from ustatx import _native
from ustatx._engine.algorithms.cantor.features import build_recurrence
from ustatx._engine.algorithms.cantor.truncation import MAX_SQUARED_NORM
from ustatx._engine.algorithms.low_rank import LowRank
from ustatx._engine.context import Context
from ustatx._engine.deferred_sums import DeferredSums
from ustatx._expression.metrics import DOT
from ustatx._expression.term import create_metric_node
from ustatx._forms import OneSampleForm, TwoSampleForm
from ustatx._forms.normalization import NormalizedSummand
from ustatx._inputs import read_pooled, read_sample
from ustatx._inputs.sources.base import ArraySource
from ustatx._inputs.sources.views import MappedSource
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.parallel import serial_blas
from ustatx._utils.results import Result
from ustatx._utils.validation import (
    guard_float64_range,
    validate_array_size,
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_real,
)
from ustatx.cantor._pairing import pair
from ustatx.limits import Spectrum
from ustatx.limits._population import Population
from ustatx.statistics import KSD

_MAX_FEATURES = 1_000_000
_MAX_COVARIANCE_FEATURES = 6000


@dataclasses.dataclass(frozen=True)
class Truncated(Result):
    """A statistic under the truncated kernel, and a certified bound on its distance from the exact one.

    Attributes
    ----------
    value : float
        ``float(result)`` also returns it.
    error_bound : float
    """

    value: float
    error_bound: float

    def __float__(self) -> float:
        return self.value


class RBFExpansion:
    """The terms of the RBF kernel's series that have total degree at most `degree`, in Cantor order.

    The series converges fastest near `centre`, so set `centre` to the middle of the data.

    Parameters
    ----------
    bandwidth : float
    d, degree : int
        The number of terms, binom(degree + d, d), must be at most min(1e6, 2e7 / d).
    centre : float or array_like of shape (d,)

    Attributes
    ----------
    n_features : int
    """

    def __init__(self, bandwidth: float, d: int, degree: int, *, centre: Any = 0.0) -> None:
        self.bandwidth = validate_real("bandwidth", bandwidth, 0)
        self.d, self.degree = validate_integer("d", d, 1, 1000), validate_integer("degree", degree, 0, 2000)
        self.n_features = math.comb(self.degree + self.d, self.d)
        if self.n_features > (max_features := min(_MAX_FEATURES, 20 * _MAX_FEATURES // self.d)):
            raise ValueError(f"degree={degree} and d={d} give too many terms; the limit is {max_features:,}")
        self.centre = validate_finite_array("centre", centre)
        if self.centre.shape not in ((), (d,)):
            raise ValueError(f"centre must be a scalar or have shape ({d},), got {centre!r:.60}")

    def __repr__(self) -> str:
        return f"RBFExpansion(bandwidth={self.bandwidth}, d={self.d}, degree={self.degree})"

    @property
    def indices(self) -> Array:
        """The multi-index a of each term, with shape (n_features, d). Row k is ``unpair(k, d)``."""
        return build_recurrence(self.d, self.degree).exponents.astype(np.int64)

    @property
    @guard_float64_range("a weight")
    def weights(self) -> Array:
        """The coefficient w_a = 1 / (a! bandwidth^(2 |a|)) of each term, with shape (n_features,)."""
        from scipy.special import gammaln

        return np.exp(-gammaln(self.indices + 1).sum(1) - 2 * math.log(self.bandwidth) * self.indices.sum(1))

    def features(self, x: Any) -> Array:
        """Compute the features sqrt(w_a) psi_a(x), which lie in [-1, 1]. Their inner products approximate the kernel.

        Parameters
        ----------
        x : array_like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, n_features)
        """
        return self._compute_features(self._read_standardized("x", x)).T

    def remainder(self, x: Any) -> Array:
        """Compute T(x), the sum of the omitted terms at (x, x). The error at (x, y) is at most sqrt(T(x) T(y)).

        Parameters
        ----------
        x : array_like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._compute_tail(np.square(self._read_standardized("x", x)).sum(1), self.degree + 1)

    def mmd_features(self, x: Any, y: Any) -> Array:
        """Compute the features of the paired MMD summand, ``features(x) - features(y)``.

        Parameters
        ----------
        x, y : array_like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, n_features)
        """
        return self._compute_summand_features("mmd", *self._read_samples("mmd", x, y, paired=True)).T

    @guard_float64_range("a feature")
    def ksd_features(self, x: Any, score: Any) -> Array:
        """Compute the KSD summand's features s_l phi_a + d phi_a / dx_l, ordered by column l. phi is `features`.

        Parameters
        ----------
        x, score
            As for `ustatx.ksd2`.

        Returns
        -------
        ndarray of shape (n, d * n_features)
        """
        return self._compute_summand_features("ksd", *self._read_samples("ksd", x, score, paired=True)).T

    def mmd2(
        self, x: Any, y: Any, *, estimator: Literal["unbiased", "biased", "paired"] = "unbiased"
    ) -> Truncated:
        """Compute `ustatx.mmd2` with the truncated kernel.

        Parameters
        ----------
        x, y : array_like of shape (n, d) and (m, d)
        estimator : {"unbiased", "biased", "paired"}
            As for `ustatx.estimate`.

        Returns
        -------
        Truncated
        """
        validate_choice("estimator", estimator, ("unbiased", "biased", "paired"))
        x, y = self._read_samples("mmd", x, y, paired=estimator == "paired")
        remainders = [self._compute_tail(np.square(z).sum(1), self.degree + 1) for z in (x, y)]
        error_bound = float(sum(np.sqrt(remainder).mean() for remainder in remainders) ** 2)
        if estimator == "paired":
            value = self._compute_statistic(functools.partial(self._compute_summand_features, "mmd"), [x, y])
        else:
            sizes = len(x), len(y)
            value = self._compute_statistic(self._compute_features, [np.vstack([x, y])], sizes, estimator)
        return Truncated(value, error_bound)

    @guard_float64_range("the truncated KSD")
    def ksd2(self, x: Any, score: Any) -> Truncated:
        """Compute `ustatx.ksd2` with the truncated kernel.

        Parameters
        ----------
        x, score
            As for `ustatx.ksd2`.

        Returns
        -------
        Truncated
        """
        z, scores = self._read_samples("ksd", x, score, paired=True)
        t, scaled_scores = np.square(z).sum(1), scores * self.bandwidth
        next_tail, tail, previous_tail = (self._compute_tail(t, self.degree + step) for step in (1, 0, -1))
        # This grouping avoids cancellation far from the centre, where all three tails equal 1.
        remainder = (np.square(scaled_scores).sum(1) + self.d) * next_tail + t * (previous_tail - tail)
        remainder += (2 * (scaled_scores * z).sum(1) - t + self.d) * (tail - next_tail)
        error_bound = (np.sqrt(np.maximum(remainder, 0)).mean() / self.bandwidth) ** 2
        value = self._compute_statistic(functools.partial(self._compute_summand_features, "ksd"), [z, scores])
        return Truncated(value, float(error_bound))

    @serial_blas
    @guard_float64_range("a moment of the features")
    def moments(self, statistic: Literal["mmd", "ksd"], x: Any, other: Any) -> tuple[Array, Array]:
        """Compute the sample mean and covariance of `mmd_features` or `ksd_features`.

        Parameters
        ----------
        statistic : {"mmd", "ksd"}
        x : array_like of shape (n, d)
        other : array_like of shape (n, d), or callable
            y for "mmd", and the score for "ksd".

        Returns
        -------
        mean : ndarray of shape (k,)
            k is the number of those features, at most 6,000.
        covariance : ndarray of shape (k, k)
        """
        x, other = self._read_samples(statistic, x, other, paired=True)
        feature_count = self.n_features * (self.d if statistic == "ksd" else 1)
        validate_integer("the number of features in a covariance", feature_count, 1, _MAX_COVARIANCE_FEATURES)
        validate_integer("the number of rows", len(x), 2)
        chunk_sums = (features.sum(1) for features in self._iterate_feature_chunks(statistic, x, other))
        mean = functools.reduce(np.add, chunk_sums) / len(x)
        covariance = np.zeros((feature_count, feature_count))
        for features in self._iterate_feature_chunks(statistic, x, other):
            features -= mean[:, None]
            covariance += features @ features.T
        return mean, covariance / (len(x) - 1)

    @guard_float64_range("the truncated population")
    def population(self, statistic: Literal["mmd", "ksd"], x: Any, other: Any) -> Population:
        """Estimate the population of the truncated summand from `moments`. Its `limit` gives the limit distributions.

        For feature mean mu and covariance Sigma, the eigenvalues are those of Sigma, and the projections are the
        coordinates of Sigma^(1/2) mu in its eigenbasis.

        Parameters
        ----------
        statistic, x, other
            As for `moments`.

        Returns
        -------
        Population
        """
        mean, covariance = self.moments(statistic, x, other)
        eigenvalues, eigenvectors = linalg.eigh(covariance)
        projections = np.sqrt(np.maximum(eigenvalues, 0)) * abs(mean @ eigenvectors)
        sigma_cond, sigma_deg = float(linalg.norm(projections)), float(linalg.norm(eigenvalues))
        value = mean @ mean - np.trace(covariance) / read_sample("x", x).row_count
        sigma_full = math.hypot(sigma_deg, math.sqrt(2) * sigma_cond)
        spectrum = Spectrum.of(eigenvalues, projections)
        return Population(value, sigma_cond, sigma_full, spectrum=spectrum, estimated=True)

    def _compute_statistic(
        self,
        feature_map: Callable[..., Array],
        arrays: list[Array],
        sizes: Sequence[int] = (),
        estimator: str = "unbiased",
    ) -> float:
        """Average the inner products of the features over pairs of rows, in time linear in the row count."""
        sizes, feature_count = sizes or [len(arrays[0])], len(feature_map(*[array[:1] for array in arrays]))
        validate_integer("the number of rows", min(sizes), 1 if estimator == "biased" else 2)
        rows = MappedSource(
            lambda *chunks: feature_map(*chunks).T, [*map(ArraySource, arrays)], feature_count
        )
        term, context = create_metric_node(DOT, rows, np.ones(feature_count)), Context()
        form_type = TwoSampleForm if len(sizes) == 2 else OneSampleForm
        form = form_type(
            NormalizedSummand(term, 1.0, 0.0), DeferredSums(LowRank(term, sizes, context)), context
        )
        return form.compute_clipped_biased_value() if estimator == "biased" else form.compute_value()

    def _read_rows(self, name: str, data: Any) -> Array:
        rows = read_sample(name, data).rows.read_all().astype(np.float64, copy=False)
        if rows.shape[1] != self.d:
            raise ValueError(f"{name} must have the expansion's {self.d} columns, got {rows.shape[1]}")
        return rows

    def _read_standardized(self, name: str, data: Any) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((self._read_rows(name, data) - self.centre) / self.bandwidth, -1e100, 1e100)

    def _read_samples(self, statistic: str, x: Any, other: Any, paired: bool) -> tuple[Array, Array]:
        validate_choice("statistic", statistic, ("mmd", "ksd"))
        if statistic == "mmd":
            pooled = read_pooled({"x": x, "y": other})
            first, second = np.split(self._read_standardized("x", pooled.rows.read_all()), pooled.sizes[:1])
        else:
            samples = KSD().read_samples([x, other])
            first = self._read_standardized("x", samples[0].rows.read_all())
            second = self._read_rows("score", samples[1].rows.read_all())
        if paired and len(first) != len(second):
            raise ValueError(f"paired samples must have one size, got {len(first)} and {len(second)} rows")
        return first, second

    def _compute_tail(self, t: Array, order: int) -> Array:
        """Return the regularized incomplete gamma function P(order, t), or 1 where all features underflow to 0."""
        from scipy.special import gammainc

        return np.where(t > MAX_SQUARED_NORM, 1.0, gammainc(order, t)) if order > 0 else np.ones(len(t))

    def _compute_features(self, z: Array) -> Array:
        """Return the features of the standardized rows `z`, with shape (n_features, n)."""
        validate_array_size("the features", len(z), self.n_features)
        t = np.square(z).sum(1)
        envelope = np.where(t > MAX_SQUARED_NORM, 0, np.exp(-t / 2))
        return _native.core.compute_features(
            build_recurrence(self.d, self.degree), np.ascontiguousarray(z.T), envelope
        )

    def _compute_summand_features(self, statistic: str, z: Array, other: Array) -> Array:
        validate_array_size("the features", len(z), self.n_features * (self.d if statistic == "ksd" else 1))
        features = self._compute_features(z)
        if statistic == "mmd":
            return features - self._compute_features(other)
        blocks, indices = [], self.indices
        for axis, unit_vector in enumerate(np.eye(self.d, dtype=np.int64)):
            lowered = np.sqrt(indices[:, [axis]]) * features[pair(np.maximum(indices - unit_vector, 0))]
            blocks.append(other[:, axis] * features + (lowered - z[:, axis] * features) / self.bandwidth)
        return np.concatenate(blocks)

    def _iterate_feature_chunks(self, statistic: str, z: Array, other: Array) -> Iterator[Array]:
        return (
            self._compute_summand_features(statistic, z[chunk], other[chunk])
            for chunk in iterate_chunks(len(z), self.n_features, 1 << 21)
        )
