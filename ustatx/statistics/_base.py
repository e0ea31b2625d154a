"""The statistic protocol. A statistic defines its summand, either on tiles or as a term."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import types
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias

from ustatx._engine.context import Context
from ustatx._expression.symmetry import create_pair_function_node
from ustatx._expression.term import Term
from ustatx._forms import Form, OneSampleForm, ProductForm, TwoSampleForm
from ustatx._inputs import (
    Sample,
    read_like,
    read_pooled,
    read_sample,
    validate_row_order,
    validate_same_length,
)
from ustatx._inputs.scaling import compute_column_scales, standardize_sample
from ustatx._utils.indexing import Array
from ustatx._utils.records import replace_fields
from ustatx._utils.subclasses import allow_required_fields, find_definitions, find_outdated_attributes
from ustatx._utils.validation import validate_instance
from ustatx.kernels._base import Kernel, Standardize, fit_kernel
from ustatx.kernels._blocks import evaluate_blocks

Null: TypeAlias = Literal["exchangeable", "independent", "degenerate"] | None
Samples: TypeAlias = Sequence[Sample]


@functools.lru_cache(256)
def _find_class_attributes(cls: Any) -> list[str]:
    """Return the attributes outside an instance's dictionary that can hold a kernel."""
    members = {name: getattr(cls, name) for name in dir(cls) if not name.startswith("__")}
    return [
        name for name, member in members.items() if isinstance(member, Kernel | types.MemberDescriptorType)
    ]


