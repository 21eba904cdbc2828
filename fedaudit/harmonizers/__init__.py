"""Harmonizers: a pooled part that the coordinator fits, and a local part that never leaves its site."""
