"""Matplotlib plots. Each function draws on `ax`, or on new axes, and returns the axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ustatx._api.estimate import Estimate
from ustatx._api.results import TestResult
from ustatx._inputs import Sample, read_sample
from ustatx._utils.indexing import Array
from ustatx._utils.plotting import Axes, prepare_axes
from ustatx._utils.validation import validate_finite_array, validate_instance, validate_integer, validate_real
from ustatx.limits._moments import LimitKind
from ustatx.limits._population import Population, Sizes
from ustatx.models._power_curve import PowerCurve

_LIMIT_STYLES: dict[str, dict[str, Any]] = {
    "general": {"color": "C0", "linewidth": 2},
    "gaussian": {"color": "C3", "linestyle": "--"},
    "degenerate": {"color": "C2", "linestyle": "-."},
    "gamma": {"color": "C1", "linestyle": ":"},
    "chi2": {"color": "C4", "linestyle": ":"},
}
_MAX_MARKERS = 10_000
_HISTOGRAM_STYLE: dict[str, Any] = {"density": True, "color": "0.8"}


def _validate_sequence(name: str, values: Any) -> list[Any]:
    if not np.iterable(values) or isinstance(values, str):
        raise TypeError(f"{name} must be a sequence, got {values!r:.60}")
    return list(values)


def _map_dimensions(
    population_at: Callable[[int], Population], dimensions: Sequence[int]
) -> list[Population]:
    if not callable(population_at):
        raise TypeError(f"population_at must be a function of the dimension, got {population_at!r:.60}")
    return [population_at(d) for d in _validate_sequence("dimensions", dimensions)]


def _get_population(source: Population | Estimate) -> Population:
    validate_instance("source", source, Population, Estimate)
    return source.population if isinstance(source, Estimate) else source


def limit_laws(
    source: Population | Estimate,
    n: Sizes | None = None,
    *,
    draws: ArrayLike | None = None,
    kinds: Sequence[LimitKind] = ("general", "gaussian", "degenerate"),
    ax: Axes | None = None,
) -> Axes:
    """Plot the densities of the limit distributions over a histogram of draws of the statistic.

    Parameters
    ----------
    source : Population or Estimate
    n : int or pair of int, optional
        The sample size, by default an estimate's own. It is required for a population.
    draws : array_like, optional
        If `n` is omitted, the default is the result of `Estimate.resample`. For a model, use ``simulate``.
    kinds : sequence of str
        The limit distributions, named as in `Population.limit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if n is None:
        if not isinstance(source, Estimate):
            raise TypeError("n is required if source is a Population, got n=None")
        n, draws = source.sizes, source.resample(rng=0) if draws is None else draws
    population = _get_population(source)
    ax = prepare_axes(ax, xlabel="value of the statistic", ylabel="density")
    general = population.limit(n)
    low, high = general.interval(0.998)
    if not high - low > max(1e-12 * abs(high), 1e-280):
        raise ValueError("the statistic has no spread to plot; check whether the data is constant")
    points = np.linspace(low, high, 300)
    max_density = np.max(general.pdf(points[::5]))
    values = validate_finite_array("draws", () if draws is None else draws).ravel()
    if ((low <= values) & (values <= high)).any():
        heights = ax.hist(values, 50, range=(low, high), label="draws", **_HISTOGRAM_STYLE)[0]
        max_density = max(max_density, np.max(heights))
    for kind in _validate_sequence("kinds", kinds):
        distribution = population.limit(n, kind)
        if distribution.std():
            ax.plot(points, distribution.pdf(points), label=kind, **_LIMIT_STYLES[kind])
        else:
            ax.axvline(distribution.mean(), label=f"{kind} (no spread)", **_LIMIT_STYLES[kind])
    ax.set_ylim(0, 1.6 * max_density)  # ignore the peaks of much narrower densities
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _plot_power(x: ArrayLike, power: ArrayLike, xlabel: str, label: str | None, ax: Axes | None) -> Axes:
    ax = prepare_axes(ax, xlabel=xlabel, ylabel="power", xscale="log", ylim=(0, 1.02))
    ax.plot(x, power, marker=".", label=label)
    if label:
        ax.legend()
    return ax


def power_by_size(
    source: Population | Estimate,
    sizes: Sequence[int],
    *,
    alpha: float = 0.05,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot power against the number of rows in each sample.

    Parameters
    ----------
    source : Population or Estimate
    sizes : sequence of int
    alpha : float
        The level of the test.
    label : str, optional
        The legend label.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    population, alpha = _get_population(source), validate_real("alpha", alpha, 0, 1)
    power = [population.power(n, alpha=alpha) for n in _validate_sequence("sizes", sizes)]
    return _plot_power(sizes, power, "rows, n", label, ax)


def power_by_dimension(
    population_at: Callable[[int], Population],
    dimensions: Sequence[int],
    n: Sizes,
    *,
    alpha: float = 0.05,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot power against the dimension.

    Parameters
    ----------
    population_at : callable
        A function that maps a dimension to its `Population`.
    dimensions : sequence of int
    n : int or pair of int
        The number of rows in each sample.
    alpha : float
        The level of the test.
    label : str, optional
        The legend label.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    alpha = validate_real("alpha", alpha, 0, 1)
    power = [population.power(n, alpha=alpha) for population in _map_dimensions(population_at, dimensions)]
    return _plot_power(dimensions, power, "dimension, d", label, ax)


def power_by_bandwidth(curve: PowerCurve, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot power against the bandwidth.

    Parameters
    ----------
    curve : PowerCurve
        From `ustatx.power_curve`.
    label : str, optional
        The legend label.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    validate_instance("curve", curve, PowerCurve)
    return _plot_power(curve.bandwidths, curve.power, "bandwidth", label, ax)


def spectrum(source: Population | Estimate, *, count: int = 50, ax: Axes | None = None) -> Axes:
    """Plot the magnitudes of the leading eigenvalues. The limit is skewed if a few dominate, and else near normal.

    Parameters
    ----------
    source : Population or Estimate
    count : int
        The maximum number of eigenvalues to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    leading, count = _get_population(source).spectrum, validate_integer("count", count, 1, _MAX_MARKERS)
    values = leading.eigenvalues.repeat(np.minimum(leading.multiplicities, count).astype(int))[:count]
    ranks = np.arange(1, len(values) + 1)
    ax = prepare_axes(ax, xlabel="rank", ylabel="size of eigenvalue", yscale="log")
    for mask, marker, label in [(values > 0, "o", "positive"), (values < 0, "x", "negative")]:
        if mask.any():
            ax.plot(ranks[mask], abs(values[mask]), marker, markersize=4, label=label)
            ax.legend()
    return ax


def rho_by_dimension(
    population_at: Callable[[int], Population],
    dimensions: Sequence[int],
    n: int | None = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot rho against the dimension.

    Parameters
    ----------
    population_at : callable
        A function that maps a dimension to its `Population`.
    dimensions : sequence of int
    n : int, optional
        A sample size. A line at sqrt(n) marks the rho above which the Gaussian limit fails.
    label : str, optional
        The legend label.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = prepare_axes(ax, xlabel="dimension, d", ylabel="rho", xscale="log", yscale="log")
    rhos = [population.rho for population in _map_dimensions(population_at, dimensions)]
    ax.plot(dimensions, rhos, marker=".", label=label)
    if n is not None:
        n = validate_integer("n", n, 1, 10**18)
        ax.axhline(n**0.5, color="0.4", linestyle="--", label=f"sqrt(n), n = {n}")
    if label or n is not None:
        ax.legend()
    return ax


def null_distribution(result: TestResult, *, ax: Axes | None = None) -> Axes:
    """Plot a test's null distribution and the observed statistic.

    Parameters
    ----------
    result : TestResult
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    validate_instance("result", result, TestResult)
    null = result.null_distribution
    ax = prepare_axes(ax, xlabel=result.estimate.statistic.name, ylabel="density")
    if isinstance(null, np.ndarray):
        ax.hist(null, 40, label=f"null ({result.method})", **_HISTOGRAM_STYLE)
    else:
        low, high = null.interval(0.999)
        points = np.linspace(low, high, 300)
        ax.plot(points, null.pdf(points), color="0.4", label=f"null ({result.method})")
    ax.axvline(result.statistic, color="C3", label=f"observed, p = {result.pvalue:.2g}")
    ax.legend()
    return ax


def columns(result: TestResult, *, count: int = 20, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Plot the statistics of a test's most significant columns, with their adjusted p-values.

    Parameters
    ----------
    result : TestResult
        The result of a test with ``by_column=True``.
    count : int
        The maximum number of columns to show.
    alpha : float
        A column is red if its adjusted p-value is at most this.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    validate_instance("result", result, TestResult)
    validate_integer("count", count, 1, _MAX_MARKERS)
    alpha = validate_real("alpha", alpha, 0, 1, closed=True)
    if (column_results := result.columns) is None:
        raise ValueError("result must come from a test with by_column=True")
    ax = prepare_axes(ax, xlabel=result.estimate.statistic.name)
    indices = column_results.ranking[:count][::-1]
    pvalues = column_results.adjusted_pvalues[indices]
    colors = ["C3" if p <= alpha else "0.7" for p in pvalues]
    bars = ax.barh(np.arange(len(indices)), column_results.statistics[indices], color=colors)
    ax.set_yticks(np.arange(len(indices)), [str(column_results.names[k]) for k in indices], parse_math=False)
    ax.bar_label(bars, [f"p = {p:.2g}" for p in pvalues], padding=3, fontsize="small")
    ax.margins(x=0.2)
    return ax


def witness(
    source: Estimate | TestResult, *points: Any, along: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the witness function: as a curve for one coordinate, a scatter plot for two, or bars for categories.

    Parameters
    ----------
    source : Estimate or TestResult
    *points
        As for `Estimate.witness`.
    along : array_like of shape (m,) or (m, 2), optional
        The plot coordinates of the m points, by default their columns. It is required for more than two columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    values = _get_estimate(source).witness(*points)
    arrays = points if along is None else [along := validate_finite_array("along", along)]
    if along is not None and np.shape(along)[:1] != values.shape:
        raise ValueError(f"along must have {len(values)} rows, one per point, got shape {np.shape(along)}")
    samples = [read_sample("points", array) for array in arrays if not callable(array)]
    if not all(sample.is_numeric for sample in samples):
        return _plot_levels(samples, values, ax)
    coordinates = np.column_stack([sample.rows.read_all() for sample in samples])
    if coordinates.shape[1] > 2:
        raise ValueError(f"points must have at most 2 columns, got {coordinates.shape[1]}; pass along")
    if coordinates.shape[1] == 2:
        limit, ax = abs(values).max(), prepare_axes(ax)
        x, y = coordinates.T
        scatter = ax.scatter(x, y, c=values, s=12, cmap="RdBu_r", vmin=-limit, vmax=limit)
        ax.figure.colorbar(scatter, ax=ax, label="witness")
        return ax
    order, ax = np.argsort(coordinates[:, 0]), prepare_axes(ax, ylabel="witness")
    ax.plot(coordinates[order, 0], values[order], "-" if along is None else ".")
    ax.axhline(0, color="0.6", linewidth=0.8)
    return ax


def _plot_levels(samples: Sequence[Sample], values: Array, ax: Axes | None) -> Axes:
    """Draw one bar for each level of a categorical column."""
    if (column_count := sum(sample.user_column_count for sample in samples)) > 1:
        raise ValueError(
            f"points with a categorical column must have no other, got {column_count}; pass along"
        )
    table = samples[0].to_table()
    (column_type,) = table.schema.types.values()
    codes, first_rows = np.unique(table.codes[:, 0].astype(np.intp), return_index=True)
    labels = [
        "missing" if level is None else str(level) for level in map(column_type.levels.__getitem__, codes)
    ]
    ax = prepare_axes(ax, ylabel="witness")
    ax.bar(range(len(labels)), values[first_rows])
    ax.set_xticks(range(len(labels)), labels, parse_math=False, usetex=False)
    ax.axhline(0, color="0.6", linewidth=0.8)
    return ax


def contributions(source: Estimate | TestResult, *, ax: Axes | None = None) -> Axes:
    """Plot each row's contribution to the statistic, in row order.

    Parameters
    ----------
    source : Estimate or TestResult
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    estimate, ax = _get_estimate(source), prepare_axes(ax, xlabel="row", ylabel="contribution")
    sample_contributions = np.split(estimate.contributions(), np.cumsum(estimate.sizes[:-1]))
    for name, values in zip(estimate.statistic.arguments, sample_contributions, strict=False):
        ax.plot(values, ".", markersize=4, label=name)
    if len(sample_contributions) > 1:
        ax.legend()
    return ax


def _get_estimate(source: Estimate | TestResult) -> Estimate:
    validate_instance("source", source, Estimate, TestResult)
    return source.estimate if isinstance(source, TestResult) else source
