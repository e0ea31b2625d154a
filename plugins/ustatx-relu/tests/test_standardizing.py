import numpy as np
import pytest
from ustatx_relu import arccos_kernel

import ustatx as ux


def compute_standardized_gram(z):
    return arccos_kernel((z - z.mean(0)) / z.std(0, ddof=1))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), ([1e-3, 1, 1e5], [5, -1e6, 0])])
def test_columns_are_centred_and_scaled(scale, offset):
    z = np.random.default_rng(0).normal(size=(200, 3)) * np.repeat([1, 1.5], 100)[:, None]
    gram, rescaled = compute_standardized_gram(z), z * scale + offset
    actual = ux.mmd2(rescaled[:100], rescaled[100:], kernel="arccos")
    assert actual.standardized
    assert actual.value == pytest.approx(ux.mmd2(gram[:100], gram[100:], kernel="precomputed").value)
    actual = ux.hsic(rescaled, abs(z) * scale + offset, kernel_x="arccos", kernel_y="arccos")
    expected = ux.hsic(
        gram, compute_standardized_gram(abs(z)), kernel_x="precomputed", kernel_y="precomputed"
    )
    assert actual.value == pytest.approx(expected.value)
