"""A plugin that defines one method supports every feature, and a faulty plugin is detected."""

import ctypes
import dataclasses

import numba
import numpy as np
import oracles
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import kernels, statistics
from ustatx.testing import check_kernel, check_statistic

double_pointer, int64 = numba.types.CPointer(numba.float64), numba.int64


@numba.cfunc(
    numba.intc(double_pointer, int64, double_pointer, int64, int64, double_pointer, int64, double_pointer)
)
def compute_gaussian_tile(a, p, b, q, d, out, stride, parameters):
    for i in range(p):
        for j in range(q):
            squared = 0.0
            for k in range(d):
                squared += (a[i * d + k] - b[j * d + k]) ** 2
            out[i * stride + j] = np.exp(-squared / (2 * parameters[0] ** 2))
    return 0


class TracedProfileKernel(kernels.RadialKernel):
    def profile(self, t):
        return np.e ** (-t / 2)


class UndifferentiatedProfileKernel(kernels.RadialKernel):
    def profile(self, t):
        return np.where(t < np.inf, np.exp(-t / 2), 0)


class CallbackProfileKernel(UndifferentiatedProfileKernel):
    def derivatives(self, t):
        return -self.profile(t) / 2, self.profile(t) / 4


class TileKernel(kernels.Kernel):
    def tile(self, a, b):
        return oracles.make_rbf(2)(a, b)


class CompiledTileKernel(TileKernel):
    compiled_tile = compute_gaussian_tile

    def compiled_parameters(self):
        return [2]


class EncodingKernel(kernels.RBF):
    def encode(self, rows):
        return rows / 2


class SteinTileKernel(TileKernel):
    def stein_tile(self, a, b, score_a, score_b):
        return oracles.compute_stein_rbf(np.vstack([a, b]), np.vstack([score_a, score_b]), 2)[
            : len(a), len(a) :
        ]


class TwoSamplePlugin(statistics.TwoSampleStatistic):
    def summand(self, a, b):
        return oracles.make_rbf(2)(a, b)


class ProductPlugin(statistics.ProductStatistic):
    def summand(self, a, b):
        return oracles.make_rbf(2)(a, b)


class SteinPlugin(statistics.Statistic):
    arguments, null = ("x", "score"), "degenerate"

    def summand(self, a, b):
        return SteinTileKernel().stein_tile(a[0], b[0], a[1], b[1])


def compute_all_results(statistic, *samples):
    result = ux.hypothesis_test(statistic, *samples, n_resamples=99, rng=0)
    estimate, interval = result.estimate, result.confidence_interval()
    moments_pvalue = ux.hypothesis_test(statistic, *samples, method="moments").pvalue
    values = estimate.value, estimate.standard_error, interval.low, interval.high, estimate.limit().sf(0)
    return (
        *values,
        estimate.berry_esseen().value,
        estimate.population.power(30),
        result.pvalue,
        moments_pvalue,
    )


@pytest.mark.parametrize(
    "kernel",
    [
        TracedProfileKernel(2),
        CallbackProfileKernel(2),
        TileKernel(),
        CompiledTileKernel(),
        EncodingKernel(1),
        oracles.make_rbf(2),
    ],
)
def test_plugin_kernel_matches_builtin(kernel, rng):
    x, y = rng.normal(size=(2, 170, 3)).astype(np.float32)
    y = y + 0.2 * x + 0.1
    rbf = kernels.RBF(2)
    assert compute_all_results(statistics.MMD(kernel), x, y) == pytest.approx(
        compute_all_results(statistics.MMD(rbf), x, y)
    )
    assert compute_all_results(statistics.HSIC(kernel, kernel), x, y) == pytest.approx(
        compute_all_results(statistics.HSIC(rbf, rbf), x, y)
    )
    assert ux.mmd2(x, y, kernel=kernel, estimator="paired").value == pytest.approx(
        oracles.compute_mmd2(x, y, oracles.make_rbf(2), "paired")
    )


