"""Chains, xarray objects and dictionaries of draws."""

import numpy as np
import pytest
import xarray as xr

import ustatx as ux

DIMENSIONS = ("chain", "draw", "parameter")


@pytest.fixture
def chains(rng):
    return rng.normal(size=(4, 60, 3)) + np.arange(3)


def label_chains(chains):
    return xr.DataArray(chains, dims=DIMENSIONS, coords={"parameter": ["a", "b", "c"]})


def to_dataset(chains):
    return xr.Dataset({"mu": (DIMENSIONS[:2], chains[..., 0]), "theta": label_chains(chains)[..., 1:]})


def to_dictionary(rows):
    return {"mu": rows[..., 0], "theta": rows[..., 1:]}


def reverse_variables(variables):
    return {key: variables[key] for key in reversed(list(variables))}


def test_scalar_chains_have_one_row_for_each_draw(rng):
    x = xr.DataArray(3 * rng.normal(size=(4, 1000)), dims=DIMENSIONS[:2])
    result = ux.ksd_test(x.T, np.negative, n_resamples=99, rng=0)
    assert (result.estimate.sizes, result.pvalue) == ((4000,), 0.01)


@pytest.mark.parametrize(
    "create_arguments",
    [
        lambda x: (label_chains(x).T, np.negative),
        lambda x: (label_chains(x).T, -x.T),
        lambda x: (label_chains(x).chunk(draw=30), -label_chains(x).T[::-1]),
        lambda x: (to_dataset(x), -to_dataset(x)[["theta", "mu"]].transpose().isel(parameter=[1, 0])),
        lambda x: (to_dataset(x), np.negative),
        lambda x: (to_dataset(x), lambda draws: {"theta": -draws["theta"], "mu": -draws["mu"]}),
        lambda x: (to_dictionary(x), reverse_variables(to_dictionary(-x))),
        lambda x: (list(x), np.negative),
    ],
)
def test_ksd_test_matches_plain_chains(create_arguments, chains):
    chains = chains.cumsum(1) / 5 * [1, 0.1, 0.1]  # autocorrelated, so the p-value depends on the chain count
    expected = ux.ksd_test(chains, -chains, block_length=10, n_resamples=99, rng=0)
    actual = ux.ksd_test(*create_arguments(chains), block_length=10, n_resamples=99, rng=0)
    assert actual.dependence.chains == 4
    assert actual.null_distribution == pytest.approx(expected.null_distribution)
    assert actual.statistic == pytest.approx(expected.statistic)


def test_named_draws_are_rows_in_every_function(chains):
    x, rows = label_chains(chains), chains.reshape(-1, 3)
    y = (x + 1).transpose("parameter", "draw", "chain")[::-1]
    assert ux.mmd2(x, y).value == ux.mmd2(rows, rows + 1).value
    assert ux.mmd2(x.stack(sample=DIMENSIONS[:2]), rows + 1).value == ux.mmd2(rows, rows + 1).value
    assert ux.ksd2(x, -x).value == ux.ksd2(rows, -rows).value
    assert ux.dcor2(x, x[..., 0].T).value == ux.dcor2(rows, rows[:, 0]).value
    assert ux.mmd2(x, x + 1).witness(y) == pytest.approx(ux.mmd2(rows, rows + 1).witness(rows + 1))
    assert np.array_equal(ux.scores.Gaussian()(x), -rows)


def test_variables_are_matched_by_name(chains):
    rows, shift = chains.reshape(-1, 3), np.array([0, 0, 1])
    expected = ux.energy(rows, rows + shift).value
    assert ux.energy(to_dataset(chains), reverse_variables(to_dataset(chains + shift))).value == expected
    x, y = to_dictionary(rows), reverse_variables(to_dictionary(rows + shift))
    assert ux.energy(x, y).value == expected
    assert ux.energy_test(x, y, by_column=True, n_resamples=99, rng=0).columns.significant() == ["theta[1]"]


def test_torch_score_gets_dictionary_of_tensors(chains):
    torch = pytest.importorskip("torch")
    rows = chains.reshape(-1, 3)
    score = torch.func.grad(lambda draws: -draws["mu"].square().sum() - draws["theta"].sum())
    expected = ux.ksd2(rows, rows * [-2, 0, 0] - [0, 1, 1]).value
    assert ux.ksd2(to_dictionary(torch.tensor(rows)), score).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("create_samples", "message"),
    [
        (lambda x: (x, x), r"could be 4 chains, or 4 rows to flatten; reshape it to \(-1, 3\)"),
        (lambda x: (x.tolist(), x.tolist()), "could be 4 chains"),
        (lambda x: (to_dictionary(x), to_dictionary(x)), "could be 4 chains of 60 draws"),
        (lambda x: (to_dataset(x), to_dataset(x).rename(mu="nu")), r"lacks \['mu'\] and adds \['nu'\]"),
        (
            lambda x: (label_chains(x)[..., :2], label_chains(x)[..., 1:]),
            "'parameter' of y must have the labels",
        ),
        (lambda x: (to_dataset(x).assign(constant=1), x), "must all have the dimensions 'chain' and 'draw'"),
        (lambda x: ({"a": x[0, :9], "b": x[0]}, x), "must have the same number of draws"),
        (lambda x: ({}, x), "at least one variable"),
    ],
)
def test_ambiguous_draws_are_rejected(create_samples, message, chains):
    with pytest.raises(ValueError, match=message):
        ux.mmd_test(*create_samples(chains))


@pytest.mark.parametrize("shapes", [[(10, 28, 28)] * 2, [(4, 64, 48)] * 2, [(40, 60, 3), (4, 60, 3)]])
def test_small_batches_of_images_are_flattened(shapes, rng):
    x, y = (rng.normal(size=shape) for shape in shapes)
    assert ux.mmd2(x, y).value == ux.mmd2(x.reshape(len(x), -1), y.reshape(len(y), -1)).value
