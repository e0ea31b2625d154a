"""Kernels that are a function of the distance between rows."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ustatx._engine.context import Context
from ustatx._expression.callbacks import Callback, CompiledCallback, create_elementwise_node, trace_function
from ustatx._expression.differentiation import differentiate, evaluate_term
from ustatx._expression.operators import PARAMETER, NotDifferentiableError
from ustatx._expression.term import Parameter, Term, attach_derivative, create_bound_node
from ustatx._inputs import Sample
from ustatx._utils.indexing import get_next_power_of_two
from ustatx._utils.records import replace_fields
from ustatx._utils.subclasses import find_definitions, find_outdated_attributes
from ustatx._utils.validation import unwrap_scalar_fields, validate_choice, validate_real
from ustatx.kernels._metric_kernel import MetricKernel

_MAX_RANGE = 1e140  # in bandwidths; its square must be finite
_MAX_EXPONENT = 1e6  # a power multiplies the rounding error of its base by its exponent
_MIN_ARGUMENT = 1e-24  # keeps f'' r^2 at its limit of 0 on tied rows, where f'' may be infinite


@dataclasses.dataclass(frozen=True)
class RadialKernel(MetricKernel):
    """k = profile(r^2 / bandwidth^2), where r is the distance between rows. A subclass defines `profile`.

    Parameters
    ----------
    bandwidth : float or "median"
        A length. "median" is the median non-zero distance between the rows in hand.
    scales
        As for `Kernel`.
    metric : {"euclidean", "manhattan", "cosine", "precomputed"} or callable, optional
        The distance r. "cosine" is the Euclidean distance between the rows divided by their norms,
        sqrt(2 - 2 cos). With "precomputed", the samples are rows of the distance matrix. A function maps two rows,
        which may be any objects, to their distance. The default is the class attribute `metric`.
    median_factor : float
        What a "median" bandwidth is multiplied by.

    Attributes
    ----------
    metric : str or callable
        As a class attribute, the default metric, which is "euclidean" unless a subclass sets it. In a class that
        sets "manhattan", the profile's argument is r / bandwidth, not its square.
    compiled_profile : capsule, Numba cfunc or ctypes function
        A C function of type ``ustatx_profile`` to use in place of `profile`. It runs without the GIL.
    """

    bandwidth: float | Literal["median"] = "median"
    median_factor: float = dataclasses.field(
        default=1.0, kw_only=True, repr=False, metadata={"show_if_set": True}
    )
    compiled_profile: ClassVar[Any] = None
    _is_abstract: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        profiles = find_definitions(cls, ["profile"], [RadialKernel])
        for name in find_outdated_attributes(cls, profiles, "compiled_profile", "derivatives"):
            setattr(cls, name, vars(RadialKernel)[name])
        if profiles and cls.derivatives is RadialKernel.derivatives:
            # It is bound to this class's profile, so that `super().derivatives` gives those of the parent's.
            cls.derivatives = _bind_derivatives(profiles[0][0])  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.bandwidth, str):
            validate_choice("bandwidth, if it is not a number,", self.bandwidth, ["median"])
            unwrap_scalar_fields(self, "median_factor")
            validate_real("median_factor", self.median_factor, 0)
        else:
            object.__setattr__(self, "bandwidth", validate_real("bandwidth", self.bandwidth, 0))
            if self.median_factor != 1:
                raise ValueError(f"median_factor needs bandwidth='median', got {self.bandwidth:g}")

    def profile(self, t: Any) -> Any:
        """The kernel at each entry of the array t.

        A formula of arithmetic, ``np.exp``, ``np.log`` and ``np.sqrt`` runs in the compiled core. Anything
        else is called on NumPy tiles.
        """
        raise NotImplementedError(f"{type(self).__name__} must define profile(t)")

    def derivatives(self, t: Any) -> tuple[Any, Any]:
        """Return the first and second derivatives of `profile` at the array t, which KSD needs.

        A profile that is a formula is differentiated automatically. Any other must define this to allow KSD.
        """
        return _differentiate_profile(self.profile, t, type(self).__name__)

    @property
    def is_fitted(self) -> bool:
        return self.bandwidth != "median"

    @property
    def positive_definite(self) -> bool:  # type: ignore[override]
        """Whether the kernel claims to be positive definite. A profile of r^2 needs a Euclidean r for that."""
        return self.metric in ("euclidean", "cosine") or self.metric == self._default_metric == "manhattan"

    def fit_parameters(self, x: Sample, context: Context) -> Self:
        bandwidth = self.median_factor * self._get_distances(x).compute_median(context)
        return replace_fields(self, bandwidth=bandwidth, median_factor=1.0)

    def _build_argument(self, x: Sample) -> Term:
        distances, length = self._get_distances(x), float(self.bandwidth)
        if (ratio := distances.scale / length) > _MAX_RANGE:
            if x.needs_derivatives or not distances.is_zero:
                raise ValueError(
                    f"the values of {x.name} must span at most {_MAX_RANGE:g} bandwidths, got about {ratio:.0e} "
                    f"of {self.bandwidth:g}; look for a value that marks missing data"
                )
            length = distances.scale  # the argument is zero at any bandwidth
        return distances.build_term(length, 1 if self._default_metric == "manhattan" else 2)

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        if x.needs_derivatives:
            return self._build_with_derivatives(x)
        return self._build_profile(self._build_argument(x))

    def _build_profile(self, t: Term) -> Term:
        if self.compiled_profile is not None:
            return create_elementwise_node(CompiledCallback(self, "compiled_profile"), t)
        if isinstance(term := trace_function(self.profile, t), Term):
            return term
        return create_elementwise_node(Callback(self.profile, f"{type(self).__name__}.profile"), t)

    def _build_with_derivatives(self, x: Sample) -> Term:
        t = self._build_argument(x)
        if hasattr(self.derivatives, "is_automatic") or type(self).derivatives is RadialKernel.derivatives:
            return _trace_formula(self.profile, t, type(self).__name__)
        t = self._offset_argument(t)
        first, second = trace_function(self.derivatives, t) or (None, None)
        if not (isinstance(first, Term) and isinstance(second, Term)):
            name = f"{type(self).__name__}.derivatives"
            first, second = (
                create_elementwise_node(Callback(functools.partial(self._compute_derivative, index), name), t)
                for index in (0, 1)
            )
        return attach_derivative(self._build_profile(t), t, attach_derivative(first, t, second))

    def _offset_argument(self, t: Term) -> Term:
        return t + _MIN_ARGUMENT

    def _compute_derivative(self, index: int, t: Any) -> Any:
        return self.derivatives(t)[index]


def _trace_formula(profile: Callable[[Any], Any], t: Term, name: str) -> Term:
    if not isinstance(term := trace_function(profile, t), Term):
        raise NotDifferentiableError(
            f"KSD needs derivatives: {name}.profile is not a formula, so define derivatives(t)"
        )
    return term


def _differentiate_profile(profile: Callable[[Any], Any], t: Any, name: str) -> tuple[Any, Any]:
    variable = (
        t if isinstance(t, Term) else create_bound_node(PARAMETER, Parameter(np.asarray(t, np.float64)))
    )
    first: Any = differentiate(_trace_formula(profile, variable, name), variable)
    second: Any = differentiate(first, variable)
    if not isinstance(t, Term):
        return evaluate_term(first, {}) + 0 * np.asarray(t), evaluate_term(second, {}) + 0 * np.asarray(t)
    first, second = (value if isinstance(value, Term) else 0 * t + value for value in (first, second))
    return first, second


def _bind_derivatives(owner: Any) -> Callable[..., tuple[Any, Any]]:
    @functools.wraps(RadialKernel.derivatives)
    def derivatives(self: RadialKernel, t: Any) -> tuple[Any, Any]:
        return _differentiate_profile(functools.partial(owner.profile, self), t, owner.__name__)

    derivatives.is_automatic = True  # type: ignore[attr-defined]
    return derivatives


class _UnitRangeKernel(RadialKernel):
    """A radial kernel that falls from 1 to 0."""

    @property
    def value_range(self) -> tuple[float, float]:
        return 0.0, 1.0


@dataclasses.dataclass(frozen=True)
class RBF(_UnitRangeKernel):
    """The Gaussian kernel, exp(-r^2 / (2 bandwidth^2)).

    Parameters
    ----------
    bandwidth : float or "median"
        As for `RadialKernel`.
    scales, metric, median_factor
        As for `RadialKernel`.
    """

    def profile(self, t: Any) -> Any:
        return np.exp(-0.5 * t)


@dataclasses.dataclass(frozen=True)
class Laplacian(_UnitRangeKernel):
    """exp(-r / bandwidth), by default on the Manhattan distance r = |x - x'|_1.

    Parameters
    ----------
    bandwidth : float or "median"
        As for `RadialKernel`.
    scales, metric, median_factor
        As for `RadialKernel`.
    """

    metric = "manhattan"

    def profile(self, t: Any) -> Any:
        return np.exp(-t)


@dataclasses.dataclass(frozen=True)
class IMQ(_UnitRangeKernel):
    """The inverse multiquadric, (1 + r^2 / bandwidth^2)^-beta. Its slow decay suits KSD.

    Parameters
    ----------
    bandwidth : float or "median"
        As for `RadialKernel`.
    beta : float
        Positive.
    scales, metric, median_factor
        As for `RadialKernel`.
    """

    beta: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        unwrap_scalar_fields(self, "beta")
        validate_real("beta", self.beta, 0, _MAX_EXPONENT)

    def profile(self, t: Any) -> Any:
        return (1 + t) ** -self.beta


@dataclasses.dataclass(frozen=True)
class RationalQuadratic(_UnitRangeKernel):
    """(1 + r^2 / (2 alpha bandwidth^2))^-alpha, a mixture of RBF kernels of many bandwidths.

    Parameters
    ----------
    bandwidth : float or "median"
        As for `RadialKernel`.
    alpha : float
        Positive. The larger, the closer to RBF.
    scales, metric, median_factor
        As for `RadialKernel`.
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        unwrap_scalar_fields(self, "alpha")
        validate_real("alpha", self.alpha, 0, _MAX_EXPONENT)

    def profile(self, t: Any) -> Any:
        return (1 + t / (2 * self.alpha)) ** -self.alpha


