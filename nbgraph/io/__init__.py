"""Reading edges, labels and features from files, and writing exports and plots."""
