"""Reading what is known about the nodes: labels, features, types and display names."""
