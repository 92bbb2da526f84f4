"""A model and a graph that has changed: vectors for new nodes, and a start from which to train on."""
