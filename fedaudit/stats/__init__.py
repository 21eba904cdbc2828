"""Statistical building blocks. Each has a half that runs at the sites, beside the half that uses their sums."""
