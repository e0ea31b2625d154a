"""Single-index regression with a shape-constrained link. The direction is found by multi-start local search."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize

from ustatx._utils.indexing import Array
from ustatx._utils.parallel import serial_blas
from ustatx.shape._certificate import Certificate
from ustatx.shape._curve_fit import CurveFit
from ustatx.shape._curves import Cone
from ustatx.shape._preprocessing import (
    Pooling,
    Response,
    Standardizer,
    argsort_by_relevance,
    downweight_outliers,
)

MAX_COLUMNS = 100
_SIMPLEX_STEP = 0.1
_LOSS_DECIMALS = 12  # the loss is rounded, so that rounding error cannot move the search on a plateau


class SingleIndexFit(NamedTuple):
    direction: Array
    center: Array  # subtracted first, since a large offset would cost the index precision
    link: CurveFit
    rank: int  # the numerical rank of the centered X

    @classmethod
    @serial_blas
    def create(
        cls, cone: Cone, n_starts: int, rng: np.random.RandomState, x: Array, response: Response
    ) -> Self:
        if x.shape[1] > MAX_COLUMNS:
            raise ValueError(f"X must have at most {MAX_COLUMNS} columns, got {x.shape[1]:,}")
        order = argsort_by_relevance(x, response)  # the local search depends on column order
        pooling = Pooling.create(x[:, order], response.w)
        standardizer = Standardizer.create(pooling.x, robust_w := downweight_outliers(pooling.x, pooling.w))
        direction, center = np.eye(x.shape[1])[0], standardizer.center[np.argsort(order)]
        if standardizer.is_varying.any():
            pooled = response._replace(y=pooling.average_by_point(response.y, response.w), w=pooling.w)
            direction = np.zeros(x.shape[1])
            best = _DirectionSearch(cone, standardizer(pooling.x), pooled, robust_w).find_best(n_starts, rng)
            direction[order[standardizer.is_varying]] = standardizer.matrix @ best
            largest = direction[abs(direction).argmax()]
            is_sign_invariant = cone.order == 2 and not cone.slope  # -direction fits equally well
            direction /= largest if is_sign_invariant else abs(largest)
            direction /= np.linalg.norm(direction)
        link = CurveFit.create(cone, _compute_index(x, center, direction), response)
        return cls(direction, center, link, standardizer.matrix.shape[1])

    @property
    def df(self) -> int:
        return self.link.df + max(self.rank - 1, 0)

    def get_fitted_values(self) -> Array:
        return self.link.get_fitted_values()

    def predict(self, x: Array) -> Array:
        return self.link.predict(_compute_index(x, self.center, self.direction))

    def compute_certificate(self) -> Certificate:
        return self.link.compute_certificate()


def _compute_index(x: Array, center: Array, direction: Array) -> Array:
    """Sum column by column: BLAS may round equal rows differently, which a discontinuous link would amplify."""
    index = np.zeros(len(x))
    for column, offset, coefficient in zip(x.T, center, direction, strict=True):
        index += (column - offset) * coefficient
    return index


class _DirectionSearch(NamedTuple):
    cone: Cone
    points: Array  # whitened, so that the simplex is equally well scaled in every direction
    response: Response
    robust_w: Array  # the weights with which `points` were whitened

    def compute_loss(self, direction: Array) -> float:
        fit = CurveFit.create(self.cone, self.points @ direction, self.response)
        rss = self.response.compute_rss(fit.get_fitted_values())
        return round(rss / self.response.norms.l2**2, _LOSS_DECIMALS)

    def find_best(self, n_starts: int, rng: np.random.RandomState) -> Array:
        starts = zip(self._iterate_starts(rng), range(n_starts), strict=False)
        candidates = [self._minimize_from(start) for start, _ in starts]
        # The simplex can degenerate before it reaches a minimum, so restart from the best direction.
        return self._minimize_from(min(candidates, key=self.compute_loss))

    def _iterate_starts(self, rng: np.random.RandomState) -> Iterator[Array]:
        y, w = self.response.y, self.robust_w
        residuals = w * (y - np.average(y, weights=w))
        curvatures, axes = np.linalg.eigh(self.points.T * residuals @ self.points)
        # A U-shaped link has no linear trend, so also start from the principal Hessian direction.
        slope, principal_axis = residuals @ self.points, axes[:, abs(curvatures).argmax()]
        starts = [start for start in (slope, principal_axis) if start.any()]
        yield from sorted(starts, key=lambda start: min(self.compute_loss(start), self.compute_loss(-start)))
        while True:
            yield rng.standard_normal(len(slope))

    def _minimize_from(self, start: Array) -> Array:
        start = min(start, -start, key=self.compute_loss) / np.linalg.norm(start)
        size = len(start)
        if size == 1 or not self.compute_loss(start):
            return start
        tangent_basis = null_space(start[None])
        simplex = _SIMPLEX_STEP * np.eye(size, size - 1, -1)
        options: Any = {"initial_simplex": simplex, "xatol": 1e-4, "fatol": np.inf, "adaptive": size > 3}

        def compute_loss(shift: Array) -> float:
            return self.compute_loss(start + tangent_basis @ shift)

        result = minimize(compute_loss, simplex[0], method="Nelder-Mead", options=options)
        return start + tangent_basis @ result.x
