"""The kernel of an infinitely wide ReLU layer with Gaussian weights."""

import dataclasses
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

import ustatx as ux
from ustatx import kernels
from ustatx_relu._validation import Array, validate_scale

_MAX_ROW_NORM = 1e100  # keeps the product of two row norms finite


def _load_tile_capsule() -> Any:
    """Load the widest tile module that was built, up to the instruction set that ustatx selected."""
    config: Any = ux.show_config(as_dict=True)
    names = config["usable_instruction_sets"]
    modules = [f"ustatx_relu._tile_{name}" for name in names[: names.index(config["instruction_set"]) + 1]]
    return importlib.import_module(next(filter(importlib.util.find_spec, reversed(modules)))).capsule


@dataclasses.dataclass(frozen=True)
class ArcCosine(kernels.Kernel):
    """|u| |u'| (sin t + (pi - t) cos t) / (2 pi), where t is the angle between u = (sb, sv x) and u'.

    This is E relu(b + v.x) relu(b + v.x') for b ~ N(0, sb^2) and v ~ N(0, sv^2 I): Cho and Saul's arc-cosine
    kernel of order 1. It depends on the origin and the units, so ustatx centres and scales the columns first,
    unless it is given ``standardize=False``.

    Parameters
    ----------
    sb : float
        The standard deviation of the biases. It must be positive: with 0, distinct distributions can have an MMD of 0.
    sv : float
        The standard deviation of the weights.
    """

    sb: float = 1.0
    sv: float = 1.0

    compiled_tile = _load_tile_capsule()
    needs_standard_columns = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "sb", validate_scale("sb", self.sb))
        object.__setattr__(self, "sv", validate_scale("sv", self.sv))

    def encode(self, rows: Array) -> Array:
        # The rows are not normalized, because the rounding error would dominate for nearly opposite rows.
        encoded = np.empty((rows.shape[0], rows.shape[1] + 3))
        encoded[:, 0], encoded[:, 1:-2] = self.sb / self.sv, rows
        with np.errstate(over="ignore"):
            encoded[:, -2] = np.sqrt(np.square(encoded[:, :-2]).sum(axis=1))
        if (encoded[:, -2] > _MAX_ROW_NORM).any():
            raise ValueError(
                f"the arc-cosine kernel requires row norms of at most {_MAX_ROW_NORM:g}, got a value of "
                f"{abs(rows).max():.3g}; rescale the data"
            )
        encoded[:, -1] = 1 / encoded[:, -2]
        return encoded

    def compiled_parameters(self) -> Sequence[float]:
        return [self.sv**2]


class _UnstandardizedArcCosine(ArcCosine):
    needs_standard_columns = False


def arccos_kernel(X: Any, Y: Any = None, sb: float = 1.0, sv: float = 1.0) -> Array:
    """Return the `ArcCosine` matrix between the unstandardized rows of `X` and `Y`. `Y` defaults to `X`.

    Examples
    --------
    >>> arccos_kernel([[0.0]], [[0.0], [1.0]]).round(8)
    array([[0.5       , 0.53415494]])
    """
    return _UnstandardizedArcCosine(sb, sv)(X, Y)
