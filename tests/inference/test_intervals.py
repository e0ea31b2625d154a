"""Confidence intervals against dense oracles, and short coverage simulations. `make validate` runs long ones."""

import math

import matplotlib
import numpy as np
import oracles
import pytest
from scipy import stats

import ustatx as ux
from ustatx.kernels import RBF, Polynomial
from ustatx.models import GaussianMeanShift


def compute_dense_variance(gram, n):
    """Return the linear and quadratic variances, and the slope of the former as estimated and for a weak signal."""
    m, blocks = len(gram) - n, (gram[:n, :n], gram[n:, n:])
    cross, (hx, hy) = oracles.double_center(gram[:n, n:]), map(oracles.u_center, blocks)
    sx, sy, sc = (
        (hx**2).sum() / (n * (n - 3)),
        (hy**2).sum() / (m * (m - 3)),
        (cross**2).sum() / ((n - 1) * (m - 1)),
    )
    fx, fy = (
        (b.sum(1) - np.diag(b)) / (len(b) - 2) - c.mean(1)
        for b, c in zip(blocks, (gram[:n, n:], gram[n:, :n]), strict=True)
    )
    fx, fy = fx - fx.mean(), fy - fy.mean()
    linear = (
        4 * (fx @ fx / (n - 1) - sx / (n - 2) - sc / m) / n
        + 4 * (fy @ fy / (m - 1) - sy / (m - 2) - sc / n) / m
    )
    quadratic = 2 * sx / (n * (n - 1)) + 2 * sy / (m * (m - 1)) + 4 * sc / (n * m)
    q = np.block([[hx / (n * (n - 1)), -cross / (n * m)], [-cross.T / (n * m), hy / (m * (m - 1))]])
    influence = np.concatenate([2 * fx / n, 2 * fy / m])
    slope = (4 * influence @ q @ influence + (influence**3).sum()) / (influence @ influence)
    return linear, quadratic, slope, 4 * np.trace(q @ q @ q) / (q**2).sum()


def compute_dense_interval(gram, n, level):
    linear, quadratic, slope, weak_signal_slope = compute_dense_variance(gram, n)
    offsets, z = np.linspace(-0.5, 0.5, 2_000_001), stats.t.ppf((1 + level) / 2, min(n, len(gram) - n) - 1)
    slopes = np.where(offsets > 0, max(slope, weak_signal_slope), slope)
    accepted = offsets[offsets**2 <= z**2 * (np.maximum(linear + slopes * offsets, 0) + quadratic)]
    return accepted[0], accepted[-1]


@pytest.mark.parametrize(("n", "m", "shift"), [(30, 45, 0), (30, 45, 1), (400, 300, 0.5), (2100, 2000, 0.5)])
def test_interval_matches_dense_test_inversion(n, m, shift, rng):
    z = np.vstack([rng.normal(shift, size=(n, 2)), rng.normal(size=(m, 2))])
    result = ux.mmd2(z[:n], z[n:], kernel=RBF(1))
    interval, expected = (
        result.confidence_interval(0.9),
        compute_dense_interval(oracles.make_rbf(1)(z, z), n, 0.9),
    )
    assert interval.low - result.value == pytest.approx(expected[0], abs=1e-6)
    assert interval.high - result.value == pytest.approx(
        expected[1], abs=1e-6 if n < 100 else 0.02 * expected[1]
    )


@pytest.mark.parametrize("shift", [0, 0.5, 1])
def test_margin_pvalues_at_interval_endpoints(shift, rng):
    x, y = rng.normal(shift, size=(130, 2)), rng.normal(size=(150, 2))
    gram, value = (
        oracles.make_rbf(1)(pooled := np.vstack([x, y]), pooled),
        oracles.compute_mmd2(x, y, oracles.make_rbf(1)),
    )
    low_offset, high_offset = compute_dense_interval(gram, 130, 0.9)
    result = ux.mmd2(x, y, kernel=RBF(1))

    def compute_pvalue(offset, alternative):
        return ux.margin_test(result, value + offset, alternative=alternative).pvalue

    assert [
        compute_pvalue(high_offset, "less"),
        compute_pvalue(high_offset, "greater"),
        compute_pvalue(low_offset, "less"),
    ] == pytest.approx([0.05, 0.95, 0.95], abs=1e-4)
    # Only alternative="greater" uses the long tail, so only it gets the skewness correction.
    _, quadratic, slope, weak_signal_slope = compute_dense_variance(gram, 130)
    z = stats.t.isf(0.05, 129)
    std = -low_offset / z
    quadratic_fraction = min(quadratic / std**2, 1)
    skewness = (weak_signal_slope * quadratic_fraction + 1.5 * slope * (1 - quadratic_fraction)) / std
    assert compute_pvalue(low_offset, "greater") == pytest.approx(stats.pearson3(skewness).sf(z), abs=1e-4)


@pytest.mark.parametrize(
    ("statistic", "n", "d", "squared_shift"),
    [("mmd", 100, 1, 0), ("mmd", 100, 1, 0.12), ("mmd", 50, 1000, 4), ("ksd", 100, 2, 0.05)],
)
@pytest.mark.slow
def test_interval_coverage(statistic, n, d, squared_shift, rng):
    model, kernel = GaussianMeanShift(d, squared_shift**0.5), RBF(d**0.5)
    true_value = model.population(statistic, kernel=kernel).mean

    def is_covered():
        second_argument = model.score if statistic == "ksd" else model.sample_target(n, rng=rng)
        function = ux.ksd2 if statistic == "ksd" else ux.mmd2
        return (
            true_value
            in function(model.sample(n, rng=rng), second_argument, kernel=kernel).confidence_interval()
        )

    assert 0.925 <= np.mean([is_covered() for _ in range(500)]) <= 0.985


