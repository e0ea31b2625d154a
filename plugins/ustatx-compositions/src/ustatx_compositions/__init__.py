"""Kernels for histograms and compositions, and a robust test of location."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from ustatx import kernels, statistics

Array = NDArray[np.float64]


@dataclasses.dataclass(frozen=True)
class ChiSquare(kernels.Kernel):
    """exp(-gamma sum (p - q)^2 / (p + q)), where p and q are the rows divided by their totals."""

    gamma: float = 1.0
    value_range = (0.0, 1.0)

    def __post_init__(self) -> None:
        if not 0 < self.gamma < math.inf:
            raise ValueError(f"gamma must be positive and finite, got {self.gamma!r}")

    def encode(self, rows: Array) -> Array:
        row_sums = rows.sum(1, keepdims=True)
        if (rows < 0).any() or not row_sums.all():
            raise ValueError(
                "the chi-square kernel requires non-negative values and positive row sums, got a minimum "
                f"value of {rows.min():g} and a minimum row sum of {row_sums.min():g}; remove those rows"
            )
        return rows / row_sums

    def tile(self, a: Array, b: Array) -> Array:
        distances = np.zeros((len(a), len(b)))
        # Process one column at a time, so that memory does not grow with the column count.
        for column_a, column_b in zip(a.T, b.T, strict=True):
            denominators = np.add.outer(column_a + 1e-300, column_b)  # 1e-300 avoids 0 / 0 for an empty bin
            distances += np.subtract.outer(column_a, column_b) ** 2 / denominators
        return np.exp(-self.gamma * distances)


@dataclasses.dataclass(frozen=True)
class Aitchison(kernels.RBF):
    """The Gaussian kernel on centred log-ratios, which depends only on the ratios between a row's parts.

    `pseudocount` is added to every part first. Data with zeros needs one; 0.5 is usual for counts.
    """

    pseudocount: float = 0.0
    standardizes_frames = False  # `pseudocount` is in the columns' original units

    def encode(self, rows: Array) -> Array:
        if (rows < 0).any() or (rows + self.pseudocount <= 0).any():
            raise ValueError(
                "the Aitchison kernel requires non-negative values, and a positive pseudocount if any is 0, "
                f"got a minimum value of {rows.min():g} and pseudocount={self.pseudocount!r}"
            )
        log_rows = np.log(rows + self.pseudocount)
        return log_rows - log_rows.mean(1, keepdims=True)


class SpatialSign(statistics.Statistic):
    """The mean of S(x).S(x'), where S(x) = x / |x|. It is 0 if the spatial median is at the origin.

    This is the test of location of Wang, Peng and Li (2015), which needs no moments.
    """

    name = "Spatial sign"
    null = "degenerate"
    summand_range = 2.0

    def summand(self, a: Array, b: Array) -> Array:
        return _normalize_rows(a) @ _normalize_rows(b).T


def _normalize_rows(rows: Array) -> Array:
    max_magnitudes = abs(rows).max(1, keepdims=True)
    scaled_rows = rows / np.where(max_magnitudes, max_magnitudes, 1)  # scaling keeps the squares finite
    return scaled_rows / np.maximum(np.linalg.norm(scaled_rows, axis=1, keepdims=True), 1)
