"""How the draws of one fit are carried over to the same model on other data."""
