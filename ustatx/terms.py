"""Build a kernel or a summand as a formula, which runs in the compiled core and on every back end.

`Kernel.build_term` and `Statistic.build_term` receive samples, and return a `Term` that is made with these functions.
A sample has a `row_count` and a `column_count`; its values are read only when the term is summed.
"""

from ustatx._expression.term import Term, create_parameter
from ustatx._inputs import Sample as Sample
from ustatx.kernels._base import build_kernel_stein_term, build_kernel_term
from ustatx.kernels._median import compute_median_distance
from ustatx.kernels._metrics import build_distance, build_inner_product, build_row_values

__all__ = [
    "Term",
    "build_distance",
    "build_inner_product",
    "build_kernel_stein_term",
    "build_kernel_term",
    "build_row_values",
    "compute_median_distance",
    "create_parameter",
]
