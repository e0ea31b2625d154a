"""Cantor's pairing of N^d with N, and the expansion of the RBF kernel that it orders.

With gamma the squared bandwidth, k(x, y) = sum over a in N^d of w_a psi_a(x) psi_a(y), where
w_a = prod 1 / (a_l! gamma^a_l) and psi_a(x) = prod x_l^a_l exp(-|x|^2 / (2 gamma)).
``algorithm="cantor"`` uses it without ever storing the features; this module lets you look at them.
"""

from ustatx.cantor._expansion import RBFExpansion, Truncated
from ustatx.cantor._pairing import pair, unpair

__all__ = ["RBFExpansion", "Truncated", "pair", "unpair"]
