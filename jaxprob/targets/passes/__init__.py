"""Rewrites of a density. `targets.prepare` lists them in their order."""
