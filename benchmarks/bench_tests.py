"""Benchmarks of the hypothesis tests, with default options."""

from functools import partial

import baselines
import numpy as np
import peers
from bench_engine import draw_two_samples
from harness import compare_with_baselines, draw_gaussian, print_heading, report_peak_memory

import ustatx as ux
from ustatx.kernels import bandwidth_grid


def main():
    print_heading("Tests, with 999 resamples")
    for n, m, d in [(2000, 2000, 50), (3011, 707, 23)]:
        x, y = draw_two_samples(n, d, m)
        labels = baselines.draw_labels(n, m, 999, np.random.default_rng(0))
        competitors = {
            "NumPy's single product": (partial(baselines.run_matmul_mmd_test, x, y), 2),
            "KeOps": (peers.prepare_keops_mmd_test(x, y, 10.0, np.ascontiguousarray(labels)), 25),
        }
        compare_with_baselines(f"MMD, {n:,} + {m:,}, d = {d}", partial(ux.mmd_test, x, y), competitors)

    x, y = draw_two_samples(100, 10)
    competitors = {
        "NumPy's single product": (partial(baselines.run_matmul_mmd_test, x, y), 1),
        "frouros": (peers.prepare_frouros_mmd_test(x, y, 999), 100),
        "hyppo": (peers.prepare_hyppo_test("MMD", x, y, reps=999, auto=False), 100),
    }
    compare_with_baselines("MMD, 100 + 100, d = 10", partial(ux.mmd_test, x, y), competitors)

    x = draw_gaussian(4000, 10)
    compare_with_baselines(
        "KSD, 4,000, d = 10",
        partial(ux.ksd_test, x, -x),
        {"NumPy's single product": (partial(baselines.run_matmul_ksd_test, x, -x), 2)},
    )

    x, y = draw_two_samples(1000, 10)
    for name, test in {"dCov": ux.dcov_test, "HSIC": ux.hsic_test}.items():
        competitors = {
            "NumPy": (partial(baselines.run_gather_independence_test, x, y, name == "HSIC"), 4),
            "dcor": (peers.prepare_dcor_test("dcov", x, y, 999), 15),
        }
        compare_with_baselines(f"{name}, 1,000, d = 10", partial(test, x, y), competitors)

    x, y = draw_two_samples(1000, 50)
    our_function = partial(ux.mmd_test, x, y, kernel=bandwidth_grid(n_bandwidths=20), n_resamples=4000)
    numpy_function = partial(baselines.run_matmul_mmd_test, x, y, 4000, np.geomspace(1 / 16, 4, 20))
    compare_with_baselines(
        "Aggregated MMD, 20 kernels, 4,000 draws, 1,000 + 1,000, d = 50",
        our_function,
        {"NumPy's single product": (numpy_function, 3.5)},
    )
    report_peak_memory(
        "MMD, 50,000 + 50,000, d = 10", partial(draw_two_samples, 50_000, 10), ux.mmd_test, 300
    )
