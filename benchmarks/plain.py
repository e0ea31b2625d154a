"""Straightforward NumPy and SciPy implementations of each workload, on full n-by-n matrices."""

import itertools

import numpy as np
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist

RESAMPLE_COUNT = 999


def compute_squared_distances(a, b):
    squared_distances = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * (a @ b.T)
    return np.maximum(squared_distances, 0, out=squared_distances)


def compute_distances(a, b):
    return np.sqrt(compute_squared_distances(a, b))


def compute_rbf(a, b):
    """In every kernel of this module, the squared bandwidth is the number of columns."""
    return np.exp(compute_squared_distances(a, b) * (-0.5 / a.shape[1]))


def compute_matern(nu, a, b):
    z = np.sqrt(2 * nu / a.shape[1] * compute_squared_distances(a, b)) + 1e-100
    return (
        (1 + z) * np.exp(-z) if nu == 1.5 else 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)
    )


def compute_imq(a, b):
    return 1 / np.sqrt(1 + compute_squared_distances(a, b) / a.shape[1])


def compute_cauchy(a, b):
    return 1 / (1 + compute_squared_distances(a, b) / a.shape[1])


def compute_laplacian(a, b):
    return np.exp(cdist(a, b, "cityblock") / -a.shape[1])


def average_off_diagonal(matrix):
    return (matrix.sum() - matrix.trace()) / (len(matrix) * (len(matrix) - 1))


def combine_mmd_blocks(xx, yy, xy):
    return average_off_diagonal(xx) + average_off_diagonal(yy) - 2 * xy.mean()


def compute_mmd2(x, y, kernel=compute_rbf):
    return combine_mmd_blocks(kernel(x, x), kernel(y, y), kernel(x, y))


def compute_median_mmd2(x, y):
    z, n = np.vstack([x, y]), len(x)
    squared_distances, stride = compute_squared_distances(z, z), len(z) // 1001 + 1
    subsample = squared_distances[::stride, ::stride]
    gram = np.exp(squared_distances * (-0.5 / np.median(subsample[np.triu_indices(len(subsample), 1)])))
    return combine_mmd_blocks(gram[:n, :n], gram[n:, n:], gram[:n, n:])


def compute_linear_mmd2(x, y):
    within_means = [(np.square(z.sum(0)).sum() - np.vdot(z, z)) / (len(z) * (len(z) - 1)) for z in (x, y)]
    return sum(within_means) - 2 * x.mean(0) @ y.mean(0)


def compute_paired_mmd2(x, y):
    return average_off_diagonal(compute_rbf(x, x) + compute_rbf(y, y) - 2 * compute_rbf(x, y))


def compute_stein_kernel(x, score):
    d, squared_distances, row_dots, cross = (
        x.shape[1],
        compute_squared_distances(x, x),
        (x * score).sum(1),
        x @ score.T,
    )
    inverse = 1 / (1 + squared_distances / d)
    difference_products = row_dots[:, None] + row_dots - cross - cross.T
    return np.sqrt(inverse) * (
        score @ score.T + inverse / d * (difference_products + d - 3 * inverse * squared_distances / d)
    )


def center_matrix(matrix):
    n = len(matrix)
    np.fill_diagonal(matrix, 0)
    effects = (matrix.sum(1) - matrix.sum() / (2 * (n - 1))) / (n - 2)
    matrix = matrix - effects[:, None] - effects
    np.fill_diagonal(matrix, 0)
    return matrix


def compute_hsic(x, y, kernel=compute_rbf):
    return np.vdot(center_matrix(kernel(x, x)), center_matrix(kernel(y, y))) / (len(x) * (len(x) - 3))


def compute_dcor2(x, y):
    a, b = center_matrix(compute_distances(x, x)), center_matrix(compute_distances(y, y))
    return np.vdot(a, b) / np.sqrt(np.vdot(a, a) * np.vdot(b, b))


