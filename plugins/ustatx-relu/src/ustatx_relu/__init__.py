"""Random ReLU networks, their kernel and their spline."""

import importlib
from typing import TYPE_CHECKING, Any

from ustatx_relu._distributions import Gaussian, Uniform
from ustatx_relu._kernel import ArcCosine, arccos_kernel

if TYPE_CHECKING:
    from ustatx_relu._networks import RandomReLURegressor, ReLUKernelRidge
    from ustatx_relu._spline import WeightedSpline

__all__ = [
    "ArcCosine",
    "Gaussian",
    "RandomReLURegressor",
    "ReLUKernelRidge",
    "Uniform",
    "WeightedSpline",
    "arccos_kernel",
]

# The estimators are imported lazily, because scikit-learn is slow to import and the kernel does not need it.
_ESTIMATOR_MODULES = {
    "RandomReLURegressor": "_networks",
    "ReLUKernelRidge": "_networks",
    "WeightedSpline": "_spline",
}


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATOR_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ESTIMATOR_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
