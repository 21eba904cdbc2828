"""What pretraining added to the site effect, and whether an embedding has collapsed. No more leaves a site for it."""
