"""Discrete unknowns are summed out of the density, against hand-made sums and brute force."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from benchmarks.discrete_models import EXAMPLES
from jaxprob.targets.passes.reparam.survey import survey
from jaxprob.targets.target import Target
from tests.helpers import KEY, assert_frequencies, assert_trees_close

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)


def density_and_gradient(posterior, z):
    return jax.jit(jax.value_and_grad(lambda z, U: U.log_density(z)))(z, jp.potential(posterior))


def somewhere(posterior):
    shapes = jp.potential(posterior)._packing.shapes_by_site
    return {name: np.random.default_rng(1).normal(0, 0.5, shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("name", EXAMPLES)
def test_textbook_models_match_their_sums_by_hand(name):
    textbook, by_hand = EXAMPLES[name].posteriors(60)
    z = somewhere(textbook)
    assert_trees_close(density_and_gradient(textbook, z), density_and_gradient(by_hand, z))


@jp.model
def grouped(site, group, count):
    z = site("z", jp.Bernoulli(probs=0.3), shape=(count,))
    site("y", jp.Normal(site("shift", jp.Normal(0, 1)) * z[group], 1))


def by_group(group, y, shift, count):
    """log p(z_g, the rows of g), as (outcome, group)."""
    rows = stats.norm.logpdf(y, np.array([[0], [shift]]))
    return np.log([[0.7], [0.3]]) + [np.bincount(group, own, count) for own in rows]


GROUP, Y = RNG.integers(39, size=150), RNG.normal(0.5, 1.3, 150)  # the last group has no row


def test_a_class_for_each_group():
    U = jp.potential(jp.condition(grouped(GROUP, 40), y=Y))
    table = by_group(GROUP, Y, 1.2, 40)
    expected = special.logsumexp(table, 0).sum() + stats.norm.logpdf(1.2)
    np.testing.assert_allclose(U.log_density({"shift": 1.2}), expected, 1e-12)
    assert list(U.constrain({"shift": 1.2})) == ["shift"]
    draws = U.constrain({"shift": np.full(4000, 1.2)}, KEY)["z"]
    probs = special.softmax(table, 0)[1]
    assert np.all(abs(draws.mean(0) - probs) < 4.5 * np.sqrt(probs * (1 - probs) / 4000) + 1e-3)
    again = pickle.loads(pickle.dumps(U))
    np.testing.assert_allclose(again.log_density({"shift": 1.2}), expected, 1e-12)


def test_the_index_may_be_traced_and_batched():
    def total(group):
        return jp.potential(jp.condition(grouped(group, 40), y=Y)).log_density({"shift": 1.2})

    groups = np.stack([GROUP, GROUP[::-1]])
    expected = [special.logsumexp(by_group(x, Y, 1.2, 40), 0).sum() for x in groups]
    np.testing.assert_allclose(jax.jit(jax.vmap(total))(groups), expected + stats.norm.logpdf(1.2))


def test_a_shared_regime_with_two_sites_for_each_row():
    @jp.model
    def nest(site):
        regime = site("regime", jp.Categorical(probs=[0.2, 0.5, 0.3]))
        a = site("a", jp.Bernoulli(logits=regime - 1.0), shape=(30,))
        b = site("b", jp.Binomial(2, probs=0.2 + 0.5 * a))
        site("y", jp.Normal(site("slope", jp.Normal(0, 1)) * b - a, 1 + regime))

    regime, a, b, y = np.ix_(range(3), range(2), range(3), Y[:30])
    rows = stats.bernoulli.pmf(a, special.expit(regime - 1)) * stats.binom.pmf(b, 2, 0.2 + 0.5 * a)
    rows = rows * stats.norm.pdf(y, 0.7 * b - a, 1 + regime)
    expected = np.log(rows.sum((1, 2)).prod(1) @ [0.2, 0.5, 0.3]) + stats.norm.logpdf(0.7)
    U = jp.potential(jp.condition(nest(), y=Y[:30]))
    np.testing.assert_allclose(U.log_density({"slope": 0.7}), expected, 1e-12)


@jp.model
def selection(site, X):
    used = site("used", jp.Bernoulli(probs=0.4), shape=X.shape[1:])
    site("y", jp.Normal(X @ (used * site("beta", jp.Normal(0, 1), shape=X.shape[1:])), 1))


def test_4096_joint_outcomes_may_be_used_in_any_way():
    X, beta = RNG.normal(size=(9, 12)), RNG.normal(size=12)
    used = np.array([*itertools.product([0, 1], repeat=12)])
    each = stats.bernoulli.logpmf(used, 0.4).sum(1)
    each += stats.norm.logpdf(Y[:9], (used * beta) @ X.T).sum(1)
    U = jp.potential(jp.condition(selection(X), y=Y[:9]))
    expected = special.logsumexp(each) + stats.norm.logpdf(beta).sum()
    np.testing.assert_allclose(U.log_density({"beta": beta}), expected, 1e-12)
    with pytest.raises(ValueError, match=r"'used'.* coupled by dot_general at .*test_summing.py:"):
        jp.nuts(jp.condition(selection(np.ones((9, 13))), y=Y[:9]), KEY)


@pytest.mark.parametrize(
    "couple",
    [
        jnp.cumsum,
        jnp.sort,
        lambda z: z - z.mean(),
        lambda z: z + z[::-1] * jnp.roll(z, 7),
        lambda z: z[z],
        lambda z: jnp.fft.fft(z).real,
        lambda z: jax.pure_callback(np.flip, jax.ShapeDtypeStruct(z.shape, z.dtype), z),
        lambda z: jax.lax.scan(lambda total, now: (total + now,) * 2, 0, z)[1],
    ],
)
def test_coupled_elements_are_refused_with_the_users_line(couple):
    @jp.model
    def coupled(site):
        z = site("z", jp.Bernoulli(probs=site("p", jp.Beta(1, 1))), shape=(30,))
        site("y", jp.Normal(couple(z), 1))

    with pytest.raises(ValueError, match=r"'z'.* coupled .*test_summing.py:\d+"):
        jp.potential(jp.condition(coupled(), y=Y[:30]))


def test_an_unbounded_support_suggests_truncation():
    with pytest.raises(ValueError, match=r"'n'.*unbounded.*jp.Truncated\(d, high=...\)"):
        jp.nuts({"n": jp.Poisson(3.0), "x": jp.Normal(0, 1)}, KEY)
    counts = jp.model(lambda site: site("n", jp.Poisson(3.0)))
    with pytest.raises(ValueError, match=r"'n.imputed'.*unbounded.*jp.Truncated.*jp.missing"):
        jp.nuts(jp.condition(counts(), n=jp.impute([1, None])), KEY)


def test_a_support_that_outgrows_its_potential_gives_nan():
    U = jp.potential(jp.model(lambda site, n: site("k", jp.Binomial(n, probs=0.5)))(jnp.array(3)))
    grown = jax.tree.map(lambda x: 2 * x, U)
    np.testing.assert_allclose([U.log_density({}), grown.log_density({})], [0, np.nan], atol=1e-12)


def test_an_impossible_outcome_has_no_effect_on_a_derivative():
    @jp.model
    def root(site):
        x = site("x", jp.Normal(0, 1))
        z = site("z", jp.Categorical(probs=[0.0, 0.5, 0.5]), shape=(20,))
        site.factor("f", -jnp.sqrt(z - 0.5 + x))  # NaN for the outcome that cannot be

    def by_hand(x):
        each = jnp.exp(-jnp.sqrt(jnp.array([0.5, 1.5]) + x))
        return 20 * jnp.log(each.mean()) - x**2 / 2

    U = jp.potential(root())
    for order in jax.grad, jax.hessian:
        found = jax.jit(order(lambda x: U.log_density({"x": x})))(0.2)
        np.testing.assert_allclose(found, order(by_hand)(0.2), 1e-10)


def test_a_long_chain_keeps_its_digits_in_float32():
    example = EXAMPLES["switching"]
    z = somewhere(example.posteriors(5)[0])
    expected = density_and_gradient(example.posteriors(20_000)[1], z)
    with jax.enable_x64(False):
        assert_trees_close(density_and_gradient(example.posteriors(20_000)[0], z), expected, 2e-4)


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (jp.OneHotCategorical(probs=[0.25, 0.75]), [[1, 0], [0, 1]]),
        (jp.Multinomial(2, probs=[0.25, 0.75]), [[2, 0], [1, 1], [0, 2]]),
    ],
    ids=["one-hot", "multinomial"],
)
def test_vectors_of_counts(family, values):
    @jp.model
    def counted(site):
        site("y", jp.Normal(site("z", family, shape=(20,)) @ jnp.array([-1.0, 2.0]), 1))

    values = np.array(values)
    prior = stats.multinomial.pmf(values, values[0].sum(), [0.25, 0.75])
    expected = np.log(stats.norm.pdf(Y[:20, None], values @ [-1, 2]) @ prior).sum()
    U = jp.potential(jp.condition(counted(), y=Y[:20]))
    np.testing.assert_allclose(U.log_density({}), expected, 1e-6)


@jp.model
def smokers(site):
    smokes = site("smokes", jp.Bernoulli(probs=site("p", jp.Uniform(0, 1))), shape=(40,))
    site("y", jp.Normal(2.0 * smokes, 1))


SMOKES = np.where(np.arange(40) % 2, np.nan, Y[:40] > 0.7)


def test_gaps_in_discrete_data():
    U = jp.potential(jp.condition(smokers(), smokes=jp.impute(SMOKES), y=Y[:40]))
    table, gaps = stats.norm.pdf(Y[:40], [[0], [2]]) / 2, np.isnan(SMOKES)
    rows = np.where(gaps, table.sum(0), np.where(SMOKES == 1, table[1], table[0]))
    np.testing.assert_allclose(U.log_density({"p": 0.0}), np.log(rows / 4 ** (1 / 40)).sum())
    draws = U.constrain({"p": np.zeros(3000)}, KEY)["smokes.imputed"]
    assert draws.shape == (3000, 20) and draws.dtype.kind == "i"
    assert_frequencies(np.bincount(draws[:, 3], minlength=2), table[:, gaps][:, 3])


MOVES = np.array([[0.8, 0.2], [0.35, 0.65]])


@jp.model
def hidden(site, length):
    gap = site("gap", jp.Normal(0, 1))

    def step(site, state, _):
        state = site("z", jp.Categorical(probs=jnp.asarray(MOVES)[state]))
        site("y", jp.Normal(gap * state, 1))
        return state, None

    site.scan(step, 0, jnp.arange(length))


def paths_of(y, gap):
    """Every path, its log prior, and the log density of each step's data."""
    paths = np.array([*itertools.product([0, 1], repeat=len(y))])
    prior = np.log(MOVES[np.pad(paths, ((0, 0), (1, 0)))[:, :-1], paths]).sum(1)
    return paths, prior, stats.norm.logpdf(y, gap * paths)


