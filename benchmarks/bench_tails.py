"""Benchmarks of `ustatx.tails`."""

from functools import partial

import numpy as np
import plain
from harness import (
    draw_gaussian,
    measure_best_times,
    print_heading,
    report_dgemm_efficiency,
    report_peak_memory,
    report_speedup,
    report_time_ratio,
)

from ustatx import tails


def draw_matrix_input(n, p):
    return (draw_gaussian(n, p),)


def main():
    print_heading("Tails")
    times = measure_best_times(
        partial(tails.mean_radius, 1000, 0.5, 4, var=24, mu=0),
        partial(np.sort, draw_gaussian(10**6, 1)[:, 0]),
    )
    report_time_ratio("A radius", "sorting 1e6 numbers", *times, 1)
    for n, q in [(10_000, 5000), (3_001, 11_111)]:
        report_dgemm_efficiency(
            f"Bootstrap, n = {n:,}, q = {q:,}, 2,000 draws",
            2 * n * q * 2000,
            partial(tails.simultaneous_ci, draw_gaussian(n, q)),
            0.75,
        )
    z = draw_gaussian(100_000, 50)
    times = measure_best_times(partial(tails.simultaneous_ci, z), partial(plain.bootstrap_max_error, z))
    report_speedup("Bootstrap, n = 100,000, q = 50", "NumPy", *times)
    report_peak_memory(
        "Thresholding, n = 500, p = 1,000 (its products would take 2,000 MB)",
        partial(draw_matrix_input, 500, 1000),
        tails.threshold_cov,
        200,
    )
