"""Classifiers fitted from sums in the reduced space. Sites score their own test rows and return counts."""
