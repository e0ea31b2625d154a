"""Sub-Weibull and generalized Bernstein-Orlicz norms, and the tail order."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy import integrate, optimize, special

from ustatx._inputs.dense import read_matrix, read_vector
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.validation import guard_float64_range, validate_choice, validate_integer, validate_real
from ustatx.limits._bound import Bound
from ustatx.tails._arguments import ArgumentReader, Scalar, check_representable, validate_count

Family = Literal["normal", "laplace", "exponential", "weibull", "bounded"]
_TAIL_GRID = np.geomspace(300, 1e100, 3000)


def psi_norm(x: Any, alpha: Scalar) -> Bound:
    """Compute the empirical norm, the smallest K with mean exp((|x| / K)^alpha) <= 2, maximized over the columns.

    It is usually below the true norm, because a sample lacks the far tail.

    Parameters
    ----------
    x : array_like of shape (n,) or (n, p)
    alpha : float or Bound
        The tail order, at least 0.05.

    Returns
    -------
    Bound

    Examples
    --------
    >>> from ustatx import tails
    >>> round(tails.psi_norm([1, 2, 3], alpha=1).value, 6)
    3.042071
    """
    order, magnitudes = ArgumentReader().read_order("alpha", alpha), abs(read_matrix("x", x))
    norm, column = 0.0, int(magnitudes.argmax()) % magnitudes.shape[1]
    # Only the few columns whose mean exceeds 2 at the current norm can increase it.
    while largest := magnitudes[:, column].max():
        norm = max(norm, largest * _solve_psi_norm(magnitudes[:, column] / largest, order))
        if magnitudes.shape[1] == 1:
            break
        chunks = iterate_chunks(len(magnitudes), magnitudes.shape[1], 1 << 16)
        sums = np.sum([_sum_exponentials(magnitudes[chunk], norm, order) for chunk in chunks], axis=0)
        means = sums / len(magnitudes)
        means[column] = 0
        if not len(remaining := np.flatnonzero(means > 2)):
            break
        magnitudes, column = magnitudes.take(remaining, 1), int(means[remaining].argmax())
    return Bound(float(norm), "estimated", f"sub-Weibull norm of order {order:g}")


@np.errstate(over="ignore")
def _sum_exponentials(magnitudes: Array, norm: float, order: float) -> Array:
    return np.exp((magnitudes / norm) ** order).sum(0)


def _solve_psi_norm(magnitudes: Array, order: float) -> float:
    """Solve by Newton's method from above, on a convex function. The maximum of `magnitudes` must be 1."""
    powers, rate, step = magnitudes**order, math.log(len(magnitudes) + 2), 1.0
    while step > 1e-14:
        weights = np.exp(rate * powers)
        total = float(weights.sum())
        step = math.log(total / len(magnitudes) / 2) * total / float((weights * powers).sum())
        rate -= step
    return rate ** (-1 / order)


def psi_norm_exact(family: Family, scale: float, alpha: float, *, shape: float | None = None) -> Bound:
    """Return the norm of a centred normal, Laplace, exponential or Weibull variable, or of any with |X| <= scale.

    Parameters
    ----------
    family : {"normal", "laplace", "exponential", "weibull", "bounded"}
    scale : float
        As in SciPy: for "normal", the standard deviation.
    alpha : float
        The tail order.
    shape : float, optional
        The Weibull shape parameter, by default `alpha`.

    Returns
    -------
    Bound
        Infinite if the tail is heavier than `alpha`.
    """
    order, family_order = _validate_orders(family, alpha, shape)
    if family == "bounded":
        norm = math.log(2) ** (-1 / order)
    elif order == family_order:
        norm = math.sqrt(8 / 3) if family == "normal" else 2 ** (1 / order)
    elif order < family_order:
        norm = _solve_orlicz_norm(family, family_order, lambda log_u: log_u / order)
    else:
        norm = math.inf
    return Bound(validate_real("scale", scale, 0) * norm, "certified", f"sub-Weibull norm of order {order:g}")


def gbo_norm(x: Any, alpha: Scalar, L: float) -> Bound:
    """Compute the empirical generalized Bernstein-Orlicz norm, for quantiles sqrt(t) + L t^(1/alpha) at level e^-t.

    Parameters
    ----------
    x : array_like of shape (n,)
    alpha : float or Bound
        The tail order.
    L : float
        The weight of the heavy part: 0, or from 1e-12 to 1e12.

    Returns
    -------
    Bound
    """
    order, magnitudes = ArgumentReader().read_order("alpha", alpha), abs(read_vector("x", x))
    weight = _validate_tail_weight(order, L)
    value = largest = float(magnitudes.max())
    if largest:
        log_magnitudes = np.log(magnitudes[magnitudes > 1e-150 * largest] / largest)
        value *= _solve_gbo_norm(log_magnitudes, len(magnitudes), order, weight)
    return Bound(value, "estimated", f"Bernstein-Orlicz norm of order {order:g}")


