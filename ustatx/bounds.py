"""Finite-sample bounds on a U-statistic D_n, from its `Population`.

All of them need independent rows and a kernel fixed beforehand. `n` is the number of rows, or for two samples
a pair of them. The `kind` of each result identifies the guarantee that it gives.
"""

import dataclasses
import math
from collections.abc import Mapping

from ustatx._utils.validation import validate_real
from ustatx.limits._bound import Bound, Kind, build_probability_bound
from ustatx.limits._population import Population, Sizes, validate_moment_order, validate_sizes

__all__ = [
    "Bound",
    "anti_concentration_rate",
    "berry_esseen",
    "chebyshev",
    "concentration",
    "concentration_rate",
    "degenerate_rate",
    "general_rate",
    "hoeffding",
    "moment_ratios",
]


def _validate_population(population: Population) -> None:
    if not isinstance(population, Population):
        raise TypeError(
            f"population must be a Population, such as an estimate's .population, got {type(population).__name__}"
        )


def berry_esseen(population: Population, n: Sizes, *, v: float = 3) -> Bound:
    """Bound the Kolmogorov distance from the distribution of D_n to the classical limit, N(D, V_lin).

    With beta = sum E|l_i|^3 / V_lin^(3/2) and c = 0.4748 (0.56 for two samples), it is the minimum of 1,
    c beta + 1.5 (V_quad / (pi V_lin))^(1/3) and, at degree two, (c + 2) beta + (1 + sqrt 2) sqrt(V_quad / V_lin).

    `v` in (2, 3) selects a bound that requires only moments of order `v`. It applies to one sample at degree two, and
    is never "certified", because its constant 6.1 has not been checked against its proof.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    v : float
        The moment order: 3, or a number in (2, 3).

    Returns
    -------
    Bound
        Its `law` is the classical limit.
    """
    _validate_population(population)
    return population.berry_esseen(n, v=v)


def chebyshev(population: Population, n: Sizes, epsilon: float) -> Bound:
    """Return the bound P(|D_n - D| > epsilon) <= Var D_n / epsilon^2.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    epsilon : float
        The distance from D, in the statistic's units.

    Returns
    -------
    Bound
    """
    _validate_population(population)
    ratio = population.standard_deviation(n) / validate_real("epsilon", epsilon, 0)
    terms = {"Chebyshev": ratio * ratio}
    return build_probability_bound(terms, population.kind, f"P(|D_n - D| > {epsilon:g})")


