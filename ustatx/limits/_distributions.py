"""The limit distributions of a U-statistic, from its moments and spectrum."""

import dataclasses
import math

import numpy as np

from ustatx._utils.indexing import Array
from ustatx._utils.results import TabularResult
from ustatx._utils.validation import guard_float64_range, validate_finite_array, validate_real
from ustatx.limits._generalized_chi2 import GeneralizedChi2

_MIN_RELATIVE_EIGENVALUE = 1e-3  # completing the square on a smaller eigenvalue causes cancellation


@dataclasses.dataclass(frozen=True, eq=False)
class Spectrum(TabularResult):
    """The leading eigenvalues tau_k of a summand's degenerate part h, in decreasing order of magnitude.

    The variance of the omitted eigenvalues is modelled as a normal term.

    Attributes
    ----------
    eigenvalues : ndarray
    projections : ndarray
        b_k, the length of the linear part g in each eigenspace.
    multiplicities : ndarray
    """

    _frame_columns = ("eigenvalues", "projections", "multiplicities")

    eigenvalues: Array
    projections: Array
    multiplicities: Array

    @classmethod
    def of(
        cls, eigenvalues: Array, projections: Array | float = 0.0, multiplicities: Array | float = 1.0
    ) -> "Spectrum":
        """Create a spectrum from eigenvalues in any order.

        Parameters
        ----------
        eigenvalues : array_like of shape (k,)
        projections, multiplicities : float or array_like of shape (k,)

        Returns
        -------
        Spectrum
        """
        arguments = {"eigenvalues": eigenvalues, "projections": projections, "multiplicities": multiplicities}
        columns = [validate_finite_array(*argument) for argument in arguments.items()]
        shape = columns[0].shape
        if len(shape) != 1 or any(column.shape not in ((), shape) for column in columns):
            raise ValueError(
                "eigenvalues must be a vector, and projections and multiplicities scalars or of the same shape, "
                f"got shapes {[column.shape for column in columns]}"
            )
        if (columns[2] <= 0).any():
            raise ValueError(f"multiplicities must be positive, got {multiplicities!r:.80}")
        order = (-abs(columns[0])).argsort(kind="stable")
        return cls(*[column[order] if column.ndim else np.full(shape, column) for column in columns])

    def scaled(self, eigenvalue_factor: float, projection_factor: float) -> "Spectrum":
        """Return a copy with the eigenvalues and the projections multiplied by the given factors.

        Parameters
        ----------
        eigenvalue_factor, projection_factor : float
        """
        return Spectrum(
            eigenvalue_factor * self.eigenvalues, projection_factor * self.projections, self.multiplicities
        )

    def over(self, sigma_deg: float, sigma_cond: float) -> "Spectrum":
        """Invert `scaled` by division, because the reciprocal of a subnormal factor overflows.

        Parameters
        ----------
        sigma_deg, sigma_cond : float
            The divisors of the eigenvalues and of the projections. A divisor of 0 is replaced by 1.
        """
        return Spectrum(
            self.eigenvalues / (sigma_deg or 1), self.projections / (sigma_cond or 1), self.multiplicities
        )


@guard_float64_range("the limit distribution")
def scale_distribution(distribution: GeneralizedChi2, scale: float, offset: float = 0.0) -> GeneralizedChi2:
    """Return the distribution of offset + scale Q, where Q has `distribution`."""
    if scale == 1 and offset == 0:
        return distribution
    weights = scale * distribution.weights
    sigma, loc = scale * np.float64(distribution.sigma), scale * np.float64(distribution.loc) + offset
    return GeneralizedChi2(weights, distribution.df, distribution.noncentrality, sigma, loc)


def build_degenerate_limit(mean: float, std: float, spectrum: Spectrum) -> GeneralizedChi2:
    """Return the distribution of mean + sum w_k (xi_k^2 - 1), with standard deviation `std`.

    `spectrum` is normalized: its eigenvalues, with the omitted ones, have Euclidean norm 1.
    """
    weights, df = spectrum.eigenvalues * (std / math.sqrt(2)), spectrum.multiplicities
    residual_std = std * math.sqrt(max(1 - df @ spectrum.eigenvalues**2, 0))
    sigma = residual_std if residual_std > 1e-6 * std else 0
    return GeneralizedChi2(weights, df, sigma=sigma, loc=mean - float(df @ weights))


def build_general_limit(
    mean: float, sigma_cond: float, sigma_deg: float, spectrum: Spectrum, n: float
) -> GeneralizedChi2:
    """Return the distribution of D_n in any regime, from a `spectrum` divided by sigma_deg and sigma_cond.

    It is mean + sum tau_k xi_k^2 / n + 2 sum b_k xi_k / sqrt n - sum tau_k chi2_{n-1} / (n (n - 1)).
    """
    magnitudes = abs(spectrum.eigenvalues) * sigma_deg
    cutoff = max(_MIN_RELATIVE_EIGENVALUE * magnitudes.max(initial=0), 1e-7 * sigma_cond * math.sqrt(n))
    is_retained = magnitudes > cutoff
    tau, b = sigma_deg * spectrum.eigenvalues[is_retained], sigma_cond * spectrum.projections[is_retained]
    df = spectrum.multiplicities[is_retained]
    linear_residual = max(sigma_cond**2 - float(b @ b), 0)
    quadratic_residual = max(sigma_deg**2 - float(df @ tau**2), 0)
    ratios = b / tau
    return GeneralizedChi2(
        np.concatenate([tau / n, tau / (-n * (n - 1))]),
        np.concatenate([df, (n - 1) * df]),
        np.concatenate([n * ratios**2, np.zeros(len(tau))]),
        math.sqrt(4 * linear_residual / n + 2 * quadratic_residual / (n * (n - 1))),
        mean - float(b @ ratios),
    )


def pearson3(mean: float, std: float, skewness: float) -> GeneralizedChi2:
    """Return the shifted, scaled chi-square distribution with the given three moments.

    Parameters
    ----------
    mean, std, skewness : float

    Returns
    -------
    GeneralizedChi2
        A normal distribution if the absolute skewness is less than 1e-5.
    """
    mean, std = validate_real("mean", mean), validate_real("std", std, 0, closed=True)
    if abs(validate_real("skewness", skewness, -1e15, 1e15)) < 1e-5:
        return GeneralizedChi2([], sigma=std, loc=mean)
    return GeneralizedChi2([std * skewness / 4], 8 / skewness**2, loc=mean - 2 * std / skewness)
