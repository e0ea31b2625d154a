"""The state behind an `Estimate`, from which the rest of the package computes its results."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ustatx._api.function_references import replace_functions
from ustatx._forms import Form, HoeffdingDecomposition
from ustatx._forms.detached import DetachedForm
from ustatx._forms.normalization import compute_typical_value, require_no_underflow
from ustatx._inference.dependence.interval import compute_clustered_uncertainty
from ustatx._inference.dependence.structure import Dependence
from ustatx._inference.estimated_population import EstimatedPopulation
from ustatx._inference.interval import ConfidenceInterval, Uncertainty
from ustatx._inputs.scaling import standardize_sample
from ustatx._utils.detaching import run_capturing_error
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.parallel import serial_blas
from ustatx._utils.records import cached_property
from ustatx._utils.validation import validate_real
from ustatx.kernels._base import build_kernel_term
from ustatx.kernels._row_distances import get_row_distances
from ustatx.statistics import Statistic
from ustatx.statistics._base import Samples

ColumnKinds: TypeAlias = dict[str, dict[Hashable, str]]


class Analysis:
    """A fitted statistic on its samples, after the first pass. After `detach`, only the cached numbers remain."""

    def __init__(
        self, statistic: Statistic, samples: Samples, form: HoeffdingDecomposition, kernel_is_fixed: bool
    ) -> None:
        self.statistic, self.samples, self.form, self.kernel_is_fixed = (
            statistic,
            samples,
            form,
            kernel_is_fixed,
        )
        self._clustered: dict[Dependence, Uncertainty] = {}  # holds only the latest

    def require_rows(self) -> None:
        if isinstance(self.form, DetachedForm):
            self.form.raise_missing_rows()

    @cached_property
    def column_kinds(self) -> ColumnKinds:
        return {sample.name: kinds for sample in self.samples if (kinds := sample.column_kinds) is not None}

    @cached_property
    def variances(self) -> tuple[float, float]:
        """V_lin and V_quad."""
        return self.form.variance[1:]

    @property
    def complete_form(self) -> Form:
        self.require_rows()
        if not isinstance(self.form, Form):
            raise ValueError(
                "algorithm must not be 'incomplete' for witnesses, contributions, blocks or groups"
            )
        return self.form

    @cached_property
    def population(self) -> EstimatedPopulation:
        """The population of the statistic as it was summed, which may be incompletely."""
        has_null = self.statistic.null is not None
        return EstimatedPopulation(self.form, self.statistic.summand_range, self.kernel_is_fixed, has_null)

    @cached_property
    def complete_population(self) -> EstimatedPopulation:
        return self.population.with_all_pairs()

    def detach(self, dependence_keys: Mapping[Dependence, Dependence]) -> Analysis:
        """Return a copy without the rows, after computing the numbers that give the interval and the summary.

        It also keeps the uncertainty under each key of `dependence_keys`, which it stores under that key's value.
        """
        if isinstance(self.form, DetachedForm):
            return self
        detached = Analysis(replace_functions(self.statistic), (), self.form, self.kernel_is_fixed)

        def cache_independent() -> None:
            _ = self.variances, self.complete_population, self.population.moments.uncertainty

        def cache_clustered() -> None:
            for dependence, key in dependence_keys.items():
                detached._clustered[key] = self.get_uncertainty(dependence)

        failures = run_capturing_error(cache_independent), run_capturing_error(cache_clustered)
        failure = failures[0] or failures[1]
        detached.form, detached.column_kinds = DetachedForm(self.form, failure), self.column_kinds
        if "variances" in vars(self):
            detached.variances = self.variances
            detached.population = self.population.detach(failure)
        if "complete_population" in vars(self):
            detached.complete_population = self.complete_population.detach(failure)
        return detached

    def get_uncertainty(self, dependence: Dependence) -> Uncertainty:
        if not dependence:
            return self.population.moments.uncertainty
        if (uncertainty := self._clustered.get(dependence)) is None:
            uncertainty = compute_clustered_uncertainty(self.complete_form, dependence)
            self._clustered = {dependence: uncertainty}
        return uncertainty

    def compute_interval(self, confidence_level: float, dependence: Dependence) -> ConfidenceInterval:
        level = validate_real("confidence_level", confidence_level, 0, 1)
        low, high = self.get_uncertainty(dependence).compute_interval(level)
        minimum, maximum = self.statistic.estimate_range
        return ConfidenceInterval(
            max(self.form.scale * low, minimum), min(self.form.scale * high, maximum), level
        )

    def compute_biased_value(self) -> float:
        """A statistic that has a null hypothesis is 0 under it, where rounding alone could make the value negative."""
        form, has_null = self.complete_form, self.statistic.null is not None
        return form.compute_clipped_biased_value() if has_null else form.compute_biased_value()

    def compute_witness(self, points: Sequence[Any]) -> Array:
        new_rows = self.statistic.read_samples(points, like=self.samples)
        joined = [sample.prepend_rows(rows) for sample, rows in zip(self.samples, new_rows, strict=True)]
        summands = self.statistic.build_summands(joined, centred=False)
        return self.complete_form.compute_witness(summands, new_rows[0].row_count)

    @serial_blas
    def draw_bootstrap(self, count: int, rng: np.random.Generator) -> Array:
        (influence, linear, quadratic), matrix = self.form.variance, self.form.matrix
        linear_part = influence * (math.sqrt(linear) / np.linalg.norm(influence) if linear > 0 else 0)
        factor = math.sqrt(quadratic / 2) / matrix.norm if quadratic else 0.0
        draws, batches = np.empty(count), list(iterate_chunks(count, matrix.row_count, 1 << 22))
        multiply = matrix.create_operator(for_quadratic_forms=True, single_use=len(batches) == 1)
        for batch in batches:
            multipliers = rng.standard_normal((matrix.row_count, batch.stop - batch.start))
            quadratic_forms = np.einsum("ik,ik->k", multipliers, multiply(multipliers))
            draws[batch] = linear_part @ multipliers + factor * quadratic_forms
        return self.form.scale * (self.form.compute_value() + draws)

    def require_no_underflow(self) -> None:
        require_no_underflow(self.statistic.build_summands(self.samples), self.statistic.name)
        for kernel, sample in zip(self.statistic.kernels, self.samples, strict=False):
            term, context = build_kernel_term(kernel, sample, centred=True), self.form.context
            if kernel.value_range and abs(compute_typical_value(term, sample.row_count, context)) < 1e-150:
                metric = getattr(kernel, "metric", "euclidean")
                median = get_row_distances(standardize_sample(sample, kernel.scales), metric).compute_median(
                    context
                )
                raise ValueError(
                    f"every value of {kernel!r} on {sample.name} underflows, because the median distance between "
                    f"rows is {median:.4g}; use a bandwidth near that, or 'median'"
                )


def require_signal(analyses: Sequence[Analysis]) -> None:
    """A bandwidth under which every value underflows would give p = 1 on any data."""
    if not any(analysis.complete_form.compute_null_std() for analysis in analyses):
        for analysis in analyses:
            analysis.require_no_underflow()
