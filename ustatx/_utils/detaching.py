"""Pickling of results without their input rows. A result that no longer refers to its rows is detached."""

import abc
import copy
from collections.abc import Callable
from typing import Any, Self

from ustatx._utils.records import replace_fields


class Detachable(abc.ABC):
    """An object whose pickle is that of its detached copy. `copy.copy` and `copy.deepcopy` keep the rows."""

    @abc.abstractmethod
    def _detach(self) -> Self:
        """Return a copy that refers to no input rows. It must accept an object that is already detached."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self._detach())

    def __copy__(self) -> Self:
        return replace_fields(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = duplicate = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate


def run_capturing_error(compute: Callable[[], object]) -> str | None:
    """Run `compute`, and return a description of its error if it raises one.

    A result must be picklable even if its rows cannot be read again, as when they were edited or their Dask client
    has closed. The description is reported by the methods that lack what `compute` would have cached.
    """
    try:
        compute()
    except Exception as error:
        return f"{type(error).__name__}: {error!s:.300}"
    return None
