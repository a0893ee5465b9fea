"""The marginal likelihood of a model, from a run."""
