"""Operations whose derivatives survive singular points."""

from jaxprob.safe._exclude import exclude_unused
from jaxprob.safe._products import cumprod, prod
from jaxprob.safe._roots import norm, sqrt

__all__ = ["cumprod", "exclude_unused", "norm", "prod", "sqrt"]
