"""MMD, KSD, HSIC, and their relatives on distances."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

from ustatx._engine.context import Context
from ustatx._expression.term import Term
from ustatx._forms import ComparisonForm, CorrelationForm
from ustatx._forms.normalization import require_no_underflow
from ustatx._inputs import (
    Sample,
    apply_row_function,
    read_like,
    read_sample,
    validate_row_order,
    validate_same_length,
)
from ustatx._inputs.containers import are_plain_arrays
from ustatx._inputs.draws import match_draws_and_score
from ustatx.kernels import IMQ, RBF, Distance, Kernel
from ustatx.kernels._base import Standardize, build_kernel_stein_term, build_kernel_term
from ustatx.kernels._metric_kernel import list_metrics, validate_metric
from ustatx.kernels._names import as_kernel
from ustatx.kernels._objects import read_with_objects
from ustatx.kernels._row_distances import MetricLike
from ustatx.scores import Score
from ustatx.statistics._base import Null, ProductStatistic, Samples, Statistic, TwoSampleStatistic

MetricPair: TypeAlias = MetricLike | tuple[MetricLike, MetricLike]


def _get_range_length(kernel: Kernel) -> float | None:
    if kernel.value_range is None:
        return None
    low, high = kernel.value_range
    return max(high - low, math.ulp(high))  # a large constant can round the ends together


def _has_metric_function(kernel: Kernel) -> bool:
    return any(map(callable, list_metrics(kernel)))


def _require_separable_columns(kernel: Kernel) -> None:
    for metric in list_metrics(kernel):
        if metric in ("cosine", "precomputed"):
            raise ValueError(
                f"by_column needs a distance within each column, got metric={metric!r}; pass by_column=False"
            )


@dataclasses.dataclass(frozen=True)
class MMD(TwoSampleStatistic):
    """The squared maximum mean discrepancy. See `ustatx.mmd2`.

    Parameters
    ----------
    kernel : Kernel, str or callable
    """

    kernel: Any = dataclasses.field(default_factory=RBF)
    name = "MMD^2"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", as_kernel(self.kernel))

    @property
    def summand_range(self) -> float | None:
        spread = _get_range_length(self.kernel)
        return None if spread is None else 4 * spread

    def read_samples(self, data: Sequence[Any], like: Samples | None = None) -> Samples:
        if like is None and are_plain_arrays(data):
            return super().read_samples(data)
        named = dict(zip(self.arguments if like is None else ["points"], data, strict=True))
        read = functools.partial(super().read_samples, like=like)
        return read_with_objects(read, [named], [_has_metric_function(self.kernel)], like)

    def select_columns(self, samples: Samples, columns: slice) -> Samples:
        _require_separable_columns(self.kernel)
        return super().select_columns(samples, columns)

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        return build_kernel_term(self.kernel, samples[0], centred=centred)


class MMDDifference(MMD):
    """MMD^2(reference, a) - MMD^2(reference, b). See `ustatx.compare_mmd`.

    Parameters
    ----------
    kernel : Kernel, str or callable
    """

    name = "MMD^2 difference"
    arguments = ("reference", "a", "b")
    null = None
    estimators = ("unbiased", "biased")
    form_type = ComparisonForm

    @property
    def summand_range(self) -> float | None:
        spread = _get_range_length(self.kernel)
        return None if spread is None else 6 * spread


@dataclasses.dataclass(frozen=True)
class Energy(MMD):
    """The energy distance. See `ustatx.energy`.

    Parameters
    ----------
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable
        The distance, as for `ustatx.energy`.
    """

    kernel: Any = dataclasses.field(init=False)
    exponent: float = dataclasses.field(default=1, repr=False)
    metric: MetricLike = dataclasses.field(default="euclidean", kw_only=True, repr=False)
    name = "Energy distance"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", Distance(self.exponent, metric=validate_metric(self.metric)))


@dataclasses.dataclass(frozen=True)
class KSD(Statistic):
    """The squared kernel Stein discrepancy. See `ustatx.ksd2`.

    Parameters
    ----------
    kernel : Kernel or str
        It must be twice differentiable.
    """

    kernel: Any = dataclasses.field(default_factory=IMQ)
    name = "KSD^2"
    arguments = ("x", "score")
    null: ClassVar[Null] = "degenerate"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", as_kernel(self.kernel))

    def read_samples(self, data: Sequence[Any], like: Samples | None = None) -> Samples:
        rows, score = data
        score = match_draws_and_score(rows, score) if like is None else score
        x = read_sample("x", rows) if like is None else read_like("x", rows, like[0])
        if not x.is_numeric:
            raise TypeError("x must have only numeric columns, since KSD differentiates along each")
        if isinstance(score, Score):
            score = score.align_with_sample(x)
        if callable(score):
            score = apply_row_function(score, x)
        samples = [x, read_like("score", score, x)]
        validate_same_length(samples)
        validate_row_order(self.arguments, data)
        return samples

    def fit_samples(
        self, samples: Samples, standardize: Standardize, context: Context
    ) -> tuple[Self, Samples]:
        return super().fit_samples(samples, standardize is True, context)

    def select_columns(self, samples: Samples, columns: slice) -> Samples:
        """One coordinate's Stein identity holds with the joint score's own coordinate."""
        return [sample.select_columns(columns) for sample in samples]

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        return build_kernel_stein_term(self.kernel, *samples)


@dataclasses.dataclass(frozen=True)
class HSIC(ProductStatistic):
    """The Hilbert-Schmidt independence criterion. See `ustatx.hsic`.

    Parameters
    ----------
    kernel_x, kernel_y : Kernel, str or callable
    """

    kernel_x: Any = dataclasses.field(default_factory=RBF)
    kernel_y: Any = dataclasses.field(default_factory=RBF)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel_x", as_kernel(self.kernel_x, "kernel_x"))
        object.__setattr__(self, "kernel_y", as_kernel(self.kernel_y, "kernel_y"))

    @property
    def summand_range(self) -> float | None:
        # The summand of degree four averages (k12 + k34 - k13 - k24)(l12 + l34 - l13 - l24) / 4.
        first, second = _get_range_length(self.kernel_x), _get_range_length(self.kernel_y)
        return None if first is None or second is None else 2 * first * second

    def read_samples(self, data: Sequence[Any], like: Samples | None = None) -> Samples:
        if like is None and are_plain_arrays(data):
            return super().read_samples(data)
        validate_row_order(self.arguments, data)
        groups = [{name: values} for name, values in zip(self.arguments, data, strict=True)]
        allows_objects = [*map(_has_metric_function, (self.kernel_x, self.kernel_y))]
        return read_with_objects(
            functools.partial(super().read_samples, like=like), groups, allows_objects, like
        )

    def select_columns(self, samples: Samples, columns: slice) -> Samples:
        _require_separable_columns(self.kernel_x)
        return super().select_columns(samples, columns)

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        return build_kernel_term(
            self.kernel_y if self.variable_index else self.kernel_x, samples[0], centred=centred
        )


@dataclasses.dataclass(frozen=True)
class DCov(HSIC):
    """The squared distance covariance. See `ustatx.dcov2`.

    Parameters
    ----------
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable, or a pair of them
        The distance, as for `ustatx.dcov2`.
    """

    kernel_x: Any = dataclasses.field(init=False)
    kernel_y: Any = dataclasses.field(init=False)
    exponent: float = dataclasses.field(default=1, repr=False)
    metric: MetricPair = dataclasses.field(default="euclidean", kw_only=True, repr=False)
    name = "dCov^2"

    def __post_init__(self) -> None:
        is_pair = isinstance(self.metric, tuple | list) and len(self.metric) == 2
        metrics: Any = self.metric if is_pair else (self.metric, self.metric)
        for name, metric in zip(("kernel_x", "kernel_y"), metrics, strict=True):
            object.__setattr__(self, name, Distance(self.exponent, metric=validate_metric(metric)))


class DCor(DCov):
    """The squared distance correlation. See `ustatx.dcor2`.

    Parameters
    ----------
    exponent : float
        The power of the distances, strictly between 0 and 2.
    metric : str or callable, or a pair of them
        The distance, as for `ustatx.dcov2`.
    """

    name = "dCor^2"
    form_type = CorrelationForm
    estimate_range = (-1.0, 1.0)

    def build_summands(self, samples: Samples, centred: bool = True) -> Sequence[Term]:
        summands = super().build_summands(samples, centred)
        require_no_underflow(summands, self.name)
        return summands
