import doctest
import importlib
import inspect
import pkgutil
import re
import sys
import types

import pytest
from doc_examples import ROOT, get_examples, get_migration_rows, matches_documented_value, read_page

import ustatx

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]
MODULES = [module_info.name for module_info in pkgutil.walk_packages(ustatx.__path__, "ustatx.")]
DOCUMENTED_MODULES = re.findall(r"^   (ustatx\S*)$", read_page("docs/api.md"), re.MULTILINE)
# ustatx exports the public names of these modules.
INTERNAL_MODULES = (
    "ustatx.inference",
    "ustatx.population",
    "ustatx.registry",
)


@pytest.fixture
def run_page(monkeypatch, tmp_path, capsys):
    def execute_page(page):
        module = types.ModuleType("page")  # a real module, so that its classes pickle
        monkeypatch.setitem(sys.modules, "page", module)
        monkeypatch.chdir(tmp_path)
        for block, expected_output in get_examples(page):
            exec(compile(block, page, "exec"), vars(module))
            output = capsys.readouterr().out
            assert not expected_output or doctest.OutputChecker().check_output(
                expected_output, output, doctest.ELLIPSIS
            ), output
        return vars(module)

    return execute_page


@pytest.mark.parametrize("page", [page for page in PAGES if get_examples(page)])
def test_page_examples_print_documented_output(page, run_page):
    run_page(page)


@pytest.mark.parametrize("library", ["hyppo", "dcor", "alibi-detect", "torchmetrics"])
def test_migration_calls_match_peer_library_values(library, run_page):
    namespace, rows = run_page("docs/migration.md"), get_migration_rows("docs/migration.md", library)
    assert rows
    for row in rows:
        assert matches_documented_value(eval(row.ustatx_call, namespace), row), row


def test_reference_lists_every_public_module():
    public = {name for name in MODULES if "._" not in name and not name.startswith(INTERNAL_MODULES)}
    assert set(DOCUMENTED_MODULES) == {"ustatx", *public}


def iterate_public_callables(module):
    """Yield (name, object) for the public functions and classes, and for their methods that ustatx defines."""
    defined = [name for name, value in vars(module).items() if inspect.getmodule(value) is module]
    for name in getattr(module, "__all__", defined):
        value = getattr(module, name)
        if name.startswith("_") or not (inspect.isfunction(value) or inspect.isclass(value)):
            continue
        yield name, value
        for member_name, member in inspect.getmembers(value, callable) if inspect.isclass(value) else ():
            is_from_package = (getattr(member, "__module__", None) or "").startswith("ustatx")
            if is_from_package and not member_name.startswith("_"):
                yield f"{name}.{member_name}", member


@pytest.mark.parametrize("module", DOCUMENTED_MODULES)
def test_docstrings_document_every_parameter(module):
    callables = dict(iterate_public_callables(importlib.import_module(module)))
    assert callables
    for name, value in callables.items():
        # A method may inherit its docstring. A class may not, nor keep the signature that @dataclass puts there.
        docstring = inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
        assert docstring, f"{name} has no docstring"
        assert not docstring.startswith(f"{name}("), f"{name} has no docstring"
        section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w+\n-+$|\Z)", docstring, re.MULTILINE | re.DOTALL)
        if section or (inspect.isfunction(value) and "." not in name):
            entries = re.findall(r"^(\S.*?)(?: : .*)?$", section[1] if section else "", re.MULTILINE)
            documented = [parameter.lstrip("*") for entry in entries for parameter in entry.split(", ")]
            parameters = inspect.signature(inspect.unwrap(value)).parameters  # with **options as written
            assert documented == [parameter for parameter in parameters if parameter != "self"], name


def test_paths_in_architecture_page_exist():
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.pyx|\.pxi))`", read_page("docs/architecture.md"))
    assert paths
    assert [path for path in paths if not ((ROOT / "ustatx" / path).exists() or (ROOT / path).exists())] == []


def test_doctests_pass():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES if "_native" not in name]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)
