import numpy as np
import pytest
from scipy.spatial.distance import cdist
from ustatx_tanimoto import Tanimoto

import ustatx as ux
from ustatx.testing import check_kernel


@pytest.mark.parametrize("bit_count", [1, 64, 167, 2048, 4100])
def test_kernel_matches_scipy_jaccard(bit_count):
    rng = np.random.default_rng(bit_count)
    x = rng.random((150, bit_count)) < np.linspace(0, 1, 150)[:, None]  # bit densities from 0 to 1
    np.testing.assert_allclose(Tanimoto()(x, x[:70]), 1 - cdist(x, x[:70], "jaccard"), atol=1e-15)
    check_kernel("tanimoto", x)


@pytest.mark.parametrize("estimator", ["unbiased", "paired"])
def test_registered_kernel_matches_precomputed_matrix(estimator):
    z = (np.random.default_rng(0).random((1600, 256)) < np.repeat([0.1, 0.13], 800)[:, None]).astype(np.uint8)
    gram = 1 - cdist(z, z, "jaccard")
    actual = ux.mmd2(z[:800], z[800:], kernel="tanimoto", estimator=estimator)
    expected = ux.mmd2(gram[:800], gram[800:], kernel="precomputed", estimator=estimator)
    assert (actual.value, actual.standard_error) == pytest.approx((expected.value, expected.standard_error))
    assert ux.mmd_test(z[:800], z[800:], kernel="tanimoto").pvalue == 0.001


def test_non_binary_values_are_rejected():
    with pytest.raises(ValueError, match="zeros and ones"):
        ux.mmd2([[0, 2], [1, 0]], [[1, 1], [0, 1]], kernel="tanimoto")
