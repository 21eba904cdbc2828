"""What follows from all analyses together: verdicts, findings and the scorecard."""
