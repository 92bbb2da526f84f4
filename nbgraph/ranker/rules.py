"""Rules of a knowledge graph: mining them, and the features of those that fire. rule_walks.py has the terms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nbgraph.backends.cpu.adjacency import SortedArcs, arc_array, sorted_arcs
from nbgraph.graph import Graph
from nbgraph.model import Embedding
from nbgraph.ranker.constant_rules import constant_features
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, logs_and_shares
from nbgraph.ranker.rule_walks import (
    ARCS,
    BASE,
    EDGES,
    HOPS,
    RULE_FEATURES,
    SOURCES,
    UNIT,
    RelationArcs,
    RuleQueries,
    Rules,
    Walk,
    fire,
    follow,
    new_walk,
    propose,
    spans_with_label,
    tally,
)
from nbgraph.search.candidates import Queries
from nbgraph.system.blocks import Spans, slices
from nbgraph.system.budget import allowed
from nbgraph.system.parallel import Parallel, Pool

_SHORTLIST = 32
# By preset: the paths of the longest length that a typical node should have, the most hops, and the fewest arcs a hop.
_USUAL, _BEST = (30_000, 6, 1000), (100_000, 8, 4000)
_FEWEST_HOPS, _MOST_ARCS, _ARCS_A_DEGREE = 3, 10_000, 250
_SECONDS_AN_ARC, _ARCS_A_START = 4e-8, 500  # of one core. They are assumed, so that a run can be repeated
_FEWEST_SECONDS, _MOST_SOURCES = 0.5, 100_000
_GROWTH = 1.05  # of the facts, at which rules are mined again
_FEWEST_HITS = 2
_UNSEEN_PAIRS, _UNSEEN_SOURCES = 10, 3  # added to the denominators, so that a rule with few examples is trusted less
_MOST_HITS = 1 << 16  # of one source
_MOST_RULES, _RULE_BYTES = 1 << 20, 1000  # the latter is of the budget, of which a rule takes a small part
_SOURCES_A_TASK, _SOURCES_A_MERGE = 16, 512


def relation_arcs(graph: Graph) -> RelationArcs:
    """Index a graph's facts, in bounded memory. Repeats and weights are ignored."""
    offsets, filled = np.zeros(graph.node_count + 1, np.int64), 0
    neighbors, labels = (arc_array(2 * graph.edge_count, np.int32) for _ in range(2))
    with_relations = replace(graph, weights=graph.relations)  # `sorted_arcs` carries the weights along

    def by_label(arcs: SortedArcs) -> RelationArcs:
        (starts, ends), nodes, kinds = arcs.unpacked(), arcs.last - arcs.first, 2 * len(graph.relation_names)
        owners = np.repeat(np.arange(nodes), np.diff(starts))
        own = 2 * arcs.weights.astype(np.int64) + (arcs.keys & 1).astype(np.int64)
        loops = np.flatnonzero(ends == owners + arcs.first)  # which come in one direction only
        owners, ends = np.append(owners, owners[loops]), np.append(ends, ends[loops])
        keys = owners * kinds + np.append(own, own[loops] + graph.directed)
        order = np.lexsort((ends, keys))
        order = order[(np.diff(keys[order], prepend=-1) != 0) | (np.diff(ends[order], prepend=-1) != 0)]
        return RelationArcs(np.searchsorted(owners[order], np.arange(nodes + 1)), ends[order], keys[order] % kinds)

    for first, last, own in sorted_arcs(with_relations, (0, int(graph.directed)), True, by_label):
        offsets[first : last + 1], into = filled + own.offsets, slice(filled, filled + len(own.neighbors))
        neighbors[into], labels[into], filled = own.neighbors, own.labels, into.stop
    return RelationArcs(offsets, neighbors[:filled], labels[:filled])


