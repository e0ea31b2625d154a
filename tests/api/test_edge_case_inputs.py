"""Property tests of estimates and hypothesis tests on edge-case data.

Valid input must give the oracle's value. Each test states the inputs for which an error is required or allowed.
"""

import contextlib
import dataclasses
import itertools
from unittest import mock

import numpy as np
import oracles
import pytest
from error_checks import (
    OUT_OF_RANGE,
    TOO_FEW_ROWS,
    call_allowing_error,
    call_expecting_error,
)
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from strategies import (
    COLUMN_COUNTS,
    EXTREME_MAGNITUDES,
    MAGNITUDES,
    PROBABILITIES,
    ROW_COUNTS,
    SIGNED_MAGNITUDES,
    MatrixSpec,
    is_extreme,
    matrix_specs,
    optional_keywords,
)

import ustatx as ux
from ustatx import bounds, cantor, kernels, plots, statistics, tails, testing
from ustatx._engine.algorithms import base as algorithms
from ustatx._inputs.sources import base as base_sources

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="needs a wider long double")

BANDWIDTHS = st.just("median") | st.sampled_from([1.0, 0.05, 30.0, 1e6]) | EXTREME_MAGNITUDES
SMOOTH_KERNELS = st.builds(kernels.RBF, BANDWIDTHS) | st.builds(kernels.IMQ, BANDWIDTHS)
BASE_KERNELS = st.one_of(
    SMOOTH_KERNELS,
    st.builds(kernels.IMQ, BANDWIDTHS, st.sampled_from([1e-9, 0.3, 2, 50.5])),
    st.builds(kernels.Laplacian, BANDWIDTHS),
    st.builds(kernels.Matern, BANDWIDTHS, st.sampled_from([0.5, 2.5, 2.2])),
    st.builds(kernels.RationalQuadratic, BANDWIDTHS, st.sampled_from([1e-3, 1, 1.3, 100])),
    st.just(kernels.Linear()),
    st.builds(kernels.Polynomial, st.integers(1, 4), st.sampled_from([None, 0.3]), st.sampled_from([0, 1])),
    st.builds(kernels.Distance, st.sampled_from([1, 0.5, 0.1, 1.9])),
)
KERNELS = st.one_of(
    st.builds(kernels.RBF),
    BASE_KERNELS,
    st.builds(kernels.Sum, BASE_KERNELS, SMOOTH_KERNELS),
    st.builds(kernels.Product, BASE_KERNELS, SMOOTH_KERNELS),
    st.builds(kernels.Scaled, BASE_KERNELS, st.sampled_from([3, 1e-30, 1e30]), st.sampled_from([0, 2])),
)
EXPONENTS = st.sampled_from([1, 0.5, 1.5])
STATISTICS = {
    "mmd": st.builds(statistics.MMD, KERNELS),
    "energy": st.builds(statistics.Energy, EXPONENTS),
    "ksd": st.builds(statistics.KSD, SMOOTH_KERNELS),
    "hsic": st.builds(statistics.HSIC, KERNELS, KERNELS),
    "dcov": st.builds(statistics.DCov, EXPONENTS) | st.builds(statistics.DCor, EXPONENTS),
    "classical": st.sampled_from([statistics.Variance(), statistics.Gini(), statistics.Kendall()]),
}
ANY_STATISTIC = st.one_of(*STATISTICS.values())
TESTABLE_STATISTICS = ANY_STATISTIC.filter(lambda statistic: statistic.null)


def iterate_kernels(*roots):
    """Yield each kernel and, recursively, the operands of its sums, products and multiples."""
    for kernel in roots:
        yield kernel
        yield from iterate_kernels(*(v for v in vars(kernel).values() if isinstance(v, kernels.Kernel)))


def get_fixed_bandwidths(*roots):
    bandwidths = (getattr(kernel, "bandwidth", "median") for kernel in iterate_kernels(*roots))
    return [bandwidth for bandwidth in bandwidths if bandwidth != "median"]


