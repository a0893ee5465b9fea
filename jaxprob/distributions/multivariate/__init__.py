"""Families over real vectors."""
