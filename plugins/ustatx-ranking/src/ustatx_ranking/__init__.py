"""Rank many columns, or many batches, by their unbiased MMD^2 from a reference."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ustatx_ranking._scores import score_batches, score_columns


@dataclasses.dataclass(frozen=True, eq=False)
class Ranking:
    """The `names` (column names or indices) and their `scores`, in descending order of score."""

    names: list[Hashable]
    scores: NDArray[np.float64]


def rank_columns(reference: Any, current: Any, *, kernel: str = "rbf") -> Ranking:
    """Rank the columns by the MMD^2 of each alone, with its pooled standard deviation as the bandwidth."""
    x, y = _validate_samples(reference, [current])
    scores = np.empty(x.shape[1])
    score_columns(x, y, _compute_column_scales(np.vstack([x, y])), kernel, scores)
    return _create_ranking(list(getattr(reference, "columns", range(x.shape[1]))), scores)


def rank_batches(reference: Any, batches: Sequence[Any], *, kernel: str = "rbf") -> Ranking:
    """Rank the batches by MMD^2 under one kernel, with the columns standardized by the reference."""
    if not len(batches):
        raise ValueError("batches must contain at least 1 batch, got 0")
    x, *matrices = _validate_samples(reference, batches)
    scales, scores = _compute_column_scales(x), np.empty(len(matrices))
    offsets = np.cumsum([0, *map(len, matrices)], dtype=np.int64)
    score_batches(x / scales, np.vstack(matrices) / scales, offsets, x.shape[1] ** 0.5, kernel, scores)
    return _create_ranking(range(len(matrices)), scores)


def _validate_samples(reference: Any, samples: Sequence[Any]) -> list[NDArray[np.float64]]:
    """Convert each sample to a float64 matrix. Data frame columns are matched to `reference` by name."""
    names, matrices = list(getattr(reference, "columns", [])), []
    for sample in (reference, *samples):
        if names and hasattr(sample, "columns"):
            if set(sample.columns) != set(names):
                raise ValueError(f"every frame must have the columns {names}, got {list(sample.columns)}")
            sample = sample[names]
        matrix = np.asarray(sample, dtype=np.float64)
        if matrix.ndim == 0 or len(matrix) < 2 or not matrix.size:
            raise ValueError(f"every sample must have at least two rows and a column, got {matrix.shape}")
        if nonfinite_count := np.count_nonzero(~np.isfinite(matrix)):
            raise ValueError(f"every sample must have no missing or infinite values, got {nonfinite_count}")
        matrices.append(np.ascontiguousarray(matrix.reshape(len(matrix), -1)))
    if len(column_counts := {matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError(f"every sample must have the same number of columns, got {sorted(column_counts)}")
    return matrices


def _compute_column_scales(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each column's standard deviation, or 1 for a constant column."""
    ranges = np.where(np.ptp(rows, axis=0), np.ptp(rows, axis=0), 1)
    scales = ((rows - rows[0]) / ranges).std(0) * ranges  # dividing by `ranges` keeps the squares finite
    return np.where(scales, scales, 1)


def _create_ranking(names: Sequence[Hashable], scores: NDArray[np.float64]) -> Ranking:
    order = np.argsort(-scores, kind="stable")
    return Ranking([names[index] for index in order], scores[order])
