"""What warm-up estimates, as functions of plain arrays."""
