"""Modes and Laplace approximations of models with latent effects, which are integrated out."""
