"""The power of a test as a function of the bandwidth."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ustatx._api.estimators import EstimateAlgorithm, Estimator, Precision, estimate
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields
from ustatx._utils.results import TabularResult
from ustatx._utils.validation import validate_real
from ustatx.kernels import Kernel, RadialKernel
from ustatx.kernels._base import Standardize
from ustatx.kernels._names import KernelLike, as_kernel
from ustatx.limits._population import Sizes
from ustatx.models._mean_shift import GaussianMeanShift, fit_model_kernel
from ustatx.statistics import KSD, MMD
from ustatx.statistics._names import StatisticLike, as_statistic


@dataclasses.dataclass(frozen=True, eq=False)
class PowerCurve(TabularResult):
    """The result of `power_curve`.

    Attributes
    ----------
    bandwidths, power : ndarray
    low, high : ndarray
        From pilot data, each power's `Population.power_interval`. From a model, the power itself.
    kernels : tuple
        For each bandwidth, the statistic's one or two kernels.
    """

    _frame_columns = ("bandwidths", "power", "low", "high")
    _exported_attributes = ("best",)

    bandwidths: Array
    power: Array
    low: Array
    high: Array
    kernels: tuple[tuple[Kernel, ...], ...]
    _base_bandwidth: float = dataclasses.field(repr=False)

    @property
    def best(self) -> Any:
        """The kernel, or for HSIC the pair, with the maximum `low`. The test is exact only if it uses new rows.

        The maximum `power` from a pilot is often due to sampling error. Among the bandwidths whose `low` is within
        0.01 of the maximum, this selects the nearest to the kernel's original bandwidth.
        """
        distances = abs(np.log(self.bandwidths) - np.log(self._base_bandwidth))
        kernels = self.kernels[int(np.argmin(np.where(self.low >= self.low.max() - 0.01, distances, np.inf)))]
        return kernels[0] if len(kernels) == 1 else kernels


def power_curve(
    statistic: StatisticLike,
    *source: Any,
    n: Sizes,
    bandwidths: ArrayLike | None = None,
    kernel: KernelLike | None = None,
    alpha: float = 0.05,
    estimator: Estimator = "unbiased",
    standardize: Standardize = "auto",
    precision: Precision = "double",
    algorithm: EstimateAlgorithm = "auto",
    tol: float = 1e-12,
    max_pairs: int | None = None,
    rng: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> PowerCurve:
    """Compute the power of a test on `n` rows at each bandwidth.

    Parameters
    ----------
    statistic : Statistic or str
        A statistic with radial kernels, such as "mmd", "ksd" or "hsic".
    *source
        Pilot samples, as for `estimate`; or one model, for "mmd" or "ksd".
    n : int or pair of int
        The number of rows in each sample.
    bandwidths : array_like, optional
        By default 13, from 1/16 to 4 times the median. For HSIC they apply to x, and those of y scale with them.
    kernel : RadialKernel or str, optional
        The kernel family, by default that of `statistic`.
    alpha : float
        The level of the test.
    estimator, standardize, precision, algorithm, tol, max_pairs, rng, workers, progress
        As for `estimate`.

    Returns
    -------
    PowerCurve
    """
    alpha = validate_real("alpha", alpha, 0, 1)
    estimate_pilot = functools.partial(
        estimate, estimator=estimator, standardize=standardize, precision=precision, algorithm=algorithm,
        tol=tol, max_pairs=max_pairs, rng=rng, workers=workers, progress=progress,
    )  # fmt: skip
    resolved = as_statistic(statistic)
    if kernel is not None:
        resolved = resolved.with_kernels(*[as_kernel(kernel)] * len(resolved.kernels))
    if not resolved.kernels or not all(isinstance(member, RadialKernel) for member in resolved.kernels):
        raise TypeError(f"statistic must have radial kernels for a power curve, got {resolved!r}")
    model = source[0] if len(source) == 1 and isinstance(source[0], GaussianMeanShift) else None
    name: Any = {MMD: "mmd", KSD: "ksd"}.get(type(resolved), statistic)
    fitted_kernels: Any = (
        (fit_model_kernel(model, name, resolved.kernels[0]),)
        if model
        else estimate_pilot(resolved, *source).statistic.kernels
    )
    base_bandwidth = fitted_kernels[0].bandwidth
    grid = base_bandwidth * 2 ** np.linspace(-4, 2, 13) if bandwidths is None else np.ravel(bandwidths)
    if not len(grid):
        raise ValueError("bandwidths must not be empty")
    factors = [validate_real("each bandwidth", bandwidth, 0) / base_bandwidth for bandwidth in grid.tolist()]
    kernel_grid = tuple(
        tuple(replace_fields(fitted, bandwidth=factor * fitted.bandwidth) for fitted in fitted_kernels)
        for factor in factors
    )

    def compute_powers(kernels: tuple[Kernel, ...]) -> tuple[float, ...]:
        if model:
            population = model.population(name, kernel=kernels[0])
        else:
            population = estimate_pilot(resolved.with_kernels(*kernels), *source).population
        if not population.moments.sigma_full:
            return alpha, alpha, alpha
        return population.power(n, alpha=alpha), *population.power_interval(n, alpha=alpha)

    power, low, high = np.transpose([compute_powers(kernels) for kernels in kernel_grid])
    return PowerCurve(grid.astype(np.float64), power, low, high, kernel_grid, base_bandwidth)
