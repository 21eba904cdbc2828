"""Rounds between a coordinator and its nodes."""
