"""The examples of docs/c-api.md, and the function table called through ctypes."""

import ctypes
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_uint32, c_void_p
from pathlib import Path

import numpy as np
import oracles
import pytest
from doc_examples import compile_module, get_code_blocks
from sklearn.gaussian_process import kernels as gp

import ustatx as ux
from ustatx import _capi, kernels


class Rows(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_int64), ("width", c_int64), ("stride", c_int64))


class Sums(ctypes.Structure):
    _fields_ = (("total", c_double), ("squares", c_double), ("row_sums", c_void_p), ("column_sums", c_void_p))


class FunctionTable(ctypes.Structure):
    """Version 1.0, which must stay a prefix of every later table. CFUNCTYPE calls release the GIL."""

    _call = (c_int, c_void_p, c_double, POINTER(Rows), POINTER(Rows))
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("builtin_kernel", ctypes.CFUNCTYPE(c_void_p, c_char_p)),
        ("new_kernel", c_void_p),
        ("free_kernel", c_void_p),
        ("reduce", ctypes.CFUNCTYPE(*_call, POINTER(Sums))),
        ("multiply", ctypes.CFUNCTYPE(*_call, c_void_p, c_int64, c_void_p)),
        ("exp", ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_double)),
        ("error_message", ctypes.CFUNCTYPE(c_char_p, c_int)),
    )


get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
API = FunctionTable.from_address(get_capsule_pointer(_capi.table, b"ustatx._capi.table"))
BUILTIN_ORACLES = {
    "rbf": oracles.make_rbf(1),
    "imq": oracles.make_imq(1),
    "laplacian": lambda a, b: np.exp(-abs(a[:, None] - b).sum(-1)),
    "matern": gp.Matern(1),
    "rational_quadratic": gp.RationalQuadratic(1, 1),
    "linear": lambda a, b: a @ b.T,
    "polynomial": lambda a, b: (a @ b.T + 1) ** 3,
    "distance": oracles.make_negative_distance(),
}


@pytest.fixture(autouse=True)
def disable_optimization(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")


def to_rows_struct(x):
    return None if x is None else Rows(x.ctypes.data, *x.shape, x.strides[0] // 8)


@pytest.mark.parametrize("name", BUILTIN_ORACLES)
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_reduce_and_multiply_match_dense(name, is_symmetric, rng):
    x, y = rng.normal(size=(1100, 9))[:, 2:8], None if is_symmetric else rng.normal(size=(1030, 6))
    matrix = BUILTIN_ORACLES[name](x / 2.5, (x if is_symmetric else y) / 2.5) * (
        1 - np.eye(1100) if is_symmetric else 1
    )
    kernel, row_sums, column_sums = (
        API.builtin_kernel(name.encode()),
        np.empty(1100),
        np.empty(matrix.shape[1]),
    )
    sums = Sums(0, 0, row_sums.ctypes.data, column_sums.ctypes.data)
    assert API.reduce(kernel, 2.5, to_rows_struct(x), to_rows_struct(y), sums) == 0
    actual, expected = (
        [sums.total, sums.squares, *row_sums, *column_sums],
        [matrix.sum(), (matrix**2).sum(), *matrix.sum(1), *matrix.sum(0)],
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-10)
    factor, product = rng.normal(size=(matrix.shape[1], 3)), np.empty((1100, 3))
    assert (
        API.multiply(
            kernel, 2.5, to_rows_struct(x), to_rows_struct(y), factor.ctypes.data, 3, product.ctypes.data
        )
        == 0
    )
    np.testing.assert_allclose(product, matrix @ factor, atol=1e-9)


def test_invalid_calls_return_error_codes():
    rbf, x, missing, huge = (
        API.builtin_kernel(b"rbf"),
        np.ones((3, 2)),
        np.full((3, 2), np.nan),
        np.full((3, 2), 1e200),
    )
    invalid_calls = [
        (API.builtin_kernel(b"gauss"), 1, to_rows_struct(x), None),
        (rbf, 0, to_rows_struct(x), None),
        (rbf, 1, None, None),
    ]
    invalid_calls += [
        (rbf, 1, to_rows_struct(x), to_rows_struct(x[:, :1])),
        (rbf, 1, to_rows_struct(x[:0]), None),
    ]
    assert [API.reduce(*call, Sums()) for call in invalid_calls] == [1] * 5
    assert API.multiply(rbf, 1, to_rows_struct(x), None, None, 1, None) == 1
    assert API.reduce(rbf, 1, to_rows_struct(x), to_rows_struct(missing), Sums()) == 3
    assert API.reduce(API.builtin_kernel(b"linear"), 1, to_rows_struct(huge), None, Sums()) == 3
    assert b"not finite" in API.error_message(3)


def test_exp_matches_numpy_within_count(rng):
    values = rng.normal(size=131)
    expected = np.exp(-3 * values)
    API.exp(values.ctypes.data, 130, -3)
    np.testing.assert_allclose(values[:130], expected[:130], rtol=1e-14)
    assert np.exp(-3 * values[130]) == expected[130]


def test_c_example_matches_reference(tmp_path, rng):
    client = compile_module(tmp_path, "c_client.c", get_code_blocks("docs/c-api.md", "c")[0])
    samples = rng.normal(size=(4, 300, 1))
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda x: client.mean_kernel(x, 0.5), samples))
    assert actual == pytest.approx(
        [oracles.get_off_diagonal(oracles.make_rbf(0.5)(x, x)).mean() for x in samples]
    )


@pytest.mark.parametrize(("component", "version"), [("MAJOR", "2.0"), ("MINOR", "1.2")])
def test_version_mismatch_raises_import_error(component, version, tmp_path):
    header = (Path(ux.get_include()) / "ustatx.h").read_text()
    (tmp_path / "ustatx.h").write_text(re.sub(rf"(#define USTATX_API_{component}) \d+", r"\1 2", header))
    source = get_code_blocks("docs/c-api.md", "c")[0].replace("c_client", f"client_{component}")
    with pytest.raises(ImportError, match=f"built for version {version} .* has 1.0"):
        compile_module(tmp_path, f"client_{component}.c", source, include_directory=tmp_path)


def test_cython_examples_match_reference(tmp_path, rng):
    client_source, kernel_source = get_code_blocks("docs/c-api.md", "cython")
    client = compile_module(tmp_path, "cython_client.pyx", client_source)
    gaussian = compile_module(tmp_path, "cython_kernel.pyx", kernel_source).Gaussian(1.7)
    points, x, values, out = (
        rng.normal(size=(5, 2)),
        rng.normal(size=(90, 2)),
        rng.normal(size=90),
        np.empty(5),
    )
    for kernel, oracle in [
        oracles.KERNELS["product"],
        oracles.KERNELS["sum"],
        (gaussian, oracles.make_rbf(1.7)),
    ]:
        client.smooth(kernel, points, x, values, out)
        np.testing.assert_allclose(out, oracle(points, x) @ values)
    with pytest.raises(TypeError, match="formulas and compiled profiles"):
        client.smooth(kernels.Matern(nu=2.2), points, x, values, out)
    with pytest.raises(TypeError, match="number of columns"):
        client.smooth(kernels.Polynomial() + kernels.RBF(), points, x, values, out)
    result = pickle.loads(pickle.dumps(ux.mmd2(points, x, kernel=gaussian)))
    assert result.value == pytest.approx(oracles.compute_mmd2(points, x, oracles.make_rbf(1.7)))
    actual, expected = (
        estimate.confidence_interval() for estimate in (result, ux.mmd2(points, x, kernel=kernels.RBF(1.7)))
    )
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high))
