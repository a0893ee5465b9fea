"""The Kullback-Leibler divergence."""
