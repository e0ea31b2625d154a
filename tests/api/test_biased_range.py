"""A biased estimate that is a squared norm is never negative, and that of an indefinite kernel is not clipped."""

import numpy as np
import pytest

import ustatx as ux
from ustatx import cantor, kernels

KERNELS = [
    kernels.RBF(),
    kernels.RBF(1e4),
    kernels.Laplacian(),
    kernels.Linear(),
    kernels.Distance(),
    lambda a, b: np.exp(-np.square(a[:, None] - b).sum(-1) / 1e4),
]


def test_identical_samples_give_zero():
    assert str(ux.mmd2([0, 1, 2], [0, 1, 2], estimator="biased").value) == "0.0"


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_values_that_are_exactly_zero_are_not_negative(kernel, precision, rng):
    options, tolerance = (
        {"estimator": "biased", "precision": precision},
        1e-12 if precision == "double" else 1e-5,
    )
    for row_count in range(2, 16):
        x = rng.normal(size=(row_count, 1 + row_count % 2))
        u, v = (
            np.repeat(x, row_count, 0),
            np.tile(x, (row_count, 1)),
        )  # the empirical distribution is a product
        assert 0 <= ux.mmd2(x, rng.permutation(x), kernel=kernel, **options).value < tolerance
        assert 0 <= ux.hsic(u, v, kernel_x=kernel, kernel_y=kernel, **options).value < tolerance
        assert 0 <= ux.dcor2(u, v, **options).value < tolerance
        assert 1 - tolerance < ux.dcor2(x, 3 * x, **options).value <= 1


def test_ksd_of_matched_moments_is_not_negative(rng):
    for row_count in range(2, 30):
        x = rng.normal(size=row_count)
        x = (x - x.mean()) / x.std()  # the linear Stein kernel compares only the first two moments
        assert 0 <= ux.ksd2(x, -x, kernel=kernels.Linear(), estimator="biased").value < 1e-12


def test_expansions_are_not_negative(rng):
    for _ in range(10):
        x = rng.normal(size=(50, 1))
        y = rng.permutation(x)
        assert 0 <= ux.mmd2(x, y, estimator="biased", algorithm="cantor").value < 1e-12
        assert 0 <= cantor.RBFExpansion(1.0, 1, 20).mmd2(x, y, estimator="biased").value < 1e-12


@pytest.mark.parametrize(("shift", "constant"), [(1, 0), (1e-5, 0), (1e-2, 1e6)])
def test_indefinite_kernel_is_not_clipped(shift, constant, rng):
    x = rng.normal(size=20)
    result = ux.mmd2(x, x + shift, kernel=lambda a, b: constant - a @ b.T, estimator="biased")
    assert result.value == pytest.approx(-(shift**2), rel=1e-3)
