"""No module reads an underscore member that another module defines."""

import ast
from pathlib import Path

import ustatx

PACKAGE_DIRECTORY = Path(ustatx.__file__).parent
STANDARD_LIBRARY_MEMBERS = {"_asdict", "_replace", "_getframe"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in STANDARD_LIBRARY_MEMBERS


def find_foreign_members(source):
    """A subclass may use its parent's protected members through `self`."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            if ast.unparse(node.value) not in ("self", "super()"):
                used.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            package = PACKAGE_DIRECTORY.parent.joinpath(*node.module.split("."))
            used |= {alias.name for alias in node.names if not any(package.glob(f"{alias.name}*"))}
    return sorted(filter(is_private, used - defined))


def test_foreign_members_are_detected():
    source = "from ustatx.bounds import _helper\nestimate._analysis\nself._inherited"
    assert find_foreign_members(source) == ["_analysis", "_helper"]


def test_no_module_uses_foreign_private_members():
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    violations = {str(path): find_foreign_members(path.read_text(encoding="utf-8")) for path in paths}
    assert {name: members for name, members in violations.items() if members} == {}
