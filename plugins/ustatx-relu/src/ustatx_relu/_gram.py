"""Blocked, in-place construction and factorization of Gram matrices.

Working in panels bounds the size of temporaries. It also avoids passing large matrices to OpenBLAS's threaded Cholesky
factorization, which crashes on 20,000 rows with AVX-512, and to the symmetric product that the factorization calls.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import linalg

from ustatx_relu._validation import Array

_PANEL_SIZE = 2048


def _iterate_panels(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _PANEL_SIZE, size)) for start in range(0, size, _PANEL_SIZE))


def compute_gram(blocks: Iterable[Array], size: int) -> Array:
    """Return the sum of ``block.T @ block`` over blocks of `size` columns."""
    gram = np.zeros((size, size))
    for block in blocks:
        for rows in _iterate_panels(size):
            gram[rows, : rows.stop] += block[:, rows].T @ block[:, : rows.stop]
    for rows in _iterate_panels(size):
        gram[: rows.start, rows] = gram[rows, : rows.start].T
    return gram


def solve_positive_definite(gram: Array, target: Array) -> Array:
    """Return gram^-1 target. The lower triangle of `gram` is overwritten with its Cholesky factor."""
    for panel in _iterate_panels(len(gram)):
        start, stop = panel.start, panel.stop
        gram[start:, panel] -= gram[start:, :start] @ gram[panel, :start].T
        gram[panel, panel] = factor = linalg.cholesky(gram[panel, panel], lower=True)
        if stop < len(gram):
            gram[stop:, panel] = linalg.solve_triangular(factor, gram[stop:, panel].T, lower=True).T
    return linalg.cho_solve((gram.T, False), target, check_finite=False)
