"""Frozen encoders. Importing this package does not import torch; loading a built-in model does."""

from fedaudit.models.embed import embed_scans
from fedaudit.models.encoder import Encoder, Scan
from fedaudit.models.load import load_encoder
from fedaudit.models.noise import noise_scan

__all__ = ["Encoder", "Scan", "embed_scans", "load_encoder", "noise_scan"]
