"""The population moments that determine the distribution of a U-statistic at every sample size."""

from __future__ import annotations

import bisect
import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias, get_args

import numpy as np

from ustatx._utils.records import replace_fields
from ustatx._utils.results import Result
from ustatx._utils.validation import (
    validate_bool,
    validate_choice,
    validate_instance,
    validate_integer,
    validate_real,
)
from ustatx.limits._bound import Bound, Kind, build_probability_bound
from ustatx.limits._distributions import Spectrum, scale_distribution
from ustatx.limits._generalized_chi2 import GeneralizedChi2
from ustatx.limits._moments import LimitKind, ScaledMoments

Sizes: TypeAlias = SupportsIndex | Sequence[int]
Regime: TypeAlias = Literal["gaussian", "intermediate", "degenerate"]

LIMIT_KINDS: tuple[LimitKind, ...] = get_args(LimitKind)
_MAX_SAMPLE_SIZE = 10**12
_MAX_SCALED_MEAN = 1e300
_ONE_SAMPLE_CONSTANT, _TWO_SAMPLE_CONSTANT = 0.4748, 0.56  # Shevtsova's, for i.i.d. and for independent terms


@dataclasses.dataclass(frozen=True)
class SampleSize(Result):
    """The number of rows required in each sample. ``int(size)`` returns `value`.

    A size is infinite where the effect is not positive, or more than about 1e12 rows would be needed.

    Attributes
    ----------
    value : int or float
    low, high : int or float
        From pilot data, the sizes at the endpoints of the effect's confidence interval. Otherwise both equal `value`.
    """

    value: float
    low: float
    high: float

    def __index__(self) -> int:
        if self.value == math.inf:
            raise OverflowError("no sample size reaches this power; the effect is too small or negative")
        return int(self.value)


