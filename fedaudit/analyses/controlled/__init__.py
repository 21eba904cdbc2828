"""What an accuracy for the target is made of, in pairs of sites."""
