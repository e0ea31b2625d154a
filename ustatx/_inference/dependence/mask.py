"""The pairs of dependent rows that can be taken as independent.

The other pairs bias a statistic and every row effect, by more standard deviations the higher the dimension.
"""

import numpy as np

from ustatx._expression.metrics import MANHATTAN
from ustatx._expression.operators import SIGN
from ustatx._expression.term import Term, create_metric_node, create_parameter
from ustatx._forms.pair_weights import PairWeights
from ustatx._inference.dependence.structure import Dependence
from ustatx._inputs.sources.base import ArraySource
from ustatx._utils.indexing import Array, concatenate_labels
from ustatx._utils.parallel import serial_blas


def build_lag_mask(max_lag: int, times: Array) -> Term:
    """Return 1 for the pairs whose integer times differ by more than `max_lag`, and 0 for the others."""
    lags = create_metric_node(MANHATTAN, ArraySource(times.astype(np.float64)[:, None]), np.ones(1))
    return ((lags - create_parameter(max_lag + 0.5)).apply(SIGN) + 1) / 2 if max_lag else lags.apply(SIGN)


class BetweenClusterMask(PairWeights):
    """The pairs that lie in different clusters and, in a series, more than half a block apart.

    With `is_pooled`, all the rows form one group.
    """

    def __init__(self, dependence: Dependence, is_pooled: bool = False) -> None:
        super().__init__([sum(dependence.sizes)] if is_pooled else dependence.sizes)
        self.clusters, max_lag = dependence.get_clusters(), (dependence.block_length or 0) // 2
        self.labels = times = concatenate_labels(self.clusters)
        self._mask = build_lag_mask(0, self.labels)
        if max_lag:
            times = dependence.get_times()
            self._mask *= build_lag_mask(max_lag, times)
        # In this order each cluster is a range, and so is the set of rows that are masked for any one row.
        self.order = np.argsort(times, kind="stable")
        labels, ordered = self.labels[self.order], times[self.order]
        self._starts = np.minimum(labels.searchsorted(self.labels), ordered.searchsorted(times - max_lag))
        self._stops = np.maximum(
            labels.searchsorted(self.labels + 1), ordered.searchsorted(times + max_lag + 1)
        )

    def _sum_groups(self, values: Array) -> Array:
        return np.array([values[rows].sum() for rows in self.group_slices])

    def apply_to(self, term: Term) -> Term:
        return term * self._mask

    def sum_partner_weights(self) -> Array:
        return super().sum_partner_weights() + 1 - (self._stops - self._starts)

    def sum_pair_weights(self, with_diagonal: bool = False) -> Array:
        weights = super().sum_pair_weights().copy()
        np.fill_diagonal(weights, self._sum_groups(self.sum_partner_weights() + with_diagonal))
        return weights

    @serial_blas
    def solve_row_effects(self, row_sums: Array) -> Array:
        """No pair between two groups is masked. Within the groups, conjugate gradients solve for the effects."""
        from scipy.sparse.linalg import LinearOperator, cg

        sizes, partners, effects = (
            self.group_sizes,
            self.sum_partner_weights(),
            super().solve_row_effects(row_sums),
        )
        within, shape = (
            (np.repeat(np.arange(len(sizes)), sizes), np.arange(len(partners))),
            (len(partners),) * 2,
        )

        def compute_row_sums(values: Array) -> Array:
            cumulative = np.concatenate([[0], values[self.order].cumsum()])
            masked = cumulative[self._stops] - cumulative[self._starts]
            return partners * values + self._sum_groups(values).repeat(sizes) - masked

        system = LinearOperator(shape, compute_row_sums, dtype=np.float64)
        preconditioner = LinearOperator(
            shape, lambda residuals: residuals / np.maximum(partners, 1), dtype=np.float64
        )
        scale = abs(row_sums[within]).max() or 1.0
        effects[within] = (
            scale * cg(system, row_sums[within] / scale, rtol=1e-13, maxiter=200, M=preconditioner)[0]
        )
        return effects
