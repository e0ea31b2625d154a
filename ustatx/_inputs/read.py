"""Converts the user's arrays and data frames to a `Sample`."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ustatx import _native
from ustatx._inputs.arrays import get_array_location, is_bfloat16
from ustatx._inputs.containers import PLAIN_FORMAT, InputFormat, are_plain_arrays, unpack_containers
from ustatx._inputs.functions import adapt_function
from ustatx._inputs.sample import ROUNDING_ERRORS, Sample, multiply_block
from ustatx._inputs.sources.base import HOST, ArraySource, RowSource, get_common_location
from ustatx._inputs.sources.conversion import (
    BFLOAT16_BIT_COUNT,
    create_missing_value_error,
    get_float_bit_count,
)
from ustatx._inputs.sources.views import RangeSource
from ustatx._inputs.tables.ambiguity import validate_no_blank_rows
from ustatx._inputs.tables.encoder import (
    encode_codes,
    encode_values,
    extend_schema,
    get_bit_counts,
    infer_schema,
)
from ustatx._inputs.tables.frames import Frame, read_frame
from ustatx._inputs.tables.schema import Schema
from ustatx._inputs.tables.table import Table
from ustatx._utils.indexing import Array, get_group_slices, get_next_power_of_two, iterate_chunks

_MAX_MAGNITUDE = 1e280  # rescaling cannot overflow, and the largest float is rejected as a sentinel
_MAX_ROWS, _MAX_COLUMNS = 2 * 10**9, 10**7  # ranks, permutations and BLAS dimensions are 32-bit integers
_MAX_EXACT_INTEGER = 2**53


def read_sample(name: str, data: Any) -> Sample:
    return read_pooled({name: data})


def read_pooled(samples: Mapping[str, Any]) -> Sample:
    """Concatenate the rows of named samples that have the same columns."""
    frames, input_format = {}, PLAIN_FORMAT
    if not are_plain_arrays(samples.values()):
        samples, input_format = unpack_containers(samples)
        frames = {name: frame for name, data in samples.items() if (frame := read_frame(name, data))}
        if any(frame.names == [None] for frame in frames.values()):  # the name of a series is ignored
            frames = {name: frame.rename_single_column(None) for name, frame in frames.items()}
    schema = infer_schema(frames) if frames else None
    arrays = {name: _read_array(name, data, frames.get(name), schema) for name, data in samples.items()}
    sample = _create_sample(arrays, schema, frames, input_format)
    if frames and isinstance(sample.rows, Table) and sample.rows.row_counts:
        validate_no_blank_rows(sample.rows)
    if len(samples) == 1:
        return sample
    bit_counts = [
        BFLOAT16_BIT_COUNT
        if type(data) is not np.ndarray and is_bfloat16(data)
        else _get_bit_counts(arrays[name], frames.get(name), schema)
        for name, data in samples.items()
    ]
    for counts in bit_counts[1:]:
        if counts is not bit_counts[0] and np.any(counts != bit_counts[0]):
            return sample._replace(rounding=_get_rounding_errors(bit_counts)).remove_rounding_noise()
    return sample.remove_rounding_noise()


def _get_bit_counts(array: Any, frame: Frame | None, schema: Schema | None) -> Array | int:
    """Return the size in bits of the user's floats, for all columns or for each. Other dtypes count as 64."""
    if schema is not None and frame:
        return get_bit_counts(schema, frame)
    if type(array) is np.ndarray:
        return min(8 * array.itemsize, 64) if array.dtype.kind == "f" else 64
    return get_float_bit_count(str(getattr(array.dtype, "name", array.dtype)))


def _get_rounding_errors(bit_counts: Sequence[Array | int]) -> Array:
    """A column whose float size differs between the samples has the rounding error of the smallest size."""
    minimum, maximum = np.sort(np.broadcast_arrays(*bit_counts), axis=0)[[0, -1]]
    errors = ROUNDING_ERRORS
    return np.select(
        [minimum == maximum, *[minimum == count for count in errors]], [errors[64], *errors.values()]
    )


def read_like(name: str, data: Any, other: Sample) -> Sample:
    """Read a sample that must have the same columns as `other`."""
    data = unpack_containers({name: data}, other.input_format)[0][name]
    frame, schema = read_frame(name, data), other.schema
    if frame and schema is None:
        sample = read_sample(name, frame).require_complete()
    else:
        if frame and schema is not None:
            if len(schema.types) == 1 and (frame.names == [None] or not schema.is_table):
                frame = frame.rename_single_column(*schema.types)
            schema = extend_schema(schema, name, frame)
        arrays, frames = {name: _read_array(name, data, frame, schema)}, {name: frame} if frame else {}
        sample = _create_sample(arrays, schema, frames, other.input_format)
    if sample.dimension != other.column_count:
        raise ValueError(
            f"{name} must have the {other.column_count} columns of {other.name}, got {sample.column_count}"
        )
    return sample


def validate_same_length(samples: Sequence[Sample]) -> None:
    for sample in samples[1:]:
        if sample.row_count != samples[0].row_count:
            raise ValueError(
                f"{sample.name} must have one row for each of the {samples[0].row_count} rows of {samples[0].name}, "
                f"got {sample.row_count}"
            )


def _read_array(name: str, data: Any, frame: Frame | None = None, schema: Schema | None = None) -> Any:
    if schema is not None and frame:
        return encode_values(schema, frame)
    if schema is not None and schema.coded_names:
        raise TypeError(
            f"{name} must be a data frame too, since the other sample has text or category columns"
        )
    return get_array_location(data).validate_array(name, data)


