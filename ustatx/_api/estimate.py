"""The result of estimating a statistic."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from ustatx._api.analysis import Analysis, ColumnKinds
from ustatx._api.summary import Summary, summarize_estimate
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.interval import ConfidenceInterval
from ustatx._utils.detaching import Detachable
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields
from ustatx._utils.results import Result, compute_or_none
from ustatx._utils.validation import validate_integer
from ustatx.bounds import Bound
from ustatx.kernels import Kernel
from ustatx.limits import GeneralizedChi2
from ustatx.limits._moments import LimitKind
from ustatx.limits._population import Population, Regime
from ustatx.statistics import Statistic

if TYPE_CHECKING:

    class AnyKernel(Kernel):
        """A kernel whose subclass is unknown statically, so type checkers accept parameters such as `bandwidth`."""

        def __getattr__(self, name: str) -> Any: ...
else:
    AnyKernel = Kernel

EstimateT = TypeVar("EstimateT", bound="Estimate")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(Result, Detachable):
    """A statistic's value on a data set, and its estimated uncertainty.

    An attribute that needs another pass over the data is computed on first use. The measures of dispersion describe
    the unbiased estimator, even if `value` is the biased one.

    A pickled estimate holds no input rows. It keeps its value, standard error, interval and summary, which pickling
    computes if necessary.

    Attributes
    ----------
    value : float
        The estimate. ``float(estimate)`` also returns it.
    statistic : Statistic
        The statistic, with its fitted bandwidths and column scales.
    estimator : {"unbiased", "biased", "paired"}
    standardized : bool
        Whether the columns were put on one scale. The kernel's `scales` say how.
    algorithm : {"exact", "sorted", "factored", "cantor", "incomplete"}
        The summation algorithm. "exact" evaluates every pair; "sorted" and "factored" are also exact.
    error_bound : float
        A bound on the error from truncating the sum: 0.0 unless it was truncated.
    """

    _exported_attributes = ("sizes", "column_kinds")

    value: float
    statistic: Statistic
    estimator: str
    standardized: bool
    algorithm: str
    error_bound: float
    _analysis: Analysis

    def __float__(self) -> float:
        return self.value

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)

    def __repr__(self) -> str:
        return (
            f"Estimate(value={self.value:.6g}, statistic={self.statistic!r}, estimator={self.estimator!r}, "
            f"sizes={self.sizes}{', standardized=True' if self.standardized else ''})"
        )

    def _detach(self) -> Self:
        return detach_estimate(self, {})

    def _get_exported_values(self) -> dict[str, Any]:
        return super()._get_exported_values() | {
            "standard_error": compute_or_none(lambda: self.standard_error),
            "confidence_interval": compute_or_none(self.confidence_interval),
        }

    @property
    def column_kinds(self) -> ColumnKinds:
        """For each argument that is a table, the kind as which each of its columns was read.

        The kinds are "numeric", "categorical", "ordered", "boolean", "duration" and "vector". Samples that are pooled
        share one entry, such as "x and y".
        """
        return {name: dict(kinds) for name, kinds in self._analysis.column_kinds.items()}

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of rows in each independent sample."""
        return tuple(self._analysis.form.sizes)

    @property
    def kernel(self) -> AnyKernel:
        """The kernel that was used. Pass it as ``kernel=`` to reuse its bandwidth and column scales."""
        if len(self.statistic.kernels) != 1:
            remedy = "two kernels; use kernel_x and kernel_y" if self.statistic.kernels else "no kernel"
            raise AttributeError(f"{self.statistic.name} has {remedy}")
        return cast(AnyKernel, self.statistic.kernels[0])

    @property
    def kernel_x(self) -> AnyKernel:
        """The kernel on x, for a measure of dependence."""
        return cast(AnyKernel, self.statistic.kernels[0]) if len(self.statistic.kernels) == 2 else self.kernel

    @property
    def kernel_y(self) -> AnyKernel:
        """The kernel on y, for a measure of dependence."""
        return cast(AnyKernel, self.statistic.kernels[1]) if len(self.statistic.kernels) == 2 else self.kernel

    @property
    def standard_error(self) -> float:
        """The square root of the estimated variance, including its linear and its quadratic part."""
        linear, quadratic = self._analysis.variances
        return self._analysis.form.scale * math.sqrt(max(linear, 0) + quadratic)

    @property
    def sigma_cond(self) -> float:
        """The standard deviation of E[u(Z, Z') | Z]; 0 if its unbiased variance is negative."""
        return self.population.sigma_cond

    @property
    def sigma_full(self) -> float:
        """The standard deviation of the summand u(Z, Z')."""
        return self.population.sigma_full

    @property
    def rho(self) -> float:
        """sigma_full / sigma_cond. The classical Gaussian limit holds only while rho^2 is much less than n."""
        return self.population.rho

    @property
    def regime(self) -> Regime:
        """Whether the classical limit is accurate ("gaussian"), inaccurate ("degenerate") or "intermediate"."""
        return self._analysis.population.regime(self.sizes)

    @property
    def population(self) -> Population:
        """The estimated moments and spectrum, for distributions, bounds and power at any sample size."""
        return self._analysis.complete_population

    def confidence_interval(
        self, confidence_level: float = 0.95, *, block_length: int | None = None, groups: Any = None
    ) -> ConfidenceInterval:
        """Return an interval for the population value that is valid in every regime. It takes two more passes.

        Under a "median" bandwidth, the target is the value at the bandwidth that was used. Like any
        large-sample interval it fails when a few rows dominate the variance, which `summary` reports.

        Parameters
        ----------
        confidence_level : float
        block_length, groups
            For dependent rows, as in `hypothesis_test`. Pairs inside a block or group bias `value`, so the
            interval is built around an estimate that excludes them.

        Returns
        -------
        ConfidenceInterval
        """
        dependence = Dependence.from_options(self.sizes, block_length, groups)
        return self._analysis.compute_interval(confidence_level, dependence)

    def witness(self, *points: Any) -> Array:
        """Evaluate the witness function, which locates the effect.

        For two samples it is mean k(z, x) - mean k(z, y): positive where x has more mass. For dependence it
        is positive where a pair (x, y) is more common than independence would make it. For one sample it is
        the mean of the summand between the point and the rows.

        Parameters
        ----------
        *points
            Rows with the samples' columns: one array for two samples, or else one for each argument.

        Returns
        -------
        ndarray of shape (m,)
            One value for each of the m points.
        """
        self._analysis.require_rows()
        if len(points) != (expected_count := len(self._analysis.samples)):
            raise TypeError(
                f"points must be {expected_count} arrays for {self.statistic.name}, got {len(points)}"
            )
        if self.estimator == "paired":
            raise ValueError(
                "the witness needs two independent samples, got estimator='paired'; use 'unbiased'"
            )
        return self._analysis.compute_witness(points)

    def contributions(self) -> Array:
        """Return each row's additive contribution to the unbiased value, with x's rows before y's.

        Returns
        -------
        ndarray of shape (sum(sizes),)
        """
        form = self._analysis.complete_form
        return form.scale * (form.compute_value() / sum(form.sizes) + form.variance.influence / 2)

    def limit(self, kind: LimitKind = "general") -> GeneralizedChi2:
        """Return the estimated distribution of the statistic at this sample size. See `Population.limit`.

        Parameters
        ----------
        kind : {"general", "gaussian", "degenerate", "gamma", "chi2"}

        Returns
        -------
        GeneralizedChi2
        """
        return self._analysis.population.limit(self.sizes, kind)

    def berry_esseen(self, *, v: float = 3) -> Bound:
        """Return an estimated bound on the distance to the classical limit. See `bounds.berry_esseen`.

        Parameters
        ----------
        v : float
            The order of the moments in the bound, in (2, 3].

        Returns
        -------
        Bound
        """
        return self._analysis.population.berry_esseen(self.sizes, v=v)

    def resample(self, n_resamples: int = 999, *, rng: Any = None) -> Array:
        """Return multiplier-bootstrap draws of D_n + l.e + e'Qe, with each part scaled to its estimated variance.

        Parameters
        ----------
        n_resamples : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        ndarray of shape (n_resamples,)
        """
        count = validate_integer("n_resamples", n_resamples, 1, 10**8)
        return self._analysis.draw_bootstrap(count, np.random.default_rng(rng))

    def summary(
        self, confidence_level: float = 0.95, *, block_length: int | None = None, groups: Any = None
    ) -> Summary:
        """Return a short report, as a string that a notebook displays as a table.

        Parameters
        ----------
        confidence_level, block_length, groups
            As for `confidence_interval`.

        Returns
        -------
        Summary
        """
        dependence = Dependence.from_options(self.sizes, block_length, groups)
        return summarize_estimate(self, self._analysis, confidence_level, dependence)


def create_estimate(analysis: Analysis, estimator: str, standardized: bool) -> Estimate:
    form, is_biased = analysis.form, estimator == "biased"
    value = form.scale * (analysis.compute_biased_value() if is_biased else form.compute_value())
    if not math.isfinite(value):
        raise ValueError(f"{analysis.statistic.name} is not finite in float64 on this data; rescale the data")
    return Estimate(
        value=value,
        statistic=analysis.statistic,
        estimator=estimator,
        standardized=standardized,
        algorithm=form.algorithm,
        error_bound=form.scale * form.compute_error_bound(is_biased),
        _analysis=analysis,
    )


def detach_estimate(estimate: EstimateT, dependence_keys: Mapping[Dependence, Dependence]) -> EstimateT:
    """Return a copy without the rows. `dependence_keys` is as for `Analysis.detach`."""
    analysis = estimate._analysis.detach(dependence_keys)
    return replace_fields(estimate, statistic=analysis.statistic, _analysis=analysis)


def get_analysis(estimate: Estimate) -> Analysis:
    return estimate._analysis
