"""Plugins can use all that the built-in kernels and statistics use."""

import dataclasses

import numpy as np
import oracles
import pytest
from scipy.spatial.distance import cdist

import ustatx as ux
from ustatx import kernels, statistics, terms, testing


def create_radial_kernel(profile, bandwidth=1.5):
    return type("Formula", (kernels.RadialKernel,), {"profile": lambda self, t: profile(t)})(bandwidth)


def compute_matern(t):
    z = np.sqrt(3 * t)
    return (1 + z) * np.exp(-z)


@dataclasses.dataclass(frozen=True)
class Damped(kernels.Kernel):
    """exp(-r^2 / length^2) (1 + x.x'), with a length that is fitted."""

    length: float | None = None

    @property
    def is_fitted(self):
        return self.length is not None

    def fit_parameters(self, x, context):
        return dataclasses.replace(self, length=terms.compute_median_distance(x, context))

    def build_term(self, x, *, centred=False):
        return np.exp(-terms.build_distance(x, self.length)) * (1 + terms.build_inner_product(x))


class Cosine(kernels.Kernel):
    def build_term(self, x, *, centred=False):
        left, right = terms.build_row_values(lambda rows: (rows * rows).sum(1) ** -0.5, x)
        return left * right * terms.build_inner_product(x)


@pytest.fixture
def blocks(rng):
    return rng.normal(size=(7, 3)), rng.normal(size=(5, 3))


def test_builtin_tiles_match_definitions(blocks):
    a, b = blocks
    np.testing.assert_allclose(kernels.RBF(2.0).tile(a, b), oracles.make_rbf(2.0)(a, b))
    np.testing.assert_allclose((2 * kernels.Linear() + 1).tile(a, b), 2 * a @ b.T + 1)
    pooled = np.vstack(blocks)
    median = oracles.compute_median_distance(pooled)
    np.testing.assert_allclose(kernels.RBF().tile(a, b), oracles.make_rbf(median)(a, b))
    expected = oracles.compute_stein_imq(pooled, np.sin(pooled), median)[:7, 7:]
    np.testing.assert_allclose(kernels.IMQ().stein_tile(a, b, np.sin(a), np.sin(b)), expected)


def test_super_reaches_the_builtin_definition(rng):
    class Doubled(kernels.IMQ):
        def tile(self, a, b):
            return 2 * super().tile(a, b)

        def stein_tile(self, *blocks):
            return 2 * super().stein_tile(*blocks)

    class DoubledProfile(kernels.IMQ):
        def profile(self, t):
            return 2 * super().profile(t)

        def derivatives(self, t):
            return tuple(2 * derivative for derivative in super().derivatives(t))

    class DoubledMMD(statistics.MMD):
        def summand(self, a, b):
            return 2 * super().summand(a, b)

    class DoubledHSIC(statistics.HSIC):
        def summand_x(self, a, b):
            return 2 * super().summand_x(a, b)

    class DoubledKSD(statistics.KSD):
        def summand(self, a, b):
            return 2 * super().summand(a, b)

    x, y = rng.normal(size=(2, 40, 3))
    for kernel in Doubled(), DoubledProfile():
        for function in ux.mmd2, ux.ksd2:
            assert function(x, y, kernel=kernel).value == pytest.approx(
                2 * function(x, y, kernel="imq").value
            )
    for statistic, function in [(DoubledMMD(), ux.mmd2), (DoubledHSIC(), ux.hsic), (DoubledKSD(), ux.ksd2)]:
        assert ux.estimate(statistic, x, y).value == pytest.approx(2 * function(x, y).value)


def test_unfitted_kernel_is_rejected_inside_a_tile(rng):
    with pytest.raises(ValueError, match="must be fitted"):
        ux.mmd2(*rng.normal(size=(2, 9, 2)), kernel=lambda a, b: kernels.RBF().tile(a, b))


@pytest.mark.parametrize(
    "profile",
    [
        lambda t: 1 / (1 + t),
        lambda t: np.exp(-t) * (1 + t / 3),
        lambda t: 1 / (1 + np.log(1 + t)),
        lambda t: 3 - t,
        lambda t: 2 / (np.exp(t**0.5) + np.exp(-(t**0.5))),
    ],
)
def test_ksd_differentiates_formula_profile(profile, rng):
    x, score = rng.normal(size=(2, 12, 2))
    stein = oracles.compute_stein_by_differences(
        lambda a, b: profile(cdist(a, b, "sqeuclidean") / 2.25), x, score
    )
    actual = ux.ksd2(x, score, kernel=create_radial_kernel(profile), estimator="biased")
    assert actual.value == pytest.approx(stein.mean(), rel=1e-6)


@pytest.mark.parametrize("precision", ["double", "single"])
def test_formula_in_root_of_distance_is_accurate_on_tied_rows(precision, rng):
    x = rng.normal(size=(10, 2))[rng.integers(10, size=60)]
    actual = ux.ksd2(x, -x, kernel=create_radial_kernel(compute_matern), precision=precision).value
    assert actual == pytest.approx(ux.ksd2(x, -x, kernel=kernels.Matern(1.5)).value, rel=1e-7)


