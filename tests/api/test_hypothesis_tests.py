"""Hypothesis tests, compared with exhaustive enumeration and simulation."""

import itertools
import tracemalloc

import numpy as np
import oracles
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx._inference.resampling import _labels, base, row_permutation
from ustatx.kernels import RBF, bandwidth_grid

HYPOTHESIS_TESTS = [ux.mmd_test, ux.energy_test, ux.hsic_test, ux.dcov_test, ux.ksd_test]


def compute_mmd2_of_all_splits(z, n, kernel):
    indices = range(len(z))
    return np.array(
        [
            oracles.compute_mmd2(z[list(c)], np.delete(z, c, 0), kernel)
            for c in itertools.combinations(indices, n)
        ]
    )


@pytest.mark.parametrize(("n", "size"), [(6, 3), (7, 2), (33, 1), (300, 1)])
def test_random_subsets_are_uniform(n, size, rng):
    words = _labels.draw_subsets(rng, n, size, 30_000)
    assert (np.bitwise_count(words).sum(1) == size).all()
    counts = np.unique(words, axis=0, return_counts=True)[1]
    assert len(counts) == len(list(itertools.combinations(range(n), size)))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_random_permutations_are_uniform(rng):
    distinct_permutations, counts = np.unique(
        _labels.draw_permutations(rng, 4, 24_000), axis=0, return_counts=True
    )
    assert distinct_permutations.tolist() == [
        list(permutation) for permutation in itertools.permutations(range(4))
    ]
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("test", "x", "y", "options", "expected"),
    [
        (ux.mmd_test, range(4), range(100, 104), {"kernel": RBF(1)}, 2 / 70),
        (ux.mmd_test, [0, 1, 2, 3], [2, 4, 6, 8, 10], {"kernel": RBF(1)}, 32 / 126),
        (ux.mmd_test, [0, 0, 0, 0], [0, 0, 0, 8], {"kernel": RBF(1)}, 1),
        (ux.energy_test, [0, 0, 0, 0], [0, 0, 0, 0.7], {}, 1),
        (ux.energy_test, [3] * 4, [7] * 4, {}, 2 / 70),
        (ux.mmd_test, range(40), range(100, 140), {"n_resamples": 99}, 1 / 100),
        (ux.mmd_test, range(40), range(100, 140), {"kernel": bandwidth_grid()}, 1 / 1000),
        (ux.dcov_test, range(6), range(6), {}, None),
    ],
)
def test_pvalue_matches_reference_value(test, x, y, options, expected):
    if expected is None:
        a = oracles.u_center(cdist(oracles.to_matrix(x), oracles.to_matrix(x)))
        sums = np.array([(a * a[np.ix_(p, p)]).sum() for p in itertools.permutations(range(6))])
        expected = np.mean(sums >= sums[0] - 1e-9)
    assert test(x, y, **options).pvalue == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("method", [None, "spectral", "moments"])
@pytest.mark.parametrize("constant", [1, 0.1])
def test_constant_data_gives_pvalue_of_one(method, constant):
    x = np.full(8, constant)
    for result in (ux.mmd_test(x, x, method=method), ux.hsic_test(x, range(8), method=method)):
        assert (result.statistic, result.pvalue) == (pytest.approx(0, abs=1e-15), 1)


def test_enumerated_null_distribution_matches_reference(rng):
    z = rng.normal(size=(9, 2))
    result = ux.mmd_test(z[:4], z[4:], kernel=RBF(1))
    np.testing.assert_allclose(
        result.null_distribution, compute_mmd2_of_all_splits(z, 4, oracles.make_rbf(1)), atol=1e-14
    )

    stein = oracles.compute_stein_rbf(z, -z, 1) * (1 - np.eye(9))
    expected = [np.array(s) @ stein @ s / 72 for s in itertools.product([1], *[[1, -1]] * 8)]
    np.testing.assert_allclose(ux.ksd_test(z, -z, kernel=RBF(1)).null_distribution, expected, atol=1e-13)

    x, y = z[:6, :1], z[:6, 1:]
    result = ux.hypothesis_test("dcor", x, y)
    normalizer = (oracles.compute_dcov2(x, x) * oracles.compute_dcov2(y, y)) ** 0.5
    expected = [
        oracles.compute_dcov2(x, y[list(permutation)]) / normalizer
        for permutation in itertools.permutations(range(6))
    ]
    np.testing.assert_allclose(result.null_distribution, expected, atol=1e-13)


