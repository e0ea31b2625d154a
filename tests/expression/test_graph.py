"""Graphs hold no data, their lowered programs are cached, and their derivatives are right."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import kernels, terms
from ustatx._engine.context import Context
from ustatx._engine.planner import evaluate_matrix
from ustatx._expression import metrics
from ustatx._expression.differentiation import differentiate
from ustatx._expression.lowering import lower_graph
from ustatx._expression.operators import EXP
from ustatx._expression.term import replace_subterm
from ustatx._inputs import read_sample

# Each formula with its derivative in t, written out by hand
FORMULAS = [
    (lambda t: np.exp(-3 * t) + 2, lambda t: -3 * np.exp(-3 * t)),
    (lambda t: t / (1 + t), lambda t: (1 + t) ** -2.0),
    (lambda t: np.log(2 + t) * t, lambda t: np.log(2 + t) + t / (2 + t)),
    (lambda t: (1 + t) ** -0.3, lambda t: -0.3 * (1 + t) ** -1.3),
    (lambda t: np.sqrt(1 + t) - t**3, lambda t: 0.5 / np.sqrt(1 + t) - 3 * t**2),
    (lambda t: abs(t - 1) * np.sign(t - 2), lambda t: np.sign(t - 1) * np.sign(t - 2)),
    (lambda t: 2**-t * np.square(t), lambda t: 2**-t * (2 * t - np.log(2) * t**2)),
]


def evaluate(term, x):
    return evaluate_matrix(term, slice(0, len(x)), slice(0, len(x)), Context())


@pytest.mark.parametrize("kernel_type", [kernels.RBF, kernels.IMQ, kernels.Laplacian, kernels.Matern])
def test_graph_is_independent_of_data_and_bandwidth(kernel_type, rng):
    first = terms.build_kernel_term(kernel_type(1.0), read_sample("x", rng.normal(size=(9, 2))))
    second = terms.build_kernel_term(kernel_type(37.5), read_sample("x", 1e3 * rng.normal(size=(40, 7))))
    assert first.graph is second.graph
    assert pickle.loads(pickle.dumps(first)).graph is first.graph


@pytest.mark.parametrize("test", [ux.mmd_test, ux.hsic_test, ux.ksd_test, ux.dcov_test])
def test_new_data_lowers_no_new_program(test, rng):
    test(*rng.normal(size=(2, 700, 3)), n_resamples=9).confidence_interval()
    misses = lower_graph.cache_info().misses
    test(*(5 * rng.normal(size=(2, 720, 3))), n_resamples=9).confidence_interval()
    assert lower_graph.cache_info().misses == misses


def test_caches_keep_no_data_alive(rng):
    sample = read_sample("x", rng.normal(size=(9, 2)))
    evaluate(terms.build_kernel_stein_term(kernels.IMQ(1.0), sample, sample), range(9))
    reference = weakref.ref(sample.rows)
    del sample
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(("formula", "derivative"), FORMULAS)
def test_derivatives_match_closed_forms(formula, derivative, rng):
    x, length = rng.normal(size=(20, 3)), terms.create_parameter(1.7)
    t, values = terms.build_distance(read_sample("x", x), length), cdist(x, x, "sqeuclidean") / 1.7**2
    np.testing.assert_allclose(evaluate(formula(t), x), formula(values), atol=1e-12)
    np.testing.assert_allclose(evaluate(differentiate(formula(t), t), x), derivative(values), atol=1e-12)
    expected = derivative(values) * values * (-2 / 1.7)
    np.testing.assert_allclose(evaluate(differentiate(formula(t), length), x), expected, atol=1e-12)


def test_common_subexpressions_are_computed_once(rng):
    sample = read_sample("x", rng.normal(size=(9, 2)))
    stein = terms.build_kernel_stein_term(kernels.RBF(2.0), sample, sample)
    assert [step.operator for step in lower_graph(stein.graph).steps].count(EXP) == 1
    total = terms.build_kernel_term(kernels.RBF(1.0) + kernels.IMQ(2.0), sample)
    assert [step.operator for step in lower_graph(total.graph).steps].count(metrics.SQUARED_DISTANCE) == 1


def test_subterm_is_replaced_only_where_it_occurs(rng):
    x, y = rng.normal(size=(2, 9, 2))
    a, b = (terms.build_distance(read_sample("x", rows)) for rows in (x, y))
    expected = np.exp(-cdist(y, y, "sqeuclidean")) + cdist(y, y, "sqeuclidean")
    np.testing.assert_allclose(evaluate(replace_subterm(np.exp(-a) + a, a, b), x), expected)
    np.testing.assert_allclose(evaluate(replace_subterm(a, a + 1, b), x), cdist(x, x, "sqeuclidean"))


def test_constant_survives_beside_a_scale_that_underflows(rng):
    x = 1e-200 * rng.normal(size=(9, 2))
    np.testing.assert_array_equal(kernels.Polynomial(1, coef0=3.0)(x), np.full((9, 9), 3.0))
