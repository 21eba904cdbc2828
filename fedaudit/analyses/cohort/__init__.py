"""Who is at each site, and whether sites and diagnostic groups are matched."""