def test_pvalue_on_binary_data_matches_fisher_exact_test(rng):
    x, y = np.arange(600) < 45, np.arange(600) < 30
    result = ux.energy_test(0.1 * x, 0.1 * y, n_resamples=9999, rng=rng)
    assert result.pvalue == pytest.approx(stats.fisher_exact([[45, 555], [30, 570]]).pvalue, abs=0.01)


@pytest.mark.parametrize("test", HYPOTHESIS_TESTS)
def test_seeded_result_is_independent_of_worker_count_and_scale(test, rng):
    x, y = rng.normal(size=(2, 500, 3))
    y, global_rng_state = -x if test is ux.ksd_test else y, np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (test(x, y, rng=5, workers=workers) for workers in (1, 3))
    np.testing.assert_array_equal(first.null_distribution, second.null_distribution)
    np.testing.assert_array_equal(np.random.get_state()[1], global_rng_state)  # noqa: NPY002
    assert first.n_resamples == 999
    assert first.pvalue == (1 + np.sum(first.null_distribution >= first.statistic)) / 1000
    for scale in (1e-160, 1e160) if test in HYPOTHESIS_TESTS[:3] else (1e-60, 1e60):
        assert test(scale * x, y / scale if test is ux.ksd_test else scale * y, rng=5).pvalue == first.pvalue


@pytest.mark.parametrize("level_count", [2, 4, 10**6])
def test_float32_resampling_gives_float64_pvalue(level_count, rng, each_instruction_set, monkeypatch):
    x, y = 0.1 * rng.integers(level_count, size=(2, 301))
    float32_result = ux.dcov_test(x, y, rng=3, algorithm="pairwise")
    monkeypatch.setattr(row_permutation, "_MIN_FLOAT32_ROWS", 10**9)
    float64_result = ux.dcov_test(x, y, rng=3, algorithm="pairwise")
    assert float32_result.pvalue == float64_result.pvalue
    assert (
        0
        < abs(float32_result.null_distribution - float64_result.null_distribution).max()
        < 1e-4 * float64_result.null_distribution.std()
    )


def test_resample_batches_are_distinct(rng, monkeypatch):
    monkeypatch.setattr(base, "_MAX_BATCH_SIZE", 50)
    x, y = rng.normal(size=(2, 40, 2))
    for test in HYPOTHESIS_TESTS:
        result = test(x, y, rng=rng, n_resamples=175)
        assert len({*result.null_distribution, result.statistic}) == 176


@pytest.mark.parametrize("method", [None, "spectral", "moments"])
@pytest.mark.parametrize("test", [ux.mmd_test, ux.dcov_test, ux.ksd_test])
@pytest.mark.slow
def test_type_one_error_rate_matches_level(test, method, rng):
    def simulate_pvalue():
        x, y = rng.normal(size=(2, 40, 3))
        return test(x, -x if test is ux.ksd_test else y, method=method, n_resamples=199, rng=rng).pvalue

    pvalues = np.array([simulate_pvalue() for _ in range(500)])
    assert 0.025 <= np.mean(pvalues <= 0.05) <= 0.08
    assert 0.42 <= np.mean(pvalues <= 0.5) <= 0.58


def test_closed_form_moments_match_permutation_moments(rng):
    z = rng.exponential(size=(10, 2))
    split_values = compute_mmd2_of_all_splits(z, 4, oracles.make_rbf(1))
    for method in ("moments", "spectral"):
        distribution = ux.mmd_test(z[:4], z[4:], kernel=RBF(1), method=method).null_distribution
        assert (distribution.mean(), distribution.var()) == pytest.approx((0, split_values.var()))
    x, y = z[:7, 0], z[:7, 1]
    a, b = (oracles.u_center(abs(np.subtract.outer(column, column))) for column in (x, y))
    permutations = np.array(list(itertools.permutations(range(7))))
    permuted_values = (a * b[permutations[:, :, None], permutations[:, None]]).sum((1, 2)) / (7 * 4)
    distribution = ux.dcov_test(x, y, method="moments").null_distribution
    assert (distribution.var(), distribution.stats("s")) == pytest.approx(
        (permuted_values.var(), stats.skew(permuted_values))
    )


