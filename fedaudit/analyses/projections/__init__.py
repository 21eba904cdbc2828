"""Pictures of the sites in two dimensions."""