def may_leave_range(roots, specs, samples, is_single=False):
    """Whether the terms of a statistic with the kernels `roots`, or their squares, can overflow or underflow."""
    operands = list(iterate_kernels(*roots))
    scales = [*(spec.scale for spec in specs), *get_fixed_bandwidths(*roots)]
    scales += [kernel.factor for kernel in operands if isinstance(kernel, kernels.Scaled)]
    degree = max((getattr(kernel, "degree", 1) for kernel in operands), default=1)
    max_value = max(abs(sample).max() for sample in samples)
    if is_single:
        return max_value > 1e7 ** (1 / degree) or not all(1e-4 < scale < 1e7 for scale in scales)
    return is_extreme(*scales) or max_value > 1e30 ** (1 / degree)


def get_min_row_count(statistic, estimator="unbiased"):
    return 1 if estimator == "biased" else 4 if isinstance(statistic, statistics.HSIC) else 2


@dataclasses.dataclass(frozen=True)
class Case:
    statistic: statistics.Statistic
    specs: tuple
    row_counts: tuple
    column_counts: tuple
    use_large_input_paths: bool

    def generate_samples(self, paired=False):
        """Return the samples in their specified dtypes and layouts, and as dense float64 arrays."""
        (n, m), (d, e), (first, second) = self.row_counts, self.column_counts, self.specs
        if isinstance(self.statistic, statistics.TwoSampleStatistic):
            return first.generate_samples([n, n if paired else m], d)
        d, e = {statistics.Kendall: (1, 1), statistics.KSD: (d, d)}.get(type(self.statistic), (d, e))
        samples = [first.generate(n, d), second.generate(n, e)][: len(self.statistic.arguments)]
        return zip(*samples, strict=True)

    @contextlib.contextmanager
    def select_code_paths(self):
        """Optionally force the streaming and the subquadratic algorithms that large inputs get."""
        with contextlib.ExitStack() as stack:
            if self.use_large_input_paths and min(self.row_counts) > 10:
                stack.enter_context(
                    mock.patch.multiple(base_sources, _MAX_COPIED_VALUES=0, _MAX_CONVERTED_VALUES=0)
                )
                stack.enter_context(mock.patch.object(algorithms, "SETUP_COST", -1e8))
            yield

    def get_range_errors(self, samples, other_kernels=(), is_single=False):
        is_two_sample = isinstance(self.statistic, statistics.TwoSampleStatistic)
        specs = self.specs[: 1 if is_two_sample else len(samples)]
        return {
            OUT_OF_RANGE: may_leave_range(
                [*self.statistic.kernels, *other_kernels], specs, samples, is_single
            )
        }


def cases(statistic, row_counts=ROW_COUNTS):
    pairs = (st.tuples(field, field) for field in (matrix_specs(), row_counts, st.just(1) | COLUMN_COUNTS))
    return st.builds(Case, statistic, *pairs, st.booleans())


def make_moderate_case(statistic):
    """A case for which no error is allowed, which few random cases are."""
    return Case(statistic, (MatrixSpec(seed=0), MatrixSpec(seed=1)), (33, 31), (2, 3), False)


def get_sample_errors(samples, min_row_count=1):
    """The errors that docs/limits.md requires for these samples."""
    return {
        TOO_FEW_ROWS: min(map(len, samples)) < min_row_count,
        "values of size at most": max(abs(sample).max() for sample in samples) > 1e280,
    }


def get_underflow_errors(roots, samples):
    """A hypothesis test rejects a kernel that underflows on every pair, which needs rows many bandwidths apart."""
    diameter = max(np.ptp(np.concatenate(samples, axis=None)) * sample.shape[1] for sample in samples)
    return {"every value of .* underflows": any(diameter / 20 > b for b in get_fixed_bandwidths(*roots))}


