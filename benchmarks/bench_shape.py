"""Benchmarks of `ustatx.shape`. A general solver's time includes building its model, with sparse constraints."""

import contextlib
import multiprocessing
import time
import warnings
from functools import partial

import numpy as np
from harness import (
    compare_with_baselines,
    format_duration,
    import_peer,
    measure_best_times,
    measure_quick_time,
    print_heading,
    print_row,
    report_speedup,
)
from scipy import sparse

from ustatx import shape
from ustatx.shape import _solvers

TIMEOUT_SECONDS = 60  # for one run of a general solver
SOLVERS = {
    "Clarabel": {"solver": "CLARABEL"},
    "Clarabel (QDLDL)": {"solver": "CLARABEL", "direct_solve_method": "qdldl"},
    "OSQP": {"solver": "OSQP"},
    "ECOS": {"solver": "ECOS"},
}


def generate_workload(name, size):
    """Return x, the true mean, and y."""
    rng = np.random.default_rng(0)
    column_count = {"isotonic": 1, "dominance": 3, "max_affine": 4, "additive": 5}.get(name)
    x = rng.random((size, column_count)) if column_count else np.arange(1, size + 1)[:, None] / size
    quadratic, squares = 4 * np.square(x - 0.5).sum(1), np.square(x).sum(1)
    truths = {"convex": quadratic, "max_affine": quadratic, "dominance": x.sum(1)}
    truth = x + x.T if name == "matrix" else truths.get(name, squares)
    return x, truth, truth + 0.3 * rng.standard_normal(truth.shape)


def fit_workload(name, x, y):
    if name == "matrix":
        return shape.isotonic_grid(y)
    models = {
        "isotonic": "Isotonic",
        "convex": "Convex",
        "dominance": "PartialOrder",
        "max_affine": "Convex",
        "additive": "AdditiveShape",
    }
    return getattr(shape, f"{models[name]}Regressor")().fit(x, y)


def build_differences(lower, upper, n):
    rows, signs = np.tile(np.arange(len(lower)), 2), np.repeat([-1.0, 1.0], len(lower))
    return sparse.csr_array((signs, (rows, np.r_[lower, upper])), (len(lower), n))


def solve_with_cvxpy(options, name, x, y):
    import cvxpy

    n, fitted = len(y), cvxpy.Variable(y.shape)
    if name == "convex":
        constraints = [cvxpy.diff(fitted, 2) >= 0]
    elif name == "matrix":
        constraints = [cvxpy.diff(fitted, axis=axis) >= 0 for axis in (0, 1)]
    elif name == "dominance":  # the general solver also gets the transitive reduction
        order = np.lexsort(x.T[::-1])
        edges = order[_solvers.Dominance(x[order]).find_covering_pairs(10**8)]
        constraints = [build_differences(*edges.T, n) @ fitted >= 0]
    elif name == "max_affine":
        (i, j), column_count = np.nonzero(~np.eye(n, dtype=bool)), x.shape[1]
        indices = (
            np.repeat(np.arange(len(i)), column_count),
            (i[:, None] * column_count + np.arange(column_count)).ravel(),
        )
        constraints = [
            build_differences(i, j, n) @ fitted
            >= sparse.csr_array(((x[j] - x[i]).ravel(), indices)) @ cvxpy.Variable(x.size)
        ]
    else:
        terms, orders = [cvxpy.Variable(n) for _ in x.T], np.argsort(x.T)
        fitted = sum(terms)
        constraints = [
            build_differences(order[:-1], order[1:], n) @ term >= 0
            for order, term in zip(orders, terms, strict=True)
        ]
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(fitted - y)), constraints).solve(**options)
    return np.square(fitted.value - y).sum()


def solve_with_cvxreg(name, x, y):
    from cvxreg.models import CR

    return np.square(CR().fit(x, y).predict(x) - y).sum()


def time_solver(solve, problem):
    warnings.simplefilter("ignore")
    with contextlib.suppress(Exception):  # a solver that fails is omitted
        start = time.perf_counter()
        rss = solve(*problem)
        return time.perf_counter() - start, rss


