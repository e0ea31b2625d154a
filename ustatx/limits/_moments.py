"""The internal interface of a `Population`, which models and estimates implement by subclassing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from ustatx._utils.indexing import Array, compute_effective_size
from ustatx._utils.records import cached_property
from ustatx.limits._distributions import Spectrum, build_degenerate_limit, build_general_limit
from ustatx.limits._generalized_chi2 import GeneralizedChi2

LimitKind: TypeAlias = Literal["general", "gaussian", "degenerate", "gamma", "chi2"]


class ScaledMoments:
    """The moments of a summand as multiples of `scale`, which stay representable if the true values underflow.

    Only `m_cond`, `m_full` and `spectrum` are unscaled. A subclass omits them and overrides the methods that read them.
    """

    offset = 0.0  # unscaled; the true mean is offset + scale * mean

    def __init__(
        self,
        scale: float,
        mean: float,
        sigma_cond: float,
        sigma_deg: float,
        m_cond: float | None = None,
        m_full: float | None = None,
        spectrum: Spectrum | None = None,
    ) -> None:
        self.scale, self.mean, self.sigma_cond, self.sigma_deg = scale, mean, sigma_cond, sigma_deg
        self._m_cond, self._m_full, self._spectrum = m_cond, m_full, spectrum

    @property
    def sigma_full(self) -> float:
        return math.hypot(self.sigma_deg, math.sqrt(2) * self.sigma_cond)

    def build_limit(self, sizes: Sequence[int], kind: LimitKind) -> GeneralizedChi2:
        """Two samples are treated as one of the effective size 2nm / (n + m) that has the same variances."""
        n, (linear, quadratic) = compute_effective_size(sizes), self.compute_variances(sizes)
        if kind == "gaussian":
            return GeneralizedChi2([], sigma=math.sqrt(linear), loc=self.mean)
        if kind == "general":
            sigma_cond, sigma_deg = math.sqrt(linear * n) / 2, math.sqrt(quadratic * n * (n - 1) / 2)
            return build_general_limit(self.mean, sigma_cond, sigma_deg, self.normalized_spectrum, n)
        if kind == "degenerate":
            return build_degenerate_limit(self.mean, math.sqrt(quadratic), self.normalized_spectrum)
        variance = quadratic + linear / (n - 1)  # 2 sigma_full^2 / (n (n - 1))
        if kind == "chi2":
            return build_degenerate_limit(self.mean, math.sqrt(variance), Spectrum.of(np.ones(1)))
        if self.mean <= 0 or variance == 0:
            mean = self.offset + self.scale * self.mean
            raise ValueError(f"kind='gamma' requires a positive mean and variance, got mean {mean:g}")
        return GeneralizedChi2([variance / (2 * self.mean)], 2 * self.mean * (self.mean / variance))

    def compute_tail_probability(self, sizes: Sequence[int], threshold: float) -> float:
        limit = self.build_limit(sizes, "general")
        return float(limit.sf(threshold - self._compute_skew_shift(sizes, limit, threshold)))

    def compute_critical_value(self, sizes: Sequence[int], alpha: float) -> float:
        limit = self.build_limit(sizes, "general")
        quantile = limit.isf(alpha)
        return quantile + self._compute_skew_shift(sizes, limit, quantile)

    def _compute_skew_shift(self, sizes: Sequence[int], limit: GeneralizedChi2, quantile: float) -> float:
        """Return the Cornish-Fisher shift of `quantile`, for the skewness of the summand that `limit` omits."""
        if not (std := limit.std()):
            return 0.0
        # The clipping keeps the corrected quantile function monotonic.
        skewness = np.clip(self.compute_excess_third_cumulant(sizes) / std / std / std, -0.6, 0.6)
        return float(std * skewness * (np.clip((quantile - limit.mean()) / std, -2, 2) ** 2 - 1) / 6)

    # Subclasses override the members below.

    def compute_variances(self, sizes: Sequence[int]) -> tuple[float, float]:
        """Return V_lin and V_quad."""
        n = compute_effective_size(sizes)
        return 4 * self.sigma_cond**2 / n, 2 * self.sigma_deg**2 / (n * (n - 1))

    def compute_lyapunov_ratio(self, sizes: Sequence[int], v: float) -> float:
        """Return sum E|l_i|^v / V_lin^(v/2)."""
        return min(self.compute_conditional_ratio(v), 1e90) ** v / sizes[0] ** (v / 2 - 1)

    def compute_excess_third_cumulant(self, sizes: Sequence[int]) -> float:
        """Return the third cumulant of D_n minus that of the general limit."""
        return 0.0

    def compute_conditional_ratio(self, v: float) -> float:
        return _compute_moment_ratio("m_cond", self._m_cond, self.scale * self.sigma_cond, v)

    def compute_full_ratio(self, v: float) -> float:
        return _compute_moment_ratio("m_full", self._m_full, self.scale * self.sigma_full, v)

    def sample_centred_summands(self) -> Array:
        """Return a sample of u - D."""
        raise ValueError("this Population has no data to estimate a tail from; pass alpha and K")

    @cached_property
    def normalized_spectrum(self) -> Spectrum:
        """The spectrum, with the eigenvalues divided by sigma_deg and the projections by sigma_cond."""
        if self._spectrum is None:
            raise ValueError("this result requires a spectrum, got spectrum=None; pass one to Population")
        return self._spectrum.over(self.scale * self.sigma_deg, self.scale * self.sigma_cond)

    @cached_property
    def null_moments(self) -> tuple[ScaledMoments, float]:
        """The moments under the null hypothesis, and the factor that converts their values to this scale."""
        return build_degenerate_moments(self.sigma_deg, self.normalized_spectrum), 1.0

    def get_endpoint_moments(self) -> Sequence[ScaledMoments]:
        """Return the moments at the endpoints of the 95% confidence interval of an estimated mean."""
        return ()


def build_degenerate_moments(sigma_deg: float, normalized_spectrum: Spectrum) -> ScaledMoments:
    """Return moments with mean 0 and no linear part, in the scale of `sigma_deg`."""
    moments = ScaledMoments(1.0, 0.0, 0.0, sigma_deg)
    moments.normalized_spectrum = normalized_spectrum
    return moments


def _compute_moment_ratio(name: str, moment: float | None, sigma: float, v: float) -> float:
    if moment is None or v != 3:
        raise ValueError(f"this Population requires {name} and v=3, got {name}={moment} and v={v:g}")
    return moment / sigma if sigma else math.inf