def gbo_norm_exact(
    family: Family, scale: float, alpha: float, L: float, *, shape: float | None = None
) -> Bound:
    """Return the generalized Bernstein-Orlicz norm of a distribution. See `gbo_norm`.

    Parameters
    ----------
    family, scale
        As for `psi_norm_exact`.
    alpha, L : float
        As for `gbo_norm`.
    shape : float, optional
        The Weibull shape parameter, by default `alpha`.

    Returns
    -------
    Bound
        Infinite if the tail is too heavy.
    """
    order, family_order = _validate_orders(family, alpha, shape)
    weight = _validate_tail_weight(order, L)

    def compute_log_threshold(log_u: Any) -> Any:
        return np.logaddexp(log_u / 2, math.log(weight) + log_u / order) if weight else log_u / 2

    norm = math.inf
    if family == "bounded":
        norm = math.exp(-compute_log_threshold(math.log(math.log(2))))
    elif (min(order, 2) if weight else 2) <= family_order:
        norm = _solve_orlicz_norm(family, family_order, compute_log_threshold)
    norm *= validate_real("scale", scale, 0)
    return Bound(norm, "certified", f"Bernstein-Orlicz norm of order {order:g}")


def tail_order(x: Any, k: int | None = None) -> Bound:
    """Estimate alpha from the slope of the largest magnitudes on a Weibull plot.

    It is biased towards heavy tails: Gaussian data gives about 1.55, not 2.

    Parameters
    ----------
    x : array_like of shape (n,)
    k : int, optional
        The number of largest magnitudes to use: at least 3, and by default a tenth of the rows.

    Returns
    -------
    Bound
    """
    magnitudes = np.sort(abs(read_vector("x", x)))[::-1]
    k = math.ceil(len(magnitudes) / 10) if k is None else k
    k = validate_integer("k, which is a tenth of the rows by default,", k, 3, len(magnitudes))
    if not 0 < magnitudes[k - 1] < magnitudes[0]:
        raise ValueError(f"the {k} largest magnitudes in x must be positive and not all equal; increase k")
    log_levels = np.log(np.log((len(magnitudes) + 1) / np.arange(1, k + 1)))
    slope = float(np.polyfit(log_levels, np.log(magnitudes[:k] / magnitudes[0]), 1)[0])
    return Bound(1 / slope, "estimated", "tail order")


@guard_float64_range("the norm of the product")
def product_norm(alpha: Scalar, K: Scalar, other_alpha: Scalar, other_K: Scalar) -> tuple[Bound, Bound]:
    """Return the tail order and norm of a product of two variables, under any dependence between them.

    Parameters
    ----------
    alpha, K : float or Bound
        The tail order and norm of the first variable.
    other_alpha, other_K : float or Bound
        The tail order and norm of the second variable.

    Returns
    -------
    alpha, K : Bound
    """
    reader = ArgumentReader()
    order = 1 / (1 / reader.read_order("alpha", alpha) + 1 / reader.read_order("other_alpha", other_alpha))
    norm = check_representable(reader.read_positive("K", K) * reader.read_positive("other_K", other_K))
    quantity = f"sub-Weibull norm of order {order:g}"
    return Bound(order, reader.kind, "tail order"), Bound(norm, reader.kind, quantity)


@guard_float64_range("the joint norm")
def joint_norm(p: int, alpha: Scalar, K: Scalar) -> Bound:
    """Bound the norm of w'X over unit vectors w with `p` nonzero entries.

    Parameters
    ----------
    p : int
    alpha, K : float or Bound
        The tail order and norm of each coordinate.

    Returns
    -------
    Bound
    """
    reader = ArgumentReader()
    factor = validate_count("p", p) ** (1 / min(reader.read_order("alpha", alpha), 1) - 0.5)
    norm = check_representable(factor * reader.read_positive("K", K))
    return Bound(norm, reader.kind, "joint sub-Weibull norm")


@guard_float64_range("the bound")
def moment_bound(r: float, alpha: Scalar, K: Scalar) -> Bound:
    """Return the bound (E |X|^r)^(1/r) <= K (2 (r / (e alpha))^(r / alpha))^(1/r).

    Parameters
    ----------
    r : float
        Positive.
    alpha, K : float or Bound
        The tail order and norm of X.

    Returns
    -------
    Bound
    """
    reader, power = ArgumentReader(), validate_real("r", r, 0)
    order = reader.read_order("alpha", alpha)
    value = reader.read_positive("K", K) * 2 ** (1 / power) * (power / (math.e * order)) ** (1 / order)
    return Bound(value, reader.kind, f"L{power:g} norm")


