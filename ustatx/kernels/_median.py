"""The median distance between rows."""

import functools
import math
from typing import Any

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import CollectPositive
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Region
from ustatx._expression.term import Term
from ustatx._inputs import Sample
from ustatx._inputs.rounding import merge_roundings
from ustatx._inputs.sources.base import ArraySource
from ustatx._inputs.sources.block_statistics import compute_ordering_keys
from ustatx._utils.array_api import copy_to_host, get_namespace
from ustatx._utils.indexing import Array, get_evenly_spaced_indices, iterate_chunks
from ustatx.kernels._metrics import DISTANCES, create_distance_node

MAX_EXACT_ROWS = 1000
SUBSAMPLE_ROWS = 500
_MAX_MERGED_COLUMNS = 1000  # wider rows are hardly ever tied
_BIN_COUNT = 1 << 16
_MIN_SAFE_DISTANCE = 1e-280  # smaller values may have underflowed


def compute_median_distance(x: Sample, context: Context, *, metric: str = "euclidean") -> float:
    """Return the median non-zero distance between rows, or 1 if there is none. Above 1,000 rows it uses a subsample.

    Rows that differ only by rounding count as tied. Otherwise, on data with many ties, the median would be that
    rounding error.

    Parameters
    ----------
    x, context
        The arguments of `Kernel.fit_parameters`.
    metric : {"euclidean", "manhattan"}

    Returns
    -------
    float
    """
    key = "median", metric, x.column_multipliers.tobytes()
    if key not in x.cache:
        x.cache[key] = _find_median_distance(x, metric, context)
    return x.cache[key]


def _collect_distances(term: Term, row_count: int, context: Context) -> Array:
    return planner.execute(CollectPositive(Region.from_groups([row_count])), [term], context)


def _find_median_distance(sample: Sample, metric: str, context: Context) -> float:
    power, is_exact = DISTANCES[metric].power, sample.row_count <= MAX_EXACT_ROWS
    # A bound on the length of any row's rounding error. In each column it is capped by that column's range.
    column_error = min(np.max(sample.rounding) * sample.compute_magnitude() / sample.scale, 1.0)
    max_error = column_error * sample.column_count ** (1 / power)
    # The distances of wide rows are cached, since the kernel needs them next.
    if is_exact and planner.cache_matrix(term := create_distance_node(sample, metric), sample.sizes, context):
        distances = _collect_distances(term, sample.row_count, context)
        has_no_ties = len(distances) == math.comb(sample.row_count, 2)
        if has_no_ties and distances.min(initial=1) > max(max_error**power, _MIN_SAFE_DISTANCE):
            return sample.scale * _select_median_length(distances, power) or 1.0
    # The distances are scaled up, so that those far below an outlier's do not underflow and count as ties.
    scale = max(sample.scale * 2.0**-480, 2.0**-960 * sample.column_multipliers.max())

    def compute_median(subsample: Sample, merge_values: bool = True) -> float:
        subsample = subsample._replace(rows=subsample.rows.copy_to_host(), scale=scale)
        local, everything = Context(ExecutionOptions(context.options.workers)), slice(0, subsample.row_count)
        term, (values, _) = create_distance_node(subsample, metric), subsample.split_codes()
        planner.cache_matrix(term, [subsample.row_count], local)  # which runs on several threads
        distances = _collect_distances(term, subsample.row_count, local)
        has_many_ties = len(distances) < 0.9 * math.comb(subsample.row_count, 2)
        if merge_values and has_many_ties and (merged := _merge_rounded_values(subsample)):
            return compute_median(merged, merge_values=False)
        max_tied_distance = (max_error * (sample.scale / scale)) ** power
        if values is not None and distances.min(initial=math.inf) <= max_tied_distance:
            thresholds = values.rows.transform_rows(functools.partial(_sum_rounding_errors, values, power))
            matrix = planner.evaluate_matrix(term, everything, everything, local)
            distances = matrix[np.triu(matrix > np.maximum.outer(thresholds, thresholds), 1)]
        if has_many_ties and sample.resolution:
            distances = distances[distances > (sample.resolution / scale) ** power]
        return scale * _select_median_length(distances, power)

    if is_exact:
        return compute_median(sample) or 1.0
    keys = _compute_row_keys(sample, scale, context.options.workers)
    if median := compute_median(sample.select_rows(_select_evenly_ranked(keys))):
        return median
    distinct = np.unique(keys, return_index=True)[1]
    indices = distinct[get_evenly_spaced_indices(len(distinct), SUBSAMPLE_ROWS)]
    return compute_median(sample.select_rows(indices)) or 1.0


def _sum_rounding_errors(sample: Sample, power: int, block: Array) -> Array:
    errors = np.minimum(sample.rounding * abs(block), sample.high - sample.low)
    return ((errors * (sample.column_multipliers / sample.scale)) ** power).sum(1)


