"""The operations of the compiled core, on each instruction set."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import oracles
import pytest
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import _native
from ustatx._engine import operations, tiling
from ustatx._engine.backends import cpu
from ustatx._engine.backends.base import Backend
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Region
from ustatx._expression.metrics import SQUARED_DISTANCE
from ustatx._expression.term import create_metric_node
from ustatx._inputs.sources.base import ArraySource


def build_distance_term(x):
    return create_metric_node(SQUARED_DISTANCE, ArraySource(x), np.ones(x.shape[1])) ** 0.5


def build_rbf_term(x):
    distance = create_metric_node(SQUARED_DISTANCE, ArraySource(x), np.ones(x.shape[1]))
    return -3 * np.exp(-distance / (2 * x.shape[1]))


def execute(operation, terms, use_float32=False):
    return cpu.CPUBackend().execute(operation, terms, ExecutionOptions(2, use_float32))


@pytest.fixture(params=[64, 200, 4096])
def each_block_size(request, monkeypatch):
    monkeypatch.setattr(tiling, "choose_block_rows", lambda *_: request.param)


@pytest.mark.parametrize("d", [3, 20, 1200])
@pytest.mark.parametrize("use_float32", [False, True])
@pytest.mark.parametrize("sizes", [(150, 281), (31, 70)])
def test_operations_match_dense(d, use_float32, sizes, rng, each_instruction_set, each_block_size):
    x, factor = rng.normal(size=(sum(sizes), d)), rng.normal(size=(sum(sizes), 5))
    terms, tolerances = [build_rbf_term(x)], {"rtol": 0, "atol": 1e-3 if use_float32 else 1e-10}
    dense = -3 * oracles.make_rbf(d**0.5)(x, x)
    for rows, columns in [(slice(0, 77), slice(0, len(x))), (slice(0, len(x)), slice(60, 93))]:
        actual = execute(operations.Evaluate(Region(rows, columns)), terms, use_float32)
        np.testing.assert_allclose(actual, dense[rows, columns], **tolerances)
    actual = execute(
        operations.Matmul(Region(slice(0, 77), slice(77, len(x))), factor[77:]), terms, use_float32
    )
    np.testing.assert_allclose(actual, dense[:77, 77:] @ factor[77:], **tolerances)

    np.fill_diagonal(dense, 0)
    membership = np.repeat(np.eye(2), sizes, axis=0)
    (sums,) = execute(operations.Reduce(sizes), terms, use_float32)
    np.testing.assert_allclose(sums.row_sums, membership.T @ dense, **tolerances)
    np.testing.assert_allclose(
        sums.squares, membership.T @ dense**2 @ membership, rtol=tolerances["atol"] / 100
    )
    np.testing.assert_allclose(sums.diagonal, -3)
    weights = np.array([[1, -2], [-2, 0.5]])
    expected = (dense * (membership @ weights @ membership.T)) @ factor
    np.testing.assert_allclose(
        execute(operations.Matmul(Region.from_groups(sizes), factor, weights), terms, use_float32),
        expected,
        **tolerances,
    )
    operation = operations.Matmul(Region.from_groups(sizes), factor, weights, for_quadratic_forms=True)
    triangular_product = execute(operation, terms, use_float32)
    np.testing.assert_allclose(
        (factor * triangular_product).sum(0), (factor * expected).sum(0), atol=30 * tolerances["atol"]
    )


@pytest.mark.parametrize(("n", "resample_count"), [(5, 3), (97, 40), (700, 1100), (1500, 7)])
def test_sign_quadratic_forms_match_dense(n, resample_count, rng, each_instruction_set):
    x, words = (
        rng.normal(size=(n, 6)),
        rng.integers(2**32, size=(-(-n // 32), resample_count), dtype=np.uint32),
    )
    signs = 2.0 * ((words[np.arange(n) // 32] >> (np.arange(n) % 32)[:, None]) & 1) - 1
    actual = execute(
        operations.QuadraticForms(n, words), [build_distance_term(x), 3 * build_distance_term(x) ** 2]
    )
    for form, matrix in zip(actual, [cdist(x, x), 3 * cdist(x, x) ** 2], strict=True):
        np.testing.assert_allclose(form, (signs * (matrix @ signs)).sum(0), atol=1e-10 * n * n)


@pytest.mark.parametrize("n", [5, 67, 1100])
@pytest.mark.parametrize("column_counts", [(1, 9), (9, 1)])
@pytest.mark.parametrize("stored_rows", [0, 2048])
def test_permuted_inner_products_match_dense(
    n, column_counts, stored_rows, rng, each_instruction_set, monkeypatch
):
    monkeypatch.setattr(cpu, "_MAX_STORED_ROWS", stored_rows)
    x, y = (rng.normal(size=(n, column_count)) for column_count in column_counts)
    a, b, permutations = (
        build_distance_term(x),
        build_distance_term(y),
        np.int32([rng.permutation(n) for _ in range(4 if n > 1000 and not stored_rows else 17)]),
    )
    actual, _ = execute(
        operations.PermutedInnerProducts(permutations), [a, a * a, a + 1, -2 * b, b + 1, -2 * b]
    )
    a, b = cdist(x, x), cdist(y, y)
    for sums, (first, second) in zip(actual, [(a, -2 * b), (a * a, b + 1), (a + 1, -2 * b)], strict=True):
        np.testing.assert_allclose(
            sums, [oracles.get_off_diagonal(first * second[np.ix_(p, p)]).sum() for p in permutations]
        )


@pytest.mark.parametrize("allow_float32", [False, True])
def test_permuted_inner_products_match_dense_when_matrix_exceeds_cache(
    allow_float32, rng, each_instruction_set, monkeypatch
):
    monkeypatch.setattr(cpu, "_MAX_STORED_ROWS_AT_HIGH_COST", 0)
    monkeypatch.setattr(cpu, "_MAX_STORED_BYTES", 150 * 200)
    monkeypatch.setattr(Backend, "permute_inner_products", None)
    (x, y), permutations = rng.normal(size=(2, 150, 250)), np.int32([rng.permutation(150) for _ in range(99)])
    terms = [build_distance_term(x), build_distance_term(y) + 1]
    actual, _ = execute(operations.PermutedInnerProducts(permutations, allow_float32), terms)
    a, b = cdist(x, x), cdist(y, y) + 1
    np.testing.assert_allclose(
        actual[0], [(a * b[np.ix_(p, p)]).sum() for p in permutations], 5e-6 if allow_float32 else 1e-12
    )


@pytest.mark.parametrize("d", [2, 12, 1200])
@pytest.mark.parametrize("precision", ["double", "single"])
def test_result_is_independent_of_worker_count(d, precision, rng, threaded_blas):
    x, y = rng.normal(size=(2, 1500, d))
    global_rng_state = np.random.get_state()[1].copy()  # noqa: NPY002
    for function in (ux.mmd2, ux.hsic, ux.ksd2):
        results = [function(x, y, precision=precision, workers=workers) for workers in (1, 2, 7)]
        assert len({(result.value, result.standard_error) for result in results}) == 1
    np.testing.assert_array_equal(np.random.get_state()[1], global_rng_state)  # noqa: NPY002


@pytest.mark.slow
def test_memory_is_subquadratic(rng):
    x, y = rng.normal(size=(2, 10_000, 6))
    tracemalloc.start()
    _ = ux.mmd2(x, y, workers=2).standard_error, ux.hsic(x, y, workers=2).standard_error
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(x) ** 2 / 4  # a quarter of a byte for each pair


def test_environment_variable_selects_instruction_set():
    def run_show_config(name):
        command = [sys.executable, "-c", "import ustatx; ustatx.show_config()"]
        return subprocess.run(
            command, env={**os.environ, "USTATX_INSTRUCTION_SET": name}, capture_output=True, text=True
        )

    assert "instruction set: baseline" in run_show_config("baseline").stdout
    assert str(_native.INSTRUCTION_SETS) in run_show_config("mmx").stderr
