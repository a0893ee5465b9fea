"""The asymmetric Laplace distribution."""

from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.laplace import Laplace


class AsymmetricLaplace(Laplace):
    """Exponential tails of scale * asymmetry below `loc`, and scale / asymmetry above it.

    The parameters broadcast to the batch shape, and a value is a real scalar.

    >>> print(f"{jp.AsymmetricLaplace(loc=0, scale=1, asymmetry=2).cdf(0):.2f}")
    0.80
    """

    asymmetry: Parameter = parameter(constraints.positive, default=1.0)

    def _scales(self) -> tuple[Array, Array]:
        return self.scale * self.asymmetry, self.scale / self.asymmetry
