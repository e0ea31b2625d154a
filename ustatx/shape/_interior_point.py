"""Convex least squares in several variables, by Mehrotra's interior-point method.

The unknowns are a value t[i] and a slope z[i] at each point, and the constraints are that no tangent plane passes above
another point: t[j] - t[i] - z[i] . (x[j] - x[i]) >= 0. Each slope appears only in its own row's constraints, so it is
eliminated from a Newton step, which leaves one n-by-n system. A step costs n^3 d, in one matrix product.
"""

import contextlib
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ustatx._utils.indexing import Array
from ustatx.shape._certificate import Certificate, ResponseNorms, check_convergence

MAX_STEPS = 300
_TARGET_VIOLATION = 1e-12  # far below TOLERANCE: values can be off by the square root of the duality gap
_MAX_STALLS_CERTIFIED = 4  # steps without improvement, once the certificate holds
_MAX_STALLS = 100  # before it holds; slopes may first have to grow by many orders of magnitude
# Limits each barrier weight to 1 / _DAMPING, or eliminating the slopes would cancel catastrophically.
_DAMPING = 1e-10
# Ridge penalties for the slope blocks, tried in order. The first absorbs the rounding of collinear points, as on a
# lattice. If columns span many orders of magnitude it also masks real angles, and the method restarts with the next.
_RIDGES = 3e-7, 1e-9, 1e-12
FAILURE_HINT = "; near-duplicate or extremely outlying rows of X cause this, so round X or take its logarithm"


class Iterate(NamedTuple):
    values: Array
    slopes: Array
    multipliers: Array


class Constraints:
    """Row i has a column for each point, and then one for each coordinate of its slope that must not be negative."""

    def __init__(self, x: Array, increasing_columns: Array) -> None:
        n, column_count = x.shape
        self.point_count, self.offsets = n, np.empty((n, column_count, n + len(increasing_columns)))
        np.subtract(x.T, x[:, :, None], out=self.offsets[:, :, :n])
        self.offsets[:, :, n:] = -np.eye(column_count)[:, increasing_columns]

    def compute_slacks(self, values: Array, slopes: Array) -> Array:
        slacks = (-slopes[:, None, :] @ self.offsets)[:, 0]
        slacks[:, : self.point_count] += values - values[:, None]
        return slacks

    def apply_transpose(self, multipliers: Array) -> tuple[Array, Array]:
        """Apply the transpose of `compute_slacks`, and return the components for the values and the slopes."""
        pairs = multipliers[:, : self.point_count]
        return pairs.sum(0) - pairs.sum(1), -(self.offsets @ multipliers[:, :, None])[:, :, 0]

    def certify(self, iterate: Iterate, y: Array, w: Array, norms: ResponseNorms) -> Certificate:
        """Check the KKT conditions: stationarity, complementary slackness, and primal and dual feasibility."""
        residuals = w * (y - iterate.values)
        value_rhs, slope_rhs = self.apply_transpose(iterate.multipliers)
        stationarity = np.square(residuals + value_rhs) @ (1 / w) + np.square(slope_rhs).sum(1) @ (1 / w)
        slacks = self.compute_slacks(iterate.values, iterate.slopes)
        gap = abs(np.vdot(iterate.multipliers, slacks)) / norms.l2
        suboptimality = np.max([np.sqrt(stationarity), gap, -iterate.multipliers.min()])
        return norms.certify(-slacks.min(), suboptimality, iterate.values, residuals)


def _compute_cholesky_factors(rows: Array, ridge: float) -> Array:
    """For each matrix A in `rows`, return L with L L' = A A' + (ridge |A|)^2. A small `ridge` needs the slower QR."""
    if ridge > 1e-7:
        gram = rows @ rows.mT
        penalty = ridge**2 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(rows.shape[1])
        return np.linalg.cholesky(gram + penalty)
    penalty = ridge * np.linalg.norm(rows, axis=(1, 2), keepdims=True) * np.eye(rows.shape[1])
    return np.asarray(np.linalg.qr(np.concatenate([rows, penalty], axis=2).mT, mode="r")).mT


class _NewtonSystem:
    """Solves (W + A' C A) step = rhs, for the constraint matrix A and the diagonal barrier weights C."""

    def __init__(self, constraints: Constraints, barrier_weights: Array, w: Array, ridge: float) -> None:
        n = constraints.point_count
        diagonal, sqrt_weights = np.arange(n), np.sqrt(barrier_weights)[:, None, :]
        weighted = constraints.offsets * sqrt_weights
        self._whitening = np.linalg.inv(_compute_cholesky_factors(weighted, ridge))
        coupling = -self._whitening @ weighted[:, :, :n]
        coupling *= sqrt_weights[:, :, :n]
        coupling[diagonal, :, diagonal] = -coupling.sum(2)
        self._coupling = coupling.reshape(-1, n)
        system = self._coupling.T @ self._coupling
        system += barrier_weights[:, :n]
        system += barrier_weights[:, :n].T
        system *= -1
        # Constants are in A's null space, so each row sums to its weight. This avoids cancellation on the diagonal.
        system[diagonal, diagonal] = 0
        system[diagonal, diagonal] = w - system.sum(1)
        self._factor = cho_factor(system.T, overwrite_a=True, check_finite=False)

    def solve(self, value_rhs: Array, slope_rhs: Array) -> tuple[Array, Array]:
        whitened = (self._whitening @ slope_rhs[:, :, None]).ravel()
        values = cho_solve(self._factor, value_rhs - whitened @ self._coupling, check_finite=False)
        remainder = (whitened - self._coupling @ values).reshape(len(values), 1, -1)
        return values, (remainder @ self._whitening)[:, 0]

    def compute_df(self, w: Array) -> float:
        """Return the trace of d values / d y, which tends to the dimension of the face that contains the solution."""
        return float(cho_solve(self._factor, np.diag(w), check_finite=False).trace())


