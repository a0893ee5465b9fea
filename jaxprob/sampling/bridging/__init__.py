"""The integral of a density, from draws of it."""
