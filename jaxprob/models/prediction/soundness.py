"""A forward run draws each site given only those before it. That must be all that bears on it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.core.display import listing, warn
from jaxprob.models.flow import Flow, sites_among
from jaxprob.models.outline import Outline
from jaxprob.models.prediction.forward import Forward
from jaxprob.models.prediction.plan import Options, Plan
from jaxprob.models.rewriting.imputation import SUFFIX
from jaxprob.models.trace import Variable
from jaxprob.tracing.staging import call_traced

_TRIALS = 16  # so that a discrete site is all but sure to take two values


def check_factors(outline: Outline, flow: Flow, plan: Plan, is_prior: bool) -> None:
    """Before the data, a factor may well be likelihood, and rightly left out."""
    for name in outline.of_kind("factor"):
        if drawn := sorted(_parents(flow, name).difference(plan.forward.carried)):
            advice = "Put it into the distribution of a site, or sample the model with jp.nuts."
            if not is_prior:
                raise ValueError(
                    f"predict would draw {listing(drawn)} as if the factor {name!r} were not there."
                    f" {advice} An observed site can also stay at its data, by keep=."
                )
            warn(
                f"prior_predictive draws {listing(drawn)} as if the factor {name!r} were not there."
                f" {advice}"
            )


def require_kept_data_in_place(flow: Flow, plan: Plan, options: Options) -> None:
    """Data that is kept must not depend on anything that is drawn, of which it would tell."""
    carried, asked_for = plan.forward.carried, flow.descendants(options.resample)
    whole = {name for name, each in carried.items() if each.known is None}
    kept = [name for name, each in carried.items() if each.data is not None]
    drawn = {name: _parents(flow, name) - whole - asked_for - {name} for name in kept}
    drawn = {name: parents for name, parents in drawn.items() if parents}
    if not drawn or is_traced(plan.forward, plan.draws):
        return

    def spread(forward: Forward, draws: dict[str, Array]) -> dict[str, Array]:
        first = jax.tree.map(lambda x: x[(0,) * len(plan.shape)], draws)

        def score(key: Array) -> dict[str, Array]:
            trace = forward.run(key, first)
            return {
                name: _of_what_is_known(trace[name], forward.carried[name].known) for name in drawn
            }

        scores = jax.vmap(score)(jax.random.split(jax.random.key(0), _TRIALS))
        return {
            name: ~jnp.isclose(x, x[0], 1e-4, 1e-4, equal_nan=True).all()
            for name, x in scores.items()
        }

    for name, varies in call_traced(spread, plan.forward, plan.draws).items():
        if np.asarray(varies):
            raise ValueError(
                f"predict keeps data of {name!r} that depends on entries of"
                f" {listing(sorted(drawn[name]))} that it has to draw, and cannot draw those given"
                " that data. Fit the model to all the data that is kept, with the gaps as"
                " jp.missing, or keep both sites."
            )


def _parents(flow: Flow, name: str) -> set[str]:
    return {parent.removesuffix(SUFFIX) for parent in sites_among(flow.parents(name))}


def _of_what_is_known(entry: object, known: Array | None) -> Array:
    assert isinstance(entry, Variable)
    if known is None:
        return entry.log_prob()
    return entry.distribution.marginal_log_prob(entry.value, known)
