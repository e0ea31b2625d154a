"""The Stein kernel of Matern on tied and nearly tied rows, where its second derivative can be infinite."""

import math

import pytest

import ustatx as ux
from ustatx.kernels import Matern


@pytest.mark.parametrize("nu", [1.0001, 1.01, 1.05, 1.3, 1.5, 1.99, 2, 2.01, 2.5, 3, 29.9])
@pytest.mark.parametrize("bandwidth", [1e-9, 1, 1e3])
def test_tied_rows_give_the_limit(nu, bandwidth):
    actual = ux.ksd2([0.0, 0.0], lambda t: -t, kernel=Matern(bandwidth, nu)).value
    assert actual == pytest.approx(nu / (nu - 1) / bandwidth**2, rel=1e-10)


@pytest.mark.parametrize("nu", [1.001, 1.01, 1.05, 1.3])
@pytest.mark.parametrize("gap", [1e-8, 1e-12, 1e-15, 1e-40, 1e-100])
def test_nearly_tied_rows_match_the_series(nu, gap):
    # With a zero score the Stein kernel is -k''(r). The series of k has the terms r^2 and r^(2 nu), and then r^4.
    coefficient = math.gamma(-nu) / math.gamma(nu) * (nu / 2) ** nu
    expected = nu / (nu - 1) - coefficient * 2 * nu * (2 * nu - 1) * gap ** (2 * nu - 2)
    assert ux.ksd2([0.0, gap], [0.0, 0.0], kernel=Matern(1.0, nu)).value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("nu", [0.001, 0.01, 1.01])
def test_kernel_is_one_on_tied_rows(nu):
    assert Matern(1.0, nu)([0.0, 1.0]).diagonal() == pytest.approx(1, rel=1e-13)
