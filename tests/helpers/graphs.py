"""Graphs for tests."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

import nbgraph
from nbgraph import Graph
from nbgraph.api.examples import planted_edges
from nbgraph.api.model import embedding_of
from nbgraph.metrics.holdout import Facts, split_edges
from nbgraph.nodes import Names, Nodes


def numbered(nodes, sources, targets, weights=None, directed=False):
    """Node i is row i, with or without edges."""
    names = Nodes(Names.from_strings(map(str, range(nodes))))
    weights = None if weights is None else np.array(weights, np.float32)
    return Graph(names, np.array(sources, np.int32), np.array(targets, np.int32), weights, directed=directed)


@st.composite
def small_graphs(draw):
    """With loops, repeats, dead ends and isolated nodes."""
    nodes = draw(st.integers(1, 9))
    node = st.integers(0, nodes - 1)
    edges = draw(st.lists(st.tuples(node, node, st.sampled_from([0.25, 1, 3, 40])), min_size=1, max_size=30))
    sources, targets, weights = zip(*edges, strict=True)
    return numbered(nodes, sources, targets, weights if draw(st.booleans()) else None, draw(st.booleans()))


def communities(nodes=200, edges=1600, count=4, directed=False):
    """Node i is in community i % count."""
    return numbered(nodes, *planted_edges(nodes, edges, count, outside=0.15, seed=0), directed=directed)


def purity(vectors, count=4):
    """The share of the nodes whose nearest neighbour is in their own community."""
    unit = vectors - vectors.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    nearest = (unit @ unit.T - 3 * np.eye(len(unit))).argmax(axis=1)
    return np.mean(nearest % count == np.arange(len(unit)) % count)


def write_edges(path, graph):
    path.write_text(
        "".join(f"{graph.names[s]}\t{graph.names[t]}\n" for s, t in zip(graph.sources, graph.targets, strict=True))
    )
    return path


def clans(nodes=120, edges=2500):
    """Relation r leads from clan c to clan c + r + 1, of six."""
    random = np.random.default_rng(0)
    sources, relations = np.arange(edges) % nodes, random.integers(2, size=edges)
    targets = random.integers(nodes // 6, size=edges) * 6 + (sources + relations + 1) % 6
    return Graph.from_edges(sources, targets, relations=np.array(["next", "after"])[relations])


CLANS = clans()


def right_clan(model, relation="next"):
    """How often the best target for a source, among all nodes, is of the right clan."""
    sources, targets = np.divmod(np.arange(120 * 120), 120)
    best = model.score(sources, targets, relation).reshape(120, 120).argmax(axis=1)
    return np.mean(best % 6 == (np.arange(120) + 1 + (relation == "after")) % 6)


def shelved(**options):
    items = np.arange(600) % 200
    graph = Graph.from_edges(
        [*map(str, items), *(f"w{item % 4} x" for item in items)],
        [*(items % 4), *items],
        relations=["in"] * 600 + ["finds"] * 600,
    )
    relations = {"in": {"source": "item", "target": "shelf"}, "finds": {"source": "query", "target": "item"}}
    given = {
        "relations": relations,
        "entities": {"query": {"featurized": True}},
        "global_vector": True,
        "max_norm": 2,
        "paths": False,
    }
    model = nbgraph.train(graph, partitions=4, **{"dim": 16, "epochs": 8, "seed": 0, "threads": 1} | given | options)
    shelves = np.stack([model.score(np.arange(200), shelf, "in") for shelf in range(4)]).argmax(axis=0)
    queries = np.stack([model.score(f"w{n} x", np.arange(200), "finds", "source") for n in range(4)]).argmax(axis=0)
    assert np.mean([shelves, queries] == items[:200] % 4) > 0.95
    lengths = np.linalg.norm(embedding_of(model).tables.parts[0]["nodes"], axis=1)
    assert (lengths > 0.1).sum() >= 4 + 4  # the shelves and the words
    return lengths.max()


# Of the features of communities(400), four columns tell a little of the community, and sixty tell nothing.
NOISY_FEATURES = np.random.default_rng(0).normal(size=(400, 64)) + 1.2 * np.eye(64)[np.arange(400) % 4]


def held_out(graph, share, seed, by_relation):
    return split_edges(graph, share, seed, Facts.of(graph, by_relation))


@st.composite
def small_facts(draw):
    """With loops, repeats and isolated nodes, and dense enough to have rules."""
    nodes, relations = draw(st.integers(2, 7)), draw(st.integers(1, 3))
    node = st.integers(0, nodes - 1)
    facts = draw(st.lists(st.tuples(node, st.integers(0, relations - 1), node), min_size=8, max_size=20))
    sources, kinds, targets = np.array(facts, np.int32).T.copy()
    graph = numbered(nodes, sources, targets, directed=draw(st.booleans()))
    return replace(graph, relations=kinds, relation_names=tuple("abc"[:relations]))


def medicine(drugs=400, held=0.15):
    """(train, valid, test) facts. A drug treats just the diseases that the genes it binds cause; some facts of `treats`
    are held out. The links are random, so vectors can do little and one rule does all.
    """
    random = np.random.default_rng(0)
    binds, causes = random.integers(drugs, size=(drugs, 2)), random.integers(drugs, size=drugs)
    facts = [(f"drug{drug}", "binds", f"gene{gene}") for drug, genes in enumerate(binds) for gene in genes]
    facts += [(f"gene{gene}", "causes", f"disease{disease}") for gene, disease in enumerate(causes)]
    treats = sorted(
        {(f"drug{drug}", "treats", f"disease{causes[gene]}") for drug, own in enumerate(binds) for gene in own}
    )
    treats, cut = random.permutation(treats).tolist(), int(held * len(treats))
    parts = facts + treats[2 * cut :], treats[:cut], treats[cut : 2 * cut]
    columns = (list(zip(*part, strict=True)) for part in parts)
    return [Graph.from_edges(sources, targets, relations=relations) for sources, relations, targets in columns]
