"""Replaces the functions in a statistic by their names, because a closure or a partial can hold the input rows."""

import contextlib
import pkgutil
import sys
import types
from typing import Any, NoReturn

from ustatx._utils.records import get_attributes, replace_fields
from ustatx._utils.results import get_function_name
from ustatx.kernels import Kernel
from ustatx.statistics import Statistic


class FunctionReference:
    """Unpickles as the function that `module_name` has under `name`, or else as a placeholder that cannot be called."""

    def __init__(self, module_name: str | None, name: str, description: str) -> None:
        self._module_name, self.__qualname__, self._description = module_name, name, description

    def __repr__(self) -> str:
        return self._description

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_function, (self._module_name, self.__qualname__, self._description)

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise RuntimeError(
            f"a pickled result keeps only the name of the function {self.__qualname__!r}, which cannot be imported "
            "here; define it at the top level of a module, or pass the original kernel or statistic"
        )


def _load_function(module_name: str | None, name: str, description: str) -> Any:
    if module_name is not None:
        with contextlib.suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(f"{module_name}:{name}")
    return FunctionReference(module_name, name, description)


def _create_reference(function: Any) -> FunctionReference:
    """cloudpickle would store a function of `__main__` with the global variables that it reads."""
    name, module_name = get_function_name(function), getattr(function, "__module__", None)
    is_importable = getattr(sys.modules.get(module_name or ""), name, None) is function
    description = repr(function) if isinstance(function, types.FunctionType) else f"<{name}>"
    return FunctionReference(module_name if is_importable else None, name, description)


def replace_functions(value: Any) -> Any:
    """Return a copy of a statistic, a kernel or a parameter, with a `FunctionReference` for each callable in it."""
    if isinstance(value, Kernel | Statistic):
        return replace_fields(value, **replace_functions(get_attributes(value)))
    if type(value) in (tuple, list):
        return type(value)(map(replace_functions, value))
    if type(value) is dict:
        return {key: replace_functions(item) for key, item in value.items()}
    if callable(value) and not isinstance(value, type | FunctionReference):
        return _create_reference(value)
    return value
