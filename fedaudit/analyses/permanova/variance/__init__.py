"""What each of the study's variables explains, and whether one of them is behind the site's or the target's share."""
