"""What importance weights say about a guide."""

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module


def log_mean_weight(log_weights: AnyArray) -> AnyArray:
    """The estimate of log p(data), over the last axis."""
    xp, largest = array_module(log_weights), log_weights.max(-1, keepdims=True)
    return largest[..., 0] + xp.log(xp.exp(log_weights - largest).mean(-1))


def effective_share(log_weights: AnyArray) -> AnyArray:
    """The share of the draws that the weights leave, over the last axis."""
    weights = array_module(log_weights).exp(log_weights - log_weights.max(-1, keepdims=True))
    return weights.mean(-1) ** 2 / (weights**2).mean(-1)


def shift_of_mean(draws: AnyArray, log_weights: AnyArray) -> AnyArray:
    """How far the weights move the mean, in standard deviations, beyond what noise explains."""
    xp = array_module(draws, log_weights)
    log_weights = xp.where(xp.isnan(log_weights), -xp.inf, log_weights)
    weights = xp.exp(log_weights - log_weights.max())
    x = draws.reshape(len(draws), -1).astype(weights.dtype)
    scores, excess = (x - x.mean(0)) / x.std(0), weights / weights.sum() - 1 / len(x)
    noise = xp.sqrt(excess**2 @ scores**2)
    return xp.nan_to_num(xp.abs(excess @ scores) - noise).max(initial=0)
