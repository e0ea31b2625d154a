"""Decomposes a term into parts of the form M(i, j) * sum_{l, r} C[l, r] left_l(i) right_r(j).

M is a structured matrix, C holds coefficients, and left_l and right_r are monomials in the coordinates of a row.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ustatx._expression import metrics, operators
from ustatx._expression.binding import BoundProgram
from ustatx._expression.lowering import Step
from ustatx._expression.term import Term
from ustatx._inputs.sources.base import RowSource
from ustatx._utils.indexing import Array, get_evenly_spaced_indices

_MAX_MONOMIAL_PRODUCTS = 100_000  # in one product of two polynomials
_MONOMIAL_PRODUCT_COST = 1e5  # in multiply-adds
_MAX_COLUMNS = 40
PILOT_ROW_COUNT = 65  # the size of the subsample from which centres and scales are estimated
UNSUPPORTED_KERNEL_MESSAGE = "the kernel must be the RBF kernel, or sums and products of it"

# These column indices denote derived variables: |z|^2, and the dot product x.s of the two halves of a row [x, s].
_SQUARED_NORM, _HALVES_DOT = -1, -2

Variable: TypeAlias = tuple[int, int]  # (index of the coordinates, column)
Monomial: TypeAlias = tuple[Variable, ...]


class StructuredMatrix(NamedTuple):
    """A matrix with a subquadratic matrix-vector product. Its `factors` refer to coordinates by index.

    - "ones": every entry is 1.
    - "gaussian": exp(-sum rate |z - z'|^2) - 1, with factors (left, right, rate). Subtracting 1 preserves the
      precision at large bandwidths.
    - "signs": the product of sign(z - z') over one or two variables, multiplied by a polynomial that is 0 on ties.
    - "concordance": the same product without that polynomial.
    - "untied": the square of "concordance".
    """

    kind: Literal["ones", "gaussian", "signs", "concordance", "untied"]
    factors: tuple[tuple[Any, ...], ...] = ()

    @property
    def has_equal_sides(self) -> bool:
        """Whether a "gaussian" or "ones" matrix uses the same coordinates for its rows and its columns."""
        return all(left == right for left, right, _ in self.factors)


ONES = StructuredMatrix("ones")
_CONSTANT = (ONES, (), ())
Polynomial: TypeAlias = dict[tuple[StructuredMatrix, Monomial, Monomial], float]


class UnsupportedError(Exception):
    """No subquadratic algorithm applies. The message gives the reason."""


class Coordinates(NamedTuple):
    source: RowSource
    multipliers: bytes
    centre: bytes

    def read_rows(self, rows: slice | Array) -> Array:
        """Return (row - centre) * multipliers, with shape (columns, rows)."""
        z = np.subtract(self.source.read_rows(rows).T, np.frombuffer(self.centre)[:, None], order="C")
        z *= np.frombuffer(self.multipliers)[:, None]
        return z


class Part(NamedTuple):
    matrix: StructuredMatrix
    left: Sequence[Monomial]
    right: Sequence[Monomial]
    coefficients: Array

    @property
    def is_constant(self) -> bool:
        return self.matrix == ONES and self.left == self.right == [()]


class RowBlock:
    """Evaluates coordinates and monomials on `rows`, and caches each variable."""

    def __init__(self, coordinates: Sequence[Coordinates], rows: slice | Array) -> None:
        self.row_count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        self._coordinates, self._rows = coordinates, rows
        self._cache: dict[Hashable, Array] = {}

    def get_coordinates(self, index: int) -> Array:
        if index not in self._cache:
            self._cache[index] = self._coordinates[index].read_rows(self._rows)
        return self._cache[index]

    def _get_variable(self, index: int, column: int) -> Array:
        z = self.get_coordinates(index)
        if column >= 0:
            return z[column]
        if (index, column) not in self._cache:
            operands = (z, z) if column == _SQUARED_NORM else np.split(z, 2)
            self._cache[index, column] = np.einsum("ki,ki->i", *operands)
        return self._cache[index, column]

    def evaluate_monomials(self, monomials: Sequence[Monomial]) -> Array:
        values = np.empty((len(monomials), self.row_count))
        for row, monomial in zip(values, monomials, strict=True):
            row[:] = self._get_variable(*monomial[0]) if monomial else 1
            for variable in monomial[1:]:
                row *= self._get_variable(*variable)
        return values

    def compute_diagonal(self, parts: Sequence[Part]) -> Array:
        """Return the sum of `parts` at i = j."""
        diagonal = np.zeros(self.row_count)
        for matrix, left, right, coefficients in parts:
            entries: Array | float = 1.0
            if matrix.kind == "gaussian" and not matrix.has_equal_sides:
                z = self.get_coordinates
                exponent = sum(rate * np.square(z(a) - z(b)).sum(0) for a, b, rate in matrix.factors)
                entries = np.expm1(-exponent)
            elif matrix != ONES:
                continue
            weighted_right = coefficients @ self.evaluate_monomials(right)
            diagonal += entries * np.einsum("li,li->i", self.evaluate_monomials(left), weighted_right)
        return diagonal


class Decomposition:
    """The `parts` of a term, and the `coordinates` that they refer to. Raises UnsupportedError if there are none."""

    def __init__(self, term: Term, cache: dict[Hashable, Any], cost_limit: float) -> None:
        self._max_products = min(_MAX_MONOMIAL_PRODUCTS, cost_limit / _MONOMIAL_PRODUCT_COST)
        self._indices: dict[Coordinates, int] = {}
        program = BoundProgram([term])
        self._steps, self._cache = program.get_steps(), cache
        self._get_polynomial = functools.cache(self._expand_step)
        polynomial = _apply_affine(self._get_polynomial(len(self._steps) - 1), program.scales[0], 0.0)
        del self._get_polynomial  # breaks the reference cycle
        self.coordinates = list(self._indices)
        entries_by_matrix: dict[StructuredMatrix, dict[tuple[Monomial, Monomial], float]] = {}
        for (matrix, left, right), coefficient in polynomial.items():
            if coefficient:
                entries_by_matrix.setdefault(matrix, {})[left, right] = coefficient
        self.parts = [_create_part(matrix, entries) for matrix, entries in entries_by_matrix.items()]

    def _register_input(self, step: Step) -> tuple[int, int, int]:
        """Return the indices of the left and right coordinates of a metric `step`, and their column count."""
        left, right, multipliers, centre = step.arguments[0]
        if left.column_count > _MAX_COLUMNS:
            raise UnsupportedError(f"it supports at most {_MAX_COLUMNS} columns, got {left.column_count}")
        if centre is None:
            if (key := ("centre", frozenset([left, right]))) not in self._cache:
                self._cache[key] = estimate_centre([left, right], PILOT_ROW_COUNT)
            centre = self._cache[key]
        sides = (Coordinates(source, multipliers or b"", centre) for source in (left, right))
        left_index, right_index = (self._indices.setdefault(side, len(self._indices)) for side in sides)
        return left_index, right_index, left.column_count

    def _expand_step(self, index: int) -> Polynomial:
        """Expand operator(a x + b, c y + e) + offset, where x and y are the step's operands."""
        operator, operands, (a, b, c, e, offset), _ = step = self._steps[index]
        if isinstance(operator, metrics.Metric) and operator not in (metrics.MANHATTAN, metrics.HAMMING):
            return self._expand_metric(step)
        if operator in (operators.IDENTITY, operators.ADD, operators.MULTIPLY):
            x = _apply_affine(self._get_polynomial(operands[0]), a, b)
            if operator is not operators.IDENTITY:
                y = _apply_affine(self._get_polynomial(operands[1]), c, e)
                if operator is operators.ADD:
                    x = {key: x.get(key, 0) + y.get(key, 0) for key in x | y}
                else:
                    x = _multiply_polynomials(x, y, self._max_products)
            return _apply_affine(x, 1, offset)
        pattern = operator, self._steps[operands[0]].operator if operands else None
        if pattern == (operators.EXP, metrics.SQUARED_DISTANCE) and a < 0:
            left, right, _ = self._register_input(self._steps[operands[0]])
            matrix, scale = StructuredMatrix("gaussian", ((left, right, -a),)), math.exp(b)
            return {(matrix, (), ()): scale, _CONSTANT: scale + offset}
        is_concordance = pattern == (operators.SIGN, metrics.DIFFERENCE_PRODUCT)
        if (is_concordance or pattern == (operators.SQRT, metrics.SQUARED_DISTANCE)) and (a, b) == (1, 0):
            left, right, column_count = self._register_input(self._steps[operands[0]])
            if left == right and is_concordance and column_count == 2:
                matrix = StructuredMatrix("concordance", ((left, 0), (left, 1)))
                return {(matrix, (), ()): 1.0, _CONSTANT: offset}
            if left == right and column_count == 1:
                matrix, z = StructuredMatrix("signs", ((left, 0),)), ((left, 0),)
                return {(matrix, z, ()): 1.0, (matrix, (), z): -1.0, _CONSTANT: offset}
        raise UnsupportedError(UNSUPPORTED_KERNEL_MESSAGE)

    def _expand_metric(self, step: Step) -> Polynomial:
        left, right, d = self._register_input(step)
        if step.operator is metrics.LEFT_VALUE:
            return {(ONES, ((left, 0),), ()): 1.0}
        if step.operator is metrics.RIGHT_VALUE:
            return {(ONES, (), ((right, 0),)): 1.0}
        if step.operator is metrics.DOT:
            return {(ONES, ((left, k),), ((right, k),)): 1.0 for k in range(d)}
        is_product = step.operator is metrics.DIFFERENCE_PRODUCT
        column, coefficient, shift = (_HALVES_DOT, -1.0, d // 2) if is_product else (_SQUARED_NORM, -2.0, 0)
        cross: Polynomial = {(ONES, ((left, k),), ((right, (k + shift) % d),)): coefficient for k in range(d)}
        return cross | {(ONES, ((left, column),), ()): 1.0, (ONES, (), ((right, column),)): 1.0}


def estimate_centre(sources: Sequence[RowSource], row_count: int) -> bytes:
    """Return the column medians of `row_count` evenly spaced rows of each distinct source, as float64 bytes."""
    indices = {source: get_evenly_spaced_indices(source.row_count, row_count) for source in sources}
    sorted_columns = np.sort(np.concatenate([source.read_rows(indices[source]) for source in indices]), 0)
    return sorted_columns[len(sorted_columns) // 2].astype(np.float64).tobytes()


def _apply_affine(polynomial: Polynomial, scale: float, offset: float) -> Polynomial:
    scaled = {key: scale * coefficient for key, coefficient in polynomial.items()}
    return scaled | {_CONSTANT: scaled.get(_CONSTANT, 0) + offset}


def _multiply_polynomials(first: Polynomial, second: Polynomial, max_products: float) -> Polynomial:
    if (count := len(first) * len(second)) > max_products:
        raise UnsupportedError(f"it supports at most {max_products:,.0f} monomials, got {count:,}")
    product: Polynomial = collections.defaultdict(float)
    for (a, left_a, right_a), x in first.items():
        for (b, left_b, right_b), y in second.items():
            for matrix, sign in _multiply_matrices(a, b) if x and y else ():
                key = matrix, tuple(sorted(left_a + left_b)), tuple(sorted(right_a + right_b))
                product[key] += sign * x * y
    return product


def _multiply_matrices(a: StructuredMatrix, b: StructuredMatrix) -> Iterator[tuple[StructuredMatrix, float]]:
    """Yield the (matrix, coefficient) terms of the elementwise product of `a` and `b`."""
    if ONES in (a, b):
        yield a if b == ONES else b, 1
    elif a.kind == b.kind == "gaussian":
        rates: dict[tuple[int, int], float] = collections.defaultdict(float)
        for left, right, rate in a.factors + b.factors:
            rates[left, right] += rate
        factors = tuple(sorted((*sides, rate) for sides, rate in rates.items()))
        yield from [(StructuredMatrix("gaussian", factors), 1), (a, -1), (b, -1)]
    elif a.kind == b.kind == "signs" and len(variables := set(a.factors) ^ set(b.factors)) <= 2:
        yield StructuredMatrix("signs", tuple(sorted(variables))) if variables else ONES, 1
    elif a.kind == "concordance" and a == b:
        yield StructuredMatrix("untied", a.factors), 1
    else:
        raise UnsupportedError(f"the product of a {a.kind} matrix and a {b.kind} matrix is not structured")


def _create_part(matrix: StructuredMatrix, entries: dict[tuple[Monomial, Monomial], float]) -> Part:
    left, right = (
        {monomial: k for k, monomial in enumerate(sorted(set(side)))} for side in zip(*entries, strict=True)
    )
    coefficients = np.zeros((len(left), len(right)))
    for (row, column), coefficient in entries.items():
        coefficients[left[row], right[column]] = coefficient
    return Part(matrix, list(left), list(right), coefficients)
