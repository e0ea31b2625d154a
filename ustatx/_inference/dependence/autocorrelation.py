"""Detects autocorrelation and interleaved chains in a sampler's output."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from ustatx._inference.dependence.structure import Dependence
from ustatx._inputs.sources.base import RowSource
from ustatx._inputs.sources.block_statistics import winsorize_series
from ustatx._utils.array_api import copy_to_host, get_namespace
from ustatx._utils.indexing import Array, get_evenly_spaced_indices, iterate_chunks

# In autocorrelation times. With blocks of one, a test rejects 25% to 50% of correct chains.
_BLOCK_LENGTH_FACTOR = 10
_MIN_DRAWS = 8
# Ranking is slow, so a column is ranked only if its correlation reaches this fraction of the threshold, or if its
# kurtosis is high enough to mask a correlation.
_SCREENING_FRACTION, _MAX_KURTOSIS = 0.7, 4
_MAX_SCREENED_VALUES = 1 << 20  # the leading rows suffice to detect interleaving


def detect_serial_dependence(rows: RowSource, chain_count: int, false_positive_rate: float) -> Dependence:
    """Return blocks of 10 integrated autocorrelation times, or independence if no autocorrelation is significant.

    Absolute deviations are tested too, because a Hamiltonian sampler can produce uncorrelated values whose magnitudes
    are correlated. `false_positive_rate` is the probability that independent rows are given blocks.
    """
    n, stride = rows.row_count, _count_interleaved_chains(rows, false_positive_rate / 10)
    layout = Dependence((n,), chains=stride or chain_count, is_interleaved=bool(stride))
    if n // layout.chains < _MIN_DRAWS:  # too few draws to estimate a correlation, so each chain is one group
        return Dependence((n,), groups=[layout.get_chain_indices(n)[0]] if 1 < chain_count < n else None)
    threshold = _compute_threshold(false_positive_rate / (2 * rows.column_count), n)
    results = rows.map_column_blocks(functools.partial(_sum_autocorrelations, layout, threshold))
    sums, counts = _sum_results(results)
    times = [_compute_integrated_time(sums[index] / counts[index]) for index in np.flatnonzero(counts)]
    if not times:
        return Dependence((n,))
    return dataclasses.replace(layout, block_length=min(n, math.ceil(_BLOCK_LENGTH_FACTOR * max(times))))


def _compute_threshold(tail_probability: float, n: int) -> float:
    from scipy.special import ndtri

    return -float(ndtri(tail_probability)) / math.sqrt(n)


def _count_interleaved_chains(rows: RowSource, false_positive_rate: float) -> int:
    """Return the k > 1 at which the autocorrelation is significant while that at smaller lags is weak, or else 0."""
    n = min(rows.row_count, max(_MAX_SCREENED_VALUES // 4 // rows.column_count, 4096))
    max_lag = n // _MIN_DRAWS
    if max_lag < 2 or _compute_threshold(false_positive_rate / max_lag, n) > 0.75:  # too few rows for a test
        return 0
    column_indices = get_evenly_spaced_indices(rows.column_count, _MAX_SCREENED_VALUES // n)
    columns = rows.read_rows(slice(0, n)).T[column_indices]
    threshold = _compute_threshold(false_positive_rate / (max_lag * len(columns)), n)
    values = winsorize_series(columns)
    max_correlations = _compute_autocorrelations(values, max_lag + 1)[:, 2:].max(1)
    is_candidate = max_correlations > _SCREENING_FRACTION * threshold
    values *= values
    is_candidate |= n * np.vecdot(values, values) > _MAX_KURTOSIS
    if not is_candidate.any():
        return 0
    ranks = _compute_ranks(columns[is_candidate])
    # If most values are tied, two rare values can produce a spurious correlation at any lag.
    ranks = ranks[[np.bincount(column.astype(np.intp)).max() <= n / 2 for column in ranks]]
    if not len(ranks):
        return 0
    correlations = _compute_autocorrelations(winsorize_series(ranks), max_lag + 1)
    strongest = correlations[correlations[:, 2:].max(1).argmax()]
    stride = 2 + int(np.argmax(strongest[2:] >= 0.8 * strongest[2:].max()))
    is_significant = strongest[stride] > threshold
    return stride if is_significant and abs(strongest[1:stride].mean()) < strongest[stride] / 2 else 0


def _sum_autocorrelations(layout: Dependence, threshold: float, columns: Any) -> tuple[Array, Array]:
    """Return the sum and count of the significant autocorrelation functions of the values and of their magnitudes."""
    chunks = list(iterate_chunks(columns.shape[0], columns.shape[1], 1 << 16))
    if isinstance(columns, np.ndarray) and len(chunks) > 1:  # each chunk fits in the CPU cache
        return _sum_results([_sum_autocorrelations(layout, threshold, columns[chunk]) for chunk in chunks])
    xp, chain_count = get_namespace(columns), layout.chains
    draw_count = columns.shape[1] // chain_count
    if layout.is_interleaved:
        by_draw = xp.reshape(columns[:, : draw_count * chain_count], (-1, draw_count, chain_count))
        columns = xp.reshape(xp.permute_dims(by_draw, (0, 2, 1)), (-1, draw_count * chain_count))
    values = winsorize_series(columns)
    correlations, counts = np.zeros((2, draw_count)), np.zeros(2)
    for index, series in enumerate([values, winsorize_series(abs(values))]):
        correlated = copy_to_host(series[_compute_lag_one_correlation(series, chain_count) > threshold])
        if len(correlated):  # confirm with ranks, which are slower but robust to heavy tails
            ranks = winsorize_series(_compute_ranks(correlated))
            confirmed = correlated[_compute_lag_one_correlation(ranks, chain_count) > threshold]
            counts[index], by_chain = len(confirmed), confirmed.reshape(-1, draw_count)
            correlations[index] = _compute_autocorrelations(by_chain, draw_count, sum_rows=True)
    return correlations, counts


def _sum_results(results: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    return functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), results)


def _compute_autocorrelations(series: Array, lag_count: int, sum_rows: bool = False) -> Array:
    """Return the lagged inner products of each row of `series`, or their sum over the rows if `sum_rows`."""
    length = series.shape[1]
    if lag_count <= 8 and not sum_rows:
        return np.array([np.vecdot(series[:, lag:], series[:, : length - lag]) for lag in range(lag_count)]).T
    from scipy.fft import next_fast_len

    fft_length = next_fast_len(length + lag_count, real=True)
    power = np.square(abs(np.fft.rfft(series, fft_length)))
    return np.fft.irfft(power.sum(0) if sum_rows else power, fft_length)[..., :lag_count]


def _compute_lag_one_correlation(columns: Any, chain_count: int) -> Any:
    xp = get_namespace(columns)
    series = xp.reshape(columns, (columns.shape[0], chain_count, -1))
    products = xp.vecdot(series[..., 1:], series[..., :-1])
    return xp.sum(products, axis=1) if chain_count > 1 else products[:, 0]


def _compute_ranks(columns: Array) -> Array:
    """Rank the values along axis 1. Tied values get their minimum rank."""
    order, ranks = np.argsort(columns), np.zeros(columns.shape)
    sorted_values, min_ranks = np.take_along_axis(columns, order, 1), np.zeros(columns.shape)
    min_ranks[:, 1:] = (sorted_values[:, 1:] != sorted_values[:, :-1]) * np.arange(1, columns.shape[1])
    np.put_along_axis(ranks, order, np.maximum.accumulate(min_ranks, 1), 1)
    return ranks


def _compute_integrated_time(correlations: Array) -> float:
    """Return Geyer's initial monotone sequence estimate of the integrated autocorrelation time."""
    pairs = correlations[: len(correlations) // 2 * 2].reshape(-1, 2).sum(1)
    return max(2 * float(np.maximum(np.minimum.accumulate(pairs), 0).sum()) - 1, 1.0)
