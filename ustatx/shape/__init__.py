"""Exact shape-constrained least squares, after Guntuboyina and Sen (arXiv 1709.05707).

The regressors are scikit-learn estimators, and need the ``sklearn`` extra. The functions do not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ustatx.shape._certificate import Certificate, ConvergenceError
from ustatx.shape._intervals import PointwiseIntervals
from ustatx.shape._partial_order import Projection, isotonic_dag, isotonic_grid
from ustatx.shape._risk import StatisticalDimension, risk_bound, statistical_dimension

if TYPE_CHECKING:
    from ustatx.shape._chernoff import chernoff
    from ustatx.shape._estimators import (
        AdditiveShapeRegressor,
        ConvexRegressor,
        IsotonicRegressor,
        KMonotoneRegressor,
        PartialOrderRegressor,
        SingleIndexRegressor,
        UnimodalRegressor,
    )

__all__ = [
    "AdditiveShapeRegressor",
    "Certificate",
    "ConvergenceError",
    "ConvexRegressor",
    "IsotonicRegressor",
    "KMonotoneRegressor",
    "PartialOrderRegressor",
    "PointwiseIntervals",
    "Projection",
    "SingleIndexRegressor",
    "StatisticalDimension",
    "UnimodalRegressor",
    "chernoff",
    "isotonic_dag",
    "isotonic_grid",
    "risk_bound",
    "statistical_dimension",
]


def __getattr__(name: str) -> Any:
    """Import lazily: scikit-learn is optional, and both it and scipy.stats are slow to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = "._chernoff" if name == "chernoff" else "._estimators"
    return getattr(import_module(module_name, __name__), name)


def __dir__() -> list[str]:
    return __all__
