"""Families over whole numbers and classes."""
