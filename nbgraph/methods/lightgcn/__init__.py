"""LightGCN: node embeddings propagated over the graph and trained for link prediction, reranked with path counts."""
