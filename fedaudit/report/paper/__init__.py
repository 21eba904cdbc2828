"""What a manuscript takes: figures as PDF and PNG, and wide tables as LaTeX and CSV."""
