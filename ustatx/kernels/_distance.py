"""The kernel behind energy distance and distance covariance."""

import dataclasses

from ustatx._expression.term import Term, create_parameter
from ustatx._inputs import Sample
from ustatx._utils.validation import unwrap_scalar_fields, validate_real
from ustatx.kernels._metric_kernel import MetricKernel


@dataclasses.dataclass(frozen=True)
class Distance(MetricKernel):
    """-r^exponent, for 0 < exponent < 2. With it MMD^2 is the energy distance, and HSIC is dCov^2.

    It is positive definite only once centred, which those statistics do, and only if r^exponent is of negative type.
    That holds for "euclidean" and "cosine", and for "manhattan" up to an exponent of 1.

    Parameters
    ----------
    exponent : float
    scales
        As for `Kernel`.
    metric : str or callable, optional
        The distance r, as for `RadialKernel`.
    """

    exponent: float = 1
    positive_definite = False

    def __post_init__(self) -> None:
        super().__post_init__()
        unwrap_scalar_fields(self, "exponent")
        validate_real("exponent", self.exponent, 0, 2)

    def build_term(self, x: Sample, *, centred: bool = False) -> Term:
        distances = self._get_distances(x)
        # The square of this root may overflow, which `**` would raise.
        root = create_parameter(distances.scale ** (self.exponent / 2))
        return -distances.build_term(distances.scale, self.exponent) * root * root