def decompose_mmd2(x, y):
    """Return the value of MMD^2, its linear term l, and its quadratic term Q."""
    xx, yy, xy, n, m = compute_rbf(x, x), compute_rbf(y, y), compute_rbf(x, y), len(x), len(y)
    row_effects = [(xx.sum(1) - 1) / (n - 2) - xy.mean(1), (yy.sum(1) - 1) / (m - 2) - xy.mean(0)]
    influence = np.concatenate([2 * (effects - effects.mean()) / len(effects) for effects in row_effects])
    value, between = (
        combine_mmd_blocks(xx, yy, xy),
        (xy.mean(0) + xy.mean(1)[:, None] - xy.mean() - xy) / (n * m),
    )
    q = np.block(
        [[center_matrix(xx) / (n * (n - 1)), between], [between.T, center_matrix(yy) / (m * (m - 1))]]
    )
    return value, influence, q


def compute_standard_error(x, y):
    _, influence, q = decompose_mmd2(x, y)
    quadratic = 2 * np.vdot(q, q)
    return np.sqrt(max(influence @ influence - 2 * quadratic, 0) + quadratic)


def compute_interval(x, y):
    value, influence, q = decompose_mmd2(x, y)
    probed = q @ np.random.default_rng(0).choice([-1.0, 1.0], (len(q), 16))
    slope = max(
        4 * influence @ q @ influence / (influence @ influence),
        4 * np.vdot(probed, q @ probed) / np.vdot(probed, probed),
    )
    z = special.stdtrit(min(len(x), len(y)) - 1, 0.975)
    return value + np.roots([1, -z * z * slope, -z * z * (influence @ influence)])


def compute_limit(x, y):
    _, influence, q = decompose_mmd2(x, y)
    eigenvalues, eigenvectors = np.linalg.eigh(q)
    return eigenvalues, influence @ eigenvectors


def resample_mmd2(x, y):
    value, influence, q = decompose_mmd2(x, y)
    multipliers = np.random.default_rng(0).standard_normal((len(q), RESAMPLE_COUNT))
    return value + influence @ multipliers + (multipliers * (q @ multipliers)).sum(0)


def simulate_power(x, y):
    """Simulate the null and alternative distributions, which SciPy cannot invert."""
    (eigenvalues, projections), z = compute_limit(x, y), np.vstack([x, y])
    null = np.linalg.eigvalsh(center_matrix(compute_rbf(z, z)))
    noise = np.random.default_rng(0).standard_normal((10_000, 50))
    squared = noise**2 - 1
    return np.mean(
        squared @ eigenvalues[-50:] + noise @ projections[-50:] > np.quantile(squared @ null[-50:], 0.95)
    )


def compute_pvalue(statistics):
    return np.mean(statistics >= statistics[0])


def resample_labels(x, y, kernel=compute_rbf, block_length=1):
    z = np.vstack([x, y])
    labels = np.tile(np.arange(0, len(z), block_length) < len(x), (RESAMPLE_COUNT + 1, 1))
    labels[1:] = np.random.default_rng(0).permuted(labels[1:], axis=1)
    labels = (
        np.repeat(labels, block_length, axis=1)[:, : len(z)].astype(float)
        if block_length > 1
        else labels.astype(float)
    )
    return (labels @ center_matrix(kernel(z, z)) * labels).sum(1)


def run_aggregated_test(x, y):
    statistics = [resample_labels(x * factor, y * factor) for factor in np.geomspace(0.25, 16, 10)]
    return compute_pvalue(stats.rankdata(statistics, axis=1).max(0))


def run_column_tests(x, y):
    return compute_pvalue(resample_labels(x, y)), [
        compute_pvalue(resample_labels(x[:, [column]], y[:, [column]])) for column in range(x.shape[1])
    ]


def run_spectral_test(x, y):
    """Compute the tail probability by Imhof's integral."""
    z, n = np.vstack([x, y]), len(x)
    gram = compute_rbf(z, z)
    value, weights = (
        combine_mmd_blocks(gram[:n, :n], gram[n:, n:], gram[:n, n:]),
        np.linalg.eigvalsh(center_matrix(gram)) / (n * len(y)),
    )
    u = np.linspace(0.01, 50, 500) / np.linalg.norm(weights)
    scaled = u[:, None] * weights
    angles = (np.arctan(scaled).sum(1) - u * (value + weights.sum())) / 2
    return 0.5 + np.trapezoid(np.sin(angles) / u * np.exp(-np.log1p(scaled**2).sum(1) / 4), u) / np.pi


