"""Benchmarks of sparse rows against scikit-learn's chunked distances."""

from functools import partial

import numpy as np
from harness import compare_with_baselines, import_peer, print_heading, report_peak_memory
from scipy import sparse

import ustatx as ux

ROW_COUNT, COLUMN_COUNT, DENSITY = 10_000, 20_000, 0.01


def draw_sparse_samples():
    rng = np.random.default_rng(0)
    x, y = (
        sparse.random_array((ROW_COUNT, COLUMN_COUNT), density=DENSITY, format="csr", rng=rng)
        for _ in range(2)
    )
    return x, 1.1 * y


def compute_chunked_mmd2(pairwise_distances_chunked, x, y, bandwidth, **options):
    """The bandwidth is given, whereas the timed call of ustatx also computes it."""

    def sum_kernel_rows(squared_distances, _):
        squared_distances *= -0.5 / bandwidth**2
        return np.exp(squared_distances, out=squared_distances).sum(1)

    xx, yy, xy = (
        sum(
            map(
                np.sum, pairwise_distances_chunked(a, b, reduce_func=sum_kernel_rows, squared=True, **options)
            )
        )
        for a, b in [(x, None), (y, None), (x, y)]
    )
    n, m = x.shape[0], y.shape[0]
    return (xx - n) / (n * (n - 1)) + (yy - m) / (m * (m - 1)) - 2 * xy / (n * m)


def main():
    print_heading("Sparse rows")
    workload = f"MMD, defaults, {ROW_COUNT:,} + {ROW_COUNT:,}, d = {COLUMN_COUNT:,}, density {DENSITY:.0%}"
    x, y = draw_sparse_samples()
    result, metrics = ux.mmd2(x, y), import_peer("sklearn.metrics", "scikit-learn")
    baseline = metrics and partial(
        compute_chunked_mmd2, metrics.pairwise_distances_chunked, x, y, result.kernel.bandwidth
    )
    for name, workers, n_jobs in [("one thread", 1, 1), ("all cores", None, -1)]:
        compare_with_baselines(
            f"{workload}, {name}",
            partial(ux.mmd2, x, y, workers=workers),
            {"pairwise_distances_chunked": (baseline and partial(baseline, n_jobs=n_jobs), 3, result.value)},
        )
    report_peak_memory(workload, draw_sparse_samples, ux.mmd2, 300)
