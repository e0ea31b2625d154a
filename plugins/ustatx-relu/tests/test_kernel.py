import decimal
import os
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
import ustatx_relu
from scipy.integrate import quad
from ustatx_relu import ArcCosine, Gaussian, Uniform, arccos_kernel

import ustatx as ux
from ustatx.testing import check_kernel


def compute_closed_form(a, b, sb=1.0, sv=1.0):
    norms = np.sqrt(np.outer(sb**2 + sv**2 * (a**2).sum(1), sb**2 + sv**2 * (b**2).sum(1)))
    angle = np.arccos(((sb**2 + sv**2 * a @ b.T) / norms).clip(-1, 1))
    return norms * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)


def compute_arctan(tangent):
    """Halve the angle until it equals its tangent to the working precision."""
    for _ in range(150):
        tangent /= 1 + (1 + tangent**2).sqrt()
    return tangent * 2**150


def compute_high_precision(a, b, sb, sv):
    with decimal.localcontext(prec=120):
        u, v = ([Decimal(sb), *(Decimal(sv) * Decimal(value) for value in row)] for row in (a, b))
        dot, squared_norms = np.dot(u, v), np.dot(u, u) * np.dot(v, v)
        area, pi = abs(squared_norms - dot**2).sqrt(), 4 * compute_arctan(Decimal(1))
        angle = 2 * compute_arctan(area / (squared_norms.sqrt() + dot))
        return float((area + (pi - angle) * dot) / (2 * pi))


def test_kernel_matches_reference_values():
    pairs = [([0], [0]), ([0], [1]), ([1], [-1]), ([1, 0], [1, 2])]
    actual = [arccos_kernel([a], [b]).item() for a, b in pairs]
    assert actual == pytest.approx([0.5, 0.53415494, 1 / np.pi, 1.14607143], abs=1e-8)


@pytest.mark.parametrize("dimension", [1, 2, 7, 8, 100, 127, 128, 300])
@pytest.mark.parametrize("row_counts", [(1, 1), (3, 33), (131, 95)])
def test_kernel_matches_closed_form_for_all_tile_shapes(row_counts, dimension):
    rng = np.random.default_rng(dimension)
    # A common factor makes many pairs nearly parallel, and many nearly opposite.
    a, b = (rng.normal(size=(count, dimension)) + 3 * rng.normal(size=(count, 1)) for count in row_counts)
    expected = compute_closed_form(a, b, 0.7, 1.3)
    np.testing.assert_allclose(arccos_kernel(a, b, 0.7, 1.3), expected, 1e-12, 1e-13 * dimension)


@pytest.mark.parametrize("dimension", [1, 3, 20, 150])
@pytest.mark.parametrize("sign", [1, -1])
def test_kernel_is_accurate_for_nearly_collinear_rows(sign, dimension):
    rng = np.random.default_rng(dimension)
    for angle in 10.0 ** -np.arange(1, 15):
        a = rng.normal(size=dimension) / (angle if sign < 0 else 1)  # opposite rows must dominate the bias
        b = sign * rng.uniform(0.5, 2) ** (sign < 0) * a * (1 + angle * rng.normal(size=dimension))
        expected = compute_high_precision(a, b, 0.3, 1.7)
        assert arccos_kernel([a], [b], 0.3, 1.7).item() == pytest.approx(expected, rel=3e-15, abs=0)


def test_kernel_is_accurate_at_all_angles():
    a, angles = np.array([1e3, 0]), np.linspace(0, np.pi, 120)
    b = 700 * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = [compute_high_precision(a, row, 1, 1) for row in b]
    np.testing.assert_allclose(arccos_kernel([a], b)[0], expected, 3e-15)


