"""Optimized NumPy baselines, which tile the upper triangle and use one matrix product for each tile."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import CORE_COUNT
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

TILE_SIZE = 256


def map_tiles(n, process_tile):
    """Call process_tile(rows, columns) on each upper-triangle tile, with a thread per core and single-threaded BLAS."""
    slices = [slice(start, min(start + TILE_SIZE, n)) for start in range(0, n, TILE_SIZE)]

    def process_tile_row(k):
        return [(slices[k], columns, process_tile(slices[k], columns)) for columns in slices[k:]]

    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as pool:
        return [result for results in pool.map(process_tile_row, range(len(slices))) for result in results]


def build_distance_factors(x, factor=1.0, constant=0.0):
    """Return (left, right) such that left @ right.T is factor * r^2 + constant, for the row distances r."""
    norms, ones = (x * x).sum(1, keepdims=True), np.ones((len(x), 1))
    return np.hstack([-2 * factor * x, factor * norms + constant, ones]), np.hstack([x, ones, factor * norms])


def compute_tiled_mmd2(x, y, bandwidth):
    n, m = len(x), len(y)
    left, right = build_distance_factors(np.vstack([x, y]), -0.5 / bandwidth**2)
    weights = np.r_[np.full(n, 1 / n), np.full(m, -1 / m)]

    def process_tile(i, j):
        tile = left[i] @ right[j].T
        np.exp(tile, out=tile)
        return (1 if i == j else 2) * (weights[i] @ tile @ weights[j])

    # This is the biased estimator, which costs the same as the unbiased one.
    return sum(total for _, _, total in map_tiles(n + m, process_tile))


def compute_tiled_ksd2(x, score, bandwidth):
    """Compute KSD^2 with the IMQ kernel."""
    n, d = x.shape
    left, right = build_distance_factors(x, bandwidth**-2, 1.0)
    row_dots, ones = (x * score).sum(1, keepdims=True), np.ones((n, 1))
    cross_left = np.hstack([-x, -score, row_dots + d - 3, ones]) / bandwidth**2
    cross_right = np.hstack([score, x, ones, row_dots])

    def process_tile(i, j):
        inverse = left[i] @ right[j].T
        np.reciprocal(inverse, out=inverse)
        tile = cross_left[i] @ cross_right[j].T
        tile += 3 / bandwidth**2 * inverse
        tile *= inverse
        tile += score[i] @ score[j].T
        tile *= np.sqrt(inverse, out=inverse)
        return tile.sum() - np.trace(tile) if i == j else 2 * tile.sum()

    return sum(total for _, _, total in map_tiles(n, process_tile)) / (n * (n - 1))


def compute_tiled_dependence(x, y, bandwidth=None):
    """Compute unbiased HSIC with RBF kernels, or dCov^2 if `bandwidth` is None."""
    n = len(x)
    factors = [build_distance_factors(z, -0.5 / bandwidth**2 if bandwidth else 1.0) for z in (x, y)]

    def process_tile(i, j):
        tiles = [left[i] @ right[j].T for left, right in factors]
        for tile in tiles:
            if bandwidth:
                np.exp(tile, out=tile)
            else:
                np.sqrt(np.abs(tile, out=tile), out=tile)
            if i == j:
                np.fill_diagonal(tile, 0)
        return np.vdot(*tiles), [tile.sum(1) for tile in tiles], [tile.sum(0) for tile in tiles]

    total, sums = 0.0, np.zeros((2, n))
    for i, j, (product, row_sums, column_sums) in map_tiles(n, process_tile):
        total += product if i == j else 2 * product
        sums[:, i] += row_sums
        if i != j:
            sums[:, j] += column_sums
    total += sums[0].sum() * sums[1].sum() / ((n - 1) * (n - 2)) - 2 * (sums[0] @ sums[1]) / (n - 2)
    return total / (n * (n - 3))


def compute_dense_kernel(z):
    """Return the RBF kernel matrix at the median bandwidth, with a zero diagonal."""
    distances = pdist(z)
    return squareform(np.exp(-0.5 * (distances / np.median(distances[distances > 0])) ** 2))


def compute_dense_mmd2(x, y):
    n, m, gram = len(x), len(y), compute_dense_kernel(np.vstack([x, y]))
    return gram[:n, :n].sum() / (n * (n - 1)) + gram[n:, n:].sum() / (m * (m - 1)) - 2 * gram[:n, n:].mean()


def compute_pooled_kernel(z, bandwidth):
    left, right = build_distance_factors(z, -0.5 / bandwidth**2)
    kernel = left @ right.T
    np.exp(kernel, out=kernel)
    np.fill_diagonal(kernel, 0)
    return kernel


def estimate_median_distance(z):
    return np.median(pdist(z[:: max(1, len(z) // 500)]))


def draw_labels(n, m, resample_count, rng):
    """Return one column of labels for each resample, followed by a column of the observed labels."""
    labels = np.tile(np.arange(n + m) < n, (resample_count + 1, 1))
    rng.permuted(labels[:-1], axis=1, out=labels[:-1])
    return labels.T.astype(float)


def compute_pvalue(statistics):
    return np.mean(statistics >= statistics[-1])


def run_matmul_mmd_test(x, y, resample_count=999, bandwidth_factors=(1,)):
    """For each bandwidth, multiply the full kernel matrix by all label vectors in one matrix product."""
    z, n, m = np.vstack([x, y]), len(x), len(y)
    labels, median, pvalues = (
        draw_labels(n, m, resample_count, np.random.default_rng()),
        estimate_median_distance(z),
        [],
    )
    for factor in bandwidth_factors:
        kernel = compute_pooled_kernel(z, factor * median)
        within_x, x_row_total = np.einsum("ij,ij->j", labels, kernel @ labels), kernel.sum(0) @ labels
        within_y = kernel.sum() - 2 * x_row_total + within_x
        pvalues.append(
            compute_pvalue(
                within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * (x_row_total - within_x) / (n * m)
            )
        )
    return pvalues


def run_matmul_ksd_test(x, score, resample_count=999):
    (n, d), squared_bandwidth = x.shape, estimate_median_distance(x) ** 2
    left, right = build_distance_factors(x, 1 / squared_bandwidth, 1.0)
    row_dots, ones = (x * score).sum(1, keepdims=True), np.ones((n, 1))
    inverse = np.reciprocal(left @ right.T)
    stein = (
        np.hstack([-x, -score, row_dots + d - 3, ones])
        / squared_bandwidth
        @ np.hstack([score, x, ones, row_dots]).T
    )
    stein += 3 / squared_bandwidth * inverse
    stein *= inverse
    stein += score @ score.T.copy()
    stein *= np.sqrt(inverse, out=inverse)
    np.fill_diagonal(stein, 0)
    signs = 2.0 * np.random.default_rng().integers(2, size=(n, resample_count + 1), dtype=np.int8) - 1
    signs[:, -1] = 1
    return compute_pvalue(np.einsum("ij,ij->j", signs, stein @ signs))


def run_gather_independence_test(x, y, use_rbf, resample_count=999):
    """Store both matrices, and permute one in cache-sized chunks of rows, with a thread per core."""
    a, b = (
        compute_pooled_kernel(z, estimate_median_distance(z)) if use_rbf else squareform(pdist(z))
        for z in (x, y)
    )
    a -= a.mean(0) + a.mean(1)[:, None] - a.mean()
    rng, chunk_starts = np.random.default_rng(), range(0, len(a), 32)

    def compute_statistic(permutation):
        return sum(
            np.vdot(a[start : start + 32], b.take(permutation[start : start + 32], 0).take(permutation, 1))
            for start in chunk_starts
        )

    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as pool:
        return compute_pvalue(
            np.array(
                list(
                    pool.map(
                        compute_statistic,
                        [*(rng.permutation(len(a)) for _ in range(resample_count)), np.arange(len(a))],
                    )
                )
            )
        )
