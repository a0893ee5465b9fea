"""What a run has to say, as functions of its arrays."""
