"""The text and HTML report of an estimate."""

from __future__ import annotations

import collections
import html
import textwrap
from collections.abc import Sequence
from typing import Protocol

from ustatx._api.analysis import Analysis, ColumnKinds
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.interval import ConfidenceInterval

_REGIME_NOTES = {
    "gaussian": "The estimate is close to normally distributed, so value +- 2 standard errors is a fair guide.",
    "intermediate": (
        "The textbook error bar would miss {fraction:.0%} of the variance, and the estimate's law may be skewed. "
        "Use the interval above, which allows for both."
    ),
    "degenerate": (
        "At this size and dimension the textbook error bar would miss {fraction:.0%} of the variance. "
        "Use the interval above, and a test for a yes-or-no answer."
    ),
}


class Summary(str):
    """A string that is displayed without quotes in a terminal, and as a table in a notebook."""

    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class EstimateLike(Protocol):
    """The attributes of an `Estimate` that a summary reports, other than those that its `Analysis` holds."""

    @property
    def value(self) -> float: ...
    @property
    def estimator(self) -> str: ...
    @property
    def standardized(self) -> bool: ...
    @property
    def error_bound(self) -> float: ...
    @property
    def standard_error(self) -> float: ...
    @property
    def rho(self) -> float: ...


def _format_summary(title: str, fields: Sequence[tuple[str, str]], notes: Sequence[str]) -> Summary:
    lines = [f"  {label:<18}{text}" for label, text in fields]
    paragraphs = [textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in notes]
    row_template = '<tr><th style="text-align: left">{}</th><td style="text-align: left">{}</td></tr>'
    rows = "".join(row_template.format(*map(html.escape, field)) for field in fields)
    items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
    summary = Summary("\n".join([title, *lines, *paragraphs]))
    summary._html = f"<table><caption>{html.escape(title)}</caption>{rows}</table><ul>{items}</ul>"
    return summary


def summarize_estimate(
    estimate: EstimateLike, analysis: Analysis, confidence_level: float, dependence: Dependence
) -> Summary:
    statistic, form, sizes = analysis.statistic, analysis.form, tuple(analysis.form.sizes)
    title = f"{statistic.name} ({estimate.estimator}) on {' + '.join(f'{n:,}' for n in sizes)} rows"
    fields = [("value", f"{estimate.value:.6g}")]
    notes = ["The columns were standardized, so their units do not matter."] if estimate.standardized else []
    settings = [("kernel", " and ".join(map(repr, statistic.kernels)))] if statistic.kernels else []
    if analysis.column_kinds:
        settings.append(("columns", _describe_columns(analysis.column_kinds)))
    if min(sizes) < form.min_rows_for_variance:
        notes.append(f"A standard error needs at least {form.min_rows_for_variance} rows in each sample.")
        return _format_summary(title, fields + settings, notes)

    interval = analysis.compute_interval(confidence_level, dependence)
    bound, regime = analysis.population.berry_esseen(sizes), analysis.population.regime(sizes)
    linear, quadratic = analysis.variances
    fields += [
        ("standard error", f"{estimate.standard_error:.3g}"),
        (f"{100 * confidence_level:g}% interval", f"[{interval.low:.4g}, {interval.high:.4g}]"),
        *settings,
        ("regime", f"{regime} (rho = {estimate.rho:.3g})"),
        ("Berry-Esseen", f"{bound.value:.2g} ({'vacuous' if bound.vacuous else bound.kind})"),
    ]
    if analysis.get_uncertainty(dependence).is_unbounded:
        notes.append(
            "The summand does not vary over these rows, as with constant data or far too small a bandwidth. So the "
            "data says nothing about the spread, and the interval rules nothing out."
        )
        return _format_summary(title, fields, notes)

    if statistic.null is not None:
        notes.append(_describe_interval(interval))
    notes.append(_REGIME_NOTES[regime].format(fraction=quadratic / (max(linear, 0) + quadratic)))
    notes.append(
        "The Berry-Esseen bound is vacuous: at this size nothing guarantees the textbook normal approximation. "
        "The interval does not rest on it."
        if bound.vacuous
        else f"The textbook normal approximation is off by at most about {bound.value:.2g} in any probability."
    )
    if analysis.get_uncertainty(dependence).has_dominant_rows:
        notes.append(
            "A handful of rows carry a sample's variance (rare events or outliers). No large-sample interval "
            "holds then, and this one may be too narrow."
        )
    if dependence:
        notes.append("Only the interval allows for the blocks or groups; the rest takes rows as independent.")
    if form.algorithm == "incomplete":
        notes.append(
            "The sum is incomplete. The standard error and the interval allow for the pairs left out."
        )
    elif estimate.error_bound:
        notes.append(
            f"The sum came from an expansion, and is certified to within {estimate.error_bound:.1g}."
        )
    if not analysis.kernel_is_fixed:
        notes.append(
            "The kernel was fitted to this data, and the interval is for the value under that kernel."
        )
    if estimate.estimator == "biased":
        notes.append("The interval is for the population value, and is built around the unbiased estimate.")
    return _format_summary(title, fields, notes)


def _describe_interval(interval: ConfidenceInterval) -> str:
    if interval.low > 0:
        return "The interval lies above zero: the data shows an effect."
    if interval.high < 0:
        return "The interval lies below zero, which independent rows rarely give. Do the samples share rows?"
    return f"The data is consistent with no effect, and with any up to {interval.high:.3g}."


def _describe_columns(column_kinds: ColumnKinds) -> str:
    """Return the number of columns of each kind, such as "x: 3 numeric, 1 categorical; y: 1 numeric"."""
    counts = {name: collections.Counter(kinds.values()).most_common() for name, kinds in column_kinds.items()}
    return "; ".join(
        f"{name}: {', '.join(f'{count:,} {kind}' for kind, count in items)}" for name, items in counts.items()
    )
