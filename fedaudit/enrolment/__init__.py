"""From nothing to a study that every site has approved."""
