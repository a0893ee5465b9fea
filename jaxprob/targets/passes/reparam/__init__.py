"""Coordinates in which a hierarchical model is easy to sample: see docs/hierarchical.md."""
