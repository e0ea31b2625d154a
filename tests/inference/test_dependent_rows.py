"""Time series, clusters and Markov chains."""

import itertools

import numpy as np
import oracles
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import statistics
from ustatx._inference.dependence import autocorrelation
from ustatx._inputs.sources.base import ArraySource
from ustatx.kernels import RBF


def simulate_ar1(rng, coefficient, *shape):
    """Stationary, with unit variance, along the first axis."""
    noise = rng.normal(size=(shape[0] + 200, *shape[1:])) * (1 - coefficient**2) ** 0.5
    return lfilter([1], [1, -coefficient], noise, axis=0)[200:]


def simulate_metropolis(rng, chain_count, draw_count, d):
    """Random-walk chains on the standard normal, started from it."""
    x, samples = rng.normal(size=(chain_count, d)), np.empty((chain_count, draw_count, d))
    for t in range(draw_count):
        proposal = x + 2.4 / d**0.5 * rng.normal(size=x.shape)
        accepted = np.log(rng.random(chain_count)) < ((x**2).sum(1) - (proposal**2).sum(1)) / 2
        samples[:, t] = x = np.where(accepted[:, None], proposal, x)
    return samples


def compute_rejection_rate(results):
    return np.mean([result.pvalue <= 0.05 for result in results])


@pytest.mark.slow
def test_block_length_controls_level_on_independent_series(rng):
    series = simulate_ar1(rng, 0.9, 200, 200, 2).transpose(1, 2, 0)
    assert compute_rejection_rate(ux.hsic_test(x, y, n_resamples=99, rng=rng) for x, y in series) > 0.6
    assert compute_rejection_rate(ux.hsic_test(x, y, block_length=40, rng=rng) for x, y in series) < 0.12
    assert compute_rejection_rate(ux.mmd_test(x, y, block_length=40, rng=rng) for x, y in series) < 0.12


def test_whole_groups_are_permuted(rng):
    z, labels = rng.normal(size=(12, 2)), np.array(list("ababcc") + list("ddefef"))
    result = ux.mmd_test(z[:6], z[6:], kernel=RBF(1), groups=labels)
    masks = [np.isin(labels, chosen) for chosen in itertools.combinations("abcdef", 3)]
    np.testing.assert_allclose(
        result.null_distribution, [oracles.compute_mmd2(z[m], z[~m], oracles.make_rbf(1)) for m in masks]
    )
    per_sample_result = ux.mmd_test(
        z[:6], z[6:], kernel=RBF(1), groups=([0, 1, 0, 1, 2, 2], [0, 0, 1, 2, 1, 2])
    )
    assert per_sample_result.pvalue == result.pvalue

    labels = np.array(list("ababacc"))
    x, y = z[:7].T
    result = ux.dcov_test(x, y, groups=labels)  # only b and c have equal sizes
    np.testing.assert_allclose(
        result.null_distribution, [oracles.compute_dcov2(x, y[p]) for p in (range(7), [0, 5, 2, 6, 4, 1, 3])]
    )
    with pytest.raises(ValueError, match="at least 2 distinct resamples"):
        ux.dcov_test(x, y, block_length=4)


def center_on_mask(pair_mask, matrix):
    """Return the least-squares residuals of the entries in `pair_mask`, after fitting an effect for each row."""
    (i, j), residuals = np.nonzero(pair_mask), np.zeros(matrix.shape)
    design = np.eye(len(matrix))[i] + np.eye(len(matrix))[j]
    residuals[i, j] = matrix[i, j] - design @ np.linalg.lstsq(design, matrix[i, j])[0]
    return residuals


def test_unequal_groups_are_permuted_and_studentized(rng):
    labels = np.array([0, 1, 0, 1, 0, 2, 2, 3, 4, 5, 4, 5, 5, 5])
    z, membership = rng.normal(size=(14, 2)), np.eye(6)[labels]
    sums = membership.T @ center_on_mask(labels[:, None] != labels, oracles.make_rbf(1)(z, z)) @ membership
    row_sums_of_squares, values, stds = np.square(sums).sum(1), [], []
    for chosen in itertools.combinations(range(6), 3):
        size = np.isin(labels, chosen).sum()
        weights = np.where(np.isin(range(6), chosen), 1 / size, -1 / (14 - size))
        values.append(weights @ sums @ weights)
        stds.append(np.triu(np.outer(*[weights**2 * row_sums_of_squares] * 2), 1).sum() ** 0.5)
    differences = np.divide(values, stds) * stds[0] - values[0]
    result = ux.mmd_test(z[:7], z[7:], kernel=RBF(1), groups=labels)
    np.testing.assert_allclose(
        result.null_distribution, oracles.compute_mmd2(z[:7], z[7:], oracles.make_rbf(1)) + differences
    )


