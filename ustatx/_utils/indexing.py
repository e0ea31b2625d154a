"""Index arithmetic for chunks, groups and pairs of rows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_MAX_CHUNK_SIZE = 1 << 19


def iterate_chunks(row_count: int, column_count: int, max_size: int = _MAX_CHUNK_SIZE) -> Iterator[slice]:
    """Yield consecutive row slices, each of at most `max_size` entries but at least one row."""
    step = max(1, max_size // column_count)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def get_evenly_spaced_indices(length: int, max_count: int) -> Array:
    """Return up to `max_count` evenly spaced indices in [0, `length`)."""
    count = min(length, max_count)
    return np.arange(length, 2 * count * length, 2 * length) // (2 * count)


def get_group_slices(sizes: Sequence[int]) -> list[slice]:
    stop = 0
    return [slice(stop, stop := stop + size) for size in sizes]


def build_group_indicators(sizes: Sequence[int]) -> Array:
    """Return the one-hot matrix of shape (rows, groups) for consecutive groups of these `sizes`."""
    return np.eye(len(sizes)).repeat(sizes, axis=0)


def count_pairs(sizes: Sequence[int]) -> Array:
    """Return the matrix whose entry (g, h) counts the ordered pairs of distinct rows from groups g and h."""
    return np.array(
        [[n * (m - (g == h)) for h, m in enumerate(sizes)] for g, n in enumerate(sizes)], np.float64
    )


def compute_effective_size(sizes: Sequence[int]) -> float:
    """Return the harmonic mean of `sizes`, at which one sample would have the same variances."""
    return len(sizes) / sum([1 / size for size in sizes])


def get_next_power_of_two(magnitude: float) -> float:
    """Return a scale that divides exactly. It is at least 2^-1000, so its reciprocal is finite."""
    return math.ldexp(1.0, max(-1000, math.frexp(magnitude)[1]))


def concatenate_labels(labels: Sequence[Array]) -> Array:
    """Concatenate arrays of labels from 0 up, offset so that no two arrays share a label."""
    offsets = itertools.accumulate((int(part.max()) + 1 for part in labels), initial=0)
    return np.concatenate([part + offset for part, offset in zip(labels, offsets, strict=False)])
