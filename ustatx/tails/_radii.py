"""Confidence radii with explicit constants, which bound the distance of estimates from their expectations."""

import math
from typing import Literal

from ustatx._utils.validation import (
    guard_float64_range,
    validate_bool,
    validate_choice,
    validate_integer,
    validate_real,
)
from ustatx.limits._bound import Bound
from ustatx.tails._arguments import ArgumentReader, Scalar, get_error_rate, validate_count
from ustatx.tails._chernoff import compute_radius
from ustatx.tails._norms import joint_norm


@guard_float64_range("the radius")
def mean_radius(
    n: int,
    alpha: Scalar,
    K: Scalar,
    *,
    var: Scalar | None = None,
    mu: Scalar | None = None,
    confidence_level: float = 0.95,
    q: int = 1,
    degree: int = 1,
    method: Literal["chernoff", "paper"] = "chernoff",
    estimated: bool = False,
) -> Bound:
    """Return a simultaneous radius for `q` means, or `q` U-statistics of degree two, under any dependence.

    Parameters
    ----------
    n : int
        The number of rows.
    alpha, K : float or Bound
        The tail order and norm of each summand.
    var, mu : float or Bound, optional
        Bounds on a summand's variance, and on its absolute mean. Without them the radius is much wider.
    confidence_level : float
    q : int
    degree : {1, 2}
        At 2, the radius shrinks like n^(-1/2) even for a degenerate summand.
    method : {"chernoff", "paper"}
        "paper" is Kuchibhotla and Chakrabortty's Theorem 3.1, for centred summands of degree one. It is provided for
        comparison, and is about 100 times wider or more.
    estimated : bool
        Whether any argument passed as a plain number was estimated from data.

    Returns
    -------
    Bound
        With "paper", its `terms` hold the theorem's constant.

    Examples
    --------
    >>> from ustatx import tails
    >>> round(tails.mean_radius(1000, 2, tails.psi_norm_exact("normal", 1, 2), var=1, mu=0).value, 4)
    0.0893
    """
    validate_choice("method", method, ("chernoff", "paper"))
    reader, degree = ArgumentReader(estimated), validate_integer("degree", degree, 1, 2)
    n = validate_count("n", n, degree)
    order, norm = reader.read_order("alpha", alpha), reader.read_positive("K", K)
    moments = reader.read_optional("var", var), reader.read_optional("mu", mu)
    log_failure = math.log(get_error_rate(confidence_level)) - math.log(validate_count("q", q))
    statistic = "a mean" if degree == 1 else "a U-statistic"
    quantity = f"the error of {statistic}, at confidence {confidence_level:g}"
    if method == "chernoff":
        value = compute_radius(order, norm, *moments, n // degree, math.comb(n, degree), log_failure)
        return Bound(value, reader.kind, quantity)
    if degree != 1 or moments[1]:
        raise ValueError(f"method='paper' requires degree=1 and mu=0, got degree={degree} and mu={mu!r}")
    value = norm * _compute_theorem_radius(n, order, math.log(2) - log_failure)
    # The theorem's constants are unverified, so it is certified only where the Chernoff radius implies it.
    kind = reader.kind if value >= compute_radius(order, norm, None, 0, n, n, log_failure) else "estimated"
    return Bound(value, kind, quantity, terms={"C(alpha)": _compute_theorem_constant(order)})


def _compute_theorem_constant(alpha: float) -> float:
    if alpha < 1:
        factor = math.sqrt(8) * math.e**3 * (2 * math.pi) ** 0.25 * math.exp(1 / 24)
        factor *= (math.exp(2 / math.e) / alpha) ** (1 / alpha)
    else:
        factor = 4 * math.e + 2 * math.log(2) ** (1 / alpha)
    return max(math.sqrt(2), 2 ** (1 / alpha)) * factor


def _compute_theorem_radius(n: int, alpha: float, t: float) -> float:
    constant, weights_norm = _compute_theorem_constant(alpha), 1 / n if alpha <= 1 else n ** (-1 / alpha)
    tail_constant = 4 ** (1 / alpha) / math.sqrt(2) * (constant if alpha < 1 else 4 * math.e)
    return 2 * math.e * (constant * math.sqrt(t / n) + tail_constant * weights_norm * t ** (1 / alpha))


@guard_float64_range("the radius")
def kernel_average_radius(
    n: int,
    alpha: Scalar,
    K: Scalar,
    *,
    bandwidth: float,
    p: int,
    second_moment: Scalar,
    kernel_max: float,
    kernel_roughness: float,
    confidence_level: float = 0.95,
    estimated: bool = False,
) -> Bound:
    """Return the radius of mean Y k((X - x) / h) / h^p about its expectation, which excludes the smoothing bias.

    Parameters
    ----------
    n : int
        The number of rows.
    alpha, K : float or Bound
        The tail order and norm of Y.
    bandwidth : float
        h, which must be fixed beforehand.
    p : int
        The dimension of X.
    second_moment : float or Bound
        A bound on E[Y^2 | X = x] times X's density, at every x.
    kernel_max, kernel_roughness : float
        Bounds on |k|, and on the integral of k^2.
    confidence_level, estimated
        As for `mean_radius`.

    Returns
    -------
    Bound
    """
    reader = ArgumentReader(estimated)
    volume = validate_real("bandwidth", bandwidth, 0) ** validate_count("p", p)
    order = reader.read_order("alpha", alpha)
    norm = reader.read_positive("K", K) * reader.read_positive("kernel_max", kernel_max) / volume
    moment = reader.read_positive("second_moment", second_moment)
    variance = moment * reader.read_positive("kernel_roughness", kernel_roughness) / volume
    n, log_failure = validate_count("n", n), math.log(get_error_rate(confidence_level))
    value = compute_radius(order, norm, variance, math.sqrt(variance), n, n, log_failure)
    return Bound(value, reader.kind, f"the error of a kernel average, at confidence {confidence_level:g}")


@guard_float64_range("the radius")
def cov_radius(
    n: int,
    p: int,
    alpha: Scalar,
    K: Scalar,
    *,
    var_prod: Scalar | None = None,
    s2: Scalar | None = None,
    confidence_level: float = 0.95,
    center: bool = True,
    estimated: bool = False,
) -> Bound:
    """Return a simultaneous radius for the entries of a covariance matrix (divisor n), or of X'X / n.

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    alpha, K : float or Bound
        The tail order and norm of each coordinate, after centring if `center`.
    var_prod, s2 : float or Bound, optional
        Bounds on the variance of a product of two coordinates, and on each one's second moment, centred likewise.
    confidence_level : float
    center : bool
        False for X'X / n.
    estimated : bool
        As for `mean_radius`.

    Returns
    -------
    Bound
    """
    validate_bool("center", center)
    reader, n, p = ArgumentReader(estimated), validate_count("n", n, 1 + center), validate_count("p", p)
    order, norm = reader.read_order("alpha", alpha), reader.read_positive("K", K)
    variance, second_moment = reader.read_optional("var_prod", var_prod), reader.read_optional("s2", s2)
    log_failure = math.log(get_error_rate(confidence_level) / (1 + center))
    log_entry_failure = log_failure - math.log(p * (p + 1) // 2)
    value = compute_radius(order / 2, norm * norm, variance, second_moment, n, n, log_entry_failure)
    if center:
        value += compute_radius(order, norm, second_moment, 0, n, n, log_failure - math.log(p)) ** 2
    return Bound(value, reader.kind, f"the largest error of an entry, at confidence {confidence_level:g}")


@guard_float64_range("the radius")
def rip_radius(
    n: int,
    p: int,
    k: int,
    alpha: Scalar,
    K: Scalar,
    *,
    var_prod: Scalar | None = None,
    s2: Scalar | None = None,
    sparse_K: Scalar | None = None,
    sparse_var: Scalar | None = None,
    sparse_s2: Scalar | None = None,
    confidence_level: float = 0.95,
    estimated: bool = False,
) -> Bound:
    """Bound |w'(X'X / n - E)w| over unit vectors w with `k` nonzero entries: the restricted isometry radius.

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    k : int
    alpha, K, var_prod, s2
        As for `cov_radius`, without centring.
    sparse_K : float or Bound, optional
        A bound on the norm of w'X, by default `joint_norm`.
    sparse_var, sparse_s2 : float or Bound, optional
        Bounds on the variance and the mean of (w'X)^2.
    confidence_level, estimated
        As for `mean_radius`.

    Returns
    -------
    Bound
        The minimum of two terms: "entries", from k times `cov_radius`, and "net", from a net over those w.
    """
    reader, n, p = ArgumentReader(estimated), validate_count("n", n), validate_count("p", p)
    k, log_failure = validate_integer("k", k, 1, p), math.log(get_error_rate(confidence_level) / 2)
    order, norm = reader.read_order("alpha", alpha), reader.read_positive("K", K)
    moments = reader.read_optional("var_prod", var_prod), reader.read_optional("s2", s2)
    log_entry_count = math.log(p * (p + 1) // 2)
    entries = k * compute_radius(order / 2, norm * norm, *moments, n, n, log_failure - log_entry_count)
    norm = reader.read_positive("sparse_K", joint_norm(k, alpha, K) if sparse_K is None else sparse_K)
    moments = reader.read_optional("sparse_var", sparse_var), reader.read_optional("sparse_s2", sparse_s2)
    log_net_size = math.lgamma(p + 1) - math.lgamma(k + 1) - math.lgamma(p - k + 1) + k * math.log(9)
    net = 2 * compute_radius(order / 2, norm * norm, *moments, n, n, log_failure - log_net_size)
    terms = {"entries": entries, "net": net}
    quantity = f"RIP({k}), at confidence {confidence_level:g}"
    return Bound(min(terms.values()), reader.kind, quantity, terms=terms)


@guard_float64_range("the radius")
def gbo_radius(
    norm: Scalar,
    alpha: Scalar,
    L: float,
    *,
    q: int = 1,
    confidence_level: float = 0.95,
    estimated: bool = False,
) -> Bound:
    """Bound the maximum magnitude of `q` variables whose generalized Bernstein-Orlicz norms are at most `norm`.

    Parameters
    ----------
    norm : float or Bound
    alpha, L
        As for `gbo_norm`.
    q : int
    confidence_level, estimated
        As for `mean_radius`.

    Returns
    -------
    Bound
    """
    reader = ArgumentReader(estimated)
    level = math.log(2 * validate_count("q", q)) - math.log(get_error_rate(confidence_level))
    tail = validate_real("L", L, 0, closed=True) * level ** (1 / reader.read_order("alpha", alpha))
    value = reader.read_positive("norm", norm) * (math.sqrt(level) + tail)
    return Bound(value, reader.kind, f"the largest of {q} variables, at confidence {confidence_level:g}")
