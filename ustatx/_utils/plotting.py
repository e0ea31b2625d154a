"""Access to Matplotlib, an optional dependency."""

from typing import Any

try:
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    raise ImportError("plots need Matplotlib: install ustatx with its 'plots' extra") from error

__all__ = ["Axes", "prepare_axes"]


def prepare_axes(ax: Axes | None, **properties: Any) -> Axes:
    """Set `properties` on `ax`, or on new axes if `ax` is None, and return the axes."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(**properties)
    return ax
