import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from ustatx_compositions import Aitchison

import ustatx as ux
from ustatx.testing import check_kernel, check_statistic

COUNTS = np.random.default_rng(0).poisson([9, 3, 0.5, 20], (150, 4))


def test_plugin_passes_conformance_checks():
    check_kernel("chi2", COUNTS)
    check_kernel("aitchison", COUNTS + 1)
    check_statistic("spatial_sign")


def test_chi_square_matches_closed_form():
    # The distance between (1/2, 1/2, 0, 0) and (1/4, 0, 3/4, 0) is 1/12 + 1/2 + 3/4 = 4/3.
    result = ux.mmd2([[1, 1, 0, 0]], [[10, 0, 30, 0]], kernel="chi2", estimator="biased")
    assert result.value == pytest.approx(2 - 2 * np.exp(-4 / 3))


def test_aitchison_matches_rbf_on_pairwise_log_ratios():
    log_counts = np.log(COUNTS + 0.5)
    ratios = (log_counts[:, :, None] - log_counts[:, None]).reshape(150, -1) / np.sqrt(2 * 4)
    distances = pdist(ratios)
    expected = np.exp(-cdist(ratios, ratios, "sqeuclidean") / (2 * np.median(distances[distances > 0]) ** 2))
    np.testing.assert_allclose(Aitchison(pseudocount=0.5)(COUNTS), expected, rtol=1e-9)
    with pytest.raises(ValueError, match="pseudocount"):
        ux.mmd2(COUNTS, COUNTS, kernel="aitchison")


def test_spatial_sign_value_level_and_power():
    assert ux.estimate("spatial_sign", [[1e200, 0], [3, 4], [0, 0]]).value == pytest.approx(0.6 / 3)
    samples = np.random.default_rng(0).standard_cauchy((300, 40, 20))
    pvalues = [
        [ux.hypothesis_test("spatial_sign", x + shift, rng=seed).pvalue for shift in (0, 1)]
        for seed, x in enumerate(samples)
    ]
    level, power = np.mean(np.array(pvalues) <= 0.05, axis=0)
    assert 0.02 < level < 0.09 < 0.9 < power
