"""P-values from resampled statistics. In each row, the first entry is the observed statistic."""

import numpy as np

from ustatx._utils.indexing import Array


def compute_pvalue(statistics: Array, tolerance: float) -> float:
    """Return the fraction of `statistics` that are at least the observed one minus `tolerance`."""
    return np.count_nonzero(statistics >= statistics[0] - tolerance) / len(statistics)


def compute_rank_scores(statistics: Array, tolerance: float, null_std: float) -> Array:
    """Return scores that are comparable across statistics. A lower score is more extreme.

    The integer part is the rank. The fractional part breaks ties between statistics by the studentised value, so that
    a strong effect can reach the minimum p-value. Values within `tolerance` of each other have the same score.
    """
    sorted_values = np.sort(statistics)
    starts = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf) > tolerance)
    tie_starts = starts[np.searchsorted(sorted_values[starts], statistics, side="right") - 1]
    studentised = sorted_values[tie_starts] / null_std if null_std else 0.0
    return len(statistics) - tie_starts + 0.5 - np.arctan(studentised) / 4


def adjust_step_down(scores: Array) -> Array:
    """Return the Westfall-Young adjusted p-value of each row of `scores`. Their minimum tests the global null."""
    order = np.argsort(scores[:, 0], kind="stable")
    minima = np.minimum.accumulate(scores[order[::-1]])[::-1]
    adjusted = np.empty(len(scores))
    adjusted[order] = np.maximum.accumulate((minima <= minima[:, :1] + 1e-9).mean(1))
    return adjusted
