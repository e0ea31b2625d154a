import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from ustatx_ranking import rank_batches, rank_columns


def compute_reference_mmd2(x, y, bandwidth):
    within_x, within_y, between = (
        np.exp(-0.5 * (distances / bandwidth) ** 2).mean() for distances in (pdist(x), pdist(y), cdist(x, y))
    )
    return within_x + within_y - 2 * between


def test_column_scores_match_reference():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1100, 6)), rng.normal(size=(90, 6)) + np.array([0, 0, 1, 0, 3, 0])
    expected = [compute_reference_mmd2(x[:, [k]], y[:, [k]], np.r_[x[:, k], y[:, k]].std()) for k in range(6)]
    scales = np.array([1, 1e160, 1e-160, 3, 1, 1])
    ranking = rank_columns(x * scales, y * scales)
    assert ranking.names[:2] == [4, 2]
    np.testing.assert_allclose(ranking.scores, sorted(expected, reverse=True), atol=1e-12)


def test_batch_scores_match_reference():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 7))
    batches = [rng.normal(shift, size=(row_count, 7)) for shift, row_count in [(0, 30), (2, 5), (1, 60)]]
    ranking = rank_batches(x, batches)
    assert ranking.names == [1, 2, 0]
    expected = [compute_reference_mmd2(x / x.std(0), batches[k] / x.std(0), 7**0.5) for k in (1, 2, 0)]
    np.testing.assert_allclose(ranking.scores, expected)


@pytest.mark.parametrize(
    ("y", "kernel", "message"),
    [
        ([1, np.nan], "rbf", "missing"),
        ([1], "rbf", "two rows"),
        (np.eye(2), "rbf", "columns"),
        ([1, 2], "unknown", "built-in"),
    ],
)
def test_invalid_input_is_rejected(y, kernel, message):
    with pytest.raises(ValueError, match=message):
        rank_columns([0, 1, 2], y, kernel=kernel)
