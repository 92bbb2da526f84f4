"""Models made by hand, and link prediction done slowly, an edge at a time."""

import math

import numpy as np

from helpers.models import model_of, with_fields
from nbgraph import Graph
from nbgraph.api.model import embedding_of
from nbgraph.graph import split_by_type
from nbgraph.nodes import Names, Nodes
from nbgraph.options.operators import operators_of, part_sizes


def triples(nodes, edges, relations=3, directed=True):
    """Node i is named ni, relation i ri. `edges` holds (source, relation, target)."""
    sources, ids, targets = np.array(edges, np.int32).reshape(-1, 3).T
    names = Nodes(Names.from_strings(f"n{row}" for row in range(nodes)))
    return Graph(names, sources, targets, None, ids, tuple(f"r{i}" for i in range(relations)), directed)


def random_triples(count, seed, nodes=14, directed=True):
    return triples(nodes, np.random.default_rng(seed).integers(0, [nodes, 3, nodes], (count, 3)), directed=directed)


def make_model(graph, operator="complex_diagonal", comparator="dot", sides=2, dim=6, **options):
    random = np.random.default_rng(1)
    vectors = random.standard_normal((graph.node_count, dim), np.float32)
    if options.get("method") == "deepwalk":
        return model_of(graph, vectors, options, {})
    options = {"method": "complex", "operator": operator, "comparator": comparator, "bias": False, **options}
    operators = operators_of(options, graph.relation_names)
    parameters = random.standard_normal((len(operators), sides, sum(part_sizes(operators, dim))), np.float32)
    return model_of(graph, vectors, options, {}, shared={"relations": parameters})


def with_vectors(model, vectors):
    return with_fields(model, vectors=np.asarray(vectors, np.float32))


def listed(graph):
    relations = [0] * graph.edge_count if graph.relations is None else graph.relations.tolist()
    return list(zip(graph.sources.tolist(), relations, graph.targets.tolist(), strict=True))


def _dot(a, b):
    return math.fsum(a * b)


def _operate(operator, floats, x):
    dim, half = len(x), len(x) // 2
    if operator in ("complex_diagonal", "rotation"):
        product = (x[:half] + 1j * x[half:]) * (floats[:half] + 1j * floats[half:dim])
        return np.concatenate([product.real, product.imag])
    if operator in ("linear", "affine"):
        x = np.array([_dot(row, x) for row in floats[-dim * dim :].reshape(dim, dim)])
    if operator in ("translation", "affine"):
        return x + floats[:dim]
    return x * floats[:dim] if operator == "diagonal" else x


def score(model, source, relation, target, side):
    a, b, options = model.vectors[source].astype(float), model.vectors[target].astype(float), model.options
    if options["method"] != "deepwalk":
        operator = operators_of(options, model.graph.relation_names)[relation]
        floats = embedding_of(model).shared["relations"][relation].astype(float)
        if len(floats) == 2 and side == "target":
            a = _operate(operator, floats[0], a)
        else:
            b = _operate(operator, floats[-1], b)
    bias = 0
    if options.get("bias"):
        bias, a, b = a[0] + b[0], a[1:], b[1:]
    squared = _dot(a - b, a - b)
    cosine = _dot(a, b) / (math.sqrt(_dot(a, a) * _dot(b, b)) or 1)
    compared = {"dot": _dot(a, b), "cos": cosine, "l2": -math.sqrt(squared), "squared_l2": -squared}
    return bias + compared[options.get("comparator", "cos")]


def is_known(model, graphs):
    """A test of (source, relation, target)."""
    counts = model.options["method"] != "deepwalk"
    facts = {(s, r * counts, t) for graph in graphs for s, r, t in listed(graph)}
    if not model.graph.directed:
        facts |= {(t, r, s) for s, r, t in facts}
    return lambda s, r, t: (s, r * counts, t) in facts


def figures(model, edges, known):
    """Rivals are of the type of the true end."""
    skip = is_known(model, [] if known is None else [edges, *known])
    no_loops = known is not None and model.options["method"] == "deepwalk"
    types = model.types or [None] * len(model)
    ranks, beaten = [], []
    for edge in listed(edges):
        for side, at in (("target", 2), ("source", 0)):
            nodes = [node for node in range(len(model)) if node != edge[at] and types[node] == types[edge[at]]]
            others = [(*edge[:at], node, *edge[at + 1 :]) for node in nodes]
            others = [other for other in others if not skip(*other) and not (no_loops and other[0] == other[2])]
            true = score(model, *edge, side)
            scores = [score(model, *other, side) for other in others]
            ahead = sum(0.5 if math.isclose(other, true, rel_tol=1e-13) else other > true for other in scores)
            ranks.append(1 + ahead)
            beaten.append(1 - ahead / len(others) if others else 0.5)
    hits = {f"hits_at_{k}": np.mean(np.array(ranks) <= k) for k in (1, 3, 10)}
    return {"mrr": np.mean(np.reciprocal(ranks, dtype=float)), **hits, "auc": np.mean(beaten)} | {
        "ranked": edges.edge_count,
        "unseen": 0,
    }


def shop(stated=True, **options):
    """Users buy items, which have tags. Some names are of all three types; 9 is an item only."""
    buys = [(1, 1), (1, 2), (2, 2), (3, 3), (3, 9), (4, 4)]
    has = [(1, 1), (2, 1), (3, 2), (4, 3), (9, 3)]
    graph = Graph.from_edges(*zip(*buys, *has, strict=True), relations=["buys"] * 6 + ["has"] * 5, directed=True)
    graph = split_by_type(graph, ("user", "item", "tag"), np.array([[0, 1], [1, 2]]))
    types = {"buys": {"source": "user", "target": "item"}, "has": {"source": "item", "target": "tag"}}
    return make_model(graph, relations=types if stated else {}, **options)