@pytest.mark.parametrize(
    ("plugin", "builtin"),
    [
        (TwoSamplePlugin(), statistics.MMD(kernels.RBF(2))),
        (ProductPlugin(), statistics.HSIC(kernels.RBF(2), kernels.RBF(2))),
        (SteinPlugin(), statistics.KSD(kernels.RBF(2))),
        (statistics.KSD(CallbackProfileKernel(2)), statistics.KSD(kernels.RBF(2))),
        (statistics.KSD(SteinTileKernel()), statistics.KSD(kernels.RBF(2))),
    ],
)
def test_plugin_statistic_matches_builtin(plugin, builtin, rng):
    x, noise = rng.normal(size=(2, 90, 2))
    assert compute_all_results(plugin, x, 0.3 - x + 3 * noise) == pytest.approx(
        compute_all_results(builtin, x, 0.3 - x + 3 * noise)
    )
    check_statistic(plugin, x, noise)


def test_function_is_accepted_as_statistic(rng):
    x = rng.normal(size=(700, 2))
    serial, parallel = (ux.estimate(cdist, x, workers=workers) for workers in (1, 3))
    assert serial.value == parallel.value == pytest.approx(oracles.get_off_diagonal(cdist(x, x)).mean())


class CubicKernel(kernels.Kernel):
    needs_standard_columns = True

    def tile(self, a, b):
        return (1 + a @ b.T) ** 3


class EncodedCubicKernel(CubicKernel):
    def encode(self, rows):
        return -rows


@pytest.mark.parametrize("estimator", ["unbiased", "paired"])
@pytest.mark.parametrize(
    "kernel",
    [
        CubicKernel(),
        EncodedCubicKernel(),
        0.5 * CubicKernel() + 0.5 * EncodedCubicKernel(),
        CubicKernel() * kernels.RBF(1e30),
    ],
)
def test_needs_standard_columns_standardizes_input(kernel, estimator, rng):
    z = rng.normal(size=(80, 2)) * [1, 50] + [1e4, -7]
    standardized, builtin = (z - z.mean(0)) / z.std(0, ddof=1), kernels.Polynomial(3, 1.0)
    for rows, options in [(standardized, {}), (z, {"standardize": False})]:
        actual = ux.mmd2(z[:40], z[40:], kernel=kernel, estimator=estimator, **options)
        expected = ux.mmd2(rows[:40], rows[40:], kernel=builtin, estimator=estimator)
        assert actual.value == pytest.approx(expected.value, rel=1e-4 if options else 1e-9)
        assert actual.standardized == (not actual.population.kernel_is_fixed) == (not options)

    frame = pd.DataFrame(z, columns=["a", "b"])
    fitted, reordered = ux.mmd2(frame[:40], frame[40:], kernel=kernel).kernel, frame[["b", "a"]]
    reused = ux.mmd2(reordered[:9], reordered[9:30], kernel=fitted)
    expected = ux.mmd2(standardized[:9], standardized[9:30], kernel=builtin)
    assert reused.value == pytest.approx(expected.value)
    assert reused.witness(reordered[70:]) == pytest.approx(expected.witness(standardized[70:]))
    assert reused.population.kernel_is_fixed


def test_precomputed_kernel_matches_builtin(rng):
    z, points, rbf = rng.normal(size=(400, 3)), rng.normal(size=(5, 3)), kernels.RBF(2)
    gram, gram_of_squares = oracles.make_rbf(2)(z, z), oracles.make_rbf(2)(z**2, z**2)
    assert compute_all_results(statistics.MMD("precomputed"), gram[:150], gram[150:]) == pytest.approx(
        compute_all_results(statistics.MMD(rbf), z[:150], z[150:])
    )
    assert compute_all_results(statistics.HSIC("precomputed", rbf), gram_of_squares, z) == pytest.approx(
        compute_all_results(statistics.HSIC(rbf, rbf), z**2, z)
    )
    paired = ux.mmd2(gram[:200], gram[200:], kernel="precomputed", estimator="paired")
    assert paired.value == pytest.approx(
        oracles.compute_mmd2(z[:200], z[200:], oracles.make_rbf(2), "paired")
    )
    cross_gram = oracles.make_rbf(2)(points, z)
    actual = ux.mmd2(gram[:150], gram[150:], kernel="precomputed").witness(cross_gram)
    np.testing.assert_allclose(actual, cross_gram[:, :150].mean(1) - cross_gram[:, 150:].mean(1))
    for rows, message in [(gram[1:], "square"), (np.triu(gram), "symmetric")]:
        with pytest.raises(ValueError, match=message):
            ux.mmd2(rows[:9], rows[9:], kernel="precomputed")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (UndifferentiatedProfileKernel(), r"derivatives\(t\)"),
        (TileKernel(), "stein_tile"),
        (EncodingKernel(), "encode"),
    ],
)
def test_ksd_error_names_missing_method(kernel, message):
    with pytest.raises(TypeError, match=message):
        ux.ksd2(np.arange(5), np.negative, kernel=kernel)


