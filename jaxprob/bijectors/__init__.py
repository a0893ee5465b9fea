"""Smooth one-to-one maps, with the logarithms of their Jacobian determinants."""

from jaxprob.bijectors._bijector import Bijector
from jaxprob.bijectors._composition import Chain, Inverse
from jaxprob.bijectors._elementwise import Affine, Exp, Identity, Power, Sigmoid, Softplus, Tanh
from jaxprob.bijectors._layers import Coupling, MaskedAutoregressive
from jaxprob.bijectors._rearranging import Permute, Reshape
from jaxprob.bijectors._spline import RationalQuadraticSpline
from jaxprob.bijectors._triangular import TriangularAffine

__all__ = [
    "Affine",
    "Bijector",
    "Chain",
    "Coupling",
    "Exp",
    "Identity",
    "Inverse",
    "MaskedAutoregressive",
    "Permute",
    "Power",
    "RationalQuadraticSpline",
    "Reshape",
    "Sigmoid",
    "Softplus",
    "Tanh",
    "TriangularAffine",
]
