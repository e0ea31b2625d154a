"""Additive regression with one shape-constrained term for each column, solved by backfitting."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ustatx._utils.indexing import Array
from ustatx._utils.parallel import serial_blas
from ustatx.shape._certificate import TOLERANCE, Certificate, check_convergence, merge_certificates
from ustatx.shape._curves import Cone, Curve
from ustatx.shape._preprocessing import Pooling, Response, Standardizer, argsort_by_relevance

MAX_SWEEPS = 20_000
_STEP_TOLERANCE = 1e-10  # stop when a sweep changes no term by more than this many standard deviations of y
_TARGET_VIOLATION = 1e-11  # stop when the certificate's violation is at most this
_MAX_STALLED_SWEEPS = 1000  # if the violation does not halve in this many sweeps, accept TOLERANCE instead


class _LinearComponents(NamedTuple):
    """The linear components of the convex and concave terms, whose slopes are unconstrained.

    They are fitted jointly: on nearly collinear columns they can be large and cancel, which single-column
    updates and certificates would miss.
    """

    columns: Array
    centered: Array
    whitening: Array

    @classmethod
    def create(cls, cones: Sequence[Cone], x: Array, w: Array) -> Self:
        columns = np.flatnonzero([cone.order == 2 and not cone.slope for cone in cones])
        # Directions with a smaller singular value cannot violate the certificate.
        standardizer = Standardizer.create(x[:, columns], w, rank_tolerance=4 * TOLERANCE)
        is_varying, whitening = standardizer.is_varying, standardizer.matrix / w.sum() ** 0.5
        return cls(columns[is_varying], (x[:, columns] - standardizer.center).T[is_varying], whitening)

    def compute_inner_products(self, weighted_residuals: Array) -> Array:
        """Return the inner products of `weighted_residuals` with an orthonormal basis of the columns."""
        return (self.centered @ weighted_residuals) @ self.whitening

    def fit_residuals(self, residuals: Array, w: Array) -> Array:
        """Return each column's contribution to the joint least-squares fit of `residuals`."""
        return (self.whitening @ self.compute_inner_products(w * residuals))[:, None] * self.centered


class AdditiveFit(NamedTuple):
    cones: Sequence[Cone]
    response: Response
    poolings: Sequence[Pooling]
    intercept: float
    linear: _LinearComponents
    column_order: list[int]  # the update order, which selects among decompositions with the same sum
    curves: dict[int, Curve]  # by column

    @classmethod
    @serial_blas
    def create(cls, cones: Sequence[Cone], x: Array, response: Response) -> Self:
        poolings = [Pooling.create(column, response.w) for column in x.T]
        intercept = float(np.average(response.y, weights=response.w))
        linear = _LinearComponents.create(cones, x, response.w)
        column_order = argsort_by_relevance(x, response).tolist()
        fit = cls(cones, response, poolings, intercept, linear, column_order, {})
        fit._backfit()
        check_convergence(fit.compute_certificate(), "backfitting")
        return fit

    def _backfit(self) -> None:
        """Use Nesterov's momentum, which needs about the square root of the sweep count of plain backfitting."""
        terms = extrapolated = np.zeros((len(self.cones), len(self.response.y)))
        momentum_steps, min_violation, last_improvement = 0, np.inf, 0
        for sweep in range(1, MAX_SWEEPS + 1):
            updated = self._run_sweep(extrapolated)
            update, velocity = updated - extrapolated, updated - terms
            is_stationary = abs(update).max() <= _STEP_TOLERANCE * self.response.norms.std
            if is_stationary or sweep % 50 == 0:  # the terms may still change after their sum has converged
                self._run_sweep(updated, include_linear=True)
                violation = 0.0 if is_stationary else self.compute_certificate().violation
                if violation < min_violation / 2:
                    min_violation, last_improvement = violation, sweep
                is_stalled = sweep >= last_improvement + _MAX_STALLED_SWEEPS
                if violation <= (TOLERANCE if is_stalled else _TARGET_VIOLATION):
                    return
            momentum_steps = momentum_steps + 1 if np.vdot(update * self.response.w, velocity) > 0 else 0
            momentum = max(momentum_steps - 1, 0) / (momentum_steps + 2)
            terms, extrapolated = updated, updated + momentum * velocity

    def _run_sweep(self, terms: Array, include_linear: bool = False) -> Array:
        """Refit each term to its partial residuals in both orders, since momentum needs a symmetric sweep.

        Set `include_linear` only at the end: the linear components' rounding error would exceed the updates.
        """
        y, w, *_, norms = self.response
        residuals, terms = y - self.intercept - terms.sum(0), terms.copy()
        for step, k in enumerate([*self.column_order[:0:-1], *self.column_order]):
            pooling, initial_knots = self.poolings[k], self.curves[k].knots if k in self.curves else None
            if len(self.linear.columns) and (step == 0 or k == self.column_order[0]):
                linear_terms = self.linear.fit_residuals(residuals, w)
                residuals -= linear_terms.sum(0)
                terms[self.linear.columns] += include_linear * linear_terms
            residuals += terms[k]
            means = pooling.average_by_point(residuals, w)
            means -= means @ pooling.w / pooling.w.sum()  # the projection preserves the mean
            self.curves[k] = self.cones[k].project(pooling.x, means, pooling.w, norms, initial_knots)
            terms[k] = self.curves[k].values[pooling.inverse]
            residuals -= terms[k]
        return terms

    @property
    def df(self) -> int:
        return min(1 + sum(curve.df - 1 for curve in self.curves.values()), len(self.response.y))

    def get_fitted_values(self) -> Array:
        terms = [self.curves[k].values[pooling.inverse] for k, pooling in enumerate(self.poolings)]
        return self.intercept + np.sum(terms, axis=0)

    def evaluate_terms(self, x: Array) -> Array:
        return np.column_stack([self.curves[k].interpolant(column) for k, column in enumerate(x.T)])

    def predict(self, x: Array) -> Array:
        return self.intercept + self.evaluate_terms(x).sum(1)

    def compute_certificate(self) -> Certificate:
        y, w, *_, norms = self.response
        residuals = w * (y - self.get_fitted_values())
        linear_violation = float(np.linalg.norm(self.linear.compute_inner_products(residuals))) / norms.l2
        certificates = []
        for k, pooling in enumerate(self.poolings):
            values, pooled_residuals = self.curves[k].values, pooling.sum_by_point(residuals)
            certificates.append(self.cones[k].certify(pooling.x, values, pooled_residuals, pooling.w, norms))
        return merge_certificates([*certificates, Certificate(0.0, 0.0, linear_violation)])