@pytest.mark.parametrize("is_baseline_only", [False, True])
@pytest.mark.parametrize("instruction_set", ux.show_config(as_dict=True)["usable_instruction_sets"])
def test_widest_built_tile_loads_without_scikit_learn(instruction_set, is_baseline_only, tmp_path):
    if is_baseline_only:  # as in a universal2 build
        ignore = shutil.ignore_patterns("_tile_avx*")
        shutil.copytree(ustatx_relu.__path__[0], tmp_path / "ustatx_relu", ignore=ignore)
    expected_module = f"ustatx_relu._tile_{'baseline' if is_baseline_only else instruction_set}"
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70, 140)) + 3 * rng.normal(size=(70, 1))
    np.save(tmp_path / "x.npy", x)
    script = f"""
import sys, numpy as np, ustatx as ux
x = np.load("x.npy")
ux.mmd2(x, x, kernel="arccos")
assert "sklearn" not in sys.modules and "{expected_module}" in sys.modules
np.save("k.npy", sys.modules["ustatx_relu"].arccos_kernel(x))
"""
    environment = os.environ | {"USTATX_INSTRUCTION_SET": instruction_set}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "k.npy"), compute_closed_form(x, x), 1e-12, 1e-11)


@pytest.mark.parametrize(
    ("distribution", "dimension"), [(Gaussian(0.5, 2), 1), (Gaussian(2, 0.5), 3), (Uniform(2), 1)]
)
def test_kernel_matches_monte_carlo_mean(distribution, dimension):
    rng = np.random.default_rng(0)
    x, (biases, weights) = 2 * rng.normal(size=(8, dimension)), distribution.draw(100_000, dimension, rng)
    activations = np.maximum(x @ weights.T + biases, 0)
    standard_errors = np.sqrt(activations**2 @ activations.T**2) / len(biases)
    assert (
        abs(activations @ activations.T / len(biases) - distribution.kernel(x, x)) <= 5 * standard_errors
    ).all()


def test_uniform_kernel_matches_quadrature():
    x = np.array([-5, -2.5, -2, -0.3, 1.1, 2, 3, 7])[:, None]

    def integrate_kernel(a, b):
        return quad(lambda kink: max((a - kink) * (b - kink), 0) / 8, -2, 2, points=np.clip([a, b], -2, 2))[0]

    np.testing.assert_allclose(Uniform(2).kernel(x, x), np.vectorize(integrate_kernel)(x, x.T), 0, 1e-13)


def test_gaussian_weight_function_matches_quadrature():
    def evaluate_integrand(v, x):  # v^2 times the joint density of v and the kink
        return abs(v) ** 3 * np.exp(-((v * x / 0.5) ** 2 + (v / 3) ** 2) / 2) / (2 * np.pi * 0.5 * 3)

    for x in (0, 0.4, -2):
        assert Gaussian(0.5, 3).g(x) == pytest.approx(2 * quad(evaluate_integrand, 0, np.inf, args=x)[0])


@pytest.mark.parametrize("kernel", ["arccos", ArcCosine(0.2, 3)])
def test_kernel_passes_conformance_checks(kernel):
    check_kernel(kernel)


@pytest.mark.parametrize("statistic", ["mmd", "hsic"])
def test_inference_matches_precomputed_kernel(statistic):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    if statistic == "mmd":
        y, estimate, test, keywords = 1.5 * rng.normal(size=(200, 4)), ux.mmd2, ux.mmd_test, ["kernel"]
        grams = np.split(compute_closed_form(np.vstack([x, y]), np.vstack([x, y])), [300])
    else:
        y, estimate, test = abs(x) + rng.normal(size=x.shape) / 2, ux.hsic, ux.hsic_test
        keywords, grams = ["kernel_x", "kernel_y"], (compute_closed_form(x, x), compute_closed_form(y, y))

    def compute_results(samples, kernel):
        options = dict.fromkeys(keywords, kernel) | {"standardize": False}
        result, test_result = estimate(*samples, **options), test(*samples, rng=0, **options)
        interval, limit = result.confidence_interval(), result.limit()
        assert test_result.pvalue == 0.001
        return result.value, interval.low, interval.high, limit.ppf(0.9), result.berry_esseen().value

    assert compute_results((x, y), "arccos") == pytest.approx(compute_results(grams, "precomputed"), rel=1e-6)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", 1e-200])
@pytest.mark.parametrize("name", ["sb", "sv"])
def test_invalid_parameters_are_rejected(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        ArcCosine(**{name: value})


def test_overflowing_rows_are_rejected():
    with pytest.raises(ValueError, match="rescale"):
        arccos_kernel([[1e200]])
