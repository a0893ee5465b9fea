"""What a model says about data, given draws of its unknowns or none."""

from typing import Any

from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_key, as_names, as_shape
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.models.model import Model, require_model, split_key
from jaxprob.models.prediction.fitted import Fitted
from jaxprob.models.prediction.forward import Forward
from jaxprob.models.prediction.matching import Match
from jaxprob.models.prediction.plan import Options, Plan
from jaxprob.models.prediction.soundness import check_factors, require_kept_data_in_place
from jaxprob.models.trace import kept_values
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


@lenient
@apart_from_the_current_mesh()
def predict(
    model: Model, key: Any, draws: Any, *, resample: Any = (), keep: Any = (), extend: Any = ()
) -> dict[str, Array]:
    """Run the model forward once for each draw, sampling p(other sites | draw).

    A site is drawn if it is observed, if `draws` lacks it, or if `resample` names it or a site on
    which it depends, or if it depends on one that `jp.do` has set. The result holds each site of
    which any part was drawn or that an option names, each observed one in its data's shape, and the
    recorded values, computed afresh. The draws' leading axes, usually (chain, draw), come first.

    Args:
        model: The fitted model, or the same function with other arguments.
        key: A JAX random key.
        draws: A run, a mode or an approximation, or their dicts. New data is read as the fit's was:
            by its labels, its columns and the statistics of its rows. A group that the fit has not
            seen is drawn afresh, once for all its rows. A plain dict is read by position.
        resample: Sites to draw afresh, though there are draws of them.
        keep: Observed sites that stay at their data. Their gaps are drawn given the rest. Also
            unknowns that stay at their draws, though the rows or an intervention have changed.
        extend: Sites that are longer than in the fit. The fitted entries stay, and the rest are
            drawn given them.

    >>> @jp.model
    ... def line(site, x):
    ...     site("y", jp.Normal(site("slope", jp.Normal(0, 1)) * x, 0.5))
    >>> draws = {"slope": jnp.ones((4, 100))}
    >>> jp.predict(line([1, 2, 3]), jax.random.key(0), draws)["y"].shape
    (4, 100, 3)
    """
    require_model(model, "The first argument of predict")
    fitted, options = Fitted.of(draws), Options(*map(as_names, (resample, keep, extend)))
    return _forward(Match.of(model, fitted.memory), as_key(key), fitted, options)


@lenient
@apart_from_the_current_mesh()
def prior_predictive(model: Model, key: Any, shape: Any = ()) -> dict[str, Array]:
    """Draws from p(unknowns) p(data | unknowns): the model run forward as if it had no data.

    The result has every site and recorded value, with `shape` in front. An observed site has its
    data's shape. A factor is left out, with a warning, and an improper prior is an error.

    >>> @jp.model
    ... def coin(site):
    ...     site("heads", jp.Bernoulli(probs=site("bias", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(coin(), heads=[1, 0, 1])
    >>> jp.prior_predictive(posterior, jax.random.key(0), (500,))["heads"].shape
    (500, 3)
    """
    require_model(model, "The first argument of prior_predictive")
    nothing, options = Fitted({}), Options(resample=(), keep=(), extend=())
    return _forward(Match.of(model, nothing.memory), as_key(key), nothing, options, as_shape(shape))


def _forward(
    match: Match, key: Array, fitted: Fitted, options: Options, shape: Shape | None = None
) -> dict[str, Array]:
    flow = match.model._check_data(match.outline, match.counts_to_check() if fitted.draws else {})
    plan = Plan.of(match, flow, fitted, options)
    check_factors(match.outline, flow, plan, is_prior=shape is not None)
    require_kept_data_in_place(flow, plan, options)
    leading = plan.shape if shape is None else shape

    def predict_all(forward: Forward, key: Array, draws: dict[str, Array]) -> dict[str, Array]:
        def predict_one(inputs: tuple[Array, dict[str, Array]]) -> dict[str, Array]:
            values = kept_values(forward.run(*inputs))
            return {
                n: match.for_own_groups(n, x) for n, x in values.items() if n not in plan.hidden
            }

        return map_in_blocks(predict_one, (split_key(key, leading), draws), leading)

    return call_traced(predict_all, *with_automatic_axes((plan.forward, key, plan.draws)))
