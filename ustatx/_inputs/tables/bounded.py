"""The bounded transform of a table's columns: arctan((value - centre) / (2 * width)) / deviation.

It is injective and does not use the sample labels, so permutation tests stay exact. A vector column has an infinite
width, which stands for the linear map (value - centre) / deviation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ustatx._inputs.rounding import merge_roundings
from ustatx._inputs.tables.schema import NUMERIC, Schema
from ustatx._inputs.tables.table import Table
from ustatx._utils.array_api import copy_to_device_of, get_namespace, to_float64
from ustatx._utils.indexing import Array, iterate_chunks

_QUANTILE_COUNT = 32
_LEFT, _RIGHT = np.triu_indices(_QUANTILE_COUNT, 1)
_NORMAL_MEDIAN_DIFFERENCE = 0.954  # of |z - z'| for standard normal z and z'
# With this value, the variance of an indicator is at most 1, which is that of a scaled column.
_INDICATOR_VALUE = 2.0


def fit_bounded_transform(values: Array, rounding: Array, vector_slices: Sequence[slice]) -> Array:
    """Return the deviations, centres and widths of the columns of `values`, ignoring NaN."""
    parameters = np.empty((3, values.shape[1]))
    for columns in iterate_chunks(values.shape[1], len(values) + len(_LEFT), 1 << 20):
        parameters[:, columns] = _fit_columns(
            np.array(values[:, columns].T, np.float64, order="C"), rounding[columns]
        )
    deviations, centres, widths = parameters
    for columns in vector_slices:
        magnitude = np.fmax.reduce(abs(offsets := values[:, columns] - centres[columns]), axis=None)
        norms = np.linalg.norm(offsets / (magnitude or 1), axis=1) * magnitude
        norms = norms[norms > rounding[columns].max() * np.linalg.norm(centres[columns])]
        deviations[columns], widths[columns] = np.median(norms) if len(norms) else 1, np.inf
    return parameters


def _fit_columns(columns: Array, rounding: Array) -> tuple[Array, Array, Array]:
    """Each row of `columns` is a column of the table, and is overwritten."""
    columns.sort()  # NaN comes last
    counts = np.count_nonzero(columns == columns, axis=1)
    columns[counts == 0, 0] = 0
    counts, rows = np.maximum(counts, 1), np.arange(len(columns))
    lower, upper = columns[rows, (counts - 1) // 2], columns[rows, counts // 2]
    centres = lower + (upper - lower) / 2
    # The ranks are symmetric, so that a change of sign changes no distance.
    ranks = (np.arange(1, _QUANTILE_COUNT, 2) * counts[:, None]) // (2 * _QUANTILE_COUNT)
    ranks = np.hstack([np.zeros_like(ranks[:, :1]), ranks])
    quantiles = np.take_along_axis(columns, np.hstack([ranks, counts[:, None] - 1 - ranks[:, ::-1]]), axis=1)
    quantiles = merge_roundings(quantiles, rounding[:, None])
    ranges, quantiles = quantiles[:, -1] - quantiles[:, 0], quantiles[:, 1:-1]
    differences = np.sort(quantiles[:, _RIGHT] - quantiles[:, _LEFT])
    medians = differences[rows, (len(_LEFT) - 1 + np.count_nonzero(differences == 0, axis=1)) // 2]
    is_varying = ranges > 0
    widths = np.where(medians > 0, medians, ranges) / _NORMAL_MEDIAN_DIFFERENCE
    widths = np.where(is_varying, widths, np.where(centres == 0, 1, abs(centres)))
    columns -= centres[:, None]
    np.arctan2(columns, 2 * widths[:, None], out=columns)
    np.copyto(columns, 0, where=np.isnan(columns))
    sums, squares = columns.sum(1), np.vecdot(columns, columns)
    deviations = np.sqrt(np.maximum(squares - sums * sums / counts, 0) / np.maximum(counts - 1, 1))
    return np.where(is_varying, deviations, 1), centres, widths


def apply_bounded_transform(parameters: Array, block: Any) -> Any:
    xp = get_namespace(block)
    is_linear = np.isinf(parameters[2])
    deviations, centres, widths = (copy_to_device_of(block, row) for row in parameters)
    offsets = to_float64(block) - centres
    with np.errstate(over="ignore"):
        bounded = xp.atan(offsets / (2 * widths))
    if is_linear.any():
        bounded = xp.where(xp.isinf(widths), offsets, bounded)
    bounded /= deviations
    return bounded


def transform_table(table: Table, parameters: Array) -> Table:
    """Transform the values. A missing one becomes the centre, and sets an indicator in a new last column."""
    values, types = np.empty(table.values.shape), table.schema.types
    for rows in iterate_chunks(len(values), max(table.values.shape[1], 1)):
        values[rows] = apply_bounded_transform(parameters, table.values[rows])
    if table.row_counts is not None:
        cells = {
            name: rows
            for name, rows in table.find_missing_cells().items()
            if name in table.schema.value_slices
        }
        np.copyto(values, 0, where=np.isnan(values))
        values = np.hstack([values, _INDICATOR_VALUE * np.reshape([*cells.values()], (-1, len(values))).T])
        types = types | {(name, "is missing"): NUMERIC for name in cells}
    return Table(Schema(types, table.schema.new_level_count), values, table.codes)
