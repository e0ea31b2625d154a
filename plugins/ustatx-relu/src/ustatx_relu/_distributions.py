"""Distributions of a unit relu(b + v.x), each with a sampler, a limit kernel and a spline weight function."""

import dataclasses
from typing import Any, Literal, TypeAlias

import numpy as np

from ustatx_relu._kernel import arccos_kernel
from ustatx_relu._validation import Array, validate_scale


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """b ~ N(0, sb^2) and v ~ N(0, sv^2 I), for any number of features."""

    sb: float = 1.0
    sv: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "sb", validate_scale("sb", self.sb))
        object.__setattr__(self, "sv", validate_scale("sv", self.sv))

    def draw(self, width: int, d: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw biases of shape (width,) and weights of shape (width, d)."""
        return rng.normal(0, self.sb, width), rng.normal(0, self.sv, (width, d))

    def kernel(self, a: Array, b: Array) -> Array:
        """Return E relu(b + v.x) relu(b + v.x') cubic_term the rows of two matrices."""
        return arccos_kernel(a, b, self.sb, self.sv)

    def g(self, x: Any) -> Any:
        """Return the density of kinks at `x` times the mean of v^2 given a kink at `x`, for one feature."""
        return 2 / np.pi * self.sv**3 / self.sb / (1 + np.square(np.multiply(x, self.sv / self.sb))) ** 2


@dataclasses.dataclass(frozen=True)
class Uniform:
    """For one feature: the kink -b / v is uniform on [-limit, limit], and v is uniform on {-1, 1}."""

    limit: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "limit", validate_scale("limit", self.limit))

    def draw(self, width: int, d: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw biases of shape (width,) and weights of shape (width, 1)."""
        signs = rng.choice([-1.0, 1.0], width)
        return -signs * rng.uniform(-self.limit, self.limit, width), signs[:, None]

    def kernel(self, a: Array, b: Array) -> Array:
        """Return x x' / 2 + limit^2 / 6 + |x - x'|^3 / (24 limit), extended linearly beyond the kinks."""
        clipped_a, clipped_b = a.clip(-self.limit, self.limit), b.clip(-self.limit, self.limit)
        excess_a, excess_b, distance = abs(a - clipped_a), abs(b - clipped_b).T, abs(clipped_a - clipped_b.T)
        cubic_term = distance * (distance * (distance + 3 * (excess_a + excess_b)) + 6 * excess_a * excess_b)
        return a * b.T / 2 + self.limit**2 / 6 + cubic_term / (24 * self.limit)

    def g(self, x: Any) -> Any:
        """Return the density of kinks at `x`."""
        return (np.abs(x) <= self.limit) / (2 * self.limit)


Distribution: TypeAlias = Gaussian | Uniform
DistributionLike: TypeAlias = Distribution | Literal["gaussian", "uniform"]


def resolve_distribution(law: DistributionLike, feature_count: int) -> Distribution:
    resolved = {"gaussian": Gaussian(), "uniform": Uniform()}.get(law) if isinstance(law, str) else law
    if not isinstance(resolved, Gaussian | Uniform):
        raise ValueError(f"law must be 'gaussian', 'uniform', a Gaussian or a Uniform, got {law!r}")
    if isinstance(resolved, Uniform) and feature_count != 1:
        raise ValueError(f"law={law!r} requires one feature, but X has {feature_count}; use law='gaussian'")
    return resolved
