"""Data on which the textbook formulas lose precision."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import oracles
import pytest
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import kernels
from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.options import ExecutionOptions
from ustatx._expression.metrics import DOT
from ustatx._expression.term import create_metric_node
from ustatx._inputs.sources.base import ArraySource

TWO_ARGUMENT_ESTIMATORS = [ux.mmd2, ux.energy, ux.hsic, ux.dcov2, ux.dcor2]


def get_value_and_error(result):
    return result.value, result.standard_error


@pytest.mark.parametrize("use_float32", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        np.exp,
        np.log,
        np.sqrt,
        np.sign,
        abs,
        lambda t: t**-0.5,
        lambda t: 1 / t,
        lambda t: t**0.3,
        lambda t: t**-3,
    ],
)
def test_elementwise_functions_match_numpy(function, use_float32, rng, each_instruction_set):
    edge_cases = [0, -1, 1, -800, 800, 1e-9, 1e9]
    for values in (np.exp(rng.uniform(-6, 4, 5000)), -rng.uniform(0, 80, 5000), np.array(edge_cases, float)):
        values = values.astype(np.float32 if use_float32 else np.float64)
        identity = create_metric_node(
            DOT, ArraySource(np.ones((1, 1))), np.ones(1), right_rows=ArraySource(values[:, None])
        )
        with np.errstate(all="ignore"):
            expected = function(values)
        context = Context(ExecutionOptions(use_float32=use_float32))
        actual = planner.evaluate_matrix(function(identity), slice(0, 1), slice(0, len(values)), context)[0]
        np.testing.assert_allclose(actual, expected, rtol=1e-5 if use_float32 else 2e-14)


@pytest.mark.slow
def test_sum_over_ten_billion_pairs_is_accurate():
    # Repeated values make rounding errors add up rather than cancel, and give the sum a closed form.
    levels, repeat_count = [0.1, 0.7, 1.3, 2.9], 35_400
    x = np.repeat(levels, repeat_count)[:, None] * [1, 1]
    n = len(x)
    assert n * (n - 1) / 2 > 1e10
    exact = (
        sum((Fraction(a) - Fraction(b)) ** 2 for a in levels for b in levels)
        * repeat_count**2
        / (n * (n - 1))
    )
    assert ux.estimate("variance", x, algorithm="pairwise").value == pytest.approx(
        float(exact), rel=1e-13, abs=0
    )


@pytest.mark.parametrize("d", [2, 8, 1200])
@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("kind", ["duplicates", "far clusters", "outlier", "offset"])
def test_close_pairs_are_accurate(kind, precision, d, rng, each_instruction_set):
    z = rng.normal(size=(150, d))
    if kind == "duplicates":
        z = z[rng.integers(10, size=150)]
    else:
        z[{"far clusters": slice(0, None, 2), "outlier": slice(0, 1), "offset": slice(None)}[kind]] += 1e9
    x, y, bandwidth = z[:70], z[70:], math.sqrt(d)
    tolerances = {"rel": 1e-10} if precision == "double" else {"rel": 2e-3}
    result = ux.mmd2(x, y, kernel=kernels.Matern(bandwidth, 0.5), precision=precision)
    assert result.value == pytest.approx(
        oracles.compute_mmd2(x, y, lambda a, b: np.exp(-cdist(a, b) / bandwidth)), **tolerances
    )
    score = np.cos(z)
    result = ux.ksd2(z, score, kernel=kernels.RBF(bandwidth), precision=precision)
    assert result.value == pytest.approx(
        oracles.get_off_diagonal(oracles.compute_stein_rbf(z, score, bandwidth)).mean(), **tolerances
    )


@pytest.mark.parametrize("n", [30, 700])
@pytest.mark.parametrize("estimator", ["unbiased", "paired"])
def test_large_bandwidth_is_accurate(n, estimator, rng):
    # As the bandwidth b grows, b^2 times the RBF statistic tends to the linear one.
    x, y = rng.normal(size=(n, 3)), rng.normal(0.5, size=(n, 3))
    wide = ux.mmd2(x, y, kernel=kernels.RBF(1e7), estimator=estimator)
    assert 1e14 * wide.value == pytest.approx(
        oracles.compute_mmd2(x, y, lambda a, b: a @ b.T, estimator), rel=1e-9
    )
    linear = ux.mmd2(x, y, kernel="linear", estimator=estimator)
    assert 1e14 * wide.standard_error == pytest.approx(linear.standard_error, rel=1e-9)


def test_dcov_is_accurate_with_large_outlier(rng):
    x = rng.normal(size=(20, 2))
    y = x + rng.normal(size=(20, 2))
    x[3], y[3] = 1e8, -1e8
    with mpmath.workdps(50):
        a, b = (
            np.array([[mpmath.norm(mpmath.matrix(p) - mpmath.matrix(q)) for p in z] for q in z])
            for z in (x, y)
        )
        exact = (
            oracles.compute_hsic(a, b),
            oracles.compute_hsic(a, b) / mpmath.sqrt(oracles.compute_hsic(a, a) * oracles.compute_hsic(b, b)),
        )
    assert (ux.dcov2(x, y).value, ux.dcor2(x, y).value) == pytest.approx(
        [float(value) for value in exact], rel=1e-6
    )


@pytest.mark.parametrize(
    "function",
    [
        *TWO_ARGUMENT_ESTIMATORS,
        lambda x, y: ux.mmd2(x, y, kernel="linear"),
        lambda x, y: ux.hsic(x, y, kernel_x="linear"),
    ],
)
@pytest.mark.parametrize("d", [1, 7])
def test_result_is_invariant_to_large_offset(function, d, rng):
    x, y = rng.integers(100, size=(2, 60, d))
    assert get_value_and_error(function(x + 1.7e9, y + 1.7e9)) == pytest.approx(
        get_value_and_error(function(x, y)), rel=1e-10
    )


@pytest.mark.parametrize("scale", [1e-160, 1e3, 1e160])
@pytest.mark.parametrize("n", [40, 1200])
def test_result_is_scale_equivariant(scale, n, rng):
    x, y = rng.normal(size=(2, n, 6))
    for function in (ux.mmd2, ux.hsic, ux.dcor2):
        assert get_value_and_error(function(scale * x, scale * y)) == pytest.approx(
            get_value_and_error(function(x, y)), rel=1e-9
        )
    assert get_value_and_error(ux.hsic(x, scale * y)) == pytest.approx(
        get_value_and_error(ux.hsic(x, y)), rel=1e-9
    )
    assert np.divide(get_value_and_error(ux.energy(scale * x, scale * y)), scale) == pytest.approx(
        get_value_and_error(ux.energy(x, y)), rel=1e-9
    )
    root = math.sqrt(scale)
    assert np.multiply(get_value_and_error(ux.ksd2(root * x, -x / root)), scale) == pytest.approx(
        get_value_and_error(ux.ksd2(x, -x)), rel=1e-9
    )


def test_values_outside_float64_range_are_rejected(rng):
    x, y = rng.normal(size=(2, 20, 2))
    with pytest.raises(ValueError, match="rescale"):
        ux.dcov2(1e160 * x, 1e160 * y)
    x[0] = 1e200
    with pytest.raises(ValueError, match=r"at most 1e\+140 bandwidths"):
        ux.mmd2(x, y)
    x[0] = np.finfo(float).max
    with pytest.raises(ValueError, match=r"row 0 has 1\.79"):
        ux.mmd2(x, y)


@pytest.mark.parametrize("function", TWO_ARGUMENT_ESTIMATORS)
@pytest.mark.parametrize("constant", [1, 0.1, 1e-300, 1e200])
def test_constant_data_gives_zero(function, constant):
    x = np.full(8, constant)
    result = function(x, x if function in (ux.mmd2, ux.energy) else np.arange(8))
    assert (*get_value_and_error(result), result.sigma_full) == pytest.approx((0, 0, 0), abs=1e-15)


def test_dcor_is_zero_when_centered_matrix_is_zero():
    assert ux.dcor2([0.3] * 6 + [1.1], np.arange(7) ** 2).value == 0
