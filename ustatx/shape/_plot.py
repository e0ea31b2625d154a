"""Plotting of a fitted curve."""

import numpy as np

from ustatx._utils.indexing import Array
from ustatx._utils.plotting import Axes, prepare_axes
from ustatx.shape._curves import Curve
from ustatx.shape._intervals import PointwiseIntervals

_MAX_MARKERS = 20_000


def build_plot_grid(x: Array, curve: Curve) -> Array:
    """Return the x coordinates at which to plot `curve`, including both sides of each discontinuity."""
    breakpoints = curve.interpolant.x[:: len(curve.interpolant.x) // 1000 + 1]
    return np.unique(
        np.r_[np.linspace(x[0], x[-1], 1000), breakpoints, np.nextafter(breakpoints[1:], -np.inf)]
    )


def plot_curve(
    data: tuple[Array, Array],
    curve: tuple[Array, Array],
    intervals: PointwiseIntervals | None,
    x_label: str,
    ax: Axes | None,
) -> Axes:
    ax, stride = prepare_axes(ax), len(data[0]) // _MAX_MARKERS + 1
    ax.set_xlabel(x_label, parse_math=False)
    label = "data" if stride == 1 else f"data, 1 row in {stride:,}"
    ax.plot(data[0][::stride], data[1][::stride], ".", color="0.65", markersize=3, label=label, zorder=1)
    ax.plot(*curve, color="C0", linewidth=2, label="fit")
    if intervals is not None:
        limits = ax.get_ylim()
        endpoints = np.clip([intervals.low, intervals.high], *limits)  # an endpoint may be infinite
        label = f"{100 * intervals.confidence_level:g}% pointwise"
        ax.fill_between(intervals.x, *endpoints, color="C0", alpha=0.25, linewidth=0, label=label)
        ax.set_ylim(limits)
    ax.legend()
    return ax
