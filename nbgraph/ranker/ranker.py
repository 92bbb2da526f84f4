"""The ranker: it scores an edge by features, which come in groups. It has two parts, and may lack either.

A weighted sum of the features covers every candidate. Without it, that part is the model's score by its vectors. A
network then adds a term to the few candidates that the groups shortlist.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nbgraph.backends.cpu.links import IN, Links, degrees_of, links_of
from nbgraph.features import sparse_from
from nbgraph.graph import Graph
from nbgraph.model import Embedding, learns_relations
from nbgraph.ranker.ease import Ease, EaseFeatures, ease_of, suits_ease
from nbgraph.ranker.events import Events, events_of
from nbgraph.ranker.features import FeatureGroup, ShortlistQueries
from nbgraph.ranker.network import Network, outputs, with_ones
from nbgraph.ranker.paths import PathFeatures
from nbgraph.ranker.rule_walks import RelationArcs, Rules
from nbgraph.ranker.rules import RuleFeatures, relation_arcs, rules_for
from nbgraph.ranker.times import TimeFeatures
from nbgraph.ranker.vectors import Scan, ScoreFeatures, VectorFeatures
from nbgraph.search.candidates import Queries, Types, Visitors
from nbgraph.search.scorer import QUERIES_A_TASK, SIDES, Scorer, TermScorer, grouped_by_candidates
from nbgraph.system.blocks import Spans, slices
from nbgraph.system.parallel import Parallel

PRIOR = np.concatenate([VectorFeatures.prior, PathFeatures.prior])  # of the groups that every weighted sum has
EASE_WEIGHTS = "ease_ranker"  # the name of the weights that come before those, in a sum that has EASE's features
FEATURES = len(PRIOR)
NETWORKS = "network", "repeats"  # the names of the network for new ends, and of the one that ranks known ends with them


def arrays_of(prefix: str, arrays: Any) -> dict[str, np.ndarray]:
    """Return a named tuple's arrays by the names that a model stores them under."""
    return {f"{prefix}_{name}": array for name, array in arrays._asdict().items()}


