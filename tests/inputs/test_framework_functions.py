"""Scores, kernels and summands that are written in PyTorch or JAX, and options that are 0-d arrays."""

import numpy as np
import pytest

import ustatx as ux
from ustatx import kernels

torch = pytest.importorskip("torch")


@pytest.fixture
def x(rng):
    return torch.tensor(rng.normal(size=(60, 3)), dtype=torch.float32)


def create_linear_module(dtype):
    """Return the score of N(1, 1 / 2) in each column."""
    module = torch.nn.Linear(3, 3, dtype=dtype)
    module.load_state_dict({"weight": -2 * torch.eye(3), "bias": torch.full((3,), 2.0)})
    return module


def compute_log_density(rows):
    return -(rows - 1).square().sum()


def compute_autograd_score(rows):
    return torch.autograd.grad(compute_log_density(rows), rows, create_graph=True)[0]


def compute_backward_score(rows):
    compute_log_density(rows.requires_grad_()).backward()
    return rows.grad


def compute_numpy_score(rows):
    rows -= 1
    return -2 * rows.astype(np.float64)


def compute_in_place_score(rows):
    rows -= 1
    return rows.mul(-2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "score",
    [
        create_linear_module(torch.float32),
        create_linear_module(torch.float64),
        torch.func.vmap(torch.func.grad(compute_log_density)),
        compute_autograd_score,
        compute_backward_score,
        compute_in_place_score,
        compute_numpy_score,
        ux.scores.Gaussian(torch.ones(3, requires_grad=True), 0.5),
    ],
)
def test_score_function_matches_score_values(score, dtype, x):
    rows = x.double().numpy()
    assert ux.ksd2(x.to(dtype), score).value == pytest.approx(ux.ksd2(rows, 2 - 2 * rows).value, rel=1e-6)


def test_torch_score_on_chains_matches_score_values(x):
    chains = x.reshape(3, 20, 3)
    expected = ux.ksd_test(chains.numpy(), -chains.numpy(), rng=0)
    for samples in (chains, list(chains)):
        actual = ux.ksd_test(samples, torch.neg, rng=0)
        assert (actual.statistic, actual.pvalue) == (expected.statistic, expected.pvalue)


def test_function_of_both_libraries_gets_numpy_semantics(x):
    rows = x.double().numpy()
    assert ux.ksd2(x, lambda t: -t / t.std(0)).value == ux.ksd2(rows, -rows / rows.std(0)).value


def test_torch_kernel_and_summand_match_formulas(x):
    module, y = create_linear_module(torch.float32), x[:40] + 1

    def compute_deep_kernel(a, b):
        return torch.exp(-torch.cdist(module(a), module(b)).square() / 8)

    actual = ux.mmd_test(x, y, kernel=compute_deep_kernel, rng=0)
    expected = ux.mmd_test(x.numpy(), y.numpy(), kernel=kernels.RBF(1.0), rng=0)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-5)
    assert actual.estimate.witness(x[:3]) == pytest.approx(expected.estimate.witness(x[:3]), rel=1e-4)
    assert ux.estimate(torch.cdist, x).value == pytest.approx(torch.pdist(x.double()).mean().item())
    columns = ux.mmd_test(x, y, kernel=lambda a, b: -torch.cdist(a, b), by_column=True, rng=0).columns
    assert columns.statistics[0] == pytest.approx(ux.energy(x[:, 0], y[:, 0]).value, rel=1e-6)


def test_jax_functions_match_formulas(x):
    jax = pytest.importorskip("jax")
    rows = jax.numpy.asarray(x.numpy())
    expected = ux.ksd2(x, -x).value
    for score in [jax.vmap(jax.grad(lambda row: -row @ row / 2)), lambda t: t.at[:].multiply(-1)]:
        assert ux.ksd2(rows, score).value == pytest.approx(expected, rel=1e-5)
    actual = ux.mmd2(rows, rows + 1, kernel=lambda a, b: a.at[:].multiply(2) @ b.T).value
    assert actual == pytest.approx(2 * ux.mmd2(x, x + 1, kernel="linear").value, rel=1e-5)


