"""What other packages build on to add an analysis or a harmonizer.

The names in ``fedaudit.extend.analyses`` and ``fedaudit.extend.harmonizers`` are public, and keep working in later
releases.
"""
