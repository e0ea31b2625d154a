"""The experiments of Huang, Liu, Duncan and Gandy (arXiv 2302.05686), with simulation beside prediction.

Data are N(2 e_1, I) against N(0, I), the kernel is RBF with squared bandwidth gamma = d unless stated, and MMD
is paired. Bands are 95% over seeds. By default the largest cases get fewer draws; --full runs 30 seeds of 100.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ustatx as ux
from ustatx import bounds, plots
from ustatx.kernels import RBF
from ustatx.models import GaussianMeanShift

DIMENSIONS = [1, 2, 4, 25, 50, 100, 250, 500, 1000, 2000]
COLORS = {"gaussian": "C3", "gamma": "C1", "general": "C0", "chi2": "C4"}
LIMIT_KINDS = ("gaussian", "gamma", "general")
COST_LIMIT = 1e11  # multiply-adds for one case, unless --full is given


class Case:
    def __init__(self, statistic, n, d, gamma=None, model=None, kernel=None):
        self.statistic, self.n = statistic, n
        self.model, self.kernel = model or GaussianMeanShift(d, 2.0), kernel or RBF((gamma or d) ** 0.5)
        self.population = self.model.population(statistic, kernel=self.kernel)

    def simulate_draws(self, use_full_size):
        """Return simulated values of the statistic, with one row for each seed."""
        max_draw_count = COST_LIMIT / (2 * self.n**2 * (min(self.model.d, 2 * self.n) + 20))
        seed_count = 30 if use_full_size else int(np.clip(max_draw_count // 100, 2, 30))
        draw_count = 100 if use_full_size else int(np.clip(max_draw_count // seed_count, 25, 100))
        return np.array(
            [
                self.model.simulate(self.statistic, self.n, draw_count, kernel=self.kernel, rng=seed)
                for seed in range(seed_count)
            ]
        )

    def draw_estimate(self, seed):
        rng = np.random.default_rng(seed)
        x = self.model.sample(self.n, rng=rng)
        if self.statistic == "ksd":
            return ux.ksd2(x, self.model.score, kernel=self.kernel)
        return ux.mmd2(x, self.model.sample_target(self.n, rng=rng), kernel=self.kernel, estimator="paired")


def plot_confidence_band(ax, x, values_by_seed, **style):
    mean, half_width = (
        np.mean(values_by_seed, 0),
        1.96 * np.std(values_by_seed, 0, ddof=1) / len(values_by_seed) ** 0.5,
    )
    (line,) = ax.plot(x, mean, **style)
    ax.fill_between(x, mean - half_width, mean + half_width, color=line.get_color(), alpha=0.2, linewidth=0)


def plot_survival_functions(ax, title, case, ratio_range, use_full_size, kinds=LIMIT_KINDS):
    ratios = np.linspace(*ratio_range, 80)
    thresholds = ratios * case.population.mean
    plot_confidence_band(
        ax,
        ratios,
        (case.simulate_draws(use_full_size)[..., None] > thresholds).mean(1),
        color="k",
        label="simulated",
    )
    for kind in kinds:
        ax.plot(
            ratios, case.population.limit(case.n, kind).sf(thresholds), "--", color=COLORS[kind], label=kind
        )
    ax.set(title=title, xlabel="t / D", ylabel="P(D_n > t)")


def plot_kolmogorov_distances(ax, title, xlabel, cases, use_full_size):
    """Plot Kolmogorov distances. Each comes from one seed's draws, so sampling noise bounds it from below."""
    distances = {kind: [] for kind in LIMIT_KINDS}
    for case in cases.values():
        draws = np.sort(case.simulate_draws(use_full_size))
        grid, empirical_cdf = (
            np.quantile(draws, np.linspace(0, 1, 200)),
            (np.arange(draws.shape[1]) + 0.5) / draws.shape[1],
        )
        for kind in LIMIT_KINDS:
            predicted_cdf = np.interp(draws, grid, case.population.limit(case.n, kind).cdf(grid))
            seed_distances = abs(predicted_cdf - empirical_cdf).max(1) + 0.5 / draws.shape[1]
            distances[kind].append(
                (seed_distances.mean(), 1.96 * seed_distances.std(ddof=1) / len(seed_distances) ** 0.5)
            )
    for kind in LIMIT_KINDS:
        ax.errorbar(list(cases), *np.transpose(distances[kind]), marker=".", color=COLORS[kind], label=kind)
    ax.set(title=title, xlabel=xlabel, ylabel="Kolmogorov distance", xscale="log", ylim=(0, None))


def plot_figure_1(axes, use_full_size):
    plot_survival_functions(
        axes[0], "KSD, n = 50, d = 2000", Case("ksd", 50, 2000), (0.25, 1.75), use_full_size
    )
    spiked = GaussianMeanShift(1000, 10 * np.eye(1000)[1], np.r_[0.5 * 1001, np.full(999, 0.5)])
    case = Case("mmd", 50, 1000, model=spiked, kernel="linear")
    plot_survival_functions(
        axes[1], "Linear MMD, spiked, n = 50", case, (0.5, 1.5), use_full_size, (*LIMIT_KINDS, "chi2")
    )


