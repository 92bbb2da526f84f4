"""Measures of a model's quality, and the splits of a graph to measure it on."""
