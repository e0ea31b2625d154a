"""Calls a user's function with the kind of array that it accepts: NumPy's, or that of the user's data."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np

from ustatx._inputs.sample import Sample
from ustatx._inputs.sources.base import HOST
from ustatx._inputs.sources.conversion import to_numpy
from ustatx._utils.array_api import to_float64
from ustatx._utils.indexing import Array

_TYPE_MISMATCH_PATTERN = re.compile(r"numpy|ndarray|dtype|scalar type|keyword argument|requires? grad", re.I)


class _Conversion(NamedTuple):
    """One way to pass a float64 NumPy block to a function."""

    library: str = "numpy"
    dtype: str = "float64"
    requires_grad: bool = False
    variable_shapes: dict[Hashable, tuple[int, ...]] | None = None  # if set, the block becomes a dictionary

    def convert_block(self, block: Array | tuple[Array, ...]) -> Any:
        if isinstance(block, tuple):
            return tuple(map(self.convert_block, block))
        if self.variable_shapes is None:
            return self._convert_array(block)
        parts = np.split(block, np.cumsum([*map(math.prod, self.variable_shapes.values())])[:-1], axis=1)
        return {
            key: self._convert_array(part.reshape(-1, *shape))
            for (key, shape), part in zip(self.variable_shapes.items(), parts, strict=True)
        }

    def _convert_array(self, array: Array) -> Any:
        """A writable array is copied, so that a failed call cannot change the input of the next."""
        if self.library == "torch":
            import torch

            return torch.tensor(array, dtype=getattr(torch, self.dtype), requires_grad=self.requires_grad)
        if self.library == "jax":
            import jax

            return jax.numpy.array(array, jax.dtypes.canonicalize_dtype(self.dtype))
        return array.copy() if array.flags.writeable else array


def _list_conversions(library: str | None) -> list[_Conversion]:
    """NumPy is first, since a function that accepts both libraries must get NumPy's semantics."""
    conversions = [_Conversion()]
    if library is not None:
        options = itertools.product([False, True] if library == "torch" else [False], ["float64", "float32"])
        conversions += [_Conversion(library, dtype, requires_grad) for requires_grad, dtype in options]
    return conversions


class _AdaptedFunction:
    """A function of NumPy blocks. The first call selects the first conversion that `function` accepts."""

    def __init__(self, function: Callable[..., Any], conversions: Sequence[_Conversion]) -> None:
        self.function, self.conversions = function, conversions

    def __call__(self, *blocks: Any) -> Any:
        errors = []
        for conversion in self.conversions:
            try:
                result = self.function(*map(conversion.convert_block, blocks))
            except Exception as error:
                errors.append(error)
                continue
            self.conversions = [conversion]
            return to_numpy("the result", result) if hasattr(result, "shape") else result
        raise _select_error(errors)


def _select_error(errors: Sequence[Exception]) -> Exception:
    """Return the function's own fault, from the errors that it raised for each conversion.

    That is the error of the call that ran furthest in the frames that all calls share. A tie goes to an error that
    is not about the type of an array, and then to the first.
    """
    stacks = [list(_iterate_traceback(error)) for error in errors]
    shared = itertools.takewhile(
        lambda level: len({entry.tb_frame.f_code for entry in level}) == 1, zip(*stacks, strict=False)
    )
    depth = len(list(shared))
    ranks = [
        ([entry.tb_lasti for entry in stack[:depth]], not _TYPE_MISMATCH_PATTERN.search(str(error)))
        for stack, error in zip(stacks, errors, strict=True)
    ]
    return errors[ranks.index(max(ranks))]


def _iterate_traceback(error: Exception) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def adapt_function(function: Callable[..., Any], samples: Sequence[Sample]) -> Callable[..., Any]:
    """Return a function of NumPy blocks of `samples`, which `function` may need as PyTorch or JAX arrays."""
    for sample in samples:
        if sample.input_format.library and sample.rows.location is HOST:
            return _AdaptedFunction(function, _list_conversions(sample.input_format.library))
    return function


def apply_row_function(function: Callable[[Any], Any], sample: Sample) -> Any:
    """Apply a user's row-wise function to a float64 copy of the rows, which the function may overwrite.

    If the sample has named variables, the function may take and return a dictionary of them.
    """
    library, shapes, _ = sample.input_format
    if shapes is None:
        return sample.rows.transform_rows(
            functools.partial(_apply_to_copy, adapt_function(function, [sample]))
        )
    conversions = _list_conversions(library)
    conversions += [conversion._replace(variable_shapes=shapes) for conversion in conversions]
    adapted = _AdaptedFunction(function, conversions)
    return sample.rows.transform_rows(lambda block: _join_variables(_apply_to_copy(adapted, block), shapes))


def _apply_to_copy(function: Callable[[Any], Any], block: Any) -> Any:
    return function(to_float64(block) * 1)


def _join_variables(result: Any, shapes: Mapping[Hashable, tuple[int, ...]]) -> Any:
    if not isinstance(result, Mapping):
        return result
    arrays = {key: to_numpy(f"variable {key!r} of score", value) for key, value in result.items()}
    if (actual := {key: array.shape[1:] for key, array in arrays.items()}) != shapes:
        raise ValueError(
            f"score must return the variables of x, whose draws have shapes {shapes}, got {actual}"
        )
    return np.concatenate([arrays[key].reshape(len(arrays[key]), -1) for key in shapes], axis=1)
