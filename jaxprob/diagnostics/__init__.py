"""How well Markov chains have mixed, from arrays of shape (chain, draw, ...)."""

from jaxprob.diagnostics._convergence import ess_bulk, ess_tail, mcse, rhat

__all__ = ["ess_bulk", "ess_tail", "mcse", "rhat"]