def compare_with_solvers(label, name, size, baselines, target):
    """Report the fastest baseline. Each times out at the best time so far, or after TIMEOUT_SECONDS."""
    x, _, y = generate_workload(name, size)
    (ustatx_time,) = measure_best_times(partial(fit_workload, name, x, y))
    model, results = fit_workload(name, x, y), []
    assert model.certificate()
    for baseline, solve in baselines.items():
        with (
            multiprocessing.get_context("spawn").Pool(1) as pool,
            contextlib.suppress(multiprocessing.TimeoutError),
        ):
            pool.apply(time_solver, (solve, (name, *generate_workload(name, 8)[::2])))  # warm-up
            result = pool.apply_async(time_solver, (solve, (name, x, y))).get(
                min([TIMEOUT_SECONDS, *(seconds for seconds, *_ in results)])
            )
            results += [(*result, baseline)] if result else []
    if not results:
        print_row(
            label,
            " or ".join(baselines),
            format_duration(ustatx_time),
            f"over {TIMEOUT_SECONDS} s",
            f"over {TIMEOUT_SECONDS / ustatx_time:,.0f}x",
            "",
            True,
        )
        return
    baseline_time, rss, baseline = min(results)
    report_speedup(
        label,
        f"{baseline}, RSS off by {rss / (model.rss if name == 'matrix' else model.rss_) - 1:.0e}",
        ustatx_time,
        baseline_time,
        target,
    )


def generate_edge_cases(x, truth, y):
    order = np.argsort(x[:, 0]) if y.ndim == 1 else slice(None)
    return {
        "noisy": (x, y),
        "sorted": (x[order], y[order]),
        "reversed": (x[order][::-1], y[order][::-1]),
        "opposite shape": (x, -y),
        "constant": (x, 0 * y + 0.1),
        "noiseless": (x, truth),
        "tied": (x.round(1), y.round()),
    }


def compare_with_scikit_learn():
    estimator_class = import_peer("sklearn.isotonic").IsotonicRegression
    x, truth, y = generate_workload("isotonic", 10**6)
    cases = {f"Isotonic, n = 1e6, {kind}": data for kind, data in generate_edge_cases(x, truth, y).items()}
    cases |= {f"Isotonic, n = {n:,}": generate_workload("isotonic", n)[::2] for n in (100, 10**7)}
    for label, data in cases.items():
        target = 2.5 if label.endswith("noisy") else None
        compare_with_baselines(
            label,
            partial(fit_workload, "isotonic", *data),
            {"scikit-learn": (partial(estimator_class().fit, *data), target)},
        )


def build_suites():
    """Return each workload's label, name, two sizes, baseline solvers and target speedup."""
    cvxpy = {name: partial(solve_with_cvxpy, options) for name, options in SOLVERS.items()}
    clarabel = {"Clarabel": cvxpy.pop("Clarabel")}
    clarabel_last = cvxpy | clarabel
    return [
        ("Convex, n = {:,}", "convex", (10**5, 10**6), clarabel, 50),
        ("Matrix, {0} by {0}", "matrix", (300, 950), clarabel_last, 30),
        ("Coordinate-wise, n = {:,}, d = 3", "dominance", (2000, 20_000), clarabel_last, 6),
        ("Convex, n = {}, d = 4", "max_affine", (300, 900), clarabel_last | {"cvxreg": solve_with_cvxreg}, 2),
        ("Additive, n = {:,}, d = 5", "additive", (5000, 50_000), clarabel, 100),
    ]


def time_edge_cases():
    print(
        f"\n| Workload | {' | '.join(generate_edge_cases(*generate_workload('isotonic', 9)))} |\n|---|{'--:|' * 7}"
    )
    for label, name, sizes, *_ in build_suites():
        for size in sizes:
            calls = [
                partial(fit_workload, name, *data)
                for data in generate_edge_cases(*generate_workload(name, size)).values()
            ]
            results = [measure_quick_time(call) for call in calls]
            assert all(model.certificate() for _, model in results)
            times = [seconds for seconds, _ in results]
            print(f"| {label.format(size)} | {' | '.join(map(format_duration, times))} |", flush=True)


def main():
    import_peer("sklearn", "scikit-learn")
    print_heading("Shape-restricted regression")
    compare_with_scikit_learn()
    if import_peer("cvxpy", "cvxpy", "ecos") and import_peer("cvxreg", "cvxreg"):
        for label, name, (size, larger), baselines, target in build_suites():
            compare_with_solvers(label.format(size), name, size, baselines, target)
            compare_with_solvers(label.format(larger), name, larger, dict(list(baselines.items())[:1]), None)
    time_edge_cases()