def test_block_permutation_excludes_close_pairs(rng):
    (x, y), indices = rng.normal(size=(2, 18, 2)), np.arange(18)
    pair_mask = (indices[:, None] // 4 != indices // 4) & (abs(indices[:, None] - indices) > 2)
    a, b = (center_on_mask(pair_mask, cdist(z, z)) for z in (x, y))
    permutations = [
        np.r_[indices[:16].reshape(4, 4)[list(p)].ravel(), 16, 17] for p in itertools.permutations(range(4))
    ]
    differences = [
        np.vdot(a, b[np.ix_(permutation, permutation)] - b) / (18 * 15) for permutation in permutations
    ]
    result = ux.dcov_test(x, y, block_length=4)
    np.testing.assert_allclose(
        result.null_distribution,
        oracles.compute_hsic(cdist(x, x), cdist(y, y)) + np.array(differences),
        atol=1e-12,
    )


@pytest.mark.slow
def test_level_on_high_dimensional_series_and_groups(rng):
    series, options = (
        simulate_ar1(rng, 0.5, 120, 100, 2, 150).transpose(1, 2, 0, 3),
        {"n_resamples": 99, "rng": rng},
    )
    assert compute_rejection_rate(ux.hsic_test(x, y, block_length=15, **options) for x, y in series) <= 0.13
    assert (
        compute_rejection_rate(ux.mmd_test(x[:31], y, block_length=15, **options) for x, y in series) <= 0.13
    )
    groups = np.arange(60) // 2, np.arange(150)
    samples = ([simulate_clusters(rng, labels, 150) for labels in groups] for _ in range(100))
    assert compute_rejection_rate(ux.energy_test(x, y, groups=groups, **options) for x, y in samples) <= 0.13


@pytest.mark.parametrize("test", [ux.energy_test, ux.dcov_test, ux.ksd_test])
def test_level_on_clusters(test, rng):
    groups, results = rng.permutation(np.arange(25).repeat(np.arange(25) % 3 + 3)), []
    for _ in range(250):
        x, y = 0.8 * rng.normal(size=(2, 25))[:, groups] + 0.6 * rng.normal(size=(2, len(groups)))
        labels = (groups, groups) if test is ux.energy_test else groups
        results.append(test(x, -x if test is ux.ksd_test else y, groups=labels, n_resamples=99, rng=rng))
    assert 0.015 <= compute_rejection_rate(results) <= 0.09


@pytest.mark.slow
def test_ksd_level_and_power_on_mcmc_chains(rng):
    chains = simulate_metropolis(rng, 200, 1000, 2)
    assert compute_rejection_rate(ux.ksd_test(x, -x, n_resamples=199, rng=rng) for x in chains) <= 0.08
    assert (
        compute_rejection_rate(ux.ksd_test(x + 0.3, -x - 0.3, n_resamples=199, rng=rng) for x in chains[:50])
        > 0.7
    )
    assert (
        compute_rejection_rate(
            ux.ksd_test(x, -x, block_length=None, n_resamples=99, rng=rng) for x in chains[:30]
        )
        > 0.6
    )
    with pytest.raises(ValueError, match="autocorrelated"):
        ux.ksd_test(chains[0], np.negative, method="moments")


@pytest.mark.slow
def test_ksd_level_on_high_dimensional_chains(rng):
    chains = simulate_ar1(rng, 0.5, 400, 400, 100).transpose(1, 0, 2)
    assert compute_rejection_rate(ux.ksd_test(x, -x, n_resamples=99, rng=rng) for x in chains) <= 0.08


@pytest.mark.slow
def test_heavy_tails_are_not_detected_as_autocorrelation(rng):
    block_lengths = [
        ux.ksd_test(x, np.tanh, n_resamples=1).block_length for x in rng.standard_cauchy((1000, 40, 20))
    ]
    assert sum(length is not None for length in block_lengths) <= 3


def test_automatic_block_length_follows_autocorrelation(rng):
    x = simulate_ar1(rng, 0.8, 4000, 3)
    assert ux.ksd_test(x, -x, n_resamples=9).block_length == pytest.approx(10 * 1.8 / 0.2, rel=0.25)
    flipped = x * rng.choice([-1, 1], x.shape)  # uncorrelated values whose magnitudes are correlated
    assert ux.ksd_test(flipped, -flipped, n_resamples=9).block_length > 20
    for independent in (rng.normal(size=(300, 200)), rng.standard_cauchy((300, 5)), np.ones((20, 2))):
        assert ux.ksd_test(independent, -independent, n_resamples=9).block_length is None
    with pytest.warns(UserWarning, match="almost no power"):
        ux.ksd_test(x[:200], np.negative)
    with pytest.raises(ValueError, match="sorted or grouped, pass block_length=None"):
        ux.ksd_test(np.repeat([-2, 2], 200) + rng.normal(size=400), np.negative)
    with pytest.raises(ValueError, match="'auto' is only for a degenerate null"):
        ux.hsic_test(x, x, block_length="auto")


def test_interleaved_chains_are_detected(rng):
    draws = simulate_ar1(rng, 0.8, 200, 60, 8, 2).swapaxes(0, 1)  # (runs, draws, chains, d)
    for runs in draws[:30], draws[30:].reshape(30, -1, 2)[:, 3:]:
        results = [ux.ksd_test(x, -x, n_resamples=99, rng=rng) for x in runs]
        assert np.median([result.block_length for result in results]) == pytest.approx(90, rel=0.3)
        assert compute_rejection_rate(results) <= 0.15
    assert (
        compute_rejection_rate(ux.ksd_test(x + 0.6, -x - 0.6, n_resamples=99, rng=rng) for x in draws[:10])
        >= 0.8
    )


def test_rare_values_are_not_detected_as_chains(rng):
    for x in rng.normal(size=(40, 400)) * (rng.random((40, 400)) < 0.008):
        assert ux.ksd_test(x, np.negative, n_resamples=1).block_length is None


def test_non_exchangeable_groups_are_rejected(rng):
    groups = np.repeat(np.arange(20), [*range(1, 20), 1])
    x = rng.normal(size=len(groups))
    with pytest.raises(ValueError, match="189 of the 191 rows would never move; use margin_test"):
        ux.dcov_test(x, x, groups=groups)
    assert ux.margin_test(ux.dcov2(x, x), 0, groups=groups).pvalue < 0.01


def test_three_dimensional_input_is_read_as_chains(rng):
    chains = simulate_metropolis(rng, 4, 400, 3)
    result = ux.ksd_test(chains, -chains, rng=1)
    assert result.statistic == ux.ksd2(chains.reshape(-1, 3), np.negative).value
    assert result.pvalue == ux.ksd_test(chains.tolist(), np.negative, rng=1).pvalue
    assert 0 in result.confidence_interval(0.999)
    with pytest.raises(ValueError, match="could be 4 chains"):
        ux.ksd2(chains, -chains)


@pytest.mark.parametrize("cluster_size", [3, 700])
def test_equal_size_clusters_match_cluster_level_statistic(cluster_size, rng):
    cluster_count = 12 if cluster_size == 3 else 4
    x, y = rng.normal(size=(2, cluster_count, 1)) + rng.normal(size=(2, cluster_count, cluster_size))

    class ClusterMeanEnergy(statistics.TwoSampleStatistic):
        def summand(self, a, b):
            return np.array([[-abs(p[:, None] - q).mean() for q in b] for p in a])

    expected = ux.estimate(ClusterMeanEnergy(), x, y + 1).confidence_interval()
    actual = ux.energy(x.ravel(), y.ravel() + 1).confidence_interval(
        groups=np.arange(2 * cluster_count).repeat(cluster_size)
    )
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), rel=1e-6)


