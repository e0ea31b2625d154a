"""Each statistic against its definition."""

import itertools
import pickle

import numpy as np
import oracles
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import kernels

X, Y = [0, 1, 2, 3], [2, 4, 6, 8, 10]
UNIT_RBF = kernels.RBF(1)
SMOOTH_KERNEL_NAMES = [
    name for name in oracles.KERNELS if name not in ("laplacian", "matern-0.5", "distance-0.7")
]


@pytest.mark.parametrize(
    ("function", "x", "y", "options", "expected"),
    [
        (ux.mmd2, X, Y, {"kernel": UNIT_RBF}, 0.0931474507),
        (ux.mmd2, X, Y, {"kernel": UNIT_RBF, "estimator": "biased"}, 0.4447433521),
        (ux.energy, X, Y, {}, 3.5333333333),
        (ux.energy, X, Y, {"estimator": "biased"}, 4.75),
        (ux.mmd2, X, Y, {}, 0.4393005292),
        (ux.mmd2, X, Y, {"kernel": "polynomial"}, 93978.2333333),
        (ux.mmd2, [0, 1], [0, 1], {"kernel": UNIT_RBF}, -0.3934693403),
        (ux.mmd2, [0], [1, 2], {"kernel": UNIT_RBF, "estimator": "biased"}, 1.0613993869),
        (ux.energy, [3] * 4, [7] * 4, {}, 8),
        (ux.energy, np.uint8([0, 0]), np.uint8([16, 16]), {}, 32),
        (ux.energy, np.float32([4096, 4096]), np.float32([4097, 4097]), {}, 2),
    ],
)
def test_estimate_matches_reference_value(function, x, y, options, expected):
    assert float(function(x, y, **options)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", oracles.KERNELS)
@pytest.mark.parametrize("estimator", ["unbiased", "biased", "paired"])
def test_mmd_matches_reference_for_each_kernel(name, estimator, rng, each_instruction_set):
    kernel, oracle = oracles.KERNELS[name]
    x, y = rng.normal(size=(70, 6)), rng.normal(0.4, size=(70 if estimator == "paired" else 131, 6))
    result = ux.mmd2(x, y, kernel=kernel, estimator=estimator)
    assert result.value == pytest.approx(oracles.compute_mmd2(x, y, oracle, estimator), rel=1e-11)


@pytest.mark.parametrize("name", oracles.KERNELS)
def test_kernel_matrix_matches_reference(name, rng):
    kernel, oracle = oracles.KERNELS[name]
    x, y = rng.normal(size=(9, 3)), rng.normal(size=(70, 3))
    np.testing.assert_allclose(kernel(x, y), oracle(x, y), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(kernel))(y), oracle(y, y), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("precision", ["double", "single"])
def test_estimates_match_reference_on_random_shapes(seed, precision, each_instruction_set):
    rng = np.random.default_rng(seed)
    n, m = rng.choice([4, 5, 31, 63, 64, 65, 129, 200], 2)
    d = [1, 2, 3, 4, 5, 9, 33, 95, 96, 200, 390, 1200][seed % 12]
    x, y, z = rng.standard_t(5, (n, d)), rng.normal(0.5, size=(m, d)), rng.normal(size=(n, 2))
    bandwidth = oracles.compute_median_distance(np.vstack([x, y]))
    tolerances = {"rel": 1e-10, "abs": 1e-13} if precision == "double" else {"rel": 1e-4, "abs": 1e-5}
    options = {"precision": precision, "estimator": ["unbiased", "biased"][seed % 2]}

    expected = oracles.compute_mmd2(x, y, oracles.make_rbf(bandwidth), options["estimator"])
    assert ux.mmd2(x, y, **options).value == pytest.approx(expected, **tolerances)
    expected = oracles.compute_mmd2(x, y, oracles.make_negative_distance(), options["estimator"])
    assert ux.energy(x, y, **options).value == pytest.approx(expected, **tolerances)
    stein = oracles.compute_stein_imq(x, -np.tanh(x), 3.0)
    expected = stein.mean() if seed % 2 else oracles.get_off_diagonal(stein).mean()
    assert ux.ksd2(x, -np.tanh(x), kernel=kernels.IMQ(3.0), **options).value == pytest.approx(
        expected, **tolerances
    )
    gram_x, gram_z = (oracles.make_rbf(oracles.compute_median_distance(v))(v, v) for v in (x, z))
    assert ux.hsic(x, z, **options).value == pytest.approx(
        oracles.compute_hsic(gram_x, gram_z, options["estimator"]), **tolerances
    )


@pytest.mark.parametrize("name", SMOOTH_KERNEL_NAMES)
@pytest.mark.parametrize("d", [2, 6])
def test_ksd_matches_finite_differences(name, d, rng):
    kernel, oracle = oracles.KERNELS[name]
    x = rng.normal(0.5, size=(20, d))
    expected = oracles.get_off_diagonal(oracles.compute_stein_by_differences(oracle, x, -(x**3))).mean()
    assert ux.ksd2(x, lambda x: -(x**3), kernel=kernel).value == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("nu", [1.2, 1.5, 2, 2.5])
def test_matern_ksd_on_tied_rows(nu):
    # At r = 0 the summand is s.s' - 2 d f', and f'(0) = -nu / (2 (nu - 1) bandwidth^2).
    result = ux.ksd2(np.ones((5, 2)), np.full((5, 2), 3.0), kernel=kernels.Matern(2.0, nu))
    assert result.value == pytest.approx(18 + 2 * nu / (nu - 1) / 4, rel=1e-4)


@pytest.mark.parametrize(
    "kernel", ["laplacian", "distance", kernels.Matern(nu=0.5), kernels.RBF() * kernels.Distance()]
)
def test_ksd_rejects_kernels_without_derivatives(kernel, rng):
    with pytest.raises(TypeError, match="KSD needs"):
        ux.ksd2(rng.normal(size=(9, 2)), np.negative, kernel=kernel)


def test_standardized_ksd_is_a_change_of_variables(rng):
    x = rng.normal(size=(40, 2)) * [1, 500]
    score, scales = -x / [2, 500**2], x.std(0, ddof=1)
    bandwidth = oracles.compute_median_distance(x / scales)
    expected = oracles.get_off_diagonal(
        oracles.compute_stein_imq(x / scales, score * scales, bandwidth)
    ).mean()
    assert ux.ksd2(x, score, standardize=True).value == pytest.approx(expected, rel=1e-11)


def test_hsic_is_a_u_statistic_of_degree_four(rng):
    x, y = rng.normal(size=(2, 7, 2))
    gram_x, gram_y = oracles.make_rbf(1)(x, x), oracles.make_imq(2)(y, y)
    terms = [
        gram_x[i, j] * (gram_y[i, j] + gram_y[q, r] - 2 * gram_y[i, q])
        for i, j, q, r in itertools.permutations(range(7), 4)
    ]
    assert ux.hsic(x, y, kernel_x=UNIT_RBF, kernel_y=kernels.IMQ(2)).value == pytest.approx(
        np.mean(terms), rel=1e-11
    )


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("exponent", [1, 0.5, 1.7])
def test_dcov_and_dcor_match_reference(estimator, exponent, rng):
    x = rng.normal(size=(90, 3))
    y = x[:, :2] ** 2 + rng.normal(size=(90, 2))
    a, b = cdist(x, x) ** exponent, cdist(y, y) ** exponent
    ab, aa, bb = (oracles.compute_hsic(*pair, estimator) for pair in [(a, b), (a, a), (b, b)])
    assert ux.dcov2(x, y, exponent=exponent, estimator=estimator).value == pytest.approx(ab, rel=1e-11)
    assert ux.dcor2(x, y, exponent=exponent, estimator=estimator).value == pytest.approx(
        ab / np.sqrt(aa * bb), rel=1e-11
    )


def test_classical_statistics_match_reference(rng, each_instruction_set):
    x, y = rng.normal(size=(2, 150))
    assert ux.estimate("variance", x).value == pytest.approx(x.var(ddof=1), rel=1e-13)
    assert ux.estimate("variance", x, estimator="biased").value == pytest.approx(x.var(), rel=1e-13)
    assert ux.estimate("gini", x).value == pytest.approx(abs(x[:, None] - x).sum() / (150 * 149), rel=1e-13)
    assert ux.estimate("kendall", x, x + y).value == pytest.approx(
        stats.kendalltau(x, x + y).statistic, rel=1e-13
    )
    x, y = x.round(), (x + y).round()
    signs = np.sign(x[:, None] - x) * np.sign(y[:, None] - y)
    assert ux.estimate("kendall", x, y).value == pytest.approx(signs.sum() / (150 * 149), rel=1e-13)


def test_scores_are_gradients_of_log_densities(rng):
    root = rng.normal(size=(3, 3))
    means, covariances, weights = (
        rng.normal(size=(3, 3)),
        [root @ root.T + np.eye(3), [1, 2, 3], 0.5],
        [1, 2, 5],
    )
    distributions = [stats.multivariate_normal(*pair) for pair in zip(means, covariances, strict=True)]
    x = rng.normal(size=(10, 3))

    def compute_log_gradient(density):
        return np.transpose([np.log(density(x + h) / density(x - h)) / 2e-5 for h in 1e-5 * np.eye(3)])

    for distribution, mean, covariance in zip(distributions, means, covariances, strict=True):
        np.testing.assert_allclose(
            ux.scores.Gaussian(mean, covariance)(x), compute_log_gradient(distribution.pdf), atol=1e-7
        )
    mixture = ux.scores.GaussianMixture(means, covariances, weights)
    expected = compute_log_gradient(
        lambda z: sum(w * distribution.pdf(z) for w, distribution in zip(weights, distributions, strict=True))
    )
    np.testing.assert_allclose(mixture(x), expected, atol=1e-7)
    np.testing.assert_allclose(ux.scores.GaussianMixture([-1, 1])([1e4, -1e4]), [[-9999], [9999]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.RBF(0), "bandwidth must be in"),
        (lambda: kernels.RBF("mean"), "bandwidth"),
        (lambda: kernels.IMQ(beta=-1), "beta"),
        (lambda: kernels.Polynomial(degree=0), "degree"),
        (lambda: -1 * kernels.RBF(), "factor"),
        (lambda: ux.energy(X, Y, exponent=2), "exponent"),
        (lambda: ux.mmd2(X, Y, kernel="gauss"), "unknown kernel 'gauss'.*imq"),
        (lambda: ux.mmd2(X, Y, estimator="paired"), "one size, got 4 and 5"),
        (lambda: ux.hsic(X, X, estimator="paired"), "estimator must be"),
        (lambda: ux.mmd2(X, Y, workers=0), "workers"),
        (lambda: ux.mmd2(X, Y, precision="half"), "precision"),
        (lambda: ux.mmd2(X, Y, standardize="yes"), "standardize"),
        (lambda: ux.mmd2([0], [1, 2]), "at least 2 rows in x and y, got 1 and 2"),
        (lambda: ux.hsic(X[:3], X[:3]), "at least 4 rows"),
        (lambda: ux.mmd2(X[:3], Y).standard_error, "at least 4 rows"),
        (lambda: ux.scores.Gaussian(0, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: ux.scores.Gaussian([0, 0])(np.ones((3, 4))), "2 columns"),
    ],
)
def test_invalid_options_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("d", [300, 700, 1201])
def test_cached_kernel_matrix_gives_reference_values(d, each_instruction_set, rng):
    x = rng.normal(size=(130, d)) + 1e4
    x[70] = x[3] + 1e-7 * rng.normal(size=d)
    score, bandwidth = np.tanh(1e4 - x) + 0.1, d**0.5
    stein, result = (
        oracles.compute_stein_imq(x, score, bandwidth),
        ux.ksd2(x, score, kernel=ux.kernels.IMQ(bandwidth)),
    )
    assert result.value == pytest.approx(oracles.get_off_diagonal(stein).mean(), rel=1e-10)
    assert ux.ksd2(x, score, kernel=ux.kernels.IMQ(bandwidth), estimator="biased").value == pytest.approx(
        stein.mean(), rel=1e-10
    )
    assert result.standard_error == pytest.approx(
        ux.ksd2(x, score, kernel=ux.kernels.IMQ(bandwidth), precision="single").standard_error, rel=1e-3
    )
    assert pickle.loads(pickle.dumps(result)).confidence_interval() == result.confidence_interval()

    y = np.square(x - 1e4)
    actual = ux.dcov_test(x[:5], y[:5]).null_distribution
    a, b = oracles.compute_distances(x[:5], x[:5]), oracles.compute_distances(y[:5], y[:5])
    expected = [
        oracles.compute_hsic(a, b[np.ix_(permutation, permutation)])
        for permutation in itertools.permutations(range(5))
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-11)
