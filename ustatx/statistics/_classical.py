"""The textbook U-statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ustatx._expression.metrics import DIFFERENCE_PRODUCT
from ustatx._expression.term import Term, create_metric_node, create_parameter
from ustatx._inputs import Sample
from ustatx._inputs.sources.views import concatenate_columns
from ustatx.kernels import Distance
from ustatx.kernels._metrics import create_distance_node
from ustatx.statistics._base import Samples, Statistic


class Variance(Statistic):
    """The mean of |x - x'|^2 / 2: the sample variance, summed over the columns."""

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        scale = create_parameter(samples[0].scale)
        return create_distance_node(samples[0]) * (scale / 2) * scale


class Gini(Statistic):
    """Gini's mean difference, the mean of |x - x'|."""

    name = "Gini mean difference"

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        return -Distance().build_term(*samples)


class Kendall(Statistic):
    """Kendall's tau-a, the mean of sign(x - x') sign(y - y'). Ties count as 0."""

    name = "Kendall's tau"
    arguments = ("x", "y")
    summand_range = 2.0
    estimate_range = (-1.0, 1.0)

    def read_samples(self, data: Sequence[Any], like: Samples | None = None) -> Samples:
        samples = super().read_samples(data, like)
        for sample in samples:
            is_ordered = sample.schema and sample.user_column_count == len(sample.schema.get_orders()) == 1
            if not (is_ordered or (sample.column_count == 1 and sample.is_numeric)):
                raise ValueError(f"{sample.name} must be one numeric or ordered column for Kendall's tau")
        return samples

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        samples = tuple(map(_rank_levels, samples))
        # The differences are scaled up, so that their product cannot underflow and count as a tie.
        multipliers = np.array(
            [2.0**500 / max(x.scale / x.column_multipliers[0], 2.0**-500) for x in samples]
        )
        node: Any = create_metric_node(
            DIFFERENCE_PRODUCT, concatenate_columns(*[x.rows for x in samples]), multipliers
        )
        return np.sign(node)


def _rank_levels(x: Sample) -> Sample:
    if x.is_numeric:
        return x
    table = x.require_complete().to_table()
    return Sample.from_table(x.name, x.sizes, table.rank_levels(table.schema.get_orders()), 0.0)