def tuple_from(prefix: str, kind: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the named tuple that `arrays_of` stored, or None if the arrays lack it."""
    names = [f"{prefix}_{name}" for name in kind._fields]
    return kind(*map(arrays.__getitem__, names)) if names[0] in arrays else None


def link_arrays(graph: Graph, links: Links, threads: int, with_ease: bool | None) -> dict[str, np.ndarray]:
    """Return a graph's links as a model stores them, so that a prediction reads only those near its source; and EASE's
    coefficients if `with_ease`, or if that is None and the graph suits them.
    """
    degrees = degrees_of(links, graph.directed, Parallel(threads))
    arrays = arrays_of("link", links) | {"link_degrees": degrees}
    if with_ease or (with_ease is None and suits_ease(graph, degrees[IN])):
        arrays |= arrays_of("ease", ease_of(graph, links, degrees[IN]))
    return arrays


def graph_arrays(model: Embedding, threads: int, seconds: float = 0) -> dict[str, np.ndarray]:
    """Index a model's graph for its ranker: any events; and the links, or with relations the facts and `rules_for`."""
    graph = model.graph
    events = {} if graph.times is None else arrays_of("event", events_of(graph))
    if not learns_relations(model):
        return events | link_arrays(graph, links_of(graph), threads, EASE_WEIGHTS in model.shared)
    arcs = relation_arcs(graph)
    rules = rules_for(model, arcs, tuple_from("rule", Rules, model.shared), seconds, threads)
    degrees = np.diff(arcs.offsets).astype(np.float32)
    return events | arrays_of("arc", arcs) | arrays_of("rule", rules) | {"arc_degrees": degrees}


def carried_over(model: Embedding, graph: Graph, horizon: str | None, by_relation: bool) -> dict[str, np.ndarray]:
    """Return an old model's networks and calibration for another graph, or nothing if that has other features
    or another horizon.

    Contexts are matched by the names of the relations, or if the new model is not `by_relation`, of the types.
    """
    old, arrays = model.graph, model.shared
    if (learns_relations(model), old.directed, old.times is None) != (by_relation, graph.directed, graph.times is None):
        return {}
    if graph.times is not None and model.options.get("horizon") != horizon:
        return {}
    had, names = (each.relation_names if by_relation else each.nodes.type_names or ("",) for each in (old, graph))
    old_numbers, count = {at: had.index(name) for at, name in enumerate(names) if name in had}, len(names)
    fitted = {"calibration": arrays["calibration"]} if "calibration" in arrays else {}
    for prefix, network in ((name, own) for name in NETWORKS if (own := tuple_from(name, Network, arrays))):
        unseen = len(network.weights) - 1
        rows = np.minimum([2 * old_numbers.get(at // 2, unseen) + at % 2 for at in range(2 * count + 1)], unseen)
        by_context = {name: getattr(network, name)[rows] for name in ("own_biases", "weights", "applies")}
        fitted |= arrays_of(prefix, network._replace(**by_context))
    return {name: np.array(array) for name, array in fitted.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranker(TermScorer):
    """Scores an edge by an inner product, to which sparse features and the network add terms."""

    by_vectors: Scorer  # the model's score without the ranker
    groups: tuple[FeatureGroup, ...]
    weights: np.ndarray | None  # by side, type of the anchor, and feature, with the groups' features end to end
    network: Network | None
    calibration: np.ndarray | None  # as probability.py describes it
    repeats: bool = False  # whether its network ranks known ends too

    @classmethod
    def of(cls, by_vectors: Scorer, arrays: Mapping[str, np.ndarray], repeats: bool = False) -> Self:
        """Open a ranker from its `graph_arrays`, and whichever it has of rules, weights, network and calibration."""
        model, side, network = by_vectors.model, by_vectors.side, tuple_from(NETWORKS[repeats], Network, arrays)
        weights, events = None if network else arrays.get("ranker"), tuple_from("event", Events, arrays)
        near: PathFeatures | RuleFeatures
        if arcs := tuple_from("arc", RelationArcs, arrays):
            degrees, near = arrays["arc_degrees"], RuleFeatures(model, side, arcs, tuple_from("rule", Rules, arrays))
        else:
            degrees = arrays["link_degrees"][0]
            near = PathFeatures(model, side, tuple_from("link", Links, arrays), degrees)
        scan = Scan(by_vectors, degrees)
        groups: list[FeatureGroup] = [ScoreFeatures(model, side, by_vectors, degrees, scan), near]
        groups += [TimeFeatures(model, side, events)] if events else []
        if weights is not None:
            groups = [VectorFeatures(model, side, arrays["link_degrees"], scan), near]
            if ease := tuple_from("ease", Ease, arrays):
                groups.insert(0, EaseFeatures(model, side, tuple_from("link", Links, arrays), ease))
                weights = np.concatenate([arrays[EASE_WEIGHTS], weights], axis=2)
        how = by_vectors.comparator, by_vectors.bias, by_vectors.ranks_self, side
        fitted = {"weights": weights, "network": network, "calibration": arrays.get("calibration")}
        return cls(model, *how, by_vectors=by_vectors, groups=tuple(groups), repeats=repeats, **fitted)

    def facing(self, side: str) -> Self:
        groups = tuple(replace(group, side=side) for group in self.groups)
        return replace(self, side=side, by_vectors=self.by_vectors.facing(side), groups=groups)

    def without_paths(self) -> Scorer:
        return self.by_vectors

    def with_repeats(self) -> Scorer:
        has_own = tuple_from(NETWORKS[True], Network, self.model.shared) is not None
        return self.of(self.by_vectors, self.model.shared, repeats=True) if has_own else self

    @property
    def of_edges(self) -> PathFeatures | RuleFeatures:
        """The group that follows the graph's edges, and so knows them."""
        return next(group for group in self.groups if isinstance(group, PathFeatures | RuleFeatures))

    @property
    def prior(self) -> np.ndarray:
        """The weights of a weighted sum that has not been fitted."""
        return np.concatenate([group.prior for group in self.groups])

    @property
    def moves_candidates(self) -> bool:
        return self.by_vectors.moves_candidates

    def weighted_groups(self, anchors: np.ndarray) -> Iterator[tuple[FeatureGroup, np.ndarray]]:
        """Yield each group of the weighted sum, with a row of its weights for each of these anchors."""
        if self.weights is not None:
            weights, start = self.weights[SIDES.index(self.side)][self.model.nodes.types_of(anchors)], 0
            for group in self.groups:
                yield group, weights[:, start : start + len(group.prior)]
                start += len(group.prior)

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        if self.weights is None:
            return self.by_vectors.anchors(rows, relations, vectors)
        columns = [group.anchors(Queries(rows, relations), own, vectors) for group, own in self.weighted_groups(rows)]
        return np.concatenate(columns, axis=1)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        if self.weights is None:
            return self.by_vectors.candidates(rows, relations)
        return np.concatenate([group.candidates(rows) for group in self.groups], axis=1)

    def terms(self, queries: Queries, targets: range, visitors: Visitors | None = None) -> Spans:
        each = (group.terms(queries, own, targets, visitors) for group, own in self.weighted_groups(queries.anchors))
        found = [terms for terms in each if terms]
        if self.network is None and len(found) < 2:
            return found[0] if found else Spans.none(len(queries.anchors))
        parts = [(*own.flat(), own.values) for own in found]
        parts += self._network_terms(self.network, queries, visitors) if self.network else ()
        lines, nodes, values = map(np.concatenate, zip(*parts, strict=True))
        inside = np.flatnonzero((nodes >= targets.start) & (nodes < targets.stop))
        if found:
            return Spans.between(*sparse_from(len(queries.anchors), lines[inside], nodes[inside], values[inside]))
        order = inside[np.argsort(lines[inside], kind="stable")]  # the network gives no node two terms
        return Spans.between(
            lines[order].searchsorted(np.arange(len(queries.anchors) + 1)), nodes[order], values[order]
        )

    def _network_terms(
        self, network: Network, queries: Queries, visitors: Visitors | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the network's terms, as arrays of the queries' positions, the nodes and the values."""
        yield np.empty(0, int), np.empty(0, np.int32), np.empty(0, np.float32)
        for lines, types in self.tasks(queries):
            asked = self.asked(queries.take(lines), types, visitors and visitors.take(lines))
            lists, features = self.shortlists(asked)
            values = np.where(lists < 0, 0, outputs(network, with_ones(features), self.contexts(asked.queries)))
            owners, places = np.nonzero(lists >= 0)
            yield lines[owners], lists[owners, places], values[owners, places]
            # Known edges are in no list. They get their list's best term, so that the network never demotes them.
            owners, known = asked.barred.flat()
            yield lines[owners], known, values.max(axis=1, initial=0)[owners]

    def tasks(self, queries: Queries) -> Iterator[tuple[np.ndarray, Types]]:
        """Cut queries into small batches with the same candidates. Yields their positions, and those types."""
        for lines, types in grouped_by_candidates(self, queries):
            if any(self.model.nodes.type_ranges[each] for each in types):
                yield from ((lines[part], types) for part in slices(len(lines), QUERIES_A_TASK))

    def asked(self, queries: Queries, types: Types, visitors: Visitors | None = None) -> ShortlistQueries:
        ranges = self.model.nodes.type_ranges
        known = visitors.histories if visitors else self.of_edges.known(queries)
        return ShortlistQueries(
            queries, types, range(ranges[types[0]].start, ranges[types[-1]].stop), known, visitors, self.repeats
        )

    def shortlists(
        self, asked: ShortlistQueries, more: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each query's candidates, with -1 in spare places, and each group's features of them.

        `more` are further candidates, for groups that can describe any node. They may repeat others, or be known.
        """
        lists, found = np.empty((len(asked.queries.anchors), 0), np.int32), []
        for group in self.groups:
            found.append(group.shortlist(asked, lists))
            lists = np.hstack([lists, found[-1].candidates])
        if len(asked.types) <= asked.types[-1] - asked.types[0]:  # other types lie between them
            lists[~np.isin(self.model.nodes.types_of(lists), asked.types)] = -1
        lists = lists if more is None else np.hstack([lists, more])
        return lists, [each.features(lists) for each in found]

    def contexts(self, queries: Queries) -> np.ndarray:
        """Number each query's context for the network: its relation, or else its anchor's type; and then its side."""
        kinds = queries.relations if learns_relations(self.model) else self.model.nodes.types_of(queries.anchors)
        return (2 * kinds + (self.side == "source" and self.model.graph.directed)).astype(np.int32)
