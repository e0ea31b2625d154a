"""Test whether a sampler matches its target. KSD needs only the gradient of the log density.

The target is the posterior of a logistic regression on the Wisconsin breast-cancer data, as scikit-learn ships
it. Langevin steps with the Metropolis correction are unbiased. Without it they are biased, although the chain
mixes well and has the correct mean.
"""

import numpy as np
from scipy.special import expit, log_expit
from sklearn.datasets import load_breast_cancer

import ustatx as ux

features, is_benign = load_breast_cancer(return_X_y=True)
features = features[:, [1, 4, 8]]  # texture, smoothness and symmetry
design_matrix = np.column_stack([np.ones(len(is_benign)), (features - features.mean(0)) / features.std(0)])
signed_design = design_matrix * (2 * is_benign[:, None] - 1)


def compute_log_density(weights):
    return log_expit(weights @ signed_design.T).sum(1) - (weights**2).sum(1) / 2


def compute_score(weights):
    return expit(-weights @ signed_design.T) @ signed_design - weights


def run_langevin(use_metropolis, rng, step_size=0.14, chain_count=4, draw_count=1000, warmup_count=200):
    weights, states = np.zeros((chain_count, design_matrix.shape[1])), []
    for iteration in range(warmup_count + draw_count):
        noise = rng.normal(size=weights.shape)
        proposal = weights + step_size**2 / 2 * compute_score(weights) + step_size * noise
        reverse_noise = (weights - proposal - step_size**2 / 2 * compute_score(proposal)) / step_size
        log_ratio = (
            compute_log_density(proposal)
            - compute_log_density(weights)
            + ((noise**2).sum(1) - (reverse_noise**2).sum(1)) / 2
        )
        is_accepted = (np.log(rng.random(chain_count)) < log_ratio) | (
            not use_metropolis or iteration < warmup_count // 2
        )
        weights = np.where(is_accepted[:, None], proposal, weights)
        states.append(weights)
    return np.stack(states[warmup_count:], axis=1)  # (chains, draws, d)


for name, use_metropolis in [("With the correction", True), ("Without it", False)]:
    result = ux.ksd_test(run_langevin(use_metropolis, np.random.default_rng(0)), compute_score, rng=0)
    print(f"{name}: KSD^2 = {result.statistic:.3f}, p = {result.pvalue}, block length {result.block_length}")