def test_formula_with_smooth_kink_is_accepted(rng):
    kernel = create_radial_kernel(lambda t: ((1 - t + abs(1 - t)) / 2) ** 4)
    t = np.array([0, 0.5, 2])
    np.testing.assert_allclose(kernel.derivatives(t), [[-4, -0.5, 0], [12, 3, 0]])
    assert np.isfinite(ux.ksd2(*rng.normal(size=(2, 9, 2)), kernel=kernel).value)


@pytest.mark.parametrize(
    "profile",
    [
        lambda t: np.exp(-np.sqrt(t)),
        lambda t: np.exp(-(t**0.9)),
        lambda t: 1 - t + abs(1 - t),
        lambda t: np.sign(1 - t),
        lambda t: np.exp(-np.sqrt((t - 1.001) ** 2)),
    ],
)
def test_ksd_rejects_formula_without_two_derivatives(profile, rng):
    with pytest.raises(TypeError, match="twice differentiable"):
        ux.ksd2(*rng.normal(size=(2, 9, 2)), kernel=create_radial_kernel(profile))


@pytest.mark.parametrize("kernel", [Damped(1.3), kernels.IMQ(2.0) * kernels.Polynomial(2, 0.4)], ids=repr)
def test_ksd_of_distance_and_inner_product_matches_differences(kernel, rng):
    x, score = rng.normal(size=(2, 12, 2))
    expected = oracles.compute_stein_by_differences(kernel, x, score).mean()
    assert ux.ksd2(x, score, kernel=kernel, estimator="biased").value == pytest.approx(expected, rel=1e-6)


def test_plugin_builds_and_fits_a_term(rng):
    x, y = rng.normal(size=(2, 150, 3))
    result, length = ux.mmd2(x, y, kernel=Damped()), oracles.compute_median_distance(np.vstack([x, y]))
    expected = oracles.compute_mmd2(
        x, y, lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / length**2) * (1 + a @ b.T)
    )
    assert (result.value, result.kernel.length) == pytest.approx((expected, length))
    np.testing.assert_allclose(Cosine()(x, y), 1 - cdist(x, y, "cosine"), atol=1e-14)
    testing.check_kernel(Damped())
    testing.check_kernel(Cosine())
    with pytest.raises(TypeError, match="KSD needs"):
        ux.ksd2(x, y, kernel=Cosine())


def test_statistic_builds_a_term(rng):
    class Regression(statistics.Statistic):
        arguments = ("x", "y")

        def build_term(self, x, y, *, centred=False):
            return terms.build_inner_product(x) * terms.build_inner_product(y)

    x, y = rng.normal(size=(2, 30, 3))
    expected = (x @ x.T) * (y @ y.T)
    assert ux.estimate(Regression(), x, y).value == pytest.approx(oracles.get_off_diagonal(expected).mean())
    np.testing.assert_allclose(Regression().summand((x[:4], y[:4]), (x, y)), expected[:4])


def test_dataclass_plugins_take_required_and_positional_fields(rng):
    @dataclasses.dataclass(frozen=True)
    class Required(kernels.RadialKernel):
        power: float
        slope: float = 1.0

        def profile(self, t):
            return (1 + self.slope * t) ** -self.power

    @dataclasses.dataclass(frozen=True)
    class Optional(kernels.RadialKernel):
        power: float = 2.0

    @dataclasses.dataclass(frozen=True)
    class Weighted(statistics.MMD):
        weight: float

    @dataclasses.dataclass(frozen=True)
    class Labelled(statistics.Energy):
        label: str = ""

    assert dataclasses.astuple(Required(0.7, 2.0, bandwidth=3))[1:] == ("euclidean", 3.0, 1.0, 0.7, 2.0)
    assert (Optional(3.0, 0.7).bandwidth, Optional(3.0, 0.7).power) == (3.0, 0.7)
    with pytest.raises(TypeError, match="power"):
        Required()
    x, y = rng.normal(size=(2, 30, 3))
    assert ux.mmd2(x, y, kernel=Required(0.7)).value == pytest.approx(
        ux.mmd2(x, y, kernel=kernels.IMQ(beta=0.7)).value
    )
    assert (Weighted(2.0).kernel, Weighted(2.0, kernel="imq").kernel) == (kernels.RBF(), kernels.IMQ())
    assert ux.estimate(Labelled(0.5, "a"), x, y).value == ux.energy(x, y, exponent=0.5).value


def test_keyword_only_required_field_leaves_bandwidth_positional():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class ByDecorator(kernels.RadialKernel):
        power: float

    @dataclasses.dataclass(frozen=True)
    class ByMarker(kernels.RadialKernel):
        _: dataclasses.KW_ONLY
        power: float

    @dataclasses.dataclass(frozen=True)
    class Power:
        power: float

    @dataclasses.dataclass(frozen=True)
    class ByMixin(Power, kernels.RadialKernel):
        pass

    for kernel in ByDecorator(2.0, power=1.5), ByMarker(2.0, power=1.5), ByMixin(1.5, bandwidth=2.0):
        assert (kernel.bandwidth, kernel.power) == (2.0, 1.5)


