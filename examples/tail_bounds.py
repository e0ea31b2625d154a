"""Draw docs/tail_bounds.svg, which compares confidence radii for a mean of 1,000 values with the true quantile."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ustatx import tails

rng, failure_rates = np.random.default_rng(0), np.geomspace(0.2, 1e-3, 12)
distributions = {
    "Gaussian": ("normal", 2, 1),
    "Laplace": ("laplace", 1, 2),
    "Weibull(0.5)": ("weibull", 0.5, 24),
}
figure = Figure((10, 3.2), layout="constrained")
for ax, (name, (family, alpha, variance)) in zip(figure.subplots(1, 3), distributions.items(), strict=True):
    draws = (
        rng.normal(size=(1000, 1000)) if family == "normal" else rng.weibull(alpha, (1000, 1000))
        for _ in range(40)
    )
    means = np.concatenate([(rng.choice([-1, 1], values.shape) * values).mean(1) for values in draws])
    norm = tails.psi_norm_exact(family, 1, alpha)
    for method, label in {"paper": "Theorem 3.1", "chernoff": "mean_radius"}.items():
        radii = [
            tails.mean_radius(1000, alpha, norm, var=variance, mu=0, confidence_level=1 - rate, method=method)
            for rate in failure_rates
        ]
        ax.loglog(failure_rates, [radius.value for radius in radii], label=label)
    ax.loglog(failure_rates, np.quantile(abs(means), 1 - failure_rates), "k--", label="true quantile")
    ax.set(title=name, xlabel="probability of failure", ylabel="radius")
ax.legend()
with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ustatx"}):
    figure.savefig(Path(__file__).parents[1] / "docs" / "tail_bounds.svg", metadata={"Date": None})