def hoeffding(population: Population, n: Sizes, epsilon: float) -> Bound:
    """Return the bound P(|D_n - D| > epsilon) <= 2 exp(-2 k epsilon^2 / L^2), for a summand range of length L.

    k is the number of disjoint summands. The bound uses no moments, so it is "certified" for an estimated
    population too, unless the kernel was fitted to the same data.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    epsilon : float
        The distance from D, in the statistic's units.

    Returns
    -------
    Bound
    """
    _validate_population(population)
    if population.summand_range is None:
        raise ValueError("population must have a bounded summand for Hoeffding's bound; use tails.deviation")
    ratio = validate_real("epsilon", epsilon, 0) / population.summand_range
    value = 2 * math.exp(-2 * (min(validate_sizes(population, n)) // population.degree) * ratio * ratio)
    kind: Kind = "certified" if population.kernel_is_fixed else "estimated"
    return build_probability_bound({"Hoeffding": value}, kind, f"P(|D_n - D| > {epsilon:g})")


def concentration(population: Population, n: Sizes, epsilon: float) -> Bound:
    """Return the minimum of `chebyshev` and, if the summand is bounded, `hoeffding`.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    epsilon : float
        The distance from D, in the statistic's units.

    Returns
    -------
    Bound
    """
    candidates = [chebyshev(population, n, epsilon)]
    if population.summand_range is not None:
        candidates.insert(0, hoeffding(population, n, epsilon))
    terms = {name: value for bound in candidates for name, value in bound.terms.items()}
    return dataclasses.replace(min(candidates, key=float), terms=terms)


def moment_ratios(population: Population, *, v: float = 3) -> tuple[float, float]:
    """Return M_cond(v) / sigma_cond and M_full(v) / sigma_full. The rates require both to stay bounded as d grows.

    Parameters
    ----------
    population : Population
    v : float
        The moment order: 3, or a number in (2, 3).

    Returns
    -------
    conditional, full : float
    """
    _validate_population(population)
    v = validate_moment_order(v)
    return population.moments.compute_conditional_ratio(v), population.moments.compute_full_ratio(v)


def _build_rate(quantity: str, terms: Mapping[str, float]) -> Bound:
    return Bound(sum(terms.values()), "rate", quantity, terms=terms)


def _compute_linear_ratio(population: Population, n: Sizes) -> tuple[int, float]:
    """Return the minimum sample size n, and ratio = sqrt(n - 1) / rho; sigma_max = sigma_full * max(1, ratio)."""
    _validate_population(population)
    size = min(validate_sizes(population, n))
    return size, math.sqrt(size - 1) / population.rho


def _compute_moment_term(population: Population, n: Sizes, v: float, use_sigma_max: bool) -> float:
    """Return T(s) = n^(-(v-2)/(4v+2)) [(M_full^2 + (n - 1) M_cond^2) / s^2]^(v/(2v+1))."""
    size, linear_ratio = _compute_linear_ratio(population, n)
    conditional, full = moment_ratios(population, v=v)
    relative_s = max(1, linear_ratio) if use_sigma_max else 1
    moments = math.hypot(full, linear_ratio * conditional if linear_ratio else 0) / relative_s
    return size ** (-(v - 2) / (4 * v + 2)) * moments ** (2 * v / (2 * v + 1))


def general_rate(population: Population, n: Sizes, *, v: float = 3) -> Bound:
    """Return the rate of convergence of D_n to the "general" limit. It holds in every regime.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    v : float
        The moment order: 3, or a number in (2, 3).

    Returns
    -------
    Bound
        Of kind "rate".
    """
    terms = {"moments": _compute_moment_term(population, n, v, use_sigma_max=True)}
    return _build_rate("Kolmogorov distance to the general limit", terms)


def degenerate_rate(population: Population, n: Sizes, *, v: float = 3) -> Bound:
    """Return the rate of convergence of D_n to the "degenerate" limit. It is small only if rho^2 >> n.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    v : float
        The moment order: 3, or a number in (2, 3).

    Returns
    -------
    Bound
        Of kind "rate".
    """
    size, linear_ratio = _compute_linear_ratio(population, n)
    terms = {
        "size": (size - 1) ** -0.2,
        "linear part": linear_ratio**0.4,
        "moments": _compute_moment_term(population, n, v, use_sigma_max=False),
    }
    return _build_rate("Kolmogorov distance to the degenerate limit", terms)


def concentration_rate(population: Population, n: Sizes) -> Bound:
    """Return sigma_max / n. D_n concentrates if this vanishes as n and d grow, and does not if it diverges.

    Parameters
    ----------
    population : Population
    n : int or pair of int

    Returns
    -------
    Bound
        Of kind "rate".
    """
    size, linear_ratio = _compute_linear_ratio(population, n)
    return _build_rate("|D_n - D|", {"sigma_max / n": population.sigma_full * max(1, linear_ratio) / size})


def anti_concentration_rate(population: Population, n: Sizes, epsilon: float, *, v: float = 3) -> Bound:
    """Return the rate of P(|D_n - D| <= epsilon), which is small if epsilon << sigma_max / n.

    Parameters
    ----------
    population : Population
    n : int or pair of int
    epsilon : float
        The distance from D, in the statistic's units.
    v : float
        The moment order: 3, or a number in (2, 3).

    Returns
    -------
    Bound
        Of kind "rate".
    """
    size, linear_ratio = _compute_linear_ratio(population, n)
    width, sigma_max = validate_real("epsilon", epsilon, 0), population.sigma_full * max(1, linear_ratio)
    window = math.sqrt(width * math.sqrt(size * (size - 1)) / sigma_max) if sigma_max else math.inf
    terms = {"window": window, "moments": _compute_moment_term(population, n, v, use_sigma_max=True)}
    return _build_rate(f"P(|D_n - D| <= {epsilon:g})", terms)
