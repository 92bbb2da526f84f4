"""Scores an edge by a fitted, weighted sum of features: of its two vectors, and of the paths between its ends."""
