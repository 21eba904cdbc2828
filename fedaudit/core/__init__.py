"""The vocabulary that coordinator and nodes share: bytes, views of rows, and statistics."""
