"""Applies Gaussian matrices in O(n) by the Cantor expansion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from ustatx import _native
from ustatx._engine.algorithms import base, structure
from ustatx._engine.algorithms.base import OUTLIER_PAIR_COST, PlanRequest, StructuredAlgorithm
from ustatx._engine.algorithms.cantor import features, truncation
from ustatx._engine.algorithms.structure import ONES, PILOT_ROW_COUNT, Part, RowBlock, UnsupportedError
from ustatx._engine.algorithms.vectors import SignVectors, Vectors
from ustatx._engine.context import Context
from ustatx._engine.tiling import Task
from ustatx._expression.lowering import lower_graph
from ustatx._expression.operators import EXP
from ustatx._expression.term import Term
from ustatx._utils.indexing import Array, get_evenly_spaced_indices, iterate_chunks

_ROW_COST, _WEIGHT_COST = 500, 50  # NumPy's overhead per row and per weight, in multiply-adds
_MAX_STORED_FEATURES = 1 << 14  # per row of a block
_LEFT, _RIGHT = 0, 1


class CantorExpansion(StructuredAlgorithm):
    """`request.tol` bounds the mean absolute error in each block, relative to the entries' standard deviation."""

    name, setup_multiple = "cantor", 18

    def __init__(self, term: Term, request: PlanRequest, context: Context) -> None:
        super().__init__(term, request, context)
        self._gaussians = [part for part in self.parts if part.matrix != ONES]
        if {part.matrix.kind for part in self._gaussians} != {"gaussian"}:
            raise UnsupportedError(structure.UNSUPPORTED_KERNEL_MESSAGE)
        rows = get_evenly_spaced_indices(self.row_count, 48)
        entry_std = self.evaluate_entries(rows[::2], rows[1::2] if len(rows) > 1 else rows).std()
        # A two-sample statistic adds the errors of four blocks.
        self._choose_degrees(request.tol * entry_std / 4, request)
        tolerance = max(base.MAX_CANCELLATION_ERROR, request.tol) * entry_std
        max_errors = tolerance * np.outer(self.group_sizes, self.group_sizes)
        if entry_std and (base.EPSILON * self.estimate_magnitudes() > max_errors).any():
            raise UnsupportedError(f"cancellation at this bandwidth would exceed tol={request.tol:g}")

    @classmethod
    def supports_term(cls, term: Term) -> bool:
        return EXP in lower_graph(term.graph).operators

    def _choose_degrees(self, tolerance: float, request: PlanRequest) -> None:
        tolerance = max(tolerance / len(self._gaussians), 1e-300)
        pilot = RowBlock(self.coordinates, get_evenly_spaced_indices(self.row_count, PILOT_ROW_COUNT))
        self._check_feature_limit(pilot, tolerance, request.cost_limit / request.vector_count)
        row_counts, self._weight_sums = self._compute_histograms(pilot)
        self._degrees, last_bins, errors = {}, [], []
        for part, counts, sums in zip(self._gaussians, row_counts, self._weight_sums, strict=True):
            d, weight_count = self._get_dimension(part), len(part.right) * request.vector_count
            result = truncation.choose_truncation(
                d, weight_count, counts, sums, tolerance, request.cost_limit
            )
            if result is None:
                raise UnsupportedError(base.COST_LIMIT_MESSAGE)
            self._degrees[part.matrix] = result.degree
            errors.append(result.errors)
            if counts[:, result.last_bin + 1 :].any():
                last_bins.append((part, result.last_bin))
        self.outlier_indices, self.truncation_errors = self._find_outliers(last_bins), np.sum(errors, axis=0)

    def estimate_cost(self, vector_count: int) -> float:
        return self.row_count * self._estimate_row_cost(vector_count)

    def estimate_magnitudes(self) -> Array:
        """Bound an entry of a Gaussian matrix by min(1, t + t'), where t and t' are the rows' squared norms."""
        magnitudes, edges = np.zeros((len(self.group_sizes),) * 2), np.minimum(truncation.BIN_EDGES[:-1], 0.5)
        for left, right in self._weight_sums[..., :-1]:
            magnitudes += np.outer(left @ edges, right.sum(1)) + np.outer(left.sum(1), right @ edges)
        return magnitudes

    def _estimate_row_cost(self, vector_count: int) -> float:
        cost: float = len(self.outlier_indices) * (OUTLIER_PAIR_COST + vector_count)
        for part in self.parts:
            weight_count = len(part.right) * vector_count
            cost += _WEIGHT_COST * weight_count
            if part.matrix != ONES:
                cost += _ROW_COST + self._choose_split(part, weight_count).row_cost
        return cost

    def _get_dimension(self, part: Part) -> int:
        return sum(self.coordinates[left].source.column_count for left, _, _ in part.matrix.factors)

    def _choose_split(self, part: Part, weight_count: int) -> features.Split:
        return features.choose_split(self._get_dimension(part), self._degrees[part.matrix], weight_count)

    def _build_layout(self, part: Part, vector_count: int) -> features.Layout:
        weight_count = len(part.right) * vector_count
        return features.build_layout(self._get_dimension(part), self._degrees[part.matrix], weight_count)

    def _check_feature_limit(self, pilot: RowBlock, tolerance: float, cost_limit: float) -> None:
        """Raise UnsupportedError before any pass over the data if the `pilot` rows need too many features."""
        for part in self._gaussians:
            squared_norms = sorted(_scale_coordinates(pilot, part, _LEFT)[1].tolist())
            degree = truncation.estimate_degree(squared_norms[pilot.row_count * 7 // 8], tolerance)
            feature_count = math.comb(degree + self._get_dimension(part), degree)
            cost = self.row_count * (_ROW_COST + 3 * feature_count * len(part.right))
            if feature_count > truncation.MAX_FEATURES or cost > cost_limit:
                raise UnsupportedError(
                    f"tol needs at least {Decimal(feature_count):.1e} features, which is slower than the exact sum"
                )

    def _run_pass(
        self, sizes: Sequence[int], vector_count: int, cost: float, evaluate: Callable, accumulate: Callable
    ) -> None:
        """`cost` is in multiply-adds per row."""
        row_width = 16 + vector_count * max(len(part.right) for part in self.parts) + cost / 500
        self.run_row_tasks(sizes, row_width, self.row_count * cost / 2, evaluate, accumulate)

    def _compute_histograms(self, pilot: RowBlock) -> tuple[Array, Array]:
        """Return each Gaussian's row counts (groups, bins) and sums of absolute weights (2 sides, groups, bins)."""
        bounds = [_bound_coefficients(part, pilot) for part in self._gaussians]
        row_counts = np.zeros((len(self._gaussians), len(self.group_sizes), truncation.BIN_COUNT))
        weight_sums = np.zeros((len(self._gaussians), 2, *row_counts.shape[1:]))

        def evaluate(task: Task) -> list[tuple[Array, list[Array]]]:
            block, histograms = RowBlock(self.coordinates, task.rows), []
            for part, part_bounds in zip(self._gaussians, bounds, strict=True):
                bins = _compute_bin_indices(block, part)
                counts = np.bincount(bins, minlength=truncation.BIN_COUNT)
                with np.errstate(over="ignore", invalid="ignore"):  # only the unused last bin can overflow
                    sums = [
                        bound.item() * counts
                        if monomials == [()]
                        else np.bincount(bins, bound @ abs(block.evaluate_monomials(monomials)), len(counts))
                        for monomials, bound in zip([part.left, part.right], part_bounds, strict=True)
                    ]
                histograms.append((counts, sums))
            return histograms

        def accumulate(task: Task, histograms: list[tuple[Array, list[Array]]]) -> None:
            for k, (counts, sums) in enumerate(histograms):
                row_counts[k, task.row_group] += counts
                weight_sums[k, :, task.row_group, :-1] += np.array(sums)[:, :-1]

        self._run_pass(self.group_sizes, 1, _ROW_COST * len(self._gaussians), evaluate, accumulate)
        return row_counts, weight_sums

    def _find_outliers(self, last_bins: Sequence[tuple[Part, int]]) -> Array:
        outliers = [np.zeros(0, np.intp)]

        def evaluate(task: Task) -> Array:
            block = RowBlock(self.coordinates, task.rows)
            is_outlier = [_compute_bin_indices(block, part) > last_bin for part, last_bin in last_bins]
            return task.rows.start + np.flatnonzero(np.any(is_outlier, axis=0))

        if last_bins:
            cost = _ROW_COST * len(last_bins)
            self._run_pass(self.group_sizes, 1, cost, evaluate, lambda _, indices: outliers.append(indices))
        return np.concatenate(outliers)

    def _get_max_feature_count(self) -> int:
        return max(len(part.right) * self._choose_split(part, 1).feature_count for part in self._gaussians)

    def _iterate_batches(self, vector_count: int) -> Iterator[slice]:
        """Split the vectors into batches whose moments fit in memory."""
        return iterate_chunks(vector_count, self._get_max_feature_count(), truncation.MAX_FEATURES // 2)

    def _compute_moments(
        self, vectors: Vectors, batch: slice, sizes: Sequence[int], sides: Sequence[tuple[Part, int]]
    ) -> tuple[list[Array], Array]:
        """Return the (groups, 1 + features, monomials, vectors) moments of each of `sides`, and the diagonal's forms.

        On the feature axis, entry 0 is the sum of the weights, and entry 1 uses the degree-0 feature minus 1.
        """
        vector_count = batch.stop - batch.start
        totals: list[list[Any]] = [[0.0] * len(sizes) for _ in sides]
        diagonal_forms = np.zeros((len(sizes), vector_count))

        def evaluate_dense(task: Task) -> tuple[list[Array], Array]:
            block, outliers = self.read_inlier_block(task.rows)
            weights, results = vectors.to_dense(task.rows, batch), []
            weights[:, outliers] = 0
            for part, side in sides:
                monomials = part.right if side else part.left
                values = block.evaluate_monomials(monomials)
                if part.matrix == ONES:
                    results.append((values @ weights.T)[None])
                    continue
                weighted = (
                    weights if monomials == [()] else (values[:, None] * weights).reshape(-1, block.row_count)
                )
                (z, t), layout = _scale_coordinates(block, part, side), self._build_layout(part, vector_count)
                moments = np.zeros((1 + layout.feature_count, len(weighted)))
                _native.core.contract_features(layout, z, np.exp(-t / 2), weighted, moments[1:], False)
                moments[0], moments[1] = weighted.sum(1), weighted @ np.expm1(-t / 2)
                results.append(moments.reshape(len(moments), -1, vector_count))
            return results, np.square(weights, out=weights) @ block.compute_diagonal(self.parts)

        def evaluate_signs(task: Task) -> tuple[list[Array], Array]:
            """Store every feature, because signed sums by table lookup are cheaper than the contraction."""
            (block, outliers), results = self.read_inlier_block(task.rows), []
            for part, side in sides:
                values = block.evaluate_monomials(part.right if side else part.left)[None]
                if part.matrix != ONES:
                    z, t = _scale_coordinates(block, part, side)
                    recurrence = features.build_recurrence(len(z), self._degrees[part.matrix])
                    feature_values = _native.core.compute_features(recurrence, z, np.exp(-t / 2))
                    feature_values[0] = np.expm1(-t / 2)
                    values = np.concatenate([values, feature_values[:, None] * values])
                values[..., outliers] = 0
                sums = vectors.multiply(values.reshape(-1, block.row_count), task.rows, batch)
                results.append(sums.reshape(len(values), -1, vector_count))
            return results, np.delete(block.compute_diagonal(self.parts), outliers).sum()

        def accumulate(task: Task, result: tuple[list[Array], Array]) -> None:
            for total, moments in zip(totals, result[0], strict=True):
                total[task.row_group] += moments
            diagonal_forms[task.row_group] += result[1]

        if isinstance(vectors, SignVectors) and self._get_max_feature_count() <= _MAX_STORED_FEATURES:
            cost = self._estimate_row_cost(vector_count // 4 + 1)
            self._run_pass(sizes, 1, cost, evaluate_signs, accumulate)
        else:
            cost = self._estimate_row_cost(vector_count)
            self._run_pass(sizes, vector_count, cost, evaluate_dense, accumulate)
        return [np.array(total) for total in totals], diagonal_forms

    def compute_inlier_forms(self, vectors: Vectors, sizes: Sequence[int]) -> Array:
        forms = np.zeros((len(sizes), len(sizes), vectors.count))
        sides = [(part, _RIGHT) for part in self.parts]
        sides += [(part, _LEFT) for part in self.parts if not _has_equal_sides(part)]
        for batch in self._iterate_batches(vectors.count):
            moments, diagonal_forms = self._compute_moments(vectors, batch, sizes, sides)
            left_moments = iter(moments[len(self.parts) :])
            for part, right in zip(self.parts, moments, strict=False):
                left = right if _has_equal_sides(part) else next(left_moments)
                forms[..., batch] += np.einsum("gflk,hflk->ghk", left, _apply_coefficients(part, right))
            forms[np.arange(len(sizes)), np.arange(len(sizes)), batch] -= diagonal_forms
        return forms

    def compute_inlier_product(self, factor: Array, sizes: Sequence[int], block_weights: Array) -> Array:
        product = np.zeros(factor.shape)
        for batch in self._iterate_batches(factor.shape[1]):
            self._multiply_batch(factor[:, batch], sizes, block_weights, product[:, batch])
        return product

    def _multiply_batch(self, factor: Array, sizes: Sequence[int], block_weights: Array, out: Array) -> None:
        vector_count, sides = factor.shape[1], [(part, _RIGHT) for part in self.parts]
        right_moments, _ = self._compute_moments(Vectors(factor), slice(0, vector_count), sizes, sides)
        weighted_moments = [
            np.tensordot(block_weights, _apply_coefficients(part, moments), 1)
            for part, moments in zip(self.parts, right_moments, strict=True)
        ]
        leading_moments = [moments[:, :2].copy() for moments in weighted_moments]
        for moments in weighted_moments:
            moments[:, 1:2] = 0  # the degree-0 feature minus 1 is applied separately, with expm1

        def evaluate(task: Task) -> Array:
            (block, outliers), g = self.read_inlier_block(task.rows), task.row_group
            total = -block_weights[g, g] * block.compute_diagonal(self.parts) * factor[task.rows].T
            for part, moments, leading in zip(self.parts, weighted_moments, leading_moments, strict=True):
                left = block.evaluate_monomials(part.left)
                total += leading[g, 0].T @ left
                if part.matrix != ONES:
                    z, t = _scale_coordinates(block, part, _LEFT)
                    layout = self._build_layout(part, vector_count)
                    values = np.outer(leading[g, 1], np.expm1(-t / 2))
                    feature_moments = moments[g, 1:].reshape(layout.feature_count, -1)
                    _native.core.contract_features(layout, z, np.exp(-t / 2), values, feature_moments, True)
                    total += np.einsum("li,lki->ki", left, values.reshape(-1, vector_count, block.row_count))
            total[:, outliers] = 0
            return total.T

        cost = self._estimate_row_cost(vector_count)
        self._run_pass(
            sizes, vector_count, cost, evaluate, lambda task, total: np.copyto(out[task.rows], total)
        )


def _bound_coefficients(part: Part, pilot: RowBlock) -> list[Array]:
    """Return u and v with |C[l, r]| <= u[l] v[r], chosen to be tight at the upper quartile of the `pilot` rows."""
    if part.coefficients.size == 1:
        return [np.sqrt(abs(part.coefficients[0]))] * 2
    index = pilot.row_count * 3 // 4
    left, right = (np.sort(abs(pilot.evaluate_monomials(side)))[:, index] for side in (part.left, part.right))
    left, right = np.where(left, left, 1), np.where(right, right, 1)
    root_magnitudes = np.sqrt(abs(part.coefficients) * np.outer(left, right))
    return [root_magnitudes.max(1) / left, root_magnitudes.max(0) / right]


def _has_equal_sides(part: Part) -> bool:
    return part.left == part.right and part.matrix.has_equal_sides


def _apply_coefficients(part: Part, right_moments: Array) -> Array:
    """Return the array to contract with the left moments.

    With e and e' the two rows' degree-0 features minus 1, the degree-0 term of a Gaussian matrix is e + e' + e e'.
    """
    result = np.ascontiguousarray(part.coefficients @ right_moments)
    if part.matrix != ONES:
        result[:, 0], result[:, 1] = result[:, 1].copy(), result[:, 0] + result[:, 1]
    return result


def _scale_coordinates(block: RowBlock, part: Part, side: int) -> tuple[Array, Array]:
    """Return the coordinates z in which the Gaussian is exp(-|z - z'|^2 / 2), and the squared norms t = |z|^2."""
    scaled = [
        math.sqrt(2 * rate) * block.get_coordinates(indices[side]) for *indices, rate in part.matrix.factors
    ]
    z = scaled[0] if len(scaled) == 1 else np.concatenate(scaled)
    return z, np.einsum("ki,ki->i", z, z)


def _compute_bin_indices(block: RowBlock, part: Part) -> Array:
    """Bin each row by the larger of its left and right squared norms."""
    squared_norms = _scale_coordinates(block, part, _LEFT)[1]
    if not part.matrix.has_equal_sides:
        squared_norms = np.maximum(squared_norms, _scale_coordinates(block, part, _RIGHT)[1])
    return truncation.get_bin_indices(squared_norms)
