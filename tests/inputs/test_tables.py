"""The column encoder: kinds of column, the bounded transform, category codes and missing cells."""

import pickle
import tracemalloc

import numpy as np
import oracles
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy import stats

import ustatx as ux
from ustatx import kernels, plots
from ustatx._engine.algorithms import matching

GRADES = ["low", "mid", "high"]
CONVERTERS = {
    "pandas": lambda frame: frame,
    "object": lambda frame: frame.astype({name: object for name in frame if name != "grade"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda frame: pl.from_pandas(frame).cast({"grade": pl.Enum(GRADES)}),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=True),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame[frame.columns[::-1]]),
}


def make_mixed_frame(rng, row_count, level_count=3, missing_rate=0.0):
    frame = pd.DataFrame(
        {
            "city": [f"c{code}" for code in rng.integers(level_count, size=row_count)],
            "income": rng.lognormal(10, 2, row_count),
            "grade": pd.Categorical.from_codes(rng.integers(3, size=row_count), GRADES, ordered=True),
            "is_member": rng.random(row_count) < 0.3,
            "wait": pd.to_timedelta(rng.integers(1000, size=row_count), "min"),
            "embedding": list(rng.normal(size=(row_count, 3)) * [1, 10, 100]),
        }
    )
    return frame.mask(rng.random(frame.shape) < missing_rate)


def encode_mixed_frame(frame):
    """Return the dense rows that the manual describes."""
    city = frame["city"].fillna("no city").to_numpy()
    parts = [city[:, None] == np.unique(city)]
    grade = frame["grade"].cat.codes.replace(-1, np.nan)
    for column in frame["income"], grade, frame["is_member"], frame["wait"].dt.total_seconds():
        parts += [np.nan_to_num(oracles.apply_bounded_transform(column.to_numpy(float))), 2 * column.isna()]
    is_present = frame["embedding"].notna().to_numpy()
    vectors = np.stack(frame["embedding"][is_present].to_numpy())
    vectors, embedding = vectors - np.median(vectors, axis=0), np.zeros((len(frame), 3))
    embedding[is_present] = vectors / np.median(np.linalg.norm(vectors, axis=1))
    return np.column_stack([*parts, embedding, 2 * ~is_present]).astype(float)


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize(("level_count", "missing_rate"), [(3, 0), (3, 0.1), (25, 0.1)])
def test_mixed_frame_matches_dense_encoding(converter, level_count, missing_rate, rng):
    frame = make_mixed_frame(rng, 130, level_count, missing_rate)
    result = ux.mmd2(CONVERTERS[converter](frame[:60]), CONVERTERS[converter](frame[60:]))
    assert result.value == pytest.approx(
        oracles.compute_default_mmd2(encode_mixed_frame(frame), 60), rel=1e-9
    )
    kinds = ["categorical", "numeric", "ordered", "boolean", "duration", "vector"]
    assert result.column_kinds == {"x and y": dict(zip(frame, kinds, strict=True))}


def test_large_frame_is_invariant_to_row_and_column_order(rng):
    frame = make_mixed_frame(rng, 1200, 40, 0.05)
    shuffled = frame.sample(frac=1, random_state=rng)[frame.columns[::-1]]
    bandwidth = kernels.RBF().fit(frame).bandwidth
    assert kernels.RBF().fit(shuffled).bandwidth == pytest.approx(bandwidth, rel=1e-12)
    assert bandwidth == pytest.approx(oracles.compute_median_distance(encode_mixed_frame(frame)), rel=0.02)


@pytest.mark.parametrize("name", ["rbf", "laplacian", "linear", "polynomial", "distance"])
@pytest.mark.parametrize("has_numbers", [False, True])
def test_codes_match_one_hot_rows(name, has_numbers, rng):
    frame = pd.DataFrame(rng.integers(20, size=(400, 2))).astype("category")
    frame = frame.assign(size=rng.normal(size=400)) if has_numbers else frame
    dense = pd.get_dummies(frame).to_numpy(float)
    kernel = kernels.Distance() if name == "distance" else name
    result = ux.mmd2(frame[:170], frame[170:], kernel=kernel, standardize=False)
    expected = ux.mmd2(dense[:170], dense[170:], kernel=kernel)
    assert (result.value, result.standard_error) == pytest.approx((expected.value, expected.standard_error))
    assert result.witness(frame[:5]) == pytest.approx(expected.witness(dense[:5]))


