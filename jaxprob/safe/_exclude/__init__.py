"""`exclude_unused`: keep discarded elements out of a derivative, by the structure of the program.

Forward mode needs no help, since a discarded tangent is discarded with its value. In reverse mode
a discarded element gets a cotangent of zero, which a NaN or infinite slope then spoils. So JAX's
own backward pass is run with a mask beside each cotangent, of the elements that are reached.

- `reach` is a cotangent with its mask, and `rules` says how each primitive moves one.
- `backward` runs a backward pass by those rules, through control flow.
- `call` is the primitive that has JAX use that backward pass, at every order and under `vmap`.
- `selecting` makes `max` and `min` select, where JAX has them multiply by 0 or 1.
- `entry` runs a jaxpr, and turns to that primitive when it is differentiated.
- `wrapper` turns a function of pytrees into a jaxpr.
"""

from jaxprob.safe._exclude.wrapper import exclude_unused

__all__ = ["exclude_unused"]
