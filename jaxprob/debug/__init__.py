"""Tools for finding out what is wrong with a gradient."""

from jaxprob.debug._check_grads import check_grads

__all__ = ["check_grads"]
