"""Helpers shared by the validation suites."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import CORE_COUNT
from threadpoolctl import threadpool_limits

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t3": lambda rng, shape: rng.standard_t(3, shape),
    "t5": lambda rng, shape: rng.standard_t(5, shape),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "Poisson": lambda rng, shape: rng.poisson(2, shape).astype(float),
}


def _run_job(job):
    with threadpool_limits(1):
        return job()


def print_table(title, header, jobs):
    """Run `jobs` in parallel on every core, and print the cells that each returns as one table row."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    with ProcessPoolExecutor(CORE_COUNT, multiprocessing.get_context("spawn")) as pool:
        for cells in pool.map(_run_job, jobs):
            print(
                f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:.3f}' for cell in cells)} |",
                flush=True,
            )


def create_jobs(function, settings):
    """Return one job for each setting, each with its own random seed."""
    return [
        functools.partial(function, np.random.default_rng(seed), *setting)
        for seed, setting in enumerate(settings)
    ]


def create_spiked_model():
    from ustatx.models import GaussianMeanShift

    return GaussianMeanShift(1000, 10 * np.eye(1000)[1], np.r_[0.5 * 1001, np.full(999, 0.5)])
