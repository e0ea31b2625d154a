"""Unpacks containers of arrays, and records the form in which the user's functions may expect rows."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ustatx._inputs import draws
from ustatx._inputs.arrays import get_array_library, get_shape
from ustatx._inputs.sources.conversion import REAL_DTYPE_KINDS


class InputFormat(NamedTuple):
    """What is lost when the user's data becomes a matrix."""

    library: str | None = None  # "torch" or "jax", for that library's arrays
    variable_shapes: dict[Hashable, tuple[int, ...]] | None = None  # of one draw, for a dictionary or Dataset
    axes: draws.Axes | None = None  # of one draw, for a DataArray


PLAIN_FORMAT = InputFormat()


def are_plain_arrays(samples: Iterable[Any]) -> bool:
    """Return whether all are real NumPy vectors or matrices, which hold no columns, variables or objects."""
    for data in samples:
        if type(data) is not np.ndarray or data.ndim > 2 or data.dtype.kind not in REAL_DTYPE_KINDS:
            return False
    return True


def unpack_containers(
    samples: Mapping[str, Any], like: InputFormat | None = None
) -> tuple[Mapping[str, Any], InputFormat]:
    """Replace each DataArray of draws with a matrix, and each dictionary or Dataset with a `VariableTable`.

    `like` is the format of a sample whose columns these samples must have.
    """
    _validate_duration_units(samples)
    unpacked, (library, variable_shapes, axes) = dict(samples), like or PLAIN_FORMAT
    for name, data in samples.items():
        _reject_batch_list(name, data)
        library = library or get_array_library(data)
        if draws.has_variables(data):
            unpacked[name] = draws.read_variables(name, data)
            variable_shapes = variable_shapes or unpacked[name].shapes
        elif draws.has_named_draws(data):
            axes = draws.get_draw_axes(data) if axes is None else axes
            unpacked[name] = draws.flatten_named_draws(name, data, axes)
    if like is None:
        draws.reject_unnamed_chains(unpacked)
    return unpacked, InputFormat(library, variable_shapes, axes)


def _reject_batch_list(name: str, data: Any) -> None:
    """Raise an error for a list of arrays that have several axes, unless they are images of one shape."""
    if not (isinstance(data, (list, tuple)) and data and hasattr(data[0], "shape")):
        return
    if len(shape := get_shape(data[0])) < 2:
        return
    base_shape = get_shape(getattr(data[0], "_base", getattr(data[0], "base", None)))  # of a view's array
    is_row_range = base_shape[1:] == shape[1:] and base_shape[0] > shape[0]
    if is_row_range or not _has_image_shape(shape):
        raise ValueError(
            f"{name} must be one array, got a list of {len(data)} arrays, the first of shape {shape}; concatenate "
            "them if they are batches of rows, or stack them if each is one row"
        )


def _has_image_shape(shape: tuple[int, ...]) -> bool:
    """An image is a square matrix, or has its colour channels on the first or last of three axes."""
    if len(shape) == 2:
        return shape[0] == shape[1]
    return len(shape) == 3 and (shape[0] in (1, 3) or shape[2] in (1, 3, 4))


def _validate_duration_units(samples: Mapping[str, Any]) -> None:
    """Durations are read in seconds, and the unit of plain numbers is unknown."""
    kinds = {name: getattr(getattr(data, "dtype", None), "kind", "O") for name, data in samples.items()}
    if "m" in kinds.values() and (numeric := [name for name, kind in kinds.items() if kind in "fiu"]):
        raise TypeError(
            f"{numeric[0]} must hold durations, as the sample it is compared with does, got dtype "
            f"{samples[numeric[0]].dtype}; convert it with astype, to a dtype such as 'timedelta64[s]'"
        )
