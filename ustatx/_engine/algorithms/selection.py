"""Selects an algorithm for each term, within a cost limit."""

from collections.abc import Sequence
from typing import TypeVar

from ustatx._engine.algorithms.base import COST_LIMIT_MESSAGE, Algorithm, PlanRequest, StructuredAlgorithm
from ustatx._engine.algorithms.cantor.expansion import CantorExpansion
from ustatx._engine.algorithms.low_rank import LowRank
from ustatx._engine.algorithms.matching import Matching
from ustatx._engine.algorithms.sorting import Sorting
from ustatx._engine.algorithms.structure import UNSUPPORTED_KERNEL_MESSAGE, UnsupportedError
from ustatx._engine.context import Context
from ustatx._expression.term import Term

T = TypeVar("T", bound=Algorithm)

# By the `algorithm` option. The first that supports a term is planned.
CANDIDATES: dict[str, Sequence[type[Algorithm]]] = {
    "auto": (Matching, LowRank, CantorExpansion, Sorting),
    "exact": (Matching, LowRank, Sorting),
    "cantor": (CantorExpansion,),
    "pairwise": (),
}
_ALWAYS_AFFORDABLE_COST = 1e9  # an algorithm that the user named is not refused for so little work


def create_plans(terms: Sequence[Term], request: PlanRequest, context: Context) -> list[Algorithm]:
    """Return plans whose total cost is within the request's limit, or raise UnsupportedError."""
    candidates, plans = CANDIDATES[context.options.algorithm], []
    algorithms = [next((cls for cls in candidates if cls.supports_term(term)), None) for term in terms]
    if None in algorithms:
        raise UnsupportedError(UNSUPPORTED_KERNEL_MESSAGE)
    jobs = [(algorithm, term) for algorithm, term in zip(algorithms, terms, strict=True) if algorithm]
    cost_limit = request.cost_limit
    if len(candidates) > 1:
        cost_limit -= sum(algorithm.get_setup_cost() for algorithm, _ in jobs[:-1])
    for algorithm, term in reversed(jobs):  # a product follows its factors, and is the most likely to fail
        plans.append(_create_plan(algorithm, term, request._replace(cost_limit=cost_limit), context))
        # Half of the setup is the planning itself, which is spent whatever the outcome.
        pass_cost = plans[-1].estimate_cost(algorithm.count_vectors(request))
        cost_limit += algorithm.get_setup_cost() / 2 - pass_cost
    return plans[::-1]


def create_structured_plan(term: Term, request: PlanRequest, context: Context) -> StructuredAlgorithm:
    """Plan `term`, which may also be a polynomial in the columns: `Sorting` sums one without sorting anything."""
    candidates = CANDIDATES[context.options.algorithm]
    is_gaussian = CantorExpansion in candidates and CantorExpansion.supports_term(term)
    return _create_plan(CantorExpansion if is_gaussian else Sorting, term, request, context)


def _create_plan(algorithm: type[T], term: Term, request: PlanRequest, context: Context) -> T:
    is_forced, setup_cost = len(CANDIDATES[context.options.algorithm]) == 1, algorithm.get_setup_cost()
    cost_limit = (
        max(request.cost_limit, _ALWAYS_AFFORDABLE_COST) if is_forced else request.cost_limit - setup_cost
    )
    if cost_limit <= 0:
        raise UnsupportedError("its setup costs more than the exact sum")
    vector_count = algorithm.count_vectors(request)
    request = request._replace(cost_limit=cost_limit, vector_count=vector_count)
    plan = algorithm.create_plan(term, request, context)
    if not is_forced and plan.estimate_cost(vector_count) > cost_limit + setup_cost / 2:
        raise UnsupportedError(COST_LIMIT_MESSAGE)
    return plan
