"""Timing, memory measurement, peer libraries and reporting. Every time is compared with a baseline in the same run."""

import functools
import importlib
import itertools
import math
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import ustatx as ux

CORE_COUNT = ux.show_config(as_dict=True)["workers"]
skip_reasons = {}


def draw_gaussian(n, d, seed=0, shift=0.0):
    return np.random.default_rng(seed).normal(shift, size=(n, d))


def measure_best_times(*functions, seconds=2.0, pause=0.15):
    """Return each function's minimum time. Rounds are interleaved, so that clock speed drift affects all equally."""
    best_times = [math.inf] * len(functions)
    for round_index in range(3):
        for index, function in enumerate(functions):
            # Run at least two rounds, because the first call may compile.
            if round_index == 2 and best_times[index] > 2 * seconds:
                continue
            time.sleep(pause)  # lets the previous function's BLAS threads stop spinning
            deadline = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < deadline:
                function()
                best_times[index] = min(best_times[index], time.perf_counter() - start)
    return best_times


def measure_quick_time(function, seconds=0.08):
    """Return the minimum time and the result. `measure_best_times` is too slow for tables with hundreds of cells."""
    best_time, deadline = math.inf, time.perf_counter() + seconds
    for call_count in itertools.count(1):
        start = time.perf_counter()
        result = function()
        best_time = min(best_time, time.perf_counter() - start)
        if time.perf_counter() > deadline and (call_count >= 3 or best_time > 0.25):
            return best_time, result


def measure_against_dgemm(flops, function):
    """Return the time of `flops` operations at the best DGEMM rate over several sizes, and the time of `function`."""
    sizes = (1000, 2000, 4000)
    products = [
        functools.partial(np.matmul, a, a.copy(), out=np.empty_like(a))
        for a in map(draw_gaussian, sizes, sizes)
    ]
    *times, our_time = measure_best_times(*products, function)
    return flops * min(elapsed / (2 * size**3) for size, elapsed in zip(sizes, times, strict=True)), our_time


@functools.cache
def import_peer(module_name, *requirements):
    """Import a peer library, installing `requirements` if necessary. On failure, record the reason and return None."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *requirements], check=False)
        importlib.invalidate_caches()
    try:
        return importlib.import_module(module_name)
    except Exception as error:
        skip_reasons[module_name] = repr(error)
        return None


def _read_status_megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _measure_peak_growth(make_inputs, function):
    inputs = make_inputs()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident set size
    initial_megabytes = _read_status_megabytes("VmRSS")
    function(*inputs)
    return _read_status_megabytes("VmHWM") - initial_megabytes


def measure_peak_megabytes(make_inputs, function):
    """Return how far a new process's peak resident memory exceeds that of its inputs. Requires Linux."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_peak_growth, make_inputs, function).result()


def print_heading(title):
    print(
        f"\n### {title}\n\n| Workload | Against | Ours | Theirs | Result | Target |\n|---|---|--:|--:|--:|--:|"
    )


def format_duration(seconds):
    return (
        f"{seconds:,.1f} s"
        if seconds >= 10
        else f"{1e3 * seconds:,.{max(0, 2 - int(math.log10(1e3 * seconds)))}f} ms"
    )


def print_row(workload, baseline, ours, theirs, result, target, is_target_met):
    print(
        f"| {workload} | {baseline} | {ours} | {theirs} | {result} | {target}{'' if is_target_met else ' MISSED'} |",
        flush=True,
    )


def report_speedup(workload, baseline, our_time, baseline_time, target=None):
    ratio = baseline_time / our_time
    target_text = f"{target:,}x" if target else ""
    result = f"{ratio:,.{2 if ratio < 10 else 0}f}x"
    print_row(
        workload,
        baseline,
        format_duration(our_time),
        format_duration(baseline_time),
        result,
        target_text,
        ratio >= (target or 0),
    )


def report_time_ratio(workload, baseline, our_time, baseline_time, max_ratio):
    ratio = our_time / baseline_time
    print_row(
        workload,
        baseline,
        format_duration(our_time),
        format_duration(baseline_time),
        f"{ratio:.2f} of it",
        f"{max_ratio} of it" if max_ratio else "",
        ratio <= (max_ratio or math.inf),
    )


def report_dgemm_efficiency(workload, flops, function, target):
    dgemm_time, our_time = measure_against_dgemm(flops, function)
    print_row(
        workload,
        "DGEMM",
        format_duration(our_time),
        format_duration(dgemm_time),
        f"{dgemm_time / our_time:.0%}",
        f"{target:.0%}",
        dgemm_time / our_time >= target,
    )


def report_peak_memory(workload, make_inputs, function, max_megabytes):
    if sys.platform != "linux":
        skip_reasons[workload] = "peak memory is read from /proc"
        return
    peak_megabytes = measure_peak_megabytes(make_inputs, function)
    print_row(
        workload,
        "memory beyond the inputs",
        f"{peak_megabytes:.0f} MB",
        "",
        "",
        f"{max_megabytes} MB",
        peak_megabytes < max_megabytes,
    )


def compare_with_baselines(workload, our_function, baselines):
    """Time `our_function` against `baselines`, which maps a name to (function, target speedup, expected value).

    The function is None if its library is not installed. The expected value is omitted for a baseline that is
    random or that follows a different convention.
    """
    installed = {name: baseline for name, baseline in baselines.items() if baseline[0]}
    our_time, *times = measure_best_times(our_function, *(function for function, *_ in installed.values()))
    for (name, (function, target, *expected)), baseline_time in zip(installed.items(), times, strict=True):
        if expected:
            np.testing.assert_allclose(function(), float(expected[0]), rtol=1e-5, err_msg=name)
        report_speedup(workload, name, our_time, baseline_time, target)
