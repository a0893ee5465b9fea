"""Which sites move, and that any evidence gives an exact change of variables."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxprob as jp
from jaxprob.distributions.location_scale import frame_of
from jaxprob.targets.passes.reparam.survey import survey
from jaxprob.targets.target import Target
from tests.helpers import KEY

GROUP = np.array([0, 2, 1, 2])
BASIS = np.random.default_rng(0).normal(size=(5, 3))


class Sech(jp.Distribution):
    """It opts in, and names a scale that is not quite its own."""

    loc: jax.Array = jp.parameter(jp.constraints.real)
    width: jax.Array = jp.parameter(jp.constraints.positive)

    def log_prob(self, x):
        return -jnp.log(jnp.pi * self.width * jnp.cosh((x - self.loc) / self.width))

    def location_and_scale(self):
        return self.loc, 2 * self.width


class Lopsided(jp.Normal):
    def log_prob(self, x):
        return super().log_prob(x) + jnp.tanh(x)


def scalar_families(site, m, s):
    families = jp.Normal, jp.LogNormal, jp.Cauchy, jp.Laplace, jp.Logistic, Sech, Lopsided
    x = sum(site(family.__name__, family(m, s), shape=(2,)) for family in families)
    return x + site("StudentT", jp.StudentT(1 + s, m, s))


def skewed_families(site, m, s):
    x = site("Gumbel", jp.Gumbel(m, s)) + site("SkewNormal", jp.SkewNormal(m, s, 2 * m))
    return x + site("AsymmetricLaplace", jp.AsymmetricLaplace(m, s, 1 + s))


def conjugate_families(site, m, s):
    def step(site, last, _):
        return site("chained", jp.Gamma(s + last, 2.0)), last

    x = site("gamma", jp.Gamma(s, jnp.exp(m)), shape=(2,)) + site("shifted", jp.Gamma(2.0, s))
    x += site("inverse", jp.InverseGamma(s, 2.0)) + site.scan(step, 1.0, None, 2)[1]
    x += site("beta", jp.Beta(s, 2.0)) + site("share", jp.BetaProportion(jax.nn.sigmoid(m), s))
    return x + site("simplex", jp.Dirichlet(s * jnp.arange(1.0, 4)), shape=(2,))[:, 0]


def wrapped(site, m, s):
    normal, to = jp.Normal(m, s), jp.bijectors
    low, high = np.array([0, -np.inf, -1, -np.inf]), np.array([np.inf, 1, 2, np.inf])
    x = site("cut", jp.Truncated(normal, low, high))
    x += site("logit", jp.Transformed(normal, to.Sigmoid()))
    x += site("affine", jp.Transformed(jp.Laplace(), to.Affine(m, -s)), shape=(4,))
    x += site("bent", jp.Transformed(normal, to.Softplus()))
    return x + s * site("positive", jp.LogNormal(), shape=(4,))


def joint_families(site, m, s):
    edges = [[0, 1], [1, 2]]
    x = site("car", jp.CAR(m, 0.5, s, edges, 3)) + site("icar", jp.ICAR(s, edges, 3))
    x += site("sums", jp.ZeroSumNormal(s, (2, 3)))
    return x + site("t", jp.MultivariateStudentT(3 + s, m, s * jnp.tri(3)), shape=(2,))


def nested(site, m, s):
    state = site("state", jp.Independent(jp.Normal(m, s).broadcast_to((3,)), 1))
    return site("county", jp.Normal(state[GROUP], jnp.exp(state[0]))) + site("fixed", jp.Normal())


def correlated(site, m, s):
    factor = s * site("corr", jp.LKJCholesky(2, 2.0))
    pairs = site("pairs", jp.MultivariateNormal(m, scale_tril=factor), shape=(3,))
    wide = site("wide", jp.MultivariateNormal(precision_matrix=s * jnp.eye(9) + 0.1), shape=(2,))
    return pairs.sum() + wide


def series(site, m, s):
    def step(site, last, _):
        return site("h", jp.Normal(m * last, s), shape=(2,)).mean(), last

    return site.scan(step, 0.0, None, 4)[1] + site("walk", jp.GaussianRandomWalk(s, 4), shape=(2,))


def spline(site, m, s):
    return BASIS @ site("w", jp.Normal(0, s), shape=(3,)) + BASIS @ (
        s * site("z", jp.Normal(), shape=(3,))
    )


def by_hand(site, m, s):
    a, b, c = (site(name, jp.Normal(), shape=(3,)) for name in "abc")
    d = site("d", jp.StudentT(4.0, jnp.ones(3), 2.0))
    return (m + s * a + b * jnp.exp(m) + d * s)[GROUP] + s * c[GROUP]


def by_hand_correlated(site, m, s):
    factor = s * site("corr", jp.LKJCholesky(2, 2.0))
    a, b, c = (
        site(name, jp.Normal(), shape=shape)
        for name, shape in zip("abc", [(3, 2), (2, 3), (3, 2)], strict=True)
    )
    f = jnp.linalg.cholesky(s * jnp.eye(3) + 0.5) @ site("f", jp.Normal(), shape=(3,))
    dense = (s * BASIS[:3]) @ site("dense", jp.Normal(), shape=(3,))
    return (m + a @ factor.T) + (factor @ b).T + (factor @ c.T).T + (f + dense)[:, None]


def angles(site, m, s):
    return jnp.cos(site("angle", jp.VonMises(m, s), shape=(2,)))


EXPECTED = {
    scalar_families: {"Elementwise": "Cauchy Laplace LogNormal Logistic Normal Sech StudentT"},
    skewed_families: {"Elementwise": "AsymmetricLaplace Gumbel SkewNormal"},
    conjugate_families: {"Elementwise": "beta chained gamma inverse share simplex"},
    wrapped: {"Elementwise": "affine cut logit"},
    joint_families: {"Elementwise": "car icar sums", "Correlated": "t"},
    nested: {"Elementwise": "county state"},
    correlated: {"Correlated": "pairs wide"},
    series: {"Elementwise": "h", "Walk": "walk"},
    spline: {"Basis": "w z"},
    by_hand: {"Elementwise": "a b c d"},
    by_hand_correlated: {"Correlated": "a b c f"},
    angles: {"Angle": "angle"},
}


def target_of(effects):
    @jp.model
    def model(site):
        mean = effects(site, site("m", jp.Normal()), site("s", jp.LogNormal()))
        site.factor("data", jp.StudentT(5.0, mean, 0.7).log_prob(0.3))

    return Target.of(model())


def random_evidence(blank, seed):
    random = np.random.default_rng(seed)

    def draw(evidence):
        found = jax.tree.map(lambda x: random.normal(size=x.shape), evidence)
        root = found.precision
        return found._replace(
            precision=root @ root.mT if root.ndim > found.centre.ndim else root**2
        )

    return {name: draw(evidence) for name, evidence in blank.items()}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("effects", EXPECTED, ids=lambda f: f.__name__)
def test_the_right_sites_move_and_the_density_stays_exact(effects):
    target = target_of(effects)
    chart = survey(target)
    expected = {name: kind for kind, names in EXPECTED[effects].items() for name in names.split()}
    assert {name: type(map).__name__ for name, map in chart.maps.items()} == expected
    assert survey(target, only=chart.blank(target)).maps == chart.maps

    first, second = (random_evidence(chart.blank(target), seed) for seed in (0, 1))
    u = np.random.default_rng(2).normal(size=target.size) / 2

    @jax.jit
    def measure(u):
        def position_at(u):
            view = chart.view(target, first, second, u, u)
            return view.position, view

        jacobian, view = jax.jacfwd(position_at, has_aux=True)(u)
        value = chart.log_density(target, first, u)
        values = target.constrain(target.packing.unpack(view.position))
        imposed = chart.impose(target, second, values, view.moved)
        return jacobian, view, value, target.log_density(view.position), imposed

    jacobian, view, value, own, imposed = measure(u)
    log_det = np.linalg.slogdet(jacobian)[1]
    assert_allclose([view.log_det, value], [log_det, own + log_det], rtol=1e-9, atol=1e-9)
    assert_allclose(imposed, view.moved, atol=1e-8)


SIZES = np.array([0.2, 1, 30, 1e4])
ROUGH = {
    "Gamma": lambda: jp.Gamma(SIZES, 5.0),
    "InverseGamma": lambda: jp.InverseGamma(SIZES, 5.0),
    "Beta": lambda: jp.Beta(3 * SIZES, 10 * SIZES),
    "Dirichlet": lambda: jp.Dirichlet(SIZES[:, None] * [2, 3, 5]),
    "above": lambda: jp.Truncated(jp.Normal([-40, -2, 0, 2, 40], 2.0), low=0),
    "below": lambda: jp.Truncated(jp.Normal([-40, -2, 0, 2, 40], 2.0), high=1),
    "between": lambda: jp.Truncated(jp.Normal([-2, 0.1, 0.5], [[0.01], [0.3], [9]]), 0, 1),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ROUGH)
def test_a_rough_frame_makes_draws_nearly_standard(name):
    d = ROUGH[name]()
    loc, scale = frame_of(d)
    noise = (d.support.bijector().inverse(d.sample(KEY, (2000,))) - loc) / scale
    assert np.all(abs(noise.mean(0)) < 0.8) and np.all(abs(np.log(noise.std(0))) < 0.6)


def test_an_invalid_scale_is_still_invalid():
    target = target_of(lambda site, m, s: site("x", jp.Normal(0, m)))
    chart = survey(target)
    evaluate = jax.jit(lambda u: chart.log_density(target, chart.blank(target), u))
    assert np.isfinite(evaluate(jnp.ones(3))) and np.isnan(evaluate(-jnp.ones(3)))
