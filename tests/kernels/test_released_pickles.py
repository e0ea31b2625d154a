"""Kernels pickled by ustatx 0.1.0 (format version 1) load and give the same values.

fixtures/kernels_v1.pkl maps each key of CASES to the kernel's pickle, with its `evaluate_matrix` and `estimate_mmd2`
values under that release. Never regenerate it: a new format gets a new file.
"""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import oracles
import pandas as pd
import pytest
from sklearn.gaussian_process.kernels import Matern, RationalQuadratic
from sklearn.metrics import pairwise

import ustatx as ux
from ustatx import kernels

POOLED = np.sin(np.arange(1.0, 37) ** 2).reshape(12, 3) * [1, 2, 0.5] + [0, 1, -3]
X, Y = POOLED[:7], POOLED[7:]
NAMES = ("height", "weight", "age")
FRAMES = pd.DataFrame(X, columns=NAMES), pd.DataFrame(Y, columns=NAMES)
GRAM = POOLED @ POOLED.T
MEAN, STD = POOLED.mean(0), POOLED.std(0, ddof=1)
MEDIAN, SCALED_MEDIAN = oracles.compute_median_distance(POOLED), oracles.compute_median_distance(POOLED / STD)
MANHATTAN_MEDIAN = oracles.compute_median_distance(POOLED, "cityblock")


def standardize_oracle(oracle, centre=0):
    return lambda a, b: oracle((a - centre) / STD, (b - centre) / STD)


def build_laplacian_oracle(bandwidth):
    return lambda a, b: pairwise.laplacian_kernel(a, b, 1 / bandwidth)


# name: (kernel, oracle). Each of these is pickled both before and after `fit(X, Y)`.
DEFAULT_KERNELS = {
    "rbf": (kernels.RBF(), oracles.make_rbf(MEDIAN)),
    "imq": (kernels.IMQ(), oracles.make_imq(MEDIAN)),
    "laplacian": (kernels.Laplacian(), build_laplacian_oracle(MANHATTAN_MEDIAN)),
    "matern": (kernels.Matern(), Matern(MEDIAN, nu=1.5)),
    "rational_quadratic": (kernels.RationalQuadratic(), RationalQuadratic(MEDIAN, 1)),
    "linear": (kernels.Linear(), np.inner),
    "polynomial": (kernels.Polynomial(), pairwise.polynomial_kernel),
    "distance": (kernels.Distance(), oracles.make_negative_distance()),
    "function": (kernels.Function(np.inner), np.inner),
    "sum": (kernels.RBF() + kernels.Linear(), lambda a, b: oracles.make_rbf(MEDIAN)(a, b) + a @ b.T),
    "product": (
        kernels.RBF() * kernels.IMQ(2.0),
        lambda a, b: oracles.make_rbf(MEDIAN)(a, b) * oracles.make_imq(2)(a, b),
    ),
    "scaled": (2.5 * kernels.RBF() + 1, lambda a, b: 2.5 * oracles.make_rbf(MEDIAN)(a, b) + 1),
    "grid_member": (kernels.bandwidth_grid(n_bandwidths=3, low=0.5, high=2)[0], oracles.make_rbf(MEDIAN / 2)),
}
PARAMETRIZED_KERNELS = {
    "rbf": (kernels.RBF(1.7), oracles.make_rbf(1.7)),
    "imq": (kernels.IMQ(2, beta=0.3), oracles.make_imq(2, 0.3)),
    "laplacian": (kernels.Laplacian(3.0), build_laplacian_oracle(3)),
    **{f"matern_{nu}": (kernels.Matern(2.0, nu), Matern(2.0, nu=nu)) for nu in (0.5, 2.2, 2.5, np.inf)},
    "rational_quadratic": (kernels.RationalQuadratic(2.0, 1.3), RationalQuadratic(2.0, 1.3)),
    "polynomial": (kernels.Polynomial(2, 0.3, 0.5), lambda a, b: (0.3 * a @ b.T + 0.5) ** 2),
    "distance": (kernels.Distance(0.7), oracles.make_negative_distance(0.7)),
    "nested": (
        (kernels.RBF(1.7) + 1) * (2 * kernels.IMQ(2.0) + kernels.Function(np.inner)),
        lambda a, b: (oracles.make_rbf(1.7)(a, b) + 1) * (2 * oracles.make_imq(2)(a, b) + a @ b.T),
    ),
    "grid_member": (kernels.bandwidth_grid(kernels.IMQ(2.0), n_bandwidths=2, high=3)[1], oracles.make_imq(6)),
    "centred": (
        kernels.Linear(scales=kernels.ColumnScales(tuple(STD.tolist()), None, tuple(MEAN.tolist()))),
        standardize_oracle(np.inner, MEAN),
    ),
}
# Each of these is pickled after `fit(*FRAMES, standardize=True)`.
FRAME_KERNELS = {
    "rbf": (kernels.RBF(), standardize_oracle(oracles.make_rbf(SCALED_MEDIAN))),
    "distance": (kernels.Distance(), standardize_oracle(oracles.make_negative_distance())),
    "sum": (
        kernels.RBF() + 2 * kernels.IMQ(),
        standardize_oracle(
            lambda a, b: oracles.make_rbf(SCALED_MEDIAN)(a, b) + 2 * oracles.make_imq(SCALED_MEDIAN)(a, b)
        ),
    ),
}
NAMED_SCALES = kernels.ColumnScales(tuple(STD.tolist()), NAMES, tuple(MEAN.tolist()))

