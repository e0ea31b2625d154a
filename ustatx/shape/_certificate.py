"""The optimality conditions that verify a projection on a cone."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from ustatx._utils.indexing import Array
from ustatx._utils.results import Result

TOLERANCE = 1e-8


class ConvergenceError(RuntimeError):
    """A solver could not reach a fit that its certificate accepts."""


@dataclasses.dataclass(frozen=True)
class Certificate(Result):
    """How far a fit is from the three conditions that hold only at the least-squares projection on a cone.

    It is true if all are within 1e-8. Below, r is the weighted residual and S^2 the total sum of squares.

    Attributes
    ----------
    feasibility : float
        The largest violation of the shape constraints, divided by the standard deviation of y.
    orthogonality : float
        The absolute value of <r, fit>, divided by S^2.
    optimality : float
        The largest <r, g> for a direction g in the cone, divided by S times the norm of g.
    """

    _exported_attributes = ("violation",)

    feasibility: float
    orthogonality: float
    optimality: float

    @property
    def violation(self) -> float:
        """The largest of the three conditions."""
        return float(np.max(dataclasses.astuple(self)))

    def __bool__(self) -> bool:
        return self.violation <= TOLERANCE


def merge_certificates(certificates: Iterable[Certificate]) -> Certificate:
    return Certificate(*np.max([dataclasses.astuple(item) for item in certificates], axis=0).tolist())


def check_convergence(certificate: Certificate, solver: str, hint: str = "") -> None:
    if not certificate:
        raise ConvergenceError(f"{solver} did not converge to tolerance {TOLERANCE:g}: {certificate}{hint}")


@dataclasses.dataclass(frozen=True)
class ResponseNorms:
    """The norms of the centered response, by which a certificate divides its violations."""

    std: float
    l2: float  # the square root of the weighted total sum of squares

    def certify(
        self, infeasibility: float, suboptimality: float, fitted: Array, residuals: Array
    ) -> Certificate:
        """`suboptimality` is the largest <r, g> / |g|, and `residuals` are multiplied by the weights."""
        return Certificate(
            float(np.maximum(infeasibility, 0)) / self.std,
            abs(float(residuals @ fitted)) / self.l2**2,
            float(np.maximum(suboptimality, 0)) / self.l2,
        )