def test_whole_paths_of_a_chain_are_drawn_exactly():
    _, prior, scores = paths_of(Y[:4], 1.0)
    U = jp.potential(jp.condition(hidden(4), y=Y[:4]))
    draws = np.asarray(U.constrain({"gap": np.ones(20_000)}, KEY)["z"])
    assert_frequencies(np.bincount(draws @ [8, 4, 2, 1]), special.softmax(prior + scores.sum(1)))


def test_the_log_likelihood_of_a_chain_is_that_of_a_step_given_all_others():
    _, prior, scores = paths_of(Y[:6], 1.5)
    joint = (prior + scores.sum(1))[:, None]
    expected = special.logsumexp(joint) - special.logsumexp(joint - scores, 0)
    found = jp.log_likelihood(jp.condition(hidden(6), y=Y[:6]), {"gap": np.full(2, 1.5)})
    np.testing.assert_allclose(found["y"], [expected] * 2, 1e-10)


def test_the_log_likelihood_of_a_row_is_given_the_others_of_its_group():
    table = by_group(GROUP, Y, 1.2, 40)[:, GROUP]
    without = table - stats.norm.logpdf(Y, [[0], [1.2]])
    expected = special.logsumexp(table, 0) - special.logsumexp(without, 0)
    draws = {"shift": 1.2, "z": np.zeros(7, int)}  # of some other data
    found = jp.log_likelihood(jp.condition(grouped(GROUP, 40), y=Y), draws)
    np.testing.assert_allclose(found["y"], expected, 1e-10)


