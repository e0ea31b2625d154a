"""A confidence interval that is valid in every regime.

The linear variance V_lin depends on the population value D, so a plug-in interval undercovers when the signal is weak.
This interval inverts a test: it is the convex hull of the D0 with
(D_n - D0)^2 <= z^2 [max(V_lin + slope (D0 - D_n), 0) + V_quad].
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ustatx._forms import HoeffdingDecomposition
from ustatx._forms.base import Variance
from ustatx._forms.centring import MAX_DENSE_ROWS
from ustatx._utils.indexing import Array, get_group_slices, get_next_power_of_two
from ustatx._utils.parallel import serial_blas
from ustatx._utils.results import Result
from ustatx.limits import GeneralizedChi2, pearson3

_PROBE_COUNT = 16
_MAX_DOMINANT_ROWS = 5
_MAX_EXTRAPOLATION_Z, _MAX_Z = 3.3, 1e17


@dataclasses.dataclass(frozen=True)
class ConfidenceInterval(Result):
    """An interval for a population value. ``value in interval`` tests membership.

    Attributes
    ----------
    low, high : float
        The endpoints. If the estimated variance is 0, they are the limits of the statistic's range, which may be
        infinite.
    confidence_level : float
    """

    low: float
    high: float
    confidence_level: float

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


class Uncertainty(NamedTuple):
    """The inputs of an interval, in multiples of the form's `scale`."""

    centre: float
    linear: float  # V_lin, which may be negative
    quadratic: float  # V_quad
    lower_slope: float
    upper_slope: float
    weak_signal_slope: float  # 4 tr Q^3 / tr Q^2
    degrees_of_freedom: float
    has_dominant_rows: bool  # whether a few rows or clusters contribute most of some sample's variance

    @property
    def is_unbounded(self) -> bool:
        return self._compute_endpoints(1)[1] == math.inf

    def compute_interval(self, confidence_level: float) -> tuple[float, float]:
        return self._compute_endpoints(self._compute_critical_value((1 - confidence_level) / 2))

    def compute_skewed_interval(self, tail_probability: float) -> tuple[float, float]:
        """Return endpoints that each fail with `tail_probability`, which is too small to ignore the skewness."""
        critical_value, endpoints = self._compute_critical_value(tail_probability), []
        for side in (0, 1):
            z = critical_value
            for _ in range(0 if self.is_unbounded else 3):
                distribution = self._fit_error_distribution(self.centre - self._compute_endpoints(z)[side], z)
                z = max(critical_value, float(distribution.isf(tail_probability)))
            endpoints.append(self._compute_endpoints(z)[side])
        return endpoints[0], endpoints[1]

    def compute_linear_variance(self, mean: float) -> float:
        slope = self.upper_slope if mean > self.centre else self.lower_slope
        return max(self.linear + slope * (mean - self.centre), 0)

    def compute_pvalue(self, margin: float, is_greater: bool) -> float:
        """Return the one-sided level at which the interval reaches `margin`, increased to allow for skewness."""
        from scipy.special import stdtr

        if self.is_unbounded:
            return 1.0
        z, error = self._compute_z_score(margin), self.centre - margin
        favours_alternative = (error > 0) == is_greater
        pvalue = float(stdtr(self.degrees_of_freedom, -z if favours_alternative else z))
        if not favours_alternative or z < 1:
            return pvalue
        return max(pvalue, float(self._fit_error_distribution(error, z).sf(z)))

    def _compute_critical_value(self, tail_probability: float) -> float:
        from scipy.special import stdtrit

        return -float(stdtrit(self.degrees_of_freedom, tail_probability))

    def _compute_endpoints(self, z: float) -> tuple[float, float]:
        if self.linear <= 0 and self.quadratic == 0:
            return -math.inf, math.inf
        lower, upper = self._solve_offsets(z, self.lower_slope), self._solve_offsets(z, self.upper_slope)
        return self.centre + min(lower), self.centre + max(upper)

    def _solve_offsets(self, z: float, slope: float) -> list[float]:
        """Return the roots D0 - D_n of the test's boundary, with and without the linear variance."""
        roots, vertex = [-z * math.sqrt(self.quadratic), z * math.sqrt(self.quadratic)], z * z * slope / 2
        if (discriminant := vertex * vertex + z * z * (self.linear + self.quadratic)) < 0:
            return roots
        return [*roots, vertex - math.sqrt(discriminant), vertex + math.sqrt(discriminant)]

    def _fit_error_distribution(self, error: float, z: float) -> GeneralizedChi2:
        """Return the distribution of sign(error) (D_n - D) / std, given that D = D_n - error and std = |error| / z.

        A two-sided interval fails more often on the side of the long tail, so one-sided inference needs the skewness.
        """
        std = abs(error) / z or 1.0
        fraction = min(self.quadratic / std / std, 1)
        skewness = (self.weak_signal_slope * fraction + 1.5 * self.lower_slope * (1 - fraction)) / std
        return pearson3(0, 1, min(max(math.copysign(1, error) * skewness, 0), math.sqrt(8)))

    def _compute_z_score(self, margin: float) -> float:
        """Return the least z whose interval contains `margin`. Beyond the 99.9% interval, the variance cannot fall."""
        distance, variance = abs(margin - self.centre), self.linear + self.quadratic
        slope = self.upper_slope if margin > self.centre else -self.lower_slope
        # The interval is a convex hull, so the offset at or beyond `distance` with the least z-score determines z.
        best_offset = max(distance, -2 * variance / slope) if slope > 0 else distance
        candidates = (distance, self.quadratic), (best_offset, variance + slope * best_offset)
        z = max(
            min([_MAX_Z, *(offset / math.sqrt(var) for offset, var in candidates if var > 0)]), 1 / _MAX_Z
        )
        limit = abs(self._compute_endpoints(_MAX_EXTRAPOLATION_Z)[margin > self.centre] - self.centre)
        return min(z, _MAX_EXTRAPOLATION_Z * distance / limit) if z > _MAX_EXTRAPOLATION_Z and limit else z


