"""Tests of partial builds and of dependency metadata. `.ci/run` builds and installs the distributions."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ustatx
from ustatx import _native

ROOT = Path(__file__).parents[1]
PLUGIN_NAMES = sorted(path.parent.name for path in ROOT.glob("plugins/*/pyproject.toml"))


def read_pyproject(directory):
    return tomllib.loads((directory / "pyproject.toml").read_text(encoding="utf-8"))


def get_package_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def expand_dependency_group(name):
    for entry in read_pyproject(ROOT)["dependency-groups"][name]:
        yield from [entry] if isinstance(entry, str) else expand_dependency_group(entry["include-group"])


@pytest.mark.parametrize("omitted_sets", [["avx2", "avx512"], ["avx512"]])
def test_import_selects_only_built_instruction_sets(omitted_sets, tmp_path):
    ignore = shutil.ignore_patterns(*(f"{name}.*" for name in omitted_sets))
    shutil.copytree(Path(ustatx.__file__).parent, tmp_path / "ustatx", ignore=ignore)
    environment = {key: value for key, value in os.environ.items() if key != "USTATX_INSTRUCTION_SET"}
    script = "from ustatx._native import *; print(INSTRUCTION_SET, *INSTRUCTION_SETS)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    expected = [name for name in _native.INSTRUCTION_SETS if name not in omitted_sets]
    assert output.split() == [expected[-1], *expected]


def test_default_test_group_has_no_gpu_framework_or_exact_pin():
    requirements = list(expand_dependency_group("test"))
    assert get_package_names(requirements).isdisjoint({"torch", "jax", "jaxlib", "triton"})
    assert not any("==" in str(Requirement(requirement).specifier) for requirement in requirements)
    assert get_package_names(expand_dependency_group("frameworks")) >= {"torch", "jax"}


@pytest.mark.parametrize("plugin_name", PLUGIN_NAMES)
def test_plugin_does_not_request_ustatx_from_an_index(plugin_name):
    pyproject = read_pyproject(ROOT / "plugins" / plugin_name)
    requirements = pyproject["build-system"]["requires"] + pyproject["project"]["dependencies"]
    assert "ustatx" not in get_package_names(requirements)


@pytest.mark.parametrize("path", ["include/ustatx.h", "capi.pxd"])
def test_vendored_c_api_matches_original(path):
    vendored_path = ROOT / "plugins/ustatx-ranking/vendor/ustatx" / Path(path).name
    assert vendored_path.read_bytes() == (ROOT / "ustatx" / path).read_bytes()
