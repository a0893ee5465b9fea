"""Any continuous marginals, with the dependence of a multivariate normal."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.core.arrays import Shape, concretely
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions import tails
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution, require_scalar_distribution
from jaxprob.distributions.multivariate.covariance import gram, log_det_lower
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.special import triangular
from jaxprob.special.normal_tail import log_ndtr

Whiten = Callable[[Array], tuple[Array, Array]]


def _derive_matrix(**given: Array) -> Array:
    if "correlation_matrix" in given:
        return given["correlation_matrix"]
    return gram(jnp.tril(given["correlation_cholesky"]))


def _derive_cholesky(**given: Array) -> Array:
    if "correlation_cholesky" in given:
        return jnp.tril(given["correlation_cholesky"])
    return triangular.cholesky(given["correlation_matrix"])


class GaussianCopula(Distribution):
    """A vector whose normal scores, z_i = Phi^-1(F_i(x_i)), are normal with the correlations R.

    p(x) = N(z; 0, R) prod(p_i(x_i) / N(z_i; 0, 1)). `marginal_dist` is one continuous distribution
    whose last batch axis broadcasts to n, or a list of n, whose families may differ. Give exactly
    one of `correlation_matrix` and `correlation_cholesky`, of shape `(..., n, n)`.

    >>> d = jp.GaussianCopula([jp.Exponential(2), jp.Normal(3, 1)], [[1, 0.6], [0.6, 1]])
    >>> print(d.mean())
    [0.5 3. ]
    """

    marginal_dist: Distribution | Sequence[Distribution]
    correlation_matrix: Parameter = alternative(
        constraints.corr_matrix, _derive_matrix, default=None, kw_only=False
    )
    correlation_cholesky: Parameter = alternative(
        constraints.corr_cholesky, _derive_cholesky, default=None, kw_only=True
    )

    def __post_init__(self) -> None:
        if isinstance(self.marginal_dist, Sequence):
            vars(self)["marginal_dist"] = tuple(self.marginal_dist)
        super().__post_init__()

    @property
    def support(self) -> constraints.Constraint:
        first, *others = supports = [part.support for part in self._marginals]
        if all(first._is_same_as(other) for other in others):
            return first
        with concretely(supports):
            lows, highs = zip(*(support._bounds() for support in supports), strict=True)
            return Interval.closed_between(_side_by_side(lows), _side_by_side(highs))

    @property
    def event_shape(self) -> Shape:
        (matrix,) = self._given().values()
        return matrix.shape[-1:]

    @property
    def reparameterized(self) -> bool:
        return not any(part._is_piecewise for part in self._marginals)

    def log_prob(self, x: Any) -> Array:
        return self._log_density(x, jnp.ones(self.event_shape, bool), self._normal._whiten)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._log_density(x, observed, lambda z: self._normal._whiten_observed(z, observed))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        normal = self._normal._with(loc=jnp.zeros(self._draw_shape(()), self._dtype))
        return self._from_scores(normal.sample(key, shape))

    def mean(self) -> Array:
        return self._each(lambda d: d._on_the_line().mean())

    def variance(self) -> Array:
        return self._each(lambda d: d._on_the_line().variance())

    def median(self) -> Array:
        return self._each(lambda d: d.median())

    def entropy(self) -> Array:
        each = jnp.broadcast_to(self._each(lambda d: d.entropy()), self._draw_shape(()))
        return each.sum(-1) + log_det_lower(self.correlation_cholesky)

    @property
    def _marginals(self) -> Sequence[Distribution]:
        given = self.marginal_dist
        return given if isinstance(given, Sequence) else (given,)

    @property
    def _normal(self) -> MultivariateNormal:
        """That of the scores."""
        factor = self.correlation_cholesky
        return MultivariateNormal._unchecked(
            loc=jnp.zeros(factor.shape[:-1], factor.dtype),
            covariance_matrix=None,
            precision_matrix=None,
            scale_tril=factor,
        )

    def _each(self, f: Callable[..., Array], *vectors: Array) -> Array:
        """`f(marginal, *its elements)`, with the results along the last axis."""
        if isinstance(self.marginal_dist, Distribution):
            return f(self.marginal_dist, *vectors)
        parts = enumerate(self.marginal_dist)
        return _side_by_side([f(part, *(x[..., i] for x in vectors)) for i, part in parts])

    def _to_scores(self, x: Array) -> Array:
        """By the smaller tail, so that both keep their digits. They are infinite at the ends."""
        below = self._each(lambda d, x: d.log_cdf(x), x)
        above = self._each(lambda d, x: d.log_sf(x), x)
        upper = above < below
        smaller = jnp.where(upper, above, below)
        is_end = smaller == -jnp.inf
        standard = Normal(jnp.zeros((), x.dtype), 1)
        z = tails.invert(standard, jnp.where(is_end, -1, smaller), upper)
        return jnp.where(is_end, jnp.where(upper, jnp.inf, -jnp.inf), z)

    def _from_scores(self, z: Array) -> Array:
        return self._each(tails.invert, log_ndtr(jnp.where(z > 0, -z, z)), z > 0)

    def _log_density(self, x: Array, observed: Array, whiten: Whiten) -> Array:
        z = jnp.where(observed, self._to_scores(x), 0)
        # Towards an end of its support, the density falls to 0 unless the element is independent.
        is_tied = ((self.correlation_matrix != 0) & observed[..., None, :]).sum(-1) > 1
        is_impossible = (jnp.isinf(z) & is_tied).any(-1)
        z = jnp.where(jnp.isinf(z), 0, z)
        white, log_det = whiten(z)
        own = jnp.where(observed, self._each(lambda d, x: d.log_prob(x), x), 0)
        total = (own + (z - white) * (z + white) / 2).sum(-1) - log_det
        return jnp.where(is_impossible, -jnp.inf, total)

    def _absorbed_axes(self) -> tuple[int, ...]:
        return (1,) if isinstance(self.marginal_dist, Distribution) else (0,) * len(self._marginals)

    def _check_structure(self) -> None:
        super()._check_structure()
        for part in self._marginals:
            require_scalar_distribution(part, "GaussianCopula's marginal_dist")
            if part._has_atoms:
                raise ValueError(
                    f"GaussianCopula's marginal_dist must be continuous, but has {part!r:.80}. For"
                    " counts or classes, give them a latent MultivariateNormal."
                )
        (size,), given = self.event_shape, self.marginal_dist
        is_listed = isinstance(given, Sequence)
        count = len(given) if isinstance(given, Sequence) else (1, *given.batch_shape)[-1]
        if count != size and (is_listed or count != 1):
            raise ValueError(
                f"GaussianCopula has {count} marginals, in its list or along the last batch axis,"
                f" but its correlations are for {size}."
            )


def _side_by_side(columns: Sequence[Array | float]) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*columns), -1)
