"""Kernels and statistics made from others, by arithmetic or by inheritance."""

import dataclasses
import inspect

import numpy as np
import oracles
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import kernels, statistics
from ustatx.kernels import IMQ, RBF
from ustatx.testing import check_kernel, check_statistic


def compute_contrast(function, x, y):
    within = [(function(z, z).sum() - function(z, z).trace()) / (len(z) * (len(z) - 1)) for z in (x, y)]
    return sum(within) - 2 * function(x, y).mean()


@pytest.mark.parametrize("standardize", ["auto", True, False])
def test_mmd_of_frames_is_linear_in_the_kernel(standardize, rng):
    x, y = (pd.DataFrame((rng.normal(size=(40, 3)) + shift) * [1, 100, 1e4]) for shift in (0, 0.5))
    fitted = ux.mmd2(x, y).kernel

    def compute_mmd2(kernel):
        return ux.mmd2(x, y, kernel=kernel, standardize=standardize).value

    for first, second in [(fitted, IMQ()), (RBF(1e4), IMQ()), (RBF(), RBF() * IMQ())]:
        assert compute_mmd2(2 * first + second) == pytest.approx(
            2 * compute_mmd2(first) + compute_mmd2(second), rel=1e-12
        )
    assert ux.mmd2(x, y, kernel=2 * fitted).standardized
    assert repr(fitted).endswith(", scales=<scales of 3 columns>)")


def test_operand_of_composite_kernel_validates_input():
    with pytest.raises(ValueError, match="square matrix"):
        ux.mmd2(np.ones((2, 3)), np.ones((2, 3)), kernel=2 * kernels.Precomputed())


def test_kernel_attribute_of_statistic_is_fitted(rng):
    class ClassAttributeStatistic(statistics.TwoSampleStatistic):
        kernel = RBF()

        def summand(self, a, b):
            return self.kernel(a, b)

    @dataclasses.dataclass(frozen=True)
    class DataclassFieldStatistic(ClassAttributeStatistic):
        kernel: kernels.Kernel = RBF()

    x, y = rng.normal(size=(2, 150, 2))
    distances = cdist(*[np.vstack([x, y + 1])] * 2)
    median = np.median(distances[distances > 0])
    expected = compute_contrast(lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / (2 * median**2)), x, y + 1)
    for statistic in ClassAttributeStatistic(), DataclassFieldStatistic():
        assert ux.estimate(statistic, x, y + 1).value == pytest.approx(expected)


def test_overriding_builtin_method_takes_effect(rng):
    class CubedLinear(kernels.Linear):
        def tile(self, a, b):
            return (a @ b.T) ** 3

    class CustomProfileRBF(RBF):
        def profile(self, t):
            return 3 * np.exp(-t)

    class ChebyshevGini(statistics.Gini):
        def summand(self, a, b):
            return cdist(a, b, "chebyshev")

    class ChebyshevMMD(statistics.MMD):
        summand = ChebyshevGini.summand

    x, y = rng.normal(size=(2, 30, 2))
    assert ux.mmd2(x, y, kernel=CubedLinear()).value == pytest.approx(
        compute_contrast(CubedLinear().tile, x, y)
    )
    assert ux.estimate(ChebyshevGini(), x).value == pytest.approx(cdist(x, x, "chebyshev").sum() / (30 * 29))
    assert ux.estimate(ChebyshevMMD(), x, y).value == pytest.approx(
        compute_contrast(ChebyshevGini().summand, x, y)
    )
    assert (CustomProfileRBF().value_range, ChebyshevMMD().summand_range) == (None, None)
    expected = 3 * oracles.get_off_diagonal(oracles.compute_stein_rbf(x, -x, 2**0.5)).mean()
    assert ux.ksd2(x, -x, kernel=CustomProfileRBF(2.0)).value == pytest.approx(expected)


def test_conformance_checks_detect_wrong_declarations():
    class WrongSignatureKernel(kernels.RadialKernel):
        def profile(self, t):
            return np.exp(-t)

        def derivatives(self):
            return 0, 0

    class WrongRangeStatistic(statistics.Statistic):
        summand_range = 0.01

        def summand(self, a, b):
            return a @ b.T

    with pytest.raises(TypeError, match="positional argument"):
        check_kernel(WrongSignatureKernel())
    with pytest.raises(AssertionError, match="range"):
        check_statistic(WrongRangeStatistic())


def test_kernels_are_frozen_and_repr_shows_relevant_fields():
    for kernel in RBF(1), kernels.Laplacian(), RBF() + IMQ(), RBF() * IMQ():
        with pytest.raises(dataclasses.FrozenInstanceError):
            kernel.metric = "manhattan"
    assert repr(kernels.bandwidth_grid()[0]) == "RBF(bandwidth='median', median_factor=0.0625)"
    with pytest.raises(ValueError, match="median_factor needs"):
        RBF(2, median_factor=5)


def test_underflow_is_detected_with_added_constant_and_in_compare_mmd(rng):
    x, y, z = rng.normal(size=(3, 20, 1000))
    for call in lambda: ux.mmd_test(x, y, kernel=RBF(1) + 1), lambda: ux.compare_mmd(x, y, z, kernel=RBF(1)):
        with pytest.raises(ValueError, match="underflows"):
            call()


def test_options_appear_in_signature_and_are_validated():
    assert {"kernel", "estimator", "workers"} <= inspect.signature(ux.mmd2).parameters.keys()
    with pytest.raises(TypeError, match=r"hsic\(\) got an unexpected keyword argument 'bandwidth'"):
        ux.hsic(range(5), range(5), bandwidth=2)
    with pytest.raises(TypeError, match=r"energy_test\(\) got an unexpected keyword argument 'seed'"):
        ux.energy_test(range(5), range(5), seed=2)
    assert ux.energy([0, 2, 4], [1, 9], standardize=np.True_).standardized
    assert f"{ux.estimate('gini', [1, 2, 4, 8]):.2f}" == "3.83"
    assert ux.energy(pd.DataFrame({"a": [0, 2]}), pd.Series([1, 3])).value == -1


def test_identical_samples_are_reported(rng):
    x = rng.normal(size=(100, 50))
    assert "share rows" in " ".join(ux.mmd2(x, x).summary().split())
    for name in "kendall", "dcor":
        interval = ux.estimate(name, x[:, 0], x[:, 0]).confidence_interval()
        assert (interval.low, interval.high) == (-1, 1)


def test_fitted_kernel_sum_is_reusable_by_column(rng):
    x, y = (
        pd.DataFrame({"a": a, "kind": list("pq" * 10), "b": 100 * b}) for a, b in rng.normal(size=(2, 2, 20))
    )
    kernel = ux.mmd2(x, y, kernel=kernels.RBF() + kernels.Linear()).kernel
    column_results = ux.mmd_test(
        x, y[["b", "a", "kind"]], kernel=kernel, by_column=True, n_resamples=9
    ).columns
    for name, value in zip("ab", column_results.statistics[::2], strict=True):
        columns = x[name].to_numpy(), y[name].to_numpy()
        transformed = np.split(oracles.apply_bounded_transform(np.concatenate(columns)), 2)
        assert value == pytest.approx(
            oracles.compute_mmd2(*transformed, oracles.make_rbf(kernel.first.bandwidth))
            + oracles.compute_mmd2(*columns, np.outer)
        )
