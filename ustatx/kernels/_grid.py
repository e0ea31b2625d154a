"""A family of kernels that differ only in bandwidth."""

import numpy as np

from ustatx._utils.records import replace_fields
from ustatx._utils.validation import validate_integer, validate_real
from ustatx.kernels._names import KernelLike, as_kernel
from ustatx.kernels._radial import RadialKernel


def bandwidth_grid(
    kernel: KernelLike = "rbf", *, n_bandwidths: int = 10, low: float = 1 / 16, high: float = 4
) -> list[RadialKernel]:
    """Copies of a radial kernel, at evenly spaced multiples of its bandwidth on a log scale.

    Pass the list as ``kernel=`` for an aggregated test. With a "median" bandwidth, the multiples are of the
    median that the test finds.

    Parameters
    ----------
    kernel : RadialKernel or str
    n_bandwidths : int
    low, high : float
        The least and greatest multiple.

    Returns
    -------
    list of RadialKernel

    Examples
    --------
    >>> from ustatx import kernels
    >>> kernels.bandwidth_grid(kernels.RBF(2.0), n_bandwidths=3, low=0.5, high=2)
    [RBF(bandwidth=1.0), RBF(bandwidth=2.0), RBF(bandwidth=4.0)]
    """
    base = as_kernel(kernel)
    if not isinstance(base, RadialKernel):
        raise TypeError(f"kernel must be radial to have a bandwidth, got {base!r}")
    low = validate_real("low", low, 0)
    high = validate_real("high", high, low, closed=True)
    factors = np.geomspace(low, high, validate_integer("n_bandwidths", n_bandwidths, 1, 1000)).tolist()
    if base.is_fitted:
        return [replace_fields(base, bandwidth=factor * base.bandwidth) for factor in factors]
    return [replace_fields(base, median_factor=factor * base.median_factor) for factor in factors]
