"""Parts of a regression, each one line of a model.

A term declares its sites in the scope `name`, records its value for each row as `name.value`, and
returns it. `scale` is the size of effect that its priors expect, in the units of the predictor.
Terms are written with jaxprob's public names alone, so any of them can be copied and changed.
"""

from jaxprob.terms._gp import gp
from jaxprob.terms._linear import linear
from jaxprob.terms._seasonal import seasonal
from jaxprob.terms._smooth import smooth
from jaxprob.terms._varying import varying

__all__ = ["gp", "linear", "seasonal", "smooth", "varying"]
