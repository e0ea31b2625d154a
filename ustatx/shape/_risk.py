"""The statistical dimension of a shape constraint, and explicit bounds on the risk of its fit. All weights are 1."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from ustatx._inputs.dense import read_vector
from ustatx._utils.indexing import Array
from ustatx._utils.results import Result
from ustatx._utils.validation import validate_bool, validate_choice, validate_integer, validate_real
from ustatx.limits._bound import Bound, Kind
from ustatx.shape._certificate import ResponseNorms
from ustatx.shape._curve_fit import CurveFit
from ustatx.shape._curves import CONES, MAX_ORDER, Cone, Curve, Shape, Unimodal, get_cone
from ustatx.shape._preprocessing import Pooling, Response

_MAX_SIMULATED_POINTS = 10**10  # points, over all resamples
_RISK_CONSTANTS = {(1, "gaussian"): 1, (1, "iid"): 4, (2, "gaussian"): 8}  # keyed by (cone order, noise)


@dataclasses.dataclass(frozen=True)
class StatisticalDimension(Result):
    """The result of `statistical_dimension`.

    Attributes
    ----------
    value : float
        ``float(result)`` gives it too.
    standard_error : float
        The Monte Carlo standard error, or 0 if the value is exact.
    """

    value: float
    standard_error: float

    def __float__(self) -> float:
        return self.value


def _compute_harmonic_number(n: Any) -> Any:
    return digamma(n + 1) + np.euler_gamma


def statistical_dimension(
    n: int,
    shape: str | int = "increasing",
    *,
    x: ArrayLike | None = None,
    n_resamples: int = 9999,
    rng: Any = None,
) -> StatisticalDimension:
    """E |projection of N(0, I)|^2: the effective number of parameters of a shape, on pure noise.

    For a monotone shape it is exactly 1 + 1/2 + ... + 1/n. Others are simulated.

    Parameters
    ----------
    n : int
    shape : str or int
        A name as in `AdditiveShapeRegressor`, or "unimodal", or the k of a k-monotone shape.
    x : array_like, shape (n,), optional
        The design, if it is not evenly spaced.
    n_resamples : int
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    StatisticalDimension

    Examples
    --------
    >>> round(statistical_dimension(1000).value, 4)
    7.4855
    """
    n = validate_integer("n", n, 1, 10**18)
    n_resamples = validate_integer("n_resamples", n_resamples, 2)
    constraint = _parse_shape(shape)
    is_monotone = isinstance(constraint, Cone) and constraint.order == 1
    design = None if x is None else read_vector("x", x, n)
    if is_monotone and (design is None or len(np.unique(design)) == n):
        return StatisticalDimension(float(_compute_harmonic_number(n)), 0.0)
    validate_integer("n times n_resamples", n * n_resamples, high=_MAX_SIMULATED_POINTS)
    points, _, w = Pooling.create(np.arange(n, dtype=float) if design is None else design, np.ones(n))
    generator, draws = np.random.default_rng(rng), np.empty(n_resamples)
    for k in range(n_resamples):
        noise = generator.standard_normal(len(w)) / np.sqrt(w)
        curve = constraint.project(points, noise, w, ResponseNorms(1.0, n**0.5))
        # On a convex cone the degrees of freedom have the same mean as the squared norm, and less variance.
        draws[k] = curve.df if isinstance(constraint, Cone) else w @ np.square(curve.values)
    return StatisticalDimension(float(draws.mean()), float(draws.std(ddof=1)) / math.sqrt(n_resamples))


def _parse_shape(shape: str | int) -> Shape:
    if not isinstance(shape, str):
        return Cone(validate_integer("shape", shape, 1, MAX_ORDER))
    validate_choice("shape", shape, [*CONES, "unimodal"])
    return CONES.get(shape, Unimodal())


def risk_bound(
    truth: ArrayLike,
    sigma: float,
    shape: str = "increasing",
    *,
    x: ArrayLike | None = None,
    noise: str = "gaussian",
    estimated: bool = False,
) -> Bound:
    """A bound on E |fit - truth|^2 / n that holds at every n, even if the truth lacks the shape.

    For any u with the shape and k constant or affine pieces, the risk is at most
    ``|u - truth|^2 / n + A sigma^2 (k / n) log(e n / k)``. The term "pieces" is the least of that over coarsenings of
    the truth's own fit. A is 1 for a monotone shape and 8 for a convex one. For a monotone truth, the term "blocks" is
    sigma^2 / n times the summed harmonic numbers of the lengths of its constant runs.

    Parameters
    ----------
    truth : array_like, shape (n,)
        The mean of y at each point.
    sigma : float
        The standard deviation of the noise.
    shape : {"increasing", "decreasing", "convex", "concave"}
    x : array_like, shape (n,), optional
        Distinct design points, if they are not evenly spaced and in order.
    noise : {"gaussian", "iid"}
        "iid" allows any i.i.d. noise with mean 0. It needs a monotone shape, and makes A = 4.
    estimated : bool
        Whether `truth` or `sigma` came from data. It sets the bound's `kind`.

    Returns
    -------
    Bound

    Examples
    --------
    >>> bound = risk_bound(np.repeat([0, 10, 20, 30], 250), sigma=1)
    >>> {name: round(1000 * term, 2) for name, term in bound.terms.items()}
    {'pieces': 26.09, 'blocks': 24.4}
    """
    validate_choice("shape", shape, [name for name, cone in CONES.items() if not cone.slope])
    cone = get_cone("shape", shape)
    kind: Kind = "estimated" if validate_bool("estimated", estimated) else "certified"
    means = read_vector("truth", truth)
    variance = validate_real("sigma", sigma, 0) ** 2
    validate_choice("noise", noise, [kind for order, kind in _RISK_CONSTANTS if order == cone.order])
    n = len(means)
    design = np.arange(n, dtype=float) if x is None else read_vector("x", x, n)
    fit = CurveFit.create(cone, design, Response.create(means, np.ones(n)))
    if len(fit.means) < n:
        raise ValueError(f"x must have no ties, got {len(fit.means)} distinct values in {n} rows")

    candidates, scale, constant = [], fit.response.scale, _RISK_CONSTANTS[cone.order, noise]
    coarsen = _coarsen_steps if cone.order == 1 else _coarsen_spline
    for max_pieces in np.unique(np.geomspace(1, fit.df, 30).round().astype(int)):
        values, pieces = coarsen(fit.curve, fit.pooling.x, max_pieces)
        bias = float(np.var(values - fit.means)) * scale * scale  # after the optimal constant shift
        candidates.append(bias + constant * variance * pieces / n * math.log(math.e * n / pieces))
    terms, increments = {"pieces": min(candidates)}, cone.sign * np.diff(means[np.argsort(design)])
    if cone.order == 1 and noise == "gaussian" and (increments >= 0).all():
        run_lengths = np.diff(np.flatnonzero(np.r_[1, increments, 1]))
        terms["blocks"] = variance * float(_compute_harmonic_number(run_lengths).sum()) / n
    return Bound(min(terms.values()), kind, "mean squared error", terms=terms)


def _coarsen_steps(curve: Curve, x: Array, max_pieces: int) -> tuple[Array, int]:
    """Average the values within at most `max_pieces` bins of equal width. Also return the piece count."""
    values = curve.values
    if max_pieces >= curve.df:
        return values, 1 + int(np.count_nonzero(np.diff(values)))
    bin_edges = np.linspace(values.min(), values.max(), max_pieces + 1)[1:-1]
    bins = np.unique(np.digitize(values, bin_edges), return_inverse=True)[1]
    return (np.bincount(bins, values) / np.bincount(bins))[bins], int(bins.max()) + 1


def _coarsen_spline(curve: Curve, x: Array, max_pieces: int) -> tuple[Array, int]:
    """Interpolate between at most `max_pieces` + 1 evenly chosen breakpoints, which preserves convexity."""
    breakpoints, knot_values = curve.interpolant.x, curve.interpolant.differences[0]
    indices = np.unique(np.linspace(0, len(breakpoints) - 1, max_pieces + 1).round().astype(int))
    return np.interp(x, breakpoints[indices], knot_values[indices]), max(len(indices) - 1, 1)
