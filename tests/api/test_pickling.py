"""A pickled result keeps its numbers and none of its input rows."""

import copy
import functools
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import ustatx as ux
from ustatx import kernels, shape, tails

MISSING_ROWS = "needs the input rows, which a pickled result does not keep; call it before pickling"
LEVELS = ["marker-level-a", "marker-level-b"]


def compute_gaussian_tile(a, b):
    return np.exp(-np.square(a[:, None] - b).sum(-1) / 4)


def compute_weighted_tile(rows, a, b):
    return compute_gaussian_tile(a, b) * len(rows.shape)


def create_frame(rows):
    return pd.DataFrame({"u": rows[:, 0], 7: rows[:, 1], "text": np.where(rows[:, 2] > 0, *LEVELS)})


def create_groups(rows):
    return np.arange(len(rows)) // 5


def draw_samples(row_count=60):
    return np.random.default_rng(0).normal(size=(2, row_count, 3)) + np.array([0, 0.5])[:, None, None]


def reload(result):
    return pickle.loads(pickle.dumps(result))


OPTIONS = {"n_resamples": 19, "rng": 0}
ESTIMATES = {
    "mmd": lambda x, y: ux.mmd2(x, y[10:]),
    "biased": lambda x, y: ux.energy(x, y, estimator="biased"),
    "paired": lambda x, y: ux.mmd2(x, y, estimator="paired"),
    "ksd": lambda x, y: ux.ksd2(y, lambda rows: -rows),
    "dcor": ux.dcor2,
    "sorted": lambda x, y: ux.estimate("kendall", x[:, 0], y[:, 0]),
    "cantor": lambda x, y: ux.mmd2(x[:, 0], y[:, 0], algorithm="cantor"),
    "incomplete": lambda x, y: ux.mmd2(x, y, algorithm="incomplete", max_pairs=len(x) ** 2 // 2, rng=0),
    "frames": lambda x, y: ux.hsic(create_frame(x), create_frame(y)),
    "precomputed": lambda x, y: ux.mmd2(*np.split(np.r_[x, y] @ np.r_[x, y].T, 2), kernel="precomputed"),
    "closure": lambda x, y: ux.mmd2(x, y, kernel=lambda a, b: compute_weighted_tile(x, a, b)),
    "summand": lambda x, y: ux.estimate(lambda a, b: compute_weighted_tile(x, a, b), x),
}
TESTS = {
    "columns": lambda x, y: ux.mmd_test(create_frame(x), create_frame(y), by_column=True, **OPTIONS),
    "kernels": lambda x, y: ux.mmd_test(x, y, kernel=[kernels.RBF(1), kernels.RBF(2)], **OPTIONS),
    "groups": lambda x, y: ux.mmd_test(x, y, groups=(create_groups(x), create_groups(y)), **OPTIONS),
    "blocks": lambda x, y: ux.hsic_test(x, y, block_length=5, **OPTIONS),
    "moments": lambda x, y: ux.ksd_test(x, -x, method="moments"),
}
OTHER_RESULTS = {
    "margin": lambda x, y: ux.margin_test(ux.mmd2(x, y), 0.01, block_length=5),
    "comparison": lambda x, y: ux.compare_mmd(x[::2], x[1::2], y),
    "population": lambda x, y: ux.mmd2(x, y).population,
    "partial": lambda x, y: ux.mmd2(
        x, y, kernel=kernels.RBF() + kernels.Function(functools.partial(compute_weighted_tile, x))
    ),
}
RESULTS = ESTIMATES | TESTS | OTHER_RESULTS


def contains_any_value(payload, values):
    """Search for the values as array entries, which are little-endian, and as Python floats, which are big-endian."""
    return any(value.tobytes() in payload or value.tobytes()[::-1] in payload for value in values.ravel())


@pytest.mark.parametrize("name", RESULTS)
def test_pickle_holds_no_rows_and_does_not_grow(name):
    sizes = []
    for row_count in (210, 420):  # the spectrum of fewer rows has an eigenvalue for each
        samples = draw_samples(row_count)
        result = RESULTS[name](*samples)
        payload = cloudpickle.dumps(result)
        assert not contains_any_value(payload, samples)
        assert b"marker-level" not in payload
        assert pickle.loads(payload).to_dict() == reload(reload(result)).to_dict() == result.to_dict()
        sizes.append(len(payload))
    assert sizes[1] < sizes[0] + 200


def test_marker_search_finds_rows():
    samples = draw_samples()
    assert contains_any_value(pickle.dumps(samples[1, 5:6]), samples)
    assert contains_any_value(pickle.dumps(samples[1, 5].tolist()), samples)


@pytest.mark.parametrize("name", ESTIMATES)
def test_pickled_estimate_keeps_its_numbers(name):
    samples = draw_samples(150)
    loaded, expected = reload(ESTIMATES[name](*samples)), ESTIMATES[name](*samples)
    for attribute in "value", "standard_error", "sizes", "rho", "sigma_cond", "regime", "column_kinds":
        assert getattr(loaded, attribute) == getattr(expected, attribute)
    for level in 0.5, 0.999:
        assert loaded.confidence_interval(level) == expected.confidence_interval(level)
        assert reload(expected).summary(level) == expected.summary(level)
    assert loaded.berry_esseen().terms == expected.berry_esseen().terms
    assert loaded.population.standard_deviation(1000) == expected.population.standard_deviation(1000)
    assert ux.margin_test(loaded, 0.01).pvalue == ux.margin_test(expected, 0.01).pvalue


@pytest.mark.parametrize("name", TESTS)
def test_pickled_test_result_keeps_its_numbers(name):
    loaded, expected = reload(reload(TESTS[name](*draw_samples()))), TESTS[name](*draw_samples())
    assert repr(loaded) == repr(expected)
    assert (loaded.pvalue, loaded.kernel) == (expected.pvalue, expected.kernel)
    assert loaded.confidence_interval(0.8) == expected.confidence_interval(0.8)
    assert loaded.estimate.summary() == expected.estimate.summary()
    assert loaded.estimate in loaded.estimates


@pytest.mark.parametrize("name", ["mmd", "dcor", "incomplete"])
def test_pickled_population_keeps_its_power_and_limits(name):
    loaded, expected = (ESTIMATES[name](*draw_samples(150)).population for _ in range(2))
    loaded = reload(loaded)
    assert loaded.power_interval(40) == expected.power_interval(40)
    assert loaded.limit(40).to_dict() == expected.limit(40).to_dict()
    assert (loaded.m_cond(), loaded.m_full()) == (expected.m_cond(), expected.m_full())


@pytest.mark.parametrize(
    "method",
    [
        lambda result: result.witness(np.zeros((1, 3))),
        lambda result: result.contributions(),
        lambda result: result.resample(),
        lambda result: result.limit(),
        lambda result: result.confidence_interval(block_length=5),
        lambda result: result.population.power(100),
        lambda result: result.population.m_full(),
        lambda result: tails.simultaneous_ci([result, result]),
    ],
)
def test_method_that_needs_rows_raises_only_after_pickling(method):
    result = ux.mmd2(*draw_samples())
    with pytest.raises(RuntimeError, match=MISSING_ROWS):
        method(reload(result))
    for duplicate in copy.copy(result), copy.deepcopy(result), result:
        assert method(duplicate) is not None


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copied_test_result_keeps_its_rows(duplicate):
    x, y = draw_samples()
    result = TESTS["groups"](x, y)
    copied = duplicate(result)
    np.testing.assert_array_equal(copied.estimate.witness(x), result.estimate.witness(x))
    assert copied.confidence_interval() == result.confidence_interval()


def test_importable_kernel_function_is_restored_and_a_lambda_is_not():
    x, y = draw_samples()
    result = ux.mmd2(x, y, kernel=compute_gaussian_tile)
    assert reload(result).kernel == result.kernel
    with pytest.raises(RuntimeError, match=r"keeps only the name of the function .*<lambda>"):
        ux.mmd2(x, y, kernel=reload(ESTIMATES["closure"](x, y)).kernel)


@pytest.mark.parametrize("estimate", [ux.mmd2, ux.hsic])
def test_estimate_of_edited_data_keeps_what_was_computed(estimate):
    x, y = np.random.default_rng(0).normal(size=(2, 300, 2000))
    result, finished = estimate(x, y), estimate(x, y)
    interval = finished.confidence_interval()
    x[0] += 1
    loaded = reload(result)
    assert loaded.value == result.value
    assert loaded.to_dict() == result.to_dict()
    assert loaded.to_dict()["confidence_interval"] is None
    with pytest.raises(RuntimeError, match=f"{MISSING_ROWS}.* was edited"):
        loaded.confidence_interval()
    assert reload(finished).confidence_interval() == interval


def test_estimate_pickles_after_its_dask_client_closed():
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    options = {
        "n_workers": 1,
        "processes": False,
        "protocol": "tcp://",
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.Client(**options):
        result = ux.mmd2(*(da.from_array(rows, chunks=(30, 3)).persist() for rows in draw_samples()))
        standard_error = result.standard_error
    loaded = reload(result)
    assert (loaded.value, loaded.standard_error) == (result.value, standard_error)
    assert loaded.to_dict() == result.to_dict()


def test_results_with_too_few_rows_or_groups_keep_their_errors():
    result = ux.mmd2([0, 1, 2], [1, 5, 6])
    assert reload(result).summary() == result.summary()
    with pytest.raises(ValueError, match="at least 4 rows"):
        reload(result).confidence_interval()
    groups = np.arange(60) // 20
    loaded = reload(ux.mmd_test(*draw_samples(), groups=(groups, groups), **OPTIONS))
    with pytest.raises(RuntimeError, match="at least 4 blocks or groups"):
        loaded.confidence_interval()


def test_pickled_projection_keeps_its_certificate_without_the_response():
    y = np.sort(np.random.default_rng(0).normal(size=16))[::-1].reshape(4, 4)
    result = shape.isotonic_grid(y)
    assert not contains_any_value(pickle.dumps(result), y)
    assert reload(result).certificate() == result.certificate()
