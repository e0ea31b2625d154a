import numpy as np
import oracles
import pandas
import polars
import pytest
from scipy.spatial.distance import pdist

import ustatx as ux
from ustatx import kernels

DISTRIBUTIONS = {
    "skewed": lambda rng: rng.lognormal(size=(3000, 3)),
    "heavy": lambda rng: rng.standard_t(2, size=(3000, 5)),
    "clustered": lambda rng: rng.normal(size=(3000, 4)) + 8 * rng.integers(3, size=(3000, 1)),
    "tied": lambda rng: rng.poisson([0.5, 1, 2, 4, 8, 3], size=(3000, 6)),
    "one column": lambda rng: rng.integers(-50, 51, size=(3000, 1)),
}


def fit_bandwidth(z):
    return ux.mmd2(z[:7], z[7:]).kernel.bandwidth


@pytest.mark.parametrize("scale", [1, 1000])
def test_median_bandwidth_matches_reference_value(scale):
    result = ux.mmd2(scale * np.arange(4), scale * np.arange(2, 11, 2))
    assert result.kernel == kernels.RBF(4 * scale)
    assert result.value == pytest.approx(0.4393005292, rel=1e-9)


@pytest.mark.parametrize("n", [10, 11, 1000])
@pytest.mark.parametrize("d", [1, 7])
def test_median_is_exact_up_to_one_thousand_rows(n, d, rng, each_instruction_set):
    z = rng.normal(size=(n, d))[rng.integers(n, size=n)]
    assert fit_bandwidth(z) == pytest.approx(oracles.compute_median_distance(z), rel=1e-13)
    manhattan = ux.mmd2(z[:7], z[7:], kernel="laplacian").kernel.bandwidth
    assert manhattan == pytest.approx(oracles.compute_median_distance(z, "cityblock"), rel=1e-13)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_subsampled_median_is_accurate_and_equivariant(distribution, rng):
    z = DISTRIBUTIONS[distribution](rng)
    actual = fit_bandwidth(z)
    assert actual == pytest.approx(oracles.compute_median_distance(z), rel=0.04)
    assert fit_bandwidth(rng.permutation(z)) == pytest.approx(actual, rel=1e-13)
    assert fit_bandwidth(z[:, ::-1]) == pytest.approx(actual, rel=1e-13)
    assert fit_bandwidth(0.37 * z + 11.3) == pytest.approx(0.37 * actual, rel=1e-10)


def test_bandwidth_of_constant_and_nearly_constant_data():
    z = np.zeros(5000)
    assert fit_bandwidth(z) == 1
    z[-2:] = 3
    assert fit_bandwidth(z) == 3


def test_each_statistic_fits_bandwidth_on_its_own_samples(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(0, 9, size=(30, 2))
    result = ux.hsic(x, y)
    assert (result.kernel_x.bandwidth, result.kernel_y.bandwidth) == pytest.approx(
        list(map(oracles.compute_median_distance, (x, y)))
    )
    assert ux.ksd2(x, y).kernel.bandwidth == pytest.approx(oracles.compute_median_distance(x))
    kernel_sum = ux.mmd2(x, y, kernel=kernels.RBF() + kernels.IMQ(2)).kernel
    assert (kernel_sum.first.bandwidth, kernel_sum.second.bandwidth) == pytest.approx(
        (oracles.compute_median_distance(np.vstack([x, y])), 2)
    )


@pytest.mark.parametrize("pattern", ["distinct", "tied", "outlier"])
@pytest.mark.parametrize("n", [30, 300])
def test_distances_cached_for_median_give_reference_values(n, pattern, rng, each_instruction_set):
    z = rng.normal(size=(n, 260))
    z[1] = {"distinct": z[1], "tied": z[0], "outlier": 1e130 * z[1]}[pattern]
    x, y, distances = z[:11], z[11:], pdist(z)
    median = np.median(distances[distances > 0])
    result = ux.mmd2(x, y)
    assert result.kernel.bandwidth == pytest.approx(median, rel=1e-12)
    assert result.value == pytest.approx(oracles.compute_mmd2(x, y, oracles.make_rbf(median)), rel=1e-8)
    if pattern != "outlier":
        stein = ux.ksd2(z, -z, kernel=kernels.IMQ(median))
        assert ux.ksd2(z, -z).value == pytest.approx(stein.value, rel=1e-9)


def test_kernel_can_be_fitted_on_held_out_rows(rng):
    x, y = rng.normal(size=(2, 40, 3)) * [1, 10, 100]
    pooled = np.vstack([x, y])
    assert kernels.IMQ().fit(x, y).bandwidth == pytest.approx(np.median(pdist(pooled)))
    scaled, scales = kernels.RBF().fit(pooled, standardize=True), pooled.std(0, ddof=1)
    expected = oracles.compute_mmd2(
        x[:9] / scales, y / scales, oracles.make_rbf(np.median(pdist(pooled / scales)))
    )
    assert ux.mmd2(x[:9], y, kernel=scaled).value == pytest.approx(expected)


@pytest.mark.parametrize("n", [200, 1500])
@pytest.mark.parametrize("column_count", [1, 130])
def test_rounding_does_not_break_ties(n, column_count, rng):
    values = rng.choice([0.1, 0.2, 0.7], (2 * n, 1), p=[0.9, 0.08, 0.02]).repeat(column_count, 1)
    x, y = values[:n], values[n:]
    for rounded in y.astype("f4"), y.astype(">f4"), (y + 0.2) - 0.2:
        assert ux.mmd2(x, rounded).kernel.bandwidth == pytest.approx(0.1 * column_count**0.5, rel=1e-6)
    assert ux.mmd2(x, y.astype("f2")).kernel.bandwidth == pytest.approx(0.1 * column_count**0.5, rel=1e-3)


@pytest.mark.parametrize("test", [ux.mmd_test, ux.energy_test])
def test_differently_rounded_constants_are_equal(test):
    for rounded in np.float32(0.3), 0.1 + 0.2:
        assert test(np.full((30, 2), 0.3), np.full((30, 2), rounded), rng=0).pvalue == 1


@pytest.mark.parametrize("library", [pandas, polars])
@pytest.mark.parametrize("extra_columns", [{}, {"kind": "a"}])
def test_standardization_does_not_amplify_rounding_error(library, extra_columns, rng):
    def make_frame(times, rate):
        columns = {"time": 1.7e9 + times, "rate": np.full(len(times), rate)}
        return library.DataFrame(
            columns | {name: [value] * len(times) for name, value in extra_columns.items()}
        )

    x, y = rng.normal(size=(2, 100))
    expected = oracles.compute_default_mmd2(oracles.apply_bounded_transform(np.r_[x, y])[:, None], 100)
    linear = oracles.compute_default_mmd2(np.r_[x, y][:, None], 100)
    for rate in np.float32(0.1), 0.3 - 0.2:
        frames = make_frame(x, 0.1), make_frame(y, rate)
        assert ux.mmd2(*frames, standardize=True).value == pytest.approx(linear, abs=1e-7)
        assert ux.mmd2(make_frame(x, 0.1), make_frame(y, rate)).value == pytest.approx(expected, abs=1e-7)
        assert (
            ux.mmd_test(make_frame(x, 0.1), make_frame(y, rate), by_column=True, rng=0).columns.pvalues[1]
            == 1
        )
