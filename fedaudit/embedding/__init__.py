"""From scans and time series to one row of numbers for each participant."""