@pytest.mark.parametrize("method", ["spectral", "moments"])
def test_closed_form_null_matches_resampled_null_on_large_samples(method, rng):
    x, y = rng.normal(size=(2, 900, 2))
    for test in (ux.mmd_test, ux.hsic_test):
        draws, distribution = (
            test(x, y, n_resamples=1999, rng=rng).null_distribution,
            test(x, y, method=method).null_distribution,
        )
        assert distribution.sf(np.quantile(draws, 0.95)) == pytest.approx(0.05, abs=0.015)
    assert 0 < ux.mmd_test(x, y + 1, method=method).pvalue < 1e-50
    with pytest.warns(UserWarning, match="binary"):
        ux.hsic_test(x[:99, 0] > 0, y[:99, 0] > 0, method=method)


def test_aggregated_test_matches_enumeration(rng):
    z = np.vstack([rng.normal(size=(5, 1)), rng.normal(0, 6, size=(5, 1))])
    bandwidths = [0.3, 2, 20]
    values = np.array([compute_mmd2_of_all_splits(z, 5, oracles.make_rbf(b)) for b in bandwidths])
    ranks = (values[:, None] >= values[..., None] - 1e-12).sum(-1)
    keys = [
        min(zip(r, np.round(-v / values.std(1), 9), strict=True))
        for r, v in zip(ranks.T, values.T, strict=True)
    ]
    result = ux.mmd_test(z[:5], z[5:], kernel=[RBF(b) for b in bandwidths])
    assert result.pvalue == pytest.approx(np.mean([key <= keys[0] for key in keys]))
    assert result.kernel == RBF(bandwidths[np.lexsort((-values[:, 0] / values.std(1), ranks[:, 0]))[0]])


@pytest.mark.slow
def test_bandwidth_grid_keeps_level_and_detects_small_scale_differences(rng):
    def simulate_pvalues(kernel, is_rounded):
        samples = rng.uniform(0, 6, (200, 2, 60))
        return np.array(
            [
                ux.mmd_test(x.round() if is_rounded else x, y, kernel=kernel, n_resamples=99, rng=rng).pvalue
                for x, y in samples
            ]
        )

    assert np.mean(simulate_pvalues(bandwidth_grid(), False) <= 0.05) <= 0.09
    assert (
        np.mean(simulate_pvalues(bandwidth_grid(), True) <= 0.05)
        > 0.9
        > 0.2
        > np.mean(simulate_pvalues("rbf", True) <= 0.05)
    )
    x = rng.uniform(0, 30, 150)
    assert ux.hsic_test(x, np.sin(x), kernel_x=bandwidth_grid(low=1 / 32), rng=rng).pvalue == 0.001


def test_by_column_identifies_changed_columns(rng):
    def make_frame(age_shift, north_probability):
        columns = {
            "income": rng.lognormal(10, 1, 200),
            "age": rng.normal(40 + age_shift, 10, 200),
            "$": np.ones(200),
        }
        return pd.DataFrame(
            {
                **columns,
                "region": rng.choice(
                    ["north", "south", "east"], 200, p=[north_probability, 0.2, 0.8 - north_probability]
                ),
            }
        )

    x, y = make_frame(0, 0.2), make_frame(8, 0.6)
    result = ux.mmd_test(x, y[y.columns[::-1]], by_column=True, rng=1)
    assert result.columns.names == ("income", "age", "$", "region")
    assert set(result.columns.significant()) == {"age", "region"}
    assert (result.columns.adjusted_pvalues >= result.columns.pvalues).all()
    for name, statistic, pvalue in zip(
        result.columns.names, result.columns.statistics, result.columns.pvalues, strict=True
    ):
        column_result = ux.mmd_test(x[[name]], y[[name]], rng=1)
        assert (statistic, pvalue) == pytest.approx((column_result.statistic, column_result.pvalue))
    assert (
        ux.mmd_test(x.assign(income=x.income * 1e6), y.assign(income=y.income * 1e6), rng=1).pvalue
        == result.pvalue
        == 0.001
    )
    refitted_columns = ux.mmd_test(x, y, kernel=result.kernel, by_column=True, n_resamples=9).columns
    incomes = np.split(oracles.apply_bounded_transform(np.r_[x.income, y.income]), 2)
    assert refitted_columns.statistics[0] == pytest.approx(
        oracles.compute_mmd2(*incomes, oracles.make_rbf(result.kernel.bandwidth))
    )

    z = rng.normal(size=(150, 30))
    assert ux.dcov_test(z, z[:, 27] ** 2, by_column=True, rng=rng).columns.significant(0.01) == [27]
    shifted = z + np.eye(30)[3]
    assert ux.ksd_test(
        shifted, -shifted, kernel=bandwidth_grid("imq", n_bandwidths=2), by_column=True, rng=rng
    ).columns.significant(0.01) == [3]


