"""The variances are unbiased, which exact expectations over small finite distributions confirm."""

import itertools
import math

import numpy as np
import oracles
import pytest

import ustatx as ux
from ustatx import kernels


def get_unclipped_variance(result):
    form = result._analysis.form
    return form.scale**2 * (form.variance.linear + form.variance.quadratic)


def assert_unbiased(weighted_results):
    results, weights = zip(*weighted_results, strict=True)
    values = np.array([result.value for result in results])
    variance = np.dot(weights, (values - np.dot(weights, values)) ** 2)
    assert np.dot(weights, [get_unclipped_variance(result) for result in results]) == pytest.approx(
        variance, rel=1e-10
    )


def test_one_sample_moments_are_averages_over_distinct_indices(rng):
    x = rng.exponential(size=(9, 2)) ** 2
    conditional, full = oracles.compute_unbiased_variances(-oracles.make_negative_distance()(x, x))
    result = ux.estimate("gini", x)
    assert result.sigma_cond == pytest.approx(math.sqrt(conditional))
    assert result.sigma_full == pytest.approx(math.sqrt(full))
    assert result.rho == pytest.approx(math.sqrt(full / conditional))
    assert result.standard_error == pytest.approx(math.sqrt((4 * 7 * conditional + 2 * full) / (9 * 8)))


def test_a_negative_conditional_variance_is_reported_as_zero():
    # The vertices of a regular hexagon have equal row sums.
    x = np.column_stack([np.cos(np.arange(6) * np.pi / 3), np.sin(np.arange(6) * np.pi / 3)])
    assert oracles.compute_unbiased_variances(oracles.make_negative_distance()(x, x))[0] < 0
    result = ux.estimate("gini", x)
    assert (result.sigma_cond, result.rho) == (0, math.inf)
    assert result.standard_error > 0


def test_two_sample_variance_is_unbiased():
    xs = oracles.enumerate_samples([0, 1, 3], [0.5, 0.3, 0.2], 4)
    ys = oracles.enumerate_samples([0.5, 2, 4], [0.2, 0.2, 0.6], 5)
    pairs = itertools.product(xs, ys)
    assert_unbiased((ux.mmd2(x, y, kernel=kernels.RBF(1.5)), p * q) for (x, p), (y, q) in pairs)


def test_product_variance_is_unbiased_under_independence():
    cells = list(itertools.product([0, 1, 3], [0, 2]))
    probabilities = np.outer([0.5, 0.3, 0.2], [0.4, 0.6]).ravel()
    assert_unbiased((ux.dcov2(*z.T), p) for z, p in oracles.enumerate_samples(cells, probabilities, 6))


def estimate_hsic_with_fixed_bandwidths(x, y):
    return ux.hsic(x, y, kernel_x=kernels.RBF(1.5), kernel_y=kernels.RBF(2))


@pytest.mark.parametrize("function", [estimate_hsic_with_fixed_bandwidths, ux.dcov2, ux.dcor2])
def test_standard_error_matches_simulation_under_dependence(function, rng):
    results = [function(x, x + rng.normal(size=x.shape)) for x in rng.normal(size=(400, 150, 2))]
    empirical_std = np.std([result.value for result in results])
    assert np.mean([result.standard_error for result in results]) == pytest.approx(empirical_std, rel=0.15)


def test_two_sample_sigmas_match_the_paired_form_in_large_samples(rng):
    x, y = rng.normal(size=(1500, 3)), rng.normal(1, size=(1500, 3))
    pooled, paired = ux.mmd2(x, y), ux.mmd2(x, y, estimator="paired")
    assert pooled.sigma_cond == pytest.approx(paired.sigma_cond, rel=0.05)
    assert pooled.sigma_full == pytest.approx(paired.sigma_full, rel=0.05)
