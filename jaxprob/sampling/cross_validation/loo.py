"""Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017), and refits."""

import warnings
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import gathered
from jaxprob.core.display import listing
from jaxprob.core.inputs import as_key
from jaxprob.core.progress import Bar
from jaxprob.core.sharding import apart_from_the_current_mesh
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._pareto import largest_good_k, smoothed
from jaxprob.models.model import Model
from jaxprob.sampling.bridging import bridge
from jaxprob.sampling.cross_validation.result import CrossValidation
from jaxprob.sampling.cross_validation.units import Units
from jaxprob.sampling.run import Run
from jaxprob.sampling.samplers import nuts

_MOST_REFITS = 10
_FEWEST_DRAWS = 100


@lenient
@apart_from_the_current_mesh()
def loo(
    run: Run,
    key: Any,
    *,
    by: Any = None,
    site: str | None = None,
    target: Any = None,
    progress: bool | None = None,
) -> CrossValidation:
    """How well the model predicts each datum from all the others: the sum of log p(y_i | y_-i).

    The run's draws are reweighted for each datum. Where the weights cannot be trusted, as when
    their Pareto k is above 0.7, the model is sampled again without it. More than ten such data are
    left out in ten folds, with a warning.

    Args:
        run: From `jp.nuts` or `jp.hmc`.
        key: A JAX random key, for the refits.
        by: A `jp.groups`, or any label for each row. Whole groups are then left out.
        site: Which observed site to leave out, if there are several. The others stay.
        target: For a run that has not kept its own: one from `jit`, `vmap` or a file.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.

    >>> @jp.model
    ... def gauge(site):
    ...     site("y", jp.Normal(site("level", jp.Normal(0, 10)), 1))
    >>> run = jp.nuts(jp.condition(gauge(), y=jnp.linspace(-1, 1, 20)), jax.random.key(0))
    >>> print(f"{jp.loo(run, jax.random.key(1)).elpd:.0f}")
    -23
    """
    if not isinstance(run, Run):
        raise TypeError(f"loo takes the result of jp.nuts or jp.hmc, but got {run!r:.80}.")
    key, posterior = as_key(key), run._with_target(target, "loo")
    if posterior.target is None:
        raise ValueError(
            "This run has no target, since a file, a pickle, jit and vmap cannot always carry one."
            " Give it to loo as target=."
        )
    if (count := run.stats["lp"].size) < _FEWEST_DRAWS:
        raise ValueError(f"loo needs {_FEWEST_DRAWS} draws, but the run has {count}. Extend it.")
    model, draws = posterior.target.model, dict(gathered(posterior.draws))
    site = _chosen_site(model, site)

    with Bar(progress) as bar:
        pointwise = Units.pointwise(model, posterior.memory, draws)[site]
        units = Units.of(model, posterior.memory, site, by, pointwise.shape[2:])
        scores = units.added_up(pointwise) if by is None else units.scores(draws)
        log_weights, k = smoothed(-scores.T)
        terms = _log_mean_exp(log_weights + scores.T) - _log_mean_exp(log_weights)

        bad = np.flatnonzero(~(k <= largest_good_k(count)) | _decides_a_parameter(scores))
        folds = [bad[start::_MOST_REFITS] for start in range(min(len(bad), _MOST_REFITS))]
        is_refitted, doubts = np.zeros(units.size, bool), _of_the_run(run)
        for number, fold in enumerate(folds):
            if (masked := units.without(fold)) is None:
                break
            bar.show("Refitting", number, len(folds))
            refit = _refit(run, masked, jax.random.fold_in(key, number))
            held_out, is_refitted[fold] = units.scores(dict(refit.draws), fold), True
            if len(fold) == 1:  # a ratio of two evidences, and there are draws of both posteriors
                own = scores[:, fold[0]].reshape(run.stats["lp"].shape)
                terms[fold] = bridge.cross(own, held_out[:, 0]).estimate
            else:
                terms[fold] = _log_mean_exp(held_out.T)
            doubts += [
                f"The refit without {listing(map(units.name_of, fold))}: {x}"
                for x in refit.warnings[:1]
            ]

    return CrossValidation(
        elpd=terms.sum(),
        error=np.sqrt(len(terms) * terms.var()),
        pointwise=terms,
        pareto_k=k,
        refits=len(folds) if is_refitted.any() else 0,
        labels=units.labels,
        _in_sample=_log_mean_exp(scores.T).sum(),
        _is_refitted=is_refitted,
        _num_draws=count,
        _doubts=(*_of_the_bad_units(units, bad, is_refitted), *doubts),
    )._announced()


def _chosen_site(model: Model, site: str | None) -> str:
    observed = list(model.observed)
    if site in observed or (site is None and len(observed) == 1):
        return site or observed[0]
    if not observed:
        raise ValueError(
            f"loo needs an observed site to leave out, but the {model._title} has none."
        )
    raise ValueError(f"site= must name one of the observed sites, {observed}, but is {site!r}.")


def _decides_a_parameter(scores: np.ndarray) -> np.ndarray:
    """Whether k is near 1 by the moments of the scores. The tail can give 0.5 where it is 0.99.

    If a score is -(k z^2 / 2 + b z) for a standard normal z, its variance is v = k^2 / 2 + b^2, and
    its third moment is -(3 k v - k^3 / 2), which falls with k. The moments are noisy too, so
    this asks for the variance of k = 0.84, and the third moment of k = 0.5.
    """
    centred = scores - scores.mean(0)
    variance, third = (centred**2).mean(0), (centred**3).mean(0)
    return (variance > 0.35) & (-third > 1.5 * variance - 1 / 16)


def _refit(run: Run, model: Model, key: jax.Array) -> Run:
    """Its warnings are passed on with the units that they concern."""
    chains, draws = run.stats["lp"].shape
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return nuts(model, key, num_chains=chains, num_draws=draws, progress=False)


def _of_the_run(run: Run) -> list[str]:
    return ["The run has warnings, so its scores may be wrong too. See run.warnings."] * bool(
        run.warnings
    )


def _of_the_bad_units(units: Units, bad: np.ndarray, is_refitted: np.ndarray) -> list[str]:
    if not is_refitted[bad].all():
        return [
            f"Pareto k is too high for {listing(map(units.name_of, bad))}, whose scores are likely"
            f" too high. They cannot be refitted, since {units.site!r} has imputed gaps. Fit it"
            " with jp.missing."
        ]
    if len(bad) <= _MOST_REFITS:
        return []
    return [
        f"Pareto k is too high for {len(bad)} of {units.size} units, so they were refitted in"
        f" {_MOST_REFITS} folds. Each is predicted without the others of its fold too, which makes"
        " its score a little low."
    ]


def _log_mean_exp(x: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(x, -1) - np.log(x.shape[-1])