def test_the_log_likelihood_sums_a_rows_gap_out():
    posterior = jp.condition(smokers(), smokes=jp.impute(SMOKES), y=Y[:40])
    found, gaps = jp.log_likelihood(posterior, {"p": 0.3}), np.isnan(SMOKES)
    either = np.log([0.7, 0.3] @ stats.norm.pdf(Y[:40], [[0], [2]]))
    np.testing.assert_allclose(
        found["y"], np.where(gaps, either, stats.norm.logpdf(Y[:40], 2 * SMOKES))
    )
    np.testing.assert_allclose(found["smokes"], np.where(gaps, 0, np.log(0.7 - 0.4 * SMOKES)))


def test_the_log_likelihood_is_at_the_draws_of_what_cannot_be_summed():
    X, values = RNG.normal(size=(9, 20)), {"used": np.arange(20) % 2, "beta": np.ones(20)}
    found = jp.log_likelihood(jp.condition(selection(X), y=Y[:9]), values)
    np.testing.assert_allclose(found["y"], stats.norm.logpdf(Y[:9], X[:, 1::2].sum(1)))


def test_the_posterior_of_a_mixtures_components():
    mixture = jp.Mixture(jp.Categorical(probs=[0.3, 0.7]), jp.Normal([0.0, 2.0], 1))
    x = np.array([-1.0, 1.0, 60.0])
    expected = special.log_softmax(np.log([0.3, 0.7]) + stats.norm.logpdf(x[:, None], [0, 2]), 1)
    np.testing.assert_allclose(mixture.posterior(x).logits, expected, atol=1e-12)


