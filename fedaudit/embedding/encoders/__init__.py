"""Frozen encoders. Importing this package does not import torch; loading a built-in model does."""

from fedaudit.embedding.encoders.embed import embed_scans
from fedaudit.embedding.encoders.encoder import Encoder, Scan
from fedaudit.embedding.encoders.load import load_encoder
from fedaudit.embedding.encoders.loaded import LoadedEncoder
from fedaudit.embedding.encoders.noise import noise_scan

__all__ = ["Encoder", "LoadedEncoder", "Scan", "embed_scans", "load_encoder", "noise_scan"]
