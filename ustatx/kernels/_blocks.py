"""Evaluates terms between two blocks of rows, for the default `tile`, `stein_tile` and `summand`."""

from collections.abc import Callable, Sequence
from typing import Any

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.options import ExecutionOptions
from ustatx._expression.callbacks import is_inside_tile
from ustatx._expression.term import Term
from ustatx._inputs import Sample, read_pooled, validate_same_length
from ustatx._utils.indexing import Array, get_group_slices


def create_context(samples: Sequence[Sample], options: ExecutionOptions) -> Context:
    return planner.create_context(options, [(sample.name, sample.rows.location) for sample in samples])


def require_fitted_inside_tile(owner: object, is_fitted: bool) -> None:
    if not is_fitted and is_inside_tile.get():
        raise ValueError(
            f"{owner!r} must be fitted before it is used inside a tile, or each tile would get another bandwidth; "
            "give it a number as its bandwidth"
        )


def evaluate_blocks(
    owner: Any,
    is_fitted: bool,
    build: Callable[[list[Sample], Context], Term],
    pairs: Sequence[tuple[Any, Any]],
) -> Array:
    """Pool each pair of blocks, and evaluate the term that `build` makes of them between the first and the second."""
    require_fitted_inside_tile(owner, is_fitted)
    samples = [read_pooled({"a": a, "b": b}) for a, b in pairs]
    validate_same_length(samples)
    context = create_context(samples, ExecutionOptions())
    return planner.evaluate_matrix(build(samples, context), *get_group_slices(samples[0].sizes), context)  # type: ignore[call-arg,arg-type]
