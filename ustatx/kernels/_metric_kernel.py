"""The base class of the kernels that have a `metric` option."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from ustatx._expression.operators import NotDifferentiableError
from ustatx._inputs import Sample, read_pooled
from ustatx.kernels._base import Kernel
from ustatx.kernels._objects import read_with_objects
from ustatx.kernels._row_distances import (
    METRIC_NAMES,
    MetricLike,
    SuppliedDistances,
    VectorDistances,
    get_row_distances,
    validate_distance_matrix,
)


def validate_metric(metric: Any) -> MetricLike:
    is_function = callable(metric) and not isinstance(metric, type | Kernel)
    if not is_function and not (isinstance(metric, str) and metric in METRIC_NAMES):
        raise ValueError(
            f"metric must be one of {', '.join(map(repr, METRIC_NAMES))} or a function of two rows, "
            f"got {metric!r:.60}"
        )
    return metric


class _MetricAttribute:
    """An instance's `metric`, or else its class's default. A plain field's default could not vary by subclass."""

    def __get__(self, instance: Any, owner: Any) -> Any:
        metric = None if instance is None else vars(instance).get("metric")
        return owner._default_metric if metric is None else metric

    def __set__(self, instance: Any, metric: Any) -> None:
        vars(instance)["metric"] = metric


@dataclasses.dataclass(frozen=True)
class MetricKernel(Kernel):
    """A function of the distance between two rows. A subclass sets its default with a class attribute `metric`."""

    metric: MetricLike | None = dataclasses.field(default=None, kw_only=True, repr=False)
    _default_metric: ClassVar[Any] = "euclidean"
    _is_abstract: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        metric = inspect.getattr_static(cls, "metric")
        if isinstance(metric, str) or callable(metric):  # a class attribute, which hides the descriptor
            cls._default_metric = staticmethod(metric) if callable(metric) else metric
            cls.metric = _MetricAttribute()  # type: ignore[assignment]

    def __post_init__(self) -> None:
        metric = self._default_metric if self.metric is None else self.metric
        object.__setattr__(self, "metric", validate_metric(metric))

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if self.metric == self._default_metric else f"{text[:-1]}, metric={self.metric!r})"

    @property
    def standardizes_frames(self) -> bool:  # type: ignore[override]
        """Rescaling the columns would change the angles, or the rows that a metric function receives."""
        return self.metric in ("euclidean", "manhattan")

    def validate_sample(self, x: Sample) -> None:
        if self.metric == "precomputed":
            if self.scales is not None:
                raise ValueError("metric='precomputed' has no columns to standardize; pass standardize=False")
            validate_distance_matrix(x)

    def _get_distances(self, x: Sample) -> VectorDistances | SuppliedDistances:
        if x.needs_derivatives and self.metric != "euclidean":
            raise NotDifferentiableError(
                f"KSD needs a twice differentiable formula in the Euclidean distance, and {self!r} has "
                f"metric={self.metric!r:.60}; use metric='euclidean' with a kernel such as IMQ"
            )
        return get_row_distances(x, self.metric)

    def _read_pooled(self, samples: Mapping[str, Any]) -> Sample:
        return read_with_objects(
            lambda arguments: [read_pooled(dict(zip(samples, arguments, strict=True)))],
            [samples],
            [callable(self.metric)],
        )[0]


MetricKernel.metric = _MetricAttribute()  # type: ignore[assignment]


def list_metrics(kernel: Kernel) -> list[Any]:
    """Return the metric of a kernel, or those of the parts of a sum or product."""
    if isinstance(kernel, MetricKernel):
        return [kernel.metric]
    parts = [part for part in vars(kernel).values() if isinstance(part, Kernel)]
    return [metric for part in parts for metric in list_metrics(part)]
