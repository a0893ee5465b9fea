"""Families over the real line and parts of it."""