def _compute_max_step(current: Array, change: Array) -> float:
    return 1 / max(1.0, -np.min(change / current) / 0.995)


class _CentralPath:
    """The primal-dual iterates. Each slack times its multiplier is driven to 0, while both stay positive."""

    def __init__(self, constraints: Constraints, y: Array, w: Array, ridge: float) -> None:
        n, column_count, _ = constraints.offsets.shape
        self._constraints, self._y, self._w, self._ridge = constraints, y, w, ridge
        # Start near the slacks of a paraboloid.
        self._slacks = np.square(constraints.offsets).sum(1) / column_count + 0.1
        self.iterate = Iterate(np.zeros(n), np.zeros((n, column_count)), 1 / (n * self._slacks))
        # A point's constraint on itself is 0 >= 0, so a negligible multiplier disables it.
        np.fill_diagonal(self.iterate.multipliers, 1e-100)
        self._linearize()

    def _linearize(self) -> None:
        self._actual_slacks = self._constraints.compute_slacks(self.iterate.values, self.iterate.slopes)
        np.fill_diagonal(self._actual_slacks, self._slacks.diagonal())
        self._damped_slacks = self._slacks + _DAMPING * self.iterate.multipliers
        self._barrier_weights = self.iterate.multipliers / self._damped_slacks
        self.newton = _NewtonSystem(self._constraints, self._barrier_weights, self._w, self._ridge)

    def _compute_step(self, target: Array | float) -> tuple[Iterate, Array]:
        """Return the changes in the iterate and the slacks that bring each slack-multiplier product to `target`."""
        values, _, multipliers = self.iterate
        change = (target - multipliers * self._actual_slacks) / self._damped_slacks
        np.fill_diagonal(change, 0)
        value_rhs, slope_rhs = self._constraints.apply_transpose(multipliers + change)
        primal_step = self.newton.solve(value_rhs + self._w * (self._y - values), slope_rhs)
        slack_step = self._constraints.compute_slacks(*primal_step)
        change -= self._barrier_weights * slack_step
        slack_step += self._actual_slacks - self._slacks + _DAMPING * change
        return Iterate(*primal_step, change), slack_step

    def _apply_step(self, step: Iterate, slack_step: Array) -> tuple[Iterate, Array]:
        (values, slopes, multipliers), step_size = self.iterate, _compute_max_step(self._slacks, slack_step)
        multipliers = multipliers + _compute_max_step(multipliers, step.multipliers) * step.multipliers
        updated = Iterate(values + step_size * step.values, slopes + step_size * step.slopes, multipliers)
        return updated, self._slacks + step_size * slack_step

    def advance(self) -> None:
        step, slack_step = self._compute_step(0.0)
        (_, _, multipliers), slacks = self._apply_step(step, slack_step)
        gap, predicted_gap = np.vdot(self._slacks, self.iterate.multipliers), np.vdot(slacks, multipliers)
        target = (predicted_gap / gap) ** 3 * gap / slacks.size - slack_step * step.multipliers
        self.iterate, self._slacks = self._apply_step(*self._compute_step(target))
        self._linearize()


def solve_projection(
    constraints: Constraints, y: Array, w: Array, norms: ResponseNorms
) -> tuple[Iterate, int, Certificate]:
    """Return the solution, its degrees of freedom and its certificate, for y and w of about unit scale."""
    for ridge in _RIDGES:
        iterate, newton, certificate = _follow_path(constraints, y, w, norms, ridge)
        if certificate:
            break
    check_convergence(certificate, "the interior-point method", FAILURE_HINT)
    return iterate, round(newton.compute_df(w)), certificate


def _follow_path(
    constraints: Constraints, y: Array, w: Array, norms: ResponseNorms, ridge: float
) -> tuple[Iterate, _NewtonSystem, Certificate]:
    """Return the iterate with the smallest violation, with its Newton system and certificate."""
    path = _CentralPath(constraints, y, w, ridge)
    iterate, newton, certificate, stalls = path.iterate, path.newton, Certificate(np.inf, np.inf, np.inf), 0
    ignore_breakdown = contextlib.suppress(np.linalg.LinAlgError, FloatingPointError)  # keep the best iterate
    with ignore_breakdown, np.errstate(divide="raise", over="raise", invalid="raise"):
        for _ in range(MAX_STEPS):
            path.advance()
            candidate, stalls = constraints.certify(path.iterate, y, w, norms), stalls + 1
            if candidate.violation < certificate.violation:
                iterate, newton, certificate, stalls = path.iterate, path.newton, candidate, 0
            max_stalls = _MAX_STALLS_CERTIFIED if certificate else _MAX_STALLS
            if certificate.violation < _TARGET_VIOLATION or stalls >= max_stalls:
                break
    return iterate, newton, certificate
