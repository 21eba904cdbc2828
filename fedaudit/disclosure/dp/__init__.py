"""Differential privacy: noise, the rules of that mode, and the budget that a site owns."""