@dataclasses.dataclass(frozen=True)
class Statistic:
    """The mean of a summand u(z_i, z_j) over the ordered pairs i != j of one sample.

    A subclass defines `summand` or `build_term`. An attribute that holds a kernel is fitted first, to the argument
    in its position.

    Attributes
    ----------
    arguments : tuple of str
        The names of the arrays that it takes. They have one row for each observation.
    null : {"degenerate", "independent", "exchangeable", None}
        What holds under the null hypothesis, and so how it is tested. For this form it can be "degenerate",
        meaning that E u(z, Z') = 0 for every z. With None it cannot be tested.
    summand_range : float or None
        The length of an interval that holds every value of the summand. It allows Hoeffding's bound.
    estimate_range : tuple of float
        The least and greatest possible value of the statistic, to which intervals are clipped.
    """

    arguments: ClassVar[tuple[str, ...]] = ("x",)
    null: ClassVar[Null] = None
    estimators: ClassVar[tuple[str, ...]] = ("unbiased", "biased")
    form_type: ClassVar[type[Form]] = OneSampleForm
    estimate_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    _definitions: ClassVar[dict[str, str]] = {}  # for each summand, the method that defines it

    def __init_subclass__(cls, **options: Any) -> None:
        """A new summand or term replaces a parent's, and all that was claimed of it."""
        super().__init_subclass__(**options)
        allow_required_fields(cls)
        bases, cls._definitions = [base for base in cls.__mro__ if base.__module__ == __name__], {}
        for suffix in ("", "_x", "_y"):
            names = [f"build_term{suffix}", f"summand{suffix}", "build_term", "summand"]
            definitions = find_definitions(cls, names, bases)
            cls._definitions[suffix] = definitions[0][1] if definitions else "summand"
            for name in find_outdated_attributes(cls, definitions, "estimate_range", "summand_range"):
                setattr(cls, name, vars(Statistic)[name])

    def summand(self, a: Any, b: Any) -> Array:
        """Return the values of u between p rows and q rows. By default it evaluates `build_term`.

        Parameters
        ----------
        a, b : ndarray of shape (p, d) and (q, d), or tuples of them
            Tuples, with an array for each, if a one-sample statistic has several `arguments`.

        Returns
        -------
        ndarray of shape (p, q)
        """
        return self._evaluate_blocks(
            "build_term", list(zip(a, b, strict=True)) if type(a) is tuple else [(a, b)]
        )

    def _evaluate_blocks(self, method: str, pairs: Sequence[tuple[Array, Array]]) -> Array:
        is_fitted = all(kernel.is_fitted for kernel in self.kernels)

        def fit_and_build(samples: Samples, context: Context) -> Term:
            return getattr(self if is_fitted else self.fit_samples(samples, False, context)[0], method)(
                *samples
            )

        return evaluate_blocks(self, is_fitted, fit_and_build, pairs)

    def build_term(self, *samples: Sample, centred: bool = False) -> Term:
        """Return the summand as a formula, which `ustatx.terms` builds.

        Parameters
        ----------
        *samples : Sample
            One for each of `arguments`. A two-sample statistic gets the pooled rows, and a product one variable.
        centred : bool
            Whether the caller will remove any part a(z) + a(z'), which may then be left out.
        """
        raise NotImplementedError(f"{type(self).__name__} must define summand(a, b) or build_term(x)")

    @property
    def name(self) -> str:
        """What reports call it."""
        return type(self).__name__

    @property
    def summand_range(self) -> float | None:
        """The length of an interval that holds every value of the summand, or None if none is known."""
        return None

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Those that its attributes hold."""
        return tuple(self._find_kernels().values())

    def with_kernels(self, *kernels: Kernel) -> Self:
        """A copy with these in place of its `kernels`.

        Parameters
        ----------
        *kernels : Kernel
            One for each, in the same order.
        """
        return replace_fields(self, **dict(zip(self._find_kernels(), kernels, strict=True)))

    def _find_kernels(self) -> dict[str, Kernel]:
        kernels = {name: value for name, value in vars(self).items() if isinstance(value, Kernel)}
        for name in _find_class_attributes(type(self)):  # type: ignore[arg-type]
            if isinstance(value := getattr(self, name, None), Kernel):
                kernels[name] = value
        return kernels

    def read_samples(self, data: Sequence[Any], like: Samples | None = None) -> Samples:
        """Validate the arguments `data`. With `like`, they are further points with the columns of those samples."""
        if like is None:
            samples = [read_sample(*named) for named in zip(self.arguments, data, strict=True)]
        else:
            samples = [read_like(*named) for named in zip(self.arguments, data, like, strict=True)]
        validate_same_length(samples)
        validate_row_order(self.arguments, data)
        return samples

    def fit_samples(
        self, samples: Samples, standardize: Standardize, context: Context
    ) -> tuple[Self, Samples]:
        """Return the statistic and its `samples`, with all that depends on the data chosen.

        `standardize` is the option of `ustatx.estimate`, and `context` is as for `Kernel.fit_parameters`.
        """
        if kernels := self.kernels:
            fitted = [
                fit_kernel(kernel, samples[min(k, len(samples) - 1)], standardize, context)
                for k, kernel in enumerate(kernels)
            ]
            return self if all(map(operator.is_, fitted, kernels)) else self.with_kernels(*fitted), samples
        if standardize is True:
            samples = [standardize_sample(sample, compute_column_scales(sample)) for sample in samples]
        return self, samples

    def select_columns(self, samples: Samples, columns: slice) -> Samples:
        """Return the `samples` for a test of some `columns` of the first."""
        return [samples[0].select_columns(columns), *samples[1:]]

    def build_summands(self, samples: Samples, centred: bool = True) -> Sequence[Term]:
        """Return the terms that the form sums, on the fitted `samples`. `centred` is as for `build_term`."""
        return [self._build_summand("", samples, centred)]

    def _build_summand(self, suffix: str, samples: Samples, centred: bool) -> Term:
        name = self._definitions.get(suffix, "summand")
        if name.startswith("summand"):
            return create_pair_function_node(
                getattr(self, name),
                f"{type(self).__name__}.{name}",
                samples,
                symmetrize=self.form_type is OneSampleForm,
            )
        term = getattr(self, name)(*samples, centred=centred)
        validate_instance("the result of build_term", term, Term)
        return term


class TwoSampleStatistic(Statistic):
    """mean u(x, x') + mean u(y, y') - 2 mean u(x, y). A subclass defines `summand`, on the pooled rows."""

    arguments: ClassVar[tuple[str, ...]] = ("x", "y")
    null: ClassVar[Null] = "exchangeable"
    estimators: ClassVar[tuple[str, ...]] = ("unbiased", "biased", "paired")
    form_type: ClassVar[type[Form]] = TwoSampleForm

    def read_samples(self, data: Sequence[Any], like: Samples | None = None) -> Samples:
        if like is None:
            return [read_pooled(dict(zip(self.arguments, data, strict=True)))]
        return [read_like("points", data[0], like[0])]


class ProductStatistic(Statistic):
    """The mean product of two summands on paired rows, each centred first, as in HSIC.

    A subclass defines `summand`, which serves both variables, or `summand_x` and `summand_y`; or their `build_term`.

    Attributes
    ----------
    variable_index : int
        Inside `summand` and `build_term`, 0 if the rows are those of x, and 1 if they are those of y.
    """

    arguments: ClassVar[tuple[str, ...]] = ("x", "y")
    null: ClassVar[Null] = "independent"
    form_type: ClassVar[type[Form]] = ProductForm
    variable_index = 0

    def summand_x(self, a: Array, b: Array) -> Array:
        """Return the (p, q) values between p rows `a` and q rows `b` of x."""
        return self._evaluate_variable(0, "build_term_x", a, b)

    def summand_y(self, a: Array, b: Array) -> Array:
        """Return the (p, q) values between p rows `a` and q rows `b` of y."""
        return self._evaluate_variable(1, "build_term_y", a, b)

    def _evaluate_variable(self, index: int, method: str, a: Array, b: Array) -> Array:
        if getattr(type(self), method) is getattr(ProductStatistic, method):
            return replace_fields(self, variable_index=index).summand(a, b)
        return self._evaluate_blocks(method, [(a, b)])

    def build_term_x(self, x: Sample, *, centred: bool = False) -> Term:
        """Return `summand_x` of the sample `x` as a formula. `centred` is as for `build_term`."""
        return replace_fields(self, variable_index=0).build_term(x, centred=centred)

    def build_term_y(self, y: Sample, *, centred: bool = False) -> Term:
        """Return `summand_y` of the sample `y` as a formula. `centred` is as for `build_term`."""
        return replace_fields(self, variable_index=1).build_term(y, centred=centred)

    def build_summands(self, samples: Samples, centred: bool = True) -> Sequence[Term]:
        x = self._build_summand("_x", samples[:1], centred)
        return x, replace_fields(self, variable_index=1)._build_summand("_y", samples[1:], centred)
