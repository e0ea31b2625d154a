"""The forms of a statistic. Each reduces its summands to the Hoeffding decomposition sum l_i + sum_{i != j} Q_ij."""

from ustatx._forms.base import Form, HoeffdingDecomposition
from ustatx._forms.contrast import ComparisonForm, OneSampleForm, TwoSampleForm
from ustatx._forms.product import CorrelationForm, ProductForm

__all__ = [
    "ComparisonForm",
    "CorrelationForm",
    "Form",
    "HoeffdingDecomposition",
    "OneSampleForm",
    "ProductForm",
    "TwoSampleForm",
]
