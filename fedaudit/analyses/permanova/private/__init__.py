"""PERMANOVA in ``dp`` mode: how to spend its budget, what to ask, and what follows from the noisy answers."""
