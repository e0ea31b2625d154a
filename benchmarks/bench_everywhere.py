"""Benchmarks of every public function against plain NumPy at nine sizes, and a search for scaling discontinuities."""

import itertools
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import plain
from harness import (
    draw_gaussian,
    format_duration,
    import_peer,
    measure_best_times,
    measure_quick_time,
    print_heading,
    report_time_ratio,
)
from scipy import stats

import ustatx as ux
from ustatx import bounds, cantor, kernels, limits, models, scores, statistics, tails

SIZES = list(itertools.product((50, 2000, 50_000), (1, 30, 3000)))
VALIDATION_SECONDS = 1e-4  # allowed in each call for input validation
# At the largest size a pass over all pairs takes a minute, so only the cases that match are timed there.
LARGEST_SIZE_PATTERN = re.compile("mmd2, RBF|linear|variance|scores.Gaussian$|psi_norm")
NAME_PATTERN = re.compile(os.environ.get("MATCHING", ""))


class Dataset:
    """`z` and `other` have n rows each. `x` and `y` are two samples that split the n rows."""

    def __init__(self, n, d):
        self.n, self.d, self.bandwidth = n, d, d**0.5
        self.z, self.rbf = draw_gaussian(n, d), kernels.RBF(d**0.5)
        self.x, self.y = self.z[: n // 2], self.z[n // 2 :] + 0.1
        self.score, self.other = -self.z, self.z / 9 + draw_gaussian(n, d, 1)

    @cached_property
    def covariance(self):
        return np.cov(self.z.T)

    @cached_property
    def gram(self):
        return plain.compute_rbf(self.z, self.z)

    def compute_mmd2(self, **options):
        return ux.mmd2(self.x, self.y, kernel=self.rbf, **options)

    def run_mmd_test(self, **options):
        return ux.mmd_test(self.x, self.y, **{"kernel": self.rbf, "rng": 0, **options})


class Case(NamedTuple):
    """`ours` and `numpy` take a Dataset, and return the result or, if they need untimed setup, a callable to time."""

    ours: Callable
    numpy: Callable
    is_applicable: Callable = lambda data: True
    check_result: bool = True  # whether to assert that both implementations give the same value
    is_quadratic: bool = True  # if true, NumPy's time at 50,000 rows is extrapolated from 2,000 rows


class Cauchy(kernels.RadialKernel):
    def profile(self, t):
        return 1 / (1 + t)


class UntraceableCauchy(kernels.RadialKernel):
    def profile(self, t):
        # The core cannot compile np.maximum, so it calls this profile on each tile.
        return 1 / (1 + np.maximum(t, 0))


class TanhDot(statistics.Statistic):
    def summand(self, a, b):
        return np.tanh(a @ b.T)


def create_kernel_case(create_kernel, numpy_kernel, is_applicable=lambda data: True):
    def prepare_ours(data):
        return partial(ux.mmd2, data.x, data.y, kernel=create_kernel(data.bandwidth))

    return Case(prepare_ours, lambda data: plain.compute_mmd2(data.x, data.y, numpy_kernel), is_applicable)


def create_input_case(convert, check_result=True):
    def prepare_ours(data):
        return partial(ux.mmd2, convert(data.x), convert(data.y), kernel=data.rbf)

    def prepare_numpy(data):
        x, y = convert(data.x), convert(data.y)
        return lambda: plain.compute_mmd2(np.asarray(x, float), np.asarray(y, float))

    return Case(prepare_ours, prepare_numpy, check_result=check_result)


def copy_to_memmap(array):
    mapped = np.memmap(tempfile.TemporaryFile(), array.dtype, "w+", shape=array.shape)  # noqa: SIM115
    mapped[:] = array
    return mapped


def create_method_case(method, numpy, is_applicable=lambda data: True):
    return Case(
        lambda data: method(data.compute_mmd2()),
        lambda data: numpy(data.x, data.y),
        is_applicable,
        check_result=False,
    )


def create_unchecked_case(ours, numpy, is_applicable=lambda data: True):
    return Case(ours, numpy, is_applicable, check_result=False)


def create_subquadratic_case(ours, numpy, is_applicable=lambda data: True, check_result=True):
    return Case(ours, numpy, is_applicable, check_result, is_quadratic=False)


def is_small(data):
    return data.n <= 2000


def has_one_column(data):
    return data.d == 1


def create_cases():
    pandas, polars = import_peer("pandas", "pandas"), import_peer("polars", "polars")
    get_rbf_options, create_imq = (
        lambda data: {"kernel_x": data.rbf, "kernel_y": data.rbf},
        lambda data: kernels.IMQ(data.bandwidth),
    )
    return {
        "mmd2, RBF": Case(Dataset.compute_mmd2, lambda data: plain.compute_mmd2(data.x, data.y)),
        "median bandwidth": create_unchecked_case(
            lambda data: ux.mmd2(data.x, data.y), lambda data: plain.compute_median_mmd2(data.x, data.y)
        ),
        "IMQ": create_kernel_case(kernels.IMQ, plain.compute_imq),
        "Laplacian": create_kernel_case(lambda b: kernels.Laplacian(b * b), plain.compute_laplacian),
        "Matern 3/2": create_kernel_case(kernels.Matern, partial(plain.compute_matern, 1.5)),
        "Matern 1.2": create_kernel_case(
            partial(kernels.Matern, nu=1.2), partial(plain.compute_matern, 1.2), is_small
        ),
        "rational quadratic": create_kernel_case(
            lambda b: kernels.RationalQuadratic(b / 2**0.5), plain.compute_cauchy
        ),
        "polynomial": create_kernel_case(
            lambda b: "polynomial", lambda a, b: np.square(t := a @ b.T / a.shape[1] + 1) * t
        ),
        "linear, against the means": create_subquadratic_case(
            lambda data: ux.mmd2(data.x, data.y, kernel="linear"),
            lambda data: plain.compute_linear_mmd2(data.x, data.y),
        ),
        "sum of kernels": create_kernel_case(
            lambda b: kernels.RBF(b) + kernels.IMQ(b),
            lambda a, b: plain.compute_rbf(a, b) + plain.compute_imq(a, b),
        ),
        "product of kernels": create_kernel_case(
            lambda b: kernels.RBF(b) * kernels.IMQ(b),
            lambda a, b: plain.compute_rbf(a, b) * plain.compute_imq(a, b),
        ),
        "precomputed": Case(
            lambda data: ux.mmd2(data.gram[: data.n // 2], data.gram[data.n // 2 :], kernel="precomputed"),
            lambda data: plain.combine_mmd_blocks(
                data.gram[: (half := data.n // 2), :half], data.gram[half:, half:], data.gram[:half, half:]
            ),
            lambda data: is_small(data) and data.d == 30,
        ),
        "plugin formula": create_kernel_case(Cauchy, plain.compute_cauchy),
        "plugin profile": create_kernel_case(UntraceableCauchy, plain.compute_cauchy),
        "plugin function": create_kernel_case(lambda b: plain.compute_rbf, plain.compute_rbf),
        "plugin statistic": Case(
            lambda data: ux.estimate(TanhDot(), data.z),
            lambda data: plain.average_off_diagonal(np.tanh(data.z @ data.z.T)),
        ),
        "kernel matrix": Case(
            lambda data: data.rbf(data.x, data.y), lambda data: plain.compute_rbf(data.x, data.y), is_small
        ),
        "float32": create_input_case(np.float32),
        "integers": create_input_case(lambda a: a.round().astype(np.int16)),
        "Fortran order": create_input_case(np.asfortranarray),
        "strided": create_input_case(lambda a: np.repeat(a, 2, axis=1)[::-1, ::2]),
        "memory map": create_input_case(copy_to_memmap),
        "lists": create_input_case(np.ndarray.tolist),
        "pandas": create_input_case(pandas.DataFrame),
        "Polars": create_input_case(partial(polars.DataFrame, orient="row")),
        "unequal sizes, 1 to 9": Case(
            lambda data: ux.mmd2(data.z[: data.n // 10], data.z[data.n // 10 :], kernel=data.rbf),
            lambda data: plain.compute_mmd2(data.z[: data.n // 10], data.z[data.n // 10 :]),
        ),
        "biased": Case(
            lambda data: data.compute_mmd2(estimator="biased"),
            lambda data: (
                plain.compute_rbf(data.x, data.x).mean()
                + plain.compute_rbf(data.y, data.y).mean()
                - 2 * plain.compute_rbf(data.x, data.y).mean()
            ),
        ),
        "paired": Case(
            lambda data: data.compute_mmd2(estimator="paired"),
            lambda data: plain.compute_paired_mmd2(data.x, data.y),
        ),
        "single precision": create_unchecked_case(
            lambda data: data.compute_mmd2(precision="single"),
            lambda data: plain.compute_mmd2(np.float32(data.x), np.float32(data.y)),
        ),
        "standardized": Case(
            lambda data: data.compute_mmd2(standardize=True),
            lambda data: plain.compute_mmd2(
                data.x / (scale := np.vstack([data.x, data.y]).std(0, ddof=1)), data.y / scale
            ),
        ),
        "incomplete, a quarter of the pairs": create_unchecked_case(
            lambda data: data.compute_mmd2(algorithm="incomplete", max_pairs=data.n**2 // 8, rng=0),
            lambda data: [
                plain.compute_mmd2(data.x[indices], data.y[indices])
                for indices in np.array_split(np.random.default_rng(0).permutation(data.n // 2), 4)
            ],
        ),
        "energy": Case(
            lambda data: ux.energy(data.x, data.y),
            lambda data: -plain.compute_mmd2(data.x, data.y, plain.compute_distances),
        ),
        "energy, exponent 0.7": Case(
            lambda data: ux.energy(data.x, data.y, exponent=0.7),
            lambda data: (
                -plain.compute_mmd2(
                    data.x, data.y, lambda a, b: plain.compute_squared_distances(a, b) ** 0.35
                )
            ),
        ),
        "ksd2": Case(
            lambda data: partial(ux.ksd2, data.z, data.score, kernel=create_imq(data)),
            lambda data: plain.average_off_diagonal(plain.compute_stein_kernel(data.z, data.score)),
        ),
        "hsic": Case(
            lambda data: ux.hsic(data.z, data.other, **get_rbf_options(data)),
            lambda data: plain.compute_hsic(data.z, data.other),
        ),
        "dcov2": Case(
            lambda data: ux.dcov2(data.z, data.other),
            lambda data: plain.compute_hsic(data.z, data.other, plain.compute_distances),
        ),
        "dcor2": Case(
            lambda data: ux.dcor2(data.z, data.other), lambda data: plain.compute_dcor2(data.z, data.other)
        ),
        "variance, against numpy.var": create_subquadratic_case(
            lambda data: ux.estimate("variance", data.z), lambda data: data.z.var(0, ddof=1).sum()
        ),
        "Gini": Case(
            lambda data: ux.estimate("gini", data.z),
            lambda data: plain.average_off_diagonal(plain.compute_distances(data.z, data.z)),
        ),
        "Kendall, against SciPy": create_subquadratic_case(
            lambda data: ux.estimate("kendall", data.z, data.other),
            lambda data: stats.kendalltau(data.z[:, 0], data.other[:, 0]).statistic,
            has_one_column,
        ),
        "standard_error": create_method_case(
            lambda result: result.standard_error, plain.compute_standard_error
        ),
        "contributions": create_method_case(lambda result: result.contributions(), plain.decompose_mmd2),
        "berry_esseen": create_method_case(
            lambda result: result.berry_esseen(), plain.compute_standard_error
        ),
        "confidence_interval": create_method_case(
            lambda result: result.confidence_interval(), plain.compute_interval
        ),
        "limit": create_method_case(lambda result: result.limit(), plain.compute_limit),
        "resample": create_method_case(lambda result: result.resample(rng=0), plain.resample_mmd2, is_small),
        "population.power": create_method_case(
            lambda result: result.population.power(100), plain.simulate_power, is_small
        ),
        "power_curve, 3 bandwidths": create_unchecked_case(
            lambda data: ux.power_curve(
                "mmd", data.x, data.y, n=100, bandwidths=data.bandwidth * np.array([0.5, 1, 2])
            ),
            lambda data: [plain.simulate_power(data.x * factor, data.y * factor) for factor in (2, 1, 0.5)],
            is_small,
        ),
        "summary": create_method_case(
            lambda result: result.summary(),
            lambda x, y: (plain.compute_interval(x, y), plain.compute_standard_error(x, y)),
        ),
        "margin_test": create_method_case(
            lambda result: ux.margin_test(result, 0.01), plain.compute_interval
        ),
        "witness": Case(
            lambda data: partial(data.compute_mmd2().witness, data.other),
            lambda data: (
                plain.compute_rbf(data.other, data.x).mean(1) - plain.compute_rbf(data.other, data.y).mean(1)
            ),
        ),
        "compare_mmd": create_unchecked_case(
            lambda data: ux.compare_mmd(data.x, data.y, data.other[: data.n // 2], kernel=data.rbf),
            lambda data: (
                plain.compute_interval(data.x, data.y),
                plain.compute_interval(data.x, data.other[: data.n // 2]),
            ),
            is_small,
        ),
        "mmd_test": create_unchecked_case(
            Dataset.run_mmd_test, lambda data: plain.compute_pvalue(plain.resample_labels(data.x, data.y))
        ),
        "spectral": create_unchecked_case(
            lambda data: data.run_mmd_test(method="spectral"),
            lambda data: plain.run_spectral_test(data.x, data.y),
        ),
        "moments": create_unchecked_case(
            lambda data: data.run_mmd_test(method="moments"),
            lambda data: plain.run_moments_test(data.x, data.y),
        ),
        "blocks of 2": create_unchecked_case(
            lambda data: data.run_mmd_test(block_length=2),
            lambda data: plain.resample_labels(data.x, data.y, block_length=2),
            is_small,
        ),
        "ten bandwidths": create_unchecked_case(
            lambda data: data.run_mmd_test(kernel=kernels.bandwidth_grid(data.rbf)),
            lambda data: plain.run_aggregated_test(data.x, data.y),
            is_small,
        ),
        "by column": create_unchecked_case(
            lambda data: data.run_mmd_test(by_column=True),
            lambda data: plain.run_column_tests(data.x, data.y),
            lambda data: data.n * data.d <= 60_000,
        ),
        "energy_test": create_unchecked_case(
            lambda data: ux.energy_test(data.x, data.y, rng=0),
            lambda data: plain.resample_labels(data.x, data.y, plain.compute_distances),
        ),
        "ksd_test": create_unchecked_case(
            lambda data: ux.ksd_test(data.z, data.score, kernel=create_imq(data), rng=0),
            lambda data: plain.run_chain_ksd_test(data.z, data.score),
            is_small,
        ),
        "hsic_test, 99 orders": create_unchecked_case(
            lambda data: ux.hsic_test(data.z, data.other, n_resamples=99, rng=0, **get_rbf_options(data)),
            lambda data: plain.run_independence_test(data.z, data.other, plain.compute_rbf, 99),
            is_small,
        ),
        "dcov_test, 99 orders": create_unchecked_case(
            lambda data: ux.dcov_test(data.z, data.other, n_resamples=99, rng=0),
            lambda data: plain.run_independence_test(data.z, data.other, plain.compute_distances, 99),
            lambda data: is_small(data) or data.d == 1,
        ),
        "scores.Gaussian": create_subquadratic_case(
            lambda data: partial(scores.Gaussian(1, 2), data.z), lambda data: (1 - data.z) / 2
        ),
        "scores.GaussianMixture": create_subquadratic_case(
            lambda data: partial(scores.GaussianMixture(data.z[:3]), data.z),
            lambda data: plain.compute_mixture_score(data.z, data.z[:3]),
        ),
        "model.sample": create_subquadratic_case(
            lambda data: partial(models.GaussianMeanShift(data.d, 1).sample, data.n, rng=0),
            lambda data: np.random.default_rng(0).standard_normal((data.n, data.d)) + np.eye(1, data.d),
        ),
        "cantor features": create_subquadratic_case(
            lambda data: partial(cantor.RBFExpansion(1, data.d, 20).features, data.z),
            lambda data: plain.compute_features(data.z, np.arange(21)[:, None]),
            has_one_column,
        ),
        "tails.psi_norm": create_subquadratic_case(
            lambda data: tails.psi_norm(data.z, 1), lambda data: plain.compute_psi_norm(data.z)
        ),
        "tails.gbo_norm": create_subquadratic_case(
            lambda data: tails.gbo_norm(data.z, 0.7, 1),
            lambda data: plain.compute_gbo_norm(data.z),
            has_one_column,
        ),
        "tails.tail_order": create_subquadratic_case(
            lambda data: tails.tail_order(data.z),
            lambda data: plain.estimate_tail_order(data.z[:, 0]),
            has_one_column,
        ),
        "tails.simultaneous_ci": create_subquadratic_case(
            lambda data: tails.simultaneous_ci(data.z, rng=0),
            lambda data: plain.bootstrap_max_error(data.z),
            check_result=False,
        ),
        "tails.lasso_penalty": create_subquadratic_case(
            lambda data: tails.lasso_penalty(data.z, data.other[:, 0], rng=0),
            lambda data: plain.bootstrap_max_error(data.z * data.other[:, :1]),
            check_result=False,
        ),
        "tails.fit_lasso": create_subquadratic_case(
            lambda data: tails.fit_lasso(data.z, data.other[:, 0], rng=0),
            lambda data: plain.fit_lasso(data.z, data.other[:, 0]),
            check_result=False,
        ),
        "tails.sparse_opnorm": create_subquadratic_case(
            lambda data: partial(tails.sparse_opnorm, data.covariance, 3),
            lambda data: partial(plain.compute_sparse_opnorm, data.covariance, 3),
            lambda data: data.d == 30,
        ),
        "tails.threshold_cov": create_subquadratic_case(
            lambda data: tails.threshold_cov(data.z, rng=0),
            lambda data: plain.threshold_covariance(data.z),
            lambda data: data.d == 30,
            check_result=False,
        ),
    }


def measure_implementation(implementation, data):
    start, result = time.perf_counter(), implementation(data)
    if not callable(result) and (elapsed := time.perf_counter() - start) > 0.25:
        return elapsed, result
    return measure_quick_time(result if callable(result) else partial(implementation, data))


def print_speedup_grid():
    selected_cases = {name: case for name, case in create_cases().items() if NAME_PATTERN.search(name)}
    our_times, numpy_times = {}, {}
    rounds = [*SIZES, *SIZES[:6], *SIZES[:3]]  # short calls are noisy, so they get more rounds
    for data in itertools.starmap(Dataset, rounds):
        # Time all of our cases before NumPy's, because BLAS threads keep spinning after NumPy has used them.
        applicable_cases = {name: case for name, case in selected_cases.items() if case.is_applicable(data)}
        if (data.n, data.d) == SIZES[-1]:
            applicable_cases = {
                name: case for name, case in applicable_cases.items() if LARGEST_SIZE_PATTERN.search(name)
            }
        time.sleep(0.2)
        measurements = {
            name: measure_implementation(case.ours, data) for name, case in applicable_cases.items()
        }
        for name, case in applicable_cases.items():
            key, (elapsed, result) = (name, data.n, data.d), measurements[name]
            our_times[key] = min(elapsed, our_times.get(key, math.inf))
            if case.is_quadratic and not is_small(data):
                numpy_times[key] = numpy_times[name, 2000, data.d] * (data.n / 2000) ** 2
                continue
            elapsed, expected = measure_implementation(case.numpy, data)
            numpy_times[key] = min(elapsed, numpy_times.get(key, math.inf))
            if case.check_result:
                np.testing.assert_allclose(
                    getattr(result, "value", result), expected, 1e-5, 1e-6, err_msg=name
                )
    print(
        f"\n### Everywhere\n\n| Job | {' | '.join(f'{n:,} x {d:,}' for n, d in SIZES)} |\n|---|{'--:|' * len(SIZES)}"
    )
    for name in selected_cases:
        keys = [(name, *size) for size in SIZES]
        ratios = [
            (numpy_times[key] + VALIDATION_SECONDS) / our_times[key] if key in our_times else None
            for key in keys
        ]
        cells = [
            "" if ratio is None else f"{ratio:,.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}"
            for ratio in ratios
        ]
        if os.environ.get("TIMES"):
            cells = [
                cell and f"{cell} ({format_duration(our_times[key])})"
                for cell, key in zip(cells, keys, strict=True)
            ]
        print(f"| {name} | {' | '.join(cells)} |")


def print_scaling_discontinuities():
    """A workload with 20% more rows should take at most 1.44 times as long, and never much less time."""
    print("\n| Job | Steps of 20% in | Steepest rise | Steepest fall |\n|---|---|--:|--:|")
    row_counts, column_counts = (
        np.unique(np.round(1.2 ** np.arange(*exponent_range)).astype(int))
        for exponent_range in [(20, 48), (0, 44)]
    )
    size_sequences = {
        "n, to 5,000, at d = 1": [(n, 1) for n in row_counts],
        "n, at d = 30": [(n, 30) for n in row_counts],
        "d, to 2,500, at n = 1,000": [(1000, d) for d in column_counts],
    }
    case_names = [
        "mmd2, RBF",
        "median bandwidth",
        "energy",
        "ksd2",
        "hsic",
        "confidence_interval",
        "limit",
        "mmd_test",
        "dcov_test, 99 orders",
    ]
    for name, (label, sizes) in itertools.product(
        filter(NAME_PATTERN.search, case_names), size_sequences.items()
    ):
        times = np.array(
            [measure_implementation(create_cases()[name].ours, Dataset(*map(int, size)))[0] for size in sizes]
        )
        time_ratios = times[1:] / times[:-1]
        rise, fall = (
            f"{time_ratios[k]:.2f} at {sizes[k + 1][label[0] == 'd']:,}"
            for k in (time_ratios.argmax(), time_ratios.argmin())
        )
        print(f"| {name} | {label} | {rise} | {fall} |", flush=True)


def print_data_free_times():
    model, kernel = models.GaussianMeanShift(100, 0.5), kernels.RBF(10)
    population = model.population("mmd", kernel=kernel)
    distribution = limits.GeneralizedChi2(1 / np.arange(1, 101) ** 2)
    calls = {
        "model.population": lambda: model.population("mmd", kernel=kernel),
        "limit": lambda: population.limit(100),
        "power": lambda: population.power(100),
        "sample_size": population.sample_size,
        "berry_esseen": lambda: bounds.berry_esseen(population, 100),
        "concentration": lambda: bounds.concentration(population, 100, 0.1),
        "general_rate": lambda: bounds.general_rate(population, 100),
        "sf": lambda: distribution.sf(9),
        "isf": lambda: distribution.isf(0.05),
        "cantor.unpair": lambda: cantor.unpair(10**9, 5),
        "mean_radius": lambda: tails.mean_radius(1000, 1, 2),
        "psi_norm_exact": lambda: tails.psi_norm_exact("normal", 1, 1),
    }
    print(f"\n| {' | '.join(calls)} |\n|{'--:|' * len(calls)}")
    print(f"| {' | '.join(format_duration(measure_quick_time(call, 0.3)[0]) for call in calls.values())} |")


def main():
    print_speedup_grid()
    if not os.environ.get("TIMES"):
        print_scaling_discontinuities()
        print_data_free_times()
    print_heading("Import")
    # The cache gives both packages compiled bytecode, as they have once installed.
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache_directory, "PYTHONDONTWRITEBYTECODE": ""}
        commands = ([sys.executable, "-c", f"import {name}"] for name in ("ustatx", "scipy.linalg"))
        times = measure_best_times(
            *(partial(subprocess.run, command, check=True, env=environment) for command in commands)
        )
    report_time_ratio("import ustatx", "import scipy.linalg", *times, 1.5)
