"""Summands and kernels whose value depends on the order of their two rows."""

import array_api_strict
import dask.array as da
import numpy as np
import pytest

import ustatx as ux
from ustatx import statistics


@pytest.mark.parametrize("row_count", [2, 14, 700])
@pytest.mark.parametrize("convert", [np.asarray, np.sort, da.from_array])
def test_asymmetric_summand_is_averaged_over_ordered_pairs(convert, row_count, rng):
    z = convert(rng.normal(size=row_count))
    assert ux.estimate(lambda a, b: 1.0 * (a > b.T), z).value == pytest.approx(0.5)


def test_asymmetric_summand_is_averaged_on_device(rng):
    z = array_api_strict.asarray(rng.normal(size=50))
    assert ux.estimate(lambda a, b: a > b.T, z).value == pytest.approx(0.5)


class Concordance(statistics.Statistic):
    arguments = ("time", "event")

    def summand(self, a, b):
        return (a[0] < b[0].T) * a[1]


class SymmetricConcordance(Concordance):
    def summand(self, a, b):
        return (super().summand(a, b) + super().summand(b, a).T) / 2


def test_asymmetry_in_one_row_is_detected(rng):
    time, event = rng.random(500), np.arange(500) == 123
    actual, expected = (ux.estimate(cls(), time, event) for cls in (Concordance, SymmetricConcordance))
    assert actual.value == pytest.approx((time[123] < time).sum() / (500 * 499))
    assert actual.standard_error == pytest.approx(expected.standard_error)


def test_symmetric_summand_is_evaluated_in_one_order(rng):
    pair_counts = []

    def compute_distances(a, b):
        pair_counts.append(len(a) * len(b))
        return abs(a - b.T)

    ux.estimate(compute_distances, rng.normal(size=2000))
    assert sum(pair_counts) < 0.65 * 2000**2


class SignProduct(statistics.ProductStatistic):
    def summand(self, a, b):
        return np.sign(a - b.T)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ux.mmd2(x, y, kernel=lambda a, b: np.exp(-((a - b.T - 0.01) ** 2))),
        lambda x, y: ux.hsic_test(x, y, kernel_y=lambda a, b: a > b.T),
        lambda x, y: ux.estimate(SignProduct(), x, y),
    ],
)
def test_asymmetric_kernel_is_rejected(function, rng):
    with pytest.raises(
        ValueError, match=r"must be symmetric in its two rows, but it gives .* for rows \d+ and"
    ):
        function(*rng.normal(size=(2, 50)))


def test_rounding_error_is_not_asymmetry(rng):
    def compute_float32_kernel(a, b):
        a, b = a.astype(np.float32), b.astype(np.float32)
        squares = (a * a).sum(1)[:, None] - 2 * a @ b.T + (b * b).sum(1)
        return np.exp(-np.sqrt(np.maximum(squares, 0)), dtype=np.float64)

    x, y = rng.normal(size=(2, 100, 5)).repeat(2, axis=1)
    expected = ux.mmd2(x, y + 1, kernel=ux.kernels.Matern(1, 0.5)).value
    assert ux.mmd2(x, y + 1, kernel=compute_float32_kernel).value == pytest.approx(expected, rel=1e-3)
