"""Smooth one-to-one maps, with the logarithms of their Jacobian determinants."""

from jaxprob.bijectors._bijector import Bijector
from jaxprob.bijectors._composition import Chain, Inverse
from jaxprob.bijectors._elementwise import Affine, Exp, Identity, Sigmoid, Softplus, Tanh

__all__ = [
    "Affine",
    "Bijector",
    "Chain",
    "Exp",
    "Identity",
    "Inverse",
    "Sigmoid",
    "Softplus",
    "Tanh",
]
