"""Models made by hand, to export and to draw."""

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import Embedding
from nbgraph.nodes import Names, Nodes
from nbgraph.store.model import save_model


def model(names, types=None, relations=(), vectors=None, dim=3):
    random = np.random.default_rng(0)
    nodes = Nodes(Names.from_strings(names))
    if types:
        type_names = tuple(dict.fromkeys(types))
        nodes = Nodes(nodes.names, np.array([type_names.index(each) for each in types], np.int32), type_names)
    ends = np.zeros(1, np.int32)
    graph = Graph(nodes, ends, ends, relations=ends if relations else None, relation_names=tuple(relations))
    if vectors is None:
        vectors = random.standard_normal((len(names), dim + 1), np.float32)[:, :dim]  # padded, as in training
    shared = {"relations": random.standard_normal((len(relations), 2, dim), np.float32)} if relations else {}
    return Embedding(graph, vectors, {}, {}, shared=shared)


def store(embedding, folder):
    save_model(embedding, folder, force=False)
    return folder
