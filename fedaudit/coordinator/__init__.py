"""The coordinator: rounds, checkpoints, and a run from the handshake to its results."""