def limits_for(model: Embedding, seconds: float) -> np.ndarray:
    """Choose `Rules.limits` by the mean degree: few and wide hops in a dense graph, many and narrow in a sparse one.

    The sources to mine are as many as one core gets through in about so many seconds.
    """
    graph, (reach, most_hops, fewest_arcs) = model.graph, _BEST if model.options["preset"] == "best" else _USUAL
    degree, base = max(2.0, 2 * graph.edge_count / graph.node_count), 2 * len(graph.relation_names) + 1
    fitting = int(62 / math.log2(base)) - 1  # a body's code and a head must fit in 64 bits
    hops = min(int(np.clip(round(math.log(reach, degree)), _FEWEST_HOPS, most_hops)), fitting)
    arcs = int(np.clip(_ARCS_A_DEGREE * degree, fewest_arcs, _MOST_ARCS))
    each = _SECONDS_AN_ARC * (_ARCS_A_START + min(hops * arcs, 2 * degree**hops))
    sources = min(max(seconds, _FEWEST_SECONDS) / each, _MOST_SOURCES)
    return np.array([base, hops, arcs, sources, graph.edge_count], np.int64)


def rules_for(model: Embedding, arcs: RelationArcs, old: Rules | None, seconds: float, threads: int) -> Rules:
    """Mine a graph's rules in about so many `seconds` of one core, or renew those of a graph that it has grown from.

    Old rules fire on new facts as they are. They are kept if mining is slow, and few facts and no relations are new.
    """
    limits = limits_for(model, seconds)
    if old is None:
        return mine(arcs, limits, threads)
    if (
        old.limits[BASE] == limits[BASE]
        and limits[EDGES] < _GROWTH * old.limits[EDGES]
        and limits[SOURCES] < len(model.nodes)
    ):
        return old
    limits[[HOPS, ARCS, SOURCES]] = (
        min(limits[HOPS], old.limits[HOPS]),
        old.limits[ARCS],
        max(limits[SOURCES], old.limits[SOURCES]),
    )
    return mine(arcs, limits, threads)