@dataclasses.dataclass(frozen=True)
class Matern(_UnitRangeKernel):
    """2^(1-nu) z^nu K_nu(z) / Gamma(nu), with z = sqrt(2 nu) r / bandwidth.

    Parameters
    ----------
    bandwidth : float or "median"
        As for `RadialKernel`.
    nu : float
        At most 30, or infinite for the RBF kernel. Half-integers have closed forms, which run in the compiled core;
        other values call SciPy's Bessel function, and are far slower. KSD needs nu > 1.
    scales, metric, median_factor
        As for `RadialKernel`.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        unwrap_scalar_fields(self, "nu")
        if self.nu != math.inf:
            validate_real("nu", self.nu, 1e-3, 30, closed=True)

    def profile(self, t: Any) -> Any:
        return RBF().profile(t) if self.nu == math.inf else self._compute_bessel_term(t, self.nu)

    def derivatives(self, t: Any) -> tuple[Any, Any]:
        """These are in closed form, since those of the formula in sqrt(t) lose half their digits on close pairs.

        If nu <= 2, the second is infinite at t = 0. KSD needs only its product with t, whose limit is 0.
        """
        if self.nu <= 1:
            raise NotDifferentiableError(
                f"KSD needs a twice differentiable kernel, and {self!r} is not: use nu > 1"
            )
        if self.nu == math.inf:
            return RBF().derivatives(t)
        return -self.nu * self._compute_bessel_term(t, self.nu - 1), self.nu**2 * self._compute_bessel_term(
            t, self.nu - 2
        )

    def build_stein_term(self, x: Sample, score: Sample) -> Term:
        # f'' has the factor (scale / bandwidth)^4, which must not underflow, since f'' is huge on close rows.
        min_scale = get_next_power_of_two(1e-30 * float(self.bandwidth))
        return super().build_stein_term(x._replace(scale=max(x.scale, min_scale)), score)

    def _offset_argument(self, t: Term) -> Term:
        """An offset changes the first derivative by offset^(nu - 1), so the Bessel terms take their limits instead."""
        has_limits = type(self).derivatives is Matern.derivatives and self.nu % 1 != 0.5
        return t if has_limits else super()._offset_argument(t)

    def _compute_bessel_term(self, t: Any, order: float) -> Any:
        """2^(1-nu) z^order K_order(z) / Gamma(nu)."""
        z = np.sqrt(2 * self.nu * t)
        constant = 2 ** (1 - self.nu) / math.gamma(self.nu)
        if order % 1 == 0.5:
            return constant * _compute_half_integer_bessel(z, order)
        return constant * _compute_bessel(z, order)


def _compute_bessel(z: Any, order: float) -> Any:
    """z^order K_order(z). Where that overflows near z = 0, return its limit, or 0 if the limit is infinite."""
    from scipy.special import kv

    if order > 0:
        min_z, limit = 10 ** (-250 / max(order, 1)), 2 ** (order - 1) * math.gamma(order)
    else:
        min_z, limit = 1e-140, 0.0
    safe_z = np.maximum(z, min_z)
    return np.where(z < min_z, limit, np.minimum(safe_z, 1e4) ** order * kv(order, safe_z))


def _compute_half_integer_bessel(z: Any, order: float) -> Any:
    """z^order K_order(z), which is a polynomial times exp(-z)."""
    degree = int(abs(order))
    # Horner's rule with exp(-z) in every term, so that a far pair gives 0 and not 0 times infinity
    decay = total = np.exp(-z)
    for k in range(1, degree + 1):
        total = (
            total * z
            + math.factorial(degree + k) / math.factorial(k) / math.factorial(degree - k) / 2**k * decay
        )
    return math.sqrt(math.pi / 2) * (total if order > 0 else total * z ** (2 * order))
