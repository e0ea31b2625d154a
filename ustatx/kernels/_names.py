"""Conversion of a `kernel` argument to a Kernel, and the registry of kernel names."""

from collections.abc import Callable
from typing import TypeAlias

from ustatx._utils.indexing import Array
from ustatx._utils.registry import Registry
from ustatx.kernels._base import Kernel
from ustatx.kernels._distance import Distance
from ustatx.kernels._dot import Linear, Polynomial
from ustatx.kernels._given import Function, Precomputed
from ustatx.kernels._radial import IMQ, RBF, Laplacian, Matern, RationalQuadratic

KernelLike: TypeAlias = Kernel | str | Callable[[Array, Array], Array]

_BUILTIN_KERNELS = {
    "rbf": RBF,
    "imq": IMQ,
    "laplacian": Laplacian,
    "matern": Matern,
    "rational_quadratic": RationalQuadratic,
    "linear": Linear,
    "polynomial": Polynomial,
    "precomputed": Precomputed,
    "distance": Distance,
}
_KERNELS = Registry("kernel", Kernel, _BUILTIN_KERNELS)


def as_kernel(kernel: KernelLike, name: str = "kernel") -> Kernel:
    if isinstance(kernel, str):
        return _KERNELS.get_instance(kernel)
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise TypeError(
        f"{name} must be a Kernel instance, the name of one, or a function of two blocks of rows, got {kernel!r}"
    )


def register_kernel(name: str, kernel: Callable[[], Kernel] | Kernel, *, replace: bool = False) -> None:
    """Make a kernel available by name in this process.

    Parameters
    ----------
    name : str
    kernel : Kernel or callable
        A kernel, or a class or function that returns one when called without arguments.
    replace : bool
        Whether to replace an existing kernel of this name.
    """
    _KERNELS.register_instance(name, kernel, replace)


def available_kernels() -> list[str]:
    """Return the names of the built-in, installed and registered kernels. No plugin is imported."""
    return _KERNELS.list_names()