def compute_reference(statistic, samples, estimator="unbiased", standardize=False):
    """Return the value and the magnitude of its terms. The bandwidths of `statistic` must be numbers."""
    x, y = (np.asarray(sample, np.longdouble) for sample in (samples[0], samples[-1]))
    mean = np.mean if estimator == "biased" else lambda matrix: oracles.get_off_diagonal(matrix).mean()
    if isinstance(statistic, statistics.MMD):
        pooled, n = np.vstack([x, y]), len(x)
        pooled /= oracles.compute_column_scales(pooled) if standardize else 1
        k = oracles.compute_gram(statistic.kernel, pooled, pooled)
        cross_mean = (mean if estimator == "paired" else np.mean)(k[:n, n:])
        return mean(k[:n, :n]) + mean(k[n:, n:]) - 2 * cross_mean, abs(k).max()
    if standardize:
        scales = oracles.compute_column_scales(x)
        x, y = (
            x / scales,
            y * scales if isinstance(statistic, statistics.KSD) else y / oracles.compute_column_scales(y),
        )
    if isinstance(statistic, statistics.HSIC):
        a, b = oracles.compute_gram(statistic.kernel_x, x, x), oracles.compute_gram(statistic.kernel_y, y, y)
        value, magnitude = oracles.compute_hsic(a, b, estimator), abs(a).max() * abs(b).max()
        if not isinstance(statistic, statistics.DCor):
            return value, magnitude
        divisor = np.sqrt(oracles.compute_hsic(a, a, estimator) * oracles.compute_hsic(b, b, estimator))
        return (value / divisor, magnitude / divisor) if divisor else (0, np.inf if magnitude else 0)
    if isinstance(statistic, statistics.KSD):
        compute_stein = (
            oracles.compute_stein_rbf
            if isinstance(statistic.kernel, kernels.RBF)
            else oracles.compute_stein_imq
        )
        u = compute_stein(x, y, np.longdouble(statistic.kernel.bandwidth))
    elif isinstance(statistic, statistics.Kendall):
        u = np.sign(oracles.compute_differences(x, x) * oracles.compute_differences(y, y))[..., 0]
    else:
        u = (
            oracles.compute_distances(x, x)
            if isinstance(statistic, statistics.Gini)
            else oracles.compute_distances(x, x) ** 2 / 2
        )
    return mean(u), abs(u).max()


def assert_close(actual, expected, magnitude, tolerance=1e-9):
    assert np.all(abs(actual - expected) <= tolerance * magnitude + 1e-305), (actual, expected, magnitude)


@pytest.mark.parametrize("name", STATISTICS)
@given(
    st.data(),
    optional_keywords(
        estimator=st.sampled_from(["biased", "paired"]),
        standardize=st.booleans(),
        precision=st.just("single"),
        algorithm=st.sampled_from(["exact", "pairwise", "cantor"]),
        workers=st.sampled_from([1, 3]),
    ),
)
def test_estimate_matches_reference(name, data, keywords):
    case, estimator = data.draw(cases(STATISTICS[name])), keywords.get("estimator", "unbiased")
    formatted, dense = case.generate_samples(paired=estimator == "paired")
    is_single = "precision" in keywords
    required = get_sample_errors(dense, get_min_row_count(case.statistic, estimator))
    required["^estimator"] = estimator == "paired" and name not in ("mmd", "energy")
    allowed = case.get_range_errors(dense, is_single=is_single)
    allowed["^algorithm='cantor'"] = keywords.get("algorithm") == "cantor"  # needs RBF, and few features
    with case.select_code_paths():
        result = call_expecting_error(required, allowed, ux.estimate, case.statistic, *formatted, **keywords)
    if result is not None:
        expected = compute_reference(result.statistic, dense, estimator, keywords.get("standardize"))
        assert_close(result.value, *expected, 1e-4 if is_single else 1e-9)


@given(KERNELS, matrix_specs(), ROW_COUNTS, ROW_COUNTS, COLUMN_COUNTS)
def test_kernel_matrix_matches_reference(kernel, spec, n, m, d):
    formatted, dense = spec.generate_samples([n, m], d)
    errors = get_sample_errors(dense), {OUT_OF_RANGE: may_leave_range([kernel], [spec], dense)}
    estimate = call_expecting_error(*errors, ux.mmd2, *formatted, kernel=kernel, estimator="biased")
    matrix = call_expecting_error(*errors, kernel, *formatted)
    if estimate is not None:
        expected = oracles.compute_gram(estimate.kernel, *[np.vstack(dense)] * 2)
        if matrix is not None or abs(expected).max() < 1e150:
            assert_close(matrix, expected[:n, n:], abs(expected).max())


@given(st.sampled_from([kernels.RBF(), kernels.Laplacian()]), matrix_specs(), ROW_COUNTS, COLUMN_COUNTS)
def test_median_bandwidth_matches_reference(kernel, spec, n, d):
    formatted, dense = spec.generate_samples([n, 2], d)
    required = get_sample_errors(dense)
    if result := call_expecting_error(required, {}, ux.mmd2, *formatted, kernel=kernel, estimator="biased"):
        distances = oracles.compute_distances(*[np.vstack(dense)] * 2, kernel.metric)
        expected = np.median(distances[distances > 0]) if distances.any() else 1
        assert_close(result.kernel.bandwidth, expected, expected)


