"""Guarantees for heavy-tailed data in high dimensions, after Kuchibhotla and Chakrabortty (arXiv 1804.02605).

A variable has tail order `alpha` and norm `K` if E exp((|X| / K)^alpha) <= 2: alpha is 2 for Gaussian tails, 1 for
exponential ones, and less for products of those. Observations are independent throughout. Every result is a
`ustatx.bounds.Bound`, and a `Bound` passed as an argument propagates its `kind` to the result.
"""

from ustatx.tails import rates
from ustatx.tails._bootstrap import (
    SimultaneousIntervals,
    ThresholdedCovariance,
    simultaneous_ci,
    threshold_cov,
)
from ustatx.tails._deviation import deviation
from ustatx.tails._lasso import (
    LassoBound,
    LassoFit,
    Penalty,
    fit_lasso,
    lasso_bound,
    lasso_penalty,
    lasso_radius,
)
from ustatx.tails._norms import (
    gbo_norm,
    gbo_norm_exact,
    joint_norm,
    moment_bound,
    product_norm,
    psi_norm,
    psi_norm_exact,
    tail_order,
)
from ustatx.tails._radii import cov_radius, gbo_radius, kernel_average_radius, mean_radius, rip_radius
from ustatx.tails._sparse import Bracket, restricted_eigenvalue, sparse_opnorm

__all__ = [
    "Bracket",
    "LassoBound",
    "LassoFit",
    "Penalty",
    "SimultaneousIntervals",
    "ThresholdedCovariance",
    "cov_radius",
    "deviation",
    "fit_lasso",
    "gbo_norm",
    "gbo_norm_exact",
    "gbo_radius",
    "joint_norm",
    "kernel_average_radius",
    "lasso_bound",
    "lasso_penalty",
    "lasso_radius",
    "mean_radius",
    "moment_bound",
    "product_norm",
    "psi_norm",
    "psi_norm_exact",
    "rates",
    "restricted_eigenvalue",
    "rip_radius",
    "simultaneous_ci",
    "sparse_opnorm",
    "tail_order",
    "threshold_cov",
]
