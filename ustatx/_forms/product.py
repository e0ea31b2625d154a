"""The mean product of two centred summands on the same rows: HSIC, dCov and dCor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.operations import Reduce
from ustatx._engine.sums import Sums
from ustatx._expression.term import Term, create_parameter
from ustatx._forms.base import TIE_ROUNDINGS, Form, Variance, compute_entry_magnitude
from ustatx._forms.centring import CentredMatrix
from ustatx._forms.contrast import compute_weighted_means
from ustatx._forms.normalization import run_first_pass
from ustatx._forms.pair_weights import PairWeights
from ustatx._forms.spectra import compute_cubed_trace
from ustatx._utils.indexing import Array
from ustatx._utils.records import cached_property


class ProductForm(Form):
    """`a` and `b` are the two matrices, and `sums` belongs to the product of their raw entries."""

    min_rows, min_rows_for_variance, testable_null, degree = 4, 5, "independent", 4

    def __init__(self, a: CentredMatrix, b: CentredMatrix, sums: Sums, scale: float) -> None:
        self.a, self.b, self.sums, self.scale = a, b, sums, scale
        self.sizes, self.context, self.algorithm = a.sizes, a.context, sums.algorithm
        self._degrees_of_freedom = a.pairs.degrees_of_freedom.item()

    @classmethod
    def create_batch(
        cls, summands: Sequence[Sequence[Term]], sizes: Sequence[int], context: Context
    ) -> list[Self]:
        forms = []
        for (a, b), (a_sums, b_sums, sums) in run_first_pass(summands, sizes, context):
            matrices = CentredMatrix(a.term, a_sums, context), CentredMatrix(b.term, b_sums, context)
            forms.append(cls(*matrices, sums, a.scale * b.scale or math.ulp(0)))
        return forms

    def centre_on(self, pairs: PairWeights, factor: float = 1.0) -> Self:
        """Return `factor` times the statistic of the two matrices, each centred on these pairs. It takes passes."""
        a, b = self.a.centre_on(pairs) * create_parameter(factor), self.b.centre_on(pairs)
        a_sums, b_sums, sums = planner.execute(Reduce(self.sizes), [a, b, a * b], self.context)
        # What remains may be rounding error alone, as when a variable only identifies the clusters.
        a_limit, b_limit = (
            (TIE_ROUNDINGS * self.context.options.epsilon * m.raw_norm) ** 2 for m in (self.a, self.b)
        )
        has_signal = float(a_sums.squares.item() > a_limit and b_sums.squares.item() > b_limit)
        first = CentredMatrix(a * has_signal, a_sums.multiply(has_signal), self.context)
        second = CentredMatrix(b * has_signal, b_sums.multiply(has_signal), self.context)
        return type(self)(first, second, sums.multiply(has_signal), self.scale)

    def adjust_for_clusters(self, pairs: PairWeights, cluster_count: float) -> tuple[Form, float]:
        """The centring correction lies in [1, max_correction]. Use the midpoint, and report its relative error."""
        max_correction = self._compute_max_correction(cluster_count)
        return self.centre_on(pairs, (1 + max_correction) / 2), (max_correction - 1) / (max_correction + 1)

    def _compute_max_correction(self, cluster_count: float) -> float:
        """Return how much more centring shrinks a product if each cluster's rows are equal than if independent."""
        return (cluster_count - 1) / (cluster_count - 3) * (self.sizes[0] - 3) / (self.sizes[0] - 1)

    @cached_property
    def total(self) -> float:
        """T, the sum of the products of the centred entries."""
        # A truncated sum treats outlying rows exactly, and its error bound holds for the corrected total.
        is_truncated = self.sums.truncation_errors is not None
        if is_truncated or not (self.a.is_dominated_by_rows or self.b.is_dominated_by_rows):
            return self.sums.totals.item() - self.a.compute_centring_correction(self.b).item()
        if not (self.a.norm and self.b.norm):
            return 0.0
        return planner.execute(Reduce(self.sizes), [self.a.term * self.b.term], self.context)[0].totals.item()

    def compute_error_bound(self, biased: bool = False) -> float:
        """The summed errors of a factor's entries also bound those of its row sums."""
        if self.sums.truncation_errors is None:
            return 0.0
        (n,), factors = self.sizes, (self.a.sums, self.b.sums)
        a, b, product = (
            0.0 if s.truncation_errors is None else s.truncation_errors.sum() for s in (*factors, self.sums)
        )
        a_rows, b_rows = (abs(sums.row_sums[0] + biased * sums.diagonal).max() for sums in factors)
        row_weight = 3 / n if biased else 2 / (n - 2) + n / ((n - 1) * (n - 2))
        error = product + (a * b_rows + b * a_rows + a * b) * row_weight
        return float(error) / (
            self.a.pairs.sum_pair_weights(True).item() if biased else self._degrees_of_freedom
        )

    def get_normalizer(self) -> float:
        """Return the factor that turns T into the statistic."""
        return 1 / self._degrees_of_freedom

    def get_factor_terms(self) -> tuple[Term, Term]:
        """Return two terms whose product sums to T under any permutation. Only one of them needs to be centred."""
        return self.a.term, self.b.term if self.b.is_dominated_by_rows else self.b.raw_term

    def compute_value(self) -> float:
        return self.total * self.get_normalizer()

    def compute_biased_value(self) -> float:
        return _compute_doubly_centred_mean(self.sums.totals.item(), self.a.sums, self.b.sums)

    def compute_biased_magnitude(self) -> float:
        return compute_entry_magnitude(self.a.sums) * compute_entry_magnitude(self.b.sums)

    def _build_projection(self) -> Term:
        """Return P, whose row sums and centred form give l and Q."""
        return self.a.term * self.b.term * bool(self.a.norm and self.b.norm)

    def build_matrix(self) -> CentredMatrix:
        term = self._build_projection()
        (sums,) = planner.execute(Reduce(self.sizes, row_sum_indices=[0]), [term], self.context)
        return CentredMatrix(term, sums, self.context, 1 / self.a.pairs.degrees_of_freedom)

    def compute_variance(self) -> Variance:
        (n,), row_sums = self.sizes, self.matrix.sums.row_sums[0]
        influence = 2 * (n - 2) * (row_sums - row_sums.mean()) / (self._degrees_of_freedom * (n - 4))
        quadratic = 2 * self.matrix.norm**2 * (n - 1) * (n - 2) ** 2 / ((n - 2) * (n - 3) * (n - 4) + 2)
        linear = n / (n - 1) * float(np.square(influence).sum()) - 2 * (n - 2) / (n - 4) * quadratic
        return Variance(influence, linear, quadratic)

    def get_null_factors(self) -> tuple[float, Sequence[CentredMatrix]]:
        return self.a.norm * self.b.norm * self.get_normalizer(), [self.a, self.b]

    def compute_null_std(self) -> float:
        return self.get_null_factors()[0] * math.sqrt(2 / self._degrees_of_freedom)

    def compute_null_skewness(self) -> float:
        """It is exact for sum A_ij B_p(i)p(j), from the traces of the cubes and the sums of the cubed entries."""
        cubes = [(matrix.term / create_parameter(matrix.norm)) ** 3 for matrix in (self.a, self.b)]
        a, b = (sums.totals.item() for sums in planner.execute(Reduce(self.sizes), cubes, self.context))
        s, t = compute_cubed_trace(self.a), compute_cubed_trace(self.b)
        _, n2, n3, n4, n5, n6 = np.cumprod(self.sizes[0] - np.arange(6.0))  # falling factorials
        third_moment = a * b * (4 / n2 + 24 / n3 + 56 / n4) + 8 * s * t / n3 + 24 * (s - a) * (t - b) / n4
        third_moment += (s - 2 * a) * (t - 2 * b) * (48 / n5 + 64 / n6)
        return float(third_moment / (2 / self._degrees_of_freedom) ** 1.5)

    def get_tie_tolerance(self) -> float:
        """Each factor's rounding error is multiplied by the other's centred values."""
        magnitude = self.a.raw_norm * self.b.norm + self.a.norm * self.b.raw_norm
        if not (self.a.norm and self.b.norm):
            magnitude = self.a.raw_norm * self.b.raw_norm
        truncation = 2e-12 * (
            self.sums.truncation_errors is not None
        )  # each permutation has its own expansion
        return (TIE_ROUNDINGS * self.context.options.epsilon + truncation) * magnitude * self.get_normalizer()

    def compute_witness(self, summands: Sequence[Term], point_count: int) -> Array:
        """It is the embedding of the joint distribution, minus the product of those of the marginals."""
        (a, b), weights = summands, np.full(self.sizes, 1 / self.sizes[0])
        joint, x, y = (
            compute_weighted_means(term, point_count, weights, self.context) for term in (a * b, a, b)
        )
        return joint - x * y

    def compute_typical_magnitude(self) -> float:
        return self.get_null_factors()[0]


