"""The default radius: Chernoff's method on a bound on the moment generating function of a truncated variable.

Let Z = W - EW. By Markov's inequality, some |Z| exceeds y_J with probability at most eta d. Since x^2 / (e^(x^a) - 1)
decreases once x^a >= 2/a, E[Z^2; |Z| > y_j] <= T_j. With g(z) = e^z - 1 - z, g(z) / z^2 increases, so Y = min(Z, y_J)
has E e^(lY) <= 1 + sum (T_(j-1) - T_j) g(l y_j) / y_j^2. A U-statistic is an average of means of disjoint summands,
so by convexity the same holds for it, provided that the truncation covers every summand.
"""

import math

import numpy as np

from ustatx._utils.indexing import Array

# Relative to the squared norm. Rounding a variance up keeps a bound valid, and underflow does not.
MIN_RELATIVE_VARIANCE = 1e-200
_LEVEL_COUNT = 1000
_RATES = np.geomspace(1e-6, 500, 400)
_COARSE_STRIDE = 20


def compute_radius(
    alpha: float,
    norm: float,
    variance: float | None,
    mean: float | None,
    independent_count: int,
    summand_count: float,
    log_failure: float,
) -> float:
    """Bound the distance of an average from its expectation, with failure probability exp(log_failure).

    The average has `summand_count` terms, which split into groups of `independent_count` independent terms.
    """
    max_variance = 2 * (2 / (math.e * alpha)) ** (2 / alpha)
    if norm == math.inf:
        raise OverflowError
    if variance == 0:
        return 0.0
    variance = math.inf if variance is None else max(variance / norm / norm, MIN_RELATIVE_VARIANCE)
    variance = min(variance, max_variance)
    mean = math.sqrt(max_variance) if mean is None else min(mean / norm, math.sqrt(max_variance))
    candidates = [math.exp(min((math.log(variance / independent_count) - log_failure) / 2, 700))]  # Chebyshev
    for truncation_fraction in (0.5, 0.1, 0.001):
        max_level = np.logaddexp(0, math.log(summand_count / truncation_fraction) - log_failure)
        levels = max_level * np.arange(1, _LEVEL_COUNT + 1) / _LEVEL_COUNT
        thresholds = levels ** (1 / alpha) + mean
        tail_bounds = np.exp(2 * np.log(thresholds) - levels) / -np.expm1(-levels)
        tail_variances = np.where(levels < 2 / alpha, variance, np.minimum(variance, tail_bounds))
        masses = -np.diff(tail_variances[:-1], prepend=variance, append=0) / thresholds**2
        log_level = (math.log(2 / (1 - truncation_fraction)) - log_failure) / independent_count
        # Every rate gives a valid bound, and the bound is unimodal, so a coarse search brackets the minimum.
        coarse_bounds = _evaluate_bounds(_RATES[::_COARSE_STRIDE], thresholds, masses, log_level)
        index = _COARSE_STRIDE * int(coarse_bounds.argmin())
        rates = _RATES[max(index - _COARSE_STRIDE, 0) : index + _COARSE_STRIDE]
        candidates.append(_evaluate_bounds(rates, thresholds, masses, log_level).min())
    return norm * float(min(candidates))


def _evaluate_bounds(rates: Array, thresholds: Array, masses: Array, log_level: float) -> Array:
    z = np.outer(rates, thresholds[masses != 0] / thresholds[-1])
    remainders = np.where(z < 1e-4, z * z * (1 + z) / 2, np.expm1(z) - z)
    return (np.log1p((remainders * masses[masses != 0]).sum(1)) + log_level) * thresholds[-1] / rates
