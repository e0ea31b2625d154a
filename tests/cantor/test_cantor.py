"""The public pairing functions and RBF expansion."""

import itertools
import math

import numpy as np
import oracles
import pytest

import ustatx as ux
from ustatx import cantor
from ustatx.kernels import RBF


def test_unpair_order_in_three_dimensions():
    expected = ["000", "001", "010", "100", "002", "011", "101", "020", "110", "200"]
    assert ["".join(map(str, cantor.unpair(k, 3))) for k in range(10)] == expected


def test_pair_in_two_dimensions_is_cantor_polynomial():
    for a, b in [(0, 0), (3, 4), (10**40, 7), (5, 10**30)]:
        k = (a + b) * (a + b + 1) // 2 + a
        assert (cantor.pair((a, b)), cantor.unpair(k, 2)) == (k, (a, b))


@pytest.mark.parametrize("d", [1, 2, 3, 4, 7, 40])
def test_array_pairing_matches_python_integers(d, rng):
    positions = np.concatenate([np.arange(300), rng.integers(2**63 - 1, size=50), [2**63 - 1]])
    indices = cantor.unpair(positions, d)
    assert indices.tolist() == [list(cantor.unpair(int(k), d)) for k in positions]
    np.testing.assert_array_equal(cantor.pair(indices), positions)
    assert (np.diff(indices[:300].sum(1)) >= 0).all()
    with pytest.raises(OverflowError):
        cantor.pair(np.array([cantor.unpair(2**63, d)], np.uint64))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cantor.pair([1, -1]), ValueError, "each index must be at least 0, got -1"),
        (lambda: cantor.pair(np.ones(2)), TypeError, "indices must be integers, got dtype float64"),
        (lambda: cantor.pair([]), ValueError, "indices must have at least one entry"),
        (lambda: cantor.unpair(3, 0), ValueError, "d must be at least 1, got 0"),
        (lambda: cantor.RBFExpansion(1, 30, 30), ValueError, "degree=30 and d=30 give too many terms"),
    ],
)
def test_invalid_arguments_are_rejected(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_weights_and_features_match_definitions(rng, each_instruction_set):
    expansion, x = cantor.RBFExpansion(1.3, 3, 5), rng.normal(size=(9, 3))
    indices = sorted((a for a in itertools.product(range(6), repeat=3) if sum(a) <= 5), key=cantor.pair)
    weights = [math.prod(1 / math.factorial(k) / 1.3 ** (2 * k) for k in a) for a in indices]
    psi = np.prod(x[:, None] ** np.array(indices), axis=-1) * np.exp(
        -(x**2).sum(1, keepdims=True) / (2 * 1.3**2)
    )
    assert expansion.indices.tolist() == [list(a) for a in indices]
    np.testing.assert_allclose(expansion.weights, weights)
    np.testing.assert_allclose(features := expansion.features(x), psi * np.sqrt(weights))
    np.testing.assert_allclose(expansion.remainder(x), 1 - (features**2).sum(1), atol=1e-14)


@pytest.mark.parametrize("degree", [0, 1, 2, 6, 40])
def test_truncated_statistics_lie_within_their_bounds(degree, rng):
    x, y = rng.normal(0.5, size=(60, 2)), rng.normal(size=(60, 2))
    expansion, results = cantor.RBFExpansion(1.5, 2, degree), []
    for estimator in ("unbiased", "biased", "paired"):
        results.append(
            (
                expansion.mmd2(x, y, estimator=estimator),
                oracles.compute_mmd2(x, y, oracles.make_rbf(1.5), estimator),
            )
        )
    results.append(
        (
            expansion.ksd2(x, np.negative),
            oracles.get_off_diagonal(oracles.compute_stein_rbf(x, -x, 1.5)).mean(),
        )
    )
    for truncated, exact in results:
        assert abs(truncated.value - exact) <= truncated.error_bound + 1e-14
        assert degree < 40 or truncated.error_bound < 1e-14
    features = expansion.ksd_features(x, -x)
    remainder = np.maximum(np.diag(oracles.compute_stein_rbf(x, -x, 1.5)) - (features**2).sum(1), 0)
    # The subtraction above cancels, which limits the accuracy of the reference.
    assert results[-1][0].error_bound == pytest.approx(np.sqrt(remainder).mean() ** 2, rel=1e-6, abs=1e-14)


def test_error_bound_includes_underflowing_features():
    x, y = [40.0, 40.1], [0, 0.1]
    truncated = cantor.RBFExpansion(1, 1, 1999).mmd2(x, y)
    assert abs(truncated.value - oracles.compute_mmd2(x, y, oracles.make_rbf(1))) <= truncated.error_bound


@pytest.mark.parametrize("statistic", ["mmd", "ksd"])
def test_truncated_limit_distribution_converges_with_degree(statistic, rng):
    model, kernel = ux.models.GaussianMeanShift(2, 0.4), RBF(0.8)
    x, distribution = model.sample(60_000, rng=rng), model.population(statistic, kernel=kernel).limit(40)
    second_argument, points = (
        model.sample_target(len(x), rng=rng) if statistic == "mmd" else model.score,
        distribution.ppf(np.arange(1, 20) / 20),
    )
    truncated = (
        cantor.RBFExpansion(0.8, 2, degree).population(statistic, x, second_argument)
        for degree in (0, 2, 5, 16)
    )
    distances = [
        abs(population.limit(40).cdf(points) - np.arange(1, 20) / 20).max() for population in truncated
    ]
    assert distances[0] > distances[1] > distances[2]
    assert distances[3] < 0.02 < 0.1 < distances[0]
