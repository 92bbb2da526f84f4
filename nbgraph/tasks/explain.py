"""Explaining a predicted edge by the paths of known edges between its ends, and by the rules that those satisfy."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.links import EITHER, Links, links_of
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.nodes import UNKNOWN
from nbgraph.ranker.features import forward
from nbgraph.ranker.path_counts import HOPS, KINDS, path_features
from nbgraph.ranker.paths import PathFeatures
from nbgraph.ranker.ranker import Ranker
from nbgraph.ranker.rules import RuleFeatures
from nbgraph.search.names import edges_named
from nbgraph.search.scorer import edge_scores
from nbgraph.system.blocks import gather, joined_ranges, positions_in, row_blocks
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import COUNT, Listing

_MOST_ARCS = 1 << 22  # to look through for the middle edge of a path of three


class Rule(NamedTuple):
    """A path of relations that predicts another relation between its two ends."""

    body: list[tuple[str, bool]]  # from the source on: each relation, and whether the path follows it forward
    head: str
    confidence: float  # about `examples / pairs`, and lower where those are few
    examples: int  # known facts that it predicts
    pairs: int  # of nodes that its body joins, from the sources that have a fact of its head

    @property
    def text(self) -> str:
        """The rule as in `treats(X, Y) <= binds(X, A), causes(A, Y)`."""
        nodes = ["X", *"ABCDEFG"[: len(self.body) - 1], "Y"] if self.body else ["X"]
        atoms = (
            f"{name}({', '.join(ends[:: 1 if ahead else -1])})"
            for (name, ahead), ends in zip(self.body, pairwise(nodes), strict=True)
        )
        return f"{self.head}(X, {nodes[-1]}) <= {', '.join(atoms) or 'true'}"


class Explanation(Listing):
    """A list of (the names along a path, that path's share of the support for the edge), largest first."""

    score: float
    worth: float | None  # what all such paths add to the score, or None if they are only evidence and add nothing
    edges: list[list[tuple[str, str | None, str]]]  # of each path: the known sources, relations and targets along it
    rows: list[list[int]]  # of each path's nodes
    rules: list[Rule] | None = None  # that each path satisfies, if the model has rules

    @property
    def parts_of_score(self) -> bool:
        return self.worth is not None


class _Paths(NamedTuple):
    """Paths of one length."""

    nodes: np.ndarray  # by path, from the source to the target
    flags: np.ndarray  # by path and hop
    weights: np.ndarray


def explain(served: Served, source: Any, target: Any, relation: Any, k: int, paths: bool) -> Explanation:
    """Find the `k` paths that add most to an edge's score; or where paths add nothing, the strongest evidence."""
    model, found, k = served.model, Explanation(), COUNT.check("k", k)
    edge = edges_named(model, source, target, relation)
    if edge.edge_count != 1:
        raise OptionError("Give one source and one target to explain.")
    source, target = int(edge.sources[0]), int(edge.targets[0])
    found.score = float(edge_scores(served.scorer(paths=paths), edge)[0])
    ranker = served.scorer()
    near = ranker.of_edges if isinstance(ranker, Ranker) else None
    if paths and isinstance(near, RuleFeatures):
        return _with_display_names(model.graph, _by_rules(served, near, edge, k, found))
    parts, links = [], near.links if isinstance(near, PathFeatures) else None
    for group, weights in ranker.weighted_groups(edge.sources) if paths and isinstance(ranker, Ranker) else ():
        if isinstance(group, PathFeatures):
            parts = _parts_of_score(group, weights[0], source, target)
    found.worth = sum(float(values.clip(0).sum()) for _, values in parts) or None
    if not found.worth:
        links = links or served.once("links", lambda: links_of(model.graph))
        inner = _fewest_arcs_first(links, source)
        parts = [(own, _evidence(links, own)) for own in _between(links, source, target, inner)]
    total = sum(float(values.clip(0).sum()) for _, values in parts)
    best = [(values[at], own.nodes[at]) for own, values in parts for at in np.argsort(-values, kind="stable")[:k]]
    best = sorted((each for each in best if each[0] > 0), key=lambda each: -each[0])[:k]
    found += [(tuple(served.names(nodes)), float(value / total)) for value, nodes in best]
    found.rows = [nodes.tolist() for _, nodes in best]
    found.edges = _edges_along(model.graph, found.rows)
    return _with_display_names(model.graph, found)


def _with_display_names(graph: Graph, found: Explanation) -> Explanation:
    if graph.nodes.display_names is not None:
        found.display_names = [tuple(graph.nodes.shown(np.array(rows))) for rows in found.rows]
    return found


def _by_rules(served: Served, group: RuleFeatures, edge: Graph, k: int, found: Explanation) -> Explanation:
    """Fill in the `k` surest rules that predict an edge. A rule's share is of the confidences of all that do."""
    names, relation, rules = served.model.graph.relation_names, int(np.asarray(edge.relations)[0]), group.rules
    fired = sorted(
        group.fired(int(edge.sources[0]), relation, int(edge.targets[0])),
        key=lambda each: -rules.confidences[each[0], 0],
    )
    total = sum(float(rules.confidences[rule, 0]) for rule, *_ in fired)
    found.worth, found.rules, found.rows, found.edges = None, [], [], []
    for rule, labels, rows in fired[:k]:
        body, path = [(names[label // 2], not label % 2) for label in labels], tuple(served.names(np.array(rows)))
        confidence, (pairs, hits) = float(rules.confidences[rule, 0]), rules.counts[rule].tolist()
        found.append((path, confidence / total))
        found.rules.append(Rule(body, names[relation], confidence, hits, pairs))
        found.rows.append(rows)
        steps = zip(pairwise(path), body, strict=True)
        found.edges.append([(a, name, b) if ahead else (b, name, a) for (a, b), (name, ahead) in steps])
    return found


def _arcs(links: Links, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return joined_ranges(links.offsets[nodes], links.offsets[nodes + 1])


def _fewest_arcs_first(links: Links, source: int) -> np.ndarray:
    """Return the source's neighbours by ascending degree, for as long as their degrees sum to at most _MOST_ARCS."""
    near = links.neighbors[links.offsets[source] : links.offsets[source + 1]]
    order = np.argsort(sizes := links.offsets[near + 1] - links.offsets[near])
    return near[order[np.cumsum(sizes[order]) <= _MOST_ARCS]]


def _between(links: Links, source: int, target: int, inner: np.ndarray) -> list[_Paths]:
    """Return the paths of one, two and three edges. Those of three start with one of the `inner` nodes."""
    first, last = (_arcs(links, np.array([end]))[1] for end in (source, target))
    near, far = links.neighbors[first], links.neighbors[last]
    if not len(near) or not len(far):
        return []
    is_shared, from_target = positions_in(far, near)
    owners, middle = _arcs(links, inner)
    ends = gather(links.neighbors, middle)
    leads_on, onward = positions_in(far, np.where(ends == source, UNKNOWN, ends))
    by_length = [
        [first[near == target]],
        [first[is_shared], last[from_target]],
        [first[np.searchsorted(near, inner[owners[leads_on]])], middle[leads_on], last[onward]],
    ]
    found = []
    for arcs in map(np.column_stack, by_length):
        flags, nodes = links.flags[arcs] & EITHER, np.column_stack([np.full(len(arcs), source), links.neighbors[arcs]])
        if arcs.shape[1] > 1:  # the last arc is the target's, and so points back
            flags[:, -1], nodes[:, -1] = flags[:, -1] >> 1 | flags[:, -1] << 1 & EITHER, target
        found.append(_Paths(nodes, flags, links.weights[arcs] if len(links.weights) else np.ones(arcs.shape)))
    return found


def _evidence(links: Links, paths: _Paths) -> np.ndarray:
    """Score each path by its edge weights over its inner nodes' degrees, or 0 if the target is also an inner node."""
    inner = paths.nodes[:, 1:-1]
    counts = paths.weights.prod(axis=1) / (links.offsets[inner + 1] - links.offsets[inner]).prod(axis=1, dtype=float)
    return counts * (inner != paths.nodes[:, -1:]).all(axis=1)


def _parts_of_score(
    group: PathFeatures, weights: np.ndarray, source: int, target: int
) -> list[tuple[_Paths, np.ndarray]]:
    """Return the paths and what each adds to the score. A feature's value is split among the paths that it counts."""
    links, counter = group.links, group.counter()
    targets = group.model.nodes.type_ranges[group.model.nodes.types_of(np.array([target]))[0]]
    reached, (places, counts, carried) = counter.trace(source, targets, forward(group.side))
    if not len(shares := reached.shares[reached.targets == target]):
        return []
    terms = (path_features(shares[0]) * weights).reshape(2, HOPS, KINDS).sum(axis=0)
    near = links.neighbors[links.offsets[source] : links.offsets[source + 1]]
    found = []
    for hop, paths in enumerate(_between(links, source, target, near[carried[0, places[near], 0] > 0])):
        at, steps = places[paths.nodes], counter.passes[np.arange(hop + 1), paths.flags] * paths.weights[:, :, None]
        amounts = steps[:, hop] * (carried[hop - 1, at[:, hop]] if hop else 1)
        if hop == 2:
            amounts *= _share(carried[0, at[:, 1]] * steps[:, 1], counts[1, at[:, 2]])
        found.append((paths, _share(amounts, counts[hop, at[:, -1]]) @ terms[hop]))
    return found


def _share(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return np.divide(parts, wholes, out=np.zeros(parts.shape), where=wholes > 0)


def _edges_along(graph: Graph, paths: Iterable[list[int]]) -> list[list[tuple[str, str | None, str]]]:
    """Return the graph's edges along each path of rows, as (source, relation, target)."""
    steps, names = [list(pairwise(path)) for path in paths], graph.nodes.names
    if not graph.directed and graph.relations is None:
        return [[(names[a], None, names[b]) for a, b in own] for own in steps]
    facts: dict[tuple[int, int], dict[str | None, None]] = defaultdict(dict)
    wanted = np.zeros(graph.node_count, bool)
    wanted[[node for own in steps for step in own for node in step]] = True
    for part in row_blocks(graph.sources):
        for edge in part.start + np.flatnonzero(wanted[graph.sources[part]] & wanted[graph.targets[part]]):
            relation = None if graph.relations is None else graph.relation_names[graph.relations[edge]]
            facts[int(graph.sources[edge]), int(graph.targets[edge])][relation] = None
    return [
        [(names[a], relation, names[b]) for step in own for a, b in (step, step[::-1]) for relation in facts[a, b]]
        for own in steps
    ]
