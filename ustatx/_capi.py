"""The capsule that `ustatx_import` in ustatx.h finds."""

from ustatx import _native, kernels
from ustatx._engine.context import Context
from ustatx._expression.binding import BoundProgram
from ustatx._expression.callbacks import TILE_CALL
from ustatx._expression.metrics import LEFT_VALUE, RIGHT_VALUE
from ustatx._inputs import read_sample
from ustatx.kernels._base import build_kernel_term, fit_kernel, has_scales
from ustatx.kernels._names import KernelLike, as_kernel


def _compile_kernel(kernel_like: KernelLike) -> BoundProgram:
    """On a single row of zeros, every scale is 1, and so is every "median" bandwidth."""
    kernel = as_kernel(kernel_like)
    if has_scales(kernel) or kernel.encodes:
        raise TypeError(f"the C API takes rows as they are, but {kernel!r} rescales or encodes them")
    program, wider = (
        BoundProgram([build_kernel_term(fit_kernel(kernel, origin, "auto", Context()), origin)])
        for origin in (read_sample("x", [[0.0] * column_count]) for column_count in (1, 7))
    )
    if program.values != wider.values:
        raise TypeError(
            f"the C API needs a kernel that does not depend on the number of columns, got {kernel!r}; a Polynomial "
            "needs its gamma"
        )
    calls_python = not all(callback.is_compiled for callback in program.callbacks)
    if calls_python or program.program.operators & {TILE_CALL, LEFT_VALUE, RIGHT_VALUE}:
        raise TypeError(f"the C API needs a kernel made of formulas and compiled profiles, got {kernel!r}")
    return program


table = _native.core.create_api_capsule(
    _compile_kernel,
    {
        "rbf": kernels.RBF(),
        "imq": kernels.IMQ(),
        "laplacian": kernels.Laplacian(),
        "matern": kernels.Matern(),
        "rational_quadratic": kernels.RationalQuadratic(),
        "linear": kernels.Linear(),
        "polynomial": kernels.Polynomial(gamma=1.0),
        "distance": kernels.Distance(),
    },
)
