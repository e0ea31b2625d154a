"""The same workloads in other libraries. Each `prepare_` function returns a callable, or None without its library."""

import os

import numpy as np
from harness import import_peer

os.environ.setdefault("CXXFLAGS", "-march=native -ffast-math")  # the compiler flags of KeOps


def _build_keops_squared_distances(x):
    keops = import_peer("pykeops.numpy", "pykeops")
    return keops and ((keops.LazyTensor(x[:, None]) - keops.LazyTensor(x[None])) ** 2).sum(-1)


def build_keops_rbf(x, y, bandwidth):
    keops = import_peer("pykeops.numpy", "pykeops")
    return (
        keops
        and (
            -((keops.LazyTensor(x[:, None]) - keops.LazyTensor(y[None])) ** 2).sum(-1) * (0.5 / bandwidth**2)
        ).exp()
    )


def prepare_keops_mmd2(x, y, bandwidth):
    def run():
        xx, yy, xy = (
            build_keops_rbf(a, b, bandwidth).sum(1).sum() / len(a) / len(b)
            for a, b in [(x, x), (y, y), (x, y)]
        )
        return xx + yy - 2 * xy

    return import_peer("pykeops.numpy", "pykeops") and run


def prepare_keops_ksd2(x, score, bandwidth):
    keops = import_peer("pykeops.numpy", "pykeops")

    def run():
        (xi, xj), (si, sj) = ((keops.LazyTensor(a[:, None]), keops.LazyTensor(a[None])) for a in (x, score))
        inverse = 1 / (1 + ((xi - xj) ** 2).sum(-1) / bandwidth**2)
        inner = ((si - sj) * (xi - xj)).sum(-1) + (x.shape[1] - 3) + 3 * inverse
        return (inverse.sqrt() * ((si * sj).sum(-1) + inverse * inner / bandwidth**2)).sum(1).mean() / len(x)

    return keops and run


def prepare_keops_dependence(x, y, bandwidth=None):
    def run():
        a, b = (
            build_keops_rbf(z, z, bandwidth) if bandwidth else _build_keops_squared_distances(z).sqrt()
            for z in (x, y)
        )
        row_sums_a, row_sums_b, products = a.concat(b).concat(a * b).sum(1).T
        n = len(x)
        return (
            products.sum() - 2 * row_sums_a @ row_sums_b / n + row_sums_a.sum() * row_sums_b.sum() / n**2
        ) / n**2

    return import_peer("pykeops.numpy", "pykeops") and run


def prepare_sklearn_mmd2(x, y, bandwidth):
    pairwise = import_peer("sklearn.metrics.pairwise", "scikit-learn")

    def run():
        xx, yy, xy = (
            pairwise.rbf_kernel(a, b, 0.5 / bandwidth**2).mean() for a, b in [(x, x), (y, y), (x, y)]
        )
        return xx + yy - 2 * xy

    return pairwise and run


def prepare_hyppo_statistic(name, x, y):
    hyppo = import_peer("hyppo.independence", "hyppo")
    return hyppo and (lambda: getattr(hyppo, name)().statistic(x, y))


def prepare_dcor_dcov2(x, y):
    dcor = import_peer("dcor", "dcor")
    return dcor and (lambda: dcor.u_distance_covariance_sqr(np.squeeze(x), np.squeeze(y)))


def prepare_keops_mmd_test(x, y, bandwidth, labels):
    z = np.vstack([x, y])
    return import_peer("pykeops.numpy", "pykeops") and (
        lambda: (labels * (build_keops_rbf(z, z, bandwidth) @ labels)).sum(0)
    )


def prepare_hyppo_test(name, x, y, **options):
    module = import_peer("hyppo.ksample" if name in ("MMD", "Energy") else "hyppo.independence", "hyppo")
    return module and (lambda: getattr(module, name)().test(x, y, **options).pvalue)


def prepare_dcor_test(name, x, y, resample_count):
    dcor = import_peer("dcor", "dcor")
    test = dcor and (
        dcor.homogeneity.energy_test if name == "energy" else dcor.independence.distance_covariance_test
    )
    return dcor and (lambda: test(x, y, num_resamples=resample_count).pvalue)


def prepare_frouros_mmd_test(x, y, resample_count):
    # Install with --no-deps, because its version pins would downgrade NumPy and SciPy for every other benchmark.
    has_dependencies = import_peer("requests", "requests") and import_peer("matplotlib", "matplotlib")
    drift = has_dependencies and import_peer("frouros.detectors.data_drift", "--no-deps", "frouros")

    def run():
        test = import_peer("frouros.callbacks").PermutationTestDistanceBased(
            num_permutations=resample_count, num_jobs=-1
        )
        detector = drift.MMD(callbacks=[test])
        detector.fit(X=x)
        return detector.compare(X=y)

    return drift and run
