"""The Cholesky factor of a sparse matrix whose pattern is fixed, in JAX and with all derivatives.

`ordering` plans it once, on the host, and `cholesky` carries the plan out.
"""
