"""Kernels that the caller already has, as a function or as a matrix."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ustatx._expression.term import Term
from ustatx._inputs import Sample
from ustatx._utils.indexing import Array
from ustatx.kernels._base import Kernel
from ustatx.kernels._lookups import (
    MatrixLookup,
    create_lookup_node,
    has_negative_value,
    has_zero_diagonal,
    validate_symmetric_matrix,
)


@dataclasses.dataclass(frozen=True)
class Function(Kernel):
    """A plain function as a kernel. ``kernel=function`` makes one.

    Parameters
    ----------
    function : callable
        From a (p, d) and a (q, d) array to the (p, q) values.
    scales
        As for `Kernel`.
    """

    function: Callable[[Array, Array], Array]

    def tile(self, a: Array, b: Array) -> Array:
        return self.function(a, b)


@dataclasses.dataclass(frozen=True)
class Precomputed(Kernel):
    """The samples are rows of the Gram matrix, as in scikit-learn.

    For two samples, x and y are the first and last rows of the pooled matrix: ``mmd2(gram[:n], gram[n:])``.
    A matrix of distances is refused: pass it with ``metric="precomputed"``.

    Parameters
    ----------
    scales : None
        A Gram matrix has no columns to rescale.
    """

    def validate_sample(self, x: Sample) -> None:
        if self.scales is not None:
            raise ValueError("a precomputed kernel has no columns to standardize; pass standardize=False")
        diagonal = validate_symmetric_matrix(x, "kernel='precomputed'")
        if x.high.max() > 0 and has_zero_diagonal(x, diagonal) and not has_negative_value(x):
            raise ValueError(
                f"with kernel='precomputed', the rows of {x.name} must make a Gram matrix, got a non-negative "
                "matrix with a zero diagonal; pass distances with metric='precomputed', as in "
                "energy_test(x, y, metric='precomputed') or kernel=RBF(metric='precomputed')"
            )

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        return create_lookup_node(MatrixLookup(x.rows), x.row_count, "the precomputed kernel")
