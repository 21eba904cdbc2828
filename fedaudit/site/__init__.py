"""A site: its node, the state that the node keeps, and the commands that an operator runs there."""
