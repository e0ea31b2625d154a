"""Score functions (gradients of the log density) of common target distributions, for `ustatx.ksd2`."""

from __future__ import annotations

import abc
import functools
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg

from ustatx._inputs import Sample, read_sample
from ustatx._inputs.sources.base import ArraySource, RowSource
from ustatx._utils.indexing import Array, iterate_chunks
from ustatx._utils.validation import guard_float64_range, validate_finite_array

__all__ = ["Gaussian", "GaussianMixture"]


ColumnNames: TypeAlias = list[Hashable] | None


def _get_column_names(parameter: Any) -> ColumnNames:
    """Return the index of a pandas Series or the columns of a DataFrame, and None for any other type."""
    return list(parameter.axes[-1]) if hasattr(parameter, "axes") else None


def _find_permutation(parameter_name: str, names: ColumnNames, expected: ColumnNames) -> list[int] | None:
    """Return the index in `names` of each name in `expected`, or None if the columns match by position."""
    if names is None or expected is None or names == expected:
        return None
    if Counter(names) == Counter(set(expected)):
        index_by_name = {name: index for index, name in enumerate(names)}
        return [index_by_name[name] for name in expected]
    if any(labels in ([None], list(range(len(labels)))) for labels in (names, expected)):  # default labels
        return None
    raise ValueError(
        f"{parameter_name} must have the target's column names {expected!r:.200}, got {names!r:.200}"
    )


def _permute_axes(parameter: Array, permutation: list[int] | None) -> Array:
    return parameter if permutation is None else parameter[np.ix_(*[permutation] * parameter.ndim)]


def _evaluate_permuted(score: Callable[[Any], Array], permutation: list[int], x: Array) -> Array:
    return score(x[:, permutation])[:, np.argsort(permutation)]


class Score(abc.ABC):
    _column_names: ColumnNames

    @guard_float64_range("the score")
    def __call__(self, x: Any) -> Array:
        """Return the (n, d) scores at the rows of `x`, an (n, d) array or frame."""
        sample = read_sample("x", x)
        if (permutation := self._match_columns(sample)) is None:
            return self._evaluate(sample.rows)
        return _evaluate_permuted(
            lambda rows: self._evaluate(ArraySource(rows)), permutation, sample.rows.read_all()
        )

    def align_with_sample(self, sample: Sample) -> Callable[[Any], Array]:
        """Return this score as a function of unlabelled arrays that have the column order of `sample`."""
        permutation = self._match_columns(sample)
        return self if permutation is None else functools.partial(_evaluate_permuted, self, permutation)

    def _match_columns(self, sample: Sample) -> list[int] | None:
        names = list(sample.schema.types) if sample.schema else None
        return _find_permutation("x", names, self._column_names)

    @abc.abstractmethod
    def _evaluate(self, rows: RowSource) -> Array: ...


class Gaussian(Score):
    """The score of N(mean, covariance), as a function of an (n, d) array or frame.

    Columns are matched by name if the parameters are pandas objects and the data is a frame, otherwise by position.

    Parameters
    ----------
    mean : float or array_like of shape (d,)
    covariance : float or array_like of shape (d,) or (d, d)
        One variance for all columns, a variance for each, or a positive definite matrix.
    """

    def __init__(self, mean: Any = 0.0, covariance: Any = 1.0) -> None:
        self.mean = validate_finite_array("mean", mean)
        self.covariance = validate_finite_array("covariance", covariance)
        self._axis_lengths = lengths = {*self.mean.shape, *self.covariance.shape}
        if self.mean.ndim > 1 or self.covariance.ndim > 2 or len(lengths) > 1 or 0 in lengths:
            raise ValueError(
                "mean must have shape () or (d,), and covariance (), (d,) or (d, d), with d >= 1, got "
                f"{self.mean.shape} and {self.covariance.shape}"
            )
        self._column_names = _get_column_names(mean) or _get_column_names(covariance)
        permutation = _find_permutation("covariance", _get_column_names(covariance), self._column_names)
        self.covariance = _permute_axes(self.covariance, permutation)
        if self.covariance.ndim < 2:
            if (self.covariance <= 0).any():
                raise ValueError(f"covariance must be positive, got {covariance!r:.80}")
            return
        tolerance = 1e-6 * abs(self.covariance).max()  # allows float32 rounding errors
        if (asymmetry := abs(self.covariance - self.covariance.T).max()) > tolerance:
            raise ValueError(f"covariance must be symmetric, but differs from its transpose by {asymmetry:g}")
        try:
            self._cholesky = linalg.cho_factor(self.covariance)
        except linalg.LinAlgError:
            raise ValueError(f"covariance must be positive definite, got {covariance!r:.80}") from None

    def _evaluate(self, rows: RowSource) -> Array:
        scores = np.empty((rows.row_count, rows.column_count))
        for chunk in iterate_chunks(*scores.shape, 1 << (16 if self.covariance.ndim < 2 else 22)):
            differences = self._subtract_from_mean(rows.read_rows(chunk), out=scores[chunk])
            self._solve_covariance(differences, out=differences)
        return scores

    def _reorder_columns(self, names: ColumnNames) -> Gaussian:
        if (permutation := _find_permutation("each component", self._column_names, names)) is None:
            return self
        return Gaussian(_permute_axes(self.mean, permutation), _permute_axes(self.covariance, permutation))

    def _subtract_from_mean(self, x: Array, out: Array | None = None) -> Array:
        if self._axis_lengths - {x.shape[1]}:
            raise ValueError(f"x must have the target's {min(self._axis_lengths)} columns, got {x.shape[1]}")
        return np.subtract(self.mean, x, out=out, dtype=np.float64)

    def _solve_covariance(self, differences: Array, out: Array) -> None:
        if self.covariance.ndim < 2:
            np.divide(differences, self.covariance, out=out)
            return
        out[:] = linalg.cho_solve(self._cholesky, differences.T, check_finite=False).T
        if not np.isfinite(out).all():  # np.errstate does not detect an overflow in LAPACK
            raise OverflowError

    def _compute_log_determinant(self, d: int) -> float:
        if self.covariance.ndim == 2:
            return 2 * np.log(np.diag(self._cholesky[0])).sum()
        return np.log(self.covariance).sum() * (d if self.covariance.ndim == 0 else 1)


