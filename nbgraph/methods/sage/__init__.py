"""GraphSAGE: a network computes each node's vector from its features and its neighbours', with no per-node weights."""
