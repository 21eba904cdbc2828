"""How a study turns scans into embeddings."""

from fedaudit.config.base import Settings


class Embedding(Settings):
    """The same at every site."""