# name: (kernel, oracle, samples)
CASES = {
    **{f"unfitted_{name}": (*case, (X, Y)) for name, case in DEFAULT_KERNELS.items()},
    **{
        f"fitted_{name}": (kernel.fit(X, Y), oracle, (X, Y))
        for name, (kernel, oracle) in DEFAULT_KERNELS.items()
    },
    **{f"parametrized_{name}": (*case, (X, Y)) for name, case in PARAMETRIZED_KERNELS.items()},
    **{
        f"frame_{name}": (kernel.fit(*FRAMES, standardize=True), oracle, FRAMES)
        for name, (kernel, oracle) in FRAME_KERNELS.items()
    },
    "frame_centred": (
        kernels.Polynomial(scales=NAMED_SCALES),
        standardize_oracle(pairwise.polynomial_kernel, MEAN),
        FRAMES,
    ),
    "result_kernel": (
        ux.mmd2(*FRAMES, standardize=True).kernel,
        standardize_oracle(oracles.make_rbf(SCALED_MEDIAN)),
        FRAMES,
    ),
    "precomputed": (kernels.Precomputed(), np.inner, (GRAM[:7], GRAM[7:])),
}


def estimate_mmd2(kernel, samples):
    return ux.mmd2(*samples, kernel=kernel).value


def evaluate_matrix(kernel, samples):
    return (kernel if kernel.is_fitted else kernel.fit(*samples))(*samples)


def flatten_fields(value):
    """Return the types and the leaf values of nested dataclasses and tuples."""
    if dataclasses.is_dataclass(value):
        children = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple):
        children = value
    else:
        return [value]
    return [type(value), *(leaf for child in children for leaf in flatten_fields(child))]


@pytest.fixture(scope="module")
def released_records():
    return pickle.loads((Path(__file__).parent / "fixtures" / "kernels_v1.pkl").read_bytes())


def test_fixture_contains_every_case(released_records):
    assert released_records.keys() == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_released_pickle_equals_new_kernel(name, released_records):
    loaded = pickle.loads(released_records[name]["pickle"])
    # Fitted bandwidths and scales can differ between CPUs in the last bits.
    assert flatten_fields(loaded) == [
        pytest.approx(leaf, rel=1e-13, abs=0) if isinstance(leaf, float) else leaf
        for leaf in flatten_fields(CASES[name][0])
    ]
    reconstructed = dataclasses.replace(loaded)
    assert (loaded, hash(loaded), repr(loaded)) == (reconstructed, hash(reconstructed), repr(reconstructed))


@pytest.mark.parametrize("name", ["fitted_rbf", "fitted_sum", "fitted_scaled", "parametrized_nested"])
def test_released_pickle_composes_with_new_kernel(name, released_records):
    kernel = pickle.loads(released_records[name]["pickle"]) + kernels.Linear()
    np.testing.assert_allclose(kernel(X, Y), CASES[name][1](X, Y) + X @ Y.T, rtol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_released_pickle_gives_released_and_oracle_values(name, released_records):
    record, (_, oracle, samples) = released_records[name], CASES[name]
    kernel = pickle.loads(record["pickle"])
    for expected in [record["mmd2"], oracles.compute_mmd2(X, Y, oracle)]:
        assert estimate_mmd2(kernel, samples) == pytest.approx(expected, rel=1e-11, abs=1e-13)
    if name != "precomputed":
        for expected in [record["matrix"], oracle(X, Y)]:
            np.testing.assert_allclose(evaluate_matrix(kernel, samples), expected, rtol=1e-12, atol=1e-13)
