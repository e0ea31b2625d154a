"""Estimates under resampling: all together, or one column at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ustatx._api.estimate import Estimate, get_analysis
from ustatx._api.estimators import estimate_batch
from ustatx._api.results import ColumnResults
from ustatx._engine.context import Context
from ustatx._forms import Form
from ustatx._inference.ranking import adjust_step_down, compute_rank_scores
from ustatx._inference.resampling import Resampler
from ustatx._inputs.scaling import select_scales
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.progress import show_progress
from ustatx.kernels._base import Standardize, map_scales
from ustatx.statistics import Statistic
from ustatx.statistics._base import Samples

_STATISTIC_BATCH_SIZE = 24  # in one pass


def get_forms(estimates: Sequence[Estimate]) -> list[Form]:
    return [get_analysis(estimate).complete_form for estimate in estimates]


def resample_forms(forms: Sequence[Form], resampler: Resampler, context: Context, is_ranked: bool) -> Array:
    """Return a (forms, resamples) array, in which each row is a multiple of its form's scale."""
    values, slices = np.empty((len(forms), resampler.count)), resampler.get_batch_slices()
    form_slices = list(iterate_chunks(len(forms), 1, _STATISTIC_BATCH_SIZE))
    pass_count, work = len(slices) * len(form_slices), values.size * resampler.row_count**2 / 8
    inner = context if pass_count == 1 else context.replace_options(progress=False)
    with show_progress(work, pass_count > 1 and context.options.progress, "resampling") as advance:
        for resamples, labels in zip(slices, resampler.iterate_batches(), strict=True):
            for batch in form_slices:
                values[batch, resamples] = resampler.compute_statistics(
                    forms[batch], labels, inner, is_ranked
                )
                advance(work / pass_count)
    return values


def rank_resamples(forms: Sequence[Form], values: Array) -> Array:
    rows = zip(values, forms, strict=True)
    return np.array(
        [compute_rank_scores(row, form.get_tie_tolerance(), form.compute_null_std()) for row, form in rows]
    )


def test_columns(
    statistics: Sequence[Statistic],
    data: Samples,
    standardize: Standardize,
    resampler: Resampler,
    context: Context,
) -> ColumnResults:
    """With several statistics, each column has its own aggregated test."""
    (names, slices), count = zip(*data[0].get_column_slices().items(), strict=True), len(statistics)
    values, scores = np.empty(len(names)), np.empty((len(names), resampler.count))
    inner, work = (
        context.replace_options(progress=False),
        count * resampler.count * resampler.row_count**2 / 8,
    )
    with show_progress(work * len(names), context.options.progress, "columns") as advance:
        for batch in iterate_chunks(len(names), count, _STATISTIC_BATCH_SIZE):
            jobs = [
                _select_column(statistic, data, columns)
                for columns in slices[batch]
                for statistic in statistics
            ]
            estimates = estimate_batch(jobs, "unbiased", standardize, inner)
            forms = get_forms(estimates)
            batch_scores = rank_resamples(forms, resample_forms(forms, resampler, inner, is_ranked=True))
            batch_scores = batch_scores.reshape(-1, count, resampler.count)
            scores[batch], strongest = batch_scores.min(1), batch_scores[..., 0].argmin(1)
            values[batch] = [estimates[k * count + index].value for k, index in enumerate(strongest)]
            advance(work * len(batch_scores))
    pvalues = (scores <= scores[:, :1] + 1e-9).mean(1)
    return ColumnResults(
        names, values, pvalues, adjust_step_down(scores), np.argsort(scores[:, 0], kind="stable")
    )


def _select_column(statistic: Statistic, data: Samples, columns: slice) -> tuple[Statistic, Samples]:
    """The kernel of the first sample keeps only its scales for that column."""
    if statistic.kernels:
        kernel, *others = statistic.kernels
        narrowed = map_scales(kernel, functools.partial(select_scales, data[0], columns))
        statistic = statistic.with_kernels(narrowed, *others)
    return statistic, statistic.select_columns(data, columns)
