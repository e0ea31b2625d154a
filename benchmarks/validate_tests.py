"""Simulated level and power of the hypothesis tests."""

import contextlib
import itertools
import warnings

import numpy as np
import peers
from scipy.signal import lfilter
from simulation import DISTRIBUTIONS, create_jobs, print_table

import ustatx as ux
from ustatx.kernels import RBF, bandwidth_grid

RUN_COUNT = 2000
SCORES = {"normal": np.negative, "t3": lambda x: -4 * x / (3 + x * x)}


def format_rejection_rates(pvalues):
    return f"{np.mean(np.less_equal(pvalues, 0.05)):.3f}, {np.mean(np.less_equal(pvalues, 0.01)):.3f}"


def simulate_levels(rng, name, distribution, n, m, d):
    pvalues, test = [], getattr(ux, f"{name}_test")
    grid_options = {"mmd": {"kernel": bandwidth_grid()}, "ksd": {"kernel": bandwidth_grid("imq")}}.get(name)
    for _ in range(RUN_COUNT):
        x = DISTRIBUTIONS[distribution](rng, (n, d))
        y = SCORES[distribution] if name == "ksd" else DISTRIBUTIONS[distribution](rng, (m, d))
        with warnings.catch_warnings(action="ignore"):
            method_pvalues = [
                test(x, y, method=method, n_resamples=199, rng=rng).pvalue
                for method in (None, "spectral", "moments")
            ]
        pvalues.append(
            [*method_pvalues, test(x, y, n_resamples=199, rng=rng, **grid_options).pvalue]
            if grid_options
            else method_pvalues
        )
    return (
        name,
        f"{distribution}, {n} and {m}, d = {d}",
        *[*map(format_rejection_rates, np.transpose(pvalues)), ""][:4],
    )


def simulate_tail_ratios(rng, name, n, d):
    """Return the fraction of 10^6 resamples beyond each closed-form quantile, divided by the nominal probability."""
    x, y = rng.normal(size=(2, n, d))
    test, y = getattr(ux, f"{name}_test"), -x if name == "ksd" else y
    draws, methods = test(x, y, n_resamples=10**6, rng=rng).null_distribution, ("spectral", "moments")
    method_ratios = [
        [np.mean(draws > test(x, y, method=method).null_distribution.isf(p)) / p for p in (1e-3, 1e-4, 1e-5)]
        for method in methods
    ]
    return f"{name}, n = {n}, d = {d}", *(
        ", ".join(f"{ratio:.2f}" for ratio in ratios) for ratios in method_ratios
    )


def draw_chains(rng, kind, chain_count, d):
    """Return `chain_count` Markov chains of 1,000 draws, each with stationary distribution N(0, I)."""
    if kind.startswith("AR"):
        coefficient = float(kind.split()[1])
        return lfilter(
            [(1 - coefficient**2) ** 0.5], [1, -coefficient], rng.normal(size=(chain_count, 1300, d)), axis=1
        )[:, 300:]
    x, draws = rng.normal(size=(chain_count, d)), np.empty((chain_count, 1000, d))
    for t in range(1000):
        noise = rng.normal(size=x.shape)
        if kind == "Langevin":
            step_size = 1.4 * d ** (-1 / 6)
            proposal = x * (1 - step_size**2 / 2) + step_size * noise
            log_ratio = step_size**2 / 8 * ((x**2).sum(1) - (proposal**2).sum(1))
        else:
            proposal = x + 2.4 / d**0.5 * noise
            log_ratio = ((x**2).sum(1) - (proposal**2).sum(1)) / 2
        draws[:, t] = x = np.where((np.log(rng.random(chain_count)) < log_ratio)[:, None], proposal, x)
    return draws


