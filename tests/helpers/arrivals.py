"""Graphs in two parts: the edges that a model is trained on, and those that come later."""

import numpy as np

from helpers.graphs import CLANS, communities
from nbgraph import Graph

WALKS = {"dim": 16, "walks": 4, "walk_length": 30, "seed": 0, "threads": 1}
EDGES = {"dim": 16, "epochs": 12, "seed": 0, "threads": 1, "paths": False}
SHOP = {
    "relations": {
        "bought": {"source": "user", "target": "item"},
        "finds": {"source": "query", "target": "item", "operator": "affine"},
    },
    "entities": {"query": {"featurized": True}},
}


def rows_of(graph):
    relations = (
        [None] * graph.edge_count if graph.relations is None else np.array(graph.relation_names)[graph.relations]
    )
    ends = zip(graph.sources, graph.targets, relations, strict=True)
    return [(graph.names[source], graph.names[target], relation) for source, target, relation in ends]


def graph_of(rows, **options):
    sources, targets, *relations = zip(*rows, strict=True)
    relations = list(relations[0]) if relations and relations[0][0] else None
    return Graph.from_edges(list(sources), list(targets), relations=relations, **options)


def parted(graph, first_new):
    """The edges among the nodes under a number, and the others."""
    rows = rows_of(graph)
    return [graph_of([row for row in rows if (max(map(int, row[:2])) >= first_new) == new]) for new in (False, True)]


def shop(users=30):
    """Users, queries and items each have a colour, and keep to it."""
    colours = ["red", "green", "blue"]
    bought = [(str(user), str(item), "bought") for user in range(users) for item in range(user % 3, 24, 3)]
    finds = [(f"{colours[i % 3]} {thing}", str(i), "finds") for i in range(24) for thing in ("hat", "car")]
    return graph_of(finds + bought)


OLD, NEW = parted(communities(), 180)
OLD_CLANS, NEW_CLANS = parted(CLANS, 108)
ARRIVALS = np.arange(180, 200)
