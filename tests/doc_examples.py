"""Runs and compiles the examples in the docs."""

import importlib
import math
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import ustatx

ROOT = Path(__file__).parents[1]
SETUP_TEMPLATE = """
from Cython.Build import cythonize
from setuptools import Extension, setup
setup(ext_modules=cythonize([Extension({name!r}, [{file!r}], include_dirs=[{include!r}])], include_path=[{root!r}]))
"""


class MigrationRow(NamedTuple):
    """A row of the migration page: two calls, and the value that the other library gave."""

    peer_call: str
    ustatx_call: str
    is_resampled: bool
    value: float


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.DOTALL | re.MULTILINE)


def get_examples(page):
    """Each python block, with what it prints if a text block follows it directly."""
    return re.findall(
        r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", read_page(page), re.DOTALL | re.MULTILINE
    )


def get_migration_rows(page, library):
    section = read_page(page).split(f"\n## {library}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return [
        MigrationRow(
            peer_call.strip("`"),
            ustatx_call.strip("`"),
            value.startswith("about"),
            float(value.removeprefix("about")),
        )
        for peer_call, ustatx_call, value in rows
    ]


def matches_documented_value(value, row, repeat_count=1):
    """Compare to the documented digits. A mean of p-values from 999 resamples gets five standard errors more."""
    if not row.is_resampled:
        return math.isclose(value, row.value, rel_tol=1e-5)
    return abs(value - row.value) <= 0.005 + 5 * math.sqrt(row.value * (1 - row.value) / 999 / repeat_count)


def compile_module(directory, filename, source, include_directory=None):
    """Builds one C or Cython file against the header, and imports it."""
    name, root = Path(filename).stem, str(Path(ustatx.__file__).parents[1])
    (directory / filename).write_text(source)
    (directory / "setup.py").write_text(
        SETUP_TEMPLATE.format(
            name=name, file=filename, include=str(include_directory or ustatx.get_include()), root=root
        )
    )
    build = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "-i"], cwd=directory, capture_output=True, text=True
    )
    assert build.returncode == 0, build.stderr
    sys.path.insert(0, str(directory))
    try:
        importlib.invalidate_caches()
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(directory))
