"""The functions that estimate a statistic."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ustatx._api.analysis import Analysis
from ustatx._api.estimate import Estimate, create_estimate
from ustatx._engine.context import Context
from ustatx._engine.options import ALGORITHM_NAMES, AlgorithmName, ExecutionOptions
from ustatx._expression.symmetry import limit_symmetry_check
from ustatx._forms import HoeffdingDecomposition, OneSampleForm
from ustatx._forms.contrast import build_paired_summand
from ustatx._forms.incomplete import Incomplete
from ustatx._inputs import validate_row_order
from ustatx._inputs.missing import omit_missing_rows
from ustatx._utils.validation import validate_choice, validate_integer
from ustatx.kernels._base import Standardize, has_scales, needs_scales, validate_standardize
from ustatx.kernels._blocks import create_context
from ustatx.kernels._names import KernelLike
from ustatx.kernels._row_distances import MetricLike
from ustatx.statistics import HSIC, KSD, MMD, DCor, DCov, Energy, Statistic, TwoSampleStatistic
from ustatx.statistics._base import Samples
from ustatx.statistics._kernel import MetricPair
from ustatx.statistics._names import StatisticLike, as_statistic

Estimator: TypeAlias = Literal["unbiased", "biased", "paired"]
NanPolicy: TypeAlias = Literal["auto", "raise", "omit"]
_NAN_POLICIES = get_args(NanPolicy)
Precision: TypeAlias = Literal["double", "single"]
EstimateAlgorithm: TypeAlias = AlgorithmName | Literal["incomplete"]


def estimate(
    statistic: StatisticLike,
    *samples: Any,
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Estimate any statistic.

    Parameters
    ----------
    statistic : Statistic, str or callable
        A name is one from `available_statistics`, such as "variance", "gini" or "kendall". A function is taken as
        the `Statistic.summand` of one sample.
    *samples : array_like or data frame
        The statistic's arguments, with one row for each observation. A 1-d array is one column, and further
        axes are flattened.
    estimator : {"unbiased", "biased", "paired"}
        "unbiased" leaves out the pairs of a row with itself, and can be negative. "biased" keeps them.
        "paired", for two samples of one size, treats the rows (x_i, y_i) as one sample.
    standardize : "auto" or bool
        True divides the numeric columns by their pooled standard deviations. "auto" applies a bounded transform to
        the columns of a data frame under a "median" bandwidth, except in KSD. A kernel that `needs_standard_columns`
        gets them centred and divided instead, and by default for any data.
    nan_policy : {"auto", "raise", "omit"}
        With "auto", a missing cell is data in a frame that ``standardize="auto"`` transforms, and is otherwise an
        error. With "raise", it is always an error. With "omit", the rows that have one are dropped.
    precision : {"double", "single"}
        "single" computes each pair in float32, and sums in float64.
    algorithm : {"auto", "exact", "pairwise", "cantor", "incomplete"}
        "pairwise" visits every pair. "exact" does too, unless sorting or factoring gives the same sum sooner.
        "cantor" expands the RBF kernel, in time linear in n. "auto" takes the cheapest of these. "incomplete" uses
        only `max_pairs` random pairs, and is never chosen for you.
    tol : float
        The most error that an expansion may have, relative to the spread of the kernel's values.
    max_pairs, rng : optional
        The budget of pairs for "incomplete", and its seed or generator.
    workers : int, optional
        The number of threads, which changes no bit of the result. By default, one for each usable core.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal or in a notebook, after two seconds.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> import ustatx as ux
    >>> round(ux.estimate("gini", [1, 2, 4, 8]).value, 4)
    3.8333
    """
    validate_choice("algorithm", algorithm, (*ALGORITHM_NAMES, "incomplete"))
    if (algorithm == "incomplete") != (max_pairs is not None):
        raise ValueError(
            f"algorithm='incomplete' and max_pairs go together, got {algorithm=} and {max_pairs=}"
        )
    statistic = as_statistic(statistic)
    max_pairs = None if max_pairs is None else validate_integer("max_pairs", max_pairs)
    options = ExecutionOptions.from_keywords(
        workers, precision, "pairwise" if max_pairs else algorithm, progress, tol
    )
    data, _ = read_samples(statistic, samples, estimator, nan_policy)
    standardize = validate_standardize(standardize)
    context = create_context(data, options)
    if max_pairs is None:
        (result,) = estimate_batch([(statistic, data)], estimator, standardize, context)
    elif estimator != "unbiased" or not statistic.form_type.is_unbiased:
        raise ValueError("algorithm='incomplete' needs an unbiased estimator, which rules out dCor^2 too")
    else:
        fitted, scaled = statistic.fit_samples(data, standardize, context)
        with limit_symmetry_check(max_pairs // 100) as budget:
            summands = fitted.build_summands(scaled)
        max_pairs, generator = max_pairs - budget.used_pairs, np.random.default_rng(rng)
        form = Incomplete(fitted.form_type, summands, data[0].sizes, max_pairs, generator, context)
        result = _create_result(statistic, fitted, scaled, form, estimator, standardize)
    context.finish_call([sample.rows for sample in data])
    return result


def read_samples(
    statistic: Statistic, samples: Sequence[Any], estimator: str, nan_policy: NanPolicy, groups: Any = None
) -> tuple[Samples, Any]:
    """Return the validated samples, and the `groups` of the rows that `nan_policy` keeps."""
    validate_choice("nan_policy", nan_policy, _NAN_POLICIES)
    validate_choice("estimator", estimator, statistic.estimators)
    if len(samples) != len(statistic.arguments):
        raise TypeError(
            f"{statistic.name} takes ({', '.join(statistic.arguments)}), got {len(samples)} samples"
        )
    if groups is not None:
        for name, sample, labels in zip(
            statistic.arguments, samples, groups if type(groups) is tuple else [groups], strict=False
        ):
            validate_row_order([name, "groups"], [sample, labels])
    if nan_policy == "omit":
        is_paired = estimator == "paired" or not isinstance(statistic, TwoSampleStatistic)
        samples, groups = omit_missing_rows(statistic.arguments, samples, is_paired, groups)
    data, min_rows = statistic.read_samples(samples), statistic.form_type.min_rows
    if nan_policy == "raise":
        for sample in data:
            sample.require_complete()
    if estimator != "biased" and min(data[0].sizes) < min_rows:
        raise ValueError(
            f"the {estimator} estimator of {statistic.name} needs at least {min_rows} rows in {data[0].name}, got "
            f"{' and '.join(map(str, data[0].sizes))}; estimator='biased' needs only one"
        )
    return data, groups


def estimate_batch(
    jobs: Sequence[tuple[Statistic, Samples]], estimator: str, standardize: Standardize, context: Context
) -> list[Estimate]:
    """Estimate statistics of one form, on samples of the same sizes, in one pass."""
    fits = [statistic.fit_samples(data, standardize, context) for statistic, data in jobs]
    summands = [statistic.build_summands(data) for statistic, data in fits]
    form_type, sizes = jobs[0][0].form_type, jobs[0][1][0].sizes
    if estimator == "paired":
        summands = [[build_paired_summand(summand, sizes, context)] for (summand,) in summands]
        form_type, sizes = OneSampleForm, sizes[:1]
    forms = form_type.create_batch(summands, sizes, context)
    return [
        _create_result(statistic, *fit, form, estimator, standardize)
        for (statistic, _), fit, form in zip(jobs, fits, forms, strict=True)
    ]


def _create_result(
    statistic: Statistic,
    fitted: Statistic,
    data: Samples,
    form: HoeffdingDecomposition,
    estimator: str,
    standardize: Standardize,
) -> Estimate:
    is_fixed, is_standardized = standardize is not True, standardize is True
    for kernel, fitted_kernel in zip(statistic.kernels, fitted.kernels, strict=True):
        is_standardized = is_standardized or has_scales(fitted_kernel)
        is_fixed = is_fixed and kernel.is_fitted and not (standardize and needs_scales(kernel))
    return create_estimate(Analysis(fitted, data, form, is_fixed), estimator, is_standardized)


def mmd2(
    x: Any,
    y: Any,
    *,
    kernel: KernelLike = "rbf",
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The squared maximum mean discrepancy, E k(x, x') + E k(y, y') - 2 E k(x, y).

    Parameters
    ----------
    x, y : array_like or data frame
        Two samples with the same columns, of any sizes.
    kernel : Kernel, str or callable
        A "median" bandwidth comes from the pooled rows.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> import ustatx as ux
    >>> result = ux.mmd2([0, 1, 2, 3], [2, 4, 6, 8, 10])
    >>> round(result.value, 6), result.kernel
    (0.439301, RBF(bandwidth=4.0))
    """
    return estimate(
        MMD(kernel), x, y, estimator=estimator, standardize=standardize, nan_policy=nan_policy,
        precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs, rng=rng, workers=workers,
        progress=progress,
    )  # fmt: skip


def energy(
    x: Any,
    y: Any,
    *,
    exponent: float = 1,
    metric: MetricLike = "euclidean",
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The energy distance, 2 E r(x, y) - E r(x, x') - E r(y, y'), where r is distance to a power.

    Parameters
    ----------
    x, y : array_like or data frame
        Two samples with the same columns, of any sizes.
    exponent : float
        The power, strictly between 0 and 2.
    metric : {"euclidean", "manhattan", "cosine", "precomputed"} or callable
        The distance. "cosine" is sqrt(2 - 2 cos), the Euclidean distance between the rows divided by their norms.
        With "precomputed", x and y are the first and last rows of the pooled distance matrix. A function maps two
        rows, which may be any objects, to their distance.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Estimate
    """
    return estimate(
        Energy(exponent, metric=metric), x, y, estimator=estimator, standardize=standardize,
        nan_policy=nan_policy, precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs,
        rng=rng, workers=workers, progress=progress,
    )  # fmt: skip


def ksd2(
    x: Any,
    score: Any,
    *,
    kernel: KernelLike = "imq",
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The squared kernel Stein discrepancy between a sample and a target known up to a constant.

    Parameters
    ----------
    x : array_like or data frame
        The sample, of shape (n, d). Reshape chains to that.
    score : array_like or callable
        The gradient of the target's log density at each row, or a function that maps the (n, d) NumPy array
        to it. `ustatx.scores` has some.
    kernel : Kernel or str
        It must be twice differentiable.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Estimate
    """
    return estimate(
        KSD(kernel), x, score, estimator=estimator, standardize=standardize, nan_policy=nan_policy,
        precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs, rng=rng, workers=workers,
        progress=progress,
    )  # fmt: skip


def hsic(
    x: Any,
    y: Any,
    *,
    kernel_x: KernelLike = "rbf",
    kernel_y: KernelLike = "rbf",
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The Hilbert-Schmidt independence criterion, the mean product of two centred kernel matrices.

    Parameters
    ----------
    x, y : array_like or data frame
        Two variables, of any widths, whose rows are paired by position.
    kernel_x, kernel_y : Kernel, str or callable
        Each "median" bandwidth comes from its own variable.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Estimate
    """
    return estimate(
        HSIC(kernel_x, kernel_y), x, y, estimator=estimator, standardize=standardize, nan_policy=nan_policy,
        precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs, rng=rng, workers=workers,
        progress=progress,
    )  # fmt: skip


def dcov2(
    x: Any,
    y: Any,
    *,
    exponent: float = 1,
    metric: MetricPair = "euclidean",
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The squared distance covariance: `hsic` with distances in place of kernels.

    Parameters
    ----------
    x, y : array_like or data frame
        Two variables, of any widths, whose rows are paired by position.
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable, or a pair of them
        The distance, as for `energy`. A pair gives x and y their own. With "precomputed", a variable is its
        square distance matrix.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Estimate
    """
    return estimate(
        DCov(exponent, metric=metric), x, y, estimator=estimator, standardize=standardize,
        nan_policy=nan_policy, precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs,
        rng=rng, workers=workers, progress=progress,
    )  # fmt: skip


def dcor2(
    x: Any,
    y: Any,
    *,
    exponent: float = 1,
    metric: MetricPair = "euclidean",
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    nan_policy: NanPolicy = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The squared distance correlation, dCov^2(x, y) / sqrt(dCov^2(x, x) dCov^2(y, y)); 0 if that is 0/0.

    Parameters
    ----------
    x, y : array_like or data frame
        Two variables, of any widths, whose rows are paired by position.
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable, or a pair of them
        The distance, as for `energy`. A pair gives x and y their own. With "precomputed", a variable is its
        square distance matrix.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Estimate
    """
    return estimate(
        DCor(exponent, metric=metric), x, y, estimator=estimator, standardize=standardize,
        nan_policy=nan_policy, precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs,
        rng=rng, workers=workers, progress=progress,
    )  # fmt: skip
