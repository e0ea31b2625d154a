"""Uncertainty with whole clusters of rows as the independent units.

On the pairs between clusters, summing l and Q over each cluster gives a U-statistic of the clusters.
"""

import numpy as np

from ustatx._engine import planner
from ustatx._engine.operations import ClusterSums, Matmul
from ustatx._engine.tiling import Region
from ustatx._forms import Form
from ustatx._forms.base import Variance
from ustatx._inference.dependence.mask import BetweenClusterMask
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.interval import Uncertainty, estimate_slopes
from ustatx._utils.indexing import Array, get_group_slices, iterate_chunks
from ustatx._utils.parallel import serial_blas

_MIN_CLUSTERS, _MAX_DENSE_CLUSTERS = 4, 32
_MIN_DEGREES_OF_FREEDOM = (
    0.2  # reached where one cluster is nearly the whole sample; the interval is then very wide
)


def _count_effective_clusters(cluster_sizes: Array) -> float:
    """Return one over the clusters' mean leverage, weighted by their shares of the variance if their rows are equal."""
    return float(cluster_sizes.sum() * (cluster_sizes @ cluster_sizes) / (cluster_sizes**3).sum())


@serial_blas
def compute_clustered_uncertainty(form: Form, dependence: Dependence) -> Uncertainty:
    mask = BetweenClusterMask(dependence)
    counts = [int(labels.max()) + 1 for labels in mask.clusters]
    if min(counts) < _MIN_CLUSTERS:
        raise ValueError(f"an interval needs at least 4 blocks or groups in each sample, got {min(counts)}")
    effective_counts = [_count_effective_clusters(np.bincount(labels) * 1.0) for labels in mask.clusters]
    k = np.maximum(effective_counts, _MIN_CLUSTERS)
    form, relative_scale_error = form.adjust_for_clusters(mask, float(k[0]))

    matrix, partners, pair_counts = form.matrix, mask.sum_partner_weights(), mask.sum_pair_weights()
    effects = matrix.compute_effects_on(mask)
    weights = matrix.block_weights * (matrix.pairs.sum_pair_weights() / pair_counts)
    centre, row_influence = form.compute_value(), form.variance.influence.copy()
    for g, rows in enumerate(mask.group_slices):
        # The mask changes the mean of each sample's own block, and that block's part of the influence.
        offset, pair_count = matrix.effects[g, rows].mean(), pair_counts[g, g]
        unmasked, masked = matrix.effects[g, rows] - offset, effects[g, rows] - offset
        shift = partners[rows] @ masked / pair_count
        centre += 2 * weights[g, g] * pair_count * shift
        row_influence[rows] += (
            2 * weights[g, g] * (partners[rows] * (masked - shift) - pair_count / len(masked) * unmasked)
        )

    term, influence = (
        mask.apply_to(matrix.subtract_row_effects(effects)),
        np.bincount(mask.labels, row_influence),
    )
    weights, corrections = weights * (matrix.squares > 0), np.outer(k / (k - 1), k / (k - 1))
    np.fill_diagonal(corrections, (k - 1) / (k - 3))
    cluster_squares = planner.execute(ClusterSums(mask.clusters), [term], form.context)
    quadratic = 2 * np.add.reduceat(cluster_squares, np.cumsum(counts) - counts) * weights**2 * corrections
    noise = 2 * quadratic.sum(1) + 2 * quadratic.diagonal() / (k - 2)
    linear = (
        k / (k - 1) * [influence[clusters] @ influence[clusters] for clusters in get_group_slices(counts)]
        - noise
    )
    starts, region = (
        np.flatnonzero(np.diff(mask.labels[mask.order], prepend=-1)),
        Region.from_groups(form.sizes),
    )

    def multiply(factor: Array) -> Array:
        batches = iterate_chunks(factor.shape[1], len(mask.labels), 1 << 22)
        operations = (Matmul(region, factor[mask.labels, columns], weights) for columns in batches)
        products = (planner.execute(operation, [term], form.context) for operation in operations)
        return np.hstack([np.add.reduceat(product[mask.order], starts) for product in products])

    variance = Variance(
        influence, float(linear.sum() + (relative_scale_error * centre) ** 2), float(quadratic.sum())
    )
    operator = multiply(np.eye(sum(counts))) if sum(counts) <= _MAX_DENSE_CLUSTERS else multiply
    degrees_of_freedom = max(min(effective_counts) - 1, _MIN_DEGREES_OF_FREEDOM)
    return estimate_slopes(form, float(centre), variance, counts, operator, degrees_of_freedom)
