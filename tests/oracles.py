"""Dense reference implementations of the definitions. They share no code with ustatx."""

import itertools
import math
import statistics

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

from ustatx import kernels


def to_matrix(x):
    x = np.asarray(x, dtype=float)
    return x.reshape(len(x), -1)


def make_rbf(bandwidth):
    return lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2))


def make_negative_distance(exponent=1):
    return lambda a, b: -(cdist(a, b) ** exponent)


def make_imq(bandwidth, beta=0.5):
    return lambda a, b: (1 + cdist(a, b, "sqeuclidean") / bandwidth**2) ** -beta


KERNELS = {
    "rbf": (kernels.RBF(1.7), make_rbf(1.7)),
    "imq": (kernels.IMQ(2.0), make_imq(2.0)),
    "imq-0.3": (kernels.IMQ(2.0, beta=0.3), make_imq(2.0, 0.3)),
    "laplacian": (kernels.Laplacian(3.0), lambda a, b: pairwise.laplacian_kernel(a, b, 1 / 3)),
    **{
        f"matern-{nu}": (kernels.Matern(2.0, nu), gp.Matern(2.0, nu=nu))
        for nu in (0.5, 1.5, 2.5, 3.5, 2.2, np.inf)
    },
    "quadratic": (kernels.RationalQuadratic(2.0, 1.3), gp.RationalQuadratic(2.0, 1.3)),
    "quadratic-2": (kernels.RationalQuadratic(2.0, 2), gp.RationalQuadratic(2.0, 2)),
    "linear": (kernels.Linear(), pairwise.linear_kernel),
    "polynomial": (kernels.Polynomial(), pairwise.polynomial_kernel),
    "polynomial-2": (kernels.Polynomial(2, 0.3, 0), lambda a, b: (0.3 * a @ b.T) ** 2),
    "distance-0.7": (kernels.Distance(0.7), make_negative_distance(0.7)),
    "sum": (2 * kernels.RBF(1.7) + kernels.Linear() + 3, lambda a, b: 2 * make_rbf(1.7)(a, b) + a @ b.T + 3),
    "product": (
        (kernels.RBF(1.7) + 1) * (kernels.IMQ(2.0) + kernels.RBF(3.0)),
        lambda a, b: (make_rbf(1.7)(a, b) + 1) * (make_imq(2.0)(a, b) + make_rbf(3.0)(a, b)),
    ),
}


def compute_median_distance(x, metric="euclidean"):
    distances = pdist(to_matrix(x), metric)
    return np.median(distances[distances > 0])


def get_off_diagonal(matrix):
    return matrix[~np.eye(len(matrix), dtype=bool)]


def compute_mmd2(x, y, kernel, estimator="unbiased"):
    x, y = to_matrix(x), to_matrix(y)
    xx, yy, xy = kernel(x, x), kernel(y, y), kernel(x, y)
    if estimator == "paired":
        return get_off_diagonal(xx + yy - xy - xy.T).mean()
    compute_within_mean = (
        (lambda k: k.mean()) if estimator == "biased" else (lambda k: get_off_diagonal(k).mean())
    )
    return compute_within_mean(xx) + compute_within_mean(yy) - 2 * xy.mean()


def u_center(matrix):
    n, hollow = len(matrix), matrix - np.diag(np.diag(matrix))
    centered = (
        hollow - (hollow.sum(0)[:, None] + hollow.sum(0)) / (n - 2) + hollow.sum() / ((n - 1) * (n - 2))
    )
    return centered - np.diag(np.diag(centered))


def double_center(matrix):
    return matrix - matrix.mean(0) - matrix.mean(1)[:, None] + matrix.mean()


def compute_hsic(gram_x, gram_y, estimator="unbiased"):
    if estimator == "biased":
        return (double_center(gram_x) * double_center(gram_y)).mean()
    return (u_center(gram_x) * u_center(gram_y)).sum() / (len(gram_x) * (len(gram_x) - 3))


def compute_stein_by_differences(kernel, x, score, step=2e-4):
    """The Stein operator applied to both arguments, with central differences."""
    total = kernel(x, x) * (score @ score.T)
    for axis, shift in enumerate(step * np.eye(x.shape[1])):
        gradient = (kernel(x + shift, x) - kernel(x - shift, x)) / (2 * step)
        mixed_difference = sum(s * t * kernel(x + s * shift, x + t * shift) for s in (1, -1) for t in (1, -1))
        total += gradient * score[:, axis] + gradient.T * score[:, [axis]] + mixed_difference / (4 * step**2)
    return total


def compute_stein_imq(x, score, bandwidth):
    differences = x[:, None] - x
    squared_distances = (differences**2).sum(-1) / bandwidth**2
    cross = (differences * (score[:, None] - score)).sum(-1)
    base = 1 + squared_distances
    return (
        base**-0.5 * (score @ score.T)
        + (base**-1.5 * (cross + x.shape[1]) - 3 * base**-2.5 * squared_distances) / bandwidth**2
    )


