"""Kernels. They are frozen and picklable, and compose with ``+`` and ``*``."""

from ustatx._inputs import ColumnScales
from ustatx.kernels._base import Kernel, Product, Scaled, Sum
from ustatx.kernels._distance import Distance
from ustatx.kernels._dot import Linear, Polynomial
from ustatx.kernels._given import Function, Precomputed
from ustatx.kernels._grid import bandwidth_grid
from ustatx.kernels._radial import IMQ, RBF, Laplacian, Matern, RadialKernel, RationalQuadratic

__all__ = [
    "IMQ",
    "RBF",
    "ColumnScales",
    "Distance",
    "Function",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Polynomial",
    "Precomputed",
    "Product",
    "RadialKernel",
    "RationalQuadratic",
    "Scaled",
    "Sum",
    "bandwidth_grid",
]
