"""Regression that is monotone in every column, or in every partial sum of the columns."""

from typing import NamedTuple, Self

import numpy as np

from ustatx._utils.indexing import Array
from ustatx.shape._certificate import Certificate
from ustatx.shape._partial_order import MAX_EDGES, Graph, OrderFit
from ustatx.shape._preprocessing import Pooling, Response
from ustatx.shape._solvers import Dominance, find_first_dominated

MAX_POINTS = 100_000  # the dominance bitsets take n^2 / 16 bytes


class OrderTransform(NamedTuple):
    """The transformation of X after which rows are compared coordinate-wise."""

    signs: Array
    is_cumulative: bool
    epsilon: float  # the machine epsilon of X's original dtype

    def transform_design(self, x: Array) -> Array:
        """Merge partial sums that differ only by rounding: 0.1 + 0.2 must not exceed 0.3 + 0."""
        points, tolerances = self._transform_with_tolerance(x)
        for k in range(1, x.shape[1] if self.is_cumulative else 0):
            order = np.argsort(points[:, k])
            sums, sorted_tolerances = points[order, k], tolerances[order, k]
            is_new = np.r_[True, np.diff(sums) > sorted_tolerances[1:] + sorted_tolerances[:-1]]
            points[order, k] = sums[is_new][np.cumsum(is_new) - 1]
        return points

    def transform_queries(self, x: Array) -> Array:
        return np.add(*self._transform_with_tolerance(x), order="C")

    def _transform_with_tolerance(self, x: Array) -> tuple[Array, Array]:
        if not self.is_cumulative:
            return x * self.signs, np.zeros(1)
        return np.cumsum(x, axis=1), self.epsilon * np.arange(x.shape[1]) * np.cumsum(abs(x), axis=1)


class DominanceFit(NamedTuple):
    transform: OrderTransform
    sign: int  # -1 negates y
    inverse: Array
    fit: OrderFit
    minimal_points: Array  # the minimal points of each level set, by decreasing level
    levels: Array  # the fitted value at each minimal point, followed by the lowest level

    @classmethod
    def create(cls, transform: OrderTransform, sign: int, x: Array, response: Response) -> Self:
        pooling = Pooling.create(transform.transform_design(x), response.w)
        graph = Graph(len(pooling.x), _find_covering_pairs(pooling.x))
        means = pooling.average_by_point(response.y, response.w)
        fit = OrderFit.create(graph, sign * means, pooling.w, response.norms)
        values, (lower, upper) = fit.values, graph.edges.T
        minimal = np.setdiff1d(np.arange(graph.node_count), upper[values[lower] == values[upper]])
        minimal = minimal[np.argsort(-values[minimal])]
        levels = sign * np.append(values[minimal], values.min())
        return cls(transform, sign, pooling.inverse, fit, np.ascontiguousarray(pooling.x[minimal]), levels)

    @property
    def df(self) -> int:
        return self.fit.df

    def get_fitted_values(self) -> Array:
        return self.sign * self.fit.values[self.inverse]

    def predict(self, x: Array) -> Array:
        return self.levels[find_first_dominated(self.minimal_points, self.transform.transform_queries(x))]

    def compute_certificate(self) -> Certificate:
        return self.fit.compute_certificate()


def _find_covering_pairs(points: Array) -> Array:
    row_count = len(points)
    if (np.diff(points, axis=0) >= 0).all():
        return np.add.outer(np.arange(row_count - 1), [0, 1]).astype(np.int32)
    if row_count > MAX_POINTS:
        raise ValueError(
            f"X must have at most {MAX_POINTS:,} distinct rows, got {row_count:,}; round X, or use isotonic_grid"
        )
    edges = Dominance(points).find_covering_pairs(MAX_EDGES)
    if edges is None:
        raise ValueError(f"X must give at most {MAX_EDGES:,} order constraints, got more; round its columns")
    return edges
