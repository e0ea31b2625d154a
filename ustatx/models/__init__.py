"""Models with known populations, for planning a study and for checking the theory."""

from ustatx.models._mean_shift import GaussianMeanShift

__all__ = ["GaussianMeanShift"]
