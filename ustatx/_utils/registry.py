"""Lookup of kernels and statistics by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ustatx._utils.records import cached_property

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


class PluginError(ImportError):
    """An installed plugin cannot be used."""


class Registry(Generic[T]):
    """Maps names to instances of `base_class`: registered ones first, then `builtins`, then entry points.

    Built-ins need no package metadata, and an entry point is imported only when its name is looked up.
    """

    def __init__(self, kind: str, base_class: type[T], builtins: Mapping[str, Callable[[], T]]) -> None:
        self._kind, self._base_class = kind, base_class
        self._instances = {name: factory() for name, factory in builtins.items()}

    @cached_property
    def _entry_points(self) -> dict[str, list[EntryPoint]]:
        from importlib.metadata import entry_points  # Deferred, because the import is slow.

        entries_by_name: dict[str, list[EntryPoint]] = {}
        for entry in entry_points(group=f"ustatx.{self._kind}s"):
            entries_by_name.setdefault(entry.name, []).append(entry)
        return entries_by_name

    def list_names(self) -> list[str]:
        return sorted({*self._entry_points, *self._instances})

    def register_instance(self, name: str, factory: Callable[[], T] | T, replace: bool) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"name must be a non-empty string, got {name!r}")
        if not replace and name in self.list_names():
            raise ValueError(
                f"a {self._kind} is already named {name!r}; use another name, or pass replace=True"
            )
        self._instances[name] = self._create_instance(factory)

    def get_instance(self, name: str) -> T:
        if name not in self._instances:
            self._instances[name] = self._load_entry_point(name)
        return self._instances[name]

    def _load_entry_point(self, name: str) -> T:
        entries = self._entry_points.get(name)
        if not entries:
            raise ValueError(f"unknown {self._kind} {name!r}; use one of {', '.join(self.list_names())}")
        distributions = " and ".join(entry.dist.name if entry.dist else entry.module for entry in entries)
        if len(entries) > 1:
            raise PluginError(
                f"the distributions {distributions} each provide a {self._kind} named {name!r}; uninstall one, or "
                "pass an instance instead of the name"
            )
        try:
            return self._create_instance(entries[0].load())
        except Exception as error:
            raise PluginError(
                f"the {self._kind} {name!r} of the distribution {distributions} failed to load: {error!r}"
            ) from error

    def _create_instance(self, factory: Any) -> T:
        instance = factory() if callable(factory) and not isinstance(factory, self._base_class) else factory
        if not isinstance(instance, self._base_class):
            raise TypeError(
                f"{self._kind} must be a {self._base_class.__name__} or a callable that returns one, got {factory!r}"
            )
        return instance