TIMES = np.random.default_rng(2).gamma(3.0, size=20)
COUNTS, VECTORS = np.ceil(TIMES), np.random.default_rng(3).normal(size=(20, 12))


def hollow(a):
    """Too wide for the factors that are written out element by element."""
    return np.eye(12) * a[..., None, None] + 0.5


# For a parameter a of each row: the family, the data, and SciPy's scores.
WITH_LOOPS_INSIDE = {
    "censored": (
        lambda a: jp.Gamma(a, 1.0),
        lambda: jp.between(TIMES, np.inf),
        lambda a: stats.gamma.logsf(TIMES, a),
    ),
    "truncated": (
        lambda a: jp.Truncated(jp.Poisson(a), low=1),
        lambda: COUNTS,
        lambda a: stats.poisson.logpmf(COUNTS, a) - np.log(-np.expm1(-a)),
    ),
    "summed tail": (
        lambda a: jp.BetaBinomial(a, 2.0, 12),
        lambda: jp.between(-1, COUNTS),
        lambda a: stats.betabinom.logcdf(COUNTS, 12, a, 2),
    ),
    "wide": (
        lambda a: jp.MultivariateNormal(covariance_matrix=hollow(a)),
        lambda: VECTORS,
        lambda a: stats.multivariate_normal(cov=hollow(a)).logpdf(VECTORS),
    ),
    "mapped": (
        lambda a: jp.Normal(jax.lax.map(lambda x: jnp.polyval(jnp.arange(3.0), x), a), 1.0),
        lambda: TIMES,
        lambda a: stats.norm.logpdf(TIMES, a + 2),
    ),
}


@pytest.mark.parametrize("name", WITH_LOOPS_INSIDE)
def test_a_loop_that_treats_rows_apart_couples_none(name):
    family, data, score = WITH_LOOPS_INSIDE[name]

    @jp.model
    def classes(site):
        z = site("z", jp.Bernoulli(probs=0.3), shape=(20,))
        site("y", family(1.5 + z * jnp.exp(site("gap", jp.Flat()))))

    def by_hand(gap):
        low, high = (score(np.asarray(a)) for a in (1.5, 1.5 + np.exp(gap)))
        return np.logaddexp(np.log(0.7) + low, np.log(0.3) + high).sum()

    value, slope = density_and_gradient(jp.condition(classes(), y=data()), {"gap": 0.4})
    np.testing.assert_allclose(value, by_hand(0.4), 1e-9)
    np.testing.assert_allclose(slope["gap"], (by_hand(0.40001) - by_hand(0.39999)) / 2e-5, 1e-6)


def test_a_map_whose_steps_each_read_every_row_is_refused():
    @jp.model
    def shared(site):
        z = site("z", jp.Bernoulli(probs=0.3), shape=(20,))
        site("y", jp.Normal(jax.lax.map(lambda own: own + z.sum(), z), site("s", jp.HalfNormal())))

    with pytest.raises(ValueError, match="coupled"):
        jp.potential(jp.condition(shared(), y=TIMES))


def test_an_effect_whose_shape_follows_a_discrete_unknown_stays_as_it_is():
    @jp.model
    def robust(site):
        z = site("z", jp.Bernoulli(probs=0.3), shape=(20,))
        site("effect", jp.StudentT(jnp.where(z, 2.0, 30.0), site("mean", jp.Normal()), 1.0))

    assert survey(Target.of(robust())) is None


def test_a_change_point_over_many_rows_is_refused_or_written_by_sums():
    y = np.random.default_rng(0).poisson(np.repeat([3, 1], 2500))

    @jp.model
    def change_point(site, by_sums):
        change, rate = (
            site("change", jp.DiscreteUniform(0, 4999)),
            site("rate", jp.Gamma(1, 1), shape=2),
        )
        if by_sums:
            before, after = (jp.Poisson(own).log_prob(y) for own in rate)
            site.factor("y", after.sum() + jnp.cumsum(before - after)[change])
        else:
            site.factor("y", jp.Poisson(jnp.where(np.arange(5000) <= change, *rate)).log_prob(y))

    with pytest.raises(ValueError, match=r"'change' takes too long .* 25,000,000 numbers"):
        jp.potential(change_point(False))
    before, after = stats.poisson.logpmf(y, [[3], [1]])
    exact = (
        special.logsumexp(after.sum() + np.cumsum(before - after)) - np.log(5000) - 4 + np.log(3)
    )
    np.testing.assert_allclose(
        jp.potential(change_point(True)).log_density({"rate": np.log([3, 1])}), exact, 1e-5
    )
