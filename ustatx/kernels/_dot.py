"""Kernels that are a function of the inner product of rows."""

import dataclasses

from ustatx._expression.lowering import MAX_MULTIPLIED_EXPONENT
from ustatx._expression.term import Term
from ustatx._inputs import Sample
from ustatx._utils.validation import unwrap_scalar_fields, validate_integer, validate_real
from ustatx.kernels._base import Kernel
from ustatx.kernels._metrics import build_inner_product


@dataclasses.dataclass(frozen=True)
class Polynomial(Kernel):
    """(gamma x.x' + coef0)^degree.

    Parameters
    ----------
    degree : int
    gamma : float, optional
        1/d by default, which makes MMD^2 the KID score.
    coef0 : float
        Not negative.
    scales
        As for `Kernel`.
    """

    degree: int = 3
    gamma: float | None = None
    coef0: float = 1

    def __post_init__(self) -> None:
        validate_integer("degree", self.degree, 1, MAX_MULTIPLIED_EXPONENT)
        unwrap_scalar_fields(self, "gamma", "coef0")
        validate_real("coef0", self.coef0, 0, closed=True)
        if self.gamma is not None:
            validate_real("gamma", self.gamma, 0)

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        gamma = self.gamma or 1 / x.dimension
        if centred and self.degree == 1:
            return gamma * build_inner_product(x, centred=True)
        return (gamma * build_inner_product(x) + self.coef0) ** self.degree


@dataclasses.dataclass(frozen=True)
class Linear(Kernel):
    """x.x'. With it MMD^2 is the squared distance between the means, as in Chen and Qin's test.

    Parameters
    ----------
    scales
        As for `Kernel`.
    """

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        return build_inner_product(x, centred=centred)
