"""Helpers for frozen records."""

import functools
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Lock-free. In Python 3.11, functools' version has one lock for all instances, which can deadlock a fork."""

        def __init__(self, function):
            self.function, self.name, self.__doc__ = function, function.__name__, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.name] = self.function(instance)
            return value


@functools.lru_cache(256)
def _get_slots(cls: type) -> list[str]:
    return [
        name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if not name.startswith("__")
    ]


def get_attributes(record: Any) -> dict[str, Any]:
    """Return the attributes of an instance, including those in slots."""
    return vars(record) | {name: getattr(record, name) for name in _get_slots(type(record))}  # type: ignore[arg-type]


def replace_fields(record: T, **fields: Any) -> T:
    """Return a copy with `fields` replaced. Unlike dataclasses.replace, this calls no subclass's `__init__`."""
    updated_record = object.__new__(type(record))
    updated_record.__dict__.update(record.__dict__, **fields)
    for name in _get_slots(type(record)):  # type: ignore[arg-type]
        object.__setattr__(updated_record, name, updated_record.__dict__.pop(name, getattr(record, name)))
    return updated_record


__all__ = ["cached_property", "get_attributes", "replace_fields"]
