"""Sphinx's settings. `make docs` builds the manual into build/docs."""

import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

import ustatx
from ustatx._utils.records import cached_property

project = "ustatx"
release = ustatx.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes = False  # a quoted word is usually a string to type

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings give the types in words
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"ustatx {release}"
html_show_copyright = False
html_math_renderer = "mathml"


def public_names(module_name: str) -> list[tuple[str, str]]:
    """(kind, name), functions first. Autosummary's own lists leave out lazily imported names and plain objects."""
    module = importlib.import_module(module_name)
    defined = [name for name, value in vars(module).items() if inspect.getmodule(value) is module]
    values = {name: getattr(module, name) for name in getattr(module, "__all__", defined) if name[0] != "_"}
    kinds = {"function": inspect.isroutine, "class": inspect.isclass, "module": inspect.ismodule}
    found = [
        (next((kind for kind, test in kinds.items() if test(value)), "data"), name)
        for name, value in values.items()
    ]
    return sorted((pair for pair in found if pair[0] != "module"), key=lambda pair: pair[0] != "function")


_modules = re.findall(r"^   (ustatx\S*)$", Path(__file__).with_name("api.md").read_text(), re.MULTILINE)
autosummary_context = {"public": {name: public_names(name) for name in _modules}}


def escape_bars(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    """Docstrings write a norm as |x|, which reStructuredText would take for a substitution."""
    for k, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[k] = re.sub(r"(`+[^`]*`+)|\|", lambda match: match[1] or r"\|", line)


def name_public_base(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    """A class such as RBF has its parameters and methods from a base, which is documented beside it."""
    if what == "class":
        public = sys.modules[name.rpartition(".")[0]].__all__
        if bases := [base.__name__ for base in obj.__mro__[1:] if base.__name__ in public]:
            lines += ["", f"A subclass of `{bases[0]}`."]


def hide_private_fields(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, signature: str, _: str
) -> Any:
    return signature and (re.sub(r", _\w+(=[^,)]*)?", "", signature), None)


def is_skipped(app: Sphinx, what: str, name: str, obj: Any, skip: bool, options: Any) -> bool | None:
    """A class's docstring or signature gives its fields; and scikit-learn's methods are in its own manual."""
    is_field = not (callable(obj) or isinstance(obj, property | cached_property))
    is_foreign = (getattr(obj, "__module__", None) or "").startswith("sklearn")
    return True if what == "class" and (is_field or is_foreign) else None


def write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so the manual reads offline, as it would not with MathJax."""
    is_block = isinstance(node, nodes.math_block)
    mathml = tex2mathml(node.astext(), as_block=is_block)
    writer.body.append(f"<p>{mathml}</p>" if is_block else mathml)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("autodoc-process-docstring", escape_bars)
    app.connect("autodoc-process-docstring", name_public_base)
    app.connect("autodoc-process-signature", hide_private_fields)
    app.connect("autodoc-skip-member", is_skipped)
