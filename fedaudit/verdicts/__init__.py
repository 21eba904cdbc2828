"""What follows from all analyses together: verdicts, findings, the ranking, choices and the scorecard."""
