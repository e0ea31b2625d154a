"""Benchmarks of `plugins/ustatx-relu`, which is built and installed first."""

import importlib
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from bench_engine import draw_two_samples
from harness import draw_gaussian, measure_best_times, print_heading, report_speedup, report_time_ratio
from scipy.interpolate import make_smoothing_spline

import ustatx as ux
from ustatx.kernels import RBF

PLUGIN_DIRECTORY = Path(__file__).parents[1] / "plugins" / "ustatx-relu"


def compare_with_rbf(workload, function, x, y, kernel, max_ratio=None, parameter_names=("kernel",)):
    """Both kernels visit every pair. The RBF kernel has a fixed bandwidth and no standardization."""
    calls = (
        partial(function, x, y, algorithm="pairwise", **dict.fromkeys(parameter_names, candidate))
        for candidate in (kernel, RBF((2 * x.shape[1]) ** 0.5))
    )
    report_time_ratio(workload, "the built-in RBF", *measure_best_times(*calls), max_ratio)


def time_kernel(kernel):
    print_heading("The arc-cosine kernel")
    for n, m, d, max_ratio in [
        (10_000, 10_000, 100, 2),
        (10_000, 10_000, 2, None),
        (10_000, 10_000, 10, None),
        (4_999, 3_251, 771, None),
        (100, 100, 10, None),
    ]:
        compare_with_rbf(
            f"MMD, {n:,} + {m:,}, d = {d}", ux.mmd2, *draw_two_samples(n, d, m), kernel, max_ratio
        )
    x, y = (
        sample + 3 * np.sign(draw_gaussian(10_000, 1, seed=2)) for sample in draw_two_samples(10_000, 100)
    )
    compare_with_rbf("MMD, 10,000 + 10,000, d = 100, in two opposite clusters", ux.mmd2, x, y, kernel)
    for d in (10, 100):
        compare_with_rbf(
            f"HSIC, 5,000, d = {d}",
            ux.hsic,
            *draw_two_samples(5_000, d),
            kernel,
            parameter_names=("kernel_x", "kernel_y"),
        )
    compare_with_rbf("MMD test, 2,000 + 2,000, d = 50", ux.mmd_test, *draw_two_samples(2_000, 50), kernel)


def sample_noisy_curve(x):
    return x, np.sin(4 * x) + 0.3 * draw_gaussian(len(x), 1)[:, 0]


def time_spline(relu):
    print_heading("The weighted spline")
    rng = np.random.default_rng(0)
    # SciPy requires sorted x, and is accurate only if x is well spaced. Our spline gets the same rows, shuffled.
    for n, lam, target in [(100_000, 1e-3, 5), (1_000, 1e-3, None), (1_000, None, None)]:
        (x, y), permutation = sample_noisy_curve(np.linspace(-1, 1, n)), rng.permutation(n)
        weights = {"constant g": None, "Gaussian g": relu.Gaussian().g}
        fits = (
            partial(relu.WeightedSpline(lam or "cv", g).fit, x[permutation], y[permutation])
            for g in weights.values()
        )
        scipy_time, *times = measure_best_times(partial(make_smoothing_spline, x, y, lam=lam), *fits)
        for name, our_time in zip(weights, times, strict=True):
            workload = f"N = {n:,}, {'given lam' if lam else 'cross-validated'}, {name}"
            report_speedup(workload, "SciPy", our_time, scipy_time, target)

    x, y = sample_noisy_curve(rng.uniform(-1, 1, 1_000_000).round(7))
    fixed_spline, cv_spline = relu.WeightedSpline(1.0).fit(x, y), relu.WeightedSpline()
    calls = {
        "given lam": partial(fixed_spline.fit, x, y),
        "cross-validated": partial(cv_spline.fit, x, y),
        "predictions": partial(fixed_spline.predict, rng.uniform(-1, 1, len(x))),
    }
    sort_time, *times = measure_best_times(partial(np.argsort, x), *calls.values())
    for name, elapsed in zip(calls, times, strict=True):
        report_time_ratio(f"1e6 random and tied points, {name}", "argsort", elapsed, sort_time, None)


def main():
    install_command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-build-isolation",
        PLUGIN_DIRECTORY,
    ]
    subprocess.run(install_command, check=True)
    importlib.invalidate_caches()
    relu = importlib.import_module("ustatx_relu")
    time_kernel(relu.ArcCosine())
    time_spline(relu)
