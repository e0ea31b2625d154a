"""A radius for a U-statistic whose summand is unbounded."""

import math

import numpy as np

from ustatx._utils.indexing import Array
from ustatx._utils.validation import guard_float64_range, validate_instance
from ustatx.limits._bound import Bound
from ustatx.limits._population import Population, Sizes, validate_sizes
from ustatx.tails._arguments import ArgumentReader, Scalar, get_error_rate
from ustatx.tails._chernoff import MIN_RELATIVE_VARIANCE, compute_radius
from ustatx.tails._norms import psi_norm, tail_order


@guard_float64_range("the radius")
def deviation(
    population: Population,
    n: Sizes,
    *,
    alpha: Scalar | None = None,
    K: Scalar | None = None,
    confidence_level: float = 0.95,
) -> Bound:
    """Return a finite-sample radius for |D_n - D|. The summand must be sub-Weibull, but need not be bounded.

    Parameters
    ----------
    population : Population
        The population of a statistic of degree two, such as energy distance, KSD, or MMD under any kernel.
    n : int or pair of int
    alpha, K : float or Bound, optional
        The summand's tail order and norm; for two samples, the paired summand's. Whichever
        is missing is estimated from the data or the model's pilot, and then the bound is "estimated".
    confidence_level : float

    Returns
    -------
    Bound
        Its `terms` hold the "alpha" and "K" that were used. It is infinite if `K` is estimated from a constant summand.
    """
    validate_instance("population", population, Population)
    if population.degree != 2:
        raise ValueError(f"population must have degree 2, got degree {population.degree}")
    if K is not None and alpha is None:
        raise ValueError(f"K requires its tail order alpha, got K={K!r} and alpha=None")
    reader, sizes = ArgumentReader(population.kind == "estimated"), validate_sizes(population, n)
    log_failure = math.log(get_error_rate(confidence_level))
    moments, scale, mean = population.moments, 1.0, abs(population.mean)
    if K is None:
        # The values are multiples of the population's scale, and centred, which does not change a deviation.
        values, scale, mean = moments.sample_centred_summands(), moments.scale, 0.0
        if not values.any():
            return Bound(math.inf, "estimated", "|D_n - D|", vacuous=True)
        alpha = _estimate_tail_order(values) if alpha is None else alpha
        K = psi_norm(values, alpha)
    assert alpha is not None
    order, norm, min_size = reader.read_order("alpha", alpha), reader.read_positive("K", K), min(sizes)
    linear, quadratic = moments.compute_variances([min_size] * len(sizes))
    std = math.sqrt((linear + quadratic * (min_size - 1)) * min_size / 2) * (moments.scale / scale) / norm
    summand_count = math.prod(size * (size - 1) for size in sizes) / 2
    variance = std and max(std * std, MIN_RELATIVE_VARIANCE)
    radius = compute_radius(order, 1.0, variance, mean / norm, min_size // 2, summand_count, log_failure)
    quantity = f"|D_n - D|, at confidence {confidence_level:g}"
    return Bound(scale * norm * radius, reader.kind, quantity, terms={"alpha": order, "K": scale * norm})


def _estimate_tail_order(values: Array) -> Scalar:
    """Return 2, as for a bounded summand, if a tenth of the magnitudes tie for the maximum or 90% are 0."""
    magnitudes = abs(values)
    has_tail = 0 < np.quantile(magnitudes, 0.9, method="higher") < magnitudes.max() * (1 - 1e-9)
    return tail_order(values) if has_tail else 2.0
