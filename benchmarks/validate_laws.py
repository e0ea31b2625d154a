"""Limit distributions, the Berry-Esseen bound and power, compared with simulation."""

import numpy as np
from simulation import create_jobs, create_spiked_model, print_table

from ustatx.kernels import RBF
from ustatx.models import GaussianMeanShift

DRAW_COUNT = 20_000
CASES = [("ksd", 50, 2000, 2000), ("mmd", 50, None, None), ("mmd", 50, 1000, 1000)]
CASES += [("mmd", 200, 2, 2), ("ksd", 50, 27, 4), ("ksd", 50, 27, 16)]


def create_case(statistic, n, d, gamma, shift=2.0):
    if d is None:
        return "linear MMD, spiked, n = 50", create_spiked_model(), "linear"
    return (
        f"{statistic.upper()}, n = {n}, d = {d}, gamma = {gamma}",
        GaussianMeanShift(d, shift),
        RBF(gamma**0.5),
    )


def simulate_distances(rng, statistic, n, d, gamma):
    name, model, kernel = create_case(statistic, n, d, gamma)
    population, levels = model.population(statistic, kernel=kernel), np.arange(1, 400) / 400
    quantiles = np.quantile(model.simulate(statistic, n, DRAW_COUNT, kernel=kernel, rng=rng), levels)
    distances = [
        abs(population.limit(n, kind).cdf(quantiles) - levels).max()
        for kind in ("gaussian", "gamma", "general")
    ]
    return name, population.regime(n), *distances, population.berry_esseen(n).value


def simulate_power(rng, statistic, n, d, gamma, shift):
    name, model, kernel = create_case(statistic, n, d, gamma, shift)
    null_values = GaussianMeanShift(model.d, 0, model.covariance).simulate(
        statistic, n, DRAW_COUNT // 2, kernel=kernel, rng=rng
    )
    simulated_power = np.mean(
        model.simulate(statistic, n, DRAW_COUNT // 2, kernel=kernel, rng=rng) > np.quantile(null_values, 0.95)
    )
    return name, f"{shift:g}", model.population(statistic, kernel=kernel).power(n), simulated_power


def main():
    header = ["Case, shift 2", "Regime", "gaussian", "gamma", "general", "Berry-Esseen bound"]
    print_table(
        f"Kolmogorov distance to {DRAW_COUNT:,} simulated values",
        header,
        create_jobs(simulate_distances, CASES),
    )
    shifted_cases = [(*case, shift) for case, shift in zip(CASES, [1.2, 10, 2, 0.3, 1, 0.6], strict=True)]
    shifted_cases += [(*case, 2) for case in CASES if case[2] in (2000, 27)]
    print_table(
        "Power at level 0.05",
        ["Case", "Shift", "Predicted", "Simulated"],
        create_jobs(simulate_power, shifted_cases),
    )
