"""Regressors for several columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ustatx._utils.indexing import Array
from ustatx._utils.validation import validate_bool, validate_choice, validate_integer
from ustatx.shape._additive import AdditiveFit
from ustatx.shape._curves import get_cone
from ustatx.shape._dominance import DominanceFit, OrderTransform
from ustatx.shape._estimators.base import Fit, ShapeRegressor, check_is_fitted
from ustatx.shape._preprocessing import Response
from ustatx.shape._single_index import SingleIndexFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PartialOrderRegressor(ShapeRegressor):
    """The closest function that is monotone in a partial order of the rows, of which 100,000 may be distinct.

    It predicts the largest fitted value among the rows at or below a query, or the smallest fitted value if there is
    none. For a decreasing function, swap largest and smallest.

    Parameters
    ----------
    order : {"coordinatewise", "majorization"}
        One row is below another if each column is, or if each partial sum ``x[0] + ... + x[k]`` is. Sums that differ
        only by rounding count as equal.
    increasing : bool, or for the coordinate-wise order a sequence or mapping of them
        The direction in every column, or in each.
    """

    def __init__(self, order: str = "coordinatewise", increasing: Any = True) -> None:
        self.order = order
        self.increasing = increasing

    def _solve(self, x: Array, response: Response) -> Fit:
        validate_choice("order", self.order, ("coordinatewise", "majorization"))
        options = self._broadcast_option("increasing", self.increasing)
        flags = [validate_bool("increasing", option) for option in options]
        sign, is_cumulative = 1 if any(flags) else -1, self.order == "majorization"
        if is_cumulative and len(set(flags)) > 1:
            raise ValueError(f"increasing must be the same for all columns under majorization, got {flags}")
        transform = OrderTransform(np.where(flags, sign, -sign), is_cumulative, self._input_epsilon)
        return DominanceFit.create(transform, sign, x, response)


class AdditiveShapeRegressor(ShapeRegressor):
    """The closest sum of a constant, ``intercept_``, and one shape-constrained term per column, with weighted mean 0.

    The sum is unique. Its terms need not be, if columns are strongly dependent or a row is extreme in several.

    Parameters
    ----------
    shapes : str, or a sequence or mapping of them
        The shape of every term, or of each: "increasing", "decreasing", "convex", "concave", or one of the first two
        and one of the last two, as in "increasing concave".
    """

    _fit: AdditiveFit

    def __init__(self, shapes: Any = "increasing") -> None:
        self.shapes = shapes

    def _solve(self, x: Array, response: Response) -> Fit:
        cones = [get_cone("shapes", name) for name in self._broadcast_option("shapes", self.shapes)]
        fit = AdditiveFit.create(cones, x, response)
        self.intercept_ = response.offset + response.scale * fit.intercept
        return fit

    def components(self, X: ArrayLike) -> Array:
        """Each column's term at each row of `X`. A row of them, with ``intercept_``, sums to the prediction.

        Parameters
        ----------
        X : array_like or data frame of shape (m, d)

        Returns
        -------
        ndarray of shape (m, d)
        """
        x = self._validate_queries(X)
        return self._response.scale * self._fit.evaluate_terms(x)

    def plot(self, column: int | str = 0, *, ax: Axes | None = None) -> Axes:
        """Draw one column's term, with its partial residuals. This needs Matplotlib.

        Parameters
        ----------
        column : int or str
            The index or name of the column.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from ustatx.shape._plot import build_plot_grid, plot_curve

        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", [f"x{k}" for k in range(self.n_features_in_)]))
        k = names.index(column) if column in names else validate_integer("column", column, 0, len(names) - 1)
        (x, inverse, _), curve, scale = self._fit.poolings[k], self._fit.curves[k], self._response.scale
        queries = build_plot_grid(x, curve)
        partial_residuals = self._response.y - self._fit.get_fitted_values() + curve.values[inverse]
        data = x[inverse], scale * partial_residuals
        return plot_curve(data, (queries, scale * curve.interpolant(queries)), None, names[k], ax)


class SingleIndexRegressor(ShapeRegressor):
    """A shape-constrained function of ``X @ coef_``, for a direction ``coef_`` of length 1 and at most 100 columns.

    The link is exact for the direction, and the certificate covers only the link. The direction comes from a local
    search, which becomes slow and unreliable beyond about 20 columns.

    Parameters
    ----------
    link : str
        A shape, as in `AdditiveShapeRegressor`. With "convex" or "concave", the largest entry of ``coef_`` is positive.
    n_starts : int
        The first two are the least-squares slope and the direction of most curvature, and the rest are random.
    random_state : int, RandomState or None
    """

    _fit: SingleIndexFit

    def __init__(self, link: str = "increasing", n_starts: int = 4, random_state: Any = 0) -> None:
        self.link = link
        self.n_starts = n_starts
        self.random_state = random_state

    def _solve(self, x: Array, response: Response) -> Fit:
        from sklearn.utils import check_random_state

        cone, n_starts = get_cone("link", self.link), validate_integer("n_starts", self.n_starts)
        fit = SingleIndexFit.create(cone, n_starts, check_random_state(self.random_state), x, response)
        self.coef_ = fit.direction.copy()
        return fit

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the data and the link against ``X @ coef_``. This needs Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from ustatx.shape._plot import build_plot_grid, plot_curve

        check_is_fitted(self)
        (_, response, (x, inverse, _), _, curve), origin = self._fit.link, self._fit.center @ self.coef_
        queries = build_plot_grid(x, curve)
        data = origin + x[inverse], response.denormalize(response.y)
        link = origin + queries, response.denormalize(curve.interpolant(queries))
        return plot_curve(data, link, None, "index", ax)