def _create_sample(
    named_arrays: dict[str, Any],
    schema: Schema | None,
    frames: Mapping[str, Frame],
    input_format: InputFormat,
) -> Sample:
    name, arrays = " and ".join(named_arrays), list(named_arrays.values())
    sizes, column_count = tuple([int(array.shape[0]) for array in arrays]), math.prod(arrays[0].shape[1:])
    for array in arrays[1:]:
        if math.prod(array.shape[1:]) != column_count:
            shapes = " and ".join(str(tuple(array.shape)) for array in arrays)
            raise ValueError(f"{name} must have the same number of columns, got shapes {shapes}")
    if sum(sizes) > _MAX_ROWS or column_count > _MAX_COLUMNS:
        raise ValueError(
            f"{name} must have at most {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns, got {sum(sizes):,} "
            f"and {column_count:,}"
        )
    location = get_common_location(zip(named_arrays, map(get_array_location, arrays), strict=True))
    rows = None
    if schema is None or not schema.coded_names:
        rows, low, high = location.load_arrays(name, arrays)
    if schema is not None and (rows is None or (frames and location is HOST and np.isnan(high).any())):
        values = HOST.create_source(arrays).read_all() if column_count else np.empty((sum(sizes), 0))
        row_counts = dict(zip(named_arrays, sizes, strict=True))
        rows = Table.create(schema, values, encode_codes(schema, frames.values(), sum(sizes)), row_counts)
        low, high = rows.compute_bounds()
    assert rows is not None
    multipliers = np.ones(len(low))
    magnitude, max_range = _native.core.compute_extent(low, high, multipliers)
    if not magnitude <= _MAX_MAGNITUDE:
        raise _create_invalid_value_error(rows, dict(zip(named_arrays, sizes, strict=True)), schema)
    if magnitude > _MAX_EXACT_INTEGER and (
        schema is not None or any("int" in str(array.dtype) for array in arrays)
    ):
        _validate_integer_precision(name, high - low, np.maximum(-low, high))
    scale = get_next_power_of_two(max_range)
    sample = Sample(name, rows, sizes, low, high, scale, multipliers, schema, {}, input_format=input_format)
    return sample if schema is None or schema.is_table else sample.require_complete()


def _validate_integer_precision(name: str, ranges: Array, magnitudes: Array) -> None:
    """Reject a column of integers above 2^53, such as timestamps, whose rounding is large relative to its range."""
    is_imprecise = (magnitudes > _MAX_EXACT_INTEGER) & (ranges < 1e6 * sys.float_info.epsilon * magnitudes)
    if is_imprecise.any():
        raise ValueError(
            f"column {is_imprecise.argmax()} of {name} holds integers too large for float64 to represent "
            "their differences; subtract their common offset first"
        )


def _create_invalid_value_error(
    source: RowSource, row_counts: Mapping[str, int], schema: Schema | None
) -> ValueError:
    """Describe the first value whose magnitude exceeds _MAX_MAGNITUDE, or that is NaN outside a table."""
    slices = schema.value_slices if schema is not None and schema.is_table else {}
    details = {
        k: f" in column {name!r}"
        for name, columns in slices.items()
        for k in range(columns.start, columns.stop)
    }
    if isinstance(source, Table):
        source = ArraySource(np.where(np.isnan(source.values), 0, source.values))
    for (name, size), sample_rows in zip(
        row_counts.items(), get_group_slices([*row_counts.values()]), strict=True
    ):
        for rows in iterate_chunks(size, source.column_count, 1 << 22):
            part = RangeSource(source, sample_rows)
            if source.sparsity and (abs(part.read_sparse_rows(rows).data) <= _MAX_MAGNITUDE).all():
                continue
            block = part.read_rows(rows)
            for row, column in np.argwhere(~(abs(block) <= np.float64(_MAX_MAGNITUDE)))[:1]:
                value, detail = block[row, column], details.get(column, "")
                if not np.isfinite(value):
                    return create_missing_value_error(name, rows.start + row, detail)
                return ValueError(
                    f"{name} must have values of size at most {_MAX_MAGNITUDE:g}, but row {rows.start + row} "
                    f"has {value:g}{detail}; if that marks a missing value, drop or impute it"
                )
    raise AssertionError("the column statistics show an invalid value, but a second pass found none")


def encode_sample(sample: Sample, encode: Callable[[Array], Array], name: str) -> Sample:
    """Return the sample with a plugin's `encode` function applied to each row."""
    key = "encoded", name, id(getattr(encode, "__self__", encode)), sample.column_multipliers.tobytes()
    if key not in sample.cache:
        array = sample.rows.transform_rows(
            functools.partial(_encode_block, adapt_function(encode, [sample]), sample.column_multipliers)
        )
        if array.ndim != 2 or array.shape[0] != sample.row_count:
            raise ValueError(
                f"{name} must return a matrix with one row for each of its {sample.row_count} input rows, "
                f"got shape {tuple(array.shape)}"
            )
        if str(array.dtype) == "uint64":  # packed bits, which the engine passes to the plugin unchanged
            rows = get_array_location(array).create_source([array.view(np.float64)])
            zeros = np.zeros(array.shape[1])
            encoded = Sample(name, rows, (), zeros, zeros, 1.0, zeros + 1, None, {}, is_packed=True)
        else:
            encoded = read_sample(f"the result of {name}", array)._replace(input_format=sample.input_format)
        # The cache holds a reference to `encode`, so that the id in the key cannot be reused.
        sample.cache[key] = encoded._replace(name=sample.name, sizes=sample.sizes), encode
    return sample.cache[key][0]


def _encode_block(encode: Callable[[Any], Any], column_multipliers: Array, block: Any) -> Any:
    return encode(multiply_block(column_multipliers, block))
