"""What a run found: the schema of ``results.json``, its rows and its notes."""