@pytest.mark.parametrize("correlation", [0, 0.3, 0.8])
def test_dependence_interval_coverage(correlation, rng):
    # Székely, Rizzo and Bakirov's closed form for a bivariate normal pair
    def compute_true_dcov2(r):
        return (
            4
            / math.pi
            * (r * math.asin(r) + math.sqrt(1 - r * r) - r * math.asin(r / 2) - math.sqrt(4 - r * r) + 1)
        )

    is_covered = []
    for x, noise in rng.normal(size=(300, 2, 100)):
        y = correlation * x + math.sqrt(1 - correlation**2) * noise
        intervals = ux.dcov2(x, y).confidence_interval(), ux.dcor2(x, y).confidence_interval()
        is_covered.append(
            [
                compute_true_dcov2(correlation) in intervals[0],
                compute_true_dcov2(correlation) / compute_true_dcov2(1) in intervals[1],
            ]
        )
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


@pytest.mark.parametrize("scale", [1e-160, 1e160])
def test_inference_is_scale_equivariant(scale, rng):
    x, y = rng.normal(size=(2, 60, 3))
    unscaled, scaled = ux.energy(x, y + 1), ux.energy(scale * x, scale * (y + 1))
    assert scaled.confidence_interval().high / scale == pytest.approx(unscaled.confidence_interval().high)
    assert scaled.limit().sf(scale) == pytest.approx(unscaled.limit().sf(1))
    assert scaled.berry_esseen().value == pytest.approx(unscaled.berry_esseen().value)


@pytest.mark.parametrize(("n", "block_length"), [(64, None), (64, 4), (400, None), (400, 4)])
def test_interval_is_scale_equivariant_when_third_moments_overflow(n, block_length, rng):
    x = rng.normal(size=n)
    scaled, unscaled = (
        ux.hsic(z, z, kernel_x=kernel, kernel_y=kernel).confidence_interval(block_length=block_length)
        for z, kernel in [(1e9 * x, Polynomial(4, 0.3, 1)), (x, Polynomial(4, 0.3, 1e-18))]
    )
    assert (scaled.low / 1e144, scaled.high / 1e144) == pytest.approx((unscaled.low, unscaled.high))


@pytest.mark.parametrize(
    ("estimate", "expected_limit"),
    [
        (lambda: ux.mmd2(np.ones(8), np.ones(8)), math.inf),
        (lambda: ux.energy([3] * 4, [7] * 4), math.inf),
        (lambda: ux.hsic(np.ones(8), np.arange(8)), math.inf),
        (lambda: ux.dcor2(np.arange(9) / 7, np.arange(9) * 3), 1),
        (lambda: ux.mmd2(np.eye(9), 2 * np.eye(9), kernel=RBF(1e-3)), math.inf),
    ],
)
def test_zero_variance_gives_uninformative_interval(estimate, expected_limit):
    result = estimate()
    interval = result.confidence_interval()
    assert (interval.low, interval.high, result.standard_error, result.regime) == (
        -expected_limit,
        expected_limit,
        0,
        "degenerate",
    )
    assert "says nothing about the spread" in " ".join(result.summary().split())
    assert result.limit().std() == 0


def test_summary_text_describes_result(rng):
    def get_summary_text(result):
        return " ".join(result.summary().split())

    x, y = rng.normal(size=(2, 2000, 2))
    strong_text, weak_text = (
        get_summary_text(ux.mmd2(x, y + 2)),
        get_summary_text(ux.mmd2(x[:40], x[:40] + 0.01)),
    )
    assert ("shows an effect" in strong_text, "vacuous" in strong_text, "handful" in strong_text) == (
        True,
        False,
        False,
    )
    assert ("no effect" in weak_text, "vacuous" in weak_text, "handful" in weak_text) == (True, True, False)
    assert "handful" in get_summary_text(ux.mmd2(np.arange(200) < 3, np.arange(200) < 1))
    assert "handful" in get_summary_text(ux.mmd2(np.zeros(20), np.arange(1000) < 50))
    assert "at least 4 rows" in get_summary_text(ux.mmd2([0, 1], [1, 2]))

    class HtmlNamedGini(ux.statistics.Gini):
        name = "<b>"

    assert "&lt;b&gt;" in ux.estimate(HtmlNamedGini(), x).summary()._repr_html_()


def test_plots_show_population_values(rng):
    matplotlib.use("agg")
    from matplotlib.figure import Figure

    from ustatx import plots

    def get_population(d):
        return GaussianMeanShift(d, 1.0).population("mmd", kernel="linear")

    axes = Figure().subplots(6)
    result = ux.mmd2(*rng.normal(size=(2, 50, 2)))
    assert plots.limit_laws(result, ax=axes[0]) is axes[0]
    x, density = axes[0].lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert plots.power_by_size(get_population(3), [10, 40], ax=axes[1]).lines[0].get_ydata()[
        1
    ] == get_population(3).power(40)
    assert plots.power_by_dimension(get_population, [2, 20], 9, ax=axes[2]).lines[0].get_ydata()[
        1
    ] == get_population(20).power(9)
    assert plots.rho_by_dimension(get_population, [1, 7], ax=axes[3]).lines[0].get_ydata() == pytest.approx(
        [2, 4]
    )
    assert list(plots.spectrum(get_population(3), ax=axes[4]).lines[0].get_ydata()) == pytest.approx(
        [2, 2, 2]
    )
    curve = ux.power_curve("mmd", *rng.normal(size=(2, 50, 2)), n=50, bandwidths=[1, 2])
    assert list(plots.power_by_bandwidth(curve, ax=axes[5]).lines[0].get_xdata()) == [1, 2]
