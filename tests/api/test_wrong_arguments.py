"""Each parameter of each public function rejects invalid values, and accepts valid ones."""

import functools
import inspect

import numpy as np
import pytest
from error_checks import check_argument_validation
from matplotlib.figure import Figure

import ustatx as ux
from ustatx import bounds, cantor, kernels, limits, models, plots, scores, tails, testing
from ustatx.tails import rates

X, Y = np.random.default_rng(0).normal(size=(2, 8, 2))
ESTIMATE, TEST_RESULT = ux.mmd2(X, Y), ux.mmd_test(X, Y, n_resamples=9, by_column=True, rng=0)
POPULATION = ux.Population(1, 1, 2, m_cond=2, m_full=3, spectrum=limits.Spectrum.of([1.0]), summand_range=9)
DISTRIBUTION, EXPANSION = limits.GeneralizedChi2([1, 2]), cantor.RBFExpansion(1, 2, 2)
MODEL, EVALUATE_KERNEL = models.GaussianMeanShift(2, 1.0), kernels.RBF().__call__

# A valid value for each parameter whose default is missing or slow.
VALID_ARGUMENTS = {
    **dict.fromkeys(["x", "X", "reference", "scores"], X),
    **dict.fromkeys(["y", "score", "a", "b", "other"], Y),
    **dict.fromkeys(["D", "gram"], np.eye(2)),
    **dict.fromkeys(["n", "p", "d", "k", "s", "degree", "order", "n_draws", "r", "sigma_full"], 2),
    **dict.fromkeys(["sizes", "dimensions", "indices", "weights", "means", "eigenvalues"], (2, 3)),
    "resid": Y[:, 0],
    "n_resamples": 19,
    "population": POPULATION,
    "population_at": lambda d: POPULATION,
    "source": ESTIMATE,
    "result": TEST_RESULT,
    "statistic": "mmd",
    "family": "bounded",
    "curve": ux.PowerCurve(*np.ones((4, 1)), (), 1.0),
}


def get_public_functions(module):
    return [function for name in module.__all__ if inspect.isfunction(function := getattr(module, name))]


def get_public_methods(instance):
    members = vars(type(instance)).items()
    return [
        getattr(instance, name) for name, member in members if inspect.isfunction(member) and name[0] != "_"
    ]


ARGUMENT_OVERRIDES = {
    ux.estimate: {"samples": (X, Y)},
    ux.hypothesis_test: {"samples": (X, Y)},
    ux.margin_test: {"estimate": ESTIMATE},
    ux.power_curve: {"source": (X, Y), "bandwidths": [1]},
    ESTIMATE.witness: {"points": (X,)},
    MODEL.population: {"kernel": "linear"},
    MODEL.simulate: {"kernel": "linear"},
    tails.fit_lasso: {"y": Y[:, 0]},
    tails.gbo_norm: {"x": X[:, 0]},
    tails.tail_order: {"x": X[:, 0], "k": 4},
    tails.deviation: {"alpha": 1, "K": 9},
    rates.lasso: {"noise_alpha": 1},
    testing.check_kernel: {"kernel": "linear"},
    testing.check_statistic: {"samples": (X, Y)},
    plots.limit_laws: {"kinds": ["gaussian"], "draws": [0, 0.1], "source": POPULATION},
    plots.witness: {"points": (X,)},
}
# For an invalid point or probability, the methods of a distribution return NaN, as those of SciPy do.
EXCLUDED_FUNCTIONS = (
    *get_public_methods(DISTRIBUTION)[:8],
    DISTRIBUTION.interval,
    ux.register_kernel,
    ux.register_statistic,
    ux.show_config,
    DISTRIBUTION.expect,
    DISTRIBUTION.entropy,
)
FUNCTIONS = [
    *(
        function
        for module in (ux, bounds, cantor, limits, kernels, tails, rates, testing)
        for function in get_public_functions(module)
    ),
    *(
        member
        for name, member in vars(plots).items()
        if inspect.isfunction(member) and member.__module__ == plots.__name__ and name[0] != "_"
    ),
    *(
        method
        for instance in (
            ESTIMATE,
            TEST_RESULT,
            TEST_RESULT.columns,
            POPULATION,
            DISTRIBUTION,
            EXPANSION,
            MODEL,
        )
        for method in get_public_methods(instance)
    ),
    *(
        kernels.RBF,
        kernels.IMQ,
        kernels.Matern,
        kernels.RationalQuadratic,
        kernels.Polynomial,
        kernels.Distance,
    ),
    *(
        ux.Population,
        limits.GeneralizedChi2,
        limits.Spectrum.of,
        cantor.RBFExpansion,
        models.GaussianMeanShift,
    ),
    *(scores.Gaussian, scores.GaussianMixture, EVALUATE_KERNEL),
]

