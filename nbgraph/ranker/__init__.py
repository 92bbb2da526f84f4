"""Scores an edge by fitted features: of its two vectors, and of the paths or the rules that join its ends."""
