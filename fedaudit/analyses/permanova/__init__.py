"""How much of the variance lies between sites, and between levels of the target."""
