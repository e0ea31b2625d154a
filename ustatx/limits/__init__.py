"""Limit distributions. Each one that ustatx uses is a generalized chi-square distribution."""

from ustatx.limits._distributions import Spectrum, pearson3
from ustatx.limits._generalized_chi2 import GeneralizedChi2

__all__ = ["GeneralizedChi2", "Spectrum", "pearson3"]
