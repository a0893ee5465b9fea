"""A normal likelihood whose mean is linear in a few numbers needs no pass over its rows.

`regressions` finds such sites in a model's graph, and `least_squares` holds what is left of them.
"""
