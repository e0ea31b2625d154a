"""A test for any statistic that declares a null."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ustatx._api.analysis import require_signal
from ustatx._api.estimate import Estimate, get_analysis
from ustatx._api.estimators import NanPolicy, estimate_batch, read_samples
from ustatx._api.resampling import get_forms, rank_resamples, resample_forms, test_columns
from ustatx._api.results import TestResult
from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.options import AlgorithmName, ExecutionOptions
from ustatx._inference.dependence.autocorrelation import detect_serial_dependence
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.nulls import NULL_DISTRIBUTIONS
from ustatx._inference.ranking import adjust_step_down, compute_pvalue
from ustatx._inference.resampling import RESAMPLERS, Resampler
from ustatx._inputs import Sample
from ustatx._inputs.draws import flatten_chains
from ustatx._utils.records import replace_fields
from ustatx._utils.validation import validate_bool, validate_choice, validate_integer, warn_caller
from ustatx.kernels._base import Standardize, validate_standardize
from ustatx.kernels._blocks import create_context
from ustatx.limits._distributions import scale_distribution
from ustatx.statistics import Statistic
from ustatx.statistics._names import StatisticLike, as_statistic

Method: TypeAlias = Literal["permutation", "wild", "spectral", "moments"]
BlockLength: TypeAlias = int | Literal["default", "auto"] | None

MAX_RESAMPLES = 10**7
_MAX_SCORES = 2 * 10**8  # resamples times statistics, which are all held at once


def hypothesis_test(
    statistic: StatisticLike | Sequence[StatisticLike],
    *samples: Any,
    method: Method | None = None,
    n_resamples: int = 999,
    rng: Any = None,
    block_length: BlockLength = "default",
    groups: Any = None,
    by_column: bool = False,
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    algorithm: AlgorithmName = "auto",
    tol: float = 1e-12,
    workers: int | None = None,
    progress: bool | None = None,
) -> TestResult:
    """Test the null hypothesis that a statistic declares. Large values count against it.

    Parameters
    ----------
    statistic : Statistic or str, or a list of them
        A list, of statistics of one kind, gives the aggregated test: one p-value for all of them.
    *samples : array_like or data frame
        As for `estimate`. Under a "degenerate" null such as KSD's, an array of shape (chains, draws, d) is
        read as independent chains, and so is a "chain" dimension of an xarray object.
    method : {"permutation", "wild", "spectral", "moments"}, optional
        By default "permutation", which is exact, or for a degenerate null the "wild" bootstrap. The other two
        fit a law in closed form, and so reach p-values far below 1 / n_resamples. They need independent rows
        and a single statistic. A test of independence on Dask arrays cannot permute, and defaults to "moments".
    n_resamples : int
        If there are no more distinct relabellings than this, all are used.
    rng : int or numpy.random.Generator, optional
    block_length : int, None or "auto"
        For a time series: how many consecutive rows move together. None takes rows as independent. "auto" chooses
        it from the rows' autocorrelation, and is only for a degenerate null such as KSD's, where it is the default.
    groups : array_like, optional
        For clustered rows, a label for each. For two samples, a tuple of two arrays, or one for the pooled rows.
    by_column : bool
        Also test each column alone; for independence, each column of x against all of y.
    standardize, nan_policy, algorithm, tol, workers, progress
        As for `estimate`. The number of workers does not change the p-value.

    Returns
    -------
    TestResult
    """
    statistics = [as_statistic(member) for member in to_list(statistic)]
    resampler_type = _select_resampler(statistics)
    if method is not None:
        validate_choice(
            f"method, for {statistics[0].name},", method, (resampler_type.method, *NULL_DISTRIBUTIONS)
        )
    validate_integer("n_resamples", n_resamples, 1, MAX_RESAMPLES)
    is_single = not validate_bool("by_column", by_column) and len(statistics) == 1
    if method in NULL_DISTRIBUTIONS and not is_single:
        raise ValueError(
            f"several kernels and by_column need shared resamples, so method={resampler_type.method!r}"
        )
    options = ExecutionOptions.from_keywords(workers, "double", algorithm, progress, tol, is_multipass=True)
    samples, chain_count = flatten_chains(samples) if resampler_type.supports_chains else (samples, 1)
    if chain_count > 1 and nan_policy == "omit":
        raise ValueError(
            f"nan_policy='omit' would give the {chain_count} chains unequal lengths; drop whole draws"
        )
    data, groups = read_samples(statistics[0], samples, "unbiased", nan_policy, groups)
    standardize = validate_standardize(standardize)
    context = create_context(data, options)
    if resampler_type.reorders_rows and not planner.can_reorder_rows(context):
        method, is_independent = method or "moments", groups is None and block_length in ("default", None)
        if not (method in NULL_DISTRIBUTIONS and is_single and is_independent):
            raise ValueError(
                f"permuting one variable would shuffle {context.backend.location} between workers; test a single "
                "statistic of independent rows with method='moments', or compute() the arrays first"
            )
    count = len(statistics) * (1 + by_column * data[0].user_column_count)
    validate_integer(f"n_resamples, for {count} statistics,", n_resamples, 1, _MAX_SCORES // count)
    dependence = _resolve_dependence(data[0], block_length, groups, chain_count, resampler_type, method)
    resampler = None
    if method in NULL_DISTRIBUTIONS:
        validate_integer(f"the number of rows, for method={method!r},", sum(data[0].sizes), 6)
    else:
        resampler = resampler_type(dependence, n_resamples, np.random.default_rng(rng))

    estimates = estimate_batch([(member, data) for member in statistics], "unbiased", standardize, context)
    require_signal([*map(get_analysis, estimates)])
    if resampler is None:
        result = _test_by_distribution(estimates[0], str(method), dependence)
    else:
        result = _test_by_resampling(estimates, resampler, context, dependence)
        if by_column:
            result = replace_fields(
                result, columns=test_columns(statistics, data, standardize, resampler, context)
            )
    context.finish_call([sample.rows for sample in data])
    return result


def to_list(one_or_more: Any) -> list[Any]:
    return list(one_or_more) if isinstance(one_or_more, list | tuple) else [one_or_more]


def _select_resampler(statistics: Sequence[Statistic]) -> type[Resampler]:
    if not statistics:
        raise ValueError("the list of kernels or statistics must not be empty")
    first = statistics[0]
    if first.null is None:
        raise ValueError(
            f"{first.name} declares no null hypothesis, so it cannot be tested; to ask whether it exceeds a "
            "value, pass its estimate to margin_test"
        )
    if first.null != first.form_type.testable_null:
        raise ValueError(
            f"{first.name} has a form whose null is {first.form_type.testable_null!r}, got {first.null!r}"
        )
    if (
        len({(statistic.null, statistic.form_type, tuple(statistic.arguments)) for statistic in statistics})
        > 1
    ):
        raise ValueError("statistics that are tested together must have the same form, null and arguments")
    return RESAMPLERS[first.null]


def _resolve_dependence(
    sample: Sample,
    block_length: Any,
    groups: Any,
    chain_count: int,
    resampler: type[Resampler],
    method: str | None,
) -> Dependence:
    is_automatic, is_closed_form = isinstance(block_length, str), method in NULL_DISTRIBUTIONS
    if is_automatic:
        validate_choice("block_length, if it is not a number,", block_length, ("default", "auto"))
        if block_length == "auto" and not resampler.supports_chains:
            raise ValueError(
                "block_length='auto' is only for a degenerate null such as KSD's; pass a number, several times the "
                "rows' autocorrelation time"
            )
    if is_automatic and resampler.supports_chains and groups is None:
        # A closed-form distribution cannot use blocks, so it is refused only on overwhelming evidence.
        dependence = detect_serial_dependence(sample.rows, chain_count, 1e-12 if is_closed_form else 1e-3)
        reason = "these rows are autocorrelated"
        if not is_closed_form:
            _require_enough_blocks(dependence)
    else:
        dependence = Dependence.from_options(
            sample.sizes, None if is_automatic else block_length, groups, chain_count
        )
        reason = "got block_length or groups"
    if dependence and is_closed_form:
        raise ValueError(
            f"method={method!r} needs independent rows, but {reason}; use method={resampler.method!r}"
        )
    return dependence


def _require_enough_blocks(dependence: Dependence) -> None:
    """With one block, the signs flip so rarely that no evidence could reject the null."""
    (row_count,), length = dependence.sizes, dependence.block_length
    if length is None or dependence.chains >= 5 or 3 * length <= row_count:
        return
    power = "no" if length == row_count else "almost no"
    problem = f"the {row_count} rows are so autocorrelated that the test has {power} power"
    remedy = "run the chain for longer, or if the rows are independent but sorted or grouped, pass block_length=None"
    if length == row_count:
        raise ValueError(f"{problem}; {remedy}")
    warn_caller(f"{problem} (block_length = {length}); {remedy}")


def _test_by_resampling(
    estimates: Sequence[Estimate], resampler: Resampler, context: Context, dependence: Dependence
) -> TestResult:
    forms = get_forms(estimates)
    values = resample_forms(forms, resampler, context, is_ranked=len(forms) > 1)
    if len(forms) == 1:
        strongest, pvalues = 0, np.array([compute_pvalue(values[0], forms[0].get_tie_tolerance())])
    else:
        scores = rank_resamples(forms, values)
        strongest, pvalues = int(scores[:, 0].argmin()), adjust_step_down(scores)
    return TestResult(
        pvalue=float(pvalues[strongest]),
        null_distribution=forms[strongest].scale * values[strongest, 0 if resampler.is_enumerated else 1 :],
        estimate=estimates[strongest],
        method=resampler.method,
        enumerated=resampler.is_enumerated,
        estimates=tuple(estimates),
        adjusted_pvalues=pvalues,
        dependence=dependence,
    )


def _test_by_distribution(estimate: Estimate, method: str, dependence: Dependence) -> TestResult:
    form, samples = get_analysis(estimate).complete_form, get_analysis(estimate).samples
    distribution, value = NULL_DISTRIBUTIONS[method](form), form.compute_value()
    pvalue = float(value <= form.get_tie_tolerance())
    if distribution.std() > 0:
        pvalue = max(float(distribution.sf(value)), sys.float_info.min)
        if distribution.stats("s") > 4 or all(sample.is_binary() for sample in samples):
            warn_caller(f"method={method!r} does not suit binary or very skewed data; resample instead")
    return TestResult(
        pvalue=pvalue,
        null_distribution=scale_distribution(distribution, form.scale),
        estimate=estimate,
        method=method,
        estimates=(estimate,),
        adjusted_pvalues=np.array([pvalue]),
        dependence=dependence,
    )
