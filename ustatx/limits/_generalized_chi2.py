"""The generalized chi-square distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.records import cached_property
from ustatx._utils.results import Result
from ustatx._utils.validation import (
    guard_float64_range,
    validate_array_size,
    validate_finite_array,
    validate_instance,
    validate_integer,
    validate_real,
    validate_real_array,
)
from ustatx.limits._inversion import compute_log_values

_MAX_DF = 1e30  # above this, the standard deviation is below the rounding error of the mean
_MAX_MOMENT_ORDER = 100
_MIN_RELATIVE_SIGMA = 1e-303  # a smaller sigma is treated as 0, because the inversion needs 1 / sigma


class _StandardForm(NamedTuple):
    """A distribution minus `loc` and divided by `scale`, with its nonzero weights sorted for fast inversion."""

    weights: Array
    df: Array
    noncentrality: Array
    sigma: float
    scale: float

    def compute_cumulant(self, k: int) -> float:
        terms = float(np.add.reduce(self.weights**k * (self.df + k * self.noncentrality)))
        return 2 ** (k - 1) * math.factorial(k - 1) * terms + (self.sigma**2 if k == 2 else 0)


class GeneralizedChi2(Result):
    """The distribution of Q = loc + sum_k weights[k] chi2(df[k], noncentrality[k]) + sigma Z, with independent terms.

    It has the methods of a frozen SciPy distribution. Both tails keep their relative accuracy however small
    they are.

    Parameters
    ----------
    weights : array_like
        They may have either sign. If there are none, the distribution is normal.
    df : array_like
        Positive degrees of freedom, which need not be integers.
    noncentrality : array_like
    sigma : float
        The standard deviation of the normal term.
    loc : float

    Examples
    --------
    >>> from ustatx.limits import GeneralizedChi2
    >>> print(f"{GeneralizedChi2([2, 1], df=2).sf(400):.6e}")
    7.440152e-44
    """

    _exported_attributes = ("weights", "df", "noncentrality", "sigma", "loc")

    def __init__(
        self,
        weights: ArrayLike,
        df: ArrayLike = 1,
        noncentrality: ArrayLike = 0,
        sigma: float = 0,
        loc: float = 0,
    ) -> None:
        self.sigma, self.loc = validate_real("sigma", sigma, 0, closed=True), validate_real("loc", loc)
        self.weights = np.array(validate_finite_array("weights", weights), copy=None, ndmin=1)
        if self.weights.ndim != 1:
            raise ValueError(f"weights must be a finite vector, got {weights!r:.80}")
        self.df = self._validate_per_weight("df", df, 1 / _MAX_DF)
        self.noncentrality = self._validate_per_weight("noncentrality", noncentrality, 0)
        for array in self.weights, self.df, self.noncentrality:
            array.setflags(write=False)

    def _validate_per_weight(self, name: str, values: ArrayLike, minimum: float) -> Array:
        if type(values) in (int, float) and minimum <= values <= _MAX_DF:  # type: ignore[operator]
            return np.full(len(self.weights), values, np.float64)
        array = validate_real_array(name, values)
        if array.shape not in ((), self.weights.shape) or ((array < minimum) | (array > _MAX_DF)).any():
            limits = f"[{minimum:g}, {_MAX_DF:g}]"
            raise ValueError(f"{name} must be in {limits}, as a scalar or one per weight, got {values!r:.80}")
        return array if array.ndim else np.full(len(self.weights), array)

    @cached_property
    def _standard(self) -> _StandardForm:
        scale = float(abs(self.weights).max(initial=self.sigma)) or 1.0
        weights = self.weights / scale
        order = np.lexsort((weights > 0, self.df))
        order = order[weights[order] != 0]
        sigma = self.sigma / scale if self.sigma / scale >= _MIN_RELATIVE_SIGMA else 0.0
        return _StandardForm(weights[order], self.df[order], self.noncentrality[order], sigma, scale)

    @cached_property
    def _mean(self) -> float:
        return self._standard.compute_cumulant(1)

    @cached_property
    def _variance(self) -> float:
        return self._standard.compute_cumulant(2)

    def __repr__(self) -> str:
        return f"<GeneralizedChi2: {len(self.weights)} weights, mean {self.mean():.6g}, std {self.std():.6g}>"

    def logsf(self, x: ArrayLike) -> Any:
        """Return log P(Q > x)."""
        return self._compute_logs(self._standardize(x), "upper")[()]

    def logcdf(self, x: ArrayLike) -> Any:
        """Return log P(Q <= x)."""
        return self._compute_logs(self._standardize(x), "lower")[()]

    def sf(self, x: ArrayLike) -> Any:
        """Return P(Q > x)."""
        return np.exp(self.logsf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """Return P(Q <= x)."""
        return np.exp(self.logcdf(x))

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the log of the density at `x`."""
        z = self._standardize(x)
        at_origin = (z == 0) & (self._standard.sigma == 0)
        origin_value = self._compute_log_density_at_origin() if at_origin.any() else None
        if origin_value is None:
            return self._compute_logs(z, "density")[()] - math.log(self._standard.scale)
        logs = self._compute_logs(np.where(at_origin, np.nan, z), "density")
        return np.where(at_origin, origin_value, logs)[()] - math.log(self._standard.scale)

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density at `x`."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    def ppf(self, q: ArrayLike) -> Any:
        """Return the inverse of `cdf` at `q`."""
        return self._compute_quantiles(q, upper=False)

    def isf(self, q: ArrayLike) -> Any:
        """Return the inverse of `sf` at `q`."""
        return self._compute_quantiles(q, upper=True)

    @guard_float64_range("a random variate")
    def rvs(self, size: Any = None, random_state: Any = None, *, rng: Any = None) -> Any:
        """Draw random variates. `rng` and `random_state` both specify the seed or generator."""
        shape = () if size is None else size if np.iterable(size) and not isinstance(size, str) else [size]
        validate_array_size("the random variates", *(validate_integer("size", length, 0) for length in shape))
        rng = np.random.default_rng(random_state if rng is None else rng)
        weights, df, noncentrality, sigma, scale = self._standard
        draws = np.array(sigma * rng.standard_normal(size))
        for chunk in iterate_chunks(draws.size, len(weights) + 1):
            chunk_shape = (chunk.stop - chunk.start, len(weights))
            draws.reshape(-1)[chunk] += rng.noncentral_chisquare(df, noncentrality, chunk_shape) @ weights
        return self.loc + scale * draws[()]

    def mean(self) -> float:
        """Return E Q."""
        return self.loc + self._standard.scale * self._mean

    def var(self) -> float:
        """Return the variance."""
        return self.std() * self.std()

    def std(self) -> float:
        """Return the standard deviation."""
        return self._standard.scale * math.sqrt(self._variance)

    def median(self) -> float:
        """Return the median."""
        return self.ppf(0.5)

    def stats(self, moments: str = "mv") -> Any:
        """Return the mean, variance, skewness or excess kurtosis, selected by the letters of "mvsk"."""
        validate_instance("moments", moments, str)
        if not moments or set(moments) - set("mvsk"):
            raise ValueError(f"moments must be one or more of the letters 'mvsk', got {moments!r:.40}")
        variance, compute_cumulant = self._variance or math.nan, self._standard.compute_cumulant
        functions = {
            "m": self.mean,
            "v": self.var,
            "s": lambda: compute_cumulant(3) / variance**1.5,
            "k": lambda: compute_cumulant(4) / variance**2,
        }
        values = tuple([compute() for letter, compute in functions.items() if letter in moments])
        return values[0] if len(values) == 1 else values

    @guard_float64_range("the moment")
    def moment(self, order: int) -> float:
        """Return E Q^order."""
        order = validate_integer("order", order, 0, _MAX_MOMENT_ORDER)
        scale, compute_cumulant = self._standard.scale, self._standard.compute_cumulant
        cumulants = [self.mean(), *(scale**k * compute_cumulant(k) for k in range(2, order + 1))]
        moments = [1.0]
        for n in range(order):
            moments.append(sum(math.comb(n, k) * cumulants[k] * moments[n - k] for k in range(n + 1)))
        if not math.isfinite(moments[order]):
            raise OverflowError
        return moments[order]

    def expect(self, func: Callable[[float], float] = float) -> float:
        """Compute E func(Q) by quadrature over the quantiles."""
        from scipy.integrate import quad

        return quad(lambda q: func(self.ppf(q)) + func(self.isf(q)), 0, 0.5, epsrel=1e-7, limit=200)[0]

    def entropy(self) -> float:
        """Compute the differential entropy by quadrature."""
        return -self.expect(self.logpdf)

    def interval(self, confidence: ArrayLike) -> tuple[Any, Any]:
        """Return the equal-tailed interval that has probability `confidence`."""
        tail = (1 - np.asarray(confidence)) / 2
        return self.ppf(tail), self.isf(tail)

    def support(self) -> tuple[float, float]:
        """Return the endpoints of the support."""
        weights, sigma = self._standard.weights, self._standard.sigma
        low = -math.inf if sigma or (weights < 0).any() else self.loc
        return low, math.inf if sigma or (weights > 0).any() else self.loc

    def _standardize(self, x: ArrayLike) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray((np.asarray(x, dtype=np.float64) - self.loc) / self._standard.scale)

    def _compute_logs(self, z: Array, quantity: str) -> Array:
        """Return the log of `quantity` at `z`: the "density", or the "upper" or "lower" tail probability."""
        logs, standard = np.array(z, order="C"), self._standard
        for chunk in iterate_chunks(logs.size, 8 * (len(standard.weights) + 50)):  # allows Ctrl-C
            if not compute_log_values(*standard[:4], self._mean, logs.reshape(-1)[chunk], quantity):
                raise ArithmeticError(f"the inversion of {self!r} did not converge")
        return logs

    def _compute_log_density_at_origin(self) -> float | None:
        """Handle sigma = 0, where the contour integral may diverge. Return None if it converges."""
        weights, df, noncentrality, *_ = self._standard
        total_df, is_one_sided = df.sum(), self.loc in self.support()
        if total_df > 2:
            return -math.inf if is_one_sided else None
        if total_df < 2 or not is_one_sided:
            return math.inf
        return float(-(df * np.log(2 * abs(weights)) + noncentrality).sum() / 2)

    def _compute_quantiles(self, q: ArrayLike, upper: bool) -> Any:
        levels = np.asarray(q, dtype=np.float64)
        quantiles = [self._compute_quantile(level, upper) for level in levels.ravel().tolist()]
        return np.reshape(quantiles, levels.shape)[()]

    def _compute_quantile(self, level: float, upper: bool) -> float:
        from scipy.optimize import brentq

        if not 0 <= level <= 1:
            return math.nan
        if level > 0.5:
            level, upper = 1 - level, not upper
        low, high = self.support()
        if level == 0 or low == high:
            return high if upper else low

        def map_to_point(t: float) -> float:
            """An increasing map, which near a finite endpoint of the support preserves relative precision."""
            if self.loc in (low, high):
                return self._mean * math.exp(math.copysign(1, self._mean) * t)
            return self._mean + math.sqrt(self._variance) * math.sinh(t)

        def compute_residual(t: float) -> float:
            log_tail = float(self._compute_logs(np.array(map_to_point(t)), "upper" if upper else "lower"))
            return (math.log(level) - max(log_tail, -1e4)) * (1 if upper else -1)

        inner, outer = 0.0, -math.copysign(1, compute_residual(0))
        while compute_residual(outer) * outer < 0:
            if abs(outer) == 680:  # the quantile underflows
                return self.loc
            inner, outer = outer, math.copysign(min(2 * abs(outer), 680), outer)
        root = brentq(compute_residual, inner, outer, xtol=1e-15, rtol=1e-15)
        return self.loc + self._standard.scale * map_to_point(root)
