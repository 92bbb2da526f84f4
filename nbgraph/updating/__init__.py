"""Adding edges to a trained model: vectors for new nodes, and the first parameters of a run with --init."""
