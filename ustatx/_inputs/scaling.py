"""Fits the scales of a sample's columns, and applies them."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ustatx._inputs.sample import ROUNDING_ERRORS, ColumnScales, Sample, multiply_block
from ustatx._inputs.sources.views import CentredSource
from ustatx._inputs.tables.bounded import apply_bounded_transform, fit_bounded_transform, transform_table
from ustatx._inputs.tables.table import Table
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields
from ustatx._utils.validation import guard_float64_range

_UNFITTED = [1.0, 0.0, 1.0]  # the deviation, centre and width of a column without any value
_BOUNDED_RESOLUTION = 0.01  # in standard deviations of a transformed column


def compute_column_scales(sample: Sample, *, with_means: bool = False) -> ColumnScales:
    """Return the standard deviation of each numeric column. That of a vector is the root of its total variance.

    A constant column has the scale 1, and a column that varies only by rounding error has its magnitude.
    """
    if "deviations" not in sample.cache:
        numeric = sample.select_values()
        deviations, means = _compute_moments(numeric) if numeric.column_count else np.empty((2, 0))
        for columns in sample.schema.get_vector_slices() if sample.schema else ():
            is_varying = numeric.high[columns] > numeric.low[columns]
            deviations[columns] = math.hypot(*deviations[columns][is_varying]) or 1
        names = _get_value_names(sample) if sample.is_table else None
        sample.cache["deviations"] = ColumnScales(tuple(deviations.tolist()), names, tuple(means.tolist()))
    return sample.cache["deviations"] if with_means else sample.cache["deviations"]._replace(centres=None)


def _compute_moments(sample: Sample) -> tuple[Array, Array]:
    # Centring on a typical row limits cancellation to a factor of row_count, so one pass is enough. Dividing
    # each column by its range keeps the squares from overflowing.
    is_varying, centre = sample.high > sample.low, sample.get_typical_row()
    ranges = np.where(is_varying, np.maximum(sample.high - sample.low, 1e-300), 1.0)
    sums, squares = sample.rows.compute_power_sums(centre, 1 / ranges)
    variances = np.maximum(squares - sums * sums / sample.row_count, 0) / max(sample.row_count - 1, 1)
    magnitudes, means = np.maximum(sample.high, -sample.low), centre + ranges * sums / sample.row_count
    deviations = np.where(ranges > sample.rounding * magnitudes, ranges * np.sqrt(variances), magnitudes)
    deviations[~is_varying] = 1
    return deviations, means


def compute_bounded_scales(sample: Sample) -> ColumnScales:
    """Return the parameters of a table's bounded transform, which limits the pull of outliers and heavy tails."""
    if "bounded" not in sample.cache:
        table = sample.to_table()
        orders, schema = table.schema.get_orders(), table.schema
        errors = np.broadcast_to(sample.rounding, sample.column_count)[schema.value_indices]
        errors_by_name = dict(zip(schema.value_names, errors.tolist(), strict=True))
        table = table.rank_levels(orders)
        names = table.schema.value_names
        errors = np.array([errors_by_name.get(name, 0) for name in names])
        parameters = fit_bounded_transform(table.values, errors, table.schema.get_vector_slices())
        values, centres, widths = map(tuple, parameters.tolist())
        sample.cache["bounded"] = ColumnScales(values, names, centres, widths, tuple(orders.items()))
    return sample.cache["bounded"]


def standardize_sample(sample: Sample, scales: ColumnScales | None) -> Sample:
    if scales is None:
        return sample
    with guard_float64_range(f"the standardized {sample.name}"):
        if scales.widths is None:
            return _apply_linear_scales(sample, scales)
        if (key := ("transformed", scales, sample.column_multipliers.tobytes())) not in sample.cache:
            sample.cache[key] = _apply_bounded_scales(sample, scales)._replace(resolution=_BOUNDED_RESOLUTION)
        return sample.cache[key]


def _apply_linear_scales(sample: Sample, scales: ColumnScales) -> Sample:
    factors, centre = np.ones(sample.column_count), np.zeros(sample.column_count)
    indices = sample.schema.value_indices if sample.schema else slice(None)
    order = _match_scales(sample, scales, _get_value_names(sample))
    factors[indices] = 1 / np.array(scales.values)[order]
    if scales.centres is not None:
        centre[indices] = np.array(scales.centres)[order]
        sample = _subtract_centre(sample, centre)
    return sample.multiply_columns(factors)