@pytest.mark.parametrize("shift", [0, 0.7])
@pytest.mark.slow
def test_coverage_on_clusters(shift, rng):
    groups, is_covered = np.arange(40).repeat(np.arange(40) % 5 + 2), []
    for _ in range(300):
        x, y = 0.8 * rng.normal(size=(2, 40))[:, groups] + 0.6 * rng.normal(size=(2, len(groups)))
        result, true_value = ux.mmd2(x + shift, y, kernel=RBF(1)), 2 * (1 - np.exp(-(shift**2) / 6)) / 3**0.5
        intervals = result.confidence_interval(groups=(groups, groups)), result.confidence_interval()
        is_covered.append(
            [
                *(true_value in interval for interval in intervals),
                0 in ux.dcov2(x, y).confidence_interval(groups=groups),
            ]
        )
    clustered_coverage, unclustered_coverage, dcov_coverage = np.mean(is_covered, 0)
    assert unclustered_coverage < 0.88 < 0.92 <= clustered_coverage <= 0.99
    assert dcov_coverage >= 0.92


def simulate_clusters(rng, groups, d):
    return rng.normal(size=(groups.max() + 1, d))[groups] + 0.5 * rng.normal(size=(len(groups), d))


@pytest.mark.parametrize("cluster_sizes", [[60, *[4] * 20], [12, 1, 2, 9], [1, 1, 1, 30], [3] * 40])
def test_interval_is_centered_on_between_group_pairs(cluster_sizes, rng):
    groups_x, groups_y = (
        rng.permutation(np.repeat(np.arange(len(cluster_sizes)), cluster_sizes)),
        np.arange(24) // 3,
    )
    x, y = simulate_clusters(rng, groups_x, 130), simulate_clusters(rng, groups_y, 130)
    xx, yy, xy = (np.exp(-cdist(a, b, "sqeuclidean") / 288) for a, b in [(x, x), (y, y), (x, y)])
    center = (
        xx[groups_x[:, None] != groups_x].mean() + yy[groups_y[:, None] != groups_y].mean() - 2 * xy.mean()
    )
    interval = ux.mmd2(x, y, kernel=RBF(12)).confidence_interval(1e-9, groups=(groups_x, groups_y))
    assert (interval.low, interval.high) == pytest.approx((center, center), abs=1e-9)


