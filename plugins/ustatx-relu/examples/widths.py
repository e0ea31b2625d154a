"""Plots the width^(-1/2) convergence of random ReLU networks. Their limit is the spline only with the skip term."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from ustatx_relu import Gaussian, RandomReLURegressor, ReLUKernelRidge, WeightedSpline

X = np.array([-1, -0.6, -0.1, 0.3, 0.7, 1])[:, None]
Y = np.array([1, 0, 0.5, 2, 1.5, 3])
GRID = np.linspace(-1, 1, 101)[:, None]
LAM, REPLICATES = 0.4, 40
WIDTHS = 25 * 4 ** np.arange(6)


def fit_predict(model):
    return model.fit(X, Y).predict(GRID)


def plot_convergence(fit_axes, error_axes, skip, rng):
    limit, spline = (
        fit_predict(ReLUKernelRidge(LAM, skip=skip)),
        fit_predict(WeightedSpline(LAM, Gaussian().g)),
    )
    models = [RandomReLURegressor(width, LAM, skip=skip, random_state=rng) for width in WIDTHS]
    networks = np.array([[fit_predict(model) for _ in range(REPLICATES)] for model in models])
    for index, colour in [(0, "#c6dbef"), (2, "#4292c6")]:
        lines = fit_axes.plot(GRID, networks[index, :6].T, color=colour, linewidth=1)
        lines[0].set_label(f"networks of width {WIDTHS[index]}")
    fit_axes.plot(GRID, limit, "k", label="their limit")
    fit_axes.plot(GRID, spline, "C1--", label="weighted spline")
    fit_axes.plot(X, Y, "ko")
    fit_axes.set(title="With the skip term" if skip else "Without the skip term", xlabel="x", ylabel="f(x)")
    fit_axes.legend()

    limit_errors, spline_errors = (abs(networks - target).max(2).mean(1) for target in (limit, spline))
    slope = np.polyfit(np.log(WIDTHS), np.log(limit_errors), 1)[0]
    error_axes.loglog(WIDTHS, limit_errors, "ko-", label=f"to the limit: slope {slope:.2f}")
    error_axes.loglog(WIDTHS, spline_errors, "C1s--", fillstyle="none", label="to the spline")
    reference_line = 0.6 * limit_errors[0] * (WIDTHS / WIDTHS[0]) ** -0.5
    error_axes.loglog(WIDTHS, reference_line, ":", color="grey", label="slope -1/2")
    error_axes.set(xlabel="width", ylabel=f"largest gap, mean of {REPLICATES} networks")
    error_axes.legend()
    print(
        f"skip={skip}: slope {slope:.3f}; the limit is within {abs(limit - spline).max():.2g} of the spline"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("widths.png"))
    output_path, rng = parser.parse_args().output, np.random.default_rng(0)
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    for skip, axes in zip((False, True), figure.subplots(2, 2, sharey="row").T, strict=True):
        plot_convergence(*axes, skip, rng)
    figure.savefig(output_path, dpi=90)
    print(f"Saved {output_path}")
