"""What to do about a NaN or an inf, by where it comes from."""

_BY_OPERATIONS = {
    "log log1p log2": "Its argument is at or beyond the edge of its domain. Keep the argument"
    " inside, or stay in log space, as jax.nn.log_softmax and logsumexp do.",
    "sqrt rsqrt pow": "Its argument is negative, or zero where it divides. If that is a rounding"
    " error, clip it. Otherwise constrain it, for instance through exp or softplus.",
    "div integer_pow rem": "It divides by zero, or overflows. Keep the divisor away from zero.",
    "exp exp2 expm1 sinh cosh": "It overflows. Stay in log space, as jax.nn.logsumexp and"
    " jax.nn.softplus do.",
    "cholesky": "The matrix is not positive definite. Build it from a factor, or add a little to"
    " its diagonal.",
    "solve inv lu triangular_solve": "The matrix is singular.",
}
_FOR_VALUES = {name: text for names, text in _BY_OPERATIONS.items() for name in names.split()}

DISCARDED = (
    "These elements never reach the result, but a zero times their slope is NaN. Wrap the function"
    " in jp.safe.exclude_unused, or write @jp.model(exclude_unused=True) on a model."
)
_ROOT = (
    "The slope of a root is infinite at 0. If the result does not depend on this element, or it is"
    " a length, use jp.safe.sqrt or jp.safe.norm. Otherwise keep the argument away from 0."
)
_SINGULAR = (
    "These elements reach the result, so the derivative is not finite there. Keep the argument away"
    " from this point. To discard an element, use jnp.where and jp.safe.exclude_unused: multiplying"
    " it by zero discards nothing."
)
_GAPS = (
    "Drop the gaps, or discard what follows from them with jnp.where or jnp.nanmean, inside"
    " jp.safe.exclude_unused. In a model, mark those rows of the observation with jp.missing."
)
_DISTRIBUTION = (
    "A distribution gives NaN for an invalid parameter, and -inf for a value outside its support."
)


def for_value(names: list[str | None], is_input: bool, in_jaxprob: bool) -> str:
    """`names` are those of the library function, if there is one, and of the operation."""
    if is_input:
        return _GAPS
    if in_jaxprob:
        return _DISTRIBUTION
    known = (_FOR_VALUES[name] for name in names if name in _FOR_VALUES)
    return next(known, "Keep its inputs inside its domain, and small enough not to overflow.")


def for_gradient(operation: str) -> str:
    return _ROOT if operation == "sqrt" else _SINGULAR