# Each takes an estimate, a probability and a signed threshold.
DERIVED_QUANTITIES = {
    "moments": lambda r, *_: (
        r.standard_error,
        r.sigma_cond,
        r.sigma_full,
        r.rho,
        r.regime,
        repr(r.population),
    ),
    "interval": lambda r, level, _: r.confidence_interval(level),
    "blocks": lambda r, level, _: r.confidence_interval(level, block_length=2),
    "groups": lambda r, level, _: r.confidence_interval(level, groups=[np.arange(n) % 5 for n in r.sizes]),
    "summary": lambda r, level, _: r.summary(level),
    "margin": lambda r, level, threshold: ux.margin_test(
        r, threshold, alternative="less" if level < 0.5 else "greater"
    ),
    "contributions": lambda r, *_: r.contributions(),
    "resample": lambda r, *_: r.resample(3, rng=0),
    "limit": lambda r, _, threshold: (
        r.limit().sf(threshold),
        r.limit("degenerate").mean(),
        r.berry_esseen(),
    ),
    "power_at_level": lambda r, level, _: r.population.power(50, alpha=level),
    "power_at_threshold": lambda r, _, threshold: r.population.power(9, threshold=threshold),
    "concentration": lambda r, _, threshold: bounds.concentration(r.population, 50, abs(threshold)),
    "deviation": lambda r, level, _: tails.deviation(r.population, 50, confidence_level=level),
    "rates": lambda r, *_: (bounds.general_rate(r.population, 50), bounds.degenerate_rate(r.population, 50)),
    "simultaneous": lambda r, *_: tails.simultaneous_ci([r, r], n_resamples=19, rng=0),
}


@given(
    cases(ANY_STATISTIC, st.integers(4, 9) | st.just(33)),
    PROBABILITIES,
    SIGNED_MAGNITUDES,
    st.just({})
    | st.builds(dict, algorithm=st.just("incomplete"), max_pairs=st.sampled_from([1, 30, 10**30])),
)
def test_quantities_derived_from_estimate_are_valid(case, level, threshold, keywords):
    formatted, dense = case.generate_samples()
    row_count, max_pairs = min(map(len, dense)), keywords.get("max_pairs")
    range_errors = case.get_range_errors(dense)
    incomplete_errors = {"algorithm must not be 'incomplete'": bool(keywords)}
    required_errors = {
        "blocks": incomplete_errors | {"at least 4 blocks": row_count < 7},
        "groups": incomplete_errors,
        "contributions": incomplete_errors,
        "power_at_level": {"declares no null": case.statistic.null is None},
        "concentration": {"^epsilon": threshold == 0},
        "deviation": {"must have degree 2": isinstance(case.statistic, statistics.HSIC)},
    }
    allowed_errors = {"blocks": {"at least 4 blocks": row_count == 7}, "deviation": {r"^k\b": row_count < 33}}
    with case.select_code_paths():
        result = call_expecting_error(
            get_sample_errors(dense)
            | {
                "^max_pairs": max_pairs == 1,
                "unbiased estimator, which": bool(keywords) and isinstance(case.statistic, statistics.DCor),
            },
            range_errors | {"^max_pairs": max_pairs == 30},
            ux.estimate,
            case.statistic,
            *formatted,
            rng=0,
            **keywords,
        )
        if result is None:
            return
        # The variance of a statistic of degree four needs 6 rows, and 30 pairs may cover too few rows.
        is_too_small = max_pairs == 30 or (isinstance(case.statistic, statistics.HSIC) and row_count < 6)
        allowed = range_errors | {TOO_FEW_ROWS: is_too_small}
        derived = {
            name: call_expecting_error(
                required_errors.get(name, {}),
                allowed | allowed_errors.get(name, {}),
                compute,
                result,
                level,
                threshold,
            )
            for name, compute in DERIVED_QUANTITIES.items()
        }
        points = formatted[:1] if len(result.sizes) > 1 else formatted
        witness = call_expecting_error(incomplete_errors, range_errors, result.witness, *points)
    for name in ("interval", "blocks", "groups"):
        assert derived[name] is None or derived[name].low <= derived[name].high
    assert derived["margin"] is None or 0 <= derived["margin"].pvalue <= 1
    if derived["contributions"] is not None:
        assert_close(derived["contributions"].sum(), *compute_reference(result.statistic, dense))
    if witness is not None and isinstance(case.statistic, statistics.MMD):
        within, cross = (oracles.compute_gram(result.kernel, dense[0], rows) for rows in dense)
        assert_close(witness, within.mean(1) - cross.mean(1), max(abs(within).max(), abs(cross).max()))


