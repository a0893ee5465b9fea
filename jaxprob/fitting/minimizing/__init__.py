"""From a loss to its minimum, and a verdict on that."""
