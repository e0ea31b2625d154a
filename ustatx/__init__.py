"""Fast U-statistics, with inference that stays right in high dimensions."""

from ustatx import bounds, cantor, kernels, limits, models, scores, statistics, terms
from ustatx._api.config import get_include, show_config
from ustatx._api.estimate import Estimate
from ustatx._api.estimators import dcor2, dcov2, energy, estimate, hsic, ksd2, mmd2
from ustatx._api.hypothesis import hypothesis_test
from ustatx._api.results import ColumnResults, Comparison, MarginResult, TestResult
from ustatx._api.summary import Summary
from ustatx._api.tests import compare_mmd, dcov_test, energy_test, hsic_test, ksd_test, margin_test, mmd_test
from ustatx._inference.interval import ConfidenceInterval
from ustatx._utils.registry import PluginError
from ustatx.kernels._names import available_kernels, register_kernel
from ustatx.limits._population import Population, SampleSize
from ustatx.models._power_curve import PowerCurve, power_curve
from ustatx.statistics._names import available_statistics, register_statistic

__version__ = "0.1.0"

__all__ = [
    "ColumnResults",
    "Comparison",
    "ConfidenceInterval",
    "Estimate",
    "MarginResult",
    "PluginError",
    "Population",
    "PowerCurve",
    "SampleSize",
    "Summary",
    "TestResult",
    "available_kernels",
    "available_statistics",
    "bounds",
    "cantor",
    "compare_mmd",
    "dcor2",
    "dcov2",
    "dcov_test",
    "energy",
    "energy_test",
    "estimate",
    "get_include",
    "hsic",
    "hsic_test",
    "hypothesis_test",
    "kernels",
    "ksd2",
    "ksd_test",
    "limits",
    "margin_test",
    "mmd2",
    "mmd_test",
    "models",
    "power_curve",
    "register_kernel",
    "register_statistic",
    "scores",
    "show_config",
    "statistics",
    "terms",
]
