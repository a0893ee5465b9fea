"""Leave-one-out cross-validation, by importance sampling where it serves and refits elsewhere."""
