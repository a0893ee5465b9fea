"""Tools for finding out what is wrong with a gradient."""

from jaxprob.debug._check_grads import check_grads
from jaxprob.debug._explain_nan import explain_nan

__all__ = ["check_grads", "explain_nan"]
