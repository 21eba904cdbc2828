"""What an operator can find out before taking part: problems, what would leave, and whether the line works."""