@pytest.mark.parametrize("level_counts", [[30], [3, 40, 2], [900] * 5])
@pytest.mark.parametrize("kernel", [kernels.RBF(), kernels.RBF(1e4), kernels.Distance()])
def test_sorted_category_sums_match_pairwise_sums(level_counts, kernel, rng, monkeypatch):
    monkeypatch.setattr(matching.Matching, "estimate_cost", lambda *_: 0)
    monkeypatch.setattr(matching.Matching, "setup_multiple", 0)
    frame = pd.DataFrame(rng.integers(level_counts, size=(1500, len(level_counts)))).astype("category")
    x, y = frame[:600], frame[500:]
    result, expected = (
        ux.mmd_test(x, y, kernel=kernel, algorithm=name, n_resamples=9, rng=0)
        for name in ("auto", "pairwise")
    )
    assert result.estimate.algorithm == "sorted"
    spread = expected.estimate.standard_error
    np.testing.assert_allclose(result.null_distribution, expected.null_distribution, atol=1e-5 * spread)
    for compute in [
        lambda estimate: [estimate.value, estimate.standard_error, estimate.sigma_full],
        lambda estimate: [estimate.confidence_interval().low, estimate.confidence_interval().high],
    ]:
        np.testing.assert_allclose(compute(result.estimate), compute(expected.estimate), rtol=1e-6)
    biased = [
        ux.mmd2(x, y, kernel=kernel, estimator="biased", algorithm=name).value
        for name in ("auto", "pairwise")
    ]
    np.testing.assert_allclose(*biased, rtol=1e-9)


