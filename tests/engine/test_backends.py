"""Every operation on every back end, against NumPy."""

import array_api_strict
import dask
import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ustatx._engine import operations, tiling
from ustatx._engine.backends import array_api, cpu
from ustatx._engine.backends.base import Backend
from ustatx._engine.backends.dask import DaskBackend
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Region
from ustatx._expression import metrics
from ustatx._expression.term import create_metric_node, create_parameter
from ustatx._inputs.sources import dask as dask_sources
from ustatx._inputs.sources.base import ArraySource
from ustatx._inputs.sources.device import DeviceLocation

SIZES = (150, 131)
ROW_COUNT = sum(SIZES)
INDICATORS = np.repeat(np.eye(2), SIZES, axis=0)
OPTIONS = ExecutionOptions(workers=2)


class EvaluateOnlyBackend(Backend):
    """The least that a back end must define."""

    def compile(self, program):
        return cpu.CPUBackend().compile(program)

    def evaluate_outputs(self, executable, task):
        return cpu.CPUBackend().evaluate_outputs(executable, task)


DEVICE = DeviceLocation(array_api_strict, array_api_strict.Device("device1"))
BACKENDS = {
    "cpu": (cpu.CPUBackend(), ArraySource),
    "evaluate_only": (EvaluateOnlyBackend(), ArraySource),
    "array_api": (array_api.ArrayAPIBackend(DEVICE), lambda x: DEVICE.create_source([x])),
    "dask": (DaskBackend(cpu.CPUBackend()), lambda x: dask_sources.DaskSource(da.from_array(x, chunks=100))),
}


class Problem:
    """Two terms that together use every metric and operator, and their matrices."""

    def __init__(self, name, column_count, rng):
        self.backend, create_source = BACKENDS[name]
        x, s, v = (rng.normal(size=(ROW_COUNT, count)) for count in (column_count, column_count, 1))
        x[7] = x[200] + 1e-7  # a close pair, which a matrix product cannot resolve

        def create_node(metric, rows, *operands):
            return create_metric_node(metric, create_source(rows), np.ones(rows.shape[1]), *operands)

        distance = create_node(metrics.SQUARED_DISTANCE, x)
        nodes = [
            distance,
            create_node(metrics.MANHATTAN, x),
            create_node(metrics.DOT, s),
            create_node(metrics.DIFFERENCE_PRODUCT, np.hstack([x, s]), distance),
            create_node(metrics.LEFT_VALUE, v),
            create_node(metrics.RIGHT_VALUE, v),
            create_parameter(column_count),
        ]
        product = ((x[:, None] - x) * (s[:, None] - s)).sum(-1)
        arrays = cdist(x, x, "sqeuclidean"), cdist(x, x, "cityblock"), s @ s.T, product, v, v.T, column_count
        self.terms, self.matrices = self.apply_formulas(*nodes), np.array(self.apply_formulas(*arrays))
        self.off_diagonal = self.matrices * (1 - np.eye(ROW_COUNT))

    @staticmethod
    def apply_formulas(distance, manhattan, dot, product, left, right, count):
        first = -3 * np.exp(-distance / (2 * count)) + np.sqrt(distance / count) + left * right + 1
        second = np.log(1 + manhattan) * np.sign(left + right) + abs(dot) / (count + distance)
        return [first, second + product / count * (1 + distance) ** -0.5]

    def execute(self, operation, terms, options=OPTIONS):
        with dask.config.set(scheduler="synchronous"):
            return self.backend.execute(operation, terms, options)


@pytest.fixture(params=[(name, column_count) for name in BACKENDS for column_count in (2, 9)], ids=str)
def problem(request, rng, monkeypatch):
    monkeypatch.setattr(tiling, "choose_block_rows", lambda *_: 64)
    monkeypatch.setattr(array_api, "MAX_TILE_ROWS", 128)
    monkeypatch.setattr(dask_sources, "_MIN_BLOCK_ROWS", 128)
    return Problem(*request.param, rng)


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def test_evaluate_matches_numpy(problem):
    for term, matrix in zip(problem.terms, problem.matrices, strict=True):
        rectangle = Region(slice(20, 230), slice(60, 270))
        assert_close(problem.execute(operations.Evaluate(rectangle), [term]), matrix[20:230, 60:270])
        assert_close(problem.execute(operations.Evaluate(Region.from_groups(SIZES)), [term]), np.triu(matrix))
        rows, columns = np.array([200, 3, 3]), np.array([7, 280])
        entries = problem.execute(operations.Evaluate(Region(rows, columns)), [term])
        assert_close(entries, matrix[np.ix_(rows, columns)])