class Population(Result):
    """The mean D and the higher moments of a summand u(Z, Z'), with the limits and power that they determine.

    A model or an estimate provides one. It can also be constructed from known moments.

    Parameters
    ----------
    mean : float
        D = E u.
    sigma_cond, sigma_full : float
        The standard deviations of g(Z) = E[u | Z] - D and of u.
    m_cond, m_full : float, optional
        The L3 norms of g and of u - D. The Berry-Esseen bound and the rates need them.
    spectrum : Spectrum, optional
        The "general" and "degenerate" limits require it.
    summand_range : float, optional
        The length of an interval that contains u. Hoeffding's bound needs it.
    estimated : bool
        Whether the moments were estimated from data. It sets `kind`.

    Attributes
    ----------
    kind : {"certified", "estimated"}
        Whether the moments are exact.
    degree : int
        4 for HSIC and related statistics, and 2 otherwise.
    n_samples : int
        The number of samples. If it is 2, a size `n` is a pair, or one row count for both samples.
    """

    _exported_attributes = (
        "mean",
        "sigma_cond",
        "sigma_deg",
        "sigma_full",
        "rho",
        "summand_range",
        "kind",
        "degree",
        "n_samples",
    )

    kind: Kind = "certified"
    degree = 2
    n_samples = 1
    kernel_is_fixed = True

    def __init__(
        self,
        mean: float,
        sigma_cond: float,
        sigma_full: float,
        *,
        m_cond: float | None = None,
        m_full: float | None = None,
        spectrum: Spectrum | None = None,
        summand_range: float | None = None,
        estimated: bool = False,
    ) -> None:
        self.kind = "estimated" if validate_bool("estimated", estimated) else "certified"
        sigma_cond = validate_real("sigma_cond", sigma_cond, 0, closed=True)
        min_sigma_full = math.sqrt(2) * sigma_cond * (1 - 1e-12)
        sigma_full = validate_real("sigma_full", sigma_full, min_sigma_full, closed=True)
        scale = sigma_full or 1.0
        sigma_deg = math.sqrt(max((sigma_full / scale) ** 2 - 2 * (sigma_cond / scale) ** 2, 0))
        mean = validate_real("mean", mean)
        self.moments = ScaledMoments(
            scale, mean / scale, sigma_cond / scale, sigma_deg, m_cond, m_full, spectrum
        )
        if abs(self.moments.mean) > _MAX_SCALED_MEAN:  # mean / scale may have overflowed
            self.moments.mean = math.copysign(_MAX_SCALED_MEAN, mean)
            self.moments.offset = mean - scale * self.moments.mean
        if spectrum is not None:
            validate_instance("spectrum", spectrum, Spectrum)
            norms = (
                math.hypot(*spectrum.eigenvalues * np.sqrt(spectrum.multiplicities)),
                math.hypot(*spectrum.projections),
            )
            tolerance = max(1e-6, 4 * math.sqrt(math.ulp(scale) / scale))  # a subnormal scale has few digits
            if norms[0] > scale * (sigma_deg + tolerance) or norms[1] > sigma_cond + scale * tolerance:
                raise ValueError(
                    "spectrum must have eigenvalues and projections of norms at most sigma_deg = "
                    f"{scale * sigma_deg:g} and sigma_cond = {sigma_cond:g}, got {norms[0]:g} and {norms[1]:g}"
                )
        for name, moment, sigma in [("m_cond", m_cond, sigma_cond), ("m_full", m_full, sigma_full)]:
            if moment is not None:
                validate_real(name, moment, sigma, closed=True)
        self.summand_range = (
            None if summand_range is None else validate_real("summand_range", summand_range, 0)
        )

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name):.6g}" for name in ("mean", "sigma_cond", "sigma_full", "rho"))
        return f"Population({', '.join(fields)}, kind={self.kind!r})"

    @property
    def mean(self) -> float:
        """D = E u."""
        return self.moments.offset + self.moments.scale * self.moments.mean

    @property
    def sigma_cond(self) -> float:
        """The standard deviation of g(Z) = E[u | Z] - D."""
        return self.moments.scale * self.moments.sigma_cond

    @property
    def sigma_deg(self) -> float:
        """The standard deviation of the degenerate part, h = u - D - g(Z) - g(Z')."""
        return self.moments.scale * self.moments.sigma_deg

    @property
    def sigma_full(self) -> float:
        """The standard deviation of u."""
        return self.moments.scale * self.moments.sigma_full

    @property
    def rho(self) -> float:
        """sigma_full / sigma_cond. The classical Gaussian limit holds only while rho^2 is well under n."""
        return self.moments.sigma_full / self.moments.sigma_cond if self.moments.sigma_cond else math.inf

    @property
    def spectrum(self) -> Spectrum:
        """The leading eigenvalues of h, and the projections of g on their eigenspaces."""
        return self.moments.normalized_spectrum.scaled(self.sigma_deg, self.sigma_cond)

    def m_cond(self, v: float = 3) -> float:
        """Return the L_v norm of g.

        Parameters
        ----------
        v : float
            From 2 to 8. A population constructed from moments supports only v = 3.
        """
        v = validate_real("v", v, 2, 8, closed=True)
        return self.sigma_cond * self.moments.compute_conditional_ratio(v) if self.moments.sigma_cond else 0.0

    def m_full(self, v: float = 3) -> float:
        """Return the L_v norm of u - D.

        Parameters
        ----------
        v : float
            From 2 to 8. A population constructed from moments supports only v = 3.
        """
        return self.sigma_full * self.moments.compute_full_ratio(validate_real("v", v, 2, 8, closed=True))

    def standard_deviation(self, n: Sizes) -> float:
        """Return the exact standard deviation of D_n.

        Parameters
        ----------
        n : int or pair of int
        """
        return self.moments.scale * math.sqrt(sum(self.moments.compute_variances(validate_sizes(self, n))))

    def regime(self, n: Sizes) -> Regime:
        """Classify D_n by V_quad / Var D_n: "gaussian" below 20%, and "degenerate" above 80%.

        Parameters
        ----------
        n : int or pair of int

        Returns
        -------
        {"gaussian", "intermediate", "degenerate"}
        """
        linear, quadratic = self.moments.compute_variances(validate_sizes(self, n))
        if quadratic < 0.2 * (linear + quadratic):
            return "gaussian"
        return "intermediate" if 0 < quadratic <= 0.8 * (linear + quadratic) else "degenerate"

    def limit(self, n: Sizes, kind: LimitKind = "general") -> GeneralizedChi2:
        """Return an approximation to the distribution of D_n.

        Parameters
        ----------
        n : int or pair of int
        kind : {"general", "gaussian", "degenerate", "gamma", "chi2"}
            "general" has the exact variance, and holds in every regime. "gaussian" is the classical limit,
            N(D, 4 sigma_cond^2 / n). "degenerate" drops the linear part instead. "gamma" and "chi2" match
            the variance 2 sigma_full^2 / (n (n - 1)) with a Gamma distribution, which needs D > 0, or one chi-square.

        Returns
        -------
        GeneralizedChi2
        """
        validate_choice("kind", kind, LIMIT_KINDS)
        if self.moments.scale == 0:
            raise ValueError("the values of this statistic underflow float64; use a wider bandwidth")
        return self._build_limit(validate_sizes(self, n), kind)

    def _build_limit(self, sizes: Sequence[int], kind: LimitKind) -> GeneralizedChi2:
        moments = self.moments
        return scale_distribution(moments.build_limit(sizes, kind), moments.scale, moments.offset)

    def berry_esseen(self, n: Sizes, *, v: float = 3) -> Bound:
        """Bound the Kolmogorov distance to the "gaussian" limit. See `bounds.berry_esseen`.

        Parameters
        ----------
        n : int or pair of int
        v : float
            The moment order: 3, or a number in (2, 3).

        Returns
        -------
        Bound
        """
        v, sizes = validate_moment_order(v), validate_sizes(self, n)
        if v < 3 and (len(sizes) > 1 or self.degree > 2):
            raise ValueError(f"v must be 3 unless the statistic has one sample and degree 2, got {v}")
        linear, quadratic = self.moments.compute_variances(sizes)
        terms = {}
        if linear > 0 and v < 3:
            remainder = (1 + math.sqrt(2)) * self.rho / math.sqrt(2 * (sizes[0] - 1))
            terms["low moments"] = 6.1 * self.moments.compute_lyapunov_ratio(sizes, v) + remainder
        elif linear > 0:
            beta, ratio = self.moments.compute_lyapunov_ratio(sizes, 3), quadratic / linear
            constant = _ONE_SAMPLE_CONSTANT if len(sizes) == 1 else _TWO_SAMPLE_CONSTANT
            terms["smoothing"] = constant * beta + 1.5 * (ratio / math.pi) ** (1 / 3)
            if self.degree == 2:
                terms["Chen-Shao"] = (constant + 2) * beta + (1 + math.sqrt(2)) * math.sqrt(ratio)
        kind = self.kind if v == 3 else "estimated"
        limit = self._build_limit(sizes, "gaussian")
        return build_probability_bound(terms, kind, "Kolmogorov distance to the Gaussian limit", limit)

    def power(self, n: Sizes, *, alpha: float | None = None, threshold: float | None = None) -> float:
        """Return P(D_n > threshold) under the "general" limit. A model corrects it for the skewness of the summand.

        Parameters
        ----------
        n : int or pair of int
        alpha : float, optional
            The level of a test against the null distribution, by default 0.05.
        threshold : float, optional
            A fixed threshold, as an alternative to `alpha`.

        Returns
        -------
        float
            From pilot data, it inherits the uncertainty of the estimated effect; see `power_interval`.
        """
        sizes = validate_sizes(self, n)
        if threshold is not None and alpha is not None:
            raise ValueError(f"pass alpha or threshold, not both; got {alpha} and {threshold}")
        if threshold is not None:
            threshold = validate_real("threshold", threshold) - self.moments.offset
            return self.moments.compute_tail_probability(sizes, threshold / (self.moments.scale or 5e-324))
        alpha = validate_real("alpha", 0.05 if alpha is None else alpha, 0, 1)
        null, null_scale = self.moments.null_moments
        if self.kind == "estimated" and self.moments.mean <= 0:  # a negative estimate is sampling error
            return alpha
        threshold = null_scale * null.compute_critical_value(sizes, alpha)
        return self.moments.compute_tail_probability(sizes, threshold)

    def power_interval(self, n: Sizes, *, alpha: float = 0.05) -> tuple[float, float]:
        """Return the minimum and maximum `power` over the 95% interval of an effect estimated from pilot data.

        Parameters
        ----------
        n : int or pair of int
        alpha : float

        Returns
        -------
        low, high : float
            Both are the power itself if the population did not come from pilot data.
        """
        alpha = validate_real("alpha", alpha, 0, 1)
        powers = [population.power(n, alpha=alpha) for population in self._get_interval_populations()]
        return min(powers), max(powers)

    def sample_size(self, *, power: float = 0.8, alpha: float = 0.05) -> SampleSize:
        """Return the minimum number of rows in each sample at which a test of level `alpha` reaches `power`.

        Parameters
        ----------
        power, alpha : float

        Returns
        -------
        SampleSize
        """
        alpha = validate_real("alpha", alpha, 0, 1)
        power = validate_real("power", power, alpha, 1)
        sizes = [population._find_min_size(power, alpha) for population in self._get_interval_populations()]
        return SampleSize(sizes[0], min(sizes), max(sizes))

    def _find_min_size(self, power: float, alpha: float) -> float:
        if self.moments.mean <= 0:
            return math.inf
        too_small, sufficient = self.degree - 1, 2 * self.degree
        while self.power(sufficient, alpha=alpha) < power:
            if sufficient > _MAX_SAMPLE_SIZE / 4:
                return math.inf
            too_small, sufficient = sufficient, 4 * sufficient
        candidates = range(too_small + 1, sufficient)
        return too_small + 1 + bisect.bisect_left(candidates, power, key=lambda n: self.power(n, alpha=alpha))

    def _get_interval_populations(self) -> list[Population]:
        return [self, *(replace_fields(self, moments=end) for end in self.moments.get_endpoint_moments())]


def validate_sizes(population: Population, n: Any) -> tuple[int, ...]:
    """Return the row count of each sample of `population`."""
    if isinstance(n, SampleSize):
        n = operator.index(n)
    sizes: Any = tuple(n) if isinstance(n, Sequence) or np.ndim(n) else (n,) * population.n_samples
    if len(sizes) != population.n_samples:
        raise ValueError(f"n must be one size or a sequence of length {population.n_samples}, got {n!r}")
    return tuple(validate_integer("n", size, population.degree, _MAX_SAMPLE_SIZE) for size in sizes)


def validate_moment_order(v: float) -> float:
    return 3.0 if v == 3 else validate_real("v, unless it is 3,", v, 2, 3)
