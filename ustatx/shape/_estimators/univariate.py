"""Univariate regressors. `ConvexRegressor` also accepts several columns."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ustatx._inputs.dense import read_vector
from ustatx._utils.indexing import Array
from ustatx._utils.validation import validate_bool, validate_choice, validate_integer, validate_real
from ustatx.shape import _intervals
from ustatx.shape._curve_fit import CurveFit
from ustatx.shape._curves import MAX_ORDER, Cone, Shape, Unimodal
from ustatx.shape._estimators.base import Fit, ShapeRegressor, check_is_fitted
from ustatx.shape._intervals import PointwiseIntervals
from ustatx.shape._max_affine import MaxAffineFit
from ustatx.shape._preprocessing import Response

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DIRECTIONS = {None: 0, "increasing": 1, "decreasing": -1}
_MAX_BOOTSTRAP_VALUES = 100_000_000  # query count times n_resamples


class UnivariateRegressor(ShapeRegressor):
    _accepts_1d_input = True

    def _create_shape(self) -> Shape:
        raise NotImplementedError

    def _solve(self, x: Array, response: Response) -> Fit:
        if x.shape[1] != 1:
            raise ValueError(
                f"X must have one column for {type(self).__name__}, got {x.shape[1]}; for more, use "
                "PartialOrderRegressor, AdditiveShapeRegressor, SingleIndexRegressor or ConvexRegressor"
            )
        return CurveFit.create(self._create_shape(), x[:, 0], response)

    def plot(self, *, confidence_level: float | None = 0.95, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the data of one column, the fit and, if the shape has them, its intervals. This needs Matplotlib.

        Parameters
        ----------
        confidence_level : float or None
            None omits the intervals.
        ax : matplotlib.axes.Axes, optional
        **options
            They are passed to ``confidence_interval``.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from ustatx.shape._plot import build_plot_grid, plot_curve

        fit = self._get_curve_fit("a plot")
        queries, intervals = build_plot_grid(fit.pooling.x, fit.curve), None
        has_intervals = fit.shape == Cone(1, fit.shape.sign) or _intervals.has_long_pieces(fit)
        can_estimate = has_intervals and self._sigma >= 0  # false if sigma is NaN
        if confidence_level is not None and can_estimate and hasattr(self, "confidence_interval"):
            interval_grid = np.linspace(queries[0], queries[-1], 200)
            intervals = self.confidence_interval(interval_grid, confidence_level, **options)
        data = fit.pooling.x[fit.pooling.inverse], fit.response.denormalize(fit.response.y)
        curve = queries, fit.response.denormalize(self._predict(queries))
        return plot_curve(data, curve, intervals, getattr(self, "feature_names_in_", ["x"])[0], ax)

    def _get_curve_fit(self, purpose: str) -> CurveFit:
        check_is_fitted(self)
        if not isinstance(self._fit, CurveFit):
            raise ValueError(f"X must have one column for {purpose}, got {self.n_features_in_}")
        return self._fit

    def _validate_points(self, x: ArrayLike, in_range: bool) -> Array:
        queries, design = read_vector("x", np.atleast_1d(x)), self._get_curve_fit("an interval").pooling.x
        if math.isnan(self._sigma) or len(design) < 2:
            raise ValueError(
                "an interval needs at least 2 distinct x, and more than 1.5 * df_ rows to estimate the noise, "
                f"got {len(self._response.y)} rows with {len(design)} distinct x and df_={self.df_}"
            )
        if in_range and not design[0] <= queries.min() <= queries.max() <= design[-1]:
            raise ValueError(
                f"x must lie within the data, from {design[0]:g} to {design[-1]:g}, "
                f"got {queries.min():g} to {queries.max():g}"
            )
        return queries


def _build_intervals(
    x: ArrayLike, queries: Array, rows: list[Array], response: Response, level: float, method: str
) -> PointwiseIntervals:
    fields = [queries, *map(response.denormalize, rows)]
    x, estimate, low, high = (field if np.ndim(x) else float(field[0]) for field in fields)
    return PointwiseIntervals(x, estimate, low, high, level, method)


class IsotonicRegressor(UnivariateRegressor):
    """The closest monotone function of one column. It takes O(n) after a sort.

    Parameters
    ----------
    increasing : bool
    interpolation : {"step", "linear"}
        Between design points, "step" uses the previous fitted value, and "linear" interpolates as scikit-learn does.
        Both are constant beyond the ends.

    Examples
    --------
    >>> IsotonicRegressor().fit([0, 1, 2, 4, 5], [3, 1, 4, 1, 5]).fitted_
    array([2. , 2. , 2.5, 2.5, 5. ])
    """

    def __init__(self, increasing: bool = True, interpolation: str = "step") -> None:
        self.increasing = increasing
        self.interpolation = interpolation

    def _create_shape(self) -> Shape:
        validate_choice("interpolation", self.interpolation, ("step", "linear"))
        return Cone(1, 1 if validate_bool("increasing", self.increasing) else -1)

    def _predict(self, x: Array) -> Array:
        fit = self._get_curve_fit("a prediction")
        if self.interpolation == "step":
            return fit.predict(x)
        is_step_end = fit.curve.get_step_end_mask()
        return np.interp(x.ravel(), fit.pooling.x[is_step_end], fit.curve.values[is_step_end])

    def confidence_interval(
        self,
        x: ArrayLike,
        confidence_level: float = 0.95,
        method: str = "lr",
        *,
        n_resamples: int = 999,
        rng: Any = None,
    ) -> PointwiseIntervals:
        """Asymptotic intervals for the true function at each `x`, where it has a slope other than 0.

        Parameters
        ----------
        x : float or array_like
            Within the range of the data, except for "lr".
        confidence_level : float
            From 0.5 to 0.99, except for the bootstrap, which takes any.
        method : {"lr", "pivotal", "bootstrap"}
            "lr" inverts a likelihood-ratio test. "pivotal" is the fit plus or minus a multiple of sigma over the
            square root of its block's weight. "bootstrap" resamples residuals around a smoothed fit.
        n_resamples : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        PointwiseIntervals
        """
        validate_choice("method", method, ("lr", "pivotal", "bootstrap"))
        validate_integer("n_resamples", n_resamples, 1, _MAX_BOOTSTRAP_VALUES)
        level = validate_real("confidence_level", confidence_level, 0, 1)
        queries, fit = self._validate_points(x, in_range=method != "lr"), self._get_curve_fit("an interval")
        if method == "bootstrap":
            min_count, max_count = math.ceil(2 / (1 - level)) - 1, _MAX_BOOTSTRAP_VALUES // len(queries)
            count = validate_integer("n_resamples", n_resamples, min_count, max_count)
            generator = np.random.default_rng(rng)
            endpoints = _intervals.run_smoothed_bootstrap(fit, queries, level, count, generator)
        elif method == "lr":
            endpoints = _intervals.invert_likelihood_ratio(fit, queries, level, self._sigma)
        else:
            endpoints = _intervals.invert_monotone_pivot(fit, queries, level, self._sigma)
        return _build_intervals(x, queries, [self._predict(queries), *endpoints], fit.response, level, method)


class UnimodalRegressor(UnivariateRegressor):
    """The closest function of one column that increases and then decreases. It takes O(n) after a sort.

    Predictions are piecewise constant. If several fits are optimal, this is the one with the first mode. After
    ``fit``, ``mode_`` is the first x at which it is highest.

    Parameters
    ----------
    peak : bool
        If false it decreases and then increases, and ``mode_`` is where it is lowest.
    """

    def __init__(self, peak: bool = True) -> None:
        self.peak = peak

    def _create_shape(self) -> Shape:
        return Unimodal(1 if validate_bool("peak", self.peak) else -1)

    @property
    def mode_(self) -> float:
        """The first x at which the fit is highest, or if `peak` is false, lowest."""
        fit = self._get_curve_fit("a mode")
        return float(fit.pooling.x[np.argmax(fit.shape.sign * fit.curve.values)])


class KMonotoneRegressor(UnivariateRegressor):
    """The closest function of one column whose k-th divided differences are not negative.

    It predicts by the polynomial through the k fitted values around a query, so for k > 2 the shape is guaranteed only
    at the design points. Its values near and beyond the boundary are unstable.

    Parameters
    ----------
    k : int
        From 1 to 6. 1 is increasing, 2 is convex, and 3 has a convex slope.
    """

    def __init__(self, k: int = 3) -> None:
        self.k = k

    def _create_shape(self) -> Shape:
        return Cone(validate_integer("k", self.k, 1, MAX_ORDER))


class ConvexRegressor(UnivariateRegressor):
    """The closest convex or concave function of any number of columns.

    In one column it is a linear spline, found in some tens of passes over the data. In d columns it is a maximum of
    planes, and costs n^3 d: there may be at most 3,000 distinct rows, and n^2 d may be at most 5e7. Only the fitted
    values are unique there, so each plane is made as close to the overall trend as they allow.

    The outermost pieces depend on few points and can be very steep, so extrapolation is unreliable.

    Parameters
    ----------
    concave : bool
    monotone : {None, "increasing", "decreasing"}, or a sequence or mapping of those
        An additional monotonicity constraint, in every column or in each.

    Examples
    --------
    >>> round(ConvexRegressor().fit([0, 1, 2, 4, 5, 7, 8], [3, 1, 4, 1, 5, 9, 2]).rss_, 6)
    38.688645
    """

    def __init__(self, concave: bool = False, monotone: Any = None) -> None:
        self.concave = concave
        self.monotone = monotone

    def _solve(self, x: Array, response: Response) -> Fit:
        sign = -1 if validate_bool("concave", self.concave) else 1
        names = self._broadcast_option("monotone", self.monotone)
        for name in filter(lambda name: name is not None, names):
            validate_choice("monotone", name, _DIRECTIONS)
        directions = [sign * _DIRECTIONS[name] for name in names]
        if len(directions) == 1:
            return CurveFit.create(Cone(2, sign, directions[0]), x[:, 0], response)
        return MaxAffineFit.create(sign, np.array(directions), x, response)

    def confidence_interval(
        self, x: ArrayLike, confidence_level: float = 0.95, method: str = "pivotal", *, slope: bool = False
    ) -> PointwiseIntervals:
        """Asymptotic intervals for the true function of one column at each `x`, where its curvature is not 0.

        Parameters
        ----------
        x : float or array_like
            Within the range of the data.
        confidence_level : float
            From 0.5 to 0.99.
        method : {"pivotal"}
            The fit plus or minus a multiple of sigma over the square root of the weight on its linear piece.
        slope : bool
            Whether the intervals are for the function's derivative instead.

        Returns
        -------
        PointwiseIntervals
        """
        validate_choice("method", method, ("pivotal",))
        validate_bool("slope", slope)
        level = validate_real("confidence_level", confidence_level, 0, 1)
        queries, fit = self._validate_points(x, in_range=True), self._get_curve_fit("an interval")
        if not _intervals.has_long_pieces(fit):
            raise ValueError(
                f"an interval needs at least 4 distinct x per linear piece, got {len(fit.pooling.x)} for "
                f"{len(fit.curve.interpolant.x) - 1} pieces; if x is heavily tied, use the mean of y at each x"
            )
        endpoints = _intervals.invert_convex_pivot(fit, queries, level, self._sigma, slope)
        response = fit.response._replace(offset=0.0) if slope else fit.response
        return _build_intervals(x, queries, [endpoints.mean(0), *endpoints], response, level, method)
