"""Every result converts to JSON types, and a tabular one to a data frame."""

import dataclasses
import functools
import json
import math

import numpy as np
import pandas as pd
import pytest

import ustatx as ux
from ustatx import bounds, cantor, kernels, limits, models, shape, tails

X, Y = np.random.default_rng(0).normal(size=(2, 40, 3)) + np.array([0, 1.0])[:, None, None]
NAMES = [1, "1", ("a", 2)]
FRAMES = [pd.DataFrame(rows, columns=NAMES) for rows in (X, Y)]
OPTIONS = {"n_resamples": 99, "rng": 0}

RESULTS = {
    ux.Estimate: lambda: ux.hsic(*FRAMES),
    ux.TestResult: lambda: ux.mmd_test(*FRAMES, by_column=True, **OPTIONS),
    ux.ColumnResults: lambda: ux.mmd_test(*FRAMES, by_column=True, **OPTIONS).columns,
    ux.MarginResult: lambda: ux.margin_test(ux.mmd2(X, Y), np.float32(0.5)),
    ux.Comparison: lambda: ux.compare_mmd(X[:20], X[20:], Y),
    ux.ConfidenceInterval: lambda: ux.mmd2(np.zeros(9), np.zeros(9)).confidence_interval(),
    ux.Population: lambda: models.GaussianMeanShift(3, 0.0).population("mmd", kernel=kernels.RBF(1)),
    ux.SampleSize: lambda: ux.mmd2(X, X).population.sample_size(),
    ux.PowerCurve: lambda: ux.power_curve("mmd", X, Y, n=20, bandwidths=[1, 2]),
    bounds.Bound: lambda: ux.mmd2(X, Y).berry_esseen(),
    limits.Spectrum: lambda: ux.mmd2(X, Y).population.spectrum,
    limits.GeneralizedChi2: lambda: ux.mmd2(X, Y).limit(),
    cantor.Truncated: lambda: cantor.Truncated(0.5, math.inf),
    tails.SimultaneousIntervals: lambda: tails.simultaneous_ci(X, **OPTIONS),
    tails.ThresholdedCovariance: lambda: tails.threshold_cov(X, **OPTIONS),
    tails.LassoFit: lambda: tails.fit_lasso(X, X[:, 0] + Y[:, 0], **OPTIONS),
    tails.Penalty: lambda: tails.fit_lasso(X, X[:, 0] + Y[:, 0], **OPTIONS).penalty,
    tails.LassoBound: lambda: tails.LassoBound(
        math.inf, "certified", "error", gamma=0.0, prediction_factor=1.0
    ),
    tails.Bracket: lambda: tails.sparse_opnorm(np.cov(X.T), 2),
    shape.Projection: lambda: shape.isotonic_grid(X),
    shape.Certificate: lambda: shape.isotonic_grid(X).certificate(),
    shape.PointwiseIntervals: lambda: shape.PointwiseIntervals(0.5, 1.0, -math.inf, 2.0, 0.95, "pivot"),
    shape.StatisticalDimension: lambda: shape.statistical_dimension(10),
}


def assert_plain_types(value):
    assert type(value) in (dict, list, str, float, int, bool, type(None))
    for item in value.values() if type(value) is dict else value if type(value) is list else ():
        assert_plain_types(item)


def test_every_public_record_has_a_case():
    members = [
        getattr(module, name) for module in (ux, limits, cantor, tails, shape) for name in module.__all__
    ]
    assert {member for member in members if dataclasses.is_dataclass(member)} <= set(RESULTS)


@pytest.mark.parametrize("result_type", RESULTS, ids=lambda result_type: result_type.__name__)
def test_to_dict_survives_strict_json(result_type):
    result = RESULTS[result_type]()
    assert isinstance(result, result_type)
    exported = result.to_dict()
    assert_plain_types(exported)
    assert exported
    assert json.loads(json.dumps(exported, allow_nan=False)) == exported
    for name, value in exported.items():
        if isinstance(attribute := getattr(result, name, None), float):
            assert value == (attribute if math.isfinite(attribute) else None)


def test_estimate_to_dict_describes_kernels_and_columns():
    function = functools.partial(lambda rows, a, b: a @ b.T, X)
    result = ux.mmd2(*FRAMES, kernel=kernels.RBF(2.0) + kernels.Function(function))
    exported, interval = result.to_dict(), result.confidence_interval()
    assert exported["statistic"]["name"] == "MMD"
    kernel = exported["statistic"]["parameters"]["kernel"]
    assert kernel["name"] == "Sum"
    assert kernel["parameters"]["first"]["parameters"]["bandwidth"] == 2
    assert kernel["parameters"]["second"]["parameters"]["function"] == "partial"
    assert exported["confidence_interval"] == {
        "low": interval.low,
        "high": interval.high,
        "confidence_level": 0.95,
    }
    assert exported["column_kinds"] == {"x and y": dict.fromkeys(["1", "'1'", "('a', 2)"], "numeric")}


def test_to_dict_reports_no_uncertainty_for_too_few_rows():
    exported = ux.mmd2([0, 1], [2, 4]).to_dict()
    assert (exported["standard_error"], exported["confidence_interval"]) == (None, None)


def test_test_result_to_dict_uses_its_blocks():
    result = ux.mmd_test(X, Y, block_length=4, **OPTIONS)
    exported = result.to_dict()
    assert (exported["block_length"], exported["n_resamples"]) == (4, 99)
    assert exported["confidence_interval"] == dataclasses.asdict(result.confidence_interval())


def test_column_names_of_any_type_are_exported():
    names = (pd.Timestamp("2020-01-02"), np.int64(3), math.nan, None, b"a", np.str_("b"))
    values = np.zeros(len(names))
    exported = ux.ColumnResults(names, values, values, values, np.arange(len(names))).to_dict()
    assert_plain_types(exported)
    assert exported["column"] == ["2020-01-02 00:00:00", 3, None, None, "b'a'", "b"]


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    ("result_type", "column", "attribute"),
    [
        (ux.ColumnResults, "adjusted_pvalue", "adjusted_pvalues"),
        (ux.PowerCurve, "power", "power"),
        (limits.Spectrum, "eigenvalues", "eigenvalues"),
        (tails.SimultaneousIntervals, "low", "low"),
        (shape.PointwiseIntervals, "low", "low"),
    ],
)
def test_to_frame_holds_the_attributes(result_type, column, attribute, backend):
    pytest.importorskip(backend)
    result = RESULTS[result_type]()
    frame = result.to_frame(backend)
    assert type(frame).__module__.startswith(backend)
    np.testing.assert_array_equal(frame[column].to_numpy(), np.ravel(getattr(result, attribute)))


def test_pandas_frame_keeps_column_names():
    assert RESULTS[ux.ColumnResults]().to_frame()["column"].tolist() == NAMES


def test_column_kinds_are_reported_for_tables_only():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "u", "v")})
    result = ux.hsic_test(frame, Y, **OPTIONS)
    assert result.column_kinds == {"x": {"a": "numeric", "b": "numeric", "c": "categorical"}}
    assert "  columns           x: 2 numeric, 1 categorical\n" in result.estimate.summary()
    assert ux.mmd2(X, Y).column_kinds == {}
    assert "  columns " not in ux.mmd2(X, Y).summary()
