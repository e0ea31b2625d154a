"""Drops the rows that have a missing value, for ``nan_policy="omit"``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ustatx._inputs.arrays import get_array_location
from ustatx._inputs.draws import has_named_draws, has_variables
from ustatx._inputs.sources.base import HOST
from ustatx._inputs.sources.conversion import to_numpy
from ustatx._inputs.tables.ambiguity import validate_row_order
from ustatx._inputs.tables.columns import is_missing
from ustatx._inputs.tables.frames import read_frame
from ustatx._utils.array_api import copy_to_host, get_namespace
from ustatx._utils.indexing import Array


def omit_missing_rows(
    names: Sequence[str], samples: Sequence[Any], is_paired: bool, groups: Any = None
) -> tuple[list[Any], Any]:
    """Return the samples and their `groups` without those rows. Paired rows are dropped together."""
    masks = {k: _find_complete_rows(names[k], data) for k, data in enumerate(samples) if not callable(data)}
    if is_paired:
        validate_row_order(names, samples)
        if len({len(mask) for mask in masks.values()}) > 1:
            sizes = " and ".join(str(len(mask)) for mask in masks.values())
            raise ValueError(f"{' and '.join(names)} must have the same number of rows, got {sizes}")
        is_complete: Array = np.all([*masks.values()], axis=0)
        masks = dict.fromkeys(masks, is_complete)
    for k, mask in masks.items():
        if len(mask) and not mask.any():
            raise ValueError(
                f"nan_policy='omit' leaves no row of {names[k]}; drop the columns that are mostly missing"
            )
    remaining = [_select_rows(data, masks[k]) if k in masks else data for k, data in enumerate(samples)]
    return remaining, None if groups is None else _select_groups(groups, [*masks.values()], is_paired)


def _find_complete_rows(name: str, data: Any) -> Array:
    if has_variables(data) or has_named_draws(data):
        raise TypeError(
            f"nan_policy='omit' needs an array or data frame, got {name} as a {type(data).__name__} of draws; drop "
            "the draws that have a missing value first"
        )
    if frame := read_frame(name, data):
        return ~np.any([column.find_missing_rows() for column in frame.columns.values()], axis=0)
    if hasattr(data, "tocoo"):
        entries = data.tocoo()
        return np.bincount(entries.coords[0][np.isnan(entries.data)], minlength=data.shape[0]) == 0
    if (location := get_array_location(data)) is not HOST:
        rows = location.create_source([location.validate_array(name, data)])  # masked values are read as NaN
        return np.concatenate([*rows.map_row_blocks(_find_rows_without_nan)])
    array = np.asarray(data, object) if isinstance(data, (list, tuple)) else to_numpy(name, data)
    values = np.atleast_1d(array)
    is_nan = np.vectorize(is_missing, [bool])(values) if values.dtype == object else values != values
    return ~is_nan.any(tuple(range(1, values.ndim)))


def _find_rows_without_nan(block: Any) -> Array:
    return copy_to_host(get_namespace(block).all(block == block, axis=1))


def _select_rows(data: Any, mask: Array) -> Any:
    if mask.all():
        return data
    indices = np.flatnonzero(mask)
    if isinstance(data, (list, tuple)):
        return [data[index] for index in indices]
    if hasattr(data, "dask") and hasattr(data, "iloc"):
        data = data.compute()
    if hasattr(data, "iloc") or hasattr(data, "to_pylist"):  # pandas and Arrow
        return data.take(indices)
    return (data.tocsr() if hasattr(data, "tocsr") else data)[indices]


def _select_groups(groups: Any, masks: Sequence[Array], is_paired: bool) -> Any:
    masks = masks[:1] if is_paired else masks
    is_split = isinstance(groups, (tuple, list)) and len(groups) == len(masks) and np.ndim(groups[0]) == 1
    pairs = [*zip(groups, masks, strict=True)] if is_split else [(groups, np.concatenate(masks))]
    for labels, mask in pairs:
        if np.shape(labels) != mask.shape:
            raise ValueError(
                f"groups must have one label for each of {len(mask)} rows, got shape {np.shape(labels)}"
            )
    selected = [np.asarray(labels)[mask] for labels, mask in pairs]
    return tuple(selected) if is_split else selected[0]
