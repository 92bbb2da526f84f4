"""DeepWalk, node2vec, metapath2vec and LINE: skip-gram over random walks."""
