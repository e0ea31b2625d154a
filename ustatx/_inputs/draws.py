"""Reads the output of a sampler: chains, xarray objects, and dictionaries of variables."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ustatx._inputs.arrays import get_array_library, get_array_location, get_shape
from ustatx._inputs.sources.base import HOST
from ustatx._inputs.sources.conversion import to_numpy
from ustatx._utils.array_api import copy_to_host, get_namespace, is_library_instance
from ustatx._utils.indexing import Array

_MAX_CHAIN_COUNT, _MIN_DRAW_COUNT = 32, 50

Axes: TypeAlias = dict[Hashable, list[Any] | None]  # maps each dimension of one draw to its labels, if any


class VariableTable(NamedTuple):
    """Variables as a table, with one row for each draw and one column for each element of each variable."""

    column_names: list[Hashable]
    columns: list[Array]
    shapes: dict[Hashable, tuple[int, ...]]  # of one draw of each variable


def has_variables(data: Any) -> bool:
    """Return whether `data` is a dictionary or Dataset. SciPy's DOK matrix is a dictionary too, but has a shape."""
    return isinstance(data, Mapping) and not hasattr(type(data), "shape")


def has_named_draws(data: Any) -> bool:
    """Return whether `data` is a DataArray that names the dimensions of its draws."""
    return is_library_instance(data, "xarray", "DataArray") and bool(_get_row_dimensions(data))


def _get_row_dimensions(data: Any) -> list[Hashable]:
    """After `stack`, "chain" and "draw" are coordinates along one dimension."""
    if dimensions := [name for name in ("chain", "draw") if name in data.dims]:
        return [*dimensions]
    return list(data.coords["draw"].dims) if "draw" in data.coords else []


def _has_chain_shape(shape: Sequence[int]) -> bool:
    """Return whether the first axis is so short, and the second so long, that they may be chains and draws."""
    return len(shape) > 1 and shape[0] <= _MAX_CHAIN_COUNT and shape[1] >= max(_MIN_DRAW_COUNT, 10 * shape[0])


def _create_chain_error(name: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{name} of shape {shape} could be {shape[0]} chains, or {shape[0]} rows to flatten; reshape it to "
        f"(-1, {shape[2]}) or to ({shape[0]}, -1), or pass a DataArray with the dimensions 'chain' and 'draw'"
    )


def reject_unnamed_chains(samples: Mapping[str, Any]) -> None:
    """Raise an error if every sample could be (chains, draws, d). Images up to twice as tall as wide are not."""
    for data in samples.values():
        shape = get_shape(data)
        if not (len(shape) == 3 and _has_chain_shape(shape) and shape[1] > 2 * shape[2]):
            return
    raise _create_chain_error(" and ".join(samples), shape)


def match_draws_and_score(x: Any, score: Any) -> Any:
    """Return `score` with the dimension names of `x`. If `x` has none, it must not have the shape of chains."""
    shape = tuple(getattr(x, "shape", ()))
    if has_named_draws(x):
        if hasattr(score, "dims") or get_shape(score) != shape:
            return score
        return x.copy(data=get_array_location(score).validate_array("score", score).reshape(shape))
    if len(shape) == 3 and shape[0] < shape[1]:
        raise _create_chain_error("x", shape)
    return score


def get_draw_axes(data: Any) -> Axes:
    row_dimensions, indexes = _get_row_dimensions(data), data.indexes
    return {
        dimension: indexes[dimension].tolist() if dimension in indexes else None
        for dimension in data.dims
        if dimension not in row_dimensions
    }


def flatten_named_draws(name: str, data: Any, axes: Axes) -> Any:
    """Return a DataArray as a matrix with one row for each draw, chain by chain, and columns ordered as `axes`."""
    row_dimensions, data_axes = _get_row_dimensions(data), get_draw_axes(data)
    if data_axes.keys() != axes.keys():
        if max(len(data_axes), len(axes)) > 1:
            raise ValueError(
                f"{name} must have the dimensions {list(axes)} besides its chains and draws, got "
                f"{list(data_axes)}; rename them"
            )
        axes = data_axes
    for dimension, labels in data_axes.items():
        if labels and (expected := axes[dimension]) and labels != expected:
            if set(labels) != set(expected) or len(set(labels)) < len(labels):
                raise ValueError(
                    f"dimension {dimension!r} of {name} must have the labels {expected!r:.200}, got "
                    f"{labels!r:.200}; to match by position, remove them with drop_vars"
                )
            data = data.sel({dimension: expected})
    return _merge_leading_axes(name, data.transpose(*row_dimensions, *axes).data, len(row_dimensions))


def _merge_leading_axes(name: str, data: Any, axis_count: int) -> Any:
    location = get_array_location(data)
    array = location.validate_array(name, data)
    return location.reshape(array, (math.prod(array.shape[:axis_count]), -1))


