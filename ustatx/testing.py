"""Conformance checks for the authors of kernels and statistics. Each raises a labelled AssertionError."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ustatx._api.estimators import estimate, read_samples
from ustatx._engine.context import Context
from ustatx._engine.planner import evaluate_matrix
from ustatx._expression.operators import NotDifferentiableError
from ustatx._expression.symmetry import limit_symmetry_check
from ustatx._expression.term import Term
from ustatx._inputs import read_sample
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields
from ustatx._utils.validation import guard_float64_range, validate_integer
from ustatx.kernels import Kernel, RadialKernel
from ustatx.kernels._base import build_kernel_stein_term, build_kernel_term, fit_kernel
from ustatx.kernels._names import KernelLike, as_kernel
from ustatx.statistics._names import StatisticLike, as_statistic

__all__ = ["check_kernel", "check_statistic"]

_MAX_ROWS = 5000  # the checks store several dense matrices
_MIN_MAGNITUDE = 1e-305  # smaller values lose precision to underflow
_DEFAULT_SHAPE = (150, 3)  # the row count exceeds the tile size, and is not a multiple of it


@guard_float64_range("a check of the kernel")
@limit_symmetry_check(0)
def check_kernel(kernel: KernelLike, x: Any = None) -> None:
    """Check symmetry, tiling, pickling and the kernel's declared definiteness, range and derivatives.

    Parameters
    ----------
    kernel : Kernel, str or callable
    x : array_like, optional
        From 8 to 5,000 rows in the kernel's domain. The default is standard normal rows with 3 columns.
    """
    sample = read_sample("x", np.random.default_rng(0).normal(size=_DEFAULT_SHAPE) if x is None else x)
    validate_integer("the number of rows in x", sample.row_count, 8, _MAX_ROWS)
    kernel = as_kernel(kernel)
    fitted = fit_kernel(kernel, sample, "auto", Context())
    matrix = _check_term(repr(fitted), build_kernel_term(fitted, sample), sample.row_count)
    _require(np.isfinite(matrix).all(), "finiteness", f"{fitted!r} is not finite between a row and itself")
    if fitted.positive_definite:
        minimum, *_, maximum = np.linalg.eigvalsh(matrix)
        message = f"{fitted!r} has the negative eigenvalue {minimum:.3g}; set positive_definite = False"
        _require(minimum >= -1e-8 * maximum - _MIN_MAGNITUDE, "positive definiteness", message)
    if fitted.value_range is not None:
        (low, high), tolerance = fitted.value_range, 1e-9 * abs(matrix).max()
        message = f"{fitted!r} has value_range [{low}, {high}], got [{matrix.min():.6g}, {matrix.max():.6g}]"
        _require(low - tolerance <= matrix.min() and matrix.max() <= high + tolerance, "range", message)
    _check_compiled_tile(fitted, sample.rows.read_all(), matrix)
    _check_derivatives(fitted, np.array(sample.rows.read_rows(slice(0, 8)), dtype=np.float64))
    _check_pickling(kernel, lambda copy: copy(sample.rows.read_all()) if sample.schema is None else copy(x))


@guard_float64_range("a check of the statistic")
@limit_symmetry_check(0)
def check_statistic(statistic: StatisticLike, *samples: Any) -> None:
    """Check each summand's symmetry and tiling, the range if one is declared, and pickling.

    Parameters
    ----------
    statistic : Statistic, str or callable
    *samples : array_like, optional
        The statistic's arguments. The default is standard normal rows with 3 columns.
    """
    statistic = as_statistic(statistic)
    rng = np.random.default_rng(0)
    samples = samples or tuple(rng.normal(size=(len(statistic.arguments), *_DEFAULT_SHAPE)))
    data, _ = read_samples(statistic, samples, "unbiased", "auto")
    validate_integer("the number of rows", data[0].row_count, 4, _MAX_ROWS)
    fitted, data = statistic.fit_samples(data, "auto", Context())
    matrices = [
        _check_term(f"the summand of {statistic.name}", term, data[0].row_count)
        for term in fitted.build_summands(data)
    ]
    if fitted.summand_range is not None and len(matrices) == 1:
        actual_range = np.ptp(matrices[0][np.triu_indices(data[0].row_count, 1)])
        message = f"{statistic.name} has summand_range {fitted.summand_range}, got {actual_range:.6g}"
        _require(actual_range <= fitted.summand_range * (1 + 1e-9), "range", message)
    _check_pickling(statistic, lambda copy: estimate(copy, *samples).value)


def _require(condition: Any, check_name: str, message: str) -> None:
    if not condition:
        raise AssertionError(f"{check_name}: {message}")


def _is_close(expected: Any, actual: Any, tolerance: float = 1e-9) -> bool:
    """`tolerance` is relative to the largest finite value. A diagonal may be infinite, as unbiased sums omit it."""
    magnitude = np.max(np.abs(expected), where=np.isfinite(expected), initial=_MIN_MAGNITUDE)
    return np.allclose(expected, actual, 0, tolerance * magnitude, equal_nan=True)


def _check_term(name: str, term: Term, n: int) -> Array:
    context, rng, indices = Context(), np.random.default_rng(0), np.arange(n)
    matrix = evaluate_matrix(term, indices, indices, context)
    _require(np.isfinite(matrix[indices[:, None] != indices]).all(), "finiteness", f"{name} is not finite")
    for p, q in [(1, 1), (1, n // 2), (n // 3, 2), (n // 2, n // 2), (n, n)]:
        rows, columns = rng.permutation(n)[:p], rng.permutation(n)[:q]
        actual = matrix.copy()
        actual[np.ix_(rows, columns)] = evaluate_matrix(term, rows, columns, context)
        _require(_is_close(matrix, actual), "tiling", f"{name} depends on other rows in a {p}-by-{q} tile")
    _require(_is_close(matrix, matrix.T), "symmetry", f"{name} changes when its two rows are swapped")
    return matrix


def _check_compiled_tile(kernel: Kernel, x: Array, matrix: Array) -> None:
    """Check that `compiled_tile` matches `tile`, if `kernel` implements both."""
    if kernel.compiled_tile is not None and type(kernel).tile is not Kernel.tile and kernel.scales is None:
        rows = kernel.encode(np.asarray(x, dtype=np.float64))
        message = f"compiled_tile and tile of {kernel!r} return different values"
        _require(_is_close(matrix, kernel.tile(rows, rows)), "compiled form", message)


def _check_derivatives(kernel: Kernel, x: Array) -> None:
    """Compare the Stein kernel with the Stein operator applied by central differences."""
    rng, length_scale = np.random.default_rng(0), x.std() or 1
    if isinstance(kernel, RadialKernel):  # differences are accurate for rows one bandwidth apart
        length_scale = float(kernel.bandwidth)
        x = rng.normal(size=x.shape) * (length_scale / x.shape[1] ** 0.5)
    score = rng.normal(size=x.shape) / length_scale
    samples = read_sample("x", x), read_sample("score", score)
    unscaled, rows = replace_fields(kernel, scales=None), slice(0, len(x))
    try:
        stein = evaluate_matrix(build_kernel_stein_term(unscaled, *samples), rows, rows, Context())
    except NotDifferentiableError:
        return
    step = 1e-4 * length_scale
    expected = unscaled(x, x) * (score @ score.T)
    for axis, shift in enumerate(step * np.eye(x.shape[1])):
        gradient = (unscaled(x + shift, x) - unscaled(x - shift, x)) / (2 * step)
        mixed = sum(s * t * unscaled(x + s * shift, x + t * shift) for s in (1, -1) for t in (1, -1))
        expected += gradient * score[:, axis] + gradient.T * score[:, [axis]] + mixed / (4 * step**2)
    is_distinct = (x[:, None] != x).any(-1)  # the kernel may not be smooth enough at equal rows
    message = f"the derivatives of {kernel!r} do not match its finite differences"
    _require(_is_close(expected[is_distinct], stein[is_distinct], 1e-4), "derivatives", message)


def _check_pickling(instance: Any, evaluate: Callable[[Any], Array | float | Sequence[float]]) -> None:
    try:
        actual = evaluate(pickle.loads(pickle.dumps(instance)))
    except Exception as error:
        raise AssertionError(f"pickling: {instance!r} must be picklable to run in other processes") from error
    _require(_is_close(evaluate(instance), actual), "pickling", f"{instance!r} differs after unpickling")
