"""Saved runs and checkpoints."""