@pytest.mark.slow
def test_adjusted_pvalues_control_family_wise_error_rate(rng):
    column_results = [
        ux.energy_test(x, y, by_column=True, n_resamples=99, rng=rng).columns
        for x, y in rng.normal(size=(200, 2, 20, 8))
    ]
    assert 0.04 <= np.mean([columns.adjusted_pvalues.min() <= 0.1 for columns in column_results]) <= 0.16


def test_witness_and_contributions_match_reference(rng):
    x, y, points = rng.normal(size=(40, 2)), rng.normal(1, size=(55, 2)), rng.normal(0, 3, size=(7, 2))
    for kernel, oracle in (oracles.KERNELS[name] for name in ("rbf", "linear", "distance-0.7")):
        expected = oracle(points, x).mean(1) - oracle(points, y).mean(1)
        np.testing.assert_allclose(ux.mmd2(x, y, kernel=kernel).witness(points), expected, atol=1e-12)
    oracle, pooled = oracles.make_rbf(1), np.vstack([points, x])
    expected = (oracle(points, x) * oracle(-points, x**2)).mean(1) - oracle(points, x).mean(1) * oracle(
        -points, x**2
    ).mean(1)
    np.testing.assert_allclose(
        ux.hsic(x, x**2, kernel_x=RBF(1), kernel_y=RBF(1)).witness(points, -points), expected, atol=1e-14
    )
    expected = oracles.compute_stein_rbf(pooled, -pooled, 1)[:7, 7:].mean(1)
    np.testing.assert_allclose(
        ux.ksd2(x, -x, kernel=RBF(1)).witness(points, np.negative), expected, atol=1e-13
    )

    result = ux.energy(x, y)
    leave_one_out_values = [
        oracles.compute_mmd2(np.delete(x, i, 0), y, oracles.make_negative_distance()) for i in range(40)
    ]
    assert result.contributions().sum() == pytest.approx(result.value)
    assert np.corrcoef(result.contributions()[:40], leave_one_out_values)[0, 1] == pytest.approx(-1)


def test_margin_test_with_distant_margin(rng):
    x, y = rng.normal(size=(2, 300, 2))
    estimate = ux.mmd2(x, y + 0.5)
    # At this margin the extrapolated linear variance is near 0, which must not drive the p-value to 0.
    assert 1e-12 < ux.margin_test(estimate, estimate.value - 3.5 * estimate.standard_error).pvalue < 1e-3
    assert ux.margin_test(ux.mmd2(np.ones(9), np.ones(9)), 0.1, alternative="less").pvalue == 1


@pytest.mark.parametrize(("shift_a", "shift_b"), [(0, 0), (0.5, 0.5), (0.5, -0.5), (0, 0.4), (1, 0.5)])
@pytest.mark.slow
def test_compare_mmd_interval_covers_true_difference(shift_a, shift_b, rng):
    true_difference, results = 2 * (np.exp(-(shift_b**2) / 6) - np.exp(-(shift_a**2) / 6)) / 3**0.5, []
    for _ in range(400):
        samples = rng.normal(size=60), rng.normal(shift_a, size=80), rng.normal(shift_b, size=50)
        results.append(ux.compare_mmd(*samples, kernel=RBF(1)))
    expected = oracles.compute_mmd2(samples[0], samples[1], oracles.make_rbf(1)) - oracles.compute_mmd2(
        samples[0], samples[2], oracles.make_rbf(1)
    )
    assert results[-1].difference == pytest.approx(expected)
    assert 0.92 <= np.mean([true_difference in result.interval for result in results]) <= 0.995
    assert all((result.pvalue < 0.05) == (result.closer is not None) for result in results)
    if (shift_a, shift_b) == (1, 0.5):
        assert np.mean([result.closer == "b" for result in results]) > 0.4


