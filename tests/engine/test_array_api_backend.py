"""The array API back end, which GPU arrays use, run without a GPU and compared with the compiled core."""

import subprocess
import sys

import array_api_strict
import numpy as np
import pytest
import zarr

import ustatx as ux
from ustatx import kernels
from ustatx._engine.backends import array_api
from ustatx._inputs import arrays
from ustatx._inputs.sources.base import HOST
from ustatx._inputs.sources.device import DeviceSource

DEVICE_CONVERTERS = {
    # NumPy cannot read an array on device1.
    "strict": lambda x: array_api_strict.asarray(x, device=array_api_strict.Device("device1")),
    "torch": lambda x: pytest.importorskip("torch").tensor(x, requires_grad=True),
}

# JAX reads the device count once, so this runs in a new process.
SHARDED_JAX_SCRIPT = """
import os
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
import jax, numpy as np, ustatx as ux
from ustatx._inputs import arrays

jax.config.update("jax_enable_x64", True)
arrays.is_on_device = lambda array: isinstance(array, jax.Array)
x, y = np.random.default_rng(0).normal(size=(2, 52, 4))
expected = ux.mmd2(x, y)
for axis_type in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    mesh = jax.make_mesh((4,), ("shards",), (axis_type,), devices=jax.devices("cpu"))
    by_rows, by_columns = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in [["shards"], [None, "shards"]])
    actual = ux.mmd2(jax.device_put(x, by_rows), jax.device_put(y, by_columns))
    assert str(actual._analysis.form.context.backend.location).startswith("jax arrays")
    np.testing.assert_allclose(
        [actual.value, actual.standard_error], [expected.value, expected.standard_error], rtol=1e-9
    )
"""


@pytest.fixture(autouse=True)
def simulate_device(monkeypatch):
    is_on_device = arrays.is_on_device
    monkeypatch.setattr(
        arrays,
        "is_on_device",
        lambda array: type(array).__module__.startswith(("torch", "jaxlib")) or is_on_device(array),
    )
    monkeypatch.setattr(array_api, "MAX_TILE_ROWS", 384)


@pytest.fixture(params=DEVICE_CONVERTERS)
def to_device(request):
    return DEVICE_CONVERTERS[request.param]


def get_inference_values(result):
    interval = result.confidence_interval()
    return result.value, result.standard_error, interval.low, interval.high


class ArrayApiKernel(kernels.Kernel):
    def tile(self, a, b):
        return (a @ b.T / 9 + 1) ** 2


@pytest.mark.parametrize(
    "estimate",
    [
        ux.mmd2,
        lambda x, y: ux.mmd2(
            x, y[:99, :], kernel=kernels.Laplacian() * kernels.Matern() + kernels.Linear(), standardize=True
        ),
        lambda x, y: ux.mmd2(x, y, kernel=kernels.RBF(1e6), estimator="paired"),
        lambda x, y: ux.mmd2(x, y, kernel=ArrayApiKernel()),
        lambda x, y: ux.energy(x, y, exponent=0.6, estimator="biased"),
        lambda x, y: ux.ksd2(x, lambda rows: -rows),
        lambda x, y: ux.ksd2(x, y, kernel="polynomial"),
        ux.hsic,
        lambda x, y: ux.dcor2(x[:, :2], y),
        lambda x, y: ux.estimate("kendall", x[:, 0], y[:, 0]),
    ],
)
def test_estimate_matches_cpu_backend(estimate, to_device, rng):
    x, y = rng.normal(size=(2, 600, 6))
    x, y = x.astype(np.float32), y + 0.2 * x + 0.1
    actual = estimate(to_device(x), to_device(y))
    assert actual._analysis.form.context.backend.location is not HOST
    assert get_inference_values(actual) == pytest.approx(
        get_inference_values(estimate(x, y)), rel=1e-9, abs=0
    )


def test_close_pairs_are_accurate(to_device, rng):
    x = (rng.normal(size=(200, 6)) + 1e8 * rng.integers(2, size=(200, 1)))[rng.integers(200, size=500)]
    for estimate in (
        lambda z: ux.mmd2(z[:99, :], z[99:, :], kernel=kernels.Matern(2, 0.5)),
        lambda z: ux.ksd2(z, np.cos(x), kernel=kernels.RBF(2)),
    ):
        assert estimate(to_device(x)).value == pytest.approx(estimate(x).value, rel=1e-10)


@pytest.mark.parametrize(
    "test", [ux.mmd_test, ux.energy_test, ux.hsic_test, lambda x, y, **options: ux.ksd_test(x, -x, **options)]
)
def test_pvalue_matches_cpu_backend(test, to_device, rng):
    x, y = rng.normal(size=(2, 420, 3))
    x = (x + np.roll(x, 1, axis=0)) / 2**0.5
    expected, actual = (test(*pair, n_resamples=29, rng=1) for pair in [(x, y), (to_device(x), to_device(y))])
    assert (actual.pvalue, actual.block_length) == (expected.pvalue, expected.block_length)
    assert actual.confidence_interval().high == pytest.approx(expected.confidence_interval().high)
    np.testing.assert_allclose(
        actual.null_distribution, expected.null_distribution, atol=1e-5 * expected.null_distribution.std()
    )


