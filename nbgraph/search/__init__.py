"""Scores edges by their vectors, and finds the best targets of a source among all the nodes."""