@pytest.mark.slow
def test_zero_margin_keeps_level_under_skewed_null(rng):
    pvalues = np.array(
        [ux.margin_test(ux.mmd2(x, y, kernel=RBF(1)), 0).pvalue for x, y in rng.normal(size=(1500, 2, 50))]
    )
    assert np.mean(pvalues <= 0.01) < 0.017


def test_underflowing_bandwidth_is_rejected(rng):
    x, y = rng.normal(size=(2, 30, 1000))
    for call in (
        lambda: ux.mmd_test(x, y, kernel=RBF(1)),
        lambda: ux.hsic_test(x[:, 0], y, kernel_y=RBF(1)),
        lambda: ux.ksd_test(x, -x, kernel=RBF(1), method="moments"),
    ):
        with pytest.raises(ValueError, match=r"median distance between rows is 4[45]\."):
            call()
    assert ux.mmd_test(x, y + 1, kernel=[RBF(1), RBF(45)]).pvalue == 0.001


@pytest.mark.slow
def test_power_in_high_dimensions(rng):
    shift = 2 * np.eye(1000)[0]
    pvalues = [
        ux.mmd_test(x + shift, y, rng=rng).pvalue
        for x, y in (rng.normal(size=(2, 50, 1000)) for _ in range(300))
    ]
    assert np.mean(np.array(pvalues) <= 0.01) == pytest.approx(0.42, abs=0.09)


@pytest.mark.slow
def test_memory_is_subquadratic(rng):
    x, y = rng.normal(size=(2, 20_000, 10))
    tracemalloc.start()
    ux.mmd_test(x, y, workers=2, n_resamples=99)
    ux.hsic_test(x, y, workers=2, n_resamples=3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(x) ** 2 / 8  # one bit for each pair


def test_progress_bar_is_shown_only_on_request_or_terminal(rng, capsys):
    x, y = rng.normal(size=(2, 3000, 2))
    ux.mmd_test(x, y, algorithm="exact", n_resamples=4000)
    assert not capsys.readouterr().err  # not a terminal
    ux.mmd_test(x[:50], y[:50], progress=True)
    assert "%|" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_resamples": 0}, "n_resamples must be at least 1"),
        ({"n_resamples": 10**9}, "n_resamples must be at most"),
        ({"n_resamples": 9.5}, "n_resamples must be an integer"),
        ({"method": "bootstrap"}, "method.* must be one of 'permutation', 'spectral', 'moments'"),
        ({"method": "wild"}, "for MMD"),
        ({"block_length": 11}, "at most the 10 rows"),
        ({"block_length": 2, "groups": range(20)}, "not both"),
        ({"block_length": 2, "method": "moments"}, "independent rows"),
        ({"groups": range(7)}, "one label for each of 20 rows"),
        ({"groups": [0, 1] * 10}, "within one sample"),
        ({"groups": [None, *range(19)]}, "missing labels"),
        ({"kernel": []}, "empty"),
        ({"kernel": ["rbf", "imq"], "method": "spectral"}, "shared resamples"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ux.mmd_test(np.arange(10), np.arange(10), **options)


def test_statistic_without_null_hypothesis_is_rejected():
    with pytest.raises(ValueError, match="declares no null"):
        ux.hypothesis_test("gini", np.arange(10))


def test_plots_show_result_values(rng):
    from matplotlib.figure import Figure

    from ustatx import plots

    x, y = (pd.DataFrame(z, columns=["$a_$", "b"]) for z in rng.normal(size=(2, 40, 2)))
    result, figure = ux.mmd_test(x, y + 1, by_column=True), Figure()
    axes = figure.subplots(5)
    assert plots.null_distribution(result, ax=axes[0]).lines[0].get_xdata()[0] == result.statistic
    assert {label.get_text() for label in plots.columns(result, ax=axes[1]).get_yticklabels()} == {
        "$a_$",
        "b",
    }
    assert len(plots.witness(result, x, ax=axes[2]).collections[0].get_array()) == 40
    assert plots.witness(ux.mmd2(x.b, y.b + 3), [3, 0], ax=axes[3]).lines[0].get_ydata()[0] > 0
    assert sum(
        sum(line.get_ydata()) for line in plots.contributions(result, ax=axes[4]).lines
    ) == pytest.approx(result.statistic)
    figure.draw_without_rendering()  # fails if a name is parsed as mathtext
