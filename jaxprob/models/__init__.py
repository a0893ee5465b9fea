"""Models: functions that declare sites, and what can be computed from them."""
