"""Mistakes in data that JAX would pass over in silence. They are found in NumPy, before a run."""
