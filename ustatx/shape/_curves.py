"""Projections on univariate shape constraints. In this module, x is strictly increasing."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import isotonic_regression

from ustatx._utils.indexing import Array, get_next_power_of_two
from ustatx._utils.validation import validate_choice
from ustatx.shape._certificate import Certificate, ResponseNorms, check_convergence, merge_certificates
from ustatx.shape._preprocessing import find_level_starts
from ustatx.shape._solvers import DiscreteSplines, LinearSplines, compute_prefix_rss
from ustatx.shape._violations import compute_infeasibility, compute_suboptimality

MAX_ORDER = 6  # at higher orders, rounding error exceeds the scores of candidate knots
_NO_KNOTS = np.empty(0, np.intp)


class Interpolant(NamedTuple):
    """A piecewise polynomial through the k points around each query, in Newton's divided-difference form."""

    x: Array
    differences: Sequence[Array]
    scale: float = 1.0  # `differences` are taken with respect to x / scale

    def __call__(self, queries: Array) -> Array:
        order = len(self.differences)
        first = np.searchsorted(self.x, queries, "right") - 1 - (order - 1) // 2
        first.clip(0, len(self.x) - order, out=first)
        values = self.differences[-1][first]
        for level in range(order - 2, -1, -1):
            offsets = (queries - self.x[first + level]) / self.scale
            values = self.differences[level][first] + values * offsets
        return values


class Curve(NamedTuple):
    values: Array
    df: int
    interpolant: Interpolant
    knots: Array = _NO_KNOTS  # indices into x, which can warm-start a similar fit

    def get_step_end_mask(self) -> Array:
        """Return a mask of the first and last point of each run of equal values."""
        changes = self.values[1:] != self.values[:-1]
        return np.r_[True, changes] | np.r_[changes, True]


def _build_step_curve(x: Array, values: Array, norms: ResponseNorms) -> Curve:
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    levels = values[starts]
    return Curve(values, len(find_level_starts(levels, norms)), Interpolant(x[starts], [levels]))


def fit_isotonic(y: Array, w: Array, increasing: bool = True) -> Array:
    return isotonic_regression(y, weights=w, increasing=increasing).x if len(y) else y


@dataclasses.dataclass(frozen=True)
class Cone:
    """Sequences y for which `sign * y` has nonnegative divided differences of order `order`."""

    order: int
    sign: int = 1  # -1 negates y
    slope: int = 0  # for order 2: the sign that the first differences of sign * y must have, if any

    def project(
        self, x: Array, y: Array, w: Array, norms: ResponseNorms, initial_knots: Array | None = None
    ) -> Curve:
        if self.order == 1 or len(x) == 1:
            return _build_step_curve(x, fit_isotonic(y, w, self.sign > 0), norms)
        scale = get_next_power_of_two(x[-1] - x[0])
        args = (*self._reflect(x / scale, self.sign * y, w), norms.std)
        order = min(self.order, len(x))  # with fewer points than the order, a polynomial interpolates them
        splines = LinearSplines(*args, self.slope != 0) if order == 2 else DiscreteSplines(*args, order)
        values, knots, is_stalled = splines.project(_NO_KNOTS if initial_knots is None else initial_knots)
        values = self.sign * values[:: self.slope or 1]
        if is_stalled:
            check_convergence(self.certify(x, values, w * (y - values), w, norms), "support reduction")
        if order > 2:
            differences = [self.sign * level for level in splines.compute_differences()]
            interpolant = Interpolant(x, differences, scale)
        else:
            breakpoints = np.union1d(len(x) - 1 - knots if self.slope < 0 else knots, [0, len(x) - 1])
            knot_x, knot_y = x[breakpoints], values[breakpoints]
            interpolant = Interpolant(knot_x, [knot_y, np.diff(knot_y) / (np.diff(knot_x) / scale)], scale)
        return Curve(values, len(knots) + order - abs(self.slope), interpolant, knots)

    def certify(
        self, x: Array, values: Array, residuals: Array, w: Array, norms: ResponseNorms
    ) -> Certificate:
        x = x / get_next_power_of_two(x[-1] - x[0])
        x, values, residuals, w = self._reflect(x, self.sign * values, self.sign * residuals, w)
        free_count = self.order - abs(self.slope)  # the number of unconstrained polynomial terms
        magnitude = max(1.0, abs(values).max())  # |y| <= 1, but additive terms may be large and cancel
        violations = [compute_infeasibility(x, values, order) for order in {free_count, self.order}]
        suboptimality = compute_suboptimality(x, residuals, w, self.order, free_count)
        return norms.certify(np.max(violations), suboptimality, values / magnitude, residuals)

    def _reflect(self, x: Array, *arrays: Array) -> list[Array]:
        return [-x[::-1], *(array[::-1].copy() for array in arrays)] if self.slope < 0 else [x, *arrays]


@dataclasses.dataclass(frozen=True)
class Unimodal:
    """Sequences that increase and then decrease, or the reverse if `sign` is -1. They form a union of cones."""

    sign: int = 1

    def project(self, x: Array, y: Array, w: Array, norms: ResponseNorms) -> Curve:
        split_rss = self._compute_split_rss(y, w)
        split = np.argmax(split_rss <= split_rss.min() * (1 + 1e-12))  # the first minimum, up to rounding
        left = fit_isotonic(y[:split], w[:split], self.sign > 0)
        right = fit_isotonic(y[split:], w[split:], self.sign < 0)
        return _build_step_curve(x, np.concatenate([left, right]), norms)

    def certify(
        self, x: Array, values: Array, residuals: Array, w: Array, norms: ResponseNorms
    ) -> Certificate:
        mode = int(np.argmax(self.sign * values))
        sides = [
            Cone(1, sign).certify(x[side], values[side], residuals[side], w[side], norms)
            for sign, side in [(self.sign, slice(mode)), (-self.sign, slice(mode, None))][not mode :]
        ]
        excess_rss = (residuals / w) @ residuals - self._compute_split_rss(values + residuals / w, w).min()
        return merge_certificates([*sides, Certificate(0.0, 0.0, excess_rss / norms.l2**2)])

    def _compute_split_rss(self, y: Array, w: Array) -> Array:
        """Return, for s = 0..n, the residual sum of squares of the best fit that changes direction before y[s]."""
        y = self.sign * y
        return compute_prefix_rss(y, w) + compute_prefix_rss(y[::-1], w[::-1])[::-1]


Shape: TypeAlias = Cone | Unimodal

CONES = {
    "increasing": Cone(1),
    "decreasing": Cone(1, -1),
    "convex": Cone(2),
    "concave": Cone(2, -1),
    "increasing convex": Cone(2, 1, 1),
    "decreasing convex": Cone(2, 1, -1),
    "increasing concave": Cone(2, -1, -1),
    "decreasing concave": Cone(2, -1, 1),
}


def get_cone(parameter_name: str, name: str) -> Cone:
    validate_choice(parameter_name, name, CONES)
    return CONES[name]
