"""The installation's version, hardware support and include directory."""

import sys
from pathlib import Path
from typing import Any

from ustatx import _native
from ustatx._utils import parallel


def show_config(*, as_dict: bool = False) -> dict[str, Any] | None:
    """Print the version, the instruction set, the default number of threads and the BLAS, or return them.

    Parameters
    ----------
    as_dict : bool
        Whether to return them instead of printing.

    Returns
    -------
    dict or None
        Its keys are "version", "instruction_set", "usable_instruction_sets", "workers" and "blas".
    """
    libraries = parallel.get_blas_controller().info()
    config = {
        "version": sys.modules["ustatx"].__version__,  # A vendored or frozen copy has no package metadata.
        "instruction_set": _native.INSTRUCTION_SET,
        "usable_instruction_sets": _native.INSTRUCTION_SETS,
        "workers": parallel.resolve_worker_count(None),
        "blas": sorted({f"{library['internal_api']} {library['version']}" for library in libraries}),
    }
    if as_dict:
        return config
    for key, value in config.items():
        print(f"{key.replace('_', ' ')}: {', '.join(value) if isinstance(value, list) else value}")
    return None


def get_include() -> str:
    """Return the directory that contains ustatx.h."""
    return str(Path(__file__).parents[1] / "include")
