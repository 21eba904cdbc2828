"""Predicting a continuous target."""
