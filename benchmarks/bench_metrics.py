"""Benchmarks of the cosine metric against the Euclidean one."""

from functools import partial

from harness import draw_gaussian, measure_best_times, print_heading, report_time_ratio

import ustatx as ux
from ustatx import kernels

WORKLOADS = {
    "energy": ux.energy,
    "dCor": ux.dcor2,
    "MMD, median bandwidth": lambda x, y, metric: ux.mmd2(x, y, kernel=kernels.RBF(metric=metric)),
}
SHAPES = [(1000, 10), (1000, 768), (10_000, 10), (10_000, 768)]


def main():
    print_heading("Metrics: cosine against Euclidean")
    for row_count, column_count in SHAPES:
        x, y = (draw_gaussian(row_count, column_count, seed) for seed in (0, 1))
        for name, estimate in WORKLOADS.items():
            times = measure_best_times(*(partial(estimate, x, y, metric=m) for m in ("cosine", "euclidean")))
            report_time_ratio(f"{name}, n = {row_count:,}, d = {column_count}", "Euclidean", *times, 1.1)
