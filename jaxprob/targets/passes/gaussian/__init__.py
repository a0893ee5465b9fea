"""Latent Gaussian effects x, given the other unknowns theta: see docs/hierarchical.md.

Their log density is -|R x + r|^2 / 2 + l(A x + a), for sparse R and A that may depend on theta.

- `residuals` has the rows of R for each Gaussian family.
- `structure` reads the effects, R and A from a model's graph. `recursions` turns a series that is
  written by its noise into one that is written by its states.
- `likelihood` evaluates l, and `expansion` learns a quadratic stand-in for it, with weights W.
- `precision` assembles and factors H = R^T R + A^T W A.
- `conditional` is the Gaussian of x given theta, within any constraints.
- `coordinates` makes that Gaussian standard for a sampler, and `choice` says when that pays.
"""
