"""Two-dimensional plots of a model's vectors."""
