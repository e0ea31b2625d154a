"""Documented uses of the results, which type checkers must accept. `make lint` runs mypy on this file."""

from collections.abc import Hashable
from typing import assert_type

import numpy as np

import ustatx as ux

x, y = np.random.default_rng(0).normal(size=(2, 50, 3))

result = assert_type(ux.mmd2(x, y), ux.Estimate)
assert result.kernel.bandwidth > 0
assert ux.mmd2(x, y, kernel=result.kernel).value == result.value
assert_type(result.kernel + ux.kernels.Linear(), ux.kernels.Kernel)
assert_type(result.confidence_interval().low, float)
assert ux.hsic(x, y).kernel_x.bandwidth != ux.hsic(x, y).kernel_y.bandwidth

test = assert_type(ux.mmd_test(x, y, by_column=True, rng=0), ux.TestResult)
names: list[Hashable] = test.columns.significant()
assert test.kernel.bandwidth > 0
assert len(test.null_distribution[:10]) == 10
assert ux.mmd_test(x, y, method="spectral").null_distribution.sf(0.0) > 0