def run_moments_test(x, y):
    z, n = np.vstack([x, y]), len(x)
    gram = compute_rbf(z, z)
    value, centered = combine_mmd_blocks(gram[:n, :n], gram[n:, n:], gram[:n, n:]), center_matrix(gram)
    squared_norm = np.vdot(centered, centered)
    return stats.pearson3.sf(
        value * len(z) * n / 2 / np.sqrt(squared_norm),
        np.vdot(centered @ centered, centered) * (2 / squared_norm) ** 1.5,
    )


def run_ksd_test(x, score):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (RESAMPLE_COUNT + 1, len(x)))
    signs[0] = 1
    return compute_pvalue((signs @ compute_stein_kernel(x, score) * signs).sum(1))


def run_chain_ksd_test(x, score):
    """Run the KSD test, and compute the autocorrelations that the choice of a block length needs."""
    centered_rows = x - x.mean(0)
    series = np.hstack([centered_rows, abs(centered_rows) - abs(centered_rows).mean(0)])
    return np.fft.irfft(np.square(abs(np.fft.rfft(series, 2 * len(x), axis=0))), axis=0), run_ksd_test(
        x, score
    )


def run_independence_test(x, y, kernel, resample_count):
    a, b, rng = center_matrix(kernel(x, x)), kernel(y, y), np.random.default_rng(0)
    permutations = [np.arange(len(x)), *(rng.permutation(len(x)) for _ in range(resample_count))]
    return compute_pvalue(
        np.array([np.vdot(a, b.take(permutation, 0).take(permutation, 1)) for permutation in permutations])
    )


def compute_mixture_score(x, means):
    differences = means[:, None] - x
    return (special.softmax(-np.square(differences).sum(2) / 2, axis=0)[..., None] * differences).sum(0)


def compute_psi_norm(x):
    magnitudes = abs(x)
    return optimize.brentq(
        lambda norm: np.exp(magnitudes / norm).mean(0).max() - 2, magnitudes.max() / 20, 2 * magnitudes.max()
    )


def compute_gbo_norm(x, alpha=0.7):
    magnitudes = abs(x)

    def compute_excess(norm):
        target = magnitudes / norm
        # These are sqrt(u), where sqrt(u) + u^(1/alpha) = target.
        roots = np.minimum(target, target ** (alpha / 2))
        for _ in range(6):
            power = roots ** (2 / alpha)
            roots -= (roots + power - target) / (1 + 2 / alpha * power / roots)
        return np.exp(roots**2).mean() - 2

    return optimize.brentq(compute_excess, magnitudes.max() / 50, magnitudes.max())


def estimate_tail_order(x):
    largest = np.sort(abs(x))[::-1][: -(-len(x) // 10)]
    return (
        1 / np.polyfit(np.log(np.log((len(x) + 1) / np.arange(1, len(largest) + 1))), np.log(largest), 1)[0]
    )


def bootstrap_max_error(scores, multipliers=None):
    if multipliers is None:
        multipliers = np.random.default_rng(0).standard_normal((2000, len(scores)))
    return np.quantile(abs(multipliers @ (scores - scores.mean(0))).max(1), 0.95) / len(scores)


def threshold_covariance(x):
    x, (rows, columns) = x - x.mean(0), np.triu_indices(x.shape[1], 1)
    covariance = x.T @ x / len(x)
    return covariance * (abs(covariance) > bootstrap_max_error(x[:, rows] * x[:, columns]))


def fit_lasso(x, y):
    """Fit the Lasso, and refine its penalty from the residuals five times."""
    from sklearn.linear_model import Lasso

    residuals, multipliers = y, np.random.default_rng(0).standard_normal((2000, len(x)))
    for _ in range(6):
        penalty = 1.1 * bootstrap_max_error(x * residuals[:, None], multipliers)
        model = Lasso(penalty, fit_intercept=False).fit(x, y)
        residuals = y - x @ model.coef_
    return model.coef_


def compute_sparse_opnorm(matrix, k):
    subsets = np.array(list(itertools.combinations(range(len(matrix)), k)))
    return abs(np.linalg.eigvalsh(matrix[subsets[:, :, None], subsets[:, None]])).max()


def compute_features(x, exponents):
    monomials = np.prod(x[:, None] ** exponents, axis=2) / np.sqrt(special.factorial(exponents).prod(1))
    return monomials * np.exp(-np.square(x).sum(1) / 2)[:, None]
