"""The result type of every bound."""

import dataclasses
from collections.abc import Mapping
from typing import Literal, TypeAlias

from ustatx._utils.results import Result
from ustatx.limits._generalized_chi2 import GeneralizedChi2

Kind: TypeAlias = Literal["certified", "estimated", "rate"]


@dataclasses.dataclass(frozen=True)
class Bound(Result):
    """A bound, with the kind of guarantee that it gives.

    Attributes
    ----------
    value : float
    kind : {"certified", "estimated", "rate"}
        "certified" has explicit constants and true inputs. "estimated" has explicit constants, but inputs
        from data. A "rate" lacks an unknown constant factor: it shows a trend, and is never a probability.
    quantity : str
        A description of the bounded quantity.
    law : GeneralizedChi2 or None
        For a distance between distributions, the reference distribution.
    terms : mapping
        The candidates whose minimum is `value`, or for a rate the terms whose sum is `value`, unless the
        function that returned the bound documents otherwise.
    vacuous : bool
        Whether the bound is trivially true, as a bound of 1 on a probability is.
    """

    value: float
    kind: Kind
    quantity: str
    law: GeneralizedChi2 | None = None
    terms: Mapping[str, float] = dataclasses.field(default_factory=dict)
    vacuous: bool = False

    def __float__(self) -> float:
        if self.kind == "rate":
            raise TypeError(
                "a rate omits an unknown constant, so it cannot be converted to float; use .terms"
            )
        return self.value


def build_probability_bound(
    terms: Mapping[str, float], kind: Kind, quantity: str, distribution: GeneralizedChi2 | None = None
) -> Bound:
    value = min([1.0, *terms.values()])
    return Bound(value, kind, quantity, distribution, terms, vacuous=value == 1)
