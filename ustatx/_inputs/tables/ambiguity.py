"""Rejects tables whose likely meaning differs from their literal one. Each error names the column and a remedy."""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from ustatx._inputs.tables.columns import describe_column
from ustatx._inputs.tables.frames import Frame
from ustatx._inputs.tables.table import Table

_MAX_TEXT_LEVELS = 1000
_MAX_INTEGER_LEVELS = 20  # a column of at most this many integers as text was cast to text on purpose
_MIN_IDENTIFIER_COUNT = 10
_DECLARE = "if its values are categories, cast it to a categorical dtype"

_MISSING_MARKERS = frozenset(["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?"])
_NUMBER = re.compile(r"[(<>~]? ?[-+\u2212]?[$€£¥]? ?[-+\u2212]?[.,]?\d[\d.,' _]*(e[-+]?\d+)? ?[%$€£¥]?[)+-]?")
_QUANTITY = re.compile(  # a number with a unit, a currency or a spreadsheet's quotes
    r"(\W*|(usd|eur|gbp|chf|jpy|cny|inr|r\$|rs\.?|kr\.?) ?)[-+]?\d[\d.,]*( ?\D{1,12}[23]?|/\d+)?"
)
# These may be real levels, so they count as missing only if the other sample has another marker in their place.
_POSSIBLE_MARKERS = re.compile(r"[-\u2013\u2014.]*|\\n|#.*[!?]|\(?blank\)?|missing|none")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|(19|20)\d\d[-/](0[1-9]|1[0-2])|\d\d?:\d\d(:[\d.]+)?"
    rf"|([a-z]+,? )?(\d\d?[ -]{_MONTH}|{_MONTH}( \d\d?,?)?)[ -]\d\d(\d\d)?)([t ].*)?"
)
_UNNAMED = re.compile(r"Unnamed: \d+.*|_duplicated_\d+|__UNNAMED__\d+|__index_level_\d+__|")
_IDENTIFIER_NAME = re.compile(
    r"(?i:#|index|idx|level_0|(row|s|sl|sr|serial)?[ _.]*(no|nr|num|number)\.?|row|(.*[ _.]|row|user|customer)?id)"
    r"|.*[a-z]I[dD]"
)


@functools.lru_cache(64)
def _find_suspect_names(names: tuple[Hashable, ...]) -> list[str]:
    text_names = [name for name in names if isinstance(name, str)]
    return [name for name in text_names if _UNNAMED.fullmatch(name) or _IDENTIFIER_NAME.fullmatch(name)]


def validate_names(name: str, frame: Frame) -> None:
    """Reject the columns that a saved index or a title row leaves, and numeric identifiers."""
    for column in _find_suspect_names(tuple(frame.names)):
        if _UNNAMED.fullmatch(column):
            raise ValueError(
                f"{describe_column(name, column)} had no name in its file, so it is probably a saved index or comes "
                "from a title row; read the file with the right header and index, or drop or rename the column"
            )
        kind, values, *_ = frame.columns[column]
        is_integer = (
            kind == "numeric" and len(values) >= _MIN_IDENTIFIER_COUNT and (values == values.round()).all()
        )
        if is_integer and len(np.unique(values)) == len(values):
            raise ValueError(
                f"{describe_column(name, column)} has a different integer in every row, so it is probably an ID or "
                "a row number; drop it, or rename it if it is a measurement"
            )


@functools.lru_cache(1 << 14, typed=True)
def _normalize_level(level: Hashable) -> str:
    if isinstance(level, float) and level.is_integer():
        level = int(level)
    text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
    text = " ".join(
        unicodedata.normalize("NFKC", text).replace("\ufeff", "").replace("\u200b", "").casefold().split()
    )
    return "" if level is None or text in _MISSING_MARKERS else text


@functools.lru_cache(1 << 14)
def _classify_text(text: str, has_many_levels: bool) -> str:
    """A few whole quantities, such as "36 months" and "60 months", are categories."""
    if not any(map(str.isalnum, text)):
        return "blank"
    if _DATE.fullmatch(text):
        return "date"
    is_quantity = _QUANTITY.fullmatch(text) and (has_many_levels or re.search(r"\d[.,]\d", text))
    return "number" if is_quantity or _NUMBER.fullmatch(text) else "text"


