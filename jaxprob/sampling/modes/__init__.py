"""Sampling where there are several modes: the search, a group of chains for each, tempering."""
