"""Infers one schema for the pooled frames, and encodes frames by it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from ustatx._inputs.tables.ambiguity import validate_levels, validate_names, validate_spellings
from ustatx._inputs.tables.columns import CODED_KINDS, Column, describe_column
from ustatx._inputs.tables.frames import Frame
from ustatx._inputs.tables.schema import NUMERIC, ColumnType, Schema
from ustatx._utils.indexing import Array
from ustatx._utils.validation import validate_integer

_MAX_LEVEL_COUNT = 2**24  # codes are exact in float32


def infer_schema(frames: Mapping[str, Frame]) -> Schema:
    first = next(iter(frames.values()))
    for name, frame in frames.items():
        _validate_same_names(name, frame, first.names)
        validate_names(name, frame)
    if all(frame.matrix is not None for frame in frames.values()):
        return Schema(dict.fromkeys(first.names, NUMERIC))
    return Schema(
        {
            column: _infer_type(column, {name: frame.columns[column] for name, frame in frames.items()})
            for column in first.names
        }
    )


def _get_signature(column: Column) -> str:
    """Return a description that is equal for the columns that can be pooled."""
    if column.kind == "vector":
        return f"vectors of length {column.values[0].size}"
    return (
        "text or categories"
        if column.kind in CODED_KINDS
        else "durations"
        if column.kind == "duration"
        else "numbers"
    )


def _infer_type(column: Hashable, parts: Mapping[str, Column]) -> ColumnType:
    signatures = {name: _get_signature(part) for name, part in parts.items()}
    if len(set(signatures.values())) > 1:  # the dtype of a column without any value means nothing
        signatures = {
            name: text for name, text in signatures.items() if not parts[name].find_missing_rows().all()
        }
    present = {name: parts[name] for name in signatures} or dict([next(iter(parts.items()))])
    counts = {name: part.count_levels() for name, part in present.items() if part.kind in CODED_KINDS}
    validate_levels(column, {name: levels for name, levels in counts.items() if not parts[name].is_declared})
    if len(set(signatures.values())) > 1:
        raise _create_mixed_type_error(column, signatures)
    kinds, first = {part.kind for part in present.values()}, next(iter(present.values()))
    if not counts:
        return ColumnType(first.kind if len(kinds) == 1 else "numeric", first.values[0].size)
    if not all(part.is_declared for part in present.values()):
        validate_spellings(column, counts)
    distinct = set().union(*counts.values(), [None] * (len(present) < len(parts)))
    validate_integer(f"the number of levels of column {column!r}", len(distinct), 1, _MAX_LEVEL_COUNT)
    order = _merge_orders(
        column, [part.levels for part in present.values() if part.kind == "ordered"], distinct
    )
    return ColumnType("ordered" if order else "categorical", len(distinct), _sort_levels(distinct), order)


def _sort_levels(levels: Collection[Hashable]) -> tuple[Hashable, ...]:
    return tuple(sorted(sorted(levels, key=repr), key=str))


def _merge_orders(
    column: Hashable, orders: Sequence[Sequence[Hashable]], levels: Collection[Hashable]
) -> tuple[Hashable, ...]:
    """Return the longest declared order, which must agree with the others and cover every level."""
    longest = max(map(tuple, [(), *orders]), key=len)
    ranks = {level: rank for rank, level in enumerate(longest)}
    is_covered = all(level in ranks for level in levels if level is not None)
    for order in orders:
        known_ranks = [ranks[level] for level in order if level in ranks]
        if not is_covered or known_ranks != sorted(known_ranks):
            raise ValueError(
                f"{describe_column('the samples', column)} must have one order for all of its levels "
                f"{_sort_levels(levels)!r:.200}, got {' and '.join(f'{list(each)!r:.200}' for each in orders)}; "
                "cast it to the same dtype in every sample"
            )
    return longest


def _create_mixed_type_error(column: Hashable, signatures: Mapping[str, str]) -> TypeError:
    subject = "the samples" if column is None else f"column {column!r}"
    received = " and ".join(f"{signature} in {name}" for name, signature in signatures.items())
    return TypeError(f"{subject} must hold one kind of value, got {received}; cast it to one type")


def _validate_same_names(name: str, frame: Frame, expected: list[Hashable]) -> None:
    if frame.names != expected and (names := set(frame.names)) != (expected_names := set(expected)):
        raise ValueError(
            f"{name} must have the same column names as the sample it is compared with, but it lacks "
            f"{[key for key in expected if key not in names]} and adds "
            f"{[key for key in frame.names if key not in expected_names]}"
        )


def extend_schema(schema: Schema, name: str, frame: Frame) -> Schema:
    """Return the schema with the new levels of further points appended, so that the existing codes stay valid."""
    _validate_same_names(name, frame, list(schema.types))
    if schema.is_scalar and frame.matrix is not None and set(schema.types.values()) == {NUMERIC}:
        return schema
    types = dict(schema.types)
    for column, known in schema.types.items():
        part, expected = frame.columns[column], _get_signature(Column(known.kind, np.empty((1, known.width))))
        is_empty = part.find_missing_rows().all()
        if _get_signature(part) != expected and not is_empty:
            raise _create_mixed_type_error(column, {"the samples": expected, name: _get_signature(part)})
        if known.kind in CODED_KINDS:
            levels = {None} if is_empty else part.count_levels().keys()
            if added := _sort_levels(levels - set(known.levels)):
                if not part.is_declared:
                    validate_spellings(column, {"the samples": known.levels, name: added}, only_between=True)
                order = tuple(part.levels) if part.kind == "ordered" else known.order
                types[column] = ColumnType(known.kind, known.width + len(added), known.levels + added, order)
    added_count = sum(types[column].width - known.width for column, known in schema.types.items())
    return Schema(types, added_count) if added_count else schema


def encode_values(schema: Schema, frame: Frame) -> Array:
    """Return the matrix of values, in the schema's column order."""
    if frame.matrix is not None and schema.is_scalar:
        if frame.names == list(schema.types):
            return frame.matrix
        indices = {name: index for index, name in enumerate(frame.names)}
        return frame.matrix[:, [indices[name] for name in schema.types]]
    row_count = len(frame.columns[frame.names[0]].values)
    transposed = np.empty((len(schema.value_names), row_count))
    for name, columns in schema.value_slices.items():
        column = frame.columns[name]
        transposed[columns] = np.nan if column.kind in CODED_KINDS else column.values.reshape(row_count, -1).T
        if column.kind == "vector":
            transposed[columns, column.find_missing_rows()] = np.nan
    return transposed.T


def encode_codes(schema: Schema, frames: Collection[Frame], row_count: int) -> Array:
    """Return the pooled matrix of codes, each of which is an index into the levels of the schema."""
    transposed = np.empty((len(schema.coded_names), row_count), np.float32)
    for codes, name in zip(transposed, schema.coded_names, strict=True):
        indices, start = {level: code for code, level in enumerate(schema.types[name].levels)}, 0
        for frame in frames:
            kind, values, levels, *_ = frame.columns[name]
            lookup = np.array([indices.get(level, 0) for level in [*levels, None]], np.float32)
            codes[start : start + len(values)] = lookup[values if kind in CODED_KINDS else -1]
            start += len(values)
    return np.ascontiguousarray(transposed.T)


def get_bit_counts(schema: Schema, frame: Frame) -> Array | int:
    """Return the size in bits of each encoded column's original floats, or 64 if that applies to all."""
    if min(counts := frame.get_bit_counts()) == 64:
        return 64
    counts_by_name = dict(zip(frame.names, counts, strict=True))
    return np.repeat(
        [counts_by_name[name] for name in schema.types], [t.width for t in schema.types.values()]
    )
