"""Property tests of distributions, bounds, models and tails on edge-case parameters.

Valid input must give a result. Each test states the inputs for which an error is required or allowed.
"""

import inspect
import itertools
import math

import numpy as np
import pytest
from error_checks import (
    OUT_OF_RANGE,
    TOO_FEW_ROWS,
    call_allowing_error,
    call_expecting_error,
    call_requiring_success,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from strategies import (
    COUNTS,
    MAGNITUDES,
    PROBABILITIES,
    ROW_COUNTS,
    SIGNED_MAGNITUDES,
    is_extreme,
    matrix_specs,
    optional_keywords,
)

import ustatx as ux
from ustatx import bounds, cantor, kernels, limits, models, tails
from ustatx.limits._population import LIMIT_KINDS
from ustatx.tails import rates

DEGREES_OF_FREEDOM = st.sampled_from([1, 2, 0.5, 7.5, 1e3, 1e-3, 1e9]) | MAGNITUDES
TAIL_ORDERS = st.sampled_from([2, 1, 0.5, 0.05, 0.11, 7, 1e3]) | MAGNITUDES
FEWER_EXAMPLES = settings(max_examples=settings().max_examples // 3)


@given(
    SIGNED_MAGNITUDES.filter(bool),
    st.sampled_from([0.5, 1, 2, 7.5, 1e3]),
    st.sampled_from([0, 0.3, 40]),
    PROBABILITIES,
)
def test_generalized_chi2_with_one_weight_matches_scipy(weight, df, noncentrality, level):
    distribution = limits.GeneralizedChi2([weight], df, noncentrality)
    reference = stats.ncx2(df, noncentrality)
    point = reference.isf(max(level, 1e-12))
    if 1e-305 < abs(weight) * float(point) < 1e305:
        tail_probability = (distribution.sf if weight > 0 else distribution.cdf)(weight * point)
        assert tail_probability == pytest.approx(reference.sf(point), rel=1e-7)
    assert (distribution.mean() / weight, distribution.std() / abs(weight)) == pytest.approx(
        (reference.mean(), reference.std())
    )


@given(
    st.lists(st.tuples(SIGNED_MAGNITUDES, DEGREES_OF_FREEDOM, st.just(0) | MAGNITUDES), max_size=3),
    optional_keywords(sigma=MAGNITUDES, loc=SIGNED_MAGNITUDES),
    SIGNED_MAGNITUDES,
    PROBABILITIES,
)
def test_generalized_chi2_is_a_valid_distribution(terms, keywords, point, level):
    weights, df, noncentrality = np.reshape(terms, (-1, 3)).T
    required = {"^df": ((df < 1e-30) | (df > 1e30)).any(), "^noncentrality": (noncentrality > 1e30).any()}
    distribution = call_expecting_error(
        required, {}, limits.GeneralizedChi2, weights, df, noncentrality, **keywords
    )
    if distribution is None:
        return
    has_extreme_scale = is_extreme(*weights, *keywords.values())
    # The characteristic function decays too slowly to invert when a term has almost no degrees of freedom.
    allowed = {"did not converge": (df < 0.01).any(), OUT_OF_RANGE: has_extreme_scale}
    interval = call_allowing_error(allowed, distribution.interval, level) or ()
    points = np.sort([point, distribution.mean(), distribution.loc, -np.inf, np.inf, *interval])
    methods = distribution.cdf, distribution.sf, distribution.pdf
    if values := call_allowing_error(allowed, lambda: [method(points) for method in methods]):
        cdf, sf, pdf = values
        assert cdf + sf == pytest.approx(1)
        assert (np.diff(cdf) > -1e-6).all()
        assert (pdf >= 0).all()
    can_overflow = abs(distribution.mean()) + 100 * distribution.std() > 1e308
    if (draws := call_allowing_error({OUT_OF_RANGE: can_overflow}, distribution.rvs, 3, rng=0)) is not None:
        assert distribution.support()[0] <= draws.min() <= draws.max() <= distribution.support()[1]
    call_requiring_success(
        lambda: (repr(distribution), distribution.stats("mvsk" if distribution.std() else "mv"))
    )
    call_allowing_error(allowed, lambda: (distribution.ppf(level), distribution.isf(level)))
    call_allowing_error({OUT_OF_RANGE: has_extreme_scale}, distribution.moment, 3)


@given(SIGNED_MAGNITUDES, MAGNITUDES, SIGNED_MAGNITUDES)
def test_pearson3_has_requested_std(mean, std, skewness):
    required, allowed = {"^skewness": abs(skewness) >= 1e15}, {"must be finite|float64": std > 1e290}
    if distribution := call_expecting_error(required, allowed, limits.pearson3, mean, std, skewness):
        assert distribution.std() == pytest.approx(std, rel=1e-9, abs=1e-305)


def get_size_errors(n):
    return {r"^n\b": not 2 <= n <= 10**12}


def check_population(population, n, level, threshold, is_extreme_input):
    size_errors, epsilon = get_size_errors(n), abs(threshold)
    allowed = {OUT_OF_RANGE: is_extreme_input}
    for kind in LIMIT_KINDS:
        gamma_errors = {
            "positive mean and variance": kind == "gamma" and (population.mean <= 0 or is_extreme_input),
            # Its degrees of freedom are 2 mean^2 / variance, which must lie in [1e-30, 1e30].
            "^df": kind == "gamma" and not 1e-14 < abs(population.mean) / (population.sigma_full or 1) < 1e2,
        }
        if distribution := call_expecting_error(
            size_errors, allowed | gamma_errors, population.limit, n, kind
        ):
            call_requiring_success(distribution.mean)
            call_requiring_success(distribution.std)
    for keywords in ({"alpha": level}, {"threshold": threshold}):
        power = call_expecting_error(size_errors, {}, population.power, n, **keywords)
        assert power is None or 0 <= power <= 1
    required = size_errors | {"^epsilon": epsilon == 0}
    for function in (bounds.chebyshev, bounds.concentration, bounds.anti_concentration_rate):
        call_expecting_error(required, {}, function, population, n, epsilon)
    required["bounded summand"] = population.summand_range is None
    call_expecting_error(required, {}, bounds.hoeffding, population, n, epsilon)
    for function in (
        bounds.berry_esseen,
        bounds.general_rate,
        bounds.degenerate_rate,
        bounds.concentration_rate,
    ):
        call_expecting_error(size_errors, {}, function, population, n)
    call_expecting_error(
        size_errors | {"^K": epsilon == 0},
        {OUT_OF_RANGE: is_extreme_input or is_extreme(epsilon)},
        tails.deviation,
        population,
        n,
        alpha=1,
        K=epsilon,
        confidence_level=level,
    )
    call_expecting_error(size_errors, {}, population.regime, n)
    call_requiring_success(bounds.moment_ratios, population)
    call_requiring_success(lambda: (repr(population), population.m_cond(), population.m_full()))


@given(
    SIGNED_MAGNITUDES,
    MAGNITUDES,
    st.sampled_from([0, 0.3, 0.5**0.5, 1e-9, 1e-200]),
    st.just(1) | MAGNITUDES,
    st.just(10) | COUNTS,
    PROBABILITIES,
    SIGNED_MAGNITUDES,
)
def test_population_methods_and_bounds_are_valid(
    mean, sigma, linear_fraction, moment_ratio, n, level, threshold
):
    linear, degenerate = linear_fraction * sigma, sigma * math.sqrt(max(1 - 2 * linear_fraction**2, 0))
    spectrum = limits.Spectrum.of(degenerate * np.array([0.8, -0.5]), linear * np.array([0.6, 0.1]))
    moments = {"m_cond": moment_ratio * linear, "m_full": moment_ratio * sigma}
    # An L3 norm is finite, and at least the standard deviation.
    required = {"^m_(cond|full)": moment_ratio < 1 or moments["m_full"] == math.inf}
    if population := call_expecting_error(
        required,
        {},
        ux.Population,
        mean,
        linear,
        sigma,
        **moments,
        spectrum=spectrum,
        summand_range=9 * sigma,
    ):
        check_population(population, n, level, threshold, is_extreme(mean, sigma, moment_ratio))
        actual = call_expecting_error(get_size_errors(n), {}, population.standard_deviation, n)
        if actual is not None:
            expected = sigma * math.sqrt((4 * (n - 2) * linear_fraction**2 + 2) / n / (n - 1))
            assert actual == pytest.approx(expected, rel=1e-6, abs=1e-305)


@settings(FEWER_EXAMPLES)
@given(SIGNED_MAGNITUDES, MAGNITUDES, PROBABILITIES, st.just(0.05) | PROBABILITIES)
def test_sample_size_reaches_requested_power(mean, sigma, power, alpha):
    population = ux.Population(mean, sigma / 2, sigma, spectrum=limits.Spectrum.of([sigma / 2]))
    size = call_expecting_error(
        {"^power": power <= alpha}, {}, population.sample_size, power=power, alpha=alpha
    )
    if size is not None and size.value < math.inf:
        assert population.power(size, alpha=alpha) >= power


@settings(FEWER_EXAMPLES)
@given(
    st.sampled_from([1, 1, 12, 3000]),
    SIGNED_MAGNITUDES,
    st.none() | MAGNITUDES,
    st.sampled_from(["mmd", "ksd"]),
    st.builds(kernels.RBF, MAGNITUDES) | st.sampled_from([kernels.Linear(), kernels.IMQ()]),
    st.tuples(st.sampled_from([2, 50, 10**12]), PROBABILITIES, SIGNED_MAGNITUDES),
)
def test_model_methods_are_valid(d, shift, covariance, statistic, kernel, population_arguments):
    is_extreme_input = is_extreme(
        shift, covariance, kernel.bandwidth if isinstance(kernel, kernels.RBF) else 1
    )
    allowed = {f"{OUT_OF_RANGE}|(bandwidth|shift).* must be in": is_extreme_input}
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_SPECTRUM_ROWS", "_MOMENT_ROWS"):
            patch.setattr(models._mean_shift, name, 12)
        model = models.GaussianMeanShift(
            d if covariance is None and kernel.is_fitted else min(d, 12), shift, covariance
        )
        call_requiring_success(lambda: (repr(model), model.sample(2, rng=0), model.sample_target(1, rng=0)))
        call_allowing_error(allowed, model.simulate, statistic, 3, 2, kernel=kernel, rng=0)
        required = {"must have radial kernels": kernel == kernels.Linear()}
        call_expecting_error(
            required, allowed, ux.power_curve, statistic, model, n=9, kernel=kernel, bandwidths=[1.0]
        )
        if population := call_allowing_error(allowed, model.population, statistic, kernel=kernel):
            # A moderate bandwidth that is far below the noise also makes the kernel underflow.
            check_population(
                population, *population_arguments, is_extreme_input or population.sigma_full < 1e-150
            )
            if (statistic, kernel) == ("mmd", kernels.Linear()):
                assert population.mean == pytest.approx(shift * shift, rel=1e-12, abs=1e-305)


@given(
    st.lists(st.sampled_from([0, 1, 2, 9, 10**3, 10**9, 2**62, 10**30]), min_size=1, max_size=6),
    st.booleans(),
)
def test_pairing_matches_formula_and_round_trips(indices, as_array):
    expected = sum(math.comb(total + j, j + 1) for j, total in enumerate(itertools.accumulate(indices)))
    required = {"int64": as_array and expected >= 2**63}
    position = call_expecting_error(required, {}, cantor.pair, np.array(indices) if as_array else indices)
    if position is not None:
        assert position == expected
        assert list(cantor.unpair(np.array(position) if as_array else position, len(indices))) == indices


COUNT_PARAMETERS, ORDER_PARAMETERS = (
    ("n", "p", "q", "k", "s"),
    ("alpha", "noise_alpha", "other_alpha", "shape"),
)
STRATEGY_BY_PARAMETER = {
    **dict.fromkeys(COUNT_PARAMETERS, st.sampled_from([2, 10, 1000]) | COUNTS),
    **dict.fromkeys(ORDER_PARAMETERS, TAIL_ORDERS),
    **dict.fromkeys(["estimated", "center", "joint"], st.booleans()),
    "confidence_level": PROBABILITIES,
    "degree": st.sampled_from([1, 2]),
    "method": st.sampled_from(["chernoff", "paper"]),
    "family": st.sampled_from(["normal", "laplace", "exponential", "weibull", "bounded"]),
    "shape": st.none() | TAIL_ORDERS,
}
SCALAR_TAIL_FUNCTIONS = [
    *(getattr(tails, name) for name in tails.__all__ if name.endswith(("_radius", "_exact"))),
    *(tails.product_norm, tails.joint_norm, tails.moment_bound),
    *(getattr(rates, name) for name in rates.__all__),
]


def get_tail_errors(function, arguments):
    """Return the required and the allowed errors for the arguments of one of SCALAR_TAIL_FUNCTIONS."""
    get, p = arguments.get, arguments.get("p", math.inf)
    is_gbo_norm = function is tails.gbo_norm_exact
    min_order = min(get(name) or math.inf for name in ORDER_PARAMETERS)
    required = {
        "alpha|shape": min_order < 0.05 or (is_gbo_norm and get("alpha") > 1000),
        r"^n\b": get("n", 1) > 10**18,
        r"^[pq]\b": max(get("p", 1), get("q", 1)) > 10**18,
        r"^[ks]\b": get("k", 1) > p or get("s", 1) > p,
        r"^L\b": is_gbo_norm and not 1e-12 <= get("L") <= 1e12,
        r"^r\b": function is rates.process and get("r", 1) < 1,
        "'weibull'": get("shape") is not None and get("family") != "weibull",
        "method='paper'": get("method") == "paper" and (get("degree", 1) != 1 or "mu" in arguments),
        "noise_moments": function is rates.lasso
        and (("noise_alpha" in arguments) == ("noise_moments" in arguments) or get("noise_moments", 2) <= 1),
    }
    real_values = [v for name, v in arguments.items() if name not in STRATEGY_BY_PARAMETER]
    allowed = {
        r"^n\b": get("n") == 1,  # centering, or a statistic of degree two, needs two rows
        r"^c\b": get("c", 2) <= 1,
        # The formulas raise to the powers 1 / alpha, r and 1 / r, and raise the bandwidth to the power p.
        OUT_OF_RANGE: is_extreme(*real_values)
        or min_order < 0.5
        or not 0.01 < get("r", 1) < 1000
        or (get("bandwidth", 1) != 1 and p >= 10),
    }
    return required, allowed


@pytest.mark.parametrize("function", SCALAR_TAIL_FUNCTIONS, ids=lambda function: function.__name__)
@settings(FEWER_EXAMPLES)
@given(data=st.data())
def test_tail_bound_is_nonnegative(function, data):
    required, optional = {}, {}
    for name, parameter in inspect.signature(function).parameters.items():
        strategy = STRATEGY_BY_PARAMETER.get(name, MAGNITUDES)
        (required if parameter.default is parameter.empty else optional)[name] = strategy
    if function is rates.lasso:  # it needs exactly one of these two optional parameters
        name = data.draw(st.sampled_from(["noise_alpha", "noise_moments"]))
        required[name] = optional.pop(name)
    arguments = data.draw(st.fixed_dictionaries(required, optional=optional))
    result = call_expecting_error(*get_tail_errors(function, arguments), function, **arguments)
    if result is not None:
        assert all(bound.value >= 0 for bound in (result if isinstance(result, tuple) else [result]))


def get_magnitude_errors(*arrays):
    return {"values of size at most": max(abs(array).max() for array in arrays) > 1e280}


@given(matrix_specs(), ROW_COUNTS, st.integers(1, 3), TAIL_ORDERS, st.just(0) | MAGNITUDES)
def test_psi_norm_solves_its_defining_equation(spec, n, d, alpha, weight):
    formatted, dense = spec.generate(n, d)
    required = get_magnitude_errors(dense) | {"^alpha": alpha < 0.05}
    allowed = {OUT_OF_RANGE: spec.is_extreme}
    norm = call_expecting_error(required, allowed, tails.psi_norm, formatted, alpha)
    if norm is not None and norm.value > 1e-305:
        with np.errstate(over="ignore"):
            means = [
                np.exp((abs(dense) / norm.value / f) ** alpha).mean(0).max() for f in (1 + 1e-9, 1 - 1e-9)
            ]
        assert means[0] <= 2 <= means[1]
    column_errors = get_magnitude_errors(dense) | {"one column": d > 1}
    required = column_errors | {
        "^alpha": not 0.05 <= alpha <= 1000,
        r"^L\b": weight and not 1e-12 <= weight <= 1e12,
    }
    call_expecting_error(required, allowed, tails.gbo_norm, formatted, alpha, weight)
    k = min(n, 4)
    largest = np.sort(abs(dense[:, 0]))[-k:]
    required = column_errors | {r"^k\b": k < 3, "not all equal": not 0 < largest[0] < largest[-1]}
    call_expecting_error(required, allowed, tails.tail_order, formatted, k)


@given(
    matrix_specs(),
    matrix_specs(),
    ROW_COUNTS,
    st.integers(1, 4),
    st.sampled_from([0.95, 0.5, 1e-12]),
    st.booleans(),
)
def test_bootstrap_estimates_match_reference(spec, response_spec, n, d, level, studentize):
    (x, dense), (y, dense_y) = spec.generate(n, d), response_spec.generate(n, 1)
    keywords = {"confidence_level": level, "n_resamples": 19, "rng": 0}
    required = get_magnitude_errors(dense) | {TOO_FEW_ROWS: n < 2}
    if result := call_expecting_error(
        required, {}, tails.simultaneous_ci, x, studentize=studentize, **keywords
    ):
        assert (abs(result.estimate - dense.mean(0)) <= 1e-12 * abs(dense).max(0)).all()
        assert (result.low <= result.high).all()
    if result := call_expecting_error(
        required, {OUT_OF_RANGE: spec.is_extreme}, tails.threshold_cov, x, **keywords
    ):
        assert result.covariance.diagonal() == pytest.approx((dense - dense[0]).var(0), rel=1e-9, abs=1e-305)
    required |= get_magnitude_errors(dense, dense_y)
    allowed = {OUT_OF_RANGE: spec.is_extreme or response_spec.is_extreme}
    call_expecting_error(required, allowed, tails.lasso_penalty, x, y, **keywords)
    # Coordinate descent has an iteration limit, which nearly collinear columns can exceed.
    allowed["does not converge"] = n < d or np.linalg.cond(dense / (abs(dense).max() or 1)) > 100
    if fit := call_expecting_error(required, allowed, tails.fit_lasso, x, y, **keywords):
        penalty = fit.penalty.value
        allowed["residual"] = fit.residual > 0.09 * penalty  # the default c = 1.1 leaves a margin of 1 / 11
        call_expecting_error(
            {"^lam": penalty == 0}, allowed, tails.lasso_bound, x, fit.penalty, 1, residual=fit.residual
        )


@given(
    matrix_specs(),
    st.integers(1, 6),
    st.integers(1, 6),
    MAGNITUDES,
    st.sampled_from([0, 100]),
    st.none() | MAGNITUDES,
)
def test_sparse_opnorm_brackets_exact_value(spec, p, k, kappa, max_subsets, sigma_scale):
    matrix = spec.generate(p, p)[1]
    matrix = np.triu(matrix) + np.triu(matrix, 1).T
    required = get_magnitude_errors(matrix) | {r"^k\b": k > p}
    if result := call_expecting_error(required, {}, tails.sparse_opnorm, matrix, k, max_subsets=max_subsets):
        exact = max(np.linalg.norm(matrix[np.ix_(s, s)], 2) for s in itertools.combinations(range(p), k))
        assert result.lower * (1 - 1e-9) <= exact <= result.upper * (1 + 1e-9)
    allowed = {OUT_OF_RANGE: is_extreme(spec.scale, kappa, sigma_scale)}
    sigma = sigma_scale and sigma_scale * np.eye(p)
    call_expecting_error(required, allowed, tails.restricted_eigenvalue, matrix, k, kappa, Sigma=sigma)
