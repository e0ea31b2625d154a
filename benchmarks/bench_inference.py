"""Benchmarks of confidence intervals, limit distributions and the generalized chi-square distribution."""

from functools import partial

import numpy as np
from bench_engine import compute_exact_mmd2, draw_two_samples
from harness import (
    compare_with_baselines,
    import_peer,
    measure_best_times,
    print_heading,
    report_peak_memory,
    report_time_ratio,
)

from ustatx.limits import GeneralizedChi2


def compute_interval_and_limit(x, y):
    result = compute_exact_mmd2(x, y)
    return result.confidence_interval(), result.limit()


def main():
    print_heading("Intervals and limit laws")
    compute_value = partial(compute_exact_mmd2, *draw_two_samples(10_000, 10))
    value_time, interval_time, limit_time = measure_best_times(
        compute_value, lambda: compute_value().confidence_interval(), lambda: compute_value().limit()
    )
    report_time_ratio(
        "Value and interval, 10,000 + 10,000, d = 10", "the bare value", interval_time, value_time, 6
    )
    report_time_ratio(
        "Value and limit(), 10,000 + 10,000, d = 10", "the bare value", limit_time, value_time, 15
    )
    report_peak_memory(
        "Interval and limit(), 50,000 + 50,000",
        partial(draw_two_samples, 50_000, 10),
        compute_interval_and_limit,
        200,
    )

    fastlmm = import_peer("fastlmmclib.quadform", "fastlmmclib")
    k = np.arange(1.0, 101)
    # A flat spectrum gives a nearly normal distribution, which is fastlmmclib's easy case. Kernel spectra decay.
    for label, weights, target in [
        ("1/k^2", k**-2, 5),
        ("2^-k", 2**-k, 5),
        ("1/k", 1 / k, None),
        ("k", k, None),
    ]:
        distribution = GeneralizedChi2(weights)
        x = float(distribution.isf(1e-8))
        baseline = fastlmm and partial(fastlmm.qf, x, weights)
        compare_with_baselines(
            f"sf at 1e-8, 100 weights {label}",
            partial(distribution.sf, x),
            {"fastlmmclib": (baseline, target)},
        )
