"""Lookup of kernels and statistics by name: built-ins, entry points and registration."""

import subprocess
import sys

import oracles
import pytest

import ustatx as ux
from ustatx import kernels, statistics
from ustatx._utils.registry import Registry
from ustatx.kernels._names import as_kernel
from ustatx.statistics._names import as_statistic

BUILTIN_SCRIPT = """
import ustatx as ux
print(ux.mmd2([0, 1, 2], [1, 3, 5]).value, ux.estimate("gini", [0, 1, 5]).value)
print(ux.show_config(as_dict=True)["version"], "rbf" in ux.available_kernels())
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that installs a distribution whose entry points all load its module's `Plugin`."""
    monkeypatch.syspath_prepend(tmp_path)

    def write_distribution(name, source, entry_names):
        (tmp_path / f"plugin_{name}.py").write_text(source)
        (metadata_directory := tmp_path / f"{name}_dist-1.dist-info").mkdir()
        (metadata_directory / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}-dist\nVersion: 1\n"
        )
        entries = "".join(f"{entry_name} = plugin_{name}:Plugin\n" for entry_name in entry_names)
        (metadata_directory / "entry_points.txt").write_text(
            f"[ustatx.kernels]\n{entries}[ustatx.statistics]\n{entries}"
        )

    return write_distribution


def assert_builtins_work(setup_code):
    output = subprocess.check_output(
        [sys.executable, "-W", "error", "-c", setup_code + BUILTIN_SCRIPT], text=True
    )
    mmd2, gini, version, is_listed = output.split()
    assert float(mmd2) == pytest.approx(oracles.compute_mmd2([0, 1, 2], [1, 3, 5], oracles.make_rbf(2)))
    assert float(gini) == pytest.approx((1 + 5 + 4) / 3)
    assert (version, is_listed) == (ux.__version__, "True")


def test_builtins_work_without_package_metadata():
    assert_builtins_work(
        "import importlib.metadata\nimportlib.metadata.Distribution.discover = lambda **_: iter(())"
    )


def test_entry_point_cannot_shadow_a_builtin(install_plugin, tmp_path):
    install_plugin("shadow", "from ustatx.kernels import Linear as Plugin", ["rbf", "gini"])
    assert_builtins_work(f"import sys\nsys.path.insert(0, {str(tmp_path)!r})")


@pytest.mark.parametrize(
    ("module", "convert", "class_names"),
    [
        (
            kernels,
            as_kernel,
            "RBF IMQ Laplacian Matern Rational_Quadratic Linear Polynomial Precomputed Distance",
        ),
        (statistics, as_statistic, "MMD Energy KSD HSIC DCov DCor Variance Gini Kendall"),
    ],
)
def test_builtin_names_give_default_instances(module, convert, class_names):
    for class_name in class_names.split():
        assert convert(class_name.lower()) == getattr(module, class_name.replace("_", ""))()


def test_entry_points_load_lazily_and_fail_independently(install_plugin):
    install_plugin("valid", "from ustatx.kernels import IMQ as Plugin", ["valid", "shared"])
    install_plugin("broken", "import a_missing_dependency", ["broken"])
    install_plugin("conflicting", "Plugin = dict", ["shared", "wrong_type"])
    registry = Registry("kernel", kernels.Kernel, {"rbf": kernels.RBF})
    assert {"rbf", "valid", "shared", "broken", "wrong_type"} <= set(registry.list_names())
    assert registry.get_instance("rbf") == kernels.RBF()
    assert not {"plugin_valid", "plugin_broken", "plugin_conflicting"} & set(sys.modules)
    for name, message in [
        ("broken", "broken-dist.*a_missing_dependency"),
        ("shared", "(?=.*valid-dist).*conflicting-dist"),
        ("wrong_type", "conflicting-dist"),
    ]:
        with pytest.raises(ux.PluginError, match=message):
            registry.get_instance(name)
    assert registry.get_instance("valid") == kernels.IMQ()


def test_registration_adds_or_replaces_a_name(monkeypatch):
    monkeypatch.setattr(
        "ustatx.kernels._names._KERNELS", Registry("kernel", kernels.Kernel, {"rbf": kernels.RBF})
    )
    monkeypatch.setattr(
        "ustatx.statistics._names._STATISTICS", Registry("statistic", statistics.Statistic, {})
    )
    ux.register_statistic("custom", statistics.Variance)
    assert "custom" in ux.available_statistics()
    assert ux.estimate("custom", [0, 1, 5]).value == pytest.approx(7)
    with pytest.raises(ValueError, match="already named 'rbf'"):
        ux.register_kernel("rbf", kernels.IMQ)
    ux.register_kernel("rbf", kernels.IMQ(2.0), replace=True)
    assert as_kernel("rbf") == kernels.IMQ(2.0)
    with pytest.raises(TypeError, match="must be a Kernel"):
        ux.register_kernel("list", list)
    with pytest.raises(ValueError, match=r"unknown kernel 'list'; use one of .*rbf"):
        as_kernel("list")
