"""Time series, with the hidden state summed out."""
