"""Statistics: the three forms that a plugin can take, and the built-in ones."""

from ustatx.statistics._base import ProductStatistic, Statistic, TwoSampleStatistic
from ustatx.statistics._classical import Gini, Kendall, Variance
from ustatx.statistics._kernel import HSIC, KSD, MMD, DCor, DCov, Energy, MMDDifference

__all__ = [
    "HSIC",
    "KSD",
    "MMD",
    "DCor",
    "DCov",
    "Energy",
    "Gini",
    "Kendall",
    "MMDDifference",
    "ProductStatistic",
    "Statistic",
    "TwoSampleStatistic",
    "Variance",
]
