"""Simulated coverage of 95% confidence intervals."""

import itertools

import numpy as np
from simulation import DISTRIBUTIONS, create_jobs, create_spiked_model, print_table

import ustatx as ux
from ustatx.kernels import RBF
from ustatx.models import GaussianMeanShift

RUN_COUNT = 2000
REFERENCE_ROW_COUNT = 30_000  # rows used to estimate a true value that has no closed form


def estimate_from_model(model, statistic, n, kernel, rng):
    other = model.score if statistic == "ksd" else model.sample_target(n, rng=rng)
    return (ux.ksd2 if statistic == "ksd" else ux.mmd2)(model.sample(n, rng=rng), other, kernel=kernel)


def simulate_mean_shift(rng, statistic, n, d, squared_shift):
    model, kernel = (
        (create_spiked_model(), "linear")
        if d is None
        else (GaussianMeanShift(d, squared_shift**0.5), RBF(d**0.5))
    )
    true_value, is_covered = model.population(statistic, kernel=kernel).mean, []
    for _ in range(RUN_COUNT):
        result = estimate_from_model(model, statistic, n, kernel, rng)
        classical_covers = abs(result.value - true_value) <= 1.96 * 2 * result.sigma_cond / n**0.5
        is_covered.append([classical_covers, true_value in result.confidence_interval()])
    name = "linear MMD, spiked" if d is None else f"{statistic.upper()} {n}, {d}, {squared_shift}"
    return name, *np.mean(is_covered, 0)


def format_range(coverages):
    return f"{min(coverages):.3f}-{max(coverages):.3f}"


