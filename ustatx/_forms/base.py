"""What every form of a statistic gives to inference."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from ustatx._engine import planner
from ustatx._engine.algorithms.base import MAX_CANCELLATION_ERROR
from ustatx._engine.context import Context
from ustatx._engine.sums import Sums
from ustatx._expression.term import Term, create_parameter, fold_constant_offset
from ustatx._forms.centring import CentredMatrix
from ustatx._forms.pair_weights import PairWeights, get_all_pairs
from ustatx._utils.indexing import Array, get_group_slices
from ustatx._utils.records import cached_property

# Two equal sums of N^2 rounded terms differ by at most about epsilon N |U|. Close pairs are rounded somewhat more.
TIE_ROUNDINGS = 256
_BIASED_ROUNDINGS = 64  # the error of a biased value, in epsilons of its terms; at most 3 was observed


class Variance(NamedTuple):
    """Unbiased estimates of the two parts of Var D_n. `linear` can be negative."""

    influence: Array  # l
    linear: float
    quadratic: float


class VarianceComponents(NamedTuple):
    """Unbiased variances that do not depend on the sample sizes."""

    linear: list[float]  # of each sample's linear part
    degenerate: Array  # of the degenerate part of each pair of samples

    def compute_variances(self, sizes: Sequence[int]) -> tuple[float, float]:
        """Return V_lin and V_quad."""
        quadratic = self.degenerate / get_all_pairs(*sizes).sum_pair_weights()
        return 4 * sum(map(operator.truediv, self.linear, sizes)), 2 * sum(quadratic.ravel().tolist())


def compute_entry_magnitude(sums: Sums) -> float:
    """Return the typical magnitude of a matrix's entries, from its row means and its diagonal."""
    row_means = abs(sums.row_sums).T / sums.group_sizes
    magnitudes = row_means.sum(1) + abs(sums.diagonal)
    return sum(float(magnitudes[rows].mean()) for rows in get_group_slices(sums.group_sizes))


class HoeffdingDecomposition(abc.ABC):
    """An estimate, with its l and Q. All its numbers are multiples of `scale`."""

    min_rows_for_variance = 4
    degree = 2
    has_either_sign = False  # whether the signal can lie on either side of the null

    sizes: Sequence[int]
    scale: float
    algorithm: str
    context: Context

    @abc.abstractmethod
    def compute_value(self) -> float:
        """Return the unbiased estimate."""

    @abc.abstractmethod
    def compute_variance(self) -> Variance: ...

    @abc.abstractmethod
    def build_matrix(self) -> CentredMatrix: ...

    @abc.abstractmethod
    def get_blocks(self) -> Sequence[Form]:
        """Return the complete statistics, on independent blocks of equal sizes, whose mean this is."""

    @cached_property
    def matrix(self) -> CentredMatrix:
        """Q."""
        return self.build_matrix()

    @cached_property
    def variance(self) -> Variance:
        """`compute_variance`, or exactly zero if that is only rounding error."""
        if min(self.sizes) < self.min_rows_for_variance:
            raise ValueError(
                f"a variance needs at least {self.min_rows_for_variance} rows in each sample, got "
                + " and ".join(map(str, self.sizes))
            )
        influence, linear, quadratic = variance = self.compute_variance()
        rounding = (
            16 * self.context.options.epsilon * self.compute_typical_magnitude() / math.sqrt(min(self.sizes))
        )
        return variance if max(linear, 0) + quadratic > rounding**2 else Variance(0 * influence, 0.0, 0.0)

    def get_variance_components(self) -> VarianceComponents | None:
        """Return what gives the variance at other sample sizes, or None if it depends on the effective size alone."""
        return None

    def compute_error_bound(self, biased: bool = False) -> float:
        """Return a bound on the truncation error of the value."""
        return 0.0

    def compute_typical_magnitude(self) -> float:
        """Return the magnitude of the summed values, whose rounding error bounds any spread from below."""
        return self.matrix.raw_norm / self.matrix.row_count


class Form(HoeffdingDecomposition):
    """A complete statistic on its data, after one pass."""

    min_rows: ClassVar[int]  # in each sample, for an unbiased value
    testable_null: ClassVar[str | None]
    is_unbiased: ClassVar[bool] = True  # False for a ratio of estimates

    sums: Sums  # of the first pass

    @classmethod
    @abc.abstractmethod
    def create_batch(
        cls, summands: Sequence[Sequence[Term]], sizes: Sequence[int], context: Context
    ) -> list[Self]:
        """Make the first pass for several statistics at once, so that they share their distances."""

    @abc.abstractmethod
    def compute_biased_value(self) -> float: ...

    @abc.abstractmethod
    def compute_biased_magnitude(self) -> float:
        """Return the magnitude of the terms that cancel in the biased value."""

    @abc.abstractmethod
    def get_null_factors(self) -> tuple[float, Sequence[CentredMatrix]]:
        """Return sigma_deg under the null, and the one or two matrices whose eigenvalues multiply to its spectrum."""

    @abc.abstractmethod
    def compute_null_std(self) -> float: ...

    @abc.abstractmethod
    def compute_null_skewness(self) -> float: ...

    @abc.abstractmethod
    def get_tie_tolerance(self) -> float:
        """Return how far rounding can separate two resampled statistics that are equal."""

    @abc.abstractmethod
    def compute_witness(self, summands: Sequence[Term], point_count: int) -> Array:
        """Return the witness function, unscaled, from summands on some points followed by the rows of the data."""

    def get_blocks(self) -> Sequence[Form]:
        return [self]

    def compute_clipped_biased_value(self) -> float:
        """Return the biased value, or 0 if it is negative by no more than its rounding and truncation errors.

        The value is a squared norm if the kernel is positive definite. That is unknown for a function or a precomputed
        matrix, so a larger negative value is returned as it is.
        """
        if (value := self.compute_biased_value()) >= 0:
            return abs(value)  # not -0.0
        relative_error = _BIASED_ROUNDINGS * self.context.options.epsilon
        relative_error += MAX_CANCELLATION_ERROR if self.sums.is_subquadratic else 0
        tolerance = relative_error * self.compute_biased_magnitude() + self.compute_error_bound(True)
        return 0.0 if -value <= tolerance < math.inf else value

    def adjust_for_clusters(self, pairs: PairWeights, cluster_count: float) -> tuple[Form, float]:
        """Return the form whose summand is estimated from these pairs alone, and the relative error of its scale."""
        return self, 0.0

    def sample_deviations(self) -> Array:
        """Return the summand minus its mean, on a seeded subsample."""
        raise ValueError(f"a statistic of degree {self.degree} has no summand of two rows to sample")

    def compute_moment_ratio(self, order: float) -> float:
        """Return the L_order norm of the centred summand over its L_2 norm. It takes a pass."""
        matrix = self.matrix
        pair_count = matrix.pairs.sum_pair_weights().item()
        centred = fold_constant_offset(
            matrix.raw_term - create_parameter(matrix.sums.totals.item() / pair_count)
        )
        deviation = abs(centred / create_parameter(self.compute_typical_magnitude() or 1.0))
        squares, powers = (
            planner.sum_squares(term, self.sizes, self.context, matrix.sums.is_subquadratic).item()
            for term in (deviation, deviation ** (order / 2))
        )
        return (powers / pair_count) ** (1 / order) / math.sqrt(squares / pair_count) if squares else 1.0