def _validate_tail_weight(order: float, L: float) -> float:
    """Outside these limits the threshold function is too flat or too large for root finding."""
    validate_real("alpha", order, 0, 1000, closed=True)
    weight = validate_real("L", L, 0, closed=True)
    return weight and validate_real("L, unless it is 0,", weight, 1e-12, 1e12, closed=True)


def _validate_orders(family: str, alpha: float, shape: float | None) -> tuple[float, float]:
    """Return the requested tail order, and that of `family`."""
    order = ArgumentReader().read_order("alpha", alpha)
    weibull_order = order if shape is None else shape
    family_orders = {"normal": 2, "laplace": 1, "exponential": 1, "weibull": weibull_order, "bounded": 1}
    validate_choice("family", family, family_orders)
    if shape is not None and family != "weibull":
        raise ValueError(f"shape requires family='weibull', got {family!r}")
    return order, ArgumentReader().read_order("shape", family_orders[family])


def _solve_orlicz_norm(family: str, family_order: float, log_threshold: Callable[[Any], Any]) -> float:
    """Return the smallest c with int e^u P(|X| > c t(u)) du <= 1 at scale 1. `log_threshold` maps log u to log t."""

    @np.errstate(over="ignore")
    def compute_log_integrand(u: Any, log_norm: float) -> Any:
        logs = log_norm + log_threshold(np.log(u))
        if family == "normal":
            return u + (math.log(2) + special.log_ndtr(-np.exp(logs)))
        return u - np.exp(family_order * logs)

    def compute_log_integral(log_norm: float) -> float:
        def integrand(u: Any) -> Any:
            return np.exp(np.minimum(compute_log_integrand(u, log_norm), 50))

        # For a small L the integrand increases again at large u, to a narrow peak or without bound.
        grid = _TAIL_GRID
        for _ in range(6):
            peak_index = int(np.argmax(compute_log_integrand(grid, log_norm)))
            grid = np.linspace(grid[max(peak_index - 1, 0)], grid[min(peak_index + 1, len(grid) - 1)], 41)
        peak_grid = grid[20] + np.sqrt(grid[20]) * np.linspace(-100, 100, 1001)
        tail_grid = np.union1d(_TAIL_GRID, np.maximum(peak_grid, _TAIL_GRID[0]))
        intervals = itertools.pairwise([0, 1e-3, 0.1, 1, 3, 10, 30, _TAIL_GRID[0]])
        head = sum(integrate.quad(integrand, a, b, epsrel=1e-11, full_output=1)[0] for a, b in intervals)
        return math.log(head + np.trapezoid(integrand(tail_grid), tail_grid) + 1e-300)

    # Add 2e-12 so that the result is above a root at a discontinuity.
    return math.exp(optimize.brentq(compute_log_integral, -60, 60, xtol=1e-12) + 2e-12)


def _solve_gbo_norm(log_magnitudes: Array, n: int, order: float, weight: float) -> float:
    """Compute the norm of `n` magnitudes whose maximum is 1. `log_magnitudes` omits the zeros."""
    previous_log_norm, logs = math.nan, log_magnitudes

    def compute_log_mean(log_norm: float) -> float:
        nonlocal previous_log_norm, logs
        target = log_magnitudes - log_norm
        upper_bound = np.minimum(2 * target, order * (target - math.log(weight))) if weight else 2 * target
        # Warm start: shift the previous solution by an upper bound on its change.
        change = previous_log_norm - log_norm
        start, previous_log_norm = upper_bound, log_norm
        if not math.isnan(change):
            start = np.minimum(upper_bound, logs + change * (max if change > 0 else min)(2, order))
        logs = _solve_log_levels(target, start, order, weight) if weight else upper_bound
        return math.log(np.expm1(np.exp(logs)).sum() / n)

    low, high = (-math.log(math.sqrt(u) + weight * u ** (1 / order)) for u in (math.log(n + 2), 0.69))
    return math.exp(optimize.brentq(compute_log_mean, low, high, xtol=1e-13))


def _solve_log_levels(target: Array, logs: Array, order: float, weight: float) -> Array:
    """Solve sqrt(u) + weight u^(1/order) = exp(target) for log u, by Newton's method from the upper bound `logs`."""
    steps = np.ones(1)
    while steps.max() > 1e-8:  # it converges quadratically
        root, power = np.exp(logs / 2 - target), np.exp(logs / order + (math.log(weight) - target))
        total = root + power
        steps = np.log(total) * total / (root / 2 + power / order)
        logs = logs - steps
    return logs
