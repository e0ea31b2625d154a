"""Benchmark of Dask against local threads."""

from functools import partial

from bench_engine import draw_two_samples
from harness import import_peer, measure_best_times, print_heading, report_speedup

import ustatx as ux


def main():
    print_heading("Dask")
    distributed = import_peer("distributed", "dask[array,distributed]")
    if not distributed:
        return
    x, y = draw_two_samples(50_000, 100)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
    ):
        dask_rng = import_peer("dask.array").random.default_rng(0)
        dask_samples = [
            dask_rng.normal(shift, size=x.shape, chunks=(10_000, 100)).persist() for shift in (0, 0.1)
        ]
        distributed.wait(dask_samples)
        times = measure_best_times(
            partial(ux.mmd2, *dask_samples), partial(ux.mmd2, x, y, workers=2), seconds=4
        )
    report_speedup(
        "MMD, defaults, 50,000 + 50,000, d = 100, two one-thread workers", "two local threads", *times, 0.8
    )