def estimate_slopes(
    form: HoeffdingDecomposition,
    centre: float,
    variance: Variance,
    sizes: Sequence[int],
    q: Array | Callable[[Array], Array],
    degrees_of_freedom: float,
) -> Uncertainty:
    """Estimate dV_lin / dD. `q` is the matrix Q, or a function that multiplies by Q, for Hutchinson's estimator."""
    influence, linear, quadratic = variance
    if isinstance(q, np.ndarray):
        q_influence, sketch, q_sketch = q @ influence, q, q @ q.T
    else:
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (sum(sizes), _PROBE_COUNT)) / _PROBE_COUNT**0.5
        max_influence = abs(influence).max() or 1.0
        product = q(np.column_stack([influence / max_influence, probes]))
        q_influence, sketch = max_influence * product[:, 0], product[:, 1:]
        q_sketch = q(sketch) if quadratic else np.zeros(sketch.shape)
    squares, row_squares = np.square(influence), np.vecdot(sketch, sketch)
    squared_norm, square_trace = float(influence @ influence), float(row_squares.sum())
    slope = _divide_dot_product(influence, 4 * q_influence + squares, squared_norm)
    # Under a weak signal, l is mostly noise, so the interval also allows for a signal along Q's leading eigenvectors.
    weak_signal_slope = 4 * _divide_dot_product(sketch, q_sketch, square_trace) if quadratic else 0.0
    slopes = min(slope, weak_signal_slope) if form.has_either_sign else slope, max(slope, weak_signal_slope)
    contributions, total_variance = squares + 2 * row_squares, squared_norm + 2 * square_trace
    has_dominant_rows = any(
        _has_dominant_rows(contributions[rows], total_variance) for rows in get_group_slices(sizes)
    )
    return Uncertainty(
        centre, linear, quadratic, *slopes, weak_signal_slope, degrees_of_freedom, has_dominant_rows
    )


def _has_dominant_rows(variances: Array, total_variance: float) -> bool:
    """A sample with zero variance also qualifies, because its variance may come from an unobserved rare event."""
    dominant_count, variance = min(_MAX_DOMINANT_ROWS, len(variances) // 8), variances.sum()
    dominant_sum = np.sort(variances)[len(variances) - dominant_count :].sum()
    return bool(dominant_sum >= 0.75 * variance or variance < 1e-12 * total_variance)


def _divide_dot_product(first: Array, second: Array, divisor: float) -> float:
    """Return <first, second> / divisor, or 0 if `divisor` is 0. The unscaled product can overflow or underflow."""
    scale = get_next_power_of_two(abs(first).max())
    return float(np.vdot(first / scale, second)) / (divisor / scale) if divisor else 0.0


@serial_blas
def compute_uncertainty(form: HoeffdingDecomposition) -> Uncertainty:
    q = form.matrix.to_dense() if form.matrix.row_count <= MAX_DENSE_ROWS else form.matrix.create_operator()
    used_row_count = len(blocks := form.get_blocks()) * min(blocks[0].sizes)
    return estimate_slopes(form, form.compute_value(), form.variance, form.sizes, q, used_row_count - 1)
