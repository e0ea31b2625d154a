"""Chernoff's distribution."""

import functools
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import airye, roots_legendre

from ustatx._utils.indexing import Array

_MAX_ABS_Z = 10.0  # the density is below 1e-300 for |z| above this
_QUADRATURE_STEP = 0.1


def _compute_log_g(z: Array) -> Array:
    """Return log g(z), where g has the Laplace transform 2^(1/3) / Ai(2^(-1/3) s).

    The transform is inverted along a line through the saddle point, or for negative z near the first pole, so
    that the tails keep their relative accuracy.
    """
    imaginary_parts = np.arange(0, 70, _QUADRATURE_STEP)
    s = np.where(z > 0, 2 * z * z, -2.0)[:, None] + 1j * imaginary_parts
    argument = s / np.cbrt(2)
    exponents = -z[:, None] * s + 2 / 3 * argument * np.sqrt(argument)
    log_scale = exponents[:, 0].real
    terms = (np.exp(exponents - log_scale[:, None]) / airye(argument)[0]).real
    return log_scale + np.log(np.cbrt(2) / np.pi * np.trapezoid(terms, dx=_QUADRATURE_STEP))


@functools.cache
def _build_log_density() -> np.polynomial.Chebyshev:
    return np.polynomial.Chebyshev.interpolate(
        lambda z: _compute_log_g(z) + _compute_log_g(-z) - np.log(2), 48, [0, _MAX_ABS_Z]
    )


class _Chernoff(stats.rv_continuous):
    """The distribution of the h that minimizes B(h) + h^2, for two-sided Brownian motion B.

    At an interior point x, the error of an isotonic fit to n rows converges in distribution to this times
    (4 sigma^2 f'(x) / (n p(x)))^(1/3), where p is the density of the design. It has every method of a SciPy
    distribution, such as ``pdf``, ``cdf``, ``sf``, ``ppf``, ``var`` and ``rvs``.

    Examples
    --------
    >>> print(chernoff.ppf(0.975).round(6))
    0.998181
    """

    def _pdf(self, z: Any, *args: Any) -> Any:
        return np.where(
            abs(z) < _MAX_ABS_Z, np.exp(_build_log_density()(np.minimum(abs(z), _MAX_ABS_Z))), 0.0
        )

    def _sf(self, z: Any, *args: Any) -> Any:
        nodes, weights = roots_legendre(40)
        start = np.minimum(abs(z), _MAX_ABS_Z)
        width = np.cbrt(start**3 + 60) - start  # the density decays by exp(-40) or more over this interval
        abscissas = (start + width * (node + 1) / 2 for node in nodes)
        tail = sum(weight * self._pdf(t) for t, weight in zip(abscissas, weights, strict=True))
        return np.where(z < 0, 1 - tail * width / 2, tail * width / 2)

    def _cdf(self, z: Any, *args: Any) -> Any:
        return self._sf(-z)

    def _ppf(self, q: Any, *args: Any) -> Any:
        """Apply Newton's method to the concave log survival function, starting above the root."""
        tail = np.maximum(np.minimum(q, 1 - q), 1e-280)
        z = np.cbrt(-1.5 * np.log(2 * tail)) * 0.98
        for _ in range(8):
            survival = self._sf(z)
            z = z + np.log(survival / tail) * survival / self._pdf(z)
        return np.copysign(z, q - 0.5)

    def _isf(self, q: Any, *args: Any) -> Any:
        return -self._ppf(q)

    def _munp(self, order: Any, *args: Any) -> Any:
        nodes, weights = roots_legendre(100)
        return float(5 * weights @ ((5 * nodes) ** order * self._pdf(5 * nodes))) if order % 2 == 0 else 0.0


chernoff = _Chernoff(name="chernoff")
