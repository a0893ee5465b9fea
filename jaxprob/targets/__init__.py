"""A model as a function of one flat vector: all that samplers and fitters see of it."""
