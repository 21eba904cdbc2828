"""Charts as SVG. They know nothing of results, and need no plotting library, so every node can afford them."""