def mine(arcs: RelationArcs, limits: np.ndarray, threads: int) -> Rules:
    """Find the rules that predict at least two facts of a sample of the sources, and measure their confidences."""
    parallel = Parallel(threads)
    sources = (
        np.random.default_rng(0).permutation(np.flatnonzero(np.diff(arcs.offsets)))[: limits[SOURCES]].astype(np.int32)
    )
    none = _rules_of(np.empty(0, np.int64), limits)._replace(bodies=np.empty(0, np.int64))
    scratch = Pool(lambda: (new_walk(arcs, none), np.empty((_MOST_HITS, 2), np.int32), np.empty(_MOST_HITS, np.int64)))

    def proposals(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with scratch.one() as (walk, hits, out):
            found = [out[: propose(arcs, none, walk, source, hits, out)].copy() for source in some.tolist()]
        return np.unique(np.concatenate(found), return_counts=True)

    most, (keys, counts) = int(min(_MOST_RULES, allowed() / _RULE_BYTES)), np.empty((2, 0), np.int64)
    for some in (sources[part] for part in slices(len(sources), _SOURCES_A_MERGE)):
        found = parallel.map(proposals, [some[part] for part in slices(len(some), _SOURCES_A_TASK)])
        keys, counts = _merged([(keys, counts), *found], most)
    rules = _rules_of(keys := keys[counts >= _FEWEST_HITS], limits)
    tallies = Pool(lambda: (np.zeros(len(rules.bodies), np.int32), np.zeros((len(keys), 4), np.int64)))

    def count(part: slice) -> None:
        with scratch.one() as (walk, hits, _), tallies.one() as (joined, sums):
            tally(arcs, rules, walk, sources[part], hits, joined, sums)

    parallel.map(count, slices(len(sources), _SOURCES_A_TASK))
    sums = sum((own for _, own in tallies.idle), np.zeros((len(keys), 4), np.int64))
    keys, (pairs, hits, with_pairs, shares) = keys[kept := sums[:, 1] >= _FEWEST_HITS], sums[kept].T
    confidences = np.column_stack([hits / (pairs + _UNSEEN_PAIRS), shares / UNIT / (with_pairs + _UNSEEN_SOURCES)])
    return _rules_of(keys, limits)._replace(counts=np.column_stack([pairs, hits]), confidences=confidences.astype("f"))


def _merged(pieces: list[tuple[np.ndarray, np.ndarray]], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Add up the counts of equal keys, and return the `most` keys with the highest, ascending."""
    keys, counts = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(keys, kind="stable")  # which merges the sorted runs
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    keys, counts = keys[order[starts]], np.add.reduceat(counts[order], starts) if len(keys) else counts
    kept = np.sort(np.argsort(-counts, kind="stable")[:most]) if len(keys) > most else slice(None)
    return keys[kept], counts[kept]


def _rules_of(keys: np.ndarray, limits: np.ndarray) -> Rules:
    """Build the tree of rules that are written as `propose` writes them, ascending. Their statistics are empty."""
    base, hops = limits[[BASE, HOPS]].tolist()
    codes, heads = np.divmod(keys, base)
    # With every body of one label in it, such a body's number is its code.
    bodies = np.unique(np.concatenate([np.arange(base), *(np.unique(codes // base**cut) for cut in range(hops))]))
    children = np.append(np.searchsorted(bodies, bodies * base + 1), len(bodies))
    starts = np.append(np.searchsorted(codes, bodies), len(codes))
    statistics = np.empty((0, 2), np.int64), np.empty((0, 2), np.float32)
    return Rules(limits, bodies, children, starts, heads.astype(np.int32), *statistics)


@dataclass(frozen=True, eq=False)
class RuleFeatures(FeatureGroup):
    """Features of the rules that lead to a candidate, and of the edges that it has. It must be the last group."""

    arcs: RelationArcs
    rules: Rules

    def heads(self, relations: np.ndarray) -> np.ndarray:
        """Return the label of the arcs from each query's anchor to its candidates."""
        return (2 * relations + (self.side == "source" and self.model.graph.directed)).astype(np.int32)

    def known(self, queries: Queries) -> Spans:
        bounds = np.empty((len(queries.anchors), 2), np.int64)
        spans_with_label(self.arcs, queries.anchors.astype(np.int32), self.heads(queries.relations), bounds)
        return Spans(bounds, self.arcs.neighbors)

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        sources, heads = asked.queries.anchors.astype(np.int32), self.heads(asked.queries.relations)
        own, owners = self.arcs, sources
        if asked.visitors:  # their histories are their only arcs
            lines, nodes = asked.known.flat()
            own = RelationArcs(np.searchsorted(lines, np.arange(len(heads) + 1)), nodes, heads[lines])
            sources, owners = np.full_like(sources, -1), np.arange(len(heads), dtype=np.int32)
        lists = np.hstack([earlier, np.empty((len(heads), _SHORTLIST), np.int32)])
        features, rows = np.zeros((*lists.shape, RULE_FEATURES), np.float32), (asked.rows.start, asked.rows.stop)
        with self._walks.one() as walk:
            scratch = np.empty(_SHORTLIST, np.int64), np.empty(len(walk.nodes), np.float32)
            firing = RuleQueries(sources, heads, own, owners, asked.known, rows, lists, features, *scratch)
            fire(self.arcs, self.rules, walk, firing)
            of_constants = constant_features(self.arcs, firing, self.model.graph.directed, walk)
        found = np.dstack([features, of_constants])

        def of_all(every: np.ndarray) -> np.ndarray:  # no rule counts for the candidates of a later group
            later = np.zeros((len(found), every.shape[1] - found.shape[1], found.shape[2]), np.float32)
            return logs_and_shares(np.hstack([found, later]))

        return Shortlist(lists[:, -_SHORTLIST:], of_all)

    def fired(self, anchor: int, relation: int, end: int) -> Iterator[tuple[int, list[int], list[int]]]:
        """Yield each rule that predicts an edge: its number, its body's labels, and the nodes of such a path."""
        rules, head = self.rules, self.heads(np.array(relation))
        walk = new_walk(self.arcs, rules)
        for state in np.flatnonzero(walk.nodes[: follow(self.arcs, rules, walk, anchor)] == end).tolist():
            start, stop = rules.starts[walk.bodies[state] :][:2]
            states = [state]
            while states[0]:
                states.insert(0, int(walk.parents[states[0]]))
            labels = rules.bodies[walk.bodies[states[1:]]] % rules.limits[BASE] - 1
            for place in np.flatnonzero(rules.heads[start:stop] == head):
                yield int(start + place), labels.tolist(), walk.nodes[states].tolist()

    @cached_property
    def _walks(self) -> Pool[Walk]:
        return Pool(partial(new_walk, self.arcs, self.rules))
