"""Adjustments that `__init_subclass__` makes to the classes of plugins."""

import copy
import dataclasses
import inspect
from collections.abc import Collection, Sequence
from typing import Any


def find_definitions(cls: type, names: Sequence[str], ignored: Collection[type]) -> list[tuple[type, str]]:
    """Return each class that defines one of `names`, with the first of them that it defines, in resolution order."""
    pairs = [
        (base, [name for name in names if name in vars(base)]) for base in cls.__mro__ if base not in ignored
    ]
    return [(base, defined[0]) for base, defined in pairs if defined]


def find_outdated_attributes(cls: type, definitions: Sequence[tuple[type, str]], *names: str) -> list[str]:
    """Return the attributes that `cls` inherits from a class whose definition has since been overridden."""
    newer = cls.__mro__[: cls.__mro__.index(definitions[1][0])] if definitions[1:] else cls.__mro__
    return [name for name in names if hasattr(cls, name) and not any(name in vars(base) for base in newer)]


class _AnyPositional(list[dataclasses.Field[Any]]):
    """True if one of these fields is positional, which is known only once the decorator has read its options."""

    def __bool__(self) -> bool:
        return not all(field.kw_only for field in self)


def allow_required_fields(cls: type) -> None:
    """If `cls` has a positional dataclass field with no default, make the inherited optional fields keyword-only.

    `dataclass` puts inherited fields first, and would otherwise refuse a required field after an optional one.
    """
    if vars(cls).keys() & {"__init__", "__slots__"}:
        return
    declared = inspect.get_annotations(cls)
    inherited: dict[str, dataclasses.Field[Any]] = {}
    for base in reversed(cls.__mro__[1:]):
        fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
        inherited |= {
            field.name: field for field in fields if field.name not in declared and not field.kw_only
        }
    names = [
        name for name, kind in declared.items() if "ClassVar" not in str(kind) and "KW_ONLY" not in str(kind)
    ]
    own: dict[str, Any] = {name: getattr(cls, name, dataclasses.field()) for name in names}
    required = _AnyPositional(field for field in [*own.values(), *inherited.values()] if _is_required(field))
    optional = {
        name: copy.copy(field) for name, field in inherited.items() if field.init and not _is_required(field)
    }
    if len(required) and optional:
        for field in optional.values():
            field.kw_only = required  # type: ignore[assignment]
        for name, field in (
            optional | {name: field for name, field in own.items() if _is_required(field)}
        ).items():
            setattr(cls, name, field)
        cls.__annotations__ = declared | {name: field.type for name, field in optional.items()}


def _is_required(field: object) -> bool:
    return isinstance(field, dataclasses.Field) and field.init and field.default is field.default_factory
