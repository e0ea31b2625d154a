"""The Gaussian multiplier bootstrap for the maximum of many errors."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from ustatx._api.estimate import Estimate, get_analysis
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.scheduler import map_tasks, run_tasks
from ustatx._inference.dependence.structure import Dependence
from ustatx._inputs.dense import read_matrix, read_vector
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.parallel import serial_blas
from ustatx._utils.results import TabularResult
from ustatx._utils.validation import validate_array_size, validate_bool, validate_integer
from ustatx.limits._bound import Bound
from ustatx.tails._arguments import ArgumentReader, Scalar, get_error_rate

_MAX_BATCH_ENTRIES = 1 << 25  # multipliers in memory at a time
_MAX_CHUNK_COLUMNS, _MAX_CHUNK_ENTRIES = 640, 1 << 23
_STREAM_LENGTH = 1 << 20  # multipliers per random stream; threads fill separate streams
_DRAW_COST = 400  # multiply-adds
_MAX_ROOT_COLUMNS = 3000

ScoreReader: TypeAlias = Callable[[slice, slice], Array]  # returns a writable block of Z


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SimultaneousIntervals(Bound, TabularResult):
    """Confidence intervals with simultaneous coverage.

    Attributes
    ----------
    value : float
        The critical value: the half-width, or with `studentize` or a list of estimates, a number of standard errors.
    estimate, low, high : ndarray of shape (q,)
    """

    _frame_columns = ("estimate", "low", "high")

    estimate: Array
    low: Array
    high: Array


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdedCovariance(Bound):
    """The result of `threshold_cov`.

    Attributes
    ----------
    value : float
        The threshold.
    covariance : ndarray of shape (p, p)
        Off-diagonal entries of magnitude at most `value` are 0. The matrix may be indefinite.
    """

    covariance: Array


class MultiplierBootstrap:
    """One seeded set of Gaussian multipliers, which can be applied to any number of score matrices."""

    def __init__(
        self, n: int, confidence_level: float, n_resamples: int, rng: Any, workers: int | None
    ) -> None:
        self.n, self._options = (
            validate_integer("the number of rows", n, 2),
            ExecutionOptions.from_keywords(workers),
        )
        min_resamples = max(1, math.ceil(1 / get_error_rate(confidence_level) - 1 - 1e-9))
        self._resample_count = validate_integer(
            f"n_resamples, at confidence {confidence_level},", n_resamples, min_resamples, 10**7
        )
        self._rank = max(0, math.ceil(confidence_level * (n_resamples + 1) - 1e-9) - 1)
        self._seed = np.random.default_rng(rng).integers(2**63, size=2).tolist()
        self._cache: dict[tuple[int, int], Array] = {}

    def compute_quantile(self, q: int, scores: ScoreReader) -> float:
        """Return the quantile of max_j |e'Z_j| / n over the `q` centred columns of Z."""
        if not q:
            return 0.0
        n, resample_count = self.n, self._resample_count
        cost_per_row = q / 2 + _DRAW_COST  # float32 halves the cost of a product
        root_cost = q * (n * q / 2 + 12 * q * q + resample_count * cost_per_row)
        use_root = root_cost < n * resample_count * cost_per_row and q <= _MAX_ROOT_COLUMNS
        root, row_count = (_compute_covariance_root(n, q, scores), q) if use_root else (None, n)

        def read_columns(chunk: slice) -> Array:
            if root is not None:
                return root[:, chunk]
            block = scores(slice(None), chunk)
            return np.subtract(block, block.mean(0), out=block)

        chunks = list(iterate_chunks(q, 1, max(1, min(_MAX_CHUNK_COLUMNS, _MAX_CHUNK_ENTRIES // row_count))))
        batches = iterate_chunks(resample_count, row_count, _MAX_BATCH_ENTRIES)
        maxima = [
            self._compute_maxima(self._draw_batch(row_count, batch), read_columns, chunks)
            for batch in batches
        ]
        return float(np.sort(np.concatenate(maxima))[self._rank]) / n

    def _compute_maxima(
        self, multipliers: Array, read_columns: Callable[[slice], Array], chunks: list[slice]
    ) -> Array:
        maxima = np.zeros(len(multipliers))

        def compute_chunk_maxima(chunk: slice) -> Array:
            # float32 rounding is far below the Monte Carlo error. Scale the columns to avoid overflow.
            scale = _get_max_magnitude(columns := read_columns(chunk))
            errors = np.divide(columns, scale, out=np.empty_like(columns, np.float32)).T @ multipliers.T
            return np.abs(errors, out=errors).max(0) * np.float64(scale)

        cost = multipliers.size * chunks[-1].stop
        run_tasks(
            compute_chunk_maxima,
            chunks,
            lambda _, partial: np.maximum(maxima, partial, out=maxima),
            cost,
            self._options.workers,
        )
        return maxima

    def _draw_batch(self, row_count: int, batch: slice) -> Array:
        """Cache the most recent batch, because `fit_lasso` requests it on every refit."""
        if (key := (row_count, batch.start)) in self._cache:
            return self._cache[key]
        self._cache.clear()
        multipliers = self._cache[key] = np.empty((batch.stop - batch.start, row_count), np.float32)

        def fill_chunk(chunk: slice) -> None:
            rng = np.random.default_rng([*self._seed, batch.start + chunk.start])
            rng.standard_normal(dtype=np.float32, out=multipliers[chunk])

        chunks = list(iterate_chunks(len(multipliers), row_count, _STREAM_LENGTH))
        map_tasks(fill_chunk, chunks, _DRAW_COST * multipliers.size, self._options)
        return multipliers


def _get_max_magnitude(columns: Array) -> float:
    return max(columns.max(), -columns.min(), np.finfo(float).tiny)


@serial_blas
def _compute_covariance_root(n: int, q: int, scores: ScoreReader) -> Array:
    """Return a square R with R'R = Z'Z, so that e'R is distributed as e'Z but requires fewer multipliers.

    Its rows are the principal axes, signed by Z's first row, so they do not depend on the columns' order or signs.
    """
    chunks, all_columns = list(iterate_chunks(n, q, max(1 << 16, 256 * q))), slice(0, q)
    mean, scale, gram = np.zeros(q), 0.0, np.zeros((q, q))
    for z in (scores(chunk, all_columns) for chunk in chunks):
        mean, scale = mean + z.sum(0) / n, max(scale, _get_max_magnitude(z))
    for chunk in reversed(chunks):
        z = (scores(chunk, all_columns) - mean) / scale
        gram += z.T @ z
    variances, axes = np.linalg.eigh(gram)
    return (axes * np.copysign(scale * np.sqrt(np.maximum(variances, 0)), z[0] @ axes)).T


def simultaneous_ci(
    scores: Any,
    estimate: Any = None,
    *,
    confidence_level: float = 0.95,
    n_resamples: int = 2000,
    studentize: bool = False,
    rng: Any = None,
    workers: int | None = None,
) -> SimultaneousIntervals:
    """Compute simultaneous confidence intervals for many quantities estimated from the same rows.

    Parameters
    ----------
    scores : array_like of shape (n, q), or list of Estimate
        For means, the data. In general, columns whose means behave like the estimates' errors. Estimates, such as
        one `ustatx.mmd2` for each feature, must come from the same rows in the same order; each gets its own
        interval, which is valid in every regime.
    estimate : array_like of shape (q,), optional
        The centres, by default the columns' means.
    confidence_level : float
    n_resamples : int
    studentize : bool
        Whether to scale each width by its column's standard deviation. That suits columns in different units, but
        undercovers on skewed data.
    rng : int or numpy.random.Generator, optional
    workers : int, optional

    Returns
    -------
    SimultaneousIntervals
    """
    validate_bool("studentize", studentize)
    quantity = f"the largest error, at confidence {confidence_level}"
    if isinstance(scores, list | tuple) and scores and all(isinstance(item, Estimate) for item in scores):
        if estimate is not None:
            raise ValueError("estimate must be None if scores is a list of estimates")
        bootstrap = MultiplierBootstrap(sum(scores[0].sizes), confidence_level, n_resamples, rng, workers)
        return _compute_estimate_intervals(scores, bootstrap, confidence_level, quantity)
    z = read_matrix("scores", scores)
    bootstrap = MultiplierBootstrap(len(z), confidence_level, n_resamples, rng, workers)
    centres = z.mean(0) if estimate is None else read_vector("estimate", estimate, z.shape[1])
    stds = np.ones(z.shape[1])
    if studentize:
        ranges = np.ptp(z, axis=0)
        ranges[ranges == 0] = 1  # dividing by the ranges prevents overflow in the squares
        stds = ranges * ((z - z[0]) / ranges).std(0)

    def read_scores(rows: slice, chunk: slice) -> Array:
        shifted = z[rows, chunk] - z[0, chunk]
        return shifted / np.where(stds[chunk], stds[chunk], 1) if studentize else shifted

    half_width = bootstrap.compute_quantile(z.shape[1], read_scores)
    low, high = centres - half_width * stds, centres + half_width * stds
    value = half_width * math.sqrt(len(z)) if studentize else half_width
    return SimultaneousIntervals(value, "estimated", quantity, estimate=centres, low=low, high=high)


def _compute_estimate_intervals(
    estimates: Sequence[Estimate], bootstrap: MultiplierBootstrap, confidence_level: float, quantity: str
) -> SimultaneousIntervals:
    """Bootstrap the error rate of each interval, which accounts for the correlations between the estimates."""
    if len(sizes := {estimate.sizes for estimate in estimates}) > 1:
        raise ValueError(f"the estimates must use the same rows, got sizes {sorted(sizes)}")
    analyses, independent = [*map(get_analysis, estimates)], Dependence(estimates[0].sizes)
    influences = np.column_stack([analysis.form.variance.influence for analysis in analyses])
    norms = np.linalg.norm(influences, axis=0)
    influences *= len(influences) / np.where(norms, norms, 1)
    value = bootstrap.compute_quantile(len(estimates), lambda rows, chunk: influences[rows, chunk].copy())
    tail = min(float(special.ndtr(-value)), (1 - confidence_level) / 2)
    endpoints = [
        item.form.scale * np.array(item.get_uncertainty(independent).compute_skewed_interval(tail))
        for item in analyses
    ]
    centres, (low, high) = np.array([estimate.value for estimate in estimates]), np.transpose(endpoints)
    return SimultaneousIntervals(value, "estimated", quantity, estimate=centres, low=low, high=high)


def threshold_cov(
    X: Any,
    tau: Scalar | None = None,
    *,
    confidence_level: float = 0.95,
    n_resamples: int = 2000,
    rng: Any = None,
    workers: int | None = None,
) -> ThresholdedCovariance:
    """Return the covariance matrix (divisor n), with off-diagonal entries of magnitude at most `tau` set to 0.

    If `tau` covers their errors, every true zero vanishes and every entry above 2 tau survives. By default it is
    the bootstrap's critical value. Pass a `cov_radius` for a certified one; a plain number is "estimated".

    Parameters
    ----------
    X : array_like of shape (n, p)
    tau : float or Bound, optional
    confidence_level, n_resamples, rng, workers
        As for `simultaneous_ci`.

    Returns
    -------
    ThresholdedCovariance
    """
    x = read_matrix("X", X)
    validate_array_size("the covariance of X", x.shape[1], x.shape[1])
    (n, p), centred = x.shape, x - x[0]
    centred -= centred.mean(0)
    if abs(centred).max() > 1e150:
        raise ValueError("the covariance of X is too large for float64; rescale the data")
    reader = ArgumentReader(estimated=not isinstance(tau, Bound))
    if tau is None:
        (first, second), columns = np.triu_indices(p, 1), np.ascontiguousarray(centred.T)
        bootstrap = MultiplierBootstrap(n, confidence_level, n_resamples, rng, workers)
        tau = bootstrap.compute_quantile(
            len(first), lambda rows, chunk: (columns[first[chunk], rows] * columns[second[chunk], rows]).T
        )
    value, covariance = reader.read_positive("tau", tau, allow_zero=True), centred.T @ centred / n
    covariance[(abs(covariance) <= value) & ~np.eye(p, dtype=bool)] = 0
    return ThresholdedCovariance(
        value, reader.kind, "the largest error off the diagonal", covariance=covariance
    )
