"""A whole consortium on one machine, from pooled data."""
