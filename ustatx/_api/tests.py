"""The tests of the built-in statistics, and those that come from an interval."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ustatx._api.analysis import require_signal
from ustatx._api.estimate import Estimate, get_analysis
from ustatx._api.estimators import EstimateAlgorithm, Estimator, NanPolicy, Precision, estimate
from ustatx._api.hypothesis import BlockLength, Method, hypothesis_test, to_list
from ustatx._api.results import Comparison, MarginResult, TestResult
from ustatx._engine.options import AlgorithmName
from ustatx._inference.dependence.structure import Dependence
from ustatx._inputs.missing import omit_missing_rows
from ustatx._utils.validation import validate_choice, validate_real
from ustatx.kernels._base import Standardize
from ustatx.kernels._names import KernelLike
from ustatx.kernels._row_distances import MetricLike
from ustatx.statistics import HSIC, KSD, MMD, DCov, Energy, MMDDifference
from ustatx.statistics._kernel import MetricPair

Kernels = KernelLike | Sequence[KernelLike]


def mmd_test(
    x: Any,
    y: Any,
    *,
    kernel: Kernels = "rbf",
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
    """Test whether two samples come from one distribution, by `mmd2`.

    Parameters
    ----------
    x, y : array_like or data frame
    kernel : Kernel, str or callable, or a list of them
        A list, such as ``kernels.bandwidth_grid()``, gives the aggregated test.
    method, n_resamples, rng, block_length, groups, by_column
        As for `hypothesis_test`.
    standardize, nan_policy, algorithm, tol, workers, progress
        As for `estimate`.

    Returns
    -------
    TestResult

    Examples
    --------
    >>> import ustatx as ux
    >>> result = ux.mmd_test([0, 1, 2, 3], [100, 101, 102, 103])
    >>> result.enumerated, result.pvalue == 2 / 70
    (True, True)
    """
    return hypothesis_test(
        [MMD(member) for member in to_list(kernel)], x, y, method=method, n_resamples=n_resamples, rng=rng,
        block_length=block_length, groups=groups, by_column=by_column, standardize=standardize,
        nan_policy=nan_policy, algorithm=algorithm, tol=tol, workers=workers, progress=progress,
    )  # fmt: skip


def energy_test(
    x: Any,
    y: Any,
    *,
    exponent: float = 1,
    metric: MetricLike = "euclidean",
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
    """Test whether two samples come from one distribution, by `energy`.

    Parameters
    ----------
    x, y : array_like or data frame
        Two samples with the same columns, of any sizes.
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable
        As for `energy`.
    method, n_resamples, rng, block_length, groups, by_column
        As for `hypothesis_test`.
    standardize, nan_policy, algorithm, tol, workers, progress
        As for `estimate`.

    Returns
    -------
    TestResult
    """
    return hypothesis_test(
        Energy(exponent, metric=metric), x, y, method=method, n_resamples=n_resamples, rng=rng,
        block_length=block_length, groups=groups, by_column=by_column, standardize=standardize,
        nan_policy=nan_policy, algorithm=algorithm, tol=tol, workers=workers, progress=progress,
    )  # fmt: skip


def ksd_test(
    x: Any,
    score: Any,
    *,
    kernel: Kernels = "imq",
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
    """Test whether a sample comes from a target, by `ksd2` and the wild bootstrap.

    By default the rows may be MCMC output: the block length is chosen from their autocorrelation.

    Parameters
    ----------
    x : array_like or data frame
        Of shape (n, d), or (chains, draws, d). Chains that take turns, as in (draws, chains, d), are recognised.
    score : array_like or callable
        An array of the shape of `x`, or a function of an (n, d) array.
    kernel : Kernel or str, or a list of them
    method, n_resamples, rng, block_length, groups, by_column
        As for `hypothesis_test`.
    standardize, nan_policy, algorithm, tol, workers, progress
        As for `estimate`.

    Returns
    -------
    TestResult
    """
    return hypothesis_test(
        [KSD(member) for member in to_list(kernel)], x, score, method=method, n_resamples=n_resamples,
        rng=rng, block_length=block_length, groups=groups, by_column=by_column, standardize=standardize,
        nan_policy=nan_policy, algorithm=algorithm, tol=tol, workers=workers, progress=progress,
    )  # fmt: skip


def hsic_test(
    x: Any,
    y: Any,
    *,
    kernel_x: Kernels = "rbf",
    kernel_y: Kernels = "rbf",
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
    """Test whether two variables are independent, by `hsic`.

    Parameters
    ----------
    x, y : array_like or data frame
    kernel_x, kernel_y : Kernel, str or callable, or a list of them
        Lists give the aggregated test. Two lists are paired in order, and so must be of one length.
    method, n_resamples, rng, block_length, groups, by_column
        As for `hypothesis_test`.
    standardize, nan_policy, algorithm, tol, workers, progress
        As for `estimate`.

    Returns
    -------
    TestResult
    """
    first, second = to_list(kernel_x), to_list(kernel_y)
    if len(first) != len(second) and 1 not in (len(first), len(second)):
        raise ValueError(
            f"kernel_x and kernel_y must be lists of one length, got {len(first)} and {len(second)}"
        )
    pairs = (
        zip(first, second, strict=True)
        if len(first) == len(second)
        else ((a, b) for a in first for b in second)
    )
    return hypothesis_test(
        [HSIC(*pair) for pair in pairs], x, y, method=method, n_resamples=n_resamples, rng=rng,
        block_length=block_length, groups=groups, by_column=by_column, standardize=standardize,
        nan_policy=nan_policy, algorithm=algorithm, tol=tol, workers=workers, progress=progress,
    )  # fmt: skip


def dcov_test(
    x: Any,
    y: Any,
    *,
    exponent: float = 1,
    metric: MetricPair = "euclidean",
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
    """Test whether two variables are independent, by `dcov2`.

    Parameters
    ----------
    x, y : array_like or data frame
        Two variables, of any widths, whose rows are paired by position.
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable, or a pair of them
        As for `dcov2`.
    method, n_resamples, rng, block_length, groups, by_column
        As for `hypothesis_test`.
    standardize, nan_policy, algorithm, tol, workers, progress
        As for `estimate`.

    Returns
    -------
    TestResult
    """
    return hypothesis_test(
        DCov(exponent, metric=metric), x, y, method=method, n_resamples=n_resamples, rng=rng,
        block_length=block_length, groups=groups, by_column=by_column, standardize=standardize,
        nan_policy=nan_policy, algorithm=algorithm, tol=tol, workers=workers, progress=progress,
    )  # fmt: skip


def margin_test(
    estimate: Estimate,
    margin: float,
    *,
    alternative: Literal["greater", "less"] = "greater",
    block_length: int | None = None,
    groups: Any = None,
) -> MarginResult:
    """Test whether a statistic's population value is above, or below, a size that matters.

    With many rows any trivial change is significant; this asks about a relevant one. The p-value comes from
    the confidence interval, and is raised where the statistic's law is skewed. Under 0.001 it is only rough.

    Parameters
    ----------
    estimate : Estimate
    margin : float
        In the statistic's units, which depend on the kernel: fix that first.
    alternative : {"greater", "less"}
        What a small p-value shows. "less" is a test of equivalence.
    block_length, groups
        As for `Estimate.confidence_interval`.

    Returns
    -------
    MarginResult
    """
    if not isinstance(estimate, Estimate):
        raise TypeError(f"estimate must be an Estimate, such as mmd2 returns, got {type(estimate).__name__}")
    validate_choice("alternative", alternative, ("greater", "less"))
    margin = validate_real("margin", margin)
    scaled = margin / get_analysis(estimate).form.scale
    uncertainty = get_analysis(estimate).get_uncertainty(
        Dependence.from_options(estimate.sizes, block_length, groups)
    )
    pvalue = uncertainty.compute_pvalue(scaled, alternative == "greater")
    return MarginResult(estimate.value, pvalue, margin, alternative, estimate)


def compare_mmd(
    reference: Any,
    a: Any,
    b: Any,
    *,
    kernel: KernelLike = "rbf",
    confidence_level: float = 0.95,
    block_length: int | None = None,
    groups: Any = None,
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
) -> Comparison:
    """Which of two samples is closer to a reference, by MMD under one kernel.

    The two MMDs share the reference, so their errors are correlated; the interval allows for that.

    Parameters
    ----------
    reference, a, b : array_like or data frame
        Independent samples with the same columns, of any sizes.
    kernel : Kernel, str or callable
        A "median" bandwidth comes from all three pooled.
    confidence_level, block_length, groups
        As for `Estimate.confidence_interval`.
    estimator, standardize, nan_policy, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    Comparison
    """
    confidence_level = validate_real("confidence_level", confidence_level, 0, 1)
    if nan_policy == "omit":
        (reference, a, b), groups = omit_missing_rows(
            MMDDifference.arguments, (reference, a, b), False, groups
        )
    result = estimate(
        MMDDifference(kernel), reference, a, b, estimator=estimator, standardize=standardize,
        nan_policy=nan_policy, precision=precision, algorithm=algorithm, tol=tol, max_pairs=max_pairs,
        rng=rng, workers=workers, progress=progress,
    )  # fmt: skip
    if result.algorithm != "incomplete":
        require_signal([get_analysis(result)])
    dependence = Dependence.from_options(result.sizes, block_length, groups)
    interval = get_analysis(result).compute_interval(confidence_level, dependence)
    uncertainty = get_analysis(result).get_uncertainty(dependence)
    pvalue = min(1.0, 2 * min(uncertainty.compute_pvalue(0, True), uncertainty.compute_pvalue(0, False)))
    closer = None if pvalue >= 1 - confidence_level else "a" if interval.high < 0 else "b"
    return Comparison(result.value, interval, pvalue, closer, result)
