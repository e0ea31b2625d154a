"""Null distributions in closed form, which reach far smaller p-values than resampling can."""

from collections.abc import Callable

from ustatx._forms import Form
from ustatx._inference.estimated_population import compute_null_spectrum
from ustatx.limits import GeneralizedChi2, pearson3
from ustatx.limits._distributions import build_degenerate_limit


def fit_spectral_null(form: Form) -> GeneralizedChi2:
    """Return sum tau_k (xi_k^2 - 1), scaled to the exact variance over the relabellings."""
    return build_degenerate_limit(0.0, form.compute_null_std(), compute_null_spectrum(form)[1])


def fit_moment_null(form: Form) -> GeneralizedChi2:
    """Return the Pearson III distribution with the variance and the skewness over the relabellings."""
    std = form.compute_null_std()
    return pearson3(0.0, std, form.compute_null_skewness()) if std else GeneralizedChi2([])


NULL_DISTRIBUTIONS: dict[str, Callable[[Form], GeneralizedChi2]] = {
    "spectral": fit_spectral_null,
    "moments": fit_moment_null,
}