class CorrelationForm(ProductForm):
    """The product, divided by the root of each summand's product with itself; or 0 if that divisor is 0."""

    is_unbiased = False

    def __init__(self, a: CentredMatrix, b: CentredMatrix, sums: Sums, scale: float) -> None:
        super().__init__(a, b, sums, 1.0)

    def _compute_max_correction(self, cluster_count: float) -> float:
        return 1.0  # the shrinkage cancels in the ratio

    def get_normalizer(self) -> float:
        return 1 / self.a.norm / self.b.norm if self.a.norm and self.b.norm else 0.0

    def compute_value(self) -> float:
        return max(-1.0, min(1.0, super().compute_value()))

    def compute_biased_value(self) -> float:
        return max(-1.0, min(1.0, self._normalize_biased(super().compute_biased_value())))

    def compute_biased_magnitude(self) -> float:
        return self._normalize_biased(super().compute_biased_magnitude())

    def _normalize_biased(self, value: float) -> float:
        x, y = (
            _compute_doubly_centred_mean(sums.squares.item(), sums, sums)
            for sums in (self.a.sums, self.b.sums)
        )
        return value / math.sqrt(x) / math.sqrt(y) if min(x, y) > 0 else 0.0

    def _build_projection(self) -> Term:
        if not self.get_normalizer():
            return super()._build_projection()
        a, b = (
            m.term * create_parameter(math.sqrt(self._degrees_of_freedom) / m.norm) for m in (self.a, self.b)
        )
        correlation = create_parameter(self.compute_value())
        # This is A B - R (A^2 + B^2) / 2, in a form that does not cancel as R nears 1.
        return (1 - correlation) * a * b - correlation / 2 * (a - b) ** 2


def _compute_doubly_centred_mean(off_diagonal_total: float, a: Sums, b: Sums) -> float:
    n = len(a.diagonal)
    a_rows, b_rows = a.row_sums[0] + a.diagonal, b.row_sums[0] + b.diagonal
    total = off_diagonal_total + (a.diagonal * b.diagonal).sum()
    return float(total - 2 * (a_rows * b_rows).sum() / n + a_rows.sum() * b_rows.sum() / n**2) / n**2
