"""Continuous stand-ins for discrete draws, through which a gradient can pass."""
