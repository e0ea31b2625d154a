"""A univariate shape-constrained fit, with its pooled data."""

import math
from typing import NamedTuple, Self

from ustatx._utils.indexing import Array
from ustatx.shape._certificate import Certificate
from ustatx.shape._curves import Curve, Shape
from ustatx.shape._preprocessing import Pooling, Response


class CurveFit(NamedTuple):
    shape: Shape
    response: Response
    pooling: Pooling
    means: Array
    curve: Curve

    @classmethod
    def create(cls, shape: Shape, x: Array, response: Response) -> Self:
        pooling = Pooling.create(x, response.w)
        means = pooling.average_by_point(response.y, response.w)
        curve = shape.project(pooling.x, means, pooling.w, response.norms)
        return cls(shape, response, pooling, means, curve)

    @property
    def df(self) -> int:
        return self.curve.df

    def get_fitted_values(self) -> Array:
        return self.curve.values[self.pooling.inverse]

    def predict(self, x: Array) -> Array:
        return self.curve.interpolant(x.ravel())

    def compute_certificate(self) -> Certificate:
        (x, _, w), values = self.pooling, self.curve.values
        return self.shape.certify(x, values, w * (self.means - values), w, self.response.norms)


def estimate_sigma(rss: float, row_count: int, df: int, is_curve: bool) -> float:
    """A projection on a cone uses between df and 2 df degrees of freedom; 1.5 df for a curve (Meyer and Woodroofe)."""
    residual_df = row_count - (1.5 if is_curve else 1) * df
    return math.sqrt(rss / residual_df) if residual_df > 0 else math.nan
