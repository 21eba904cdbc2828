"""Results as tables, words and pages."""
