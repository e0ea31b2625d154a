"""Graph nodes that call a plugin's code, and the tracing that avoids them."""

import contextvars
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ustatx._expression.operators import FUNCTION, INPUT, NotDifferentiableError, Operator
from ustatx._expression.term import Input, Term, create_bound_node
from ustatx._inputs.sources.base import RowSource
from ustatx._utils.indexing import Array

is_inside_tile = contextvars.ContextVar("is_inside_tile", default=False)


class TileCall(Operator):
    """Calls its first operand, a function node, on the blocks of its other operands, which are input nodes."""

    name, needs_float64 = "tile_call", True


class ElementwiseCall(Operator):
    """Calls its first operand, a function node, on the values of its second."""

    name, needs_float64 = "elementwise_call", True

    def evaluate(self, xp: Any, *operands: Any) -> Any:
        callback, values = operands
        return values * xp.nan if callback.is_compiled else callback.function(values)


TILE_CALL, ELEMENTWISE_CALL = TileCall(), ElementwiseCall()


class Callback:
    """A plugin's Python function, with the name that errors give it."""

    is_compiled, may_call_blas = False, True
    cost = 200  # per pair, in multiply-adds

    def __init__(self, function: Any, name: str) -> None:
        self.function, self.name = function, name

    def call(self, shape: tuple[int, ...], *blocks: Any) -> Any:
        """Call the function on one tile's values, or on the left and right block of each of its arguments."""
        if len(blocks) > 2:
            blocks = blocks[::2], blocks[1::2]
        token = is_inside_tile.set(True)
        try:
            with np.errstate(all="ignore"):  # the diagonal may divide by zero, and the sums are checked later
                values = self.function(*blocks)
        except Exception as error:
            error.add_note(f"raised by {self.name} on a {shape[0]}-by-{shape[1]} tile")
            raise
        finally:
            is_inside_tile.reset(token)
        return values

    def reject_result(self, values: Any, shape: tuple[int, ...]) -> None:
        raise ValueError(
            f"{self.name} must return a real array of shape {shape}, one value for each pair of rows, got "
            f"{getattr(values, 'dtype', type(values).__name__)} of shape {tuple(getattr(values, 'shape', ()))}"
        )

    def bind_blocks(self, blocks: Sequence[Array]) -> Callable[[Array, slice, slice], None]:
        """Return the function that the core calls to fill each tile of a rectangle."""
        return functools.partial(self._fill_tile, [*map(get_readonly_view, blocks)])

    def _fill_tile(self, blocks: list[Array], tile: Array, *ranges: slice) -> None:
        arguments = [block[ranges[k % 2]] for k, block in enumerate(blocks)] or [tile]
        values = np.asarray(self.call(tile.shape, *arguments))
        if values.shape != tile.shape or values.dtype.kind not in "biuf":
            self.reject_result(values, tile.shape)
        tile[...] = values


class CompiledCallback(Callback):
    """The C function `attribute` of a kernel. It is looked up by name, so that the callback can be pickled."""

    is_compiled, cost = True, 20

    def __init__(self, kernel: Any, attribute: str) -> None:
        super().__init__((kernel, attribute), f"{type(kernel).__name__}.{attribute}")
        self.parameters = np.array(kernel.compiled_parameters(), dtype=np.float64)

    def get_pointer(self, argument_count: int) -> Any:
        """Return an address, or a capsule for the core to open."""
        function = getattr(*self.function)
        function = getattr(function, "ctypes", function)  # Numba's cfunc
        if not hasattr(function, "argtypes"):
            return function if not isinstance(function, int) else None
        if len(function.argtypes or ()) != argument_count:
            raise TypeError(f"{self.name} must take the {argument_count} arguments that ustatx.h gives it")
        return ctypes.cast(function, ctypes.c_void_p).value


def get_readonly_view(block: Array) -> Array:
    """Plugins receive float64, and must not write to the caller's data."""
    view = block.astype(np.float64, copy=False).view()
    view.flags.writeable = False
    return view


def create_callback_node(callback: Callback, sources: Sequence[RowSource]) -> Term:
    inputs = [create_bound_node(INPUT, Input(source, source)) for source in sources]
    return create_bound_node(FUNCTION, callback).apply(TILE_CALL, *inputs)


def create_elementwise_node(callback: Callback, argument: Term) -> Term:
    return create_bound_node(FUNCTION, callback).apply(ELEMENTWISE_CALL, argument)


def trace_function(function: Callable[[Any], Any], argument: Term) -> Any:
    """Return the result of a plugin's function on a term, or None if the function needs real arrays."""
    try:
        return function(argument)
    except NotDifferentiableError:
        raise
    except Exception:  # a real fault is raised again, and reported, on real tiles
        return None
