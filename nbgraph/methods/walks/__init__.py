"""DeepWalk, node2vec and LINE: skip-gram over random walks."""
