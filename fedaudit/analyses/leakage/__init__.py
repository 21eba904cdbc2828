"""What embeddings would give away if they were shared, and what the audit itself gave away."""
