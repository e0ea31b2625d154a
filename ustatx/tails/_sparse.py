"""Sparse operator norms and the restricted eigenvalue. These bounds on a given matrix are deterministic."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
from scipy import linalg

from ustatx._inputs.dense import read_matrix
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.validation import guard_float64_range, validate_integer, validate_real
from ustatx.limits._bound import Bound

_DEFAULT_MAX_SUBSETS = 200_000
_MAX_COST = 1e9  # a subset costs k^3
_CANDIDATE_COUNT, _MAX_GREEDY_SPARSITY = 16, 48


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bracket(Bound):
    """An interval from `lower` to `upper` that contains the true value. They are equal after exact enumeration.

    Attributes
    ----------
    value, lower : float
    """

    _exported_attributes = ("upper",)

    lower: float

    @property
    def upper(self) -> float:
        """The upper endpoint, which equals `value`."""
        return self.value


def _read_symmetric_matrix(name: str, data: Any) -> Array:
    matrix = read_matrix(name, data)
    if matrix.shape[0] != matrix.shape[1] or abs(matrix - matrix.T).max() > 1e-6 * abs(matrix).max():
        raise ValueError(f"{name} must be symmetric, got an asymmetric matrix of shape {matrix.shape}")
    return matrix / 2 + matrix.T / 2


def sparse_opnorm(D: Any, k: int, *, max_subsets: int = _DEFAULT_MAX_SUBSETS) -> Bracket:
    """Compute RIP(k), the largest spectral norm of a k-by-k principal submatrix of the symmetric matrix D.

    It is exact if there are at most `max_subsets` of those, and they take a few seconds at most. Otherwise it is
    bracketed, by a greedy search from below and by norms of the rows from above.

    Parameters
    ----------
    D : array_like of shape (p, p)
    k : int
    max_subsets : int
        At most 2,000,000.

    Returns
    -------
    Bracket
    """
    matrix = _read_symmetric_matrix("D", D)
    p, k = len(matrix), validate_integer("k", k, 1, len(matrix))
    limit = validate_integer("max_subsets", max_subsets, 0, 10 * _DEFAULT_MAX_SUBSETS)
    scale = abs(matrix).max() or 1.0
    matrix, subset_count = matrix / scale, math.comb(p, k)
    if subset_count <= limit and (subset_count == 1 or subset_count * k**3 <= _MAX_COST):
        subsets = itertools.combinations(range(p), k)
        batches = (
            np.array(list(itertools.islice(subsets, chunk.stop - chunk.start)))
            for chunk in iterate_chunks(subset_count, k * k)
        )
        lower = upper = functools.reduce(functools.partial(_compute_max_norm, matrix), batches, 0.0)
    else:
        upper = _compute_upper_bounds(matrix)[k - 1]
        lower = min(_compute_greedy_lower_bound(matrix, k), upper)
    return Bracket(float(scale * upper), "certified", f"RIP({k})", lower=float(scale * lower))


@guard_float64_range("the restricted eigenvalue")
def restricted_eigenvalue(gram: Any, k: int, kappa: float, *, Sigma: Any = None) -> Bound:
    """Return a lower bound gamma, with w' gram w >= gamma |w|_2^2 whenever |w|_1 <= kappa sqrt(k) |w|_2.

    Expect 0 when there are more columns than rows.

    Parameters
    ----------
    gram : array_like of shape (p, p)
        Symmetric, such as X'X / n.
    k : int
    kappa : float
    Sigma : array_like of shape (p, p), optional
        A symmetric reference matrix. Any choice is valid, and one near `gram` tightens the bound.

    Returns
    -------
    Bound
        The maximum of 0 and its `terms`.
    """
    matrix = _read_symmetric_matrix("gram", gram)
    p, k, kappa = len(matrix), validate_integer("k", k, 1, len(matrix)), validate_real("kappa", kappa, 0)
    terms = {"least eigenvalue": _compute_min_eigenvalue(matrix)}
    if Sigma is not None:
        reference = _read_symmetric_matrix("Sigma", Sigma)
        if reference.shape != matrix.shape:
            raise ValueError(f"Sigma must have shape {matrix.shape}, got {reference.shape}")
        scale, block_sizes = abs(matrix - reference).max(), np.arange(1, (p + 1) // 2 + 1)
        # Split the sorted w into blocks of s: |w'Dw| <= RIP(2s) (|w|_2 + |w|_1 / sqrt s)^2.
        indices = np.minimum(2 * block_sizes, p) - 1
        upper_bounds = _compute_upper_bounds((matrix - reference) / (scale or 1))[indices]
        loss = scale * min(kappa**2 * k, (upper_bounds * (1 + kappa * np.sqrt(k / block_sizes)) ** 2).min())
        terms["reference"] = _compute_min_eigenvalue(reference) - float(loss)
    value = max(0.0, *terms.values())
    return Bound(value, "certified", "the restricted eigenvalue, from below", terms=terms, vacuous=value == 0)


def _compute_min_eigenvalue(matrix: Array) -> float:
    """Subtract the rounding error, so that the result is never positive for a singular matrix."""
    eigenvalues = linalg.eigvalsh(matrix)
    return float(eigenvalues[0] - len(matrix) * np.finfo(float).eps * abs(eigenvalues).max())


def _compute_max_norm(matrix: Array, lower_bound: float, subsets: Array) -> float:
    """Return the maximum of `lower_bound` and the subsets' norms. Gershgorin's bound prunes most subsets."""
    bounds = np.einsum("sij->is", abs(matrix[subsets[:, :, None], subsets[:, None]]), order="C").max(0)
    lower_bound = max(lower_bound, _compute_norms(matrix, subsets[[bounds.argmax()]])[0])
    return _compute_norms(matrix, subsets[bounds > lower_bound]).max(initial=lower_bound)


def _compute_norms(matrix: Array, subsets: Array) -> Array:
    return abs(np.linalg.eigvalsh(matrix[subsets[..., None], subsets[..., None, :]])).max(-1)


def _compute_upper_bounds(matrix: Array) -> Array:
    """For each k, return the minimum of the spectral norm and the Gershgorin and Frobenius bounds on RIP(k)."""
    magnitudes = abs(matrix)
    diagonal = magnitudes.diagonal().copy()
    np.fill_diagonal(magnitudes, np.inf)
    rows = np.sort(magnitudes)[:, ::-1]
    rows[:, 0] = diagonal
    squares = np.sort(np.cumsum(rows**2, axis=1), axis=0)[::-1]
    frobenius = np.sqrt(np.cumsum(squares, axis=0).diagonal())
    gershgorin = np.cumsum(rows, axis=1).max(0)
    return np.minimum(np.minimum(gershgorin, frobenius), abs(linalg.eigvalsh(matrix)).max())


def _compute_greedy_lower_bound(matrix: Array, k: int) -> float:
    """Bound RIP(k) from below, by forward selection and by the support of the leading eigenvector."""
    p, (eigenvalues, eigenvectors) = len(matrix), linalg.eigh(matrix)
    best = _compute_norms(matrix, np.argsort(-abs(eigenvectors[:, abs(eigenvalues).argmax()]))[:k])
    if k > _MAX_GREEDY_SPARSITY:
        return float(best)
    start_count = max(1, int(_MAX_COST / 4 / (_CANDIDATE_COUNT * k * (k**3 + 2000) + 20 * k * k * p)))
    subsets = np.argsort(-np.square(matrix).max(1), kind="stable")[:start_count, None]
    for size in range(1, k):
        values, vectors = np.linalg.eigh(matrix[subsets[..., None], subsets[:, None]])
        leading = np.take_along_axis(vectors, abs(values).argmax(1)[:, None, None], 2)
        gains = abs((leading * matrix[subsets]).sum(1)) + abs(matrix.diagonal()) / 4
        np.put_along_axis(gains, subsets, -1, 1)
        candidates = np.argsort(-gains, axis=1)[:, : min(_CANDIDATE_COUNT, p - size), None]
        trials = np.concatenate([np.repeat(subsets[:, None], candidates.shape[1], 1), candidates], axis=2)
        subsets = trials[np.arange(len(trials)), _compute_norms(matrix, trials).argmax(1)]
    return float(max(best, _compute_norms(matrix, subsets).max()))
