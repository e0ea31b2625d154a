"""Validation of `ustatx.shape`: the quantiles of its pivots, the coverage of its intervals, and its risk bounds."""

import numpy as np
from harness import import_peer
from scipy.optimize import isotonic_regression
from simulation import create_jobs, print_table

from ustatx import shape
from ustatx.shape._certificate import ResponseNorms
from ustatx.shape._curves import CONES
from ustatx.shape._intervals import CONFIDENCE_LEVELS

DESIGN = (np.arange(1000) + 0.5) / 1000
# The pivots are evaluated at 0, with unit noise and hundreds of points per piece.
PIVOT_DESIGN = np.linspace(-1, 1, 8000)


def compute_likelihood_ratio(y):
    left, right, unconstrained = (isotonic_regression(part).x for part in (y[:4000], y[4000:], y))
    return (
        np.square(y - np.r_[np.minimum(left, 0), np.maximum(right, 0)]).sum()
        - np.square(y - unconstrained).sum()
    )


def compute_monotone_pivot(y):
    fit = isotonic_regression(y).x
    return fit[4000] * np.sqrt(np.count_nonzero(fit == fit[4000]))


def compute_convex_pivots(y):
    curve = CONES["convex"].project(PIVOT_DESIGN, y, np.ones(len(y)), ResponseNorms(1, 1))
    first = curve.knots[curve.knots < 4000].max(initial=0)
    last = curve.knots[curve.knots >= 4000].min(initial=7999)
    return np.sqrt(last - first + 1) * np.array(
        [curve.values[4000], curve.values[last] - curve.values[first]]
    )


PIVOTS = {
    "likelihood ratio": (0.4 * PIVOT_DESIGN, compute_likelihood_ratio),
    "monotone value": (0.4 * PIVOT_DESIGN, compute_monotone_pivot),
    "convex value": (3 * PIVOT_DESIGN**2, lambda y: compute_convex_pivots(y)[0]),
    "convex slope": (3 * PIVOT_DESIGN**2, lambda y: compute_convex_pivots(y)[1]),
}


def simulate_pivot_quantiles(rng, name, run_count=100_000):
    truth, statistic = PIVOTS[name]
    return name, *np.quantile(
        [abs(statistic(truth + rng.standard_normal(8000))) for _ in range(run_count)], CONFIDENCE_LEVELS
    )


def simulate_coverage(rng, name, model, options, truth, run_count=2000):
    covered_count = 0
    for _ in range(run_count):
        interval = model.fit(DESIGN, DESIGN**2 + 0.3 * rng.normal(size=1000)).confidence_interval(
            0.5, **options
        )
        covered_count += interval.low <= truth <= interval.high
    return name, covered_count / run_count


def simulate_risk(rng, name, shape_name, truth):
    model = shape.IsotonicRegressor() if shape_name == "increasing" else shape.ConvexRegressor()
    errors = [
        np.square(model.fit(DESIGN, truth + rng.normal(size=1000)).fitted_ - truth).sum() for _ in range(2000)
    ]
    return (
        name,
        shape_name,
        f"{np.mean(errors):.1f}",
        f"{1000 * shape.risk_bound(truth, 1, shape_name).value:.1f}",
    )


def simulate_single_index_error(rng, link, power):
    direction, errors = np.array([1, 2, 2]) / 3, []
    for _ in range(50):
        x = rng.uniform(-1, 1, (1000, 3))
        model = shape.SingleIndexRegressor(link).fit(
            x, (x @ direction) ** power + 0.1 * rng.normal(size=1000)
        )
        errors.append(np.linalg.norm(model.coef_ - direction))
    return f"{link}, u^{power}", np.median(errors)


def main():
    import_peer("sklearn", "scikit-learn")
    monotone, convex = shape.IsotonicRegressor(), shape.ConvexRegressor()
    print_table(
        "Quantiles of the pivots",
        ["Pivot", *map(str, CONFIDENCE_LEVELS)],
        create_jobs(simulate_pivot_quantiles, [(name,) for name in PIVOTS]),
    )
    intervals = [
        ("Likelihood ratio", monotone, {}, 0.25),
        ("Pivotal, monotone", monotone, {"method": "pivotal"}, 0.25),
        ("Smoothed bootstrap", monotone, {"method": "bootstrap", "rng": np.random.default_rng(9)}, 0.25),
        ("Pivotal, convex", convex, {}, 0.25),
        ("Pivotal, convex slope", convex, {"slope": True}, 1),
    ]
    print_table(
        "Coverage of 95% intervals for a curve",
        ["Interval", "Coverage"],
        create_jobs(simulate_coverage, intervals),
    )
    truths = [
        ("Four steps", "increasing", np.repeat([0.0, 10, 20, 30], 250)),
        ("3 x^2", "increasing", 3 * DESIGN**2),
        ("3 x^2", "convex", 3 * DESIGN**2),
        ("sin 9x", "increasing", np.sin(9 * DESIGN)),
    ]
    print_table(
        "Risk of a curve, times n",
        ["Truth", "Shape", "Simulated", "Bound"],
        create_jobs(simulate_risk, truths),
    )
    links = [("increasing", 3), ("convex", 2)]
    print_table(
        "Single index",
        ["Link", "Median error of the direction"],
        create_jobs(simulate_single_index_error, links),
    )