def test_memory_does_not_grow_with_level_count(rng):
    frame = pd.DataFrame(rng.integers(50_000, size=(5000, 2))).astype("category")
    tracemalloc.start()
    ux.mmd2(frame[:2500], frame[2500:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # one-hot rows would take 380 MB


def test_fitted_kernel_encodes_later_batches(rng):
    frame = make_mixed_frame(rng, 80, 25)
    kernel = pickle.loads(pickle.dumps(kernels.RBF().fit(frame)))
    dense = encode_mixed_frame(frame)
    later = frame[:4].assign(city="new", income=np.nan)
    later["grade"] = later["grade"].cat.remove_unused_categories()
    first_number = frame["city"].nunique()
    rows = dense[:4].copy()
    rows[:, :first_number], rows[:, first_number : first_number + 2] = 0, [0, 2]
    expected = oracles.make_rbf(kernel.bandwidth)(np.c_[rows, np.ones(4)], np.c_[dense, np.zeros(80)])
    np.testing.assert_allclose(kernel(later, frame), expected, rtol=1e-10)
    witness = ux.mmd2(frame[:30], frame[30:], kernel=kernel).witness(later)
    np.testing.assert_allclose(witness, expected[:, :30].mean(1) - expected[:, 30:].mean(1), atol=1e-12)


@pytest.mark.parametrize("column", ["city", "embedding"])
def test_fitted_kernel_accepts_a_column_without_values(column, rng):
    frame = make_mixed_frame(rng, 30)
    kernel, constant = kernels.RBF().fit(frame), frame.assign(**{column: [frame[column][0]] * 30})
    np.testing.assert_allclose(kernel(frame.assign(**{column: None})), kernel(constant))


def test_kernel_fitted_without_values_accepts_categories(rng):
    frame = make_mixed_frame(rng, 30)
    kernel, expected = (kernels.RBF().fit(frame.assign(city=city)) for city in (None, "a"))
    np.testing.assert_allclose(kernel(frame), expected(frame))


def test_omit_drops_masked_rows_of_a_dask_array():
    array = pytest.importorskip("dask.array")
    masked = array.ma.masked_equal(array.from_array(np.array([1.0, -999, 2, 6]), 2), -999)
    assert ux.estimate("variance", masked, nan_policy="omit").value == pytest.approx(7)


def test_omit_rejects_draws():
    xarray = pytest.importorskip("xarray")
    values = np.array([[0, 1, np.nan], [2, 3, 5]])
    for draws in {"a": values.ravel()}, xarray.DataArray(values, dims=("chain", "draw")):
        with pytest.raises(TypeError, match="nan_policy='omit' needs an array or data frame"):
            ux.mmd2(draws, draws, nan_policy="omit")


def test_new_level_does_not_change_witness_at_other_points():
    result = ux.mmd2(list("aabc"), list("bbcc"), kernel="polynomial")
    assert result.witness(["a", "z"])[0] == pytest.approx(result.witness(["a"])[0])


def test_fitted_transform_applies_to_arrays_and_to_ksd(rng):
    x, y = rng.lognormal(size=(2, 40, 2))
    result = ux.mmd2(pd.DataFrame(x), pd.DataFrame(y))
    kernel = result.kernel
    assert ux.mmd2(x, y, kernel=kernel).value == pytest.approx(result.value)
    slopes = 1 / (2 * np.multiply(kernel.scales.widths, kernel.scales.values))
    expected = ux.ksd2(x * slopes, -x / slopes, kernel=kernels.RBF(kernel.bandwidth))
    assert ux.ksd2(x, -x, kernel=kernel).value == pytest.approx(expected.value)


def test_result_does_not_depend_on_units(rng):
    x, y = (pd.DataFrame(rows) for rows in rng.lognormal(size=(2, 64, 3)))
    converted = [frame * [-1e-9, 1e12, 1.8] + [0, 0, 32] for frame in (x, y)]
    assert ux.mmd2(*converted).value == pytest.approx(ux.mmd2(x, y).value, rel=1e-9)


@pytest.mark.parametrize("case", ["outlier", "lognormal"])
def test_default_power_survives_outliers_and_heavy_tails(case, rng):
    rejections = 0
    for _ in range(20):
        x, y = rng.normal(size=(2, 200, 3))
        y[:, 0] += 1
        if case == "outlier":
            y[0, 0] = 999
        else:
            x[:, 0], y[:, 0] = np.exp(2 * x[:, 0]), np.exp(2 * y[:, 0])
        rejections += ux.mmd_test(pd.DataFrame(x), pd.DataFrame(y), n_resamples=99, rng=rng).pvalue <= 0.05
    assert rejections >= 18


@pytest.mark.parametrize("column", ["city", "income", "grade", "embedding"])
def test_rise_in_missing_rate_is_found_and_named(column, rng):
    x, y = (make_mixed_frame(rng, 300, missing_rate=0.05) for _ in range(2))
    y[column] = y[column].mask(rng.random(300) < 0.25)
    columns = ux.mmd_test(x, y, by_column=True, n_resamples=199, rng=rng).columns
    assert (columns.names[columns.ranking[0]], columns.adjusted_pvalues.min() <= 0.05) == (column, True)


@pytest.mark.parametrize(
    "options", [{"nan_policy": "raise"}, {"standardize": True}, {"kernel": kernels.RBF(1)}]
)
@pytest.mark.parametrize("cells", [[0, 1, np.nan, 3], ["u", "v", None, "u"]])
def test_missing_cell_raises_without_the_default_transform(options, cells):
    y = pd.DataFrame({"a": cells})
    with pytest.raises(ValueError, match=r"^y must have no missing.*row 2 .*column 'a'"):
        ux.mmd2(y.dropna(), y, **options)


def test_infinite_cell_raises():
    with pytest.raises(ValueError, match=r"row 2 .*column 'b'"):
        ux.mmd2(*[pd.DataFrame({"a": list("uvu"), "b": [np.nan, 1, np.inf]})] * 2)


@pytest.mark.parametrize(
    "convert", [np.array, np.ndarray.tolist, np.ma.masked_invalid, pd.DataFrame, pl.DataFrame]
)
def test_omit_drops_rows_and_their_groups(convert, rng):
    x, y = rng.normal(size=(2, 40, 2))
    x[3, 0] = y[[5, 6], 1] = np.nan
    groups, options = np.arange(40) // 2, {"standardize": False, "n_resamples": 99, "rng": 0}
    result = ux.mmd_test(convert(x), convert(y), groups=(groups, groups), nan_policy="omit", **options)
    kept_groups = np.delete(groups, 3), np.delete(groups, [5, 6])
    expected = ux.mmd_test(np.delete(x, 3, 0), np.delete(y, [5, 6], 0), groups=kept_groups, **options)
    np.testing.assert_allclose(result.null_distribution, expected.null_distribution)
    paired = ux.dcov2(np.delete(x, [3, 5, 6], 0), np.delete(y, [3, 5, 6], 0))
    assert ux.dcov2(convert(x), convert(y), nan_policy="omit").value == pytest.approx(paired.value)


def test_column_without_values_takes_the_kind_of_the_other_sample():
    x, y = pd.DataFrame({"a": list("uvuv")}), pd.DataFrame({"a": [np.nan] * 4})
    assert ux.mmd2(x, y).value == pytest.approx(ux.mmd2(x, y.assign(a="w")).value)


@pytest.mark.parametrize("convert", [list, np.array, pd.Categorical, pd.Index, pl.Series, pa.array])
def test_labels_are_categories(convert):
    assert ux.dcor2(convert(list("aabbab")), [0, 0, 1, 1, 0, 1]).value == pytest.approx(1)


def test_mixed_object_column_does_not_depend_on_row_order():
    for x in [7, "p", "q", "p"], ["p", "p", 7, "q"]:
        frames = pd.DataFrame({"a": x}), pd.DataFrame({"a": ["q", 7, 7, "p"]})
        assert ux.mmd2(*frames, kernel=kernels.RBF(1)).value == pytest.approx(-0.1843684963)


def test_kendall_ranks_ordered_levels(rng):
    codes, y = rng.integers(3, size=30), rng.normal(size=30)
    grades = pd.Series(pd.Categorical.from_codes(codes, GRADES, ordered=True))
    expected = (np.sign(codes[:, None] - codes) * np.sign(y[:, None] - y)).sum() / (30 * 29)
    assert ux.estimate("kendall", grades, y).value == pytest.approx(expected)


def test_dask_frame_matches_pandas(rng):
    dataframe = pytest.importorskip("dask.dataframe")
    frame = make_mixed_frame(rng, 40).drop(columns="embedding")
    expected = ux.mmd2(frame[:20], frame[20:]).value
    assert ux.mmd2(dataframe.from_pandas(frame[:20], 2), frame[20:]).value == pytest.approx(expected)


@pytest.mark.parametrize("convert", [np.asarray, lambda values: pd.DataFrame({"a": values, "b": 1 / 3})])
@pytest.mark.parametrize("rounding", [4, 6, 10, "float32"])
def test_rounded_copy_of_discrete_values_keeps_the_level(convert, rounding, rng):
    rejections = 0
    for _ in range(20):
        u, v = map(convert, np.where(rng.random((2, 300)) < 0.1, np.e, -1 / 3))
        u = u.astype(np.float32).astype(float) if rounding == "float32" else u.round(rounding)
        rejections += ux.mmd_test(u, v, n_resamples=39, rng=rng).pvalue <= 0.05
    assert stats.binom.sf(rejections - 1, 20, 0.05) > 1e-4


def test_witness_plot_labels_levels():
    result, points = ux.mmd2(["$a$", "b", "b"], ["c", "c", "b"]), ["c", "$a$", "c"]
    ax = plots.witness(result, points, ax=Figure().subplots())
    assert [(label.get_text(), label.get_parse_math()) for label in ax.get_xticklabels()] == [
        ("$a$", False),
        ("c", False),
    ]
    assert [bar.get_height() for bar in ax.patches] == pytest.approx(result.witness(["$a$", "c"]))
