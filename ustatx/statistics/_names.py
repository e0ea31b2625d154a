"""Conversion of a `statistic` argument to a Statistic, and the registry of statistic names."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

from ustatx._utils.indexing import Array
from ustatx._utils.registry import Registry
from ustatx.statistics._base import Statistic
from ustatx.statistics._classical import Gini, Kendall, Variance
from ustatx.statistics._kernel import HSIC, KSD, MMD, DCor, DCov, Energy

StatisticLike: TypeAlias = Statistic | str | Callable[[Array, Array], Array]

_BUILTIN_STATISTICS = {
    "mmd": MMD,
    "energy": Energy,
    "ksd": KSD,
    "hsic": HSIC,
    "dcov": DCov,
    "dcor": DCor,
    "variance": Variance,
    "gini": Gini,
    "kendall": Kendall,
}
_STATISTICS = Registry("statistic", Statistic, _BUILTIN_STATISTICS)


@dataclasses.dataclass(frozen=True)
class Summand(Statistic):
    """A plain function, as the summand of a one-sample statistic."""

    function: Callable[[Array, Array], Array]

    def summand(self, a: Array, b: Array) -> Array:
        return self.function(a, b)


def as_statistic(statistic: StatisticLike) -> Statistic:
    if isinstance(statistic, str):
        return _STATISTICS.get_instance(statistic)
    if isinstance(statistic, Statistic):
        return statistic
    if callable(statistic) and not isinstance(statistic, type):
        return Summand(statistic)
    raise TypeError(
        f"statistic must be a Statistic, the name of one, or a function of two blocks of rows, got {statistic!r}"
    )


def register_statistic(
    name: str, statistic: Callable[[], Statistic] | Statistic, *, replace: bool = False
) -> None:
    """Make a statistic available by name in this process.

    Parameters
    ----------
    name : str
    statistic : Statistic or callable
        A statistic, or a class or function that returns one when called without arguments.
    replace : bool
        Whether to replace an existing statistic of this name.
    """
    _STATISTICS.register_instance(name, statistic, replace)


def available_statistics() -> list[str]:
    """Return the names of the built-in, installed and registered statistics. No plugin is imported."""
    return _STATISTICS.list_names()
