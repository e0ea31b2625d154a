"""Adaptive quadrature of a spline's weight function g."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre

from ustatx_relu._validation import Array

WeightFunction: TypeAlias = Callable[[Array], Any]

# Gauss-Lobatto nodes include the endpoints, so a discontinuity of g next to an endpoint is detected.
_DEGREE = 8
_NODES = np.concatenate([[-1], legendre.Legendre.basis(_DEGREE).deriv().roots(), [1]])
_LEGENDRE = legendre.legvander(_NODES, _DEGREE)
_INVERSE_NODE_WEIGHTS = _DEGREE * (_DEGREE + 1) * _LEGENDRE[:, -1] ** 2
_MOMENT_WEIGHTS = np.vander(_NODES / 2, 3, increasing=True).T / _INVERSE_NODE_WEIGHTS
_TAIL_COEFFICIENT_WEIGHTS = np.linalg.inv(_LEGENDRE)[-2:]

_FLOAT64_TOLERANCE = 1e-9  # on g's last two Legendre coefficients; the integrals' error is much smaller
_FLOAT32_TOLERANCE = 1e-6
_INITIAL_INTERVALS = 512
_MAX_INTERVALS = 2**18
_MAX_BISECTIONS = 200
_BATCH_SIZE = 4096  # number of intervals whose node values fit in cache


class Moments(NamedTuple):
    """The integral of rho = g / g(0) on each interval rescaled to [0, 1], and the mean and variance of rho / mass."""

    mass: Array
    mean: Array
    variance: Array


def compute_moments(g: WeightFunction | None, lows: Array, highs: Array) -> Moments:
    """Integrate `g` over the intervals [lows, highs], on each of which it must be smooth."""
    moments = np.empty((3, len(lows)))
    if g is None:
        moments[0], moments[1], moments[2] = 1, 1 / 2, 1 / 12
        return Moments(*moments)
    g_at_zero = _evaluate_weight(g, np.zeros(1))
    for start in range(0, len(lows), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        mass, moment_1, moment_2 = _MOMENT_WEIGHTS @ _evaluate_at_nodes(g, lows[batch], highs[batch])
        offset = moment_1 / mass
        moments[:, batch] = mass / g_at_zero, 0.5 + offset, moment_2 / mass - offset**2
    return Moments(*moments)


def find_breakpoints(g: WeightFunction, knots: Array) -> Array:
    """Bisect the range of `knots` into intervals on which `g` is smooth, and return their endpoints."""
    uniform_grid = np.linspace(knots[0], knots[-1], _INITIAL_INTERVALS + 1)
    breakpoints = [np.union1d(uniform_grid, knots[:: 1 + len(knots) // _INITIAL_INTERVALS])]
    lows, highs = breakpoints[0][:-1], breakpoints[0][1:]
    for _ in range(_MAX_BISECTIONS):
        values = _evaluate_at_nodes(g, lows, highs)
        tolerance = _FLOAT32_TOLERANCE if values.dtype == np.float32 else _FLOAT64_TOLERANCE
        excess_error = abs(_TAIL_COEFFICIENT_WEIGHTS @ values).sum(0) - tolerance * values.min(0)
        # Far from 0, rounding error in the nodes inflates the coefficients even if g is smooth.
        node_error = np.spacing(np.maximum(abs(lows), abs(highs))) * np.ptp(values.astype(np.float64), axis=0)
        needs_bisection = excess_error * (highs - lows) > 4 * node_error
        if not needs_bisection.any():
            break
        lows, highs = lows[needs_bisection], highs[needs_bisection]
        if len(lows) > _MAX_INTERVALS:
            raise ValueError(
                f"g must be piecewise smooth, but is not smooth on more than {_MAX_INTERVALS:,} intervals, "
                f"such as the one of length {highs[0] - lows[0]:.3g} at x = {lows[0]:g}"
            )
        breakpoints.append(midpoints := (lows + highs) / 2)
        lows, highs = np.concatenate([lows, midpoints]), np.concatenate([midpoints, highs])
    return np.concatenate(breakpoints)


def _evaluate_at_nodes(g: WeightFunction, lows: Array, highs: Array) -> Any:
    x = (_NODES[:, None] + 1) / 2 * (highs - lows)
    x += lows
    x[-1] = highs  # avoids rounding past `highs`, where the support of g may end
    return _evaluate_weight(g, x.ravel()).reshape(x.shape)


def _evaluate_weight(g: WeightFunction, x: Array) -> Any:
    values = np.asarray(g(x))
    if values.shape not in (x.shape, ()):
        raise ValueError(f"g must return one value for each of {len(x)} points, got the shape {values.shape}")
    values = np.broadcast_to(values, x.shape)
    if not (values.min() > 0 and values.max() < np.inf):
        index = np.argmin((values > 0) & (values < np.inf))
        raise ValueError(
            f"g must be positive and finite at 0 and across the data, got g({x[index]:g}) = {values[index]:g}"
        )
    return values