def plot_figure_2(axes, use_full_size):
    plot_survival_functions(axes[0], "MMD, n = 1000, d = 2", Case("mmd", 1000, 2), (0.9, 1.1), use_full_size)
    plot_survival_functions(axes[1], "MMD, n = 50, d = 1000", Case("mmd", 50, 1000), (0, 2), use_full_size)


def plot_figure_3(axes, use_full_size):
    sizes = {"n = 50": lambda d: 50, "n = sqrt d": lambda d: round(d**0.5), "n = d^2": lambda d: d * d}
    for ax, (title, get_size) in zip(axes, sizes.items(), strict=True):
        cases = {d: Case("ksd", max(get_size(d), 2), d) for d in DIMENSIONS if get_size(d) <= 10_000}
        plot_kolmogorov_distances(ax, f"KSD, {title}", "d", cases, use_full_size)


def plot_figure_4(axes, use_full_size):
    cases = {
        twice_gamma / 2: Case("ksd", 50, 27, twice_gamma / 2)
        for twice_gamma in (3.5, 4, 5, 6, 7, 8, 10, 16, 20)
    }
    plot_kolmogorov_distances(axes[0], "KSD, n = 50, d = 27", "gamma", cases, use_full_size)
    axes[0].set_xscale("linear")
    plot_survival_functions(axes[1], "gamma = 2", cases[2], (-0.5, 2.5), use_full_size)
    plot_survival_functions(axes[2], "gamma = 8", cases[8], (0.5, 1.5), use_full_size)


def plot_figure_5(axes, use_full_size):
    quantities = {
        "D": lambda population: population.mean,
        "sigma_cond^2": lambda population: population.sigma_cond**2,
        "sigma_full^2": lambda population: population.sigma_full**2,
    }
    for ax, (statistic, n) in zip(
        axes, {"ksd": 4000, "mmd": 10_000 if use_full_size else 4000}.items(), strict=True
    ):
        cases = [Case(statistic, n, d) for d in DIMENSIONS]
        estimates = [[case.draw_estimate(seed).population for case in cases] for seed in range(5)]
        for index, (name, quantity) in enumerate(quantities.items()):
            plot_confidence_band(
                ax, DIMENSIONS, [list(map(quantity, row)) for row in estimates], color=f"C{index}", label=name
            )
            ax.plot(
                DIMENSIONS,
                [quantity(case.population) for case in cases],
                "kx",
                label=None if index else "closed form",
            )
        ax.set(title=f"{statistic.upper()}, n = {n}", xlabel="d", xscale="log", yscale="log")


def plot_figure_6(axes, use_full_size):
    for ax, statistic in zip(axes, ("ksd", "mmd"), strict=True):
        cases = [Case(statistic, 10_000 if use_full_size else 3000, d) for d in DIMENSIONS]
        ratios = np.array(
            [
                [bounds.moment_ratios(case.draw_estimate(seed).population) for case in cases]
                for seed in range(5)
            ]
        )
        for index, name in enumerate(["M_cond(3) / sigma_cond", "M_full(3) / sigma_full"]):
            plot_confidence_band(ax, DIMENSIONS, ratios[..., index], label=name)
        ax.plot(
            DIMENSIONS,
            [case.population.m_cond() / case.population.sigma_cond for case in cases],
            "kx",
            label="exact M_cond ratio",
        )
        ax.set(title=statistic.upper(), xlabel="d", xscale="log", ylim=(0, None))


def plot_planning(axes, use_full_size):
    """Show the figures of `ustatx.plots` for the same model. They are not in the paper."""
    case = Case("mmd", 50, 1000)
    plots.limit_laws(case.population, 50, draws=case.simulate_draws(use_full_size), ax=axes[0])
    plots.spectrum(Case("mmd", 50, 5).population, ax=axes[1])
    plots.rho_by_dimension(lambda d: Case("mmd", 50, d).population, DIMENSIONS, 50, label="MMD", ax=axes[2])
    plots.power_by_size(case.population, [10, 20, 40, 80, 160, 320], label="d = 1000", ax=axes[3])
    plots.power_by_dimension(
        lambda d: Case("mmd", 50, d).population, DIMENSIONS, 50, label="n = 50", ax=axes[4]
    )
    plots.power_by_bandwidth(
        ux.power_curve("mmd", GaussianMeanShift(50, 1.0), n=50), label="d = 50", ax=axes[5]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="the paper's sizes, which take far longer")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "figures")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    layouts = {
        plot_figure_1: (1, 2),
        plot_figure_2: (1, 2),
        plot_figure_3: (1, 3),
        plot_figure_4: (1, 3),
        plot_figure_5: (1, 2),
        plot_figure_6: (1, 2),
        plot_planning: (2, 3),
    }
    for plot_figure, (row_count, column_count) in layouts.items():
        start, figure = (
            time.perf_counter(),
            Figure((4.2 * column_count, 3.4 * row_count), layout="constrained"),
        )
        axes = figure.subplots(row_count, column_count).ravel()
        plot_figure(axes, options.full)
        for ax in axes:
            ax.legend(fontsize="small")
        figure.savefig(path := options.output / f"{plot_figure.__name__.removeprefix('plot_')}.png", dpi=110)
        print(f"{path}  ({time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