def test_block_interval_excludes_close_pairs(rng):
    x, y = simulate_ar1(rng, 0.5, 43, 2, 50).swapaxes(0, 1)
    indices = np.arange(43)
    pair_mask = (indices[:, None] // 6 != indices // 6) & (abs(indices[:, None] - indices) > 3)
    center = 2 * cdist(x, y).mean() - cdist(x, x)[pair_mask].mean() - cdist(y, y)[pair_mask].mean()
    assert ux.energy(x, y).confidence_interval(1e-9, block_length=6).low == pytest.approx(center, abs=1e-8)


def test_dcor_interval_uses_between_group_pairs(rng):
    groups = np.repeat(np.arange(7), [9, 1, 2, 3, 3, 4, 5])
    x = simulate_clusters(rng, groups, 40)
    y = x + simulate_clusters(rng, groups, 40)
    a, b = (center_on_mask(groups[:, None] != groups, cdist(z, z)).ravel() for z in (x, y))
    interval = ux.dcor2(x, y).confidence_interval(1e-9, groups=groups)
    assert interval.low == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-7)
    # Between groups, the distance between one-hot group labels is constant.
    interval = ux.dcor2(np.eye(7)[groups], y).confidence_interval(groups=groups)
    assert (interval.low, interval.high) == (-1, 1)


@pytest.mark.parametrize("cluster_sizes", [[6] * 10, [40, *[3] * 30]])
def test_coverage_on_high_dimensional_groups(cluster_sizes, rng):
    groups, is_covered = np.repeat(np.arange(len(cluster_sizes)), cluster_sizes), []
    for _ in range(60):
        x, y = simulate_clusters(rng, groups, 100), simulate_clusters(rng, groups, 100)
        drift, dependence = ux.mmd2(x, y), ux.hsic(x, y)
        intervals = (
            drift.confidence_interval(groups=(groups, groups)),
            dependence.confidence_interval(groups=groups),
        )
        is_covered.append([0 in interval for interval in intervals])
    assert np.mean(is_covered, 0).min() >= 0.88


def test_interleaving_is_detected_in_single_column(rng):
    x = rng.normal(size=(250, 4, 8))
    x[..., 0] = simulate_ar1(rng, 0.9, 250, 4)
    assert ux.ksd_test(x.reshape(-1, 8), np.negative, n_resamples=1).block_length > 80


def test_interleaving_is_detected_with_heavy_tails(rng):
    for _ in range(30):
        x = np.exp(12 * simulate_ar1(rng, 0.8, 250, 4)).reshape(-1, 1)
        assert autocorrelation._count_interleaved_chains(ArraySource(x), 1e-4) == 4


def test_ksd_level_on_many_short_chains(rng):
    runs = simulate_ar1(rng, 0.7, 6, 60, 100, 2).transpose(1, 2, 0, 3)
    assert compute_rejection_rate(ux.ksd_test(x, -x, n_resamples=99, rng=rng) for x in runs) <= 0.15
