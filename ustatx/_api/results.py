"""The result types of the hypothesis tests."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from ustatx._api.analysis import ColumnKinds
from ustatx._api.estimate import Estimate, detach_estimate, get_analysis
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.interval import ConfidenceInterval
from ustatx._utils.detaching import Detachable
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields
from ustatx._utils.results import Result, TabularResult, compute_or_none, convert_to_json_types
from ustatx._utils.validation import validate_real


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ColumnResults(TabularResult):
    """The results of testing each column separately, with shared resamples.

    Attributes
    ----------
    names : tuple
        A frame's column names, or an array's column indices.
    statistics, pvalues : ndarray
    adjusted_pvalues : ndarray
        P-values that control the family-wise error rate over the columns.
    ranking : ndarray
        The column indices, in decreasing order of significance.
    """

    names: tuple[Hashable, ...]
    statistics: Array
    pvalues: Array
    adjusted_pvalues: Array
    ranking: Array

    def significant(self, alpha: float = 0.05) -> list[Hashable]:
        """Return the names whose adjusted p-value is at most `alpha`, in decreasing order of significance.

        Parameters
        ----------
        alpha : float

        Returns
        -------
        list
        """
        alpha = validate_real("alpha", alpha, 0, 1, closed=True)
        return [self.names[k] for k in self.ranking if self.adjusted_pvalues[k] <= alpha]

    def to_dict(self) -> dict[str, Any]:
        """Return the columns of `to_frame` as lists of the plain types that JSON has.

        Returns
        -------
        dict
            Its keys are "column", "statistic", "pvalue" and "adjusted_pvalue".
        """
        return convert_to_json_types(self._get_columns())

    def _get_columns(self) -> dict[str, Any]:
        return {
            "column": self.names,
            "statistic": self.statistics,
            "pvalue": self.pvalues,
            "adjusted_pvalue": self.adjusted_pvalues,
        }

    def __repr__(self) -> str:
        indices = self.ranking[:12]
        width = max(6, *(len(str(self.names[k])) for k in indices))
        lines = [f"{'column':<{width}}  {'statistic':>10}  {'p-value':>8}  {'adjusted':>8}"]
        lines += [
            f"{self.names[k]!s:<{width}}  {self.statistics[k]:>10.4g}  {self.pvalues[k]:>8.3g}  "
            f"{self.adjusted_pvalues[k]:>8.3g}"
            for k in indices
        ]
        if omitted_count := len(self.names) - len(indices):
            lines.append(f"... and {omitted_count} more")
        return "\n".join(lines)


class EstimateResult(Result):
    """A result that is derived from an estimate."""

    _exported_attributes = ("column_kinds",)

    estimate: Estimate

    @property
    def column_kinds(self) -> ColumnKinds:
        """How the columns of each table were read. See `Estimate.column_kinds`."""
        return self.estimate.column_kinds


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TestResult(EstimateResult, Detachable):
    """The result of a hypothesis test.

    A pickled result holds no input rows. It keeps its p-values, its null distribution and its interval.

    Attributes
    ----------
    statistic : float
        The unbiased estimate. In an aggregated test, this and the next three describe the most significant kernel.
    null_distribution : ndarray or GeneralizedChi2
        The resampled statistics, or the distribution that "spectral" or "moments" fitted.
    estimate : Estimate
    kernel : Kernel
    pvalue : float
    method : str
    enumerated : bool
        Whether every relabelling was used. Then `null_distribution` holds the observed statistic too.
    estimates : tuple of Estimate
        One for each kernel.
    adjusted_pvalues : ndarray
        One for each kernel. `pvalue` is their minimum.
    columns : ColumnResults or None
        None unless ``by_column=True``.
    """

    __test__ = False  # stops pytest from collecting this class

    pvalue: float
    null_distribution: Any  # `method` determines the type; a union would reject both `.sf` and indexing
    estimate: Estimate
    method: str
    enumerated: bool = False
    estimates: tuple[Estimate, ...]
    adjusted_pvalues: Array
    columns: ColumnResults | Any = None  # Any in place of None, so that type checkers require no None check
    dependence: Dependence

    def __repr__(self) -> str:
        blocks = f", block_length={self.block_length}" if self.block_length else ""
        return (
            f"TestResult(statistic={self.statistic:.6g}, pvalue={self.pvalue:.3g}, method={self.method!r}{blocks}, "
            f"estimate={self.estimate!r})"
        )

    def _detach(self) -> Self:
        # The group labels have an entry for each row. Without them, the record still identifies the stored interval.
        dependence = replace_fields(self.dependence, groups=()) if self.dependence.groups else self.dependence
        estimate = detach_estimate(self.estimate, {self.dependence: dependence})
        estimates = tuple(estimate if member is self.estimate else member for member in self.estimates)
        return replace_fields(self, estimate=estimate, estimates=estimates, dependence=dependence)

    def _get_exported_values(self) -> dict[str, Any]:
        """It omits `null_distribution`, which can hold millions of values."""
        values = {name: getattr(self, name) for name in ("statistic", "n_resamples", "block_length")}
        values |= super()._get_exported_values()
        del values["null_distribution"], values["dependence"]
        return values | {"confidence_interval": compute_or_none(self.confidence_interval)}

    @property
    def statistic(self) -> float:
        """The value of `estimate`."""
        return self.estimate.value

    @property
    def kernel(self) -> Any:
        """The most significant kernel or, for a test of independence, the pair of kernels."""
        kernels = self.estimate.statistic.kernels
        return kernels if len(kernels) == 2 else self.estimate.kernel

    @property
    def block_length(self) -> int | None:
        """The block length that was used, or None if the rows were not resampled in blocks."""
        return self.dependence.block_length

    @property
    def n_resamples(self) -> int:
        """The number of resamples, or 0 for a closed-form null distribution."""
        return len(self.null_distribution) if isinstance(self.null_distribution, np.ndarray) else 0

    def confidence_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """Return the estimate's interval, with the blocks or groups that the test used.

        Parameters
        ----------
        confidence_level : float

        Returns
        -------
        ConfidenceInterval
        """
        return get_analysis(self.estimate).compute_interval(confidence_level, self.dependence)


@dataclasses.dataclass(frozen=True)
class MarginResult(EstimateResult):
    """The result of `ustatx.margin_test`.

    Attributes
    ----------
    statistic : float
    pvalue : float
        Small if the population value lies on the side of `margin` that `alternative` names.
    margin : float
    alternative : {"greater", "less"}
    estimate : Estimate
    """

    statistic: float
    pvalue: float
    margin: float
    alternative: str
    estimate: Estimate = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Comparison(EstimateResult):
    """The result of `ustatx.compare_mmd`.

    Attributes
    ----------
    difference : float
        MMD^2(reference, a) - MMD^2(reference, b). It is negative if `a` is estimated to be closer.
    interval : ConfidenceInterval
    pvalue : float
        The two-sided p-value for the null hypothesis that `a` and `b` are equally close to `reference`.
    closer : {"a", "b", None}
        None unless the difference is significant at the interval's level.
    estimate : Estimate
        The estimate of the difference.
    """

    difference: float
    interval: ConfidenceInterval
    pvalue: float
    closer: str | None
    estimate: Estimate = dataclasses.field(repr=False)
