"""Selects the compiled core for the widest instruction set that was built and that the CPU supports."""

import importlib.util
import os
from types import ModuleType

try:
    from ustatx._native.cpu import instruction_sets
except ModuleNotFoundError as error:
    raise ImportError(
        "ustatx's compiled core is not built. This is usually a source checkout shadowing the installed "
        "package: run Python from another directory, or build in place with `make build`."
    ) from error

_MODULE_NAMES = {"baseline": "ustatx._core", "avx2": "ustatx._native.avx2", "avx512": "ustatx._native.avx512"}
# A build can omit modules that the CPU supports: a universal2 build for macOS has only the baseline module.
INSTRUCTION_SETS = [name for name in instruction_sets() if importlib.util.find_spec(_MODULE_NAMES[name])]
INSTRUCTION_SET = os.environ.get("USTATX_INSTRUCTION_SET", INSTRUCTION_SETS[-1])


def load_core(instruction_set: str) -> ModuleType:
    if instruction_set not in INSTRUCTION_SETS:
        raise ImportError(
            f"USTATX_INSTRUCTION_SET must be one of {INSTRUCTION_SETS}, which this CPU and this build both "
            f"support, got {instruction_set!r}; unset it to select the widest"
        )
    return importlib.import_module(_MODULE_NAMES[instruction_set])


core = load_core(INSTRUCTION_SET)