def enumerate_permuted_samples(statistic, x, y):
    """Return (x, y) under each permutation of the null hypothesis, with the identity first."""
    if statistic.null == "independent":
        return [(x, y[list(permutation)]) for permutation in itertools.permutations(range(len(x)))]
    pooled, indices = np.vstack([x, y]), range(len(x) + len(y))
    return [(pooled[list(c)], np.delete(pooled, c, 0)) for c in itertools.combinations(indices, len(x))]


@given(cases(TESTABLE_STATISTICS.filter(lambda statistic: statistic.null != "degenerate"), st.integers(2, 4)))
def test_exact_pvalue_matches_enumeration(case):
    formatted, dense = case.generate_samples()
    required = get_sample_errors(dense, get_min_row_count(case.statistic))
    allowed = case.get_range_errors(dense) | get_underflow_errors(case.statistic.kernels, dense)
    if result := call_expecting_error(required, allowed, ux.hypothesis_test, case.statistic, *formatted):
        permuted = enumerate_permuted_samples(case.statistic, *dense)
        values, magnitudes = np.transpose(
            [compute_reference(result.estimate.statistic, pair) for pair in permuted]
        )
        tolerance = 1e-9 * magnitudes.max()  # within this, rounding decides which values tie
        assert (
            np.mean(values > values[0] + tolerance)
            < result.pvalue
            <= np.mean(values >= values[0] - tolerance)
        )


