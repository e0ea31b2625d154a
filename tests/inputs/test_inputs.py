"""Input containers, dtypes, memory layouts and data frames."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import oracles
import pandas as pd
import polars as pl
import pytest

import ustatx as ux
from ustatx import kernels
from ustatx._inputs.sources import base as base_sources


def to_read_only(x):
    x = x.astype(float)
    x.flags.writeable = False
    return x


def to_torch(x, dtype, **options):
    torch = pytest.importorskip("torch")
    return torch.tensor(x, dtype=getattr(torch, dtype), **options)


def to_jax(x, dtype=None):
    return pytest.importorskip("jax.numpy").asarray(x, dtype)


def to_unaligned(x):
    return np.frombuffer(b"." + x.astype(float).tobytes(), offset=1).reshape(x.shape)


CONTAINERS = {
    **{dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in ["u1", "i8", "f2", "f4", ">f8", "g", "O"]},
    "list": np.ndarray.tolist,
    "fortran": lambda x: np.asfortranarray(x, float),
    "strided": lambda x: np.repeat(x.astype(float), 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].astype(float)[::-1],
    "images": lambda x: x.reshape(len(x), 2, 3),
    "read-only": to_read_only,
    "unaligned": to_unaligned,
    "unmasked": lambda x: np.ma.array(x, mask=False),
    "torch": lambda x: to_torch(x, "float32", requires_grad=True),
    "torch-bfloat16": lambda x: to_torch(x, "bfloat16"),
    "jax": to_jax,
    "jax-bfloat16": lambda x: to_jax(x, "bfloat16"),
    "pandas": lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "float32", 2: object}),
    "polars": pl.DataFrame,
}
FRAME_TYPES = [pd.DataFrame, pl.DataFrame]


@pytest.fixture(params=["copied", "streamed"])
def each_read_mode(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(base_sources, "_MAX_COPIED_VALUES", 0)
        monkeypatch.setattr(base_sources, "_MAX_CONVERTED_VALUES", 0)


@pytest.mark.parametrize("container", CONTAINERS)
def test_container_type_does_not_change_result(container, rng, each_read_mode):
    x, y = rng.integers(100, size=(2, 40, 6))
    a, b = CONTAINERS[container](x), CONTAINERS[container](y)
    kernel = oracles.make_rbf(oracles.compute_median_distance(np.vstack([x, y])))
    assert ux.mmd2(a, b, standardize=False).value == pytest.approx(
        oracles.compute_mmd2(x, y, kernel), rel=1e-11
    )
    expected = oracles.get_off_diagonal(
        oracles.compute_stein_imq(1.0 * x, 1.0 * y, oracles.compute_median_distance(x))
    ).mean()
    assert ux.ksd2(a, b).value == pytest.approx(expected, rel=1e-11)


def test_memory_map_matches_reference(rng, tmp_path, each_read_mode):
    x, y = rng.normal(size=(2, 300, 9)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert ux.energy(mapped, y).value == pytest.approx(
        oracles.compute_mmd2(x, y, oracles.make_negative_distance()), rel=1e-10
    )


def test_input_is_not_modified(rng, each_read_mode):
    x = rng.normal(size=(50, 6))
    original = x.copy()
    ux.ksd2(x, lambda rows: np.negative(rows, out=rows), standardize=True)
    ux.hsic(x, x, standardize=True)
    np.testing.assert_array_equal(x, original)


def test_later_modification_of_input_is_harmless_or_detected(rng):
    small, large = rng.normal(size=(50, 2)), rng.normal(size=(300, 1000))
    expected = ux.hsic(small, small).standard_error
    small_result, large_result = ux.hsic(small, small), ux.hsic(large, large)
    small[:] = 0
    large[[5, 6]] = large[[6, 5]]
    assert small_result.standard_error == expected
    assert "HSIC" in repr(large_result)
    with pytest.raises(RuntimeError, match="x was edited"):
        _ = large_result.standard_error


def test_estimate_survives_pickling(rng):
    result = ux.hsic(*rng.normal(size=(2, 30, 2)))
    assert pickle.loads(pickle.dumps(result)).standard_error == result.standard_error


def test_host_location_is_a_singleton_after_pickling():
    assert pickle.loads(pickle.dumps(base_sources.HOST)) is base_sources.HOST


def test_array_subclass_is_read_on_the_host(rng):
    class ArraySubclass(np.ndarray):
        pass

    x, y = rng.normal(size=(2, 30, 2))
    result = ux.energy(x[:, 0].view(ArraySubclass), y[:, 0], algorithm="incomplete", max_pairs=10**4, rng=0)
    assert result.value == ux.energy(x[:, 0], y[:, 0], algorithm="incomplete", max_pairs=10**4, rng=0).value


def test_numpy_input_imports_no_optional_library():
    script = (
        "import sys, ustatx; ustatx.mmd2([0, 1, 2], [1, 2, 4]); "
        "assert not {'dask', 'array_api_compat', 'narwhals'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def make_demographic_columns(rng, n, age_shift=0.0, income_scale=1.0):
    return {"age": rng.normal(40 + age_shift, 10, n), "income": income_scale * rng.lognormal(10, 0.5, n)}


@pytest.mark.parametrize("frame_type", FRAME_TYPES)
@pytest.mark.parametrize("income_scale", [1, 1e6])
def test_frame_columns_are_standardized(frame_type, income_scale, rng):
    x, y = (
        make_demographic_columns(rng, 80, income_scale=income_scale),
        make_demographic_columns(rng, 90, 10, income_scale),
    )
    a, b = (np.column_stack(list(sample.values())) for sample in (x, y))
    scales = np.vstack([a, b]).std(0, ddof=1)
    bandwidth = oracles.compute_median_distance(np.vstack([a, b]) / scales)
    result = ux.mmd2(frame_type(x), frame_type(dict(reversed(y.items()))), standardize=True)
    assert result.value == pytest.approx(
        oracles.compute_mmd2(a / scales, b / scales, oracles.make_rbf(bandwidth)), rel=1e-10
    )
    assert result.standardized
    assert "standardized" in repr(result)
    assert ux.mmd2(a, b, standardize=True).value == pytest.approx(result.value)
    assert not ux.mmd2(frame_type(x), frame_type(y), kernel=kernels.RBF(1)).standardized
    assert not ux.ksd2(frame_type(x), frame_type(x)).standardized

    expected = oracles.compute_mmd2(a[:20] / scales, b / scales, oracles.make_rbf(bandwidth))
    reordered = frame_type(dict(reversed(x.items())))[:20]
    assert ux.mmd2(reordered, frame_type(y), kernel=result.kernel).value == pytest.approx(expected, rel=1e-10)
    assert ux.mmd2(a[:20], b, kernel=result.kernel).value == pytest.approx(expected, rel=1e-10)
    with pytest.raises(ValueError, match="has scales for"):
        ux.mmd2(a[:, :1], b[:, :1], kernel=result.kernel)


@pytest.mark.parametrize(
    "make_frame",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).astype({"city": "category"}),
        lambda columns: pd.DataFrame(columns).astype({"city": object}),
        lambda columns: pl.DataFrame(columns).cast({"city": pl.Categorical}),
    ],
)
def test_categories_are_one_hot_encoded_over_pooled_levels(make_frame):
    x, y = {"city": list("aabba"), "size": [1, 2, 3, 4, 9]}, {"size": [2, 2, 5, 1], "city": list("cbcc")}
    size = np.array(x["size"] + y["size"])
    pooled = np.column_stack(
        [size / size.std(ddof=1), np.array(x["city"] + y["city"])[:, None] == list("abc")]
    )
    expected = oracles.compute_mmd2(
        pooled[:5], pooled[5:], oracles.make_rbf(oracles.compute_median_distance(pooled))
    )
    assert ux.mmd2(make_frame(x), make_frame(y), standardize=True).value == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("series_type", [pd.Series, pl.Series])
def test_series_names_may_differ(series_type):
    assert ux.energy(
        series_type([0, 1, 2, 3]).rename("a"), series_type([2, 4, 6, 8, 10]).rename("b")
    ).value == pytest.approx(53 / 15)
    labels = series_type(list("aabbab"))
    assert ux.dcor2(labels, [0, 0, 1, 1, 0, 1]).value == pytest.approx(1)


def test_score_frame_is_aligned_by_column_name(rng):
    x = pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"])
    assert ux.ksd2(x, -x[["b", "a"]]).value == pytest.approx(ux.ksd2(x.to_numpy(), np.negative).value)


@pytest.mark.parametrize(
    "invalid_sample",
    [
        [0, 1, np.nan, 3],
        [0, 1, -np.inf, np.nan],
        np.float32([0, 1, np.inf, 3]),
        [0, 1, None, 3],
        [0, 1, pd.NA, 3],
        np.ma.array([0, 1, 2, 3], mask=[0, 0, 1, 1]),
        pd.Series([0, 1, None, 3], dtype="Int64"),
        pl.Series([0, 1, None, 3]),
    ],
)
@pytest.mark.parametrize("function", [ux.mmd2, ux.hsic])
def test_missing_values_are_rejected(invalid_sample, function, each_read_mode):
    with pytest.raises(ValueError, match=r"^y must have no missing.*row 2"):
        function([1, 2, 3, 4], invalid_sample)


VALID_FRAME = pd.DataFrame({"a": [1.0, 2, 3, 4]})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((4, 2)), np.ones((4, 3)), r"same number of columns, got shapes \(4, 2\) and \(4, 3\)"),
        (np.ones((0, 2)), np.ones((4, 2)), "x must have at least one row"),
        (VALID_FRAME[:0], VALID_FRAME, "x must have at least one row"),
        ([1j, 2], [1, 2], "x must hold real numbers, got dtype complex"),
        ([1, 2], ["u", "v"], "x must be a data frame too"),
        ([[1], [2]], [["1"], ["2"]], "y must hold real numbers.*data frame"),
        ([[1], [2]], np.array([[1], ["2"]], object), "y must hold real numbers, but row 1"),
        ([[1, 2], [3]], [1, 2], "x .* ragged"),
        (3.0, [1, 2], "x must be an array"),
        (None, [1, 2], "x must be an array"),
        (np.array([1, 2], "datetime64[s]"), [1, 2], "convert dates"),
        (np.arange(4) + 2**60, np.arange(4) + 2**60, "subtract their common offset"),
        (VALID_FRAME, VALID_FRAME.rename(columns={"a": "b"}), r"lacks \['a'\] and adds \['b'\]"),
        (VALID_FRAME[["a", "a"]], VALID_FRAME, "x must have unique column names"),
        (VALID_FRAME, VALID_FRAME.astype(str), "column 'a' of y holds numbers as text"),
        (VALID_FRAME, VALID_FRAME.assign(a="u"), "column 'a' must hold one kind of value"),
        (VALID_FRAME.assign(a="u"), np.ones(4), "y must be a data frame too"),
        (pl.DataFrame({"day": [datetime.date(2020, 1, 1)] * 4}),) * 2 + ("column 'day' of x .*dates",),
        (pd.DataFrame({"day": pd.date_range("2020", periods=4)}),) * 2 + ("column 'day' of x .*dates",),
        (pd.DataFrame({"id": [f"u{k}" for k in range(1001)]}),) * 2 + ("column 'id' of x .*probably an ID",),
        (pl.LazyFrame({"a": [1, 2]}), VALID_FRAME, "collect"),
    ],
)
def test_invalid_input_is_rejected(x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ux.mmd2(x, y)


def test_mismatched_shapes_are_rejected():
    with pytest.raises(ValueError, match="y must have one row for each of the 5 rows of x, got 4"):
        ux.hsic(np.arange(5), np.arange(4))
    with pytest.raises(ValueError, match="score must have the 2 columns of x, got 1"):
        ux.ksd2(np.ones((5, 2)), lambda x: x[:, 0])


def test_large_integers_in_mixed_frame_are_rejected():
    frame = pd.DataFrame({"time": 17 * 10**17 + np.arange(9), "size": np.linspace(0, 1, 9)})
    for table in frame, frame.assign(kind="a"):
        with pytest.raises(ValueError, match="too large for float64"):
            ux.mmd2(table, table)


def test_mixture_reads_frame_of_means_by_row():
    score = ux.scores.GaussianMixture(pd.DataFrame([[-3.0, 4], [50, 60]]))
    np.testing.assert_allclose(score([[0, 0]]), [[-3, 4]])


def test_scores_match_columns_by_name(rng):
    x = pd.DataFrame(rng.normal(size=(30, 3)) * [1, 2, 3] + [5, 0, -5], columns=list("abc"))
    mean, covariance, reordered = x.mean(), x.cov(), x[list("cab")]
    expected = -np.linalg.solve(covariance, (x - mean).T).T
    for score in [
        ux.scores.Gaussian(mean, covariance),
        ux.scores.Gaussian(mean, x[list("bca")].cov()),
        ux.scores.GaussianMixture(pd.DataFrame([mean, mean]), [covariance] * 2),
    ]:
        np.testing.assert_allclose(score(reordered), expected[:, [2, 0, 1]])
        assert ux.ksd2(reordered, score).value == pytest.approx(ux.ksd2(x.to_numpy(), expected).value)
        with pytest.raises(ValueError, match="x must have the target's column names"):
            ux.ksd2(reordered.rename(columns={"b": "B"}), score)

    class Tempered(ux.scores.Gaussian):
        def __call__(self, x):
            return super().__call__(x) * [1, 0.5, 0.25]

    tempered = ux.ksd2(x.to_numpy(), expected * [1, 0.5, 0.25])
    assert ux.ksd2(reordered, Tempered(mean, covariance)).value == pytest.approx(tempered.value)