def test_data_stays_on_device(to_device, rng, monkeypatch):
    counts, read_rows = [], DeviceSource.read_rows

    def record_transfer(self, indices, destination=HOST):
        rows = read_rows(self, indices, destination)
        if destination is HOST:
            counts.append(len(rows))
        return rows

    monkeypatch.setattr(DeviceSource, "read_rows", record_transfer)
    x, y = map(to_device, rng.normal(size=(2, 700, 4)))
    ux.mmd_test(x, y, n_resamples=9, standardize=True).confidence_interval()
    assert counts == [3, 500]  # for the column centers, and for the median bandwidth


def test_torch_matmul_dtype_follows_precision(rng, monkeypatch):
    torch = pytest.importorskip("torch")
    x, y = rng.normal(size=(2, 2100, 20)).astype(np.float32)
    expected, matmul_dtypes, matmul = (
        get_inference_values(ux.mmd2(x, y + 0.1)),
        set(),
        torch.Tensor.__matmul__,
    )
    monkeypatch.setattr(
        torch.Tensor, "__matmul__", lambda a, b: (matmul_dtypes.add(a.dtype), matmul(a, b))[1]
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert get_inference_values(ux.mmd2(torch.tensor(x), torch.tensor(y + 0.1))) == pytest.approx(
            expected, rel=1e-6
        )
    assert matmul_dtypes == {torch.float64}  # no reduced-precision mode applies to these
    assert ux.mmd2(torch.tensor(x), torch.tensor(y + 0.1), precision="single").value == pytest.approx(
        expected[0], rel=1e-4
    )
    assert torch.float32 in matmul_dtypes


def test_jax_requires_x64_and_matches_cpu_backend(rng):
    jax = pytest.importorskip("jax")
    x, y = rng.normal(size=(2, 50, 5))
    with pytest.raises(TypeError, match="jax_enable_x64"):
        ux.mmd2(jax.numpy.asarray(x), y)
    with jax.enable_x64():
        actual = ux.mmd_test(jax.numpy.asarray(x), y, rng=1)
        assert actual.estimate._analysis.form.context.backend.location is not HOST
        assert (actual.statistic, actual.pvalue) == pytest.approx(
            (ux.mmd2(x, y).value, ux.mmd_test(x, y, rng=1).pvalue)
        )


def test_sharded_jax_arrays_match_cpu_backend():
    pytest.importorskip("jax")
    subprocess.run([sys.executable, "-c", SHARDED_JAX_SCRIPT], check=True, timeout=120)


def test_tensor_subclass_is_located_on_its_device():
    torch = pytest.importorskip("torch")

    class TensorSubclass(torch.Tensor):
        pass

    # "meta" is the only device other than the CPU that every build of PyTorch has.
    x, y = torch.ones((9, 2), device="meta").as_subclass(TensorSubclass), torch.ones((9, 2))
    with pytest.raises(ValueError, match="x as torch arrays on meta and y as torch arrays on cpu"):
        ux.mmd2(x, y)


def test_tensor_subclass_matches_cpu_backend(rng, monkeypatch):
    torch = pytest.importorskip("torch")

    class TensorSubclass(torch.Tensor):
        pass

    monkeypatch.setattr(arrays, "is_on_device", torch.is_tensor)
    x, y = rng.normal(size=(2, 50, 3))
    actual = ux.mmd2(torch.tensor(x).as_subclass(TensorSubclass), torch.tensor(y))
    assert get_inference_values(actual) == pytest.approx(get_inference_values(ux.mmd2(x, y)), rel=1e-9)


@pytest.mark.parametrize("estimate", [ux.mmd2, ux.hsic, ux.ksd2])
def test_device_array_can_be_mixed_with_zarr_array(estimate, to_device, rng):
    x, y = rng.normal(size=(2, 50, 3))
    x_zarr, y_zarr = (zarr.create_array({}, data=array, chunks=(16, 3)) for array in (x, y))
    for samples in (to_device(x), y_zarr), (x_zarr, to_device(y)):
        assert estimate(*samples).value == pytest.approx(estimate(x, y).value, rel=1e-9)


def test_torch_device_without_float64_suggests_cpu(monkeypatch):
    torch = pytest.importorskip("torch")
    from array_api_compat.torch import __array_namespace_info__ as namespace_info

    monkeypatch.setattr(
        namespace_info, "dtypes", lambda self, device: {"float32": torch.float32}
    )  # as on MPS
    with pytest.raises(TypeError, match=r"^y must be on a device that supports float64.*; pass y\.cpu\(\)$"):
        ux.mmd2(np.ones((9, 2)), torch.ones((9, 2)))


def test_invalid_input_is_rejected(to_device):
    x = np.ones((9, 2))
    with pytest.raises(ValueError, match=r"^y must have no missing.*row 4"):
        ux.mmd2(to_device(x), to_device(np.where(np.arange(9)[:, None] == 4, np.nan, x)))
    with pytest.raises(TypeError, match="real numbers"):
        ux.mmd2(to_device(1j * x), to_device(x))


def test_mixed_array_libraries_are_rejected():
    x, y = (convert(np.ones((9, 2))) for convert in DEVICE_CONVERTERS.values())
    with pytest.raises(
        ValueError, match=r"one array library and device, got x as array_api_strict .* y as torch"
    ):
        ux.hsic(x, y)