def test_overridden_term_replaces_all_that_the_parent_claims(rng):
    class Scaled(kernels.Matern):
        def build_term(self, x, *, centred=False):
            return 5 * super().build_term(x)

    class ScaledKendall(statistics.Kendall):
        def build_term(self, *samples, centred=False):
            return 3 * super().build_term(*samples)

    x, y = rng.normal(size=(2, 40, 3))
    assert ux.ksd2(x, y, kernel=Scaled(1.0)).value == pytest.approx(
        5 * ux.ksd2(x, y, kernel=kernels.Matern(1.0)).value
    )
    assert Scaled().value_range is None
    result = ux.estimate(ScaledKendall(), x[:, 0], x[:, 0] + y[:, 0] / 4)
    assert result.value > 1
    assert result.value in result.confidence_interval()


def test_each_variable_of_a_product_uses_its_nearest_definition(rng):
    class Both(statistics.HSIC):
        def build_term(self, x, *, centred=False):
            return terms.build_inner_product(x)

    class Mixed(statistics.ProductStatistic):
        def build_term_x(self, x, *, centred=False):
            return terms.build_inner_product(x)

        def summand_y(self, a, b):
            return a @ b.T

    class Doubled(statistics.HSIC):
        def summand(self, a, b):
            return 2 * super().summand(a, b)

    x = rng.normal(size=(40, 3))
    expected = oracles.compute_hsic(x @ x.T, x**3 @ x.T**3)
    assert [ux.estimate(one, x, x**3).value for one in (Both(), Mixed())] == pytest.approx([expected] * 2)
    assert ux.estimate(Doubled(), x, x**3).value == pytest.approx(4 * ux.hsic(x, x**3).value)


def test_methods_of_a_mixin_override_the_builtin(rng):
    def compute_cubes(self, a, b):
        return (a @ b.T) ** 3

    def create_subclass(parent, **methods):
        return type("Plugin", (type("Mixin", (), methods), parent), {})

    x, y = rng.normal(size=(2, 40, 3))
    expected = oracles.compute_mmd2(x, y, lambda a, b: (a @ b.T) ** 3)
    assert ux.mmd2(x, y, kernel=create_subclass(kernels.RBF, tile=compute_cubes)()).value == pytest.approx(
        expected
    )
    assert ux.estimate(create_subclass(statistics.MMD, summand=compute_cubes)(), x, y).value == pytest.approx(
        expected
    )
    kernel = create_subclass(kernels.Matern, profile=lambda self, t: (1 + t) ** -0.5)()
    assert ux.ksd2(x, y, kernel=kernel).value == pytest.approx(ux.ksd2(x, y, kernel="imq").value)


def test_slotted_plugins_are_fitted(rng):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Cauchy(kernels.RadialKernel):
        power: float = 1.0

        def profile(self, t):
            return (1 + t) ** -self.power

    @dataclasses.dataclass(frozen=True, slots=True)
    class Contrast(statistics.TwoSampleStatistic):
        kernel: kernels.Kernel = dataclasses.field(default_factory=Cauchy)

        def summand(self, a, b):
            return self.kernel(a, b)

    x, y = rng.normal(size=(2, 40, 3))
    assert ux.estimate(Contrast(), x, y).value == pytest.approx(
        ux.mmd2(x, y, kernel=kernels.IMQ(beta=1)).value
    )


@pytest.mark.parametrize("scale", [1e-12, 1e10])
def test_row_values_outside_float32_range_stay_in_double(scale, rng):
    class Normalized(kernels.Kernel):
        def build_term(self, x, *, centred=False):
            left, right = terms.build_row_values(lambda rows: (rows * rows).sum(1), x)
            return terms.build_inner_product(x) / np.sqrt(left * right)

    x, y = rng.normal(size=(2, 40, 3))
    expected = oracles.compute_mmd2(x, y, lambda a, b: 1 - cdist(a, b, "cosine"))
    assert ux.mmd2(scale * x, scale * y, kernel=Normalized(), precision="single").value == pytest.approx(
        expected
    )


@pytest.mark.parametrize("slope", [1e-6, 1.0, 500.0])
def test_root_formula_is_differentiated_at_any_scale(slope, rng):
    class RootTerm(kernels.Kernel):
        def build_term(self, x, *, centred=False):
            return compute_matern(terms.build_distance(x, 1.5))

    x = rng.normal(size=(10, 2))[rng.integers(10, size=60)]
    expected = ux.ksd2(x, -x, kernel=kernels.Matern(1.5)).value
    for kernel in create_radial_kernel(lambda t: compute_matern(slope**2 * t), 1.5 * slope), RootTerm():
        assert ux.ksd2(x, -x, kernel=kernel).value == pytest.approx(expected, rel=1e-6)


def test_exponential_overflows_to_infinity(each_instruction_set):
    kernel, t = create_radial_kernel(lambda t: 1 / (1 + np.exp(t)), 1.0), np.linspace(708, 712, 99)
    np.testing.assert_allclose(kernel([0.0], np.sqrt(t)), 0, atol=1e-300)
