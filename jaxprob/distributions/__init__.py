"""Distributions: the base class, the families by kind, and the combinators."""
