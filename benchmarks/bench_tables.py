"""Benchmarks of data frames against the same job in pandas and NumPy, and of categories against numbers."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from harness import measure_best_times, print_heading, report_speedup, report_time_ratio
from scipy.spatial.distance import pdist

import ustatx as ux

MAX_PAIRS = 10**7  # for frames whose pairs are too many to sum
TILE_ROWS = 512


def make_frame(row_count, column_count, seed):
    """Three columns in five are numeric, with 2% of their cells missing; one is text with 8 levels; one is Boolean."""
    rng, columns = np.random.default_rng(seed), {}
    levels = pd.array([f"level {k}" for k in range(8)], "str")
    for index in range(column_count):
        if index % 5 == 3:
            columns[f"c{index}"] = levels[rng.integers(8, size=row_count)]
        elif index % 5 == 4:
            columns[f"c{index}"] = rng.random(row_count) < 0.3
        else:
            columns[f"c{index}"] = np.where(
                rng.random(row_count) < 0.02, np.nan, rng.lognormal(size=row_count)
            )
    return pd.DataFrame(columns)


def encode_with_pandas(x, y):
    pooled = pd.concat([x, y], ignore_index=True)
    numbers = pooled.select_dtypes(["number", "bool"]).astype(float)
    quartiles = numbers.quantile([0.25, 0.5, 0.75]).to_numpy()
    bounded = np.arctan((numbers - quartiles[1]) / (1.5 * (quartiles[2] - quartiles[0]) + 1e-12))
    is_missing = numbers.isna()
    parts = (bounded / bounded.std()).fillna(0), 2 * is_missing.loc[:, is_missing.any()]
    dummies = pd.get_dummies(pooled.select_dtypes("str"))
    return np.hstack([part.to_numpy(float) for part in (*parts, dummies)])


def compute_mmd2_with_numpy(x, y, max_pairs):
    """Sum the upper triangle in tiles, or with `max_pairs`, only that many pairs in the tiles on its diagonal."""
    rows = encode_with_pandas(x, y)
    rows /= np.sqrt(2) * np.median(pdist(rows[:: -(-len(rows) // 500)]))
    signs, norms, total = np.repeat([1.0, -1.0], len(x)), np.einsum("ij,ij->i", rows, rows), 0.0
    starts = range(0, len(rows), TILE_ROWS)
    pairs = itertools.combinations_with_replacement(starts, 2)
    if max_pairs:
        pairs = [(start, start) for start in starts[: max_pairs // TILE_ROWS**2]]
    for i, j in pairs:
        a, b = slice(i, i + TILE_ROWS), slice(j, j + TILE_ROWS)
        tile = 2 * rows[a] @ rows[b].T
        tile -= norms[a, None]
        tile -= norms[b]
        total += (1 + (i != j)) * signs[a] @ np.exp(tile, out=tile) @ signs[b]
    return (total - len(rows)) / len(x) ** 2


def main():
    print_heading("Mixed frames: MMD with the default encoding, rows in the two samples together")
    for row_count in 50, 5000, 500_000:
        for column_count in 5, 500:
            x, y = (make_frame(row_count // 2, column_count, seed) for seed in (0, 1))
            max_pairs = MAX_PAIRS if row_count > 5000 else None
            estimate = partial(ux.mmd2, algorithm="incomplete", max_pairs=max_pairs) if max_pairs else ux.mmd2
            *our_times, baseline_time = measure_best_times(
                partial(estimate, x, y),
                partial(estimate, pl.from_pandas(x), pl.from_pandas(y)),
                partial(compute_mmd2_with_numpy, x, y, max_pairs),
            )
            for library, our_time in zip(["pandas", "Polars"], our_times, strict=True):
                report_speedup(
                    f"{library}, {row_count:,} x {column_count}", "pandas and NumPy", our_time, baseline_time
                )

    print_heading("Five columns of 900 levels against five numeric columns")
    rng = np.random.default_rng(0)
    for row_count in 1000, 3000, 10_000, 100_000:
        numeric = [pd.DataFrame(rng.normal(size=(row_count, 5))) for _ in range(2)]
        text = [pd.DataFrame(rng.integers(900, size=(row_count, 5))).map("level {}".format) for _ in range(2)]
        declared = [frame.astype("category") for frame in text]
        *times, numeric_time = measure_best_times(
            *(partial(ux.mmd2, *frames) for frames in (text, declared, numeric))
        )
        for dtype, time in zip(["text", "categorical"], times, strict=True):
            report_time_ratio(
                f"MMD, {dtype}, {row_count:,} + {row_count:,}", "numeric", time, numeric_time, 2
            )