def simulate_two_samples(rng, n, m):
    coverages, functions = [], [lambda x, y: ux.mmd2(x, y, kernel=RBF(2)), ux.energy]
    for distribution, shift, function in itertools.product(
        ["normal", "t3", "t5", "Poisson"], [0, 0.3, 2], functions
    ):

        def draw_estimate(n, m, distribution=distribution, shift=shift, function=function):
            return function(
                DISTRIBUTIONS[distribution](rng, (n, 2)) + shift, DISTRIBUTIONS[distribution](rng, (m, 2))
            )

        true_value = draw_estimate(2 * REFERENCE_ROW_COUNT, 2 * REFERENCE_ROW_COUNT).value if shift else 0
        coverages.append(
            np.mean([true_value in draw_estimate(n, m).confidence_interval() for _ in range(RUN_COUNT // 2)])
        )
    return f"MMD and energy; normal, t3, t5, Poisson; {n} against {m:,}", format_range(coverages)


def simulate_dependence(rng, name):
    coverages = []
    for d, strength in itertools.product([1, 5, 200], [0, 0.3, 1]):
        kernels = {"kernel_x": RBF(d**0.5), "kernel_y": RBF(d**0.5)} if name == "hsic" else {}

        def draw_estimate(n, d=d, strength=strength, kernels=kernels):
            x, noise = rng.normal(size=(2, n, d))
            return getattr(ux, name)(x, strength * x + noise, **kernels)

        true_value = draw_estimate(REFERENCE_ROW_COUNT).value if strength else 0
        coverages += [
            np.mean([true_value in draw_estimate(n).confidence_interval() for _ in range(RUN_COUNT // 2)])
            for n in (50, 100, 300)
        ]
    return f"{name}; n = 50, 100, 300; d = 1, 5, 200", format_range(coverages)


def compute_gaussian_hsic(d, strength, bandwidth_x, bandwidth_y):
    """Return the HSIC of x and y = strength x + noise. Each coordinate contributes one Gaussian integral."""
    variance_x, variance_y, covariance = (
        1 / bandwidth_x**2,
        (1 + strength**2) / bandwidth_y**2,
        strength / (bandwidth_x * bandwidth_y),
    )
    joint, mixed, independent = (
        (1 + 2 * variance_x) * (1 + 2 * variance_y) - k * covariance * covariance for k in (4, 1, 0)
    )
    return joint ** (-d / 2) - 2 * mixed ** (-d / 2) + independent ** (-d / 2)


def simulate_median_bandwidth(rng, statistic):
    def covers_true_value(d, strength):
        if statistic == "hsic":
            x, noise = rng.normal(size=(2, 100, d))
            result = ux.hsic(x, strength * x + noise)
            true_value = compute_gaussian_hsic(
                d, strength, result.kernel_x.bandwidth, result.kernel_y.bandwidth
            )
        else:
            result = estimate_from_model(model := GaussianMeanShift(d, strength), statistic, 100, "rbf", rng)
            true_value = model.population(statistic, kernel=result.kernel).mean
        return true_value in result.confidence_interval()

    settings = itertools.product([1, 20], [0, 0.3, 1])
    return f"{statistic} at the median bandwidth, n = 100", format_range(
        [np.mean([covers_true_value(*setting) for _ in range(RUN_COUNT // 2)]) for setting in settings]
    )


GROUP_SIZES = {
    "40 of 4 rows": lambda rng: [4] * 40,
    "10 of 6 rows": lambda rng: [6] * 10,
    "5 of 10 rows": lambda rng: [10] * 5,
    "40 of lognormal sizes": lambda rng: np.ceil(rng.lognormal(1, 1.2, 40)).astype(int),
    "39 of 4 rows, and one of 60": lambda rng: [4] * 39 + [60],
}


def simulate_groups(rng, design):
    def covers_true_value(d, strength, correlation):
        group_sizes, kernel = GROUP_SIZES[design](rng), RBF(d**0.5)
        groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
        x, y = correlation**0.5 * rng.normal(size=(2, len(group_sizes), d))[:, groups]
        x, y = [x, y] + (1 - correlation) ** 0.5 * rng.normal(size=(2, *x.shape))
        mmd_interval = ux.mmd2(x + strength / d**0.5, y, kernel=kernel).confidence_interval(
            groups=(groups, groups)
        )
        hsic_interval = ux.hsic(x, strength * x + y, kernel_x=kernel, kernel_y=kernel).confidence_interval(
            groups=groups
        )
        return (
            GaussianMeanShift(d, strength).population("mmd", kernel=kernel).mean in mmd_interval,
            compute_gaussian_hsic(d, strength, d**0.5, d**0.5) in hsic_interval,
        )

    settings = itertools.product([2, 130], [0, 0.5, 1.5], [0.1, 0.8])
    coverages = [
        np.mean([covers_true_value(*setting) for _ in range(RUN_COUNT // 4)], 0) for setting in settings
    ]
    return design, *map(format_range, np.transpose(coverages))


def main():
    cases = [("mmd", 100, 1, 0), ("mmd", 100, 1, 0.12), ("mmd", 100, 2, 4), ("mmd", 50, 1000, 4)]
    cases += [("ksd", 100, 2, 0.05), ("ksd", 50, 2000, 4), ("mmd", 50, None, None)]
    header = ["Statistic, n, d, squared shift", "Classical", "ustatx"]
    print_table(
        f"Coverage under a Gaussian mean shift, {RUN_COUNT:,} runs",
        header,
        create_jobs(simulate_mean_shift, cases),
    )
    print_table(
        f"Coverage from no signal to a strong one, {RUN_COUNT // 2:,} runs each",
        ["Settings", "Least and greatest coverage"],
        create_jobs(simulate_two_samples, [(100, 100), (10, 10), (20, 20), (20, 1000)])
        + create_jobs(simulate_dependence, [("hsic",), ("dcov2",), ("dcor2",)])
        + create_jobs(simulate_median_bandwidth, [("mmd",), ("hsic",), ("ksd",)]),
    )
    designs = create_jobs(simulate_groups, [(design,) for design in GROUP_SIZES])
    print_table(f"Coverage on groups, {RUN_COUNT // 4} runs each", ["Groups", "MMD", "HSIC"], designs)