class FailingModule(torch.nn.Module):
    def forward(self, rows):
        raise KeyError("missing weight")


@pytest.mark.parametrize(
    ("function", "error_type", "message"),
    [
        (lambda t: t + np.ones(5), ValueError, "^operands could not be broadcast"),
        (
            lambda t: t.astype(float).missing,
            AttributeError,
            "^'numpy.ndarray' object has no attribute 'missing'",
        ),
        (lambda t: torch.exp(t) + torch.ones(5), RuntimeError, "^The size of tensor a"),
        (lambda t: t.sum(dim=4), IndexError, "^Dimension out of range"),
        (torch.nn.Linear(5, 5), RuntimeError, "shapes cannot be multiplied"),
        (torch.nn.Sequential(torch.nn.Linear(3, 3), FailingModule()), KeyError, "missing weight"),
        (torch.func.vmap(torch.func.grad(lambda row: 1 // 0)), ZeroDivisionError, "by zero"),
    ],
)
def test_error_in_function_reaches_caller(function, error_type, message, x):
    with pytest.raises(error_type, match=message) as raised:
        ux.ksd2(x, function)
    assert raised.value.__context__ is None
    with pytest.raises(error_type, match=message):
        ux.mmd2(x, x, kernel=lambda a, b: function(a))


@pytest.mark.parametrize("wrap", [np.array, lambda value: torch.tensor(value, requires_grad=True)])
@pytest.mark.parametrize(
    "create_kernel",
    [
        kernels.RBF,
        lambda value: kernels.RBF(median_factor=value),
        lambda value: kernels.IMQ(1, value),
        lambda value: kernels.RationalQuadratic(1, value),
        lambda value: kernels.Matern(1, value),
        lambda value: kernels.Polynomial(2, value, value),
        lambda value: kernels.RBF(1) * value + value,
        kernels.Distance,
    ],
)
def test_zero_dimensional_parameter_equals_float(create_kernel, wrap, x):
    kernel, expected = create_kernel(wrap(0.75)), create_kernel(0.75)
    assert repr(kernel) == repr(expected)
    actual = ux.mmd2(x, x + 1, kernel=kernel).confidence_interval(wrap(0.75))
    assert actual == ux.mmd2(x, x + 1, kernel=expected).confidence_interval(0.75)


@pytest.mark.parametrize("value", [torch.tensor(True), torch.ones(2), np.ma.masked, np.array("1")])
def test_array_that_is_not_one_number_is_rejected_as_parameter(value):
    with pytest.raises(TypeError, match="bandwidth must be a real number"):
        kernels.RBF(value)


def test_list_of_tensor_rows_equals_tensor(x):
    for rows in (x.bfloat16(), x.clone().requires_grad_()):
        assert ux.energy(list(rows), rows + 1).value == ux.energy(rows, rows + 1).value


@pytest.mark.parametrize("column_count", [3, 32])
def test_list_of_tensor_batches_is_rejected(column_count):
    x = torch.ones(128, column_count)
    with pytest.raises(ValueError, match=r"^x .* list of 4 arrays.* concatenate .* stack"):
        ux.mmd2(list(x.split(32)), list(x.split(32)))


@pytest.mark.parametrize("library", ["torch", "rows", "jax"])
@pytest.mark.parametrize("varying_count", [0, 2])
def test_constant_bfloat16_column_shows_no_drift(library, varying_count, x):
    y = torch.cat([torch.full((60, 1), 0.1), x[:, :varying_count].bfloat16().float()], 1)
    rounded = list(y.bfloat16()) if library == "rows" else y.bfloat16()
    if library == "jax":
        rounded = pytest.importorskip("jax.numpy").asarray(y.numpy(), "bfloat16")
    assert ux.mmd_test(rounded, y, standardize=True, n_resamples=99, rng=0).pvalue > 0.9
