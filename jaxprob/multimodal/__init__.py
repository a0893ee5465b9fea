"""Finding the modes of a density, and telling them apart. All of it runs on the host."""
