"""Benchmarks of the built-in RBF kernel against its reimplementation as each kind of plugin."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from baselines import build_distance_factors
from bench_engine import compute_exact_mmd2, draw_two_samples
from harness import measure_best_times, print_heading, report_time_ratio

from ustatx import kernels

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from doc_examples import compile_module, get_code_blocks


class TracedRBF(kernels.RadialKernel):
    def profile(self, t):
        return np.exp(-t / 2)


class CallbackRBF(kernels.RadialKernel):
    def profile(self, t):
        t *= -0.5
        return np.exp(t, out=t)  # the in-place write prevents compilation


def compute_rbf_tile(a, b):
    return np.exp(build_distance_factors(a, -0.5 / 4**2)[0] @ build_distance_factors(b, -0.5 / 4**2)[1].T)


def main():
    print_heading("Plugins: MMD, 10,000 + 10,000, d = 10")
    with tempfile.TemporaryDirectory() as build_directory:
        compiled = compile_module(
            Path(build_directory), "compiled_rbf.pyx", get_code_blocks("docs/c-api.md", "cython")[1]
        )
    plugins = {
        "Cython profile": (compiled.Gaussian(4), 1.25),
        "NumPy profile, a formula": (TracedRBF(4), 2.5),
        "NumPy profile, called on tiles": (CallbackRBF(4), 2.5),
        "NumPy function of two blocks": (compute_rbf_tile, None),
    }
    x, y = draw_two_samples(10_000, 10)
    calls = (
        partial(compute_exact_mmd2, x, y, kernel=kernel)
        for kernel in [kernels.RBF(4), *(plugin for plugin, _ in plugins.values())]
    )
    builtin_time, *times = measure_best_times(*calls)
    for (name, (_, max_ratio)), elapsed in zip(plugins.items(), times, strict=True):
        report_time_ratio(name, "the built-in", elapsed, builtin_time, max_ratio)
