"""Rules that change what a model does at some of its sites."""