def _apply_bounded_scales(sample: Sample, scales: ColumnScales) -> Sample:
    parameters, multipliers = (
        np.array([scales.values, scales.centres, scales.widths]),
        sample.column_multipliers,
    )
    if isinstance(table := sample.rows, Table):
        if np.count_nonzero(multipliers != 1):
            table = replace_fields(table, values=table.values * multipliers[table.schema.value_indices])
        table = table.rank_levels(dict(scales.orders))
        table = transform_table(table, _select_table_parameters(sample, table, scales))
        return Sample.from_table(sample.name, sample.sizes, table, ROUNDING_ERRORS[64])
    parameters = parameters[:, _match_scales(sample, scales, _get_value_names(sample))]
    function = functools.partial(_multiply_and_transform, multipliers, parameters)
    rows = sample.rows.location.create_source([sample.rows.transform_rows(function)])
    (low, high), ones = function(np.array([sample.low, sample.high])), np.ones(sample.column_count)
    transformed = sample._replace(rows=rows, low=low, high=high, column_multipliers=ones, cache={})
    return transformed.multiply_columns(ones)


def _select_table_parameters(sample: Sample, table: Table, scales: ColumnScales) -> Array:
    """A column without any value is read as numeric, so it matches any kind, here or where `scales` was fitted."""
    parameters, names = np.array([scales.values, scales.centres, scales.widths]), table.schema.value_names
    if scales.names is not None and scales.names != names:
        fitted, columns = dict(zip(scales.names, parameters.T.tolist(), strict=True)), table.schema.types
        empty = {name for name, values in zip(names, table.values.T, strict=True) if np.isnan(values).all()}
        unused = fitted.keys() - set(names)
        if set(names) <= fitted.keys() | empty and all(
            (name in columns and fitted[name] == _UNFITTED) or (type(name) is tuple and name[0] in empty)
            for name in unused
        ):
            return np.reshape([fitted.get(name, _UNFITTED) for name in names], (-1, 3)).T
    return parameters[:, _match_scales(sample, scales, names)]


def select_scales(sample: Sample, columns: slice, scales: ColumnScales) -> ColumnScales:
    """Return the scales for the result of `Sample.select_columns`."""
    orders = dict(scales.orders)
    if sample.schema and sample.is_table and scales.names:
        schema = sample.schema.select_column(columns.start)
        orders = {name: orders[name] for name in schema.types if name in orders}
        selected_names = {*schema.value_names, *orders}
        indices = [index for index, name in enumerate(scales.names) if name in selected_names]
    else:
        _match_scales(sample, scales, _get_value_names(sample))
        positions = sample.schema.value_indices if sample.schema else np.arange(sample.column_count)
        indices = np.flatnonzero((columns.start <= positions) & (positions < columns.stop)).tolist()
    fields: list[Any] = [field and tuple(field[index] for index in indices) for field in scales[:4]]
    return ColumnScales(*fields)._replace(orders=tuple(orders.items()))


def _get_value_names(sample: Sample) -> tuple[Hashable, ...]:
    return sample.schema.value_names if sample.schema else tuple(range(sample.column_count))


def _match_scales(sample: Sample, scales: ColumnScales, names: tuple[Hashable, ...]) -> list[int] | slice:
    """Return the index of each named column's scale. They match by position unless both sides have names."""
    expected = scales.names if sample.is_table and scales.names is not None else names
    if len(scales.values) != len(names) or (expected != names and set(expected) != set(names)):
        raise ValueError(
            f"the kernel has scales for the numeric columns {scales.names or len(scales.values)}, "
            f"but {sample.name} has {names if sample.is_table else len(names)}"
        )
    if expected == names:
        return slice(None)
    indices = {name: index for index, name in enumerate(expected)}
    return [indices[name] for name in names]


def _subtract_centre(sample: Sample, centre: Array) -> Sample:
    rows, cache = sample.cache.setdefault(
        ("centred", centre.tobytes()), (CentredSource(sample.rows, centre), {})
    )
    return sample._replace(rows=rows, low=sample.low - centre, high=sample.high - centre, cache=cache)


def _multiply_and_transform(column_multipliers: Array, parameters: Array, block: Any) -> Any:
    return apply_bounded_transform(parameters, multiply_block(column_multipliers, block))
