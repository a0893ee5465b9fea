"""The one compiled program, and where it runs."""
