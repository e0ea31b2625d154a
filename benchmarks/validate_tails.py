"""Simulated tightness of the certified radii, and coverage of the bootstrap."""

import math

import numpy as np
from simulation import create_jobs, print_table

import ustatx as ux
from ustatx import tails

RUN_COUNT, RESAMPLE_COUNT = 2000, 500
DISTRIBUTIONS = {  # (sampler, alpha, norm K, variance of X, variance of X^2)
    "Gaussian": (lambda rng, shape: rng.normal(size=shape), 2, math.sqrt(8 / 3), 1, 2),
    "Laplace": (lambda rng, shape: rng.laplace(size=shape), 1, 2, 2, 20),
    "Weibull(0.5)": (
        lambda rng, shape: rng.choice([-1, 1], shape) * rng.exponential(size=shape) ** 2,
        0.5,
        4,
        24,
        None,
    ),
    "exponential": (lambda rng, shape: rng.exponential(size=shape) - 1,),
}


def simulate_mean_radius(rng, name, level):
    draw_sample, alpha, norm, variance, _ = DISTRIBUTIONS[name]
    true_quantile = np.quantile(
        abs(np.concatenate([draw_sample(rng, (2000, 1000)).mean(1) for _ in range(100)])), level
    )
    certified_radius = tails.mean_radius(1000, alpha, norm, var=variance, mu=0, confidence_level=level)
    paper_radius = tails.mean_radius(1000, alpha, norm, confidence_level=level, method="paper")
    return (
        f"Mean, {name}, n = 1,000, level {level}",
        f"{certified_radius.value / true_quantile:.2f}",
        f"{paper_radius.value / true_quantile:,.0f}",
    )


def simulate_moment_radius(rng, name):
    if name == "variance":
        true_quantile = np.quantile(abs(rng.chisquare(999, 10**6) / 999 - 1), 0.95)
        return (
            "Variance as a U-statistic, Gaussian, n = 1,000",
            f"{tails.mean_radius(1000, 1, 8 / 3, var=2, mu=1, degree=2).value / true_quantile:.2f}",
            "",
        )
    draw_sample, alpha, norm, variance, square_variance = DISTRIBUTIONS[name]
    errors = [
        abs(np.cov(draw_sample(rng, (20, 200)), bias=True) - variance * np.eye(20)).max()
        for _ in range(4 * RUN_COUNT)
    ]
    radius = tails.cov_radius(200, 20, alpha, norm, var_prod=square_variance, s2=variance)
    return f"Covariance, {name}, n = 200, p = 20", f"{radius.value / np.quantile(errors, 0.95):.2f}", ""


def covers_true_value(intervals, true_value=0):
    return ((intervals.low <= true_value) & (true_value <= intervals.high)).all()


def simulate_means(rng, name, studentize=False):
    results = (
        tails.simultaneous_ci(
            DISTRIBUTIONS[name][0](rng, (200, 100)),
            n_resamples=RESAMPLE_COUNT,
            studentize=studentize,
            rng=rng,
        )
        for _ in range(RUN_COUNT)
    )
    return f"100 means, {name}{', studentized' * studentize}", np.mean(
        [covers_true_value(intervals) for intervals in results]
    )


def simulate_gini(rng, use_estimates):
    def compute_intervals(x):
        if use_estimates:
            return tails.simultaneous_ci(
                [ux.estimate("gini", column) for column in x.T], n_resamples=RESAMPLE_COUNT, rng=rng
            )
        row_means = abs(x[:, None] - x).sum(1) / 199
        return tails.simultaneous_ci(2 * row_means, row_means.mean(0), n_resamples=RESAMPLE_COUNT, rng=rng)

    name = f"20 Gini mean differences, Laplace, from {'estimates' if use_estimates else 'scores'}"
    return name, np.mean(
        [
            covers_true_value(compute_intervals(rng.laplace(size=(200, 20))), 1.5)
            for _ in range(RUN_COUNT // 2)
        ]
    )


def simulate_energy_distances(rng):
    def compute_intervals(x, y):
        return tails.simultaneous_ci(
            [ux.energy(a, b) for a, b in zip(x, y, strict=True)], n_resamples=RESAMPLE_COUNT, rng=rng
        )

    return "20 energy distances, all zero, from estimates", np.mean(
        [covers_true_value(compute_intervals(*rng.normal(size=(2, 20, 100)))) for _ in range(RUN_COUNT // 2)]
    )


def simulate_thresholding(rng, name):
    results = (
        tails.threshold_cov(DISTRIBUTIONS[name][0](rng, (200, 20)), n_resamples=RESAMPLE_COUNT, rng=rng)
        for _ in range(RUN_COUNT)
    )
    return f"Thresholding keeps no false entry, p = 20, {name}", np.mean(
        [not np.triu(result.covariance, 1).any() for result in results]
    )


def simulate_lasso(rng):
    beta, results = np.r_[np.ones(3), np.zeros(47)], []
    for _ in range(RUN_COUNT // 2):
        x, noise = rng.normal(size=(500, 50)), rng.laplace(size=500) / 2**0.5
        fit = tails.fit_lasso(x, x @ beta + noise, n_resamples=RESAMPLE_COUNT, rng=rng)
        error = np.linalg.norm(fit.coef - beta)
        bound = tails.lasso_bound(x, fit.penalty, 3, residual=fit.residual)
        results.append([fit.penalty.value >= 1.1 * abs(x.T @ noise).max() / 500, error, bound.value / error])
    _, error, bound_ratio = np.median(results, 0)
    return (
        f"The Lasso's penalty, 500 by 50 (median error {error:.2f}, bound {bound_ratio:.1f} times that)",
        np.mean(results, 0)[0],
    )


def main():
    jobs = create_jobs(simulate_mean_radius, [("Gaussian", 0.95), ("Laplace", 0.95), ("Weibull(0.5)", 0.999)])
    jobs += create_jobs(simulate_moment_radius, [("variance",), ("Gaussian",), ("Laplace",)])
    print_table("Radius over the true quantile", ["Case", "Certified", "Theorem 3.1"], jobs)
    names = [(name,) for name in DISTRIBUTIONS]
    jobs = (
        create_jobs(simulate_means, [*names, ("exponential", True)])
        + create_jobs(simulate_gini, [(False,), (True,)])
        + create_jobs(simulate_energy_distances, [()])
    )
    print_table(
        "Coverage of the bootstrap at 95%, 200 rows, 1,000 runs or more",
        ["Case", "Coverage"],
        jobs + create_jobs(simulate_thresholding, names[:3]) + create_jobs(simulate_lasso, [()]),
    )
