"""The health check of the features: whether a few columns, a few people or missing values decide PERMANOVA's answer.

``compute.py`` runs it, ``tables.py`` has its rows, and ``verdicts/caveats.py`` says what follows for a verdict.
"""
