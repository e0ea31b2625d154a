"""The feasibility and optimality checks of a univariate certificate. They share no code with the solvers."""

import numpy as np

from ustatx._utils.indexing import Array


def compute_infeasibility(x: Array, values: Array, order: int) -> float:
    """Return the change in `values` needed to correct the most negative divided difference.

    Every second, fourth, ... point is also checked, since small violations between neighbours accumulate.
    """
    violations = [0.0]
    while len(x) > order:
        differences, sensitivities = np.diff(values), np.full(len(x) - 1, 2.0)
        for level in range(1, order):
            gaps = x[level:] - x[:-level]
            differences = np.diff(differences / gaps)
            sensitivities = sensitivities[1:] / gaps[1:] + sensitivities[:-1] / gaps[:-1]
        violations.append(np.max(-differences / sensitivities))
        x, values = x[::2], values[::2]
    return float(np.max(violations))


def compute_suboptimality(x: Array, residuals: Array, w: Array, order: int, free_count: int) -> float:
    """Return the largest <r, g> / |g| over the truncated powers g and the first `free_count` polynomials +-g.

    Power l at j is the product of x - x[m] for j <= m < j + l, from x[j] on. It exceeds the one at j + 1 by
    x[j + l] - x[j] times power l - 1 at j + 1, so all their inner products are suffix sums.
    """
    n, order = len(x), min(order, len(x))
    gaps = {level: x[level:] - x[:-level] for level in range(1, order)}
    gram = {(0, 0): _compute_suffix_sums(w)}

    def shift_gram(a: int, b: int, length: int) -> Array:
        """Return <power a, power b> at j + 1, for each j below `length`."""
        return np.append(gram[min(a, b), max(a, b)][1:], 0)[:length]

    for b in range(1, order):
        for a in range(b + 1):
            increments = gaps[b] * shift_gram(a, b - 1, n - b)
            if a:
                cross_terms = shift_gram(a - 1, b, n - b) + gaps[b] * shift_gram(a - 1, b - 1, n - b)
                increments += gaps[a][: n - b] * cross_terms
            gram[a, b] = _compute_suffix_sums(increments)

    violations, products = [], _compute_suffix_sums(residuals)
    for level in range(order):
        products = _compute_suffix_sums(gaps[level] * products[1:]) if level else products
        scaled = products / np.sqrt(gram[level, level])
        violations.append(abs(scaled[0]) if level < free_count else 0.0)
    return float(np.max([*violations, scaled.max()]))


def _compute_suffix_sums(terms: Array) -> Array:
    return np.cumsum(terms[::-1])[::-1]
