"""A Gaussian model with a shifted mean."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import linalg

from ustatx import scores
from ustatx._api.estimate import Estimate, get_analysis
from ustatx._api.estimators import estimate
from ustatx._expression.differentiation import differentiate
from ustatx._expression.term import Term, create_parameter
from ustatx._forms import OneSampleForm
from ustatx._forms.spectra import compute_normalized_spectrum
from ustatx._inference.estimated_population import EstimatedMoments
from ustatx._inputs import Sample
from ustatx._utils.indexing import Array
from ustatx._utils.records import cached_property
from ustatx._utils.validation import (
    guard_float64_range,
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_real,
)
from ustatx.kernels import RBF, Kernel, Linear, RadialKernel
from ustatx.kernels._base import needs_scales
from ustatx.kernels._metrics import create_distance_node
from ustatx.kernels._names import KernelLike, as_kernel
from ustatx.limits import Spectrum
from ustatx.limits._bound import Kind
from ustatx.limits._moments import ScaledMoments
from ustatx.limits._population import Population
from ustatx.models._closed_forms import compute_rbf_conditional_ratio, compute_rbf_moments
from ustatx.statistics import KSD, MMD

StatisticName = Literal["mmd", "ksd"]

_MAX_SAMPLE_ENTRIES = 250_000_000  # in one simulated sample
_MAX_DRAWS = 10**7
_SPECTRUM_ROWS = 800
_MOMENT_ROWS = 4000
_MAX_MOMENT_COST = 5e9  # multiply-adds
_MAX_EIGENVALUES = 1500


class GaussianMeanShift:
    """Data from N(mu, covariance), against the target or second sample N(0, covariance).

    Parameters
    ----------
    d : int
        The dimension.
    shift : float or array_like of shape (d,)
        The vector mu, or a scalar for a shift along the first axis.
    covariance : float or array_like of shape (d,) or (d, d), optional
        A variance, a diagonal or a matrix. By default the identity.

    Attributes
    ----------
    score : callable
        The target's score, for `ustatx.ksd2`.

    Examples
    --------
    >>> from ustatx import kernels, models
    >>> model = models.GaussianMeanShift(d=2000, shift=2.0)
    >>> model.population("ksd", kernel=kernels.RBF(2000**0.5))
    Population(mean=1.47225, sigma_cond=0.736586, sigma_full=16.5384, rho=22.4528, kind='certified')
    """

    def __init__(self, d: int, shift: Any, covariance: Any = None) -> None:
        self.d = validate_integer("d", d, 1, 10**8)
        if np.ndim(shift) == 0:
            self.shift = np.zeros(self.d)
            self.shift[0] = validate_real("shift", shift)
        else:
            self.shift = validate_finite_array("shift", shift)
        self.score = scores.Gaussian(0.0, 1.0 if covariance is None else covariance)
        self.covariance = self.score.covariance
        if self.shift.shape != (d,):
            raise ValueError(f"shift must be a scalar or have shape ({d},), got shape {self.shift.shape}")
        if set(self.covariance.shape) - {d}:
            raise ValueError(f"covariance must have shape ({d},) or ({d}, {d}), got {self.covariance.shape}")

    def __repr__(self) -> str:
        return f"<GaussianMeanShift: d = {self.d}, shift of length {self._shift_norm:g}>"

    @property
    def _shift_norm(self) -> float:
        return float(linalg.norm(self.shift))

    @cached_property
    def _has_identity_covariance(self) -> bool:
        return bool((self.covariance == (np.eye(self.d) if self.covariance.ndim == 2 else 1)).all())

    @cached_property
    def _covariance_root(self) -> Array:
        return linalg.cholesky(self.covariance) if self.covariance.ndim == 2 else np.sqrt(self.covariance)

    def sample(self, n: int, *, rng: Any = None) -> Array:
        """Draw `n` rows from the shifted distribution.

        Parameters
        ----------
        n : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        ndarray of shape (n, d)
        """
        return self.sample_target(n, rng=rng) + self.shift

    def sample_target(self, n: int, *, rng: Any = None) -> Array:
        """Draw `n` rows from the target distribution, which is that of the second sample.

        Parameters
        ----------
        n : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        ndarray of shape (n, d)
        """
        validate_integer(f"n, at d = {self.d},", n, 1, _MAX_SAMPLE_ENTRIES // self.d)
        noise = np.random.default_rng(rng).standard_normal((n, self.d))
        return (
            noise @ self._covariance_root
            if self._covariance_root.ndim == 2
            else noise * self._covariance_root
        )

    @guard_float64_range("the population")
    def population(self, statistic: StatisticName, *, kernel: KernelLike | None = None) -> Population:
        """Return the population of "ksd", or of "mmd" in its paired form.

        The moments are exact for the RBF kernel with the identity covariance, and for linear MMD. Otherwise
        they come from a seeded pilot sample, and the population's `kind` is "estimated". The spectrum comes from
        a pilot, except for linear MMD. A "median" bandwidth is the median distance in a seeded sample.

        Parameters
        ----------
        statistic : {"mmd", "ksd"}
        kernel : Kernel or str, optional
            By default RBF for "mmd", and IMQ for "ksd".

        Returns
        -------
        Population
        """
        fitted = fit_model_kernel(self, statistic, kernel)
        if statistic == "mmd" and type(fitted) is Linear and fitted.scales is None:
            return _ModelPopulation(_LinearMoments(self, statistic, fitted))
        is_isotropic_rbf = type(fitted) is RBF and fitted.metric == "euclidean" and fitted.scales is None
        if is_isotropic_rbf and self._has_identity_covariance:
            return _ModelPopulation(_RBFMoments(self, statistic, fitted))
        return _ModelPopulation(_ModelMoments(self, statistic, fitted))

    def simulate(
        self,
        statistic: StatisticName,
        n: int,
        n_draws: int,
        *,
        kernel: KernelLike | None = None,
        rng: Any = None,
    ) -> Array:
        """Simulate independent values of D_n, for comparison with the limits of `population`.

        Parameters
        ----------
        statistic : {"mmd", "ksd"}
        n : int
            The number of rows in each sample.
        n_draws : int
        kernel : Kernel or str, optional
            By default RBF for "mmd", and IMQ for "ksd".
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        ndarray of shape (n_draws,)
        """
        fitted, rng = fit_model_kernel(self, statistic, kernel), np.random.default_rng(rng)
        n, n_draws = validate_integer("n", n, 2), validate_integer("n_draws", n_draws, 1, _MAX_DRAWS)
        return np.array([self._simulate_estimate(statistic, fitted, n, rng).value for _ in range(n_draws)])

    def _simulate_estimate(
        self, statistic: StatisticName, kernel: Kernel, n: int, rng: np.random.Generator, noise_sign: int = 1
    ) -> Estimate:
        """Estimate the statistic on simulated rows. `noise_sign=-1` gives the antithetic sample."""
        row_count = n if statistic == "ksd" else 2 * n
        is_isotropic = (
            isinstance(kernel, RadialKernel) and kernel.metric == "euclidean" and kernel.scales is None
        )
        if self.d > row_count + 1 and is_isotropic and self._has_identity_covariance:
            noise = noise_sign * _draw_rotated_normals(row_count, self.d, rng)
            shift = np.r_[self._shift_norm, np.zeros(row_count)]
            if statistic == "ksd":
                return estimate(_RotatedKSD(kernel, self.d), noise + shift, -(noise + shift))
        else:
            noise, shift = noise_sign * self.sample_target(row_count, rng=rng), self.shift
        if statistic == "ksd":
            return estimate(KSD(kernel), noise + shift, self.score)
        return estimate(MMD(kernel), noise[:n] + shift, noise[n:], estimator="paired")


def fit_model_kernel(model: GaussianMeanShift, statistic: StatisticName, kernel: KernelLike | None) -> Kernel:
    validate_choice("statistic", statistic, ("mmd", "ksd"))
    kernel = as_kernel(("rbf" if statistic == "mmd" else "imq") if kernel is None else kernel)
    if kernel.is_fitted and not needs_scales(kernel):
        return kernel
    return model._simulate_estimate(statistic, kernel, 500, np.random.default_rng(0)).kernel


def _draw_rotated_normals(n: int, d: int, rng: np.random.Generator) -> Array:
    """Draw `n` standard normal rows of R^d, rotated about the first axis into n + 1 columns (Bartlett's factor)."""
    validate_integer("the number of simulated rows", n, 1, math.isqrt(_MAX_SAMPLE_ENTRIES))
    rows = np.tril(rng.standard_normal((n, n + 1)))
    rows[np.arange(n), np.arange(1, n + 1)] = np.sqrt(rng.chisquare(d - 1 - np.arange(n)))
    return rows


@dataclasses.dataclass(frozen=True)
class _RotatedKSD(KSD):
    """KSD on rows of `dimension` columns, of which only the leading, nonzero columns are stored."""

    dimension: int = 1

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        x = samples[0]
        derivative = differentiate(
            self.kernel.build_term(x._replace(needs_derivatives=True)), create_distance_node(x)
        )
        factor = create_parameter(2 * (self.dimension - x.column_count) / x.scale**2)
        return super().build_term(*samples) - derivative * factor


def _subtract_summands(first: EstimatedMoments, second: EstimatedMoments) -> EstimatedMoments:
    """Return the moments of the difference between the summands of two one-sample statistics."""
    a, b = first.complete_form, second.complete_form
    assert isinstance(a, OneSampleForm)
    assert isinstance(b, OneSampleForm)
    summand = a.get_summand() * create_parameter(a.scale) - b.get_summand() * create_parameter(b.scale)
    (form,) = OneSampleForm.create_batch([[summand]], a.sizes, a.context)
    return EstimatedMoments(form, has_null=False)


class _ModelMoments(ScaledMoments):
    """Moments estimated from a pilot sample. Subclasses override those that have closed forms."""

    kind: Kind = "estimated"

    def __init__(self, model: GaussianMeanShift, statistic: StatisticName, kernel: Kernel) -> None:
        self._model, self.statistic, self.kernel = model, statistic, kernel
        super().__init__(*self._compute_moments())

    def _compute_moments(self) -> tuple[float, float, float, float]:
        """Return the scale, and the mean, sigma_cond and sigma_deg as multiples of it."""
        row_count = min(_MOMENT_ROWS, max(_SPECTRUM_ROWS, int(math.sqrt(_MAX_MOMENT_COST / self._model.d))))
        self._moment_pilot = pilot = self._simulate_pilot(row_count, self._model)
        mean = sigma_cond = 0.0
        if self._model.shift.any():
            # The same noise without the shift has D = 0 and g = 0, so it is a control variate. With antithetic
            # noise as well, the error is proportional to the effect, and a small effect is still resolved.
            null = self._simulate_pilot(row_count, self._null_model)
            antithetic = self._simulate_pilot(row_count, self._model, noise_sign=-1)
            antithetic_null = self._simulate_pilot(row_count, self._null_model, noise_sign=-1)
            contrast = [(1, pilot), (1, antithetic), (-1, null), (-1, antithetic_null)]
            mean = sum(sign * moments.mean * (moments.scale / pilot.scale) for sign, moments in contrast) / 2
            self._effect_pilot = effect = _subtract_summands(pilot, null)
            sigma_cond = effect.sigma_cond * (effect.scale / pilot.scale)
        return pilot.scale, mean, sigma_cond, pilot.sigma_deg

    def _simulate_pilot(self, n: int, model: GaussianMeanShift, noise_sign: int = 1) -> EstimatedMoments:
        rng = np.random.default_rng(0)
        result = model._simulate_estimate(self.statistic, self.kernel, n, rng, noise_sign)
        return get_analysis(result).population.moments

    @property
    def _log_scale(self) -> float:
        return math.log(self.scale)

    @cached_property
    def _null_model(self) -> GaussianMeanShift:
        return GaussianMeanShift(self._model.d, 0.0, self._model.covariance)

    @cached_property
    def _spectrum_pilot(self) -> EstimatedMoments:
        return self._simulate_pilot(_SPECTRUM_ROWS, self._model)

    @cached_property
    def _moment_pilot(self) -> EstimatedMoments:
        return self._spectrum_pilot

    def compute_conditional_ratio(self, v: float) -> float:
        return self._effect_pilot.compute_conditional_ratio(v) if self.sigma_cond else math.inf

    def compute_full_ratio(self, v: float) -> float:
        return self._moment_pilot.compute_full_ratio(v)

    def sample_centred_summands(self) -> Array:
        pilot = self._spectrum_pilot
        return pilot.sample_centred_summands() * math.exp(min(math.log(pilot.scale) - self._log_scale, 700))

    @cached_property
    def normalized_spectrum(self) -> Spectrum:
        form = self._spectrum_pilot.complete_form
        return compute_normalized_spectrum(form.matrix, form.variance.influence, is_exact=True)

    @cached_property
    def _third_moments(self) -> tuple[float, float, float]:
        """E g^3, E g h^2 and E h^3, with g and h scaled to variance 1."""
        form = self._spectrum_pilot.complete_form
        if not (form.matrix.norm and form.variance.influence.any()):
            return 0.0, 0.0, 0.0
        g, h = form.variance.influence / form.variance.influence.std(), form.matrix.to_dense()
        h *= len(h) / form.matrix.norm
        return float(np.mean(g**3)), float(np.mean(g * np.square(h).mean(1))), float(np.mean(h * h * h))

    def compute_excess_third_cumulant(self, sizes: Sequence[int]) -> float:
        (n,), (ggg, ghh, hhh) = sizes, self._third_moments
        g, h = self.sigma_cond, self.sigma_deg
        return (8 * ggg * g**3 + 24 * ghh * g * h**2 / (n - 1) + 4 * hhh * h**3 / (n - 1) ** 2) / n**2

    @cached_property
    def null_moments(self) -> tuple[ScaledMoments, float]:
        null = type(self)(self._null_model, self.statistic, self.kernel)
        return null, math.exp(null._log_scale - self._log_scale)


class _RBFMoments(_ModelMoments):
    kind = "certified"

    def _compute_moments(self) -> tuple[float, float, float, float]:
        assert isinstance(self.kernel, RBF)
        self._arguments = self.statistic, self._model.d, float(self.kernel.bandwidth), self._model._shift_norm
        self.closed_form = compute_rbf_moments(*self._arguments)
        return self.closed_form.sigma_full, *self.closed_form.relative_moments

    @property
    def _log_scale(self) -> float:
        return self.closed_form.log_sigma_full

    def compute_conditional_ratio(self, v: float) -> float:
        if not self.sigma_cond:
            return math.inf
        return compute_rbf_conditional_ratio(*self._arguments, self.closed_form, v)


class _LinearMoments(_ModelMoments):
    """For linear MMD, g is normal, and the eigenvalues are twice those of the covariance."""

    kind = "certified"

    def _compute_moments(self) -> tuple[float, float, float, float]:
        covariance, shift = self._model.covariance, self._model.shift
        if covariance.ndim == 2:
            covariance, eigenvectors = linalg.eigh(covariance)
            shift = shift @ eigenvectors
        eigenvalues, eigenspace_indices, counts = np.unique(
            np.broadcast_to(2 * covariance, shift.shape), return_inverse=True, return_counts=True
        )
        projections = np.sqrt(eigenvalues * np.bincount(eigenspace_indices, shift**2))
        sigma_cond = float(linalg.norm(projections))
        sigma_deg = float(linalg.norm(eigenvalues * np.sqrt(counts)))
        leading = (column[-_MAX_EIGENVALUES:] for column in (eigenvalues, projections, counts))
        self.normalized_spectrum = Spectrum.of(*leading).over(sigma_deg, sigma_cond)
        scale = max(sigma_cond, sigma_deg)
        return scale, self._model._shift_norm**2 / scale, sigma_cond / scale, sigma_deg / scale

    def compute_conditional_ratio(self, v: float) -> float:
        return math.sqrt(2) * (math.gamma((v + 1) / 2) / math.sqrt(math.pi)) ** (1 / v)

    def compute_excess_third_cumulant(self, sizes: Sequence[int]) -> float:
        return 0.0  # the features are normal, so the general limit is exact


class _ModelPopulation(Population):
    def __init__(self, moments: _ModelMoments) -> None:
        self.moments, self.kind, self.kernel = moments, moments.kind, moments.kernel
        self.summand_range = MMD(self.kernel).summand_range if moments.statistic == "mmd" else None
        if isinstance(moments, _RBFMoments):  # the logarithms are finite even if the values underflow
            self.log_mean, self.log_sigma_cond, self.log_sigma_full, *_ = moments.closed_form
            self.log_rho = self.log_sigma_full - self.log_sigma_cond
