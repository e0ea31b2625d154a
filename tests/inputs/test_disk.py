"""Arrays on disk are streamed."""

import numpy as np
import pytest
import zarr
from memory_limit import run_with_memory_limit

import ustatx as ux
from ustatx._inputs.sources import base as base_sources

# The limit counts all private memory, so it is set after the libraries load and BLAS allocates its buffers.
MEMORY_LIMITED_SCRIPT = """
import sys, zarr
zarr.config.set({"threading.max_workers": 1})  # the limit would count each new thread's unused stack
x = np.load(sys.argv[1], mmap_mode="r") if sys.argv[1].endswith("npy") else zarr.open_array(sys.argv[1], mode="r")
ux.estimate("gini", x[:64], workers=1)
with limit_memory(x.nbytes // 4):
    try:
        np.array(x[:])
    except MemoryError:
        for algorithm in "auto", "pairwise":
            print(ux.estimate("variance", x, workers=1, precision="single", algorithm=algorithm).value)
"""


@pytest.mark.parametrize("shape", [(700, 6), (700, 2, 3), (700,)])
def test_zarr_array_matches_in_memory_array(shape, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(base_sources, "_MAX_COPIED_VALUES", 0)
    monkeypatch.setattr(base_sources, "_MAX_CONVERTED_VALUES", 0)
    x, y = rng.integers(1000, size=(2, *shape), dtype=np.int16)
    zarr_arrays = [
        zarr.create_array(tmp_path / name, data=z, chunks=(90, *shape[1:]))
        for name, z in zip("xy", (x, y), strict=True)
    ]
    for test in (ux.mmd_test, ux.hsic_test):
        actual, expected = test(*zarr_arrays, n_resamples=19, rng=1), test(x, y, n_resamples=19, rng=1)
        assert (actual.statistic, actual.pvalue) == (expected.statistic, expected.pvalue)


@pytest.mark.memory_limited
@pytest.mark.parametrize("filename", ["x.npy", "x.zarr"])
def test_file_four_times_larger_than_memory_limit(filename, rng, tmp_path):
    n, d = 2048, 60_000
    block, offsets = rng.random((256, d), np.float32), np.arange(8, dtype=np.float32) / 8
    if filename.endswith("npy"):
        x = np.lib.format.open_memmap(tmp_path / filename, "w+", np.float32, (n, d))
    else:
        x = zarr.create_array(tmp_path / filename, shape=(n, d), dtype="f4", chunks=(16, d), compressors=None)
    for start, offset in zip(range(0, n, 256), offsets, strict=True):
        x[start : start + 256] = block + offset
    del x
    variance = (block.var(0, dtype=float).sum() + d * offsets.var(dtype=float)) * n / (n - 1)
    assert [
        *map(float, run_with_memory_limit(MEMORY_LIMITED_SCRIPT, tmp_path / filename).split())
    ] == pytest.approx([variance] * 2, rel=1e-4)
