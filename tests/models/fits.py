"""A fit whose draws are made by hand, so that questions can be tested with no sampling."""

import jax
import numpy as np
from scipy import special

import jaxprob as jp
from jaxprob.models.memory import Memory
from jaxprob.sampling.files import memory as saved_memory
from tests.helpers import KEY


def fit_of(model, count=4000, **values):
    """`count` equal draws, which remember what a run of this model would."""
    draws = {name: np.broadcast_to(x, (count, *np.shape(x))) for name, x in values.items()}
    return Memory.of(model, model._outline()).attached_to(draws)


def as_if_saved(draws):
    """With no more than a file holds."""
    return saved_memory.decode(*saved_memory.encode(draws._memory)).attached_to(dict(draws))


def first_prediction(name, model, fit, **options):
    return np.asarray(jp.predict(model, KEY, fit, **options)[name][0])


def held_out_score(name, posterior, fit, **options):
    scores = np.asarray(jp.log_likelihood(posterior, fit, **options)[name], float)
    return special.logsumexp(scores, 0) - np.log(len(scores))


def checked(model):
    """As every way in checks a model's data, with no draw to compile."""
    jax.eval_shape(jp.potential(model).init, KEY)
    return model
