"""Edges from files of each format."""
