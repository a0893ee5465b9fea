"""Small random models with discrete unknowns, and what brute force says of them."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxprob as jp

SHAPES = [(), (), (2,), (3,), (4,), (5,), (2, 2), (3, 2)]
INDICES = {size: np.random.default_rng(size).integers(size, size=(2, 4)) for size in range(1, 9)}


def shifted_in_a_scan(x, _):
    return jax.lax.scan(lambda last, now: (now, jnp.sin(last + 2 * now)), 0 * x[0] + 0.3, x)[1]


def shifted_twice(x, _):
    def step(last, now):
        return (now, last[0]), now * last[0] - last[1]

    return jax.lax.scan(step, (jnp.zeros(x.shape[1:]), jnp.ones(x.shape[1:])), x)[1]


def doubled_while_small(x, _):
    count = jax.lax.stop_gradient(x).ravel()[0]
    return x * jax.lax.while_loop(lambda n: n < 2, lambda n: 2 * abs(n) + 0.5, count)


@jax.custom_jvp
def swapped_product(x):
    return x * x[::-1]


swapped_product.defjvp(lambda x, t: (swapped_product(*x), x[0] * t[0][::-1] + t[0] * x[0][::-1]))

# Each takes an array of at least one axis, and the model's index arrays by the size they index.
KEEPING_APART = [
    lambda x, _: x.ravel(),
    lambda x, _: x.T,
    lambda x, _: x[::-1],
    lambda x, _: x[len(x) // 2 :],
    lambda x, _: x[::2],
    lambda x, _: x[-1],
    lambda x, _: jnp.roll(x, 1, 0).at[0].set(0.5),
    lambda x, _: jnp.repeat(x, 2, 0),
    lambda x, _: jnp.tile(x, 2),
    lambda x, _: jnp.pad(x, 1),
    lambda x, _: x[..., None] * jnp.array([1.0, -0.5]),
    lambda x, _: jnp.concatenate([x[1:], 2 * x[:1]]),
    lambda x, _: x[INDICES[len(x)][0]],
    lambda x, data: x[data[len(x)][0]],
    lambda x, data: x[data[len(x)][0]],
    lambda x, data: x[data[len(x)][1]],
    lambda x, data: jnp.take(x, data[x.shape[-1]][0], -1),
    lambda x, data: jax.lax.dynamic_slice_in_dim(x, data[len(x)][0, 0], (len(x) + 1) // 2),
    lambda x, _: jnp.stack([x, x**2], -1) @ jnp.array([0.5, 0.2]),
    lambda x, _: jax.nn.softmax(x[..., None] * jnp.arange(3.0))[..., 1],
    lambda x, _: jax.vmap(lambda a: jax.lax.cond(a.sum() > 0, jnp.sin, jnp.cos, a))(x),
    lambda x, _: jax.nn.relu(x + 0.1),
    shifted_in_a_scan,
    shifted_twice,
]
COUPLING = [
    lambda x, _: x.sum(-1),
    lambda x, _: x - x.mean(),
    lambda x, _: x.cumsum(0),
    lambda x, _: x + jnp.roll(x, 1, 0),
    lambda x, _: x[1:] * x[:-1] if len(x) > 1 else x,
    lambda x, _: jnp.sort(x, 0),
    lambda x, _: jnp.fft.fft(x).real,
    lambda x, _: jnp.linalg.solve(jnp.eye(len(x)) + 0.2, x.reshape(len(x), -1)),
    lambda x, _: jax.lax.scan(lambda total, now: (0.5 * total + now,) * 2, 0 * x[0], x)[1],
    lambda x, _: jax.ops.segment_sum(x, np.arange(len(x)) // 2, len(x)),
    lambda x, data: jnp.zeros_like(x).at[data[len(x)][0, : len(x)]].add(x[:4]),
    lambda x, data: x[data[len(x)][0]] * x[data[len(x)][1]],
    lambda x, _: x[(x.ravel()[0] > 0).astype(int) % len(x)] + x,
    lambda x, _: swapped_product(x),
    doubled_while_small,
]
PAIRING = [
    lambda a, b: a + 0.7 * b if a.shape == b.shape else a * b.ravel()[0],
    lambda a, b: a.ravel()[: b.size] * b.ravel()[: a.size],
    lambda a, b: a.ravel()[:3, None] - b.ravel()[:2],
    lambda a, b: jnp.concatenate([a.ravel()[:4], b.ravel()[:4]]),
    lambda a, b: jnp.stack([a.ravel()[: b.size], b.ravel()[: a.size]], -1) @ jnp.array([1, -0.6]),
]


def body(site, seed, data):
    rng, theta = np.random.default_rng(seed), site("theta", jp.Normal(0, 1), shape=(3,))
    pool, outcomes = [], 1

    def one_of(options):
        return options[rng.integers(len(options))]

    def grow():
        x = jnp.atleast_1d(one_of(pool[-3:]))
        if (kind := rng.uniform()) < 0.25:
            new = one_of(PAIRING)(x, one_of(pool))
        else:
            new = one_of(KEEPING_APART if kind < 0.85 else COUPLING)(x, data)
        if 0 < new.size <= 16 and max(new.shape, default=1) <= 8:
            pool.append(new)

    for number in range(rng.integers(1, 4)):
        shape, count = one_of(SHAPES), int(rng.integers(2, 4))
        if outcomes * count ** np.prod(shape) > 1000:
            continue
        outcomes *= count ** np.prod(shape)
        alike = [x for x in pool if x.shape in (shape, ())]
        shift = one_of(alike)[..., None] if alike and rng.uniform() < 0.6 else theta[2]
        d = jp.Categorical(logits=shift * theta[:count]).broadcast_to(shape)
        z = site(f"z{number}", d)
        pool.append(one_of([theta[z], z * theta[0] - 0.4, jnp.where(z == 1, theta[1], 0.3)]))
        for _ in range(rng.integers(3)):
            grow()
    for number in range(rng.integers(1, 4)):
        grow()
        site(f"y{number}", jp.Normal(one_of(pool[-2:]), jnp.exp(0.2 * theta[1])))
    if rng.uniform() < 0.3:  # outcomes that are impossible, and whose slope is infinite
        site.factor("wall", jnp.log(jnp.where(z.ravel()[:2] == 0, 0, 1) * jnp.exp(theta[0])))


program = jp.model(body, exclude_unused=True)


def random_posterior(seed):
    model = program(seed, {size: jnp.asarray(x) for size, x in INDICES.items()})
    rng = np.random.default_rng([seed, 1])
    shapes = model.event_shape
    return jp.condition(model, {n: rng.normal(size=s) for n, s in shapes.items() if n[0] == "y"})


class BruteForce(NamedTuple):
    """Every joint outcome of the discrete sites, scored by `log_prob`, which sums nothing."""

    posterior: jp.Model
    outcomes: dict

    @classmethod
    def of(cls, posterior, counts):
        """`counts` has the number of values of each site's elements, which start at 0."""
        shapes = {name: posterior.event_shape[name] for name in counts}
        each = [
            np.array([*itertools.product(range(counts[name]), repeat=int(np.prod(shape)))], int)
            for name, shape in shapes.items()
        ]
        rows = np.indices([len(x) for x in each]).reshape(len(each), -1)
        found = zip(shapes.items(), each, rows, strict=True)
        return cls(posterior, {n: x[own].reshape(len(own), *s) for (n, s), x, own in found})

    def each(self, theta):
        """The log joint density of each outcome, and its gradient."""

        def log_joint(theta, outcome):
            return self.posterior.log_prob(outcome | {"theta": theta})

        return jax.vmap(jax.value_and_grad(log_joint), (None, 0))(theta, self.outcomes)
