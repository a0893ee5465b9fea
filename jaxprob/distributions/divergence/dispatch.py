"""Finding the rule for a pair of distributions."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape, broadcast_shapes, is_traced
from jaxprob.core.derivatives import as_if
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.parameters import sum_over_last
from jaxprob.core.pytree import Pytree
from jaxprob.core.strictness import lenient_inside
from jaxprob.distributions import edges
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.joint import Joint
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.discrete.binomial import Binomial
from jaxprob.distributions.discrete.delta import Delta
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.divergence import crossed
from jaxprob.distributions.divergence.alike import RULES
from jaxprob.distributions.divergence.by_moments import by_moments
from jaxprob.distributions.divergence.estimates import by_sampling
from jaxprob.distributions.divergence.gaussian import between_gaussians, is_gaussian
from jaxprob.distributions.relaxed.relaxed_bernoulli import RelaxedBernoulli
from jaxprob.distributions.relaxed.relaxed_one_hot_categorical import RelaxedOneHotCategorical
from jaxprob.distributions.special_case import SpecialCase
from jaxprob.safe import exclude_unused


@lenient_inside
def kl_divergence(
    p: Distribution, q: Distribution, *, key: Any = None, num_samples: int = 16
) -> Array:
    """KL(p || q) = E_p[log p(X) - log q(X)], in nats, for each element of the broadcast batch.

    It is inf where p has mass that q lacks. A pair without a formula raises `NotImplementedError`,
    unless there is a `key`. It then gets the mean over `num_samples` draws of p, whose value and
    derivatives are unbiased. A family of your own adds a formula by defining `kl_to(q)` or
    `kl_from(p)`.

    >>> print(jp.kl_divergence(jp.Normal([0, 2], 1), jp.Normal(0, 1)))
    [0. 2.]
    """
    return _Question.of(key, num_samples, is_cross=False).about(p, q)


@lenient_inside
def cross_entropy(
    p: Distribution, q: Distribution, *, key: Any = None, num_samples: int = 16
) -> Array:
    """-E_p[log q(X)], in nats, for each element of the broadcast batch.

    It is exact wherever p has an entropy and the pair has a KL divergence. Otherwise it needs a
    `key`, as `kl_divergence` does. With soft targets as p, it is a classifier's loss.

    >>> loss = jp.cross_entropy(jp.Bernoulli(probs=[0, 0.3]), jp.Bernoulli(logits=0))
    >>> print(jnp.exp(loss).round(3))
    [2. 2.]
    """
    return _Question.of(key, num_samples, is_cross=True).about(p, q)


class _Question(Pytree):
    """A cross entropy or a KL divergence, and how to estimate the parts that have no rule."""

    key: Array | None
    num_samples: int
    is_cross: bool

    @classmethod
    def of(cls, key: Any, num_samples: Any, is_cross: bool) -> "_Question":
        key = key if key is None else as_key(key)
        return cls(key, as_count(num_samples, "num_samples"), is_cross)

    def about(self, p: Distribution, q: Distribution) -> Array:
        if isinstance(p, Joint) or isinstance(q, Joint):
            return self._part_by_part(p, q)
        require_distribution(p, "p")
        require_distribution(q, "q")
        if p.event_shape != q.event_shape:
            raise ValueError(
                f"p and q must have one event shape, not {p.event_shape} and {q.event_shape}."
            )
        shape = _batch_of(p, q)
        is_mapped = isinstance(p, Transformed) and isinstance(q, Transformed)
        if is_mapped and self.key is None and not is_traced(p, q):
            with jax.ensure_compile_time_eval():
                if not _share_their_bijector(p, q):
                    raise NotImplementedError(
                        f"The {self.name} needs p and q to share their bijector. Pass key= for an"
                        " unbiased estimate."
                    )
        return _guarded(shape, self, p, q)

    @property
    def name(self) -> str:
        return "cross entropy" if self.is_cross else "KL divergence"

    def estimate(self, p: Distribution, q: Distribution) -> Array:
        if self.key is None:
            raise NotImplementedError(
                f"There is no formula for the {self.name} from {type(p).__name__} to"
                f" {type(q).__name__}. Pass key= for an unbiased estimate."
            )
        return by_sampling(p, q, self.key, self.num_samples, with_own_density=not self.is_cross)

    def _part_by_part(self, p: Distribution, q: Distribution) -> Array:
        if not (isinstance(p, Joint) and isinstance(q, Joint) and p._layout.is_like(q._layout)):
            raise ValueError(
                f"If p or q is a Joint, both must be, with one structure. But p is {p!r:.200}, and"
                f" q is {q!r:.200}."
            )
        _batch_of(p, q)
        terms = []
        for i, pair in enumerate(zip(p._layout.parts, q._layout.parts, strict=True)):
            key = None if self.key is None else jax.random.fold_in(self.key, i)
            terms.append(self._with(key=key).about(*pair))
        return sum(terms[1:], terms[0])


def _batch_of(p: Distribution, q: Distribution) -> Shape:
    try:
        return broadcast_shapes(p.batch_shape, q.batch_shape)
    except ValueError:
        raise ValueError(
            f"The batch shapes of p and q must broadcast: {p.batch_shape} and {q.batch_shape}."
        ) from None


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _guarded(shape: Shape, question: _Question, p: Distribution, q: Distribution) -> Array:
    dtype = edges.precision(p, *jax.tree.leaves(q))
    result = jnp.broadcast_to(_answer(question, *edges.promote((p, q), dtype)), shape)
    result = jnp.where(result == jnp.inf, jnp.inf, result)  # with a gradient of 0
    return edges.nan_unless(p._is_valid() & q._is_valid(), result, dtype)


def _answer(question: _Question, p: Distribution, q: Distribution) -> Array:
    """By the first rule that applies."""
    first, last = (crossed.directly, _by_entropy) if question.is_cross else (_by_own, _by_table)
    for rule in first, lambda p, q: _through_combinators(question, p, q), last:
        try:
            result = rule(p, q)
        except NotImplementedError:
            if question.key is None:
                raise
            continue
        if result is NotImplemented:
            continue
        if question.key is not None and isinstance(p, Binomial) and isinstance(q, Binomial):
            return jnp.where(p.total_count < q.total_count, question.estimate(p, q), result)
        return result
    return question.estimate(p, q)


def _by_own(p: Distribution, q: Distribution) -> Any:
    result = p.kl_to(q)
    return q.kl_from(p) if result is NotImplemented else result


def _by_table(p: Any, q: Any) -> Any:
    if is_gaussian(p) and is_gaussian(q):
        return between_gaussians(p, q)
    return RULES.get((type(p), type(q)), by_moments)(p, q)


def _by_entropy(p: Distribution, q: Distribution) -> Any:
    with contextlib.suppress(NotImplementedError):
        return p.entropy() + kl_divergence(p, q)
    return NotImplemented


def _through_combinators(question: _Question, p: Any, q: Any) -> Any:
    if isinstance(p, Delta):
        return (0 if question.is_cross else p.log_density) - q.log_prob(p.v)
    if isinstance(p, SpecialCase) or isinstance(q, SpecialCase):
        return question.about(*(d._general if isinstance(d, SpecialCase) else d for d in (p, q)))
    if isinstance(p, Masked) or isinstance(q, Masked):
        kept = functools.reduce(jnp.logical_and, (d.mask for d in (p, q) if isinstance(d, Masked)))
        bases = [d.base if isinstance(d, Masked) else d for d in (p, q)]
        return exclude_unused(lambda: jnp.where(kept, question.about(*bases), 0))()
    if type(p) is not type(q):
        return NotImplemented
    if isinstance(p, Independent):
        (own, ndims), (other, other_ndims) = _unnested(p), _unnested(q)
        if ndims == other_ndims:
            return sum_over_last(question.about(own, other), ndims)
    return NotImplemented if question.is_cross else _through_a_bijector(question, p, q)


def _unnested(d: Distribution) -> tuple[Distribution, int]:
    """What lies inside every `Independent`, and how many axes they take in all."""
    if not isinstance(d, Independent):
        return d, 0
    base, ndims = _unnested(d.base)
    return base, ndims + d.ndims


def _through_a_bijector(question: _Question, p: Any, q: Any) -> Any:
    """A shared bijector changes no divergence, and before it no draw has rounded onto an edge."""
    if type(p) is RelaxedBernoulli and question.key is not None:
        return question.about(p._of_logit, q._of_logit)
    if type(p) is RelaxedOneHotCategorical and question.key is not None:
        return question.about(p._of_logs, q._of_logs)
    if not isinstance(p, Transformed) or (same := _share_their_bijector(p, q)) is False:
        return NotImplemented
    of_bases = question.about(p._joint_base(), q._joint_base())
    if question.key is None or not jax.tree.leaves(p.bijector):
        return of_bases * jnp.where(same, 1, jnp.nan)
    # Only the estimate has the slopes in the parameters of the bijectors.
    estimate = question.estimate(p, q)
    return as_if(estimate, jnp.where(same, of_bases, estimate))


def _share_their_bijector(*pair: Any) -> Any:
    (ours, structure), (theirs, other) = (jax.tree.flatten(d.bijector) for d in pair)
    if len({structure, other}) > 1:
        return False
    try:
        flags = [jnp.all(a == b) for a, b in zip(ours, theirs, strict=True)]
    except (TypeError, ValueError):  # networks of different sizes
        return False
    return jnp.array(flags, bool).all()
