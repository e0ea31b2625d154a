"""Penalised least squares, with an optional unpenalised affine term."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ustatx_relu._gram import compute_gram, solve_positive_definite
from ustatx_relu._validation import Array

# Gradient flow for a time T is closest to ridge with alpha = 1 / (3.437 T): the shrinkage factors differ by <= 0.114.
STOP_TIME_FACTOR = 3.437
_MIN_RELATIVE_ALPHA = (
    1e-14  # relative to the Gram matrix's trace; below it, rounding error exceeds the penalty
)
_BATCH_ELEMENTS = 2**22


def split_batches(row_count: int, column_count: int, min_size: int = 1) -> list[slice]:
    """Split the rows into slices of about `_BATCH_ELEMENTS` elements, and at least `min_size` rows."""
    batch_size = max(1, min_size, _BATCH_ELEMENTS // column_count)
    return [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]


class Penalty(NamedTuple):
    """The ridge penalty `alpha` or, with `use_early_stopping`, the gradient flow that is closest to it."""

    alpha: float
    use_early_stopping: bool = False

    def solve_system(self, gram: Array, target: Array, trace: float) -> Array:
        """Return (gram + alpha I)^-1 target, or its gradient-flow counterpart. `gram` is overwritten."""
        if not self.alpha >= _MIN_RELATIVE_ALPHA * trace:
            raise ValueError(
                f"alpha must be at least {_MIN_RELATIVE_ALPHA * trace:.3g} to exceed the rounding error on "
                f"this data, got {self.alpha:.3g}; standardize X, or increase the penalty"
            )
        if not self.use_early_stopping:
            gram.flat[:: len(gram) + 1] += self.alpha
            return solve_positive_definite(gram, target)
        eigenvalues, eigenvectors = linalg.eigh(gram.T, overwrite_a=True, driver="evd")
        rate = 2 / (STOP_TIME_FACTOR * self.alpha)
        exponents = np.maximum(rate * eigenvalues, math.ulp(1.0))
        return eigenvectors @ (rate * -np.expm1(-exponents) / exponents * (target @ eigenvectors))


class LeastSquares:
    """A weighted problem. Each solver returns the penalised coefficients, the intercept and the slopes."""

    def __init__(self, X: Array, y: Array, weights: Array, skip: bool) -> None:
        self.sqrt_weights = np.sqrt(weights)
        self.y_offset = float(np.average(y, weights=weights)) if skip else 0.0
        self.target = self.sqrt_weights * (y - self.y_offset)
        # An orthonormal basis of the weighted affine functions, and each basis vector's intercept and slopes
        self.basis: Array = np.empty((len(X), 0))
        self.basis_coef: Array = np.empty((X.shape[1] + 1, 0))
        if skip:
            self.basis, self.basis_coef = self._compute_affine_basis(X, weights)

    def _compute_affine_basis(self, X: Array, weights: Array) -> tuple[Array, Array]:
        """Return `basis` and `basis_coef`. Collinear columns are allowed, and share their slope."""
        shifted = X - X[0]  # makes a constant column exactly 0
        mean = np.average(shifted, axis=0, weights=weights)
        columns = self.sqrt_weights[:, None] * np.column_stack([np.ones(len(X)), shifted - mean])
        norms = np.sqrt(np.square(columns).sum(axis=0))
        norms[norms == 0] = np.inf
        basis, singular_values, right_vectors = linalg.svd(columns / norms, full_matrices=False)
        is_nonzero = singular_values > 1e-10
        basis_coef = right_vectors[is_nonzero].T / singular_values[is_nonzero] / norms[:, None]
        basis_coef[0] -= (X[0] + mean) @ basis_coef[1:]
        return basis[:, is_nonzero], basis_coef

    def _subtract_affine(self, values: Array) -> Array:
        return values - self.basis @ (self.basis.T @ values)

    def _fit_affine(self, projected_fit: Array) -> tuple[float, Array]:
        """Return the intercept and slopes. `projected_fit` is the penalised fit's projection on `basis`."""
        coef = self.basis_coef @ (self.target @ self.basis - projected_fit)
        return self.y_offset + float(coef[0]), coef[1:]

    def solve_dual(self, gram: Array, penalty: Penalty) -> tuple[Array, float, Array]:
        """Solve for one coefficient per row, from the rows' Gram matrix, which is overwritten."""
        gram *= self.sqrt_weights
        gram *= self.sqrt_weights[:, None]
        trace, projection = gram.trace(), gram @ self.basis
        if projection.size:
            update = projection - self.basis @ (self.basis.T @ projection) / 2
            left, right = np.hstack([update, self.basis]), np.hstack([self.basis, update])
            for rows in split_batches(*gram.shape):
                gram[rows] -= left[rows] @ right.T
        solution = self._subtract_affine(
            penalty.solve_system(gram, self._subtract_affine(self.target), trace)
        )
        return self.sqrt_weights * solution, *self._fit_affine(solution @ projection)

    def solve_primal(
        self, compute_features: Callable[[slice], Array], width: int, penalty: Penalty
    ) -> tuple[Array, float, Array]:
        """Solve for one coefficient per feature. `compute_features` is called on one row batch at a time."""
        batches = split_batches(len(self.target), width, width // 8)  # each is a pass over the Gram matrix
        projection = np.zeros((self.basis.shape[1], width))
        for rows in batches if projection.size else ():
            projection += (self.basis[rows].T * self.sqrt_weights[rows]) @ compute_features(rows)
        cross_products, target = np.zeros(width), self._subtract_affine(self.target)

        def compute_block(rows: slice) -> Array:
            block = compute_features(rows)
            block *= self.sqrt_weights[rows, None]
            if projection.size:
                block -= self.basis[rows] @ projection
            cross_products[:] += target[rows] @ block  # accumulating here saves a pass over the features
            return block

        gram = compute_gram(map(compute_block, batches), width)
        solution = penalty.solve_system(gram, cross_products, gram.trace() + np.square(projection).sum())
        return solution, *self._fit_affine(projection @ solution)
