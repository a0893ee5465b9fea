"""Maximum likelihood, modes, variational inference and gradient estimators."""
