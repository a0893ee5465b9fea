"""Sets of values: the supports of distributions and the valid ranges of parameters."""

from jaxprob.constraints._constraint import Constraint
from jaxprob.constraints._discrete import boolean, integer_interval, nonnegative_integer, one_hot
from jaxprob.constraints._intervals import (
    greater_than,
    interval,
    less_than,
    nonnegative,
    positive,
    real,
    unit_interval,
)
from jaxprob.constraints._matrices import (
    corr_cholesky,
    corr_matrix,
    lower_cholesky,
    positive_definite,
)
from jaxprob.constraints._vectors import ordered, positive_ordered, simplex, sphere, sum_to_zero

__all__ = [
    "Constraint",
    "boolean",
    "corr_cholesky",
    "corr_matrix",
    "greater_than",
    "integer_interval",
    "interval",
    "less_than",
    "lower_cholesky",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "ordered",
    "positive",
    "positive_definite",
    "positive_ordered",
    "real",
    "simplex",
    "sphere",
    "sum_to_zero",
    "unit_interval",
]
