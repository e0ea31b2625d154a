"""The rates of Kuchibhotla and Chakrabortty's theorems.

Each "tail" term lacks a constant that the paper leaves unknown. So these show how an error scales, and are never
guarantees: for those, see the radii. The failure probability is O(e^-t). Every result is of kind "rate".
"""

import math

from ustatx._utils.validation import guard_float64_range, validate_bool, validate_integer, validate_real
from ustatx.limits._bound import Bound
from ustatx.tails._arguments import ArgumentReader, Scalar, check_representable, validate_count

__all__ = [
    "covariance",
    "gbo_sum",
    "kernel_average",
    "lasso",
    "means",
    "process",
    "restricted_eigenvalue",
    "rip",
]

_READER = ArgumentReader()  # its kind is unused, because every result has kind "rate"
_read_order, _read_positive = _READER.read_order, _READER.read_positive


def _build_rate(quantity: str, factor: float, **terms: float) -> Bound:
    scaled = {name: factor * value for name, value in terms.items()}
    if not math.isfinite(sum(scaled.values())):
        raise OverflowError
    return Bound(sum(scaled.values()), "rate", quantity, terms=scaled)


def _compute_terms(n: int, order: float, norm: float, var: float, level: float) -> dict[str, float]:
    """Return the terms 7 sqrt(var level / n) and norm (log 2n)^(1/order) level^(1/min(order, 1)) / n."""
    n = validate_count("n", n)
    tail = norm * math.log(2 * n) ** (1 / order) * level ** (1 / min(order, 1)) / n
    return {"gaussian": 7 * math.sqrt(var * level / n), "tail": tail}


def _compute_level(t: float, variable_count: int = 1, power: float = 1) -> float:
    return validate_real("t", t, 0, closed=True) + power * math.log(variable_count)


@guard_float64_range("the rate")
def gbo_sum(n: int, alpha: Scalar, K: Scalar, var: Scalar) -> Bound:
    """Return the Bernstein-Orlicz norm of a centred sum, 2e sqrt(6 n var) (Theorems 3.2 and 3.3).

    Its L is the ratio of the "tail" term to the "gaussian" term.

    Parameters
    ----------
    n : int
        The number of summands.
    alpha, K, var : float or Bound
        The tail order, norm and variance of each.

    Returns
    -------
    Bound
    """
    norm = 2 * math.e * math.sqrt(6 * validate_count("n", n) * _read_positive("var", var))
    tail = 2 * math.e * math.sqrt(6) * _read_positive("K", K)
    tail *= math.log(n + 1) ** (1 / _read_order("alpha", alpha))
    return _build_rate("the Bernstein-Orlicz norm of a sum", 1, gaussian=norm, tail=tail)


@guard_float64_range("the rate")
def means(n: int, alpha: Scalar, K: Scalar, var: Scalar, *, q: int = 1, t: float = 3) -> Bound:
    """Return the rate of the maximum of `q` centred means (Theorem 3.4).

    Parameters
    ----------
    n : int
        The number of rows.
    alpha, K, var : float or Bound
        The tail order, norm and variance of each summand.
    q : int
    t : float
        The failure probability is a small multiple of exp(-t).

    Returns
    -------
    Bound
    """
    order, norm = _read_order("alpha", alpha), _read_positive("K", K)
    level = _compute_level(t, validate_count("q", q))
    terms = _compute_terms(n, order, norm, _read_positive("var", var), level)
    return _build_rate("the largest mean", 1, **terms)


@guard_float64_range("the rate")
def kernel_average(
    n: int, alpha: Scalar, K: Scalar, var: Scalar, *, bandwidth: float, p: int, t: float = 3
) -> Bound:
    """Return the rate of the deviation of mean Y k((X - x) / h) / h^p from its expectation (display 3.4).

    Parameters
    ----------
    n : int
        The number of rows.
    alpha, K, var : float or Bound
        The summand's tail order, and its norm and variance at a bandwidth of 1.
    bandwidth : float
        h.
    p : int
        The dimension of X.
    t : float
        The failure probability is a small multiple of exp(-t).

    Returns
    -------
    Bound
    """
    volume = validate_real("bandwidth", bandwidth, 0) ** validate_count("p", p)
    order, norm = _read_order("alpha", alpha), _read_positive("K", K) / volume
    variance = check_representable(_read_positive("var", var) / volume)
    return _build_rate("a kernel average", 1, **_compute_terms(n, order, norm, variance, _compute_level(t)))


@guard_float64_range("the rate")
def covariance(n: int, p: int, alpha: Scalar, K: Scalar, var_prod: Scalar, *, t: float = 3) -> Bound:
    """Return the rate of the maximum error in a Gram or covariance matrix, for alpha <= 2 (Theorems 4.1, 4.2).

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    alpha, K : float or Bound
        The tail order and norm of each coordinate.
    var_prod : float or Bound
        The largest variance of a product of two coordinates.
    t : float
        The failure probability is a small multiple of exp(-t).

    Returns
    -------
    Bound
    """
    order, norm = _read_order("alpha", alpha) / 2, _read_positive("K", K) ** 2
    level = _compute_level(t, validate_count("p", p), 2)
    terms = _compute_terms(n, order, norm, _read_positive("var_prod", var_prod), level)
    return _build_rate("the largest error of an entry", 1, **terms)


