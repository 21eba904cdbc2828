"""What an analysis sees of a consortium."""