def _split_components(parameter: Any) -> Any:
    """Return an iterable over the rows of a frame, one per component. A frame itself iterates over its columns."""
    if hasattr(parameter, "iterrows"):
        return [row for _, row in parameter.iterrows()]
    return np.asarray(parameter) if hasattr(parameter, "columns") else parameter


class GaussianMixture(Score):
    """The score of a mixture of Gaussians, as a function of an (n, d) array or frame.

    Columns are matched as for `Gaussian`.

    Parameters
    ----------
    means : array_like of shape (k, d) or (k,)
    covariances : float or sequence of length k
        One variance for all components, or each component's covariance in a form that `Gaussian` accepts.
    weights : array_like of shape (k,), optional
        The mixture weights, which must be positive but need not sum to 1. By default they are equal.
    """

    def __init__(self, means: Any, covariances: Any = 1.0, weights: Any = None) -> None:
        means, covariances = _split_components(means), _split_components(covariances)
        if not np.iterable(means):
            raise TypeError(f"means must have one entry for each component, got {means!r:.80}")
        component_count = len(means := list(means))
        covariances = covariances if np.iterable(covariances) else [covariances] * component_count
        self.weights = (
            np.ones(component_count) if weights is None else validate_finite_array("weights", weights)
        )
        if (
            not component_count
            or len(covariances) != component_count
            or self.weights.shape != (component_count,)
        ):
            raise ValueError(
                "means, covariances and weights must have one entry for each component, got "
                f"{component_count}, {len(covariances)} and {self.weights.size}"
            )
        if (self.weights <= 0).any():
            raise ValueError(f"weights must be positive, got {weights!r:.80}")
        gaussians = [Gaussian(*parameters) for parameters in zip(means, covariances, strict=True)]
        self._column_names = next(filter(None, (gaussian._column_names for gaussian in gaussians)), None)
        self.components = [gaussian._reorder_columns(self._column_names) for gaussian in gaussians]

    def _evaluate(self, rows: RowSource) -> Array:
        components, d = self.components, rows.column_count
        scores = np.empty((rows.row_count, d))
        log_determinants = np.array([component._compute_log_determinant(d) for component in components])
        log_constants = np.log(self.weights) - log_determinants / 2
        for chunk in iterate_chunks(rows.row_count, d * len(components), 1 << 16):
            x = rows.read_rows(chunk)
            component_scores = np.empty((len(components), *x.shape))
            log_densities = np.empty((len(components), len(x)))
            for k, component in enumerate(components):
                differences = component._subtract_from_mean(x)
                component._solve_covariance(differences, out=component_scores[k])
                squared_distances = np.einsum("ij,ij->i", differences, component_scores[k])
                log_densities[k] = log_constants[k] - squared_distances / 2
            if not np.isfinite(log_densities).all():  # np.errstate does not detect an overflow in einsum
                raise OverflowError
            densities = np.exp(log_densities - log_densities.max(0))
            np.einsum("ki,kij->ij", densities / densities.sum(0), component_scores, out=scores[chunk])
        return scores
