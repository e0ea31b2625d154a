"""The scikit-learn estimators, which `ustatx.shape` imports lazily and exports."""

from ustatx.shape._estimators.multivariate import (  # noqa: F401
    AdditiveShapeRegressor,
    PartialOrderRegressor,
    SingleIndexRegressor,
)
from ustatx.shape._estimators.univariate import (  # noqa: F401
    ConvexRegressor,
    IsotonicRegressor,
    KMonotoneRegressor,
    UnimodalRegressor,
)