def validate_levels(column: Hashable, counts: Mapping[str, Mapping[Hashable, int]]) -> None:
    """Reject text that holds numbers, dates or identifiers. `counts` has each sample's row count for each level."""
    for name, levels in counts.items():
        classes: dict[str, list[Hashable]] = {"blank": [], "date": [], "number": [], "text": []}
        for level in levels:
            classes[_classify_text(_normalize_level(level), len(levels) > _MAX_INTEGER_LEVELS)].append(level)
        blank_rows, date_rows, number_rows, text_rows = (
            sum(map(levels.__getitem__, c)) for c in classes.values()
        )
        subject = describe_column(name, column)
        if date_rows > number_rows + text_rows:
            raise ValueError(
                f"{subject} holds dates or times as text, such as {classes['date'][0]!r}; convert it to a number in "
                f"a unit of your choice, or drop it; {_DECLARE}"
            )
        if number_rows > date_rows + text_rows and not _are_integer_labels(levels):
            others = [level for level in levels if level is not None and not _is_float(level)]
            cause = (
                f"because of the cell {others[0]!r:.60}" if others else f"such as {classes['number'][0]!r}"
            )
            raise ValueError(
                f"{subject} holds numbers as text, {cause}; convert it to numbers, with NaN or null for a missing "
                f"value; {_DECLARE}"
            )
        markers = [level for level in classes["blank"] if level is not None]
        if markers and {*map(_normalize_level, levels.keys() - classes["blank"])} == {"true", "false"}:
            raise ValueError(
                f"{subject} holds Booleans as text, because of the cell {markers[0]!r}; convert it to Booleans, with "
                f"None or null for a missing value; {_DECLARE}"
            )
        level_count = len(levels) - len(classes["blank"])
        is_unique = level_count >= max(0.95 * (sum(levels.values()) - blank_rows), 2 * _MIN_IDENTIFIER_COUNT)
        if is_unique or level_count > _MAX_TEXT_LEVELS:
            raise ValueError(
                f"{subject} has {level_count} different values in {sum(levels.values())} rows, so it is probably an "
                f"ID or free text; drop it, or compare such strings alone with a function as metric=; {_DECLARE}"
            )
    level_sets = [levels.keys() - {None} for levels in counts.values()]
    is_varied = len(level_sets) > 1 and min(map(len, level_sets)) >= _MIN_IDENTIFIER_COUNT
    if is_varied and sum(map(len, level_sets)) == len(set().union(*level_sets)):
        validate_spellings(column, counts)
        raise ValueError(
            f"{describe_column(' and '.join(counts), column)} has many values and none that the samples share, so "
            f"it is probably an ID; drop it; {_DECLARE}"
        )


def _are_integer_labels(levels: Collection[Hashable]) -> bool:
    """Return whether the levels are a few plain integers with no missing cell, or codes with leading zeros."""
    texts = [str(level) for level in levels if level is not None]
    if not all(text.removeprefix("-").isdecimal() for text in texts):
        return False
    return len(levels) == len(texts) <= _MAX_INTEGER_LEVELS or any(
        text[0] == "0" and text[1:] for text in texts
    )


def _is_float(level: Any) -> bool:
    try:
        return bool(np.isfinite(float(level)))
    except (TypeError, ValueError):
        return False


def validate_spellings(
    column: Hashable, levels: Mapping[str, Collection[Hashable]], only_between: bool = False
) -> None:
    """Reject two levels that differ only in case, white space, Unicode form or type, or that both mean missing.

    Levels that differ in quotes or a final period are rejected too, unless some sample has both.
    """
    sets = [set(sample_levels) for sample_levels in levels.values()]
    for normalize in _normalize_level, _normalize_loosely:
        seen: dict[str, tuple[str, Hashable]] = {}
        may_share_sample = normalize is _normalize_level and not only_between
        for name, sample_levels in levels.items():
            for level in sample_levels:
                first_name, first = seen.setdefault(normalize(level), (name, level))
                if first != level and (may_share_sample or not any({first, level} <= each for each in sets)):
                    subject = "the data" if column is None else f"column {column!r}"
                    raise ValueError(
                        f"{subject} spells one level in two ways, as {_quote_level(first)} in {first_name} and as "
                        f"{_quote_level(level)} in {name}; make the spellings equal, or if they are different levels, "
                        "cast the column to a categorical dtype in every sample"
                    )


@functools.lru_cache(1 << 14, typed=True)
def _normalize_loosely(level: Hashable) -> str:
    text = _normalize_level(level)
    return "" if _POSSIBLE_MARKERS.fullmatch(text) else text.removeprefix("b'").strip("'\"").removesuffix(".")


def _quote_level(level: Hashable) -> str:
    return "a missing cell" if level is None else ascii(level)


def validate_no_blank_rows(table: Table) -> None:
    """Reject rows without any value, if there are far more of them than independently missing cells would give."""
    cells = list(table.find_missing_cells().values())
    if not 1 < len(cells) == len(table.schema.types):
        return
    is_blank = np.logical_and.reduce(cells)
    if not (count := np.count_nonzero(is_blank)):
        return
    rates = (np.count_nonzero(cells, axis=1) - count) / max(table.row_count - count, 1)
    # A blank row hides the missing cells that it would have had, so the rates are corrected for that.
    expected_count = table.row_count * np.prod(np.minimum(rates + np.prod(rates), 1))
    if special.pdtrc(count - 1, 2 * expected_count) < 1e-4:
        name, row = table.locate_row(int(is_blank.argmax()))
        raise ValueError(
            f"row {row} of {name} is missing in every column, so it is probably a blank line of a file; drop "
            "such rows, or if they are observations, add a column that marks them"
        )


def validate_row_order(names: Sequence[str], data: Sequence[Any]) -> None:
    """Reject pandas objects whose rows are to be paired, if their indexes have the same labels in another order."""
    pandas = sys.modules.get("pandas")
    indexed_types = (pandas.Series, pandas.DataFrame) if pandas else ()
    pairs = zip(names, data, strict=True)
    indexes = [(name, values.index) for name, values in pairs if isinstance(values, indexed_types)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if (
            len(index) == len(first)
            and not index.equals(first)
            and index.isin(first).all()
            and first.isin(index).all()
        ):
            raise ValueError(
                f"{first_name} and {name} have the same index labels in a different order; to pair their rows by "
                f"label, use {first_name}.align({name}, axis=0), or to pair them by position, pass {name}.to_numpy() "
                f"or {name}.reset_index(drop=True) for both"
            )
