"""A request over a limit of docs/limits.md is rejected before memory is allocated for it."""

import pytest
from memory_limit import run_with_memory_limit

SETUP = """
import functools, pandas as pd
from ustatx import cantor, kernels, limits, models, tails, testing

def make_zeros(*shape):
    return np.broadcast_to(0.0, shape)

x, distribution, model = np.arange(40.0), limits.GeneralizedChi2([1]), models.GaussianMeanShift(1000, 1.0)
ux.mmd_test(x, x).estimate.limit()  # makes BLAS allocate its buffers
"""
EXPECTED_MESSAGES = {
    "ux.mmd2(make_zeros(2 * 10**9, 1), x)": "at most 2,000,000,000 rows",
    "ux.hsic(make_zeros(40, 10**7 + 1), x)": "10,000,000 columns",
    "ux.estimate('gini', make_zeros(15_000_000, 1), algorithm='pairwise')": "at most 1e+14 pairs",
    "ux.estimate('gini', pd.Series(np.arange(3003) % 1001).map('c{}'.format))": "1001 different values",
    "ux.mmd_test(x, x, n_resamples=10**7 + 1)": "at most 10,000,000,",
    "ux.mmd_test(make_zeros(9, 999), make_zeros(9, 999), by_column=True, n_resamples=200_001)": "at most 200,000,",
    "ux.mmd2(x, x).resample(10**8 + 1)": "at most 100,000,000,",
    "ux.mmd2(x, x).population.power(10**12 + 1)": "at most 1,000,000,000,000,",
    "kernels.RBF()(make_zeros(45_000, 1))": "at most 2,000,000,000 entries",
    "kernels.Polynomial(1001)": "at most 1,000,",
    "kernels.IMQ(beta=1e6)": "(0, 1e+06)",
    "kernels.RationalQuadratic(alpha=1e6)": "(0, 1e+06)",
    "kernels.Matern(nu=31)": "30]",
    "sum([kernels.RBF()] * 201)": "at most 200,",
    "functools.reduce(lambda k, _: k * k, range(50), kernels.RBF())": "at most 200,",
    "kernels.bandwidth_grid(n_bandwidths=1001)": "at most 1,000,",
    "distribution.rvs((10**5, 10**5))": "at most 2,000,000,000 entries",
    "distribution.moment(101)": "at most 100,",
    "limits.GeneralizedChi2([1], df=2e30)": "1e+30]",
    "models.GaussianMeanShift(10**8 + 1, 1.0)": "at most 100,000,000,",
    "model.sample(250_001)": "at most 250,000,",
    "model.simulate('mmd', 10**6, 1, kernel='linear')": "at most 250,000,",
    "model.simulate('mmd', 2, 10**7 + 1, kernel='linear')": "at most 10,000,000,",
    "model.population('mmd', kernel=kernels.RBF(1e-31))": "[1e-30, 1e+30]",
    "cantor.RBFExpansion(1, 1001, 1)": "at most 1,000,",
    "cantor.RBFExpansion(1, 1, 2001)": "at most 2,000,",
    "cantor.RBFExpansion(1, 10, 20)": "the limit is 1,000,000",
    "cantor.RBFExpansion(1, 2, 1000).features(make_zeros(4000, 2))": "at most 2,000,000,000 entries",
    "cantor.RBFExpansion(1, 2, 1000).ksd_features(*make_zeros(2, 2000, 2))": "at most 2,000,000,000 entries",
    "cantor.RBFExpansion(1, 2, 109).moments('mmd', *make_zeros(2, 9, 2))": "at most 6,000,",
    "cantor.unpair(1, 100_001)": "at most 100,000,",
    "cantor.unpair(np.arange(20_001), 100_000)": "at most 2,000,000,000 entries",
    "tails.psi_norm(make_zeros(10**5, 10**5), 1)": "at most 2,000,000,000 entries",
    "tails.threshold_cov(make_zeros(3, 45_000))": "at most 2,000,000,000 entries",
    "tails.lasso_bound(make_zeros(3, 45_000), 1.0, 1)": "at most 2,000,000,000 entries",
    "tails.simultaneous_ci(x, n_resamples=10**7 + 1)": "at most 10,000,000,",
    "tails.sparse_opnorm(np.eye(3), 1, max_subsets=2_000_001)": "at most 2,000,000,",
    "tails.cov_radius(10**18 + 1, 2, 1, 1)": "at most 1,000,000,000,000,000,000,",
    "testing.check_kernel('rbf', make_zeros(5001, 1))": "at most 5,000,",
    "testing.check_statistic('gini', make_zeros(5001, 1))": "at most 5,000,",
}
EVALUATE_REQUESTS = """
import sys
for request in sys.argv[1:]:
    try:
        # The pairwise request allocates its row sums before the check.
        with limit_memory(400 << 20 if "pairwise" in request else 32 << 20):
            eval(request)
        print("accepted")
    except ValueError as error:
        print(error)
"""


@pytest.mark.memory_limited
def test_request_over_limit_is_rejected_before_allocation():
    messages = dict(
        zip(
            EXPECTED_MESSAGES,
            run_with_memory_limit(SETUP + EVALUATE_REQUESTS, *EXPECTED_MESSAGES).splitlines(),
            strict=True,
        )
    )
    assert {
        request: message for request, message in messages.items() if EXPECTED_MESSAGES[request] not in message
    } == {}
