"""A federated audit of site effects in fMRI foundation-model embeddings.

The commands and the files they write are the public interface. Every submodule is internal.
"""

__version__ = "0.1.0"
