"""Arrays, pytrees and display: what every other layer builds on."""