@given(
    cases(TESTABLE_STATISTICS),
    st.lists(SMOOTH_KERNELS, max_size=1),
    st.sampled_from([1, 2, 31, 33, 70]),
    st.one_of(
        optional_keywords(method=st.sampled_from(["spectral", "moments"])),
        optional_keywords(
            by_column=st.just(True), block_length=st.sampled_from([None, 2, 5]), standardize=st.booleans()
        ),
        st.builds(dict, groups=st.sampled_from([2, 5])),
    ),
)
@example(make_moderate_case(statistics.MMD()), [], 31, {"groups": 5})
@example(make_moderate_case(statistics.HSIC()), [kernels.IMQ()], 31, {"block_length": 5})
@example(make_moderate_case(statistics.KSD()), [], 31, {"method": "spectral"})
@pytest.mark.filterwarnings("ignore:.*(does not suit binary|so autocorrelated):UserWarning")
def test_hypothesis_test_matches_reference(case, other_kernels, n_resamples, keywords):
    formatted, dense = case.generate_samples()
    statistic, row_count = case.statistic, min(map(len, dense))
    tested = [statistic, *(statistic.with_kernels(*[k] * len(statistic.kernels)) for k in other_kernels)]
    block_length, group_count = keywords.get("block_length") or 0, keywords.get("groups")
    if group_count:
        samples = dense if statistic.null == "exchangeable" else dense[:1]
        keywords = {"groups": [np.arange(len(sample)) % group_count for sample in samples]}
    cluster_count = min(group_count or row_count // (block_length or 1), row_count)
    detects_autocorrelation = statistic.null == "degenerate" and not {"groups", "block_length"} & set(
        keywords
    )
    pooled_row_count = sum(map(len, dense)) if statistic.null == "exchangeable" else row_count
    range_errors = case.get_range_errors(dense, other_kernels)
    required = get_sample_errors(dense, get_min_row_count(statistic)) | {
        "number of rows, for method": "method" in keywords and pooled_row_count < 6,
        "need shared resamples": "method" in keywords and bool(other_kernels),
        "^block_length": block_length > max(map(len, dense)),
    }
    allowed = (
        range_errors
        | get_underflow_errors([*statistic.kernels, *other_kernels], dense)
        | {
            "^block_length": block_length > row_count,
            # A test of independence exchanges only clusters of equal size.
            "nothing to resample|would never move": (block_length and cluster_count < 2)
            or (group_count and statistic.null == "independent" and row_count % group_count),
            # Periodic rows are autocorrelated.
            "autocorrelated": detects_autocorrelation and case.specs[0].pattern == "repeated rows",
        }
    )
    if keywords.get("standardize") or keywords.get("by_column"):  # these change the distances
        allowed["every value of .* underflows"] = bool(
            get_fixed_bandwidths(*statistic.kernels, *other_kernels)
        )
    with case.select_code_paths():
        result = call_expecting_error(
            required,
            allowed,
            ux.hypothesis_test,
            tested,
            *formatted,
            n_resamples=n_resamples,
            rng=0,
            **keywords,
        )
    if result:
        assert 0 < result.pvalue <= 1
        expected = compute_reference(
            result.estimate.statistic, dense, standardize=keywords.get("standardize")
        )
        assert_close(result.statistic, *expected)
        min_count = get_min_row_count(statistic) + 2
        allowed = range_errors | {
            TOO_FEW_ROWS: row_count < min_count,
            "at least 4 blocks": cluster_count < 4 or (detects_autocorrelation and result.block_length),
        }
        call_allowing_error(allowed, result.confidence_interval)


@given(KERNELS, matrix_specs(), st.lists(ROW_COUNTS, min_size=3, max_size=3), COLUMN_COUNTS, PROBABILITIES)
def test_compare_mmd_matches_reference(kernel, spec, row_counts, d, level):
    formatted, dense = spec.generate_samples(row_counts, d)
    required = get_sample_errors(dense, 4)
    allowed = {OUT_OF_RANGE: may_leave_range([kernel], [spec], dense)} | get_underflow_errors([kernel], dense)
    if result := call_expecting_error(
        required, allowed, ux.compare_mmd, *formatted, kernel=kernel, confidence_level=level
    ):
        mmd = statistics.MMD(result.estimate.kernel)
        (mmd_a, magnitude_a), (mmd_b, magnitude_b) = (
            compute_reference(mmd, [dense[0], z]) for z in dense[1:]
        )
        assert_close(result.difference, mmd_a - mmd_b, magnitude_a + magnitude_b)
        assert 0 <= result.pvalue <= 1


@given(
    matrix_specs(),
    matrix_specs(),
    ROW_COUNTS,
    st.integers(1, 3),
    st.integers(0, 6),
    MAGNITUDES,
    st.booleans(),
)
def test_expansion_is_within_its_error_bound(spec, score_spec, n, d, degree, bandwidth, is_relative):
    (x, y), dense = spec.generate_samples([n, n], d)
    bandwidth, (score, dense_score) = spec.scale if is_relative else bandwidth, score_spec.generate(n, d)
    expansion, kernel = cantor.RBFExpansion(bandwidth, d, degree), kernels.RBF(bandwidth)
    mmd_errors = {OUT_OF_RANGE: is_extreme(spec.scale, bandwidth)}
    ksd_errors = {OUT_OF_RANGE: is_extreme(spec.scale, bandwidth, score_spec.scale)}
    for name, statistic, other, samples, allowed in [
        ("mmd", statistics.MMD(kernel), y, dense, mmd_errors),
        ("ksd", statistics.KSD(kernel), score, [dense[0], dense_score], ksd_errors),
    ]:
        required = get_sample_errors(samples, 2)
        if result := call_expecting_error(required, allowed, getattr(expansion, f"{name}2"), x, other):
            expected, magnitude = compute_reference(statistic, samples)
            assert abs(result.value - expected) <= 2 * result.error_bound + 1e-9 * magnitude + 1e-305
        call_expecting_error(required, allowed, expansion.population, name, x, other)
        call_allowing_error(allowed, getattr(expansion, f"{name}_features"), x, other)
    for method in (expansion.features, expansion.remainder):
        call_expecting_error(get_sample_errors(dense[:1]), {}, method, x)
    call_allowing_error({OUT_OF_RANGE: is_extreme(bandwidth)}, lambda: expansion.weights)


@given(matrix_specs(), ROW_COUNTS, COLUMN_COUNTS, SIGNED_MAGNITUDES, MAGNITUDES, st.integers(0, 2))
def test_gaussian_scores_match_reference(spec, n, d, mean, variance, covariance_ndim):
    formatted, dense = spec.generate(n, d)
    covariance = variance * [1, np.ones(d), np.eye(d)][covariance_ndim]
    component_scores = [(center - dense.astype(np.longdouble)) / variance for center in (mean, -mean)]
    errors = get_sample_errors([dense]), {OUT_OF_RANGE: is_extreme(spec.scale, mean, variance)}
    gaussian = ux.scores.Gaussian(mean, covariance)
    if (actual := call_expecting_error(*errors, gaussian, formatted)) is not None:
        assert_close(actual, component_scores[0], abs(component_scores[0]))
    mixture = ux.scores.GaussianMixture([mean, -mean], [covariance] * 2)
    if (actual := call_expecting_error(*errors, mixture, formatted)) is not None:
        tolerance = 1e-9 * np.max(np.abs(component_scores), 0) + 1e-305
        assert (np.minimum(*component_scores) - tolerance <= actual).all()
        assert (actual <= np.maximum(*component_scores) + tolerance).all()


@given(
    SMOOTH_KERNELS | st.sampled_from([kernels.Linear(), kernels.Laplacian()]),
    matrix_specs(),
    st.integers(1, 20),
    st.integers(1, 3),
)
def test_builtin_kernels_pass_conformance_checks(kernel, spec, n, d):
    assume(
        spec.scale < 1e140 or kernel != kernels.Linear()
    )  # otherwise it correctly fails the finiteness check
    (x, y), dense = spec.generate_samples([n, n], d)
    allowed = {OUT_OF_RANGE: may_leave_range([kernel], [spec], dense)}
    # The checks return None, so the lambdas return True to distinguish success from an error.
    call_expecting_error(
        get_sample_errors(dense[:1], 8), allowed, lambda: testing.check_kernel(kernel, x) or True
    )
    call_expecting_error(
        get_sample_errors(dense, 2),
        allowed,
        lambda: testing.check_statistic(statistics.MMD(kernel), x, y) or True,
    )


PLOTS = {
    "limit_laws": lambda result, x, ax: plots.limit_laws(result.estimate, ax=ax),
    "spectrum": lambda result, x, ax: plots.spectrum(result.estimate, ax=ax),
    "power_by_size": lambda result, x, ax: plots.power_by_size(result.estimate, [4, 100], ax=ax),
    "power_by_dimension": lambda result, x, ax: plots.power_by_dimension(
        lambda d: result.estimate.population, [1, 2], 10, ax=ax
    ),
    "rho_by_dimension": lambda result, x, ax: plots.rho_by_dimension(
        lambda d: result.estimate.population, [1, 2], 10, ax=ax
    ),
    "power_by_bandwidth": lambda result, x, ax: plots.power_by_bandwidth(
        ux.power_curve("mmd", x, x[::-1], n=9, bandwidths=[1]), ax=ax
    ),
    "null_distribution": lambda result, x, ax: plots.null_distribution(result, ax=ax),
    "columns": lambda result, x, ax: plots.columns(result, ax=ax),
    "witness": lambda result, x, ax: plots.witness(result, x, ax=ax),
    "contributions": lambda result, x, ax: plots.contributions(result, ax=ax),
}


@pytest.mark.parametrize("name", PLOTS)
@settings(max_examples=settings().max_examples // 6)
@given(matrix_specs(), st.integers(4, 9) | st.integers(2, 3), st.integers(1, 2), st.booleans())
@pytest.mark.filterwarnings("ignore:.*does not suit binary:UserWarning")
def test_plot_has_finite_coordinates(name, spec, n, d, use_moments):
    (x, y), dense = spec.generate_samples([n, n], d)
    keywords = {"method": "moments"} if use_moments else {"by_column": True, "n_resamples": 9, "rng": 0}
    allowed = {OUT_OF_RANGE: spec.is_extreme}
    required = get_sample_errors(dense, 3 if use_moments else 2)
    if result := call_expecting_error(required, allowed, ux.energy_test, x, y, **keywords):
        required = {"by_column=True": name == "columns" and use_moments}
        allowed |= {
            TOO_FEW_ROWS: n < 4,
            # With so few distinct rows, every estimated variance can be 0. Below 1e-280 the density overflows.
            "no spread": spec.scale < 1e-280 or min(len(np.unique(sample, axis=0)) for sample in dense) < 3,
        }
        ax = Figure().subplots()
        if call_expecting_error(required, allowed, PLOTS[name], result, x, ax):
            assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
            assert not any(np.isnan(line.get_xydata()).any() for line in ax.lines)
