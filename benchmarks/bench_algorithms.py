"""Benchmarks of the subquadratic algorithms: the Cantor expansion and the sorting algorithms."""

import itertools
import math
from functools import partial

import baselines
import peers
from bench_engine import draw_two_samples
from harness import (
    compare_with_baselines,
    measure_best_times,
    print_heading,
    report_peak_memory,
    report_speedup,
    report_time_ratio,
)
from scipy import stats

import ustatx as ux


def try_algorithm(x, y, algorithm):
    try:
        return ux.mmd2(x, y, algorithm=algorithm)
    except ValueError:
        return None


def report_worst_algorithm_choice():
    """Time "auto" against each algorithm at sizes around the crossovers, where a wrong choice is most likely."""
    worst = (0, "", 1, 1)
    for d, n in itertools.product(
        [1, 2, 3, 4, 5, 7, 10], [100, 300, 600, 1000, 2000, 4000, 8000, 20_000, 10**5, 10**6]
    ):
        x, y = draw_two_samples(n, d)
        if n == 10**6 and d > 7:
            continue  # "auto" and the best algorithm are both the pairwise sum, which takes minutes
        algorithms = ["pairwise"] * (n <= 20_000 or (d > 5 and n <= 10**5)) + ["cantor"] * bool(
            try_algorithm(x, y, "cantor")
        )
        auto_time, *times = measure_best_times(
            *(partial(try_algorithm, x, y, name) for name in ["auto", *algorithms]), seconds=0.15, pause=0
        )
        worst = max(
            worst,
            (
                auto_time / min(times, default=math.inf),
                f"{n:,} + {n:,}, d = {d}",
                auto_time,
                min(times, default=1),
            ),
        )
    report_time_ratio(f'"auto" at its worst: {worst[1]}', "the better choice", *worst[2:], 1.2)


def main():
    print_heading("Past n^2")
    for d, target in [(1, 5000), (2, 1000), (3, 1000)]:
        large_samples, small_samples = draw_two_samples(10**6, d), draw_two_samples(10**4, d)
        our_time, numpy_time = measure_best_times(
            partial(ux.mmd2, *large_samples), partial(baselines.compute_tiled_mmd2, *small_samples, 1.0)
        )
        report_speedup(
            f"MMD, defaults, 1e6 + 1e6, d = {d}",
            "tiled NumPy, extrapolated by n^2",
            our_time,
            1e4 * numpy_time,
            target,
        )
    large_samples, small_samples = draw_two_samples(10**5, 2), draw_two_samples(10**4, 2)
    our_time, exact_time = measure_best_times(
        partial(ux.mmd_test, *large_samples), partial(ux.mmd_test, *small_samples, algorithm="exact")
    )
    report_speedup(
        "MMD test, 1e5 + 1e5, d = 2", "our exact path, extrapolated by n^2", our_time, 100 * exact_time, 100
    )

    x, y = (sample[:, 0] for sample in draw_two_samples(10**6, 1))
    y = y + x / 2
    compare_with_baselines(
        "dCov, 1e6, d = 1", partial(ux.dcov2, x, y), {"dcor": (peers.prepare_dcor_dcov2(x, y), 5)}
    )
    compare_with_baselines(
        "Energy, 1e6 + 1e6, d = 1",
        partial(ux.energy, x, y),
        {"SciPy": (partial(stats.energy_distance, x, y), 8)},
    )
    for label, pair in {"": (x, y), ", heavily tied": (x.round(1), y.round(1))}.items():
        compare_with_baselines(
            f"Kendall, 1e6{label}",
            partial(ux.estimate, "kendall", *pair),
            {"SciPy": (partial(stats.kendalltau, *pair), 1.5)},
        )

    times = measure_best_times(*(partial(ux.mmd2, *draw_two_samples(n, 2)) for n in (10**7, 10**6)))
    report_time_ratio("MMD, 1e7 + 1e7, d = 2", "1e6 + 1e6", *times, 12)
    report_peak_memory("MMD, 1e7 + 1e7, d = 2", partial(draw_two_samples, 10**7, 2), ux.mmd2, 300)
    report_worst_algorithm_choice()
