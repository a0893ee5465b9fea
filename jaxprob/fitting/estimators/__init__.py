"""Estimates whose gradients are unbiased."""
