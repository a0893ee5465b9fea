"""The random variates that families draw through."""
