"""Convex regression in several variables. The fit is a maximum of hyperplanes, one through each point."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.parallel import serial_blas
from ustatx.shape import _interior_point
from ustatx.shape._certificate import Certificate, ResponseNorms, check_convergence, merge_certificates
from ustatx.shape._interior_point import Constraints, Iterate
from ustatx.shape._preprocessing import Pooling, Response, Standardizer, downweight_outliers

MAX_POINTS = 3000
MAX_OFFSETS = 50_000_000  # n^2 d; about three arrays of this size are allocated at once
_TOLERANCE = 1e-11  # how far a hyperplane may pass above a point, in standard deviations of y
_MAX_ATTEMPTS = 5


class MaxAffineFit(NamedTuple):
    standardizer: Standardizer
    sign: int  # -1 negates y
    inverse: Array
    values: Array
    points: Array
    slopes: Array
    df: int
    certificate: Certificate

    @classmethod
    @serial_blas  # NumPy and SciPy have separate BLAS thread pools, which would contend at every step
    def create(cls, sign: int, directions: Array, x: Array, response: Response) -> Self:
        """`directions` is the required sign of the slope of `sign * y` in each column, or 0 if it is unconstrained."""
        pooling = Pooling.create(x, response.w)
        _check_size_limit(*pooling.x.shape)
        standardizer = Standardizer.create(pooling.x, downweight_outliers(pooling.x, pooling.w), directions)
        points, increasing = standardizer(pooling.x), np.flatnonzero(directions[standardizer.is_varying])
        y, w = sign * pooling.average_by_point(response.y, response.w), pooling.w / pooling.w.mean()

        # The cone contains affine functions of either sign, so the solver needs only the least-squares residuals.
        design = np.column_stack([np.ones(len(y)), points if not len(increasing) else 0 * points])
        coefficients = np.linalg.lstsq(w[:, None] ** 0.5 * design, w**0.5 * y)[0]
        trend, gradient = design @ coefficients, coefficients[1:]
        scale = max(np.sqrt(np.average(np.square(y - trend), weights=w)), 1e-3 * response.norms.std)
        values, slopes, df, certificate = _project(Constraints(points, increasing), (y - trend) / scale, w)
        values, slopes = trend + scale * values, gradient + scale * slopes
        return cls(standardizer, sign, pooling.inverse, values, points, slopes, df, certificate)

    def get_fitted_values(self) -> Array:
        return self.sign * self.values[self.inverse]

    def predict(self, x: Array) -> Array:
        queries, intercepts = self.standardizer(x), self.values - np.vecdot(self.slopes, self.points)
        chunks = iterate_chunks(len(x), len(intercepts), 1 << 18)
        maxima = [(queries[chunk] @ self.slopes.T + intercepts).max(1) for chunk in chunks]
        return self.sign * np.concatenate(maxima)

    def compute_certificate(self) -> Certificate:
        return self.certificate


def _check_size_limit(n: int, dimension: int) -> None:
    if n > MAX_POINTS or n * n * dimension > MAX_OFFSETS:
        max_rows = min(MAX_POINTS, int((MAX_OFFSETS / dimension) ** 0.5))
        raise ValueError(
            f"X must have at most {max_rows:,} distinct rows for a convex fit in {dimension} columns, got {n:,}; "
            "round or subsample it, or use AdditiveShapeRegressor or SingleIndexRegressor"
        )


def _project(constraints: Constraints, y: Array, w: Array) -> tuple[Array, Array, int, Certificate]:
    n, dimension, constraint_count = constraints.offsets.shape
    norms = ResponseNorms(1.0, n**0.5)
    solutions = _iterate_min_slopes(constraints, y, _TOLERANCE) if dimension else [(np.zeros(0), 0.0)] * n
    feasible = itertools.takewhile(lambda solution: solution[1] <= 2 * _TOLERANCE, solutions)
    feasible_slopes = [slope for slope, _ in feasible]
    if len(feasible_slopes) == n:  # y is already convex, and the interior-point method would converge slowly
        iterate = Iterate(y, np.array(feasible_slopes), np.zeros((n, constraint_count)))
        df = n if abs(y).max() > _TOLERANCE else dimension + 1
        return y, iterate.slopes, df, constraints.certify(iterate, y, w, norms)
    iterate, df, certificate = _interior_point.solve_projection(constraints, y, w, norms)
    tolerance = _TOLERANCE + 2 * certificate.feasibility
    slopes, violations = zip(*_iterate_min_slopes(constraints, iterate.values, tolerance), strict=True)
    certificate = merge_certificates([certificate, Certificate(max(violations), 0.0, 0.0)])
    check_convergence(certificate, "the minimum-norm slope solver", _interior_point.FAILURE_HINT)
    return iterate.values, np.array(slopes), df, certificate


def _iterate_min_slopes(
    constraints: Constraints, values: Array, tolerance: float
) -> Iterator[tuple[Array, float]]:
    """Yield, for each point, the minimum-norm slope of a supporting hyperplane, and its constraint violation.

    Slopes are not unique, and the solver's slopes diverge on the convex hull, so they are unfit for prediction.
    """
    bounds = np.zeros(constraints.offsets.shape[2])
    for value, offsets in zip(values, constraints.offsets, strict=True):
        bounds[: len(values)] = values - value
        yield _solve_least_distance(offsets, bounds, tolerance)


def _solve_least_distance(offsets: Array, bounds: Array, tolerance: float) -> tuple[Array, float]:
    """Return the minimum-norm z with z @ offsets <= bounds + tolerance, by Lawson and Hanson's least-distance method.

    That method loses precision as |z|^2 grows, so each retry increases the scale and adds a rounding margin.
    """
    column_norms = np.linalg.norm(offsets, axis=0)
    divisors = np.where(column_norms, column_norms, 1)
    directions, scaled_bounds = offsets / divisors, (bounds + tolerance) / divisors
    scale, limits, target = max(1.0, -scaled_bounds.min()), scaled_bounds, np.eye(len(offsets) + 1)[-1]
    for _ in range(_MAX_ATTEMPTS):
        is_active = nnls(-np.vstack([directions, limits / scale]), target, maxiter=100 * len(bounds))[0] > 0
        slope = np.linalg.lstsq(directions[:, is_active].T, limits[is_active])[0]
        if (violation := (slope @ offsets - bounds).max()) <= 2 * tolerance:
            break
        scale, limits = 100 * scale, scaled_bounds - 4e-15 * np.linalg.norm(slope) * (column_norms > 0)
    return slope, violation