def test_collect_positive_matches_numpy(problem):
    upper = np.triu(problem.matrices[0], 1)
    entries = problem.execute(operations.CollectPositive(Region.from_groups([ROW_COUNT])), problem.terms[:1])
    assert_close(np.sort(entries), np.sort(upper[upper > 0]))


@pytest.mark.parametrize(("use_float32", "tolerance"), [(False, 1e-12), (True, 1e-5)])
def test_reduce_matches_numpy(problem, use_float32, tolerance):
    results = problem.execute(
        operations.Reduce(SIZES), problem.terms, OPTIONS._replace(use_float32=use_float32)
    )
    for sums, matrix, off_diagonal in zip(results, problem.matrices, problem.off_diagonal, strict=True):
        assert_close(sums.row_sums, INDICATORS.T @ off_diagonal, tolerance)
        assert_close(sums.squares, INDICATORS.T @ off_diagonal**2 @ INDICATORS, tolerance)
        assert_close(sums.diagonal, matrix.diagonal(), tolerance)


def test_matmul_matches_numpy(problem, rng):
    factor, weights = rng.normal(size=(ROW_COUNT, 5)), np.array([[1, -2], [-2, 0.5]])
    expected = (problem.off_diagonal[0] * (INDICATORS @ weights @ INDICATORS.T)) @ factor
    triangle, terms = Region.from_groups(SIZES), problem.terms[:1]
    assert_close(problem.execute(operations.Matmul(triangle, factor, weights), terms), expected)
    product = problem.execute(operations.Matmul(triangle, factor, weights, for_quadratic_forms=True), terms)
    assert_close((factor * product).sum(0), (factor * expected).sum(0))
    product = problem.execute(
        operations.Matmul(Region(slice(0, 77), slice(77, ROW_COUNT)), factor[77:]), terms
    )
    assert_close(product, problem.matrices[0, :77, 77:] @ factor[77:])


def test_quadratic_forms_match_numpy(problem, rng):
    words, rows = rng.integers(2**32, size=(9, 7), dtype=np.uint32), np.arange(ROW_COUNT)
    signs = 2.0 * ((words[rows // 32] >> (rows % 32)[:, None]) & 1) - 1
    forms = problem.execute(operations.QuadraticForms(ROW_COUNT, words), problem.terms)
    assert_close(forms, (signs * (problem.off_diagonal @ signs)).sum(1))


@pytest.mark.parametrize("count", [3, 17])
def test_permuted_inner_products_match_numpy(problem, count, rng):
    if not problem.backend.supports_operation(operations.PermutedInnerProducts):
        assert isinstance(problem.backend, DaskBackend)
        return
    permutations, (a, b) = np.int32([rng.permutation(ROW_COUNT) for _ in range(count)]), problem.off_diagonal
    sums, _ = problem.execute(operations.PermutedInnerProducts(permutations), problem.terms)
    assert_close(sums[0], np.array([(a * b[np.ix_(p, p)]).sum() for p in permutations]))


def test_cluster_sums_match_numpy(problem, rng):
    clusters = [rng.permutation(np.arange(size) % count) for size, count in zip(SIZES, (5, 40), strict=True)]
    membership = np.eye(45)[np.concatenate([clusters[0], 5 + clusters[1]])]
    squares = (membership.T @ problem.matrices[0] @ membership * (1 - np.eye(45))) ** 2
    expected = np.column_stack([squares[:, :5].sum(1), squares[:, 5:].sum(1)])
    assert_close(problem.execute(operations.ClusterSums(clusters), problem.terms[:1]), expected)
