"""The kernel protocol, and the sums and products of kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import numpy as np

from ustatx._engine import planner
from ustatx._engine.context import Context
from ustatx._engine.options import ExecutionOptions
from ustatx._expression.binding import get_affine_coefficients
from ustatx._expression.callbacks import CompiledCallback, create_callback_node
from ustatx._expression.operators import ADD, NotDifferentiableError
from ustatx._expression.symmetry import create_pair_function_node
from ustatx._expression.term import Term, create_parameter
from ustatx._inputs import ColumnScales, Sample, encode_sample, read_pooled
from ustatx._inputs.scaling import compute_bounded_scales, compute_column_scales, standardize_sample
from ustatx._utils.indexing import Array, get_group_slices
from ustatx._utils.records import cached_property, replace_fields
from ustatx._utils.subclasses import allow_required_fields, find_definitions, find_outdated_attributes
from ustatx._utils.validation import (
    guard_float64_range,
    unwrap_scalar_fields,
    validate_array_size,
    validate_choice,
    validate_instance,
    validate_integer,
    validate_real,
)
from ustatx.kernels._blocks import create_context, evaluate_blocks, require_fitted_inside_tile
from ustatx.kernels._metrics import build_inner_product
from ustatx.kernels._stein import apply_stein_operator

Standardize: TypeAlias = bool | Literal["auto"]
K = TypeVar("K", bound="Kernel")

MAX_PARTS = 200  # of a sum or product, which is built by recursion
_MAX_SCALE = 1e300  # leaves room for a sum over the columns


def validate_standardize(option: Any) -> Standardize:
    validate_choice("standardize", option, ("auto", True, False))
    return "auto" if option == "auto" else bool(option)


@dataclasses.dataclass(frozen=True, repr=False)
class Kernel:
    """A symmetric function k(x, x') of two rows. A subclass defines `tile` or `build_term`.

    ``kernel(x, y)`` gives the whole matrix between the rows of two samples, and ``kernel(x)`` that within one.

    Parameters
    ----------
    scales : ColumnScales, optional
        What the columns are divided by first. Standardizing sets it.

    Attributes
    ----------
    positive_definite : bool
        What the kernel claims, for `ustatx.testing.check_kernel` to test.
    value_range : tuple of float or None
        The least and greatest possible value, if the kernel is bounded. It unlocks Hoeffding's bound.
    standardizes_frames : bool
        False keeps ``standardize="auto"`` from rescaling the columns.
    needs_standard_columns : bool
        True, for a kernel that depends on the origin and the units, makes ``standardize="auto"`` centre and
        rescale the numeric columns of arrays and frames alike.
    compiled_tile : capsule, Numba cfunc or ctypes function
        A C function of type ``ustatx_tile`` to use in place of `tile`. It runs without the GIL.
    """

    scales: ColumnScales | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata={"show_if_set": True}
    )
    positive_definite: ClassVar[bool] = True
    standardizes_frames: ClassVar[bool] = True
    needs_standard_columns: ClassVar[bool] = False
    compiled_tile: ClassVar[Any] = None
    _is_abstract: ClassVar[bool] = True  # of one class only: its methods define no kernel
    _uses_tile: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        """A new tile, term or profile replaces a parent's, and all that was claimed of it."""
        super().__init_subclass__(**options)
        allow_required_fields(cls)
        abstract_bases = [base for base in cls.__mro__ if vars(base).get("_is_abstract")]
        definitions = find_definitions(cls, ["build_term", "profile", "tile"], abstract_bases)
        cls._uses_tile = next((name for _, name in definitions if name != "profile"), None) == "tile"
        for name in find_outdated_attributes(
            cls, definitions, "stein_tile", "build_stein_term", "compiled_tile", "value_range"
        ):
            setattr(cls, name, vars(Kernel)[name])
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]  # or else @dataclass would write its own

    def __repr__(self) -> str:
        """Rarely used fields show only when they are set, since they change the kernel's values."""
        fields = [(field, getattr(self, field.name)) for field in dataclasses.fields(self)]
        shown = [f"{field.name}={value!r}" for field, value in fields if field.repr]
        shown += [
            f"{field.name}={value!r}"
            for field, value in fields[::-1]
            if field.metadata.get("show_if_set") and value != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def tile(self, a: Array, b: Array) -> Array:
        """Return the (p, q) values between a (p, d) and a (q, d) array, whose rows are already scaled and encoded.

        By default it evaluates `build_term`.
        """
        if type(self).build_term is Kernel.build_term:
            raise NotImplementedError(f"{type(self).__name__} must define tile(a, b) or build_term(x)")
        return self._evaluate_blocks(type(self).build_term, (a, b))

    def stein_tile(self, a: Array, b: Array, score_a: Array, score_b: Array) -> Array:
        """Return the (p, q) values of the Stein kernel. A kernel that is not a formula defines it to allow KSD.

        By default it evaluates `build_stein_term`.

        Parameters
        ----------
        a, b : ndarray of shape (p, d) and (q, d)
        score_a, score_b : ndarray of shape (p, d) and (q, d)
            The target's score at those rows.
        """
        if type(self).stein_tile is Kernel.stein_tile:
            self._require_term()
        return self._evaluate_blocks(type(self).build_stein_term, (a, b), (score_a, score_b))

    def _evaluate_blocks(self, build: Callable[..., Term], *pairs: tuple[Array, Array]) -> Array:
        def fit_and_build(samples: list[Sample], context: Context) -> Term:
            return build(self if self.is_fitted else self.fit_parameters(samples[0], context), *samples)

        return evaluate_blocks(self, self.is_fitted, fit_and_build, pairs)

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        """Return the kernel between the rows of a sample as a formula. By default, the formula calls `tile`.

        Parameters
        ----------
        x : Sample
            Rows that are already scaled and encoded. `ustatx.terms` builds terms of them.
        centred : bool
            Whether the caller will remove any part a(x) + a(x'), which may then be left out.
        """
        if self.compiled_tile is not None:
            return create_callback_node(CompiledCallback(self, "compiled_tile"), [x.get_scaled_rows()])
        tile = self._tile_of_words if x.is_packed else self.tile
        return create_pair_function_node(tile, f"{type(self).__name__}.tile", [x])

    def _tile_of_words(self, a: Array, b: Array) -> Array:
        return self.tile(a.view(np.uint64), b.view(np.uint64))

    def build_stein_term(self, x: Sample, score: Sample) -> Term:
        """Return the Stein kernel of the samples `x` and `score`. By default it differentiates `build_term`."""
        return apply_stein_operator(self.build_term(x._replace(needs_derivatives=True)), x, score, self)

    def _require_term(self) -> None:
        if self._uses_tile or type(self).build_term is Kernel.build_term:
            raise NotDifferentiableError(
                f"KSD needs the derivatives of {type(self).__name__}: it must be a formula or, outside a product of "
                "kernels, define stein_tile(a, b, score_a, score_b)"
            )

    def _compute_stein_tile(self, a: tuple[Array, Array], b: tuple[Array, Array]) -> Array:
        return self.stein_tile(a[0], b[0], a[1], b[1])

    def validate_sample(self, x: Sample) -> None:
        """Optional: raise an error if the pooled sample `x` does not suit this kernel."""

    def fit_parameters(self, x: Sample, context: Context) -> Self:
        """Return a copy with the parameters that depend on the data. It is called unless the kernel `is_fitted`.

        Parameters
        ----------
        x : Sample
            The pooled rows, scaled and encoded.
        context : object
            The options and caches of the call, which `ustatx.terms.compute_median_distance` takes.
        """
        return self

    def encode(self, rows: Array) -> Array:
        """Optional: check a block of rows, and map each to what the kernel works on.

        It runs once or twice for each row, not for each tile. A result of dtype uint64, such as packed bits,
        reaches `tile` and `compiled_tile` as it is.

        Parameters
        ----------
        rows : ndarray of shape (p, d)

        Returns
        -------
        ndarray of shape (p, k)
        """
        return rows

    def compiled_parameters(self) -> Sequence[float]:
        """The numbers that a compiled function gets as its last argument."""
        return ()

    @property
    def encodes(self) -> bool:
        """Whether the kernel defines `encode`."""
        return type(self).encode is not Kernel.encode

    def _read_pooled(self, samples: Mapping[str, Any]) -> Sample:
        return read_pooled(samples)

    def __call__(self, x: Any, y: Any = None, *, workers: int | None = None) -> Array:
        """The whole kernel matrix.

        Parameters
        ----------
        x : array_like or data frame
        y : array_like or data frame, optional
            By default `x` again.
        workers : int, optional
            As for `ustatx.estimate`.

        Returns
        -------
        ndarray of shape (len(x), len(y))
        """
        require_fitted_inside_tile(self, self.is_fitted)
        pooled = self._read_pooled({"x": x} if y is None else {"x": x, "y": y})
        groups = get_group_slices(pooled.sizes)
        validate_array_size("a kernel matrix", pooled.sizes[0], pooled.sizes[-1])
        context = create_context([pooled], ExecutionOptions.from_keywords(workers))
        term = build_kernel_term(fit_kernel(self, pooled, "auto", context), pooled)
        if not abs(get_affine_coefficients(term)[0]) < _MAX_SCALE:
            raise ValueError(f"{self!r} is too large for float64 on this data; rescale the data")
        return planner.evaluate_matrix(term, groups[0], groups[-1], context)

    def fit(self, *samples: Any, standardize: Standardize = "auto", workers: int | None = None) -> Self:
        """Choose a "median" bandwidth and the column scales on some rows, to use them on others.

        Parameters
        ----------
        *samples : array_like or data frame
            One or more, with the same columns. They are pooled.
        standardize, workers
            As for `ustatx.estimate`.

        Returns
        -------
        Kernel
            What `Estimate.kernel` would be for `ustatx.mmd2` of those samples.
        """
        validate_integer("the number of samples", len(samples))
        pooled = self._read_pooled({f"samples[{k}]": sample for k, sample in enumerate(samples)})
        context = create_context([pooled], ExecutionOptions.from_keywords(workers))
        return fit_kernel(self, pooled, validate_standardize(standardize), context)

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The least and greatest possible value, or None if no bounds are known."""
        return None

    @property
    def is_fitted(self) -> bool:
        """Whether nothing is left to choose from the data, as a "median" bandwidth is."""
        return True

    def __add__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Sum(self, other)
        return self if other == 0 else Scaled(self, 1.0, other)

    def __mul__(self, other: Kernel | float) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else Scaled(self, other)

    __radd__, __rmul__ = __add__, __mul__


def fit_kernel(kernel: K, x: Sample, standardize: Standardize, context: Context) -> K:
    """Return the kernel with its column scales and parameters chosen from a sample."""
    if isinstance(kernel, _Composite):
        return kernel._fit_children(_prepare_sample(kernel, x), standardize, context)
    if kernel.scales is None and standardize:
        if standardize is True or kernel.needs_standard_columns:
            scales = compute_column_scales(x, with_means=kernel.needs_standard_columns)
            kernel = replace_fields(kernel, scales=scales)
        elif x.is_table and kernel.standardizes_frames and not kernel.is_fitted:
            kernel = replace_fields(kernel, scales=compute_bounded_scales(x))
    kernel.validate_sample(x)
    return kernel if kernel.is_fitted else kernel.fit_parameters(_prepare_sample(kernel, x), context)


def _prepare_sample(kernel: Kernel, x: Sample) -> Sample:
    x = standardize_sample(x, kernel.scales)
    return encode_sample(x, kernel.encode, f"{type(kernel).__name__}.encode") if kernel.encodes else x


def build_kernel_term(kernel: Kernel, x: Sample, *, centred: bool = False) -> Term:
    """Return a fitted kernel on a sample, with the kernel's column scales and encoding applied.

    Parameters
    ----------
    kernel : Kernel
    x : Sample
    centred : bool
        As for `Kernel.build_term`.

    Returns
    -------
    Term
    """
    if not kernel.is_fitted:
        raise ValueError(f"kernel must be fitted, got {kernel!r}; give it a number as its bandwidth")
    if x.needs_derivatives:
        kernel._require_term()
        if kernel.scales is not None or kernel.encodes:
            raise NotDifferentiableError(
                "KSD cannot multiply a kernel that rescales or encodes its rows; standardize the product instead"
            )
    build = Kernel.build_term if kernel._uses_tile else type(kernel).build_term
    term = build(kernel, _prepare_sample(kernel, x), centred=centred)
    validate_instance("the result of build_term", term, Term)
    return term


def build_kernel_stein_term(kernel: Kernel, x: Sample, score: Sample) -> Term:
    """Return the Stein kernel of a fitted kernel, with the kernel's column scales applied.

    Parameters
    ----------
    kernel : Kernel
    x, score : Sample

    Returns
    -------
    Term
    """
    if kernel.encodes:
        raise NotDifferentiableError(f"KSD cannot differentiate through {type(kernel).__name__}.encode")
    x, score = change_variables(x, score, kernel.scales)
    if type(kernel).stein_tile is Kernel.stein_tile:
        kernel._require_term()
        return kernel.build_stein_term(x, score)
    return create_pair_function_node(
        kernel._compute_stein_tile, f"{type(kernel).__name__}.stein_tile", [x, score]
    )


def change_variables(x: Sample, score: Sample, scales: ColumnScales | None) -> tuple[Sample, Sample]:
    """Dividing a column by a scale multiplies its score by that scale. Of a bounded transform, KSD uses the slope."""
    if scales is None:
        return x, score
    scaled = standardize_sample(x, scales.linearize())
    with guard_float64_range("the standardized score"):
        return scaled, score.multiply_columns(x.column_multipliers / scaled.column_multipliers)


def _get_children(kernel: Kernel) -> dict[str, Kernel]:
    return {name: getattr(kernel, name) for name in kernel._fields} if isinstance(kernel, _Composite) else {}


def has_scales(kernel: Kernel) -> bool:
    return kernel.scales is not None or any(map(has_scales, _get_children(kernel).values()))


def needs_scales(kernel: Kernel) -> bool:
    """Return whether fitting will standardize the columns, although no bandwidth needs to be chosen."""
    children = _get_children(kernel).values()
    return kernel.scales is None and (kernel.needs_standard_columns or any(map(needs_scales, children)))


def map_scales(kernel: K, function: Callable[[ColumnScales], ColumnScales]) -> K:
    """Return a copy with the function applied to the kernel's scales and to those of its parts."""
    children = {name: map_scales(child, function) for name, child in _get_children(kernel).items()}
    return replace_fields(
        kernel, scales=None if kernel.scales is None else function(kernel.scales), **children
    )


class _Composite(Kernel):
    """Each part is fitted as it would be alone, so that a statistic stays linear in the kernel."""

    _fields: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        validate_integer("the number of parts in a kernel", self._parts, 1, MAX_PARTS)

    @cached_property
    def _parts(self) -> int:
        return sum(getattr(child, "_parts", 1) for child in _get_children(self).values()) + (
            len(self._fields) == 1
        )

    @property
    def positive_definite(self) -> bool:  # type: ignore[override]
        return all(child.positive_definite for child in _get_children(self).values())

    @property
    def is_fitted(self) -> bool:
        return all(child.is_fitted for child in _get_children(self).values())

    def fit_parameters(self, x: Sample, context: Context) -> Self:
        return self._fit_children(x, False, context)

    def _fit_children(self, x: Sample, standardize: Standardize, context: Context) -> Self:
        scales, standardize = self.scales, standardize if self.scales is None else False
        children = [fit_kernel(child, x, standardize, context) for child in _get_children(self).values()]
        if scales is None and len({child.scales for child in children}) == 1:  # then KSD can multiply them
            scales, children = children[0].scales, [replace_fields(child, scales=None) for child in children]
        return replace_fields(self, scales=scales, **dict(zip(self._fields, children, strict=True)))


@dataclasses.dataclass(frozen=True)
class _Pair(_Composite):
    first: Kernel
    second: Kernel
    _fields = ("first", "second")


@dataclasses.dataclass(frozen=True)
class Sum(_Pair):
    """``first + second``.

    Parameters
    ----------
    first, second : Kernel
    scales
        As for `Kernel`.
    """

    @property
    def value_range(self) -> tuple[float, float] | None:
        first, second = self.first.value_range, self.second.value_range
        return first and second and (first[0] + second[0], first[1] + second[1])

    def _get_addends(self) -> list[Kernel]:
        """A long sum is built in one step, since each step copies the graph."""
        is_nested = type(self.first) is Sum and self.first.scales is None
        return [*(self.first._get_addends() if is_nested else [self.first]), self.second]  # type: ignore[attr-defined]

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        first, *others = (build_kernel_term(kernel, x, centred=centred) for kernel in self._get_addends())
        return first.apply(ADD, *others)

    def build_stein_term(self, x: Sample, score: Sample) -> Term:
        first, *others = (build_kernel_stein_term(kernel, x, score) for kernel in self._get_addends())
        return first.apply(ADD, *others)


@dataclasses.dataclass(frozen=True)
class Product(_Pair):
    """``first * second``.

    Parameters
    ----------
    first, second : Kernel
    scales
        As for `Kernel`.
    """

    @property
    def value_range(self) -> tuple[float, float] | None:
        corners = [a * b for a in self.first.value_range or () for b in self.second.value_range or ()]
        return (min(corners), max(corners)) if corners else None

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        return build_kernel_term(self.first, x) * build_kernel_term(self.second, x)


@dataclasses.dataclass(frozen=True)
class Scaled(_Composite):
    """``factor * kernel + constant``.

    Parameters
    ----------
    kernel : Kernel
    factor : float
        Positive.
    constant : float
        Not negative.
    scales
        As for `Kernel`.
    """

    kernel: Kernel
    factor: float = 1.0
    constant: float = 0.0
    _fields = ("kernel",)

    def __post_init__(self) -> None:
        unwrap_scalar_fields(self, "factor", "constant")
        validate_real("a kernel's factor", self.factor, 0)
        validate_real("a constant added to a kernel", self.constant, 0, closed=True)
        super().__post_init__()

    @property
    def value_range(self) -> tuple[float, float] | None:
        inner = self.kernel.value_range
        return inner and (self.factor * inner[0] + self.constant, self.factor * inner[1] + self.constant)

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        term = build_kernel_term(self.kernel, x, centred=centred) * create_parameter(self.factor)
        return term if centred else term + self.constant

    def build_stein_term(self, x: Sample, score: Sample) -> Term:
        stein = build_kernel_stein_term(self.kernel, x, score) * create_parameter(self.factor)
        return stein + self.constant * build_inner_product(score) if self.constant else stein