@guard_float64_range("the rate")
def rip(
    n: int, p: int, k: int, alpha: Scalar, K: Scalar, sparse_var: Scalar, *, t: float = 3, joint: bool = False
) -> Bound:
    """Return the rate of max |w'(X'X / n - E)w| over unit vectors w with `k` nonzero entries (Theorem 4.3).

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    k : int
    alpha, K : float or Bound
        The tail order and norm of each coordinate.
    sparse_var : float or Bound
        The largest variance of (w'X)^2.
    t : float
        The failure probability is a small multiple of exp(-t).
    joint : bool
        Whether `K` is instead the norm of every unit combination of the coordinates.

    Returns
    -------
    Bound
    """
    validate_bool("joint", joint)
    level = _compute_level(t) + validate_integer("k", k, 1, validate_count("p", p)) * math.log(36 * p / k)
    order, norm = _read_order("alpha", alpha) / 2, _read_positive("K", K) ** 2 * (1 if joint else k)
    terms = _compute_terms(n, order, norm, _read_positive("sparse_var", sparse_var), level)
    return _build_rate(f"RIP({k})", 2, **terms)


@guard_float64_range("the rate")
def restricted_eigenvalue(
    n: int, p: int, s: int, alpha: Scalar, K: Scalar, sparse_var: Scalar, *, joint: bool = False
) -> Bound:
    """Return the rate of Xi in w'(X'X / n)w >= (lmin - 27 Xi) |w|_2^2 - 54 Xi |w|_1^2 / s (Theorem 4.4).

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    s : int
        The sparsity, from 1 to `p`.
    alpha, K, sparse_var, joint
        As for `rip`, at k = s.

    Returns
    -------
    Bound
    """
    t = validate_integer("s", s, 1, validate_count("p", p)) * math.log(validate_count("n", n) * p / s)
    return _build_rate("Xi", 1, **rip(n, p, s, alpha, K, sparse_var, t=t, joint=joint).terms)


@guard_float64_range("the rate")
def lasso(
    n: int,
    p: int,
    alpha: Scalar,
    K: Scalar,
    noise_K: Scalar,
    var: Scalar,
    *,
    noise_alpha: Scalar | None = None,
    noise_moments: float | None = None,
) -> Bound:
    """Return the rate of the penalty at which the l2 error is 6 sqrt(k) penalty / lmin, given a restricted eigenvalue.

    Pass exactly one of `noise_alpha` and `noise_moments`.

    Parameters
    ----------
    n, p : int
        The numbers of rows and columns.
    alpha, K : float or Bound
        The tail order and norm of each feature.
    noise_K : float or Bound
        The noise's norm: the sub-Weibull one, or with `noise_moments` the L_r one of that order.
    var : float or Bound
        The largest variance of a feature times the noise.
    noise_alpha : float or Bound, optional
        The noise's tail order, for Theorem 4.5.
    noise_moments : float, optional
        The order of the noise's finite moment, greater than 1, for Theorem 4.6. Its L, which adds 1 / L to the
        failure probability, is part of the unknown constant.

    Returns
    -------
    Bound
    """
    if (noise_alpha is None) == (noise_moments is None):
        raise ValueError(f"pass one of noise_alpha and noise_moments, got {noise_alpha} and {noise_moments}")
    order, var = _read_order("alpha", alpha), _read_positive("var", var)
    norm = _read_positive("K", K) * _read_positive("noise_K", noise_K)
    level = 2 * math.log(validate_count("n", n, 2) * validate_count("p", p))
    if noise_alpha is not None:
        product_order = 1 / (1 / order + 1 / _read_order("noise_alpha", noise_alpha))
        return _build_rate("the penalty", 2, **_compute_terms(n, product_order, norm, var, level))
    decay = n ** (1 - 1 / validate_real("noise_moments", noise_moments, 1))
    tail = norm * (level / 2 * math.log(2 * n)) ** (1 / order) / decay
    gaussian = 2 * _compute_terms(n, order, norm, var, level)["gaussian"]
    return _build_rate("the penalty", 1, gaussian=gaussian, tail=tail)


@guard_float64_range("the rate")
def process(
    r: float, alpha: Scalar, truncated_mean: Scalar, variance_sum: Scalar, envelope_norm: Scalar
) -> Bound:
    """Return the rate of the L_r norm of an empirical process's supremum (Appendix B). Every term omits a constant.

    Parameters
    ----------
    r : float
        At least 1.
    alpha : float or Bound
        The tail order of the envelope F.
    truncated_mean : float or Bound
        The mean of the supremum, with only the terms at which F <= 8 E max F.
    variance_sum : float or Bound
        The largest sum, over the rows, of one function's variances.
    envelope_norm : float or Bound
        The sub-Weibull norm of max F over the rows.

    Returns
    -------
    Bound
    """
    power = validate_real("r", r, 1, closed=True)
    tail = power ** (1 / min(_read_order("alpha", alpha), 1)) * _read_positive("envelope_norm", envelope_norm)
    gaussian = math.sqrt(power * _read_positive("variance_sum", variance_sum))
    mean = _read_positive("truncated_mean", truncated_mean)
    return _build_rate("a supremum", 1, mean=mean, gaussian=gaussian, tail=tail)
