"""A population estimated from data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from ustatx._forms import Form, HoeffdingDecomposition
from ustatx._forms.detached import DetachedForm
from ustatx._forms.spectra import compute_normalized_spectrum, multiply_spectra
from ustatx._inference.interval import Uncertainty, compute_uncertainty
from ustatx._utils.detaching import Detachable, run_capturing_error
from ustatx._utils.indexing import Array, compute_effective_size, get_group_slices
from ustatx._utils.records import cached_property, replace_fields
from ustatx.limits import Spectrum
from ustatx.limits._moments import ScaledMoments, build_degenerate_moments
from ustatx.limits._population import Population


def compute_null_spectrum(form: Form) -> tuple[float, Spectrum]:
    """Return sigma_deg under the null hypothesis, in the scale of `form`, and the spectrum divided by it."""
    sigma_deg, factors = form.get_null_factors()
    spectra = [compute_normalized_spectrum(factor) for factor in factors]
    return sigma_deg, spectra[0] if len(spectra) == 1 else multiply_spectra(*spectra)


class EstimatedMoments(ScaledMoments):
    """`form` provides the mean and variances, and `complete_form` the rest: it is `form`, or its first block.

    What is computed from the rows is cached as a few numbers, which remain after `detach`.
    """

    def __init__(self, form: HoeffdingDecomposition, has_null: bool) -> None:
        self._form, self._has_null, self._is_complete = form, has_null, isinstance(form, Form)
        (_, linear, quadratic), n = form.variance, compute_effective_size(form.sizes)
        self._components = form.get_variance_components() if linear or quadratic else None
        self._block_count, self._block_sizes = 1, tuple(form.sizes)  # independent blocks, of equal sizes
        self._influence_norms: dict[float, Array] = {}  # keyed by the order v
        self._full_ratios: dict[float, float] = {}
        self._conditional_variance_offset = 0.0  # added to sigma_cond^2 by `get_endpoint_moments`
        sigma_cond, sigma_deg = math.sqrt(max(linear, 0) * n) / 2, math.sqrt(quadratic * n * (n - 1) / 2)
        super().__init__(form.scale, form.compute_value(), sigma_cond, sigma_deg)

    @property
    def complete_form(self) -> Form:
        return self._form.get_blocks()[0]

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return compute_uncertainty(self._form)

    def compute_variances(self, sizes: Sequence[int]) -> tuple[float, float]:
        if self._components is None:
            return super().compute_variances(sizes)
        linear, quadratic = self._components.compute_variances(sizes)
        linear += 4 * self._conditional_variance_offset / compute_effective_size(sizes)
        return max(linear, 0), quadratic

    def compute_lyapunov_ratio(self, sizes: Sequence[int], v: float) -> float:
        linear_std, growth = math.sqrt(self.compute_variances(sizes)[0]), np.divide(sizes, self._block_sizes)
        return float(growth @ (self._get_influence_norms(v) / growth / linear_std) ** v)

    def _get_influence_norms(self, v: float) -> Array:
        """Return, for each sample, the v-th root of sum |l_i|^v averaged over the blocks."""
        if v not in self._influence_norms:
            blocks = self._form.get_blocks() if self._is_complete else [self._form]
            magnitudes = abs(np.array([block.variance.influence for block in blocks]))
            scale = magnitudes.max() or 1.0
            powers = ((magnitudes / scale) ** v).mean(0)
            totals = np.array([powers[rows].sum() for rows in get_group_slices(self._block_sizes)])
            self._influence_norms[v] = scale * totals ** (1 / v)
        return self._influence_norms[v]

    def compute_conditional_ratio(self, v: float) -> float:
        if not self.sigma_cond:
            return math.inf
        sizes = self._form.sizes
        ratio = self.compute_lyapunov_ratio(sizes, v)
        return (ratio * compute_effective_size(sizes) ** (v / 2 - 1)) ** (1 / v)

    def compute_full_ratio(self, v: float) -> float:
        if v not in self._full_ratios:
            self._full_ratios[v] = self.complete_form.compute_moment_ratio(v)
        return self._full_ratios[v]

    def sample_centred_summands(self) -> Array:
        return self.complete_form.sample_deviations()

    @cached_property
    def normalized_spectrum(self) -> Spectrum:
        return compute_normalized_spectrum(self._form.matrix, self._form.variance.influence)

    @cached_property
    def null_moments(self) -> tuple[ScaledMoments, float]:
        if not self._has_null:
            raise ValueError("this statistic declares no null hypothesis; pass threshold instead of alpha")
        return build_degenerate_moments(*compute_null_spectrum(self.complete_form)), 1.0

    def with_all_pairs(self) -> EstimatedMoments:
        if self._is_complete:
            return self
        (_, linear, quadratic), block_count = self._form.variance, len(self._form.get_blocks())
        moments, form = replace_fields(self, _is_complete=True, _influence_norms={}), self.complete_form
        moments._block_count, moments._block_sizes = block_count, tuple(form.sizes)
        n = compute_effective_size(form.sizes)
        moments.sigma_cond = math.sqrt(max(linear, 0) * block_count * n) / 2
        moments.sigma_deg = math.sqrt(quadratic * block_count * n * (n - 1) / 2)
        moments.normalized_spectrum = compute_normalized_spectrum(form.matrix, form.variance.influence)
        return moments

    def get_endpoint_moments(self) -> Sequence[ScaledMoments]:
        _ = self.normalized_spectrum, self.null_moments  # cached now, so that the copies share them
        quarter_size = self._block_count * compute_effective_size(self._block_sizes) / 4
        endpoint_moments = []
        for endpoint in self.uncertainty.compute_interval(0.95):
            mean = min(endpoint, 1e30)  # the upper endpoint may be infinite
            linear = self.uncertainty.compute_linear_variance(endpoint) if mean == endpoint else 0.0
            moments = replace_fields(self, mean=mean)
            moments.sigma_cond = math.sqrt(linear * quarter_size) if mean > 0 else 0.0
            moments._conditional_variance_offset = (linear - self.uncertainty.linear) * quarter_size
            endpoint_moments.append(moments)
        return endpoint_moments

    def compute_power_inputs(self) -> None:
        """Cache all that the limits, the power and the bounds of order 3 read from the rows."""
        _ = self.normalized_spectrum, self.uncertainty, self.compute_full_ratio(3)
        if self._has_null:
            _ = self.null_moments

    def detach(self, failure: str | None) -> EstimatedMoments:
        if isinstance(self._form, DetachedForm):
            return self
        self._get_influence_norms(3)
        return replace_fields(self, _form=DetachedForm(self._form, failure))


class EstimatedPopulation(Population, Detachable):
    kind = "estimated"
    moments: EstimatedMoments

    def __init__(
        self,
        form: HoeffdingDecomposition,
        summand_range: float | None,
        kernel_is_fixed: bool,
        has_null: bool,
    ) -> None:
        self.moments = EstimatedMoments(form, has_null)
        self.summand_range, self.kernel_is_fixed = summand_range, kernel_is_fixed
        self.n_samples, self.degree = len(form.sizes), form.degree

    def with_all_pairs(self) -> EstimatedPopulation:
        """Return the population of the complete statistic, which differs if this one omits pairs."""
        moments = self.moments.with_all_pairs()
        return self if moments is self.moments else replace_fields(self, moments=moments)

    def detach(self, failure: str | None) -> Self:
        """Return a copy without the rows, which keeps the results that have been computed. It takes no pass."""
        return replace_fields(self, moments=self.moments.detach(failure))

    def _detach(self) -> Self:
        return self.detach(run_capturing_error(self.moments.compute_power_inputs))
