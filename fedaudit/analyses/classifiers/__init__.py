"""How well site and the target can be predicted."""
