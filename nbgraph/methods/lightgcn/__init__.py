"""Vectors that are propagated over the graph and trained to predict links, and a ranker that adds paths."""