# The labels of error_checks.TRIAL_VALUES that are valid, besides None where that is the default.
# Parameters that take arrays convert a bool to a number, as NumPy does.
POSITIVE, NONNEGATIVE, REAL, VECTOR = "2.5", "0 2.5", "-1 0 2.5", "[1,2]"
POSITIVE_ARRAY, REAL_ARRAY = "True 2.5 [1,2]", "True -1 0 2.5 [1,2]"
PARAMETERS_BY_VALID_LABELS = {
    POSITIVE: "K alpha bandwidth beta c envelope_norm epsilon gamma high kappa kernel_max kernel_roughness lam low "
    "m_cond m_full median_factor noise_K noise_alpha norm other_K other_alpha r scale second_moment sigma_full "
    "sparse_K summand_range truncated_mean variance_sum",
    NONNEGATIVE: "L coef0 mu s2 sigma sparse_s2 sparse_var std t tau var var_prod",
    REAL: "loc margin mean skewness threshold",
    VECTOR: "dimensions indices means",
    POSITIVE_ARRAY: "covariance covariances df multiplicities",
    REAL_ARRAY: "centre projections",
    "True": "by_column center estimated joint progress standardize studentize",
    "None": "block_length",
    "0": "max_subsets order residual sigma_cond",
    "-1 1e400": "workers",  # every core, and the maximum of 64
}
VALID_LABELS = {
    name: labels for labels, names in PARAMETERS_BY_VALID_LABELS.items() for name in names.split()
}
# Entries that replace those of VALID_LABELS for one function. Outside ustatx.tails, alpha is a probability.
VALID_LABEL_OVERRIDES = {
    ux.power_curve: {"alpha": "", "bandwidths": "None 2.5 [1,2]"},
    POPULATION.power: {"alpha": ""},
    POPULATION.power_interval: {"alpha": ""},
    POPULATION.sample_size: {"alpha": ""},
    TEST_RESULT.columns.significant: {"alpha": "0"},
    plots.columns: {"alpha": "0"},
    plots.power_by_size: {"alpha": "", "sizes": "[]"},
    plots.power_by_dimension: {"alpha": "", "dimensions": "[] [1,2]"},
    plots.rho_by_dimension: {"dimensions": "[] [1,2]", "n": "None"},
    plots.limit_laws: {"draws": f"None [] {REAL_ARRAY}", "kinds": "[]"},
    kernels.Matern: {"nu": "2.5 inf"},
    EVALUATE_KERNEL: {"x": VECTOR},
    scores.Gaussian: {"mean": REAL_ARRAY},
    scores.GaussianMixture: {"weights": VECTOR},
    limits.GeneralizedChi2: {"weights": f"[] {REAL_ARRAY}", "noncentrality": f"0 {POSITIVE_ARRAY}"},
    limits.Spectrum.of: {"eigenvalues": "[] [1,2]"},
    DISTRIBUTION.rvs: {"size": "0 [] [1,2]"},
    models.GaussianMeanShift: {"shift": f"{REAL} {VECTOR}"},
    MODEL.population: {"kernel": "None"},
    MODEL.simulate: {"kernel": "None"},
    cantor.RBFExpansion: {"degree": "0"},
    cantor.unpair: {"k": "0 [1,2] 1e400"},
    tails.psi_norm: {"x": VECTOR},
    tails.gbo_norm: {"x": VECTOR},
    tails.threshold_cov: {"X": VECTOR},
    tails.simultaneous_ci: {"scores": VECTOR, "estimate": VECTOR},
    # The rates divide by the variance.
    **{
        rate: dict.fromkeys(["var", "var_prod", "sparse_var"], POSITIVE)
        for rate in get_public_functions(rates)
    },
    testing.check_kernel: {"x": "None"},
}


@pytest.mark.parametrize(
    "function",
    [function for function in FUNCTIONS if function not in EXCLUDED_FUNCTIONS],
    ids=lambda function: function.__qualname__,
)
def test_invalid_arguments_are_rejected(function):
    bound_arguments = inspect.signature(function).bind_partial()
    arguments = bound_arguments.arguments
    for name, parameter in bound_arguments.signature.parameters.items():
        if parameter.default is parameter.empty or name in ("n_resamples", "x", "n"):
            arguments[name] = VALID_ARGUMENTS.get(name, 1) if parameter.kind != parameter.VAR_KEYWORD else {}
    arguments.update(ARGUMENT_OVERRIDES.get(function, {}))
    bound_arguments.apply_defaults()
    bound_arguments.arguments.pop("scales", None)
    valid_labels = VALID_LABELS | VALID_LABEL_OVERRIDES.get(function, {})
    if "ax" in bound_arguments.arguments:
        bound_arguments.arguments.pop("ax")
        function = functools.partial(function, ax=Figure().subplots())
    check_argument_validation(function, bound_arguments, valid_labels)


@pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [
        (rates.covariance, (9, 2, 1, 1, -1), "var_prod"),
        (rates.covariance, (9, 0, 1, 1, 1), "p"),
        (rates.rip, (9, 2, 1, 1, 1, -1), "sparse_var"),
        (rates.restricted_eigenvalue, (9, 2, 1, 1, 1, -1), "sparse_var"),
        (tails.lasso_radius, (9, 0, 1, 1, 1, 1), "p"),
        (tails.lasso_radius, (9, 2, 1, 1, -1, 1), "noise_alpha"),
        (tails.lasso_radius, (9, 2, 1, 1, 1, -1), "noise_K"),
    ],
)
def test_error_names_the_invalid_parameter(function, arguments, name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        function(*arguments)