def compute_stein_rbf(x, score, bandwidth):
    differences = x[:, None] - x
    squared_distances = (differences**2).sum(-1) / bandwidth**2
    cross = (differences * (score[:, None] - score)).sum(-1)
    return np.exp(-squared_distances / 2) * (
        score @ score.T + (cross + x.shape[1] - squared_distances) / bandwidth**2
    )


def compute_unbiased_variances(u):
    """sigma_cond^2 and sigma_full^2, as averages over distinct indices."""
    indices = range(len(u))
    squared_mean = np.mean([u[i, j] * u[k, m] for i, j, k, m in itertools.permutations(indices, 4)])
    shared_index_mean = np.mean([u[i, j] * u[i, k] for i, j, k in itertools.permutations(indices, 3)])
    return shared_index_mean - squared_mean, (get_off_diagonal(u) ** 2).mean() - squared_mean


def enumerate_samples(values, probabilities, n):
    """Every multiset of n draws from a finite distribution, with its probability."""
    for indices in itertools.combinations_with_replacement(range(len(values)), n):
        counts = np.bincount(indices, minlength=len(values))
        ordering_count = math.factorial(n) / math.prod(map(math.factorial, counts))
        yield (
            np.array(values, dtype=float)[list(indices)],
            ordering_count * np.prod(np.power(probabilities, counts)),
        )


# The following functions use extended precision, whose range holds any product of a few float64 values.


def compute_differences(a, b):
    return np.asarray(a, np.longdouble)[:, None] - np.asarray(b, np.longdouble)


def compute_distances(a, b, metric="euclidean"):
    return (
        abs(compute_differences(a, b)).sum(-1)
        if metric == "manhattan"
        else np.sqrt((compute_differences(a, b) ** 2).sum(-1))
    )


def compute_column_scales(x):
    x = np.asarray(x, np.longdouble)
    deviations = (x - x[0]).std(0, ddof=min(len(x) - 1, 1))
    return np.where(deviations > 0, deviations, 1)


def compute_gram(kernel, a, b):
    """The matrix of a built-in kernel whose bandwidth is a number, from its formula in the docs."""
    match kernel:
        case kernels.Sum():
            return compute_gram(kernel.first, a, b) + compute_gram(kernel.second, a, b)
        case kernels.Product():
            return compute_gram(kernel.first, a, b) * compute_gram(kernel.second, a, b)
        case kernels.Scaled():
            return kernel.factor * compute_gram(kernel.kernel, a, b) + kernel.constant
        case kernels.Linear():
            return np.asarray(a, np.longdouble) @ np.asarray(b, np.longdouble).T
        case kernels.Polynomial():
            return (
                (kernel.gamma or 1 / a.shape[1]) * compute_gram(kernels.Linear(), a, b) + kernel.coef0
            ) ** kernel.degree
        case kernels.Distance():
            return -(compute_distances(a, b) ** kernel.exponent)
    r = compute_distances(a, b, kernel.metric) / kernel.bandwidth
    match kernel:
        case kernels.RBF():
            return np.exp(-(r**2) / 2)
        case kernels.IMQ():
            return np.exp(-kernel.beta * np.log1p(r**2))
        case kernels.RationalQuadratic():
            return np.exp(-kernel.alpha * np.log1p(r**2 / (2 * kernel.alpha)))
        case kernels.Laplacian() | kernels.Matern(nu=0.5):
            return np.exp(-r)
        case kernels.Matern(nu=2.5):
            return (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
        case kernels.Matern():
            points = np.clip(r, 1e-30, 1e3).astype(float).reshape(-1, 1)
            return gp.Matern(1, nu=kernel.nu)(points, [[0]]).reshape(r.shape)


def compute_dcov2(x, y):
    """Szekely and Rizzo's unbiased formula, for one column each."""
    a, b, n = (
        abs(np.subtract.outer(np.ravel(x), np.ravel(x))),
        abs(np.subtract.outer(np.ravel(y), np.ravel(y))),
        len(x),
    )
    return ((a * b).sum() - 2 * a.sum(0) @ b.sum(0) / (n - 2) + a.sum() * b.sum() / ((n - 1) * (n - 2))) / (
        n * (n - 3)
    )


def apply_bounded_transform(column):
    """Return a column under the default transform of a frame, with NaN left in place."""
    values = sorted(value for value in column if value == value)
    lower = [int(len(values) * (k + 0.5) / 32) for k in range(16)]
    quantiles = [values[rank] for rank in lower] + [values[-1 - rank] for rank in lower]
    differences = [abs(a - b) for a, b in itertools.combinations(quantiles, 2) if a != b]
    width = statistics.median_low(differences or [values[-1] - values[0]]) / 0.954
    bounded = np.arctan((np.asarray(column, float) - np.median(values)) / width / 2)
    return bounded / np.nanstd(bounded, ddof=1)


def compute_default_mmd2(pooled, size):
    """Return MMD^2 between the first `size` encoded rows and the rest, under the median RBF kernel."""
    return compute_mmd2(pooled[:size], pooled[size:], make_rbf(compute_median_distance(pooled)))
