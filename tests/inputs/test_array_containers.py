"""Masked, edited and listed arrays, and durations."""

import datetime

import dask.array as da
import numpy as np
import pytest
import zarr

import ustatx as ux

MISSING_ROW = "x must have no missing or infinite values, but row 7 has one"


@pytest.fixture
def x(rng):
    return rng.integers(100, size=(40, 2)).astype(np.int16)


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
@pytest.mark.parametrize(
    "mask_values",
    [
        lambda a: np.ma.masked_equal(a, -999),
        lambda a: list(np.ma.masked_equal(a, -999)),
        lambda a: da.ma.masked_equal(da.from_array(a, chunks=(5, 1)), -999),
        lambda a: da.from_array(np.ma.masked_equal(a, -999), chunks=5, meta=np.ndarray),
    ],
)
def test_masked_value_is_missing(mask_values, dtype, x):
    x = x.astype(dtype)
    assert ux.estimate("variance", mask_values(x)).value == pytest.approx(x.var(0, ddof=1).sum())
    x[7, 1] = -999
    with pytest.raises(ValueError, match=MISSING_ROW):
        ux.estimate("variance", mask_values(x))


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed:RuntimeWarning")
@pytest.mark.parametrize(
    "wrap", [lambda variable: variable, lambda variable: da.from_array(variable, chunks=5)]
)
def test_netcdf_fill_value_is_missing(wrap, x, tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "x.nc", "w") as dataset, da.core.config.set(scheduler="synchronous"):
        dimensions = dataset.createDimension("row", 40), dataset.createDimension("column", 2)
        variable = dataset.createVariable("x", "i2", dimensions, fill_value=-999)
        variable[:] = x
        assert ux.estimate("variance", wrap(variable)).value == pytest.approx(x.var(0, ddof=1).sum())
        variable[7, 1] = -999
        with pytest.raises(ValueError, match=MISSING_ROW):
            ux.estimate("variance", wrap(variable))


@pytest.mark.parametrize("storage", ["zarr", "memory map", "numpy"])
def test_edit_under_dask_array_is_detected(storage, rng, tmp_path):
    x, y = rng.normal(size=(2, 60, 2))
    if storage == "zarr":
        store = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(30, 2))
        remote = da.from_zarr(store)
    else:
        store = x.copy() if storage == "numpy" else np.memmap(tmp_path / "x", float, "w+", shape=x.shape)
        store[:] = x
        remote = da.map_blocks(lambda: store[:], chunks=x.shape, meta=x)  # from_array would copy the store
    expected = ux.mmd2(x, y).confidence_interval()
    assert ux.mmd2(remote, y).confidence_interval().high == pytest.approx(expected.high)
    result = ux.mmd2(remote, y)
    store[3] = x[4]
    with pytest.raises(RuntimeError, match="the data in x and y was edited after the estimate was made"):
        result.confidence_interval()


@pytest.mark.parametrize(
    "batches",
    [
        np.split(np.ones((64, 5)), 2),
        np.split(np.ones((64, 32)), 2),
        (np.ones((32, 5)), np.ones((7, 5))),
        [np.ones((500, 3))] * 4,
        [np.ones((32, 28, 28))] * 4,
        [np.ones((8, 3, 5, 5))] * 4,
        [np.ones(32), np.ones(7)],
    ],
)
def test_list_of_batches_is_rejected(batches):
    with pytest.raises(ValueError, match=r"^x .* concatenate them"):
        ux.energy(batches, batches)


@pytest.mark.parametrize("shape", [(10, 6), (10, 28, 28), (10, 3, 8, 6), (10, 8, 6, 3)])
def test_list_of_rows_or_images_equals_array(shape, rng):
    x, y = rng.normal(size=(2, *shape))
    assert ux.energy(list(x), [row.copy() for row in y]).value == ux.energy(x, y).value


@pytest.mark.parametrize(
    "convert",
    [
        lambda minutes: minutes,
        lambda minutes: minutes.astype("m8[ns]"),
        lambda minutes: da.from_array(minutes.astype("m8[ms]")),
        lambda minutes: minutes.astype(datetime.timedelta).tolist(),
    ],
)
def test_durations_are_read_in_seconds(convert, x):
    actual = ux.energy(convert(x.astype("m8[m]")), (61 * x).astype("m8[s]")).value
    assert actual == pytest.approx(ux.energy(60.0 * x, 61.0 * x).value, rel=1e-10)


def test_ambiguous_durations_are_rejected(x):
    with pytest.raises(TypeError, match="y must hold durations, as the sample"):
        ux.energy(x.astype("m8[s]"), x)
    with pytest.raises(TypeError, match="x must hold durations in a fixed unit"):
        ux.estimate("gini", x.astype("m8[M]"))
    durations = x.astype("m8[s]")
    durations[7, 0] = "NaT"
    with pytest.raises(ValueError, match=MISSING_ROW):
        ux.estimate("gini", durations)
