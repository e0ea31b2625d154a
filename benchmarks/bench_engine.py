"""Benchmarks of point estimates, computed through the public functions."""

from functools import partial

import baselines
import peers
from harness import (
    compare_with_baselines,
    draw_gaussian,
    measure_best_times,
    print_heading,
    report_dgemm_efficiency,
    report_peak_memory,
    report_speedup,
    report_time_ratio,
)

import ustatx as ux
from ustatx.kernels import IMQ, RBF

compute_exact_mmd2 = partial(ux.mmd2, algorithm="exact")


def draw_two_samples(n, d, m=None):
    return draw_gaussian(n, d), draw_gaussian(m or n, d, seed=1, shift=0.1)


def main():
    print_heading("The pairwise engine")
    for n, m, d in [(10_000, 10_000, 2), (10_000, 10_000, 10), (10_000, 10_000, 16), (12_347, 7_919, 7)]:
        (x, y), bandwidth = draw_two_samples(n, d, m), (2 * d) ** 0.5
        biased = compute_exact_mmd2(x, y, kernel=RBF(bandwidth), estimator="biased")
        competitors = {
            "tiled NumPy": (partial(baselines.compute_tiled_mmd2, x, y, bandwidth), 2, biased),
            "KeOps": (peers.prepare_keops_mmd2(x, y, bandwidth), 10, biased),
            "scikit-learn": (peers.prepare_sklearn_mmd2(x, y, bandwidth), 10, biased),
        }
        compare_with_baselines(
            f"MMD, {n:,} + {m:,}, d = {d}",
            partial(compute_exact_mmd2, x, y, kernel=RBF(bandwidth)),
            competitors,
        )

    for n, m, d, target in [
        (10_000, 10_000, 100, 0.8),
        (4_000, 4_000, 1_000, 0.85),
        (4_999, 3_251, 771, 0.85),
    ]:
        name = f"MMD, {n:,} + {m:,}, d = {d:,}"
        compute_float64 = partial(compute_exact_mmd2, *draw_two_samples(n, d, m), kernel=RBF((2 * d) ** 0.5))
        report_dgemm_efficiency(name, d * (n + m) * (n + m - 1), compute_float64, target)
        report_speedup(
            f"{name}, single",
            "our double",
            *measure_best_times(partial(compute_float64, precision="single"), compute_float64),
            1.8,
        )

    x = draw_gaussian(10_000, 10)
    competitors = {
        "tiled NumPy": (
            partial(baselines.compute_tiled_ksd2, x, -x, 4.0),
            2.2,
            ux.ksd2(x, -x, kernel=IMQ(4.0)),
        ),
        "KeOps": (
            peers.prepare_keops_ksd2(x, -x, 4.0),
            10,
            ux.ksd2(x, -x, kernel=IMQ(4.0), estimator="biased"),
        ),
    }
    compare_with_baselines(
        "KSD, IMQ, 10,000, d = 10", partial(ux.ksd2, x, -x, kernel=IMQ(4.0), algorithm="exact"), competitors
    )

    x, y = draw_two_samples(5_000, 10)
    compute_hsic = partial(ux.hsic, x, y, kernel_x=RBF(4.0), kernel_y=RBF(4.0))
    competitors = {
        "tiled NumPy": (partial(baselines.compute_tiled_dependence, x, y, 4.0), 2.2, compute_hsic()),
        "KeOps": (peers.prepare_keops_dependence(x, y, 4.0), 10, compute_hsic(estimator="biased")),
        "hyppo": (peers.prepare_hyppo_statistic("Hsic", x, y), 50),
    }
    compare_with_baselines("HSIC, 5,000, d = 10", compute_hsic, competitors)
    competitors = {
        "tiled NumPy": (partial(baselines.compute_tiled_dependence, x, y), 2.2, ux.dcov2(x, y)),
        "KeOps": (peers.prepare_keops_dependence(x, y), 10, ux.dcov2(x, y, estimator="biased")),
        "dcor": (peers.prepare_dcor_dcov2(x, y), 50, ux.dcov2(x, y)),
    }
    compare_with_baselines("dCov, 5,000, d = 10", partial(ux.dcov2, x, y), competitors)

    for d in (10, 100):
        compute_with_median = partial(compute_exact_mmd2, *draw_two_samples(10_000, d))
        times = measure_best_times(
            compute_with_median, partial(compute_with_median, kernel=compute_with_median().kernel), seconds=4
        )
        report_time_ratio(f"MMD with the median, 10,000 + 10,000, d = {d}", "a given bandwidth", *times, 1.1)

    x, y = draw_two_samples(100, 10)
    compare_with_baselines(
        "MMD, defaults, 100 + 100, d = 10",
        partial(ux.mmd2, x, y),
        {"dense NumPy": (partial(baselines.compute_dense_mmd2, x, y), 1, ux.mmd2(x, y))},
    )
    report_peak_memory(
        "MMD, defaults, 100,000 + 100,000, d = 10", partial(draw_two_samples, 100_000, 10), ux.mmd2, 100
    )
