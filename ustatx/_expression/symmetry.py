"""Nodes for a user's function of two blocks of rows. The engine evaluates each pair in one order only."""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ustatx._expression.callbacks import Callback, create_callback_node, get_readonly_view, is_inside_tile
from ustatx._expression.term import Term
from ustatx._inputs import Sample
from ustatx._inputs.functions import adapt_function
from ustatx._inputs.sources.base import HOST, Location, RowSource, get_common_location
from ustatx._inputs.sources.device import DeviceLocation
from ustatx._utils.array_api import copy_to_host, to_float64
from ustatx._utils.indexing import Array, get_evenly_spaced_indices, iterate_chunks

# Up to _MAX_ROWS rows are compared, in both orders, with about 1/32 as many partners, within these bounds.
_MIN_PARTNERS, _MAX_PARTNERS = 3, 16
_MAX_ROWS, _MAX_REMOTE_ROWS, _MAX_VALUES, _TILE_ROWS = 1 << 14, 256, 1 << 22, 256


@dataclasses.dataclass
class PairBudget:
    max_pairs: int  # for each check
    used_pairs: int = 0


_pair_budget: contextvars.ContextVar[PairBudget | None] = contextvars.ContextVar("pair_budget", default=None)


@contextlib.contextmanager
def limit_symmetry_check(max_pairs: int) -> Iterator[PairBudget]:
    """Limit the pairs that each check evaluates. With 0, asymmetric functions are left as they are."""
    token = _pair_budget.set(budget := PairBudget(max_pairs))
    try:
        yield budget
    finally:
        _pair_budget.reset(token)


class _SymmetrizedCallback(Callback):
    """The mean of a function over both orders of each pair."""

    cost = 2 * Callback.cost

    def call(self, shape: tuple[int, ...], *blocks: Any) -> Any:
        forward, backward = super().call(shape, *blocks), super().call(shape[::-1], *_swap_sides(blocks))
        forward, backward = (
            to_float64(v if hasattr(v, "shape") else np.asarray(v)) for v in (forward, backward)
        )
        return forward / 2 + backward.T / 2


def _swap_sides(blocks: Sequence[Any]) -> list[Any]:
    """`blocks` has the left and then the right block of each argument."""
    return [blocks[index ^ 1] for index in range(len(blocks))]


def create_pair_function_node(
    function: Callable[..., Any], name: str, samples: Sequence[Sample], *, symmetrize: bool = False
) -> Term:
    """Return a term that calls `function` on tiles. If it is asymmetric, `symmetrize` averages both orders."""
    callback = Callback(adapt_function(function, samples), name)
    sources = [sample.get_scaled_rows() for sample in samples]
    # Inside a tile, the function that the engine called has been checked as a whole.
    if not is_inside_tile.get():
        location = get_common_location((sample.name, sample.rows.location) for sample in samples)
        if description := _find_asymmetry(callback, sources, location, is_strict=symmetrize):
            if not symmetrize:
                raise ValueError(
                    f"{name} must be symmetric in its two rows, but {description}; return the mean of both orders, "
                    "(f(a, b) + f(b, a).T) / 2"
                )
            callback = _SymmetrizedCallback(callback.function, name)
    return create_callback_node(callback, sources)


def _find_asymmetry(
    callback: Callback, sources: Sequence[RowSource], location: Location, is_strict: bool
) -> str | None:
    """Describe a pair whose value depends on its order. Unless `is_strict`, allow for float32 intermediate values."""
    row_count, column_count = sources[0].row_count, sum([source.column_count for source in sources])
    max_rows = min(_MAX_ROWS if location is HOST else _MAX_REMOTE_ROWS, max(_MAX_VALUES // column_count, 8))
    if (budget := _pair_budget.get()) and (max_rows := min(max_rows, math.isqrt(budget.max_pairs))) < 2:
        return None
    rows = get_evenly_spaced_indices(row_count, max_rows)
    blocks = [get_readonly_view(source.read_rows(rows)) for source in sources]
    partners = _select_partners(blocks, min(max(row_count // 32, _MIN_PARTNERS), _MAX_PARTNERS))
    if budget:
        budget.used_pairs += len(rows) * len(partners)
    try:
        forward, backward = _evaluate_both_orders(callback, blocks, partners, location)
    except Exception:  # a real fault is raised again, and reported, on real tiles
        return None
    if forward.dtype.kind not in "biuf" or not (is_different := forward != backward).any():
        return None
    epsilon = float(np.finfo(forward.dtype if forward.dtype.kind == "f" else np.float64).eps)
    tolerance = epsilon ** (2 / 3) if is_strict else max(epsilon ** (1 / 3), 1e-4)
    forward, backward = to_float64(forward), to_float64(backward)
    with np.errstate(all="ignore"):
        magnitude = np.max(abs(forward), where=np.isfinite(forward), initial=0)
        is_different &= abs(forward - backward) > tolerance * magnitude
    for row, column in zip(*np.nonzero(is_different), strict=True):
        # Equal rows are skipped, because a square root amplifies the rounding error of their distance.
        if any((block[row] != block[partners[column]]).any() for block in blocks):
            return (
                f"it gives {forward[row, column]:.6g} for rows {rows[row]} and {rows[partners[column]]}, and "
                f"{backward[row, column]:.6g} for the reverse order"
            )
    return None


def _select_partners(blocks: Sequence[Array], count: int) -> Array:
    """Return `count` evenly spaced rows, and the extreme rows of some columns, which a rare comparison involves."""
    indices = set(get_evenly_spaced_indices(len(blocks[0]), count).tolist())
    for block in blocks:
        columns = block[:, get_evenly_spaced_indices(block.shape[1], count // 3)]
        indices.update(columns.argmin(0).tolist(), columns.argmax(0).tolist())
    return np.array(sorted(indices))


def _evaluate_both_orders(
    callback: Callback, blocks: Sequence[Array], partners: Array, location: Location
) -> tuple[Array, Array]:
    """Return f(rows, partners) and the transpose of f(partners, rows), where `blocks` has each argument's rows."""
    load = location.copy_from_host if isinstance(location, DeviceLocation) else get_readonly_view

    def evaluate_tile(shape: tuple[int, int], arguments: Sequence[Any]) -> Array:
        values = callback.call(shape, *arguments)
        values = np.array(
            copy_to_host(values) if isinstance(location, DeviceLocation) else np.asarray(values)
        )
        if values.shape != shape:
            callback.reject_result(values, shape)
        return values

    forward, backward = [], []
    for chunk in iterate_chunks(len(blocks[0]), 1, _TILE_ROWS):
        arguments = [load(block[indices]) for block in blocks for indices in (chunk, partners)]
        shape = chunk.stop - chunk.start, len(partners)
        forward.append(evaluate_tile(shape, arguments))
        backward.append(evaluate_tile(shape[::-1], _swap_sides(arguments)).T)
    return np.concatenate(forward), np.concatenate(backward)
