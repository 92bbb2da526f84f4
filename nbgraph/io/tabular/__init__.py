"""Rows and columns of any file."""
