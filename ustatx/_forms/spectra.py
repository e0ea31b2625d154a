"""Eigenvalues and traces of a centred matrix, with no n-by-n array unless n is small."""

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from ustatx._forms.centring import CentredMatrix
from ustatx._utils.indexing import Array
from ustatx._utils.parallel import serial_blas
from ustatx.limits import Spectrum

# Up to these sizes the whole spectrum is computed. With eigenvectors, that soon takes far longer than its leading
# part. A null distribution needs no eigenvectors, and is used far out in its tail, where small eigenvalues matter.
_MAX_DENSE_ROWS, _MAX_DENSE_ROWS_WITH_VECTORS = 400, 160
_MAX_EXACT_TRACE_ROWS = 600
_BLOCK_COLUMNS = 32
_PROBE_COUNT = 16
_MAX_PRODUCTS = 1500


@serial_blas
def compute_normalized_spectrum(
    matrix: CentredMatrix, vector: Array | None = None, is_exact: bool = False
) -> Spectrum:
    """Return the leading eigenvalues over the matrix's norm, and the unit `vector` in their eigenvectors' basis."""
    if matrix.norm == 0:
        return Spectrum.of(np.zeros(0))
    start = np.zeros(matrix.row_count) if vector is None else vector / (blas.dnrm2(vector) or 1.0)
    is_dense = is_exact or matrix.row_count <= (
        _MAX_DENSE_ROWS if vector is None else _MAX_DENSE_ROWS_WITH_VECTORS
    )
    projected, coordinates = (
        (matrix.to_dense(), start) if is_dense else _project_on_krylov_basis(matrix, start)
    )
    if vector is None:
        return Spectrum.of(np.linalg.eigvalsh(projected / matrix.norm))
    eigenvalues, eigenvectors = np.linalg.eigh(projected / matrix.norm)
    return Spectrum.of(eigenvalues, abs(coordinates @ eigenvectors))


def _orthonormalize(columns: Array) -> Array:
    return linalg.qr(columns, mode="economic", overwrite_a=True, check_finite=False)[0]


def _project_on_krylov_basis(matrix: CentredMatrix, start: Array) -> tuple[Array, Array]:
    """Return the matrix and `start` in the basis of the first two blocks of a randomized range finder.

    It takes three passes. `start` is in the basis, so its product with the matrix is right even for a flat spectrum.
    """
    multiply = matrix.create_operator()
    block = multiply(np.random.default_rng(0).standard_normal((matrix.row_count, _BLOCK_COLUMNS)))
    if start.any():
        block[:, 0] = start
    first = _orthonormalize(block)
    block = multiply(first)
    diagonal_block = first.T @ block
    block -= first @ diagonal_block
    second = _orthonormalize(block.copy(order="F"))
    second -= first @ (first.T @ second)  # where the rank is low, these directions are rounding error
    second = _orthonormalize(second)
    off_diagonal_block, coordinates = second.T @ block, np.concatenate([start @ first, start @ second])
    del first, block
    return np.block(
        [[diagonal_block, off_diagonal_block.T], [off_diagonal_block, second.T @ multiply(second)]]
    ), coordinates


def multiply_spectra(first: Spectrum, second: Spectrum) -> Spectrum:
    """Return the largest products of two sets of eigenvalues: the spectrum of HSIC under independence."""
    products = np.outer(first.eigenvalues, second.eigenvalues).ravel()
    if len(products) > _MAX_PRODUCTS:
        products = products[np.argpartition(-abs(products), _MAX_PRODUCTS)[:_MAX_PRODUCTS]]
    return Spectrum.of(products)


@serial_blas
def compute_cubed_trace(matrix: CentredMatrix) -> float:
    """Return tr H^3 over the cubed norm: exactly on the leading directions, and by random probes on the rest."""
    if matrix.row_count <= _MAX_EXACT_TRACE_ROWS:
        dense = matrix.to_dense() / matrix.norm
        return float(np.vdot(dense @ dense.T, dense))
    rng = np.random.default_rng(0)
    basis = _orthonormalize(
        matrix.matmul(matrix.matmul(rng.standard_normal((matrix.row_count, _PROBE_COUNT))) / matrix.norm)
    )
    probes = rng.choice([-1.0, 1.0], (matrix.row_count, _PROBE_COUNT)) / np.sqrt(_PROBE_COUNT)
    image = matrix.matmul(np.hstack([basis, probes - basis @ (basis.T @ probes)])) / matrix.norm
    return float(np.vdot(image, matrix.matmul(image))) / matrix.norm