def read_variables(name: str, data: Mapping[Hashable, Any]) -> VariableTable:
    """Convert an xarray Dataset, or a dictionary of arrays whose first axis is the draws, to a table."""
    if not data:
        raise ValueError(f"{name} must have at least one variable, got none")
    if shape := _get_shared_chain_shape(data):
        raise ValueError(
            f"the variables of {name} could be {shape[0]} chains of {shape[1]} draws, or {shape[0]} draws; merge "
            "their first two axes, or pass an xarray Dataset with the dimensions 'chain' and 'draw', or 'draw' alone"
        )
    table, row_shapes = VariableTable([], [], {}), {}
    row_dimensions = _get_common_row_dimensions(name, list(data.values()))
    for key, variable in data.items():
        array, row_axis_count, labels = variable, 1, []
        if row_dimensions:
            variable = variable.transpose(*row_dimensions, ...)
            array, row_axis_count = variable.data, len(row_dimensions)
            labels = [
                (dimension, variable[dimension].values.tolist())
                for dimension in variable.dims[row_axis_count:]
            ]
        shape, description = get_shape(array), f"variable {key!r} of {name}"
        row_shapes[key], table.shapes[key] = shape[:row_axis_count], shape[row_axis_count:]
        matrix = _merge_leading_axes(description, array, row_axis_count)
        if get_array_location(matrix) is not HOST:
            matrix = matrix.compute() if hasattr(matrix, "compute") else copy_to_host(matrix)
        table.columns.extend(to_numpy(description, matrix).T)
        table.column_names.extend(_name_elements(key, labels or [*enumerate(map(range, table.shapes[key]))]))
    if len(set(row_shapes.values())) > 1:
        raise ValueError(
            f"the variables of {name} must have the same number of draws, got {row_shapes!r:.200}"
        )
    if len(set(table.column_names)) < len(table.column_names):
        raise ValueError(
            f"the variables of {name} must have unique names and labels, got {table.column_names!r:.200}"
        )
    return table


def _name_elements(key: Hashable, labels: Sequence[tuple[Any, Sequence[Any]]]) -> list[Hashable]:
    """Return names such as "theta[0, 1]". The labels are sorted by dimension, so a transpose keeps the names."""
    if not labels:
        return [key]
    order = sorted(range(len(labels)), key=lambda index: str(labels[index][0]))
    elements = itertools.product(*[values for _, values in labels])
    return [f"{key}[{', '.join(str(element[index]) for index in order)}]" for element in elements]


def _get_common_row_dimensions(name: str, variables: Sequence[Any]) -> list[Hashable]:
    """Return the dimensions that index the rows, or an empty list if the variables are not all DataArrays."""
    is_labelled = [is_library_instance(variable, "xarray", "DataArray") for variable in variables]
    if not any(is_labelled):
        return []
    if not all(is_labelled):
        raise TypeError(f"the variables of {name} must be all DataArrays or all plain arrays, got both")
    shared = [key for key in variables[0].dims if all(key in variable.dims for variable in variables)]
    named = max(map(_get_row_dimensions, variables), key=len)
    if set(named) <= set(shared) and (named or len(shared) == 1):
        return named or shared
    raise ValueError(
        f"the variables of {name} must all have the dimensions 'chain' and 'draw', or share exactly one dimension, "
        f"got {[variable.dims for variable in variables]!r:.200}; rename the dimension of the rows to 'draw', and "
        "drop the variables that lack it"
    )


def _get_shared_chain_shape(variables: Mapping[Hashable, Any]) -> tuple[int, ...] | None:
    """Return (chains, draws) if all variables are plain arrays that start with such axes."""
    shapes = {() if hasattr(value, "dims") else get_shape(value)[:2] for value in variables.values()}
    return shape if len(shapes) == 1 and _has_chain_shape(shape := shapes.pop()) else None


def flatten_chains(samples: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
    """Return the samples and the chain count. Unnamed (chains, draws) axes are merged, in x and in its score."""
    x: Any = samples[0] if samples else None
    if has_variables(x):
        chain_shape, x = _get_shared_chain_shape(x), next(iter(x.values()), None)
    else:
        chain_shape = shape[:2] if len(shape := get_shape(x)) == 3 else None
    if has_named_draws(x):
        return tuple(samples), x.sizes.get("chain", 1)
    if chain_shape is None:
        return tuple(samples), 1
    names = itertools.chain(["x"], itertools.repeat("score"))
    return tuple(
        _merge_chains(*named, chain_shape) for named in zip(names, samples, strict=False)
    ), chain_shape[0]


def _merge_chains(name: str, data: Any, chain_shape: tuple[int, ...]) -> Any:
    if has_variables(data):
        return {key: _merge_chains(f"variable {key!r} of {name}", data[key], chain_shape) for key in data}
    shape = get_shape(data)
    if shape[:2] != chain_shape or has_named_draws(data) or hasattr(data, "columns"):
        return data
    if get_array_library(data):  # the result stays in that library, whose arrays a score function may need
        if hasattr(data, "shape"):
            return data.reshape(math.prod(chain_shape), *shape[2:])
        if all(getattr(chain, "shape", None) == shape[1:] for chain in data):
            return get_namespace(data[0]).concat(data)
    matrix = _merge_leading_axes(name, data, 2)
    return get_array_location(matrix).reshape(matrix, (-1, *shape[2:]))