def simulate_samplers(rng, kind, d):
    def is_rejected(x, options):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
            return ux.ksd_test(x, -x, n_resamples=199, rng=rng, **options).pvalue <= 0.05
        return False  # the chain is too short to test

    def compute_rejection_rate(samples, **options):
        return np.mean([is_rejected(x, options) for x in samples])

    default_rates, control_rates = [], []
    for batch in range(RUN_COUNT // 100):
        chains = draw_chains(rng, kind, 50, d)
        default_rates.append(compute_rejection_rate(chains))
        if batch < 4:
            control_rates.append(
                [compute_rejection_rate(chains, block_length=None), compute_rejection_rate(chains + 0.3)]
            )
    independent_rate, biased_rate = np.mean(control_rates, 0)
    return f"{kind}, d = {d}", independent_rate, np.mean(default_rates), biased_rate


def simulate_series_coverage(rng, shift):
    """Simulate interval coverage on AR(1) series of 1,000 rows with coefficient 0.7, with and without blocks of 40."""
    true_value, is_covered = 2 * (1 - np.exp(-(shift**2) / 6)) / 3**0.5, []
    for x, y in draw_chains(rng, "AR 0.7", RUN_COUNT, 1).reshape(-1, 2, 1000):
        result = ux.mmd2(x + shift, y, kernel=RBF(1))
        is_covered.append(
            [
                true_value in result.confidence_interval(),
                true_value in result.confidence_interval(block_length=40),
            ]
        )
    return f"{shift}", *np.mean(is_covered, 0)


def simulate_dependent_rows(rng, label, design_x, design_y):
    """A design is the length of an AR(1) series, which is tested with block_length=20, or a list of group sizes."""

    def draw_sample(design, d):
        if isinstance(design, int):
            return lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(design + 50, d)), axis=0)[50:], None
        groups = np.repeat(np.arange(len(design)), design)
        return rng.normal(size=(len(design), d))[groups] + rng.normal(size=(len(groups), d)), groups

    def is_rejected(d):
        (x, groups_x), (y, groups_y) = draw_sample(design_x, d), draw_sample(design_y, d)
        options = {"block_length": 20} if groups_x is None else {"groups": (groups_x, groups_y)}
        test = ux.hsic_test if label.startswith("HSIC") else ux.mmd_test
        return test(x, y, n_resamples=99, rng=rng, **options).pvalue <= 0.05

    return label, *(np.mean([is_rejected(d) for _ in range(RUN_COUNT // 2)]) for d in (2, 200))


def simulate_margin_tests(rng, n, d, shift):
    kernel, pvalues = RBF(d**0.5), []
    true_value = ux.models.GaussianMeanShift(d, shift).population("mmd", kernel=kernel).mean
    for _ in range(RUN_COUNT):
        reference, a, b = (
            rng.normal(size=(3, n, d)) + shift * np.eye(d)[0] * np.array([0, 1, -1])[:, None, None]
        )
        result = ux.mmd2(reference, a, kernel=kernel)
        tests = [
            ux.margin_test(result, true_value, alternative=alternative) for alternative in ("greater", "less")
        ]
        pvalues.append([test.pvalue for test in [*tests, ux.compare_mmd(reference, a, b, kernel=kernel)]])
    return f"n = {n}, d = {d}, shift {shift}", *map(format_rejection_rates, np.transpose(pvalues))


def draw_two_samples(rng, name):
    x, y = rng.normal(
        size=(2, 50, {"mean": 10, "scale": 10, "mean, high": 1000, "one column": 500, "shape": 1}[name])
    )
    if name == "shape":
        return np.sign(x) * 0.95 + 0.3 * x, y
    return x * 1.2 if name == "scale" else x + {"mean": 0.8, "mean, high": 2, "one column": 1}[name] * np.eye(
        x.shape[1]
    )[0], y


def simulate_two_sample_power(rng, name, label):
    def compute_pvalues(x, y):
        columns = ux.mmd_test(x, y, by_column=True, n_resamples=199, rng=rng) if x.shape[1] <= 500 else None
        peer_tests = peers.prepare_hyppo_test("MMD", x, y), peers.prepare_dcor_test("energy", x, y, 199)
        our_pvalues = [
            ux.mmd_test(x, y, kernel=kernel, rng=rng).pvalue for kernel in ("rbf", bandwidth_grid())
        ]
        return (
            *our_pvalues,
            columns.columns.adjusted_pvalues.min() if columns else np.nan,
            *(peer_test() if peer_test else np.nan for peer_test in peer_tests),
        )

    return label, *compute_rejection_rates(
        [compute_pvalues(*draw_two_samples(rng, name)) for _ in range(300)]
    )


def simulate_dependence_power(rng, label, d, relation):
    def compute_pvalues():
        x, noise = rng.normal(size=(100, d)), rng.normal(size=(100, 1))
        y = {
            "linear": 0.35 * x[:, :1],
            "square": 0.4 * x[:, :1] ** 2,
            "sine": np.sin(6 * x[:, :1]),
            "one": 0.6 * x[:, :1],
        }[relation] + noise
        peer_tests = peers.prepare_hyppo_test("Hsic", x, y), peers.prepare_dcor_test("dcov", x, y, 199)
        our_pvalues = [
            ux.hsic_test(x, y, kernel_x=kernel, n_resamples=199, rng=rng).pvalue
            for kernel in ("rbf", bandwidth_grid())
        ]
        columns = ux.hsic_test(x, y, by_column=True, n_resamples=199, rng=rng).columns
        return (
            *our_pvalues,
            columns.adjusted_pvalues.min(),
            *(peer_test() if peer_test else np.nan for peer_test in peer_tests),
        )

    return label, *compute_rejection_rates([compute_pvalues() for _ in range(300)])


def compute_rejection_rates(pvalues):
    return ["" if np.isnan(column).any() else np.mean(column <= 0.05) for column in np.transpose(pvalues)]


def main():
    sample_specs = [
        ("normal", 100, 100, 1),
        ("normal", 100, 100, 1000),
        ("Poisson", 100, 100, 2),
        ("t3", 100, 100, 10),
    ]
    settings = [
        (name, *case) for name, case in itertools.product(["mmd", "energy", "hsic", "dcov"], sample_specs)
    ]
    settings += [("mmd", "normal", 15, 200, 10), ("energy", "t3", 15, 200, 10)]
    settings += [("ksd", *case) for case in sample_specs if case[0] in SCORES]
    header = ["Test", "Data", "Default", "spectral", "moments", "Grid of bandwidths"]
    print_table(
        f"True levels at 0.05 and 0.01, {RUN_COUNT:,} runs",
        header,
        create_jobs(simulate_levels, sorted(settings)),
    )
    settings = list(itertools.product(["mmd", "hsic", "ksd"], [200], [1, 10, 500]))
    print_table(
        "True over nominal tail, at 1e-3, 1e-4 and 1e-5",
        ["Test", "spectral", "moments"],
        create_jobs(simulate_tail_ratios, settings),
    )
    settings = [
        ("Metropolis", 1),
        ("Metropolis", 2),
        ("Metropolis", 10),
        ("Langevin", 10),
        ("AR 0.5", 50),
        ("AR 0.5", 500),
        ("AR 0.9", 2),
    ]
    header = ["Chain", "Sound, independent signs", "Sound, default", "Biased by 0.3, default"]
    print_table(
        "KSD test on chains of 1,000 draws: share rejected at 0.05",
        header,
        create_jobs(simulate_samplers, settings),
    )
    header = ["Shift", "Rows taken as independent", "block_length=40"]
    print_table(
        "Coverage for MMD on AR(1) series, coefficient 0.7, 1,000 rows",
        header,
        create_jobs(simulate_series_coverage, [(0,), (0.2,), (1,)]),
    )
    settings = [
        ("HSIC, series of 200", 200, 200),
        ("MMD, series of 200 and 200", 200, 200),
        ("MMD, series of 61 and 300", 61, 300),
        ("MMD, 30 pairs against 200 single rows", [2] * 30, [1] * 200),
        ("MMD, 30 single rows against 50 groups of 5", [1] * 30, [5] * 50),
        ("MMD, 5 groups of 20 against 50 pairs", [20] * 5, [2] * 50),
    ]
    print_table(
        "True levels at 0.05 on dependent rows",
        ["Test", "d = 2", "d = 200"],
        create_jobs(simulate_dependent_rows, settings),
    )
    header = ["Data", "margin_test, greater", "margin_test, less", "compare_mmd"]
    print_table(
        "True levels at 0.05 and 0.01, on the null's boundary",
        header,
        create_jobs(simulate_margin_tests, [(100, 1, 0), (100, 1, 0.4), (100, 2, 1.5), (50, 500, 2)]),
    )

    for module in ("hyppo", "dcor"):
        peers.import_peer(module, module)  # installed once, before the workers start
    header = ["Alternative", "Default", "Grid", "by_column", "hyppo", "dcor"]
    labels = {
        "mean": "Mean shift 0.8, d = 10",
        "scale": "Scale 1.2, d = 10",
        "shape": "Two modes against one, d = 1",
    }
    labels |= {"mean, high": "Mean shift 2, d = 1,000", "one column": "One column of 500 shifted by 1"}
    print_table(
        "Power of MMD at 0.05, 50 and 50 rows, 300 runs",
        header,
        create_jobs(simulate_two_sample_power, labels.items()),
    )
    settings = [
        ("Linear, d = 2", 2, "linear"),
        ("Quadratic, d = 2", 2, "square"),
        ("Sine, d = 1", 1, "sine"),
        ("One column of 100", 100, "one"),
    ]
    print_table(
        "Power of HSIC at 0.05, 100 rows, 300 runs", header, create_jobs(simulate_dependence_power, settings)
    )
