"""Chooses the back end, and a subquadratic algorithm where one costs less. No choice depends on timings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ustatx._engine import matrix_cache
from ustatx._engine.algorithms import base, selection
from ustatx._engine.algorithms.base import Algorithm, PlanRequest
from ustatx._engine.algorithms.low_rank import LowRank
from ustatx._engine.algorithms.structure import UnsupportedError
from ustatx._engine.algorithms.vectors import SignVectors
from ustatx._engine.backends.base import Backend
from ustatx._engine.backends.cpu import CPUBackend
from ustatx._engine.context import Context
from ustatx._engine.deferred_sums import DeferredSums, estimate_squares
from ustatx._engine.operations import (
    Evaluate,
    Matmul,
    Operation,
    PermutedInnerProducts,
    QuadraticForms,
    Reduce,
)
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.scheduler import map_tasks
from ustatx._engine.tiling import Region
from ustatx._expression.term import Term, get_input_width, select_rows
from ustatx._inputs.sources.base import HOST, Indices, Location, get_common_location
from ustatx._inputs.sources.device import DeviceLocation
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields

_MIN_PLANNED_PERMUTATION_ROWS = 2049


def create_context(options: ExecutionOptions, locations: Iterable[tuple[str, Location]]) -> Context:
    """Select the back end for some named samples. The subquadratic algorithms need rows in this process."""
    location = get_common_location(locations)
    if location is HOST:
        return Context(options)
    if options.algorithm == "cantor":
        raise ValueError(f"algorithm='cantor' does not run on {location}; pass NumPy arrays")
    return Context(options._replace(algorithm="pairwise"), _create_backend(location))


def _create_backend(location: Location) -> Backend:
    """Return the back end for a location other than HOST. Each is imported only when it is needed."""
    if isinstance(location, DeviceLocation):
        from ustatx._engine.backends.array_api import ArrayAPIBackend

        return ArrayAPIBackend(location)
    from ustatx._engine.backends.dask import DaskBackend

    return DaskBackend(CPUBackend())


def can_reorder_rows(context: Context) -> bool:
    return context.backend.supports_operation(PermutedInnerProducts)


def execute(
    operation: Operation, terms: Sequence[Term], context: Context, require_algorithm: bool = False
) -> Any:
    """Return the operation's result. `require_algorithm` raises an error if the user named one that cannot run."""
    context.verify_sources()
    try:
        plans = _create_plans(operation, terms, context)
    except UnsupportedError as reason:
        if require_algorithm and context.options.algorithm == "cantor":
            raise ValueError(f"algorithm='cantor' does not suit this job: {reason}; use 'auto'") from None
        plans = []
    if plans:
        return _execute_plans(operation, terms, plans, context)
    return context.backend.execute(operation, context.matrix_cache.substitute(terms), context.options)


def evaluate_matrix(term: Term, rows: Indices, columns: Indices, context: Context) -> Array:
    return execute(Evaluate(Region(rows, columns)), [term], context)


def sum_squares(term: Term, sizes: Sequence[int], context: Context, is_subquadratic: bool) -> Array:
    """Return each block's sum of squares. If the statistic was subquadratic, this is too, if need be by sampling."""
    if is_subquadratic:
        return estimate_squares(term, sizes, context)[0]
    return execute(Reduce(sizes), [term], context.replace_options(algorithm="pairwise"))[0].squares


def _create_plans(operation: Operation, terms: Sequence[Term], context: Context) -> list[Algorithm]:
    """Return a plan for each term, if together they cost less than the back end."""
    region, options = operation.region, context.options
    if options.algorithm == "pairwise" or not region.is_symmetric:
        return []
    vector_count, pass_count = 1, 2.0  # of the algorithm, for one pass of the back end
    match operation:
        case Reduce():
            pass_count = 1 + len(operation.row_sum_indices) / len(terms) / 2
        case Matmul():
            vector_count = operation.vector_count
        case QuadraticForms():
            vector_count, pass_count = operation.vector_count, 1
        case PermutedInnerProducts() if region.shape[0] >= _MIN_PLANNED_PERMUTATION_ROWS:
            terms = _multiply_sides(terms, slice(None))
        case _:
            return []
    # A bound from the shapes alone identifies a small job, which is not worth planning.
    pair_cost = operation.get_pair_cost(len(terms)) + 25 * len(terms)
    pair_cost += get_input_width(terms[-1]) if LowRank.supports_term(terms[-1]) else 0
    if region.pair_count * pair_cost < base.SETUP_COST and options.algorithm != "cantor":
        return []
    cost = context.backend.estimate_cost(operation, context.matrix_cache.substitute(terms), options)
    is_signed = isinstance(operation, QuadraticForms)
    request = PlanRequest(region.group_sizes, cost / pass_count, options.tol, vector_count, is_signed)
    return selection.create_plans(terms, request, context)


def _multiply_sides(terms: Sequence[Term], permutation: Indices) -> list[Term]:
    left, right = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    right = right if isinstance(permutation, slice) else select_rows(right, permutation)
    return [a * b for a, b in zip(left, right, strict=True)]


def _execute_plans(
    operation: Operation, terms: Sequence[Term], plans: Sequence[Algorithm], context: Context
) -> Any:
    sizes = operation.region.group_sizes
    match operation:
        case Reduce():
            return [DeferredSums(plan, k in operation.row_sum_indices) for k, plan in enumerate(plans)]
        case Matmul():
            return plans[0].matmul(operation.operands[1], sizes, operation.block_weights)  # type: ignore[arg-type]
        case QuadraticForms():
            signs = SignVectors(operation.operands[0])
            return np.array([plan.compute_quadratic_forms(signs, sizes)[0, 0] for plan in plans])
    assert isinstance(operation, PermutedInnerProducts)

    def sum_products(permutation: Array) -> list[float]:
        # The cache keeps what is known of the fixed rows, and discards what is learned of the permuted ones.
        serial = Context(context.options._replace(workers=1, progress=False), cache=dict(context.cache))
        return [
            sums.totals.item() for sums in execute(Reduce(sizes), _multiply_sides(terms, permutation), serial)
        ]

    work = 1e4 * operation.permutations.size
    return np.transpose(
        map_tasks(sum_products, list(operation.permutations), work, context.options, "resampling")
    ), 0.0


def cache_matrix(term: Term, sizes: Sequence[int], context: Context) -> bool:
    """Cache a symmetric term's matrix if it fits and is expensive, and return whether it is now cheap to read."""
    is_suitable = sum(sizes) <= matrix_cache.MAX_ROWS and get_input_width(term) >= matrix_cache.MIN_COLUMNS
    if not is_suitable or context.backend.location is not HOST or context.options.use_float32:
        return False
    context.verify_sources()
    context.matrix_cache.store(term, sizes, context.backend, context.options)
    return True


def cache_for_first_pass(term: Term, sizes: Sequence[int], context: Context) -> None:
    """Cache the matrix if another pass is certain, or if the matrix is no larger than the data."""
    is_worthwhile = context.options.is_multipass or sum(sizes) <= matrix_cache.get_max_row_size(term)
    if is_worthwhile and not LowRank.supports_term(term):
        cache_matrix(term, sizes, context)


def cache_for_several_passes(term: Term, sizes: Sequence[int], context: Context) -> Context:
    """Return a copy of the context, which keeps the matrix for as long as the copy exists."""
    context = replace_fields(context, matrix_cache=matrix_cache.MatrixCache(context.matrix_cache))
    if not LowRank.supports_term(term):
        cache_matrix(term, sizes, context)
    return context