def raise_on_largest_row(a, b):
    if max(a.max(), b.max()) == 1501:
        raise KeyError("largest row")
    return a @ b.T


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a, b: a, ValueError, r"must return a real array of shape \(\d+, \d+\)"),
        (lambda a, b: None, ValueError, "must return a real array"),
        (lambda a, b: 1j * a @ b.T, ValueError, "got complex128"),
        (lambda a, b: 1 / (a + b.T - 1234), ValueError, "summand gave a non-finite value"),
        (lambda a, b: np.add(a, 1, out=a), ValueError, "read-only"),
        (raise_on_largest_row, KeyError, "(?s)largest row.*raised by Summand.summand"),
    ],
)
def test_faulty_summand_raises(function, error, message):
    with pytest.raises(error, match=message):
        ux.estimate(function, np.roll(np.arange(1502.0), 700), workers=2)


def test_summand_may_be_infinite_on_diagonal():
    assert ux.estimate(lambda a, b: 1 / abs(a - b.T), [0, 1, 3]).value == pytest.approx(
        (1 + 1 / 2 + 1 / 3) / 3
    )


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(lambda *_: 7),
            RuntimeError,
            "non-zero status",
        ),
        (compute_gaussian_tile, TypeError, "3 arguments"),
        (12345, TypeError, "capsule named 'ustatx.profile'"),
    ],
)
def test_faulty_compiled_function_raises(function, error, message):
    with pytest.raises(error, match=message):
        type("Faulty", (kernels.RadialKernel,), {"compiled_profile": function})(1)([0, 1])


@pytest.mark.parametrize(
    "kernel",
    [
        *(pair[0] for pair in oracles.KERNELS.values()),
        CallbackProfileKernel(),
        CompiledTileKernel(),
        SteinTileKernel(),
        EncodingKernel(),
    ],
)
def test_check_kernel_accepts_valid_kernels(kernel):
    check_kernel(kernel)


@pytest.mark.parametrize("name", ["mmd", "energy", "ksd", "hsic", "dcov", "dcor", "variance", "gini"])
def test_check_statistic_accepts_builtin_statistics(name):
    check_statistic(name)


class AsymmetricKernel(kernels.Kernel):
    def tile(self, a, b):
        return oracles.make_rbf(1)(a, b + 0.01)


class IndefiniteKernel(kernels.RadialKernel):
    def profile(self, t):
        return np.exp(-(t**2))


class WrongDerivativeKernel(kernels.RBF):
    def derivatives(self, t):
        return -self.profile(t) / 2, self.profile(t) / 3


class TileDependentKernel(kernels.Kernel):
    def tile(self, a, b):
        return oracles.make_rbf(1 + np.median(cdist(a, b)))(a, b)


class WrongRangeKernel(kernels.RBF):
    value_range = (0.5, 1)


class WrongCompiledKernel(CompiledTileKernel):
    def compiled_parameters(self):
        return [3]


@dataclasses.dataclass(frozen=True)
class LossyPickleKernel(kernels.RBF):
    def __reduce__(self):
        return LossyPickleKernel, ()


@pytest.mark.parametrize(
    ("kernel", "failed_check"),
    [
        (AsymmetricKernel(), "symmetry"),
        (IndefiniteKernel(), "positive definiteness"),
        (WrongDerivativeKernel(), "derivatives"),
        (TileDependentKernel(), "tiling"),
        (WrongRangeKernel(), "range"),
        (WrongCompiledKernel(), "compiled form"),
        (lambda a, b: a @ b.T, "pickling"),
        (LossyPickleKernel(0.5), "pickling"),
    ],
)
def test_check_kernel_detects_faults(kernel, failed_check):
    with pytest.raises(AssertionError, match=f"^{failed_check}"):
        check_kernel(kernel)


@pytest.mark.parametrize(
    ("summand", "failed_check"),
    [
        (lambda a, b: a[:, :1] - b[:, 0], "symmetry"),
        (lambda a, b: (a - a.mean()) @ (b - b.mean()).T, "tiling"),
        (lambda a, b: a @ b.T, "pickling"),
    ],
)
def test_check_statistic_detects_faults(summand, failed_check):
    with pytest.raises(AssertionError, match=f"^{failed_check}"):
        check_statistic(summand)