def _merge_rounded_values(sample: Sample) -> Sample | None:
    """Return the sample with one value in place of its roundings in each column, or None if there are none."""
    if sample.column_count > _MAX_MERGED_COLUMNS:
        return None
    columns = sample.rows.read_columns(slice(0, sample.column_count))
    order = np.argsort(columns)
    sorted_columns = np.take_along_axis(columns, order, 1)
    if np.array_equal(merged := merge_roundings(sorted_columns), sorted_columns):
        return None
    np.put_along_axis(columns, order, merged, 1)
    return sample._replace(rows=ArraySource(columns.T), schema=None)


def _select_evenly_ranked(keys: Array) -> Array:
    """The rows at evenly spaced ranks. Of many keys, only those in the same bin as such a rank are sorted."""
    n, ranks = len(keys), get_evenly_spaced_indices(len(keys), SUBSAMPLE_ROWS)
    if n <= _BIN_COUNT:
        return np.argsort(keys)[ranks]
    bits, chunks = (
        keys.view(np.int64),
        list(iterate_chunks(n, 1)),
    )  # the bits of a non-negative float rise with it
    pilot_bits = np.sort(bits[get_evenly_spaced_indices(n, 4096)])
    low, high = pilot_bits[min(int(np.searchsorted(pilot_bits, 1)), len(pilot_bits) - 1)], pilot_bits[-1]
    shift = max(int(high - low).bit_length() - _BIN_COUNT.bit_length() + 1, 0)

    def get_bins(chunk: slice) -> Array:
        return (np.clip(bits[chunk], low, high) - low) >> shift

    counts = sum(np.bincount(get_bins(chunk), minlength=_BIN_COUNT) for chunk in chunks)
    rank_bins = np.searchsorted(np.cumsum(counts), ranks, side="right")
    is_needed = np.bincount(rank_bins, minlength=_BIN_COUNT) > 0
    rows = np.concatenate([chunk.start + np.flatnonzero(is_needed[get_bins(chunk)]) for chunk in chunks])
    return rows[np.argsort(keys[rows])[ranks - np.cumsum(counts * ~is_needed)[rank_bins]]]


def _select_median_length(distances: Array, power: int) -> float:
    if not len(distances):
        return 0.0
    lower, upper = _select_middle_values(distances)
    return (float(lower) ** (1 / power) + float(upper) ** (1 / power)) / 2


def _select_middle_values(values: Array) -> tuple[Array, Array]:
    """The two middle values along the last axis. NumPy vectorises a partition at one rank, but not two."""
    size = values.shape[-1]
    values.partition(size // 2)
    upper = values[..., size // 2]
    return upper if size % 2 else values[..., : size // 2].max(-1), upper


def _compute_row_keys(sample: Sample, scale: float, workers: int) -> Array:
    """Each row's squared distance to the columns' medians, perturbed so that only equal rows tie.

    Nothing here depends on the order of the rows or on their sample, so permutation tests stay exact.
    """
    values, codes = sample.split_codes()
    if codes is not None:
        keys: Any = sum(map(_compute_level_keys, codes.read_all().T)) * (1 / scale) ** 2
        return keys if values is None else keys + _compute_row_keys(values, scale, workers)
    multipliers = sample.column_multipliers / scale
    rows = sample.rows
    if rows.sparsity:
        from ustatx._inputs.sources import sparse

        centre, skew = sparse.compute_median_and_skew(rows, _compute_median_and_skew)
    else:
        centre, skew = np.concatenate(rows.map_column_blocks(_compute_median_and_skew, workers), axis=1)
    # The direction of the perturbation is assigned by the columns' contents, not by their positions.
    ranks = np.argsort(np.argsort((skew * sample.column_multipliers / sample.scale).round(10), kind="stable"))
    direction = np.sin(1.0 + ranks) * (1e-9 / math.sqrt(sample.column_count))
    if rows.sparsity:
        return sparse.compute_ordering_keys(rows, centre, multipliers, direction)
    keys, start = np.empty(sample.row_count), 0
    for block_keys in sample.rows.map_row_blocks(
        functools.partial(compute_ordering_keys, centre, multipliers, direction)
    ):
        keys[start : start + len(block_keys)] = block_keys
        start += len(block_keys)
    return keys


def _compute_level_keys(codes: Array) -> Array:
    """Return each row's mean squared distance to the others in one categorical column, perturbed by its level."""
    counts = np.bincount(codes := codes.astype(np.intp))
    perturbations = 1e-6 * (1 + np.sin(np.arange(1, len(counts) + 1) * math.log(2 + counts @ counts)))
    return (2 * (1 - counts / len(codes)) + perturbations)[codes]


def _compute_median_and_skew(columns: Any) -> Array:
    xp, n = get_namespace(columns), columns.shape[1]
    if xp is np:
        lower, upper = _select_middle_values(columns)
    else:
        ordered = xp.sort(columns, axis=1, stable=False)
        lower, upper = copy_to_host(ordered[:, (n - 1) // 2]), copy_to_host(ordered[:, n // 2])
    median = lower + (upper - lower) / 2
    return np.array([median, copy_to_host(xp.mean(columns, axis=1)) - median])
