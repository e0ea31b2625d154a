"""Exact moments of KSD and paired MMD under the RBF kernel, for N(mu, I) against N(0, I).

g is the squared bandwidth, and m = |mu|^2. In float64 the formulas cancel at large bandwidths and underflow at
small ones, so they are evaluated in decimal arithmetic, whose exponent range is far larger.
"""

import decimal
import functools
import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.validation import validate_real

_CONTEXT = decimal.Context(prec=80, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_MAX_LENGTH = 1e30  # of a bandwidth or shift, in standard deviations; the precision grows with its logarithm
_GRID_STEP, _GRID_RADIUS = 0.3, 9.0  # of the quadrature, in standard deviations


class ClosedFormMoments(NamedTuple):
    log_mean: float  # the logarithms are natural, and -inf for 0
    log_sigma_cond: float
    log_sigma_full: float
    sigma_full: float
    # The mean, sigma_cond and sigma_deg divided by sigma_full, at full precision however large the logarithms are.
    relative_moments: tuple[float, float, float]


def compute_rbf_moments(statistic: str, d: int, bandwidth: float, shift: float) -> ClosedFormMoments:
    validate_real("a model's bandwidth", bandwidth, 1 / _MAX_LENGTH, _MAX_LENGTH, closed=True)
    validate_real("the norm of a nonzero shift", shift or 1, 1 / _MAX_LENGTH, _MAX_LENGTH, closed=True)
    lost_digits = 4 * (abs(math.log10(bandwidth)) + abs(math.log10(shift or 1)))
    with decimal.localcontext(_CONTEXT, prec=_CONTEXT.prec + 2 * int(lost_digits)):
        g, m, half_d = Decimal(bandwidth) ** 2, Decimal(shift) ** 2, Decimal(d) / 2
        a, b, c = (g / (g + 2)) ** half_d, (g**2 / ((g + 1) * (g + 3))) ** half_d, (g / (g + 4)) ** half_d
        if statistic == "ksd":
            mean = a * m
            conditional = b * (m * (g + 2) ** 2 / ((g + 1) * (g + 3)) + m**2) - mean**2
            full = (m + d * (g + 2) / (g * (g + 4))) ** 2 + 2 * m
            full += half_d * (1 + (g + 2) ** 4 / (g * (g + 4)) ** 2)
            full = c * full - mean**2
        else:
            q, w = (-m / (2 * (g + 2))).exp(), (-m * (g + 2) / (2 * (g + 1) * (g + 3))).exp()
            mean = 2 * a * (1 - q)
            conditional = 2 * b * (1 + (-m / (g + 3)).exp() - 2 * w) - mean**2 / 2
            full = 2 * c * (1 + (-m / (g + 4)).exp()) + 2 * a**2 * (1 + q**2) - 8 * b * w - mean**2
        sigma_cond, sigma_deg, sigma_full = conditional.sqrt(), (full - 2 * conditional).sqrt(), full.sqrt()
        logs = float(mean.ln(_CONTEXT)), float(sigma_cond.ln(_CONTEXT)), float(full.ln(_CONTEXT) / 2)
        ratios = float(mean / sigma_full), float(sigma_cond / sigma_full), float(sigma_deg / sigma_full)
        return ClosedFormMoments(*logs, float(sigma_full), ratios)


@functools.lru_cache(16)  # the two-dimensional quadrature takes seconds, and every bound calls it
def compute_rbf_conditional_ratio(
    statistic: str, d: int, bandwidth: float, shift: float, moments: ClosedFormMoments, v: float
) -> float:
    """Compute M_cond(v) / sigma_cond by the trapezoid rule.

    With z = x - mu, g depends only on z's coordinate along mu and on the squared norm of the orthogonal
    part. For MMD it is the sum of two independent, identically distributed terms, one from each sample.
    """
    g = bandwidth**2
    coordinates, log_kernel, log_weights = _build_quadrature_nodes(d, g, shift, v)
    log_weights = log_weights / v  # moving the weights inside the power avoids intermediate overflow
    if statistic == "ksd":
        factor, mean_fraction = shift * (shift + coordinates * (g + 2) / (g + 1)), 1.0
    else:
        exponent = -shift * (2 * coordinates + shift) / (2 * (g + 1))
        log_kernel = log_kernel + np.maximum(exponent, 0)
        factor, mean_fraction = np.sign(exponent) * np.expm1(-abs(exponent)), 0.5
    log_terms = log_kernel + log_weights - moments.log_sigma_cond
    offset = max(log_terms.max(), 0.0)
    if offset > 600:
        return math.inf
    weights = np.exp(log_weights)
    mean = mean_fraction * math.exp(moments.log_mean - moments.log_sigma_cond - offset)
    values = factor * np.exp(log_terms - offset) - mean * weights
    max_magnitude = abs(values).max()
    values /= max_magnitude
    if statistic == "ksd":
        total = (abs(values) ** v).sum()
    else:
        is_significant = np.maximum(abs(values), weights / weights.max()) ** v > 1e-12
        values, weights = values[is_significant], weights[is_significant]
        total = 0
        for chunk in iterate_chunks(len(values), len(values)):
            total += (abs(np.outer(values[chunk], weights) + np.outer(weights[chunk], values)) ** v).sum()
    return float(math.exp(offset) * max_magnitude * total ** (1 / v))


def _build_quadrature_nodes(d: int, g: float, shift: float, v: float) -> tuple[Array, Array, Array]:
    """Return each node's coordinate along mu, log kernel mean embedding and log probability.

    The grid covers the distribution of z, both untilted and tilted by the v-th power of the kernel.
    """
    tilt = 1 + v / (g + 1)
    coordinates = _build_grid([0, -shift * (1 - 1 / tilt)], _GRID_RADIUS, _GRID_STEP / math.sqrt(tilt))
    log_weights, squared_norms = -(coordinates**2) / 2, coordinates**2
    if d > 1:
        half_df = (d - 1) / 2  # the squared norm of the orthogonal part is 2 half_df exp(t)
        std = 1 / math.sqrt(max(half_df, 1))
        t = _build_grid([0, -math.log(tilt)], _GRID_RADIUS * std, _GRID_STEP * std, 30 / half_df)
        log_weights = (log_weights[:, None] + half_df * (t - np.expm1(t))).ravel()
        squared_norms = (squared_norms[:, None] + 2 * half_df * np.exp(t)).ravel()
        coordinates = coordinates.repeat(len(t))
    log_weights -= np.log(np.exp(log_weights).sum())
    return coordinates, -d / 2 * math.log1p(1 / g) - squared_norms / (2 * (g + 1)), log_weights


def _build_grid(centres: list[float], radius: float, step: float, lower_margin: float = 0) -> Array:
    intervals = [(centre - (radius + lower_margin), centre + radius) for centre in centres]
    return step * np.unique(np.concatenate([np.arange(a // step, b // step + 1) for a, b in intervals]))
