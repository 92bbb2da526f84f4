"""CPU kernels that follow paths of relations from a source: to mine rules, and to find the rules that fire.

An arc's *label* is twice its relation, plus 1 if it follows a directed edge backward. A rule's *body* is a sequence of
labels, and its *head* is the label that it predicts between the two ends of such a path. The empty body predicts a
self-loop. A *state* is a body with a node that it reaches from the source, by a path that visits no node twice.

Each hop follows a fixed number of arcs at most, from the nodes with the fewest first, so hubs cost nothing more.
"""

from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import too_large_to_keep, unmap
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel, routine
from nbgraph.search.cpu import empty, entry, node_of, replace_lowest
from nbgraph.system.blocks import Spans

# The columns of `fire`'s features. Those of confidences come first: the three best, and the best at each length.
BEST, BY_LENGTH, LENGTHS = 0, 3, 4
NOISY_OR, LIKELY_SUM, LIKELY_BEST, BY_SOURCE, BY_SOURCE_SUM, FIRED = range(7, 13)
ONE_EDGE, TWO_EDGES, MORE_EDGES, AS_TARGET, AS_SOURCE = range(13, 18)
RULE_FEATURES = 18
# The entries of `Rules.limits`: the base of the codes, the most hops, the most arcs in a hop, the most sources that
# were mined, and the edges that the graph then had.
BASE, HOPS, ARCS, SOURCES, EDGES = range(5)
UNIT = 1 << 20  # of a share that is summed as an integer, so that the order of the threads does not matter


class RelationArcs(NamedTuple):
    """A graph's distinct facts in CSR form, as an arc at each end. A node's arcs are sorted by label and neighbour."""

    offsets: Ints  # int64
    neighbors: Ints  # int32
    labels: Ints  # int32


class Rules(NamedTuple):
    """Rules, and a tree of their bodies. A body's code is its labels, each plus 1, as digits in some base.

    With no bodies it is the start of mining: every path is followed, and a state holds its body's code, not its number.
    """

    limits: Ints  # int64
    bodies: Ints  # int64 codes, ascending, of every body and every beginning of one
    children: Ints  # int64 by body, and one more: the first body that is one label longer
    starts: Ints  # int64 by body, and one more: its first rule
    heads: Ints  # int32 by rule, ascending within a body
    counts: Ints  # int64 by rule: the pairs of nodes that its body joins, and those of them that its head joins too
    confidences: Floats  # by rule: the share of hits among those pairs, and that share averaged over the sources


class Walk(NamedTuple):
    """The states that one source reaches, and scratch arrays. State 0 is the source."""

    nodes: Ints  # int32
    bodies: Ints  # int64
    parents: Ints  # int32: the state before it, on the first path found
    chances: Floats  # that a random walk with the body's labels ends at the node
    ends: Ints  # by hop: how many states there are after it
    table: Ints  # int32: a hash table of one hop's states
    by_degree: Ints  # the arcs of the nodes that have each degree
    places: Ints  # int32 by node: its position, from 1, in the list that a step is working on; zeros between steps
    spare: Ints  # int32 scratch, as long as the states. Each step says what it keeps there
    releases: bool  # whether to unmap the arcs' pages after each node


def new_walk(arcs: RelationArcs, rules: Rules) -> Walk:
    hops, most = rules.limits[[HOPS, ARCS]].tolist()
    states, slots = 1 + hops * most, 1 << (2 * most).bit_length()
    sizes = states, states, states, states, hops + 1, slots, most + 1, len(arcs.offsets), states
    kinds = np.int32, np.int64, np.int32, np.float32, np.int64, np.int32, np.int64, np.int32, np.int32
    return Walk._make([*map(np.zeros, sizes, kinds), any(too_large_to_keep(arcs[1:]))])


@helper
def release(arcs: RelationArcs, walk: Walk) -> None:
    unmap(arcs.neighbors, walk.releases)
    unmap(arcs.labels, walk.releases)


@helper
def _first_not_under(values: Ints, start: int, stop: int, wanted: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if values[np.uint64(middle)] < wanted else (start, middle)
    return start


@helper
def _find(values: Ints, start: int, stop: int, wanted: int) -> int:
    at = _first_not_under(values, start, stop, wanted)
    return at if at < stop and values[at] == wanted else -1


@helper
def with_label(arcs: RelationArcs, node: int, label: int) -> tuple[int, int]:
    """Return the start and the end of a node's arcs that have a label."""
    start = _first_not_under(arcs.labels, arcs.offsets[node], arcs.offsets[node + 1], label)
    return start, _first_not_under(arcs.labels, start, arcs.offsets[node + 1], label + 1)


@helper
def degree_of(arcs: RelationArcs, node: int) -> int:
    return arcs.offsets[node + 1] - arcs.offsets[node]


@routine
def _extend(arcs: RelationArcs, rules: Rules, walk: Walk, state: int, owner: int, count: int) -> int:
    """Follow the arcs of `owner` from a state, or an even sample of them. Returns how many states there are then."""
    start, last, parent = arcs.offsets[owner], arcs.offsets[owner + 1], walk.bodies[state]
    step, mask = (last - start - 1) // rules.limits[ARCS] + 1, len(walk.table) - 1
    code = (rules.bodies[parent] if len(rules.bodies) else parent) * rules.limits[BASE] + 1
    while start < last:
        label, stop = arcs.labels[start], start + step
        while stop < last and arcs.labels[np.uint64(stop)] == label:
            stop += step
        body = code + label
        if len(rules.bodies):
            body = _find(rules.bodies, rules.children[parent], rules.children[parent + 1], body)
        chance = walk.chances[state] / float32(stop - start)
        for arc in range(start, stop if body >= 0 else start, step):
            node, before = arcs.neighbors[np.uint64(arc)], state
            while before >= 0 and walk.nodes[np.uint64(before)] != node:
                before = walk.parents[np.uint64(before)]
            if before >= 0:
                continue
            slot = (body * 0x2545F4914F6CDD1D + node) * 0x2545F4914F6CDD1D >> 40 & mask
            found = np.uint64(walk.table[np.uint64(slot)])
            while found and (walk.nodes[found] != node or walk.bodies[found] != body):
                slot = slot + 1 & mask
                found = np.uint64(walk.table[np.uint64(slot)])
            if not found:
                found, walk.table[np.uint64(slot)], count = np.uint64(count), count, count + 1
                walk.nodes[found], walk.bodies[found], walk.parents[found], walk.chances[found] = node, body, state, 0
            walk.chances[found] += chance
        start = stop
    return count


@helper
def _cost(arcs: RelationArcs, rules: Rules, walk: Walk, state: int) -> int:
    """Return the arcs that it takes to go on from a state, or 0 if that is of no use or would take too many."""
    body, degree = walk.bodies[state], degree_of(arcs, int64(walk.nodes[state]))
    is_leaf = len(rules.bodies) > 0 and rules.children[body] == rules.children[body + 1]
    return 0 if is_leaf or degree > rules.limits[ARCS] else degree


@routine
def _follow(arcs: RelationArcs, rules: Rules, walk: Walk, own: RelationArcs, owner: int, source: int) -> int:
    """Find the states of a source whose arcs are those of `owner` in `own`, and return their number."""
    walk.nodes[0], walk.bodies[0], walk.parents[0], walk.chances[0], walk.ends[0] = source, 0, -1, 1, 1
    walk.table[:] = 0
    walk.ends[1] = count = _extend(own, rules, walk, 0, owner, 1)
    for hop in range(2, len(walk.ends)):
        walk.table[:], walk.by_degree[:] = 0, 0
        for state in range(walk.ends[hop - 2], walk.ends[hop - 1]):
            walk.spare[state] = cost = _cost(arcs, rules, walk, state)
            walk.by_degree[cost] += cost
        highest, left = 1, rules.limits[ARCS]
        while highest < rules.limits[ARCS] and walk.by_degree[highest] <= left:
            highest, left = highest + 1, left - walk.by_degree[highest]
        for state in range(walk.ends[hop - 2], walk.ends[hop - 1]):
            cost = walk.spare[state]
            if 0 < cost < highest or highest == cost <= left:
                left -= cost * (cost == highest)
                count = _extend(arcs, rules, walk, state, int64(walk.nodes[state]), count)
                release(arcs, walk)
        walk.ends[hop] = count
    return count


@kernel
def follow(arcs: RelationArcs, rules: Rules, walk: Walk, source: int) -> int:
    """Fill `walk` with the states of a source, and return their number."""
    return _follow(arcs, rules, walk, arcs, source, source)


@routine
def _find_hits(arcs: RelationArcs, rules: Rules, walk: Walk, source: int, hits: Ints) -> int:
    """Follow a source's paths. List as (state, head) each fact of the source that ends where a state does."""
    count, start, filled = _follow(arcs, rules, walk, arcs, source, source), arcs.offsets[source], 0
    step = (degree_of(arcs, source) - 1) // rules.limits[ARCS] + 1
    sampled = (degree_of(arcs, source) + step - 1) // step if step else 0
    for number in range(sampled):  # `spare` chains the arcs that lead to each neighbour
        node = arcs.neighbors[start + number * step]
        walk.spare[number], walk.places[node] = walk.places[node], number + 1
    for state in range(count):
        number = walk.places[np.uint64(walk.nodes[state])]
        while number and filled < len(hits):
            head, number = arcs.labels[start + (number - 1) * step], walk.spare[number - 1]
            if walk.bodies[state] != head + 1:  # a fact is no rule for itself
                hits[filled, 0], hits[filled, 1], filled = state, head, filled + 1
    for number in range(sampled):
        walk.places[arcs.neighbors[start + number * step]] = 0
    return filled


@kernel
def propose(arcs: RelationArcs, rules: Rules, walk: Walk, source: int, hits: Ints, out: Ints) -> int:
    """List a rule for each time that a path from the source predicts one of its facts, and return how many.

    A rule is written as its body's code times the base, plus its head. `rules` has no bodies yet.
    """
    count = _find_hits(arcs, rules, walk, source, hits)
    for at in range(count):
        out[at] = walk.bodies[hits[at, 0]] * rules.limits[BASE] + hits[at, 1]
    return count


@kernel
def tally(arcs: RelationArcs, rules: Rules, walk: Walk, sources: Ints, hits: Ints, joined: Ints, sums: Ints) -> None:
    """For each rule, add to `sums` over those sources that have a fact of its head: the pairs that its body joins, the
    hits among them, the sources with any such pair, and each one's share of hits. `joined` is zeros by body.
    """
    for source in sources:
        found = _find_hits(arcs, rules, walk, int64(source), hits)
        for state in range(walk.ends[-1]):
            joined[walk.bodies[state]] += 1
        for at in range(found):
            body = walk.bodies[hits[at, 0]]
            rule = _find(rules.heads, rules.starts[body], rules.starts[body + 1], int64(hits[at, 1]))
            if rule >= 0:
                sums[rule, 1] += 1
                sums[rule, 3] += UNIT // joined[body]
        labels = 0  # `spare` now lists the source's distinct labels
        for arc in range(arcs.offsets[source], arcs.offsets[source + 1]):
            if labels < len(walk.spare) and (not labels or walk.spare[labels - 1] != arcs.labels[arc]):
                walk.spare[labels], labels = arcs.labels[arc], labels + 1
        for state in range(walk.ends[-1]):
            body, own = walk.bodies[state], 0
            for rule in range(rules.starts[body], rules.starts[body + 1] if joined[body] else 0):
                own = _first_not_under(walk.spare, own, labels, int64(rules.heads[rule]))
                if own < labels and walk.spare[own] == rules.heads[rule]:
                    sums[rule, 0] += joined[body]
                    sums[rule, 2] += 1
            joined[body] = 0


class RuleQueries(NamedTuple):
    """Some queries, as `fire` takes them, and its results."""

    sources: Ints  # int32; -1 for a visitor
    heads: Ints  # int32
    own: RelationArcs  # the sources' arcs
    owners: Ints  # int32: each source's number in `own`
    known: Spans
    rows: tuple[int, int]  # the range of the nodes that may be proposed
    lists: Ints  # int32: the earlier candidates, and then room for a shortlist
    features: Floats  # zeros, by query, place in the list, and feature
    best: Ints  # int64: a heap as long as a shortlist
    priorities: Floats  # by state


@kernel
def fire(arcs: RelationArcs, rules: Rules, walk: Walk, asked: RuleQueries) -> None:
    """Add to each query's list the nodes that rules support most, and write the features of the whole list."""
    for line in range(len(asked.sources)):
        if not line or asked.owners[line] != asked.owners[line - 1]:
            _follow(arcs, rules, walk, asked.own, int64(asked.owners[line]), int64(asked.sources[line]))
        body = rule = -1  # `spare` now has each state's rule for this head, or -1
        for state in range(walk.ends[-1]):
            if walk.bodies[state] != body:
                body = walk.bodies[state]
                rule = _find(rules.heads, rules.starts[body], rules.starts[body + 1], int64(asked.heads[line]))
            walk.spare[state] = rule if walk.nodes[state] >= 0 else -1
        _propose_ends(rules, walk, asked, line)
        listed = asked.lists[line]
        for place in range(len(listed)):
            if listed[place] >= 0:
                walk.places[listed[place]] = place + 1
        for hop in range(len(walk.ends)):
            for state in range(walk.ends[hop - 1] if hop else 0, walk.ends[hop]):
                place = walk.places[np.uint64(walk.nodes[state])] if walk.nodes[state] >= 0 else 0
                if place:
                    _add_state(arcs, rules, walk, state, hop, asked.features[line, place - 1])
        for place in range(len(listed)):
            if listed[place] >= 0:
                walk.places[listed[place]] = 0
                for way in range(2):
                    start, stop = with_label(arcs, int64(listed[place]), asked.heads[line] ^ way)
                    asked.features[line, place, AS_SOURCE - way] = stop - start
                release(arcs, walk)


@helper
def _propose_ends(rules: Rules, walk: Walk, asked: RuleQueries, line: int) -> None:
    """Fill the end of a query's list with the new nodes that have the highest sums of their rules' confidences."""
    listed, earlier = asked.lists[line], asked.lists.shape[1] - len(asked.best)
    for mark in range(-1, 1):  # first bars the nodes, and then clears the bars
        for at in range(asked.known.bounds[line, 0], asked.known.bounds[line, 1]):
            walk.places[asked.known.nodes[at]] = mark
        for place in range(earlier):
            if listed[place] >= 0:
                walk.places[listed[place]] = mark
        for state in range(walk.ends[-1] if mark else 0):  # a node's sum is kept with its first state
            node, rule, asked.priorities[state] = walk.nodes[state], walk.spare[state], 0
            if rule >= 0 and asked.rows[0] <= node < asked.rows[1] and walk.places[node] >= 0:
                walk.places[node] = walk.places[node] or state + 1
                confidence = rules.confidences[rule, 0]
                asked.priorities[walk.places[node] - 1] += confidence * (confidence + walk.chances[state])
    empty(asked.best, 0.0)
    for state in range(walk.ends[-1]):
        if asked.priorities[state] > 0:
            walk.places[walk.nodes[state]], new = 0, entry(asked.priorities[state], int64(walk.nodes[state]))
            if new > asked.best[0]:
                replace_lowest(asked.best, len(asked.best), new)
    for place in range(len(asked.best)):
        listed[earlier + place] = node_of(asked.best[place]) if asked.best[place] > 0 else -1


@helper
def _add_state(arcs: RelationArcs, rules: Rules, walk: Walk, state: int, hop: int, features: Floats) -> None:
    rule, chance = walk.spare[state], walk.chances[state]
    if hop == 1:
        features[ONE_EDGE] += 1
    elif hop:
        onward = 1 / float32(degree_of(arcs, int64(walk.nodes[walk.parents[state]])))
        features[TWO_EDGES if hop == 2 else MORE_EDGES] += onward
    if rule < 0:
        return
    confidence, by_source = rules.confidences[rule, 0], rules.confidences[rule, 1]
    lower = confidence
    for column in range(BEST, BY_LENGTH):
        features[column], lower = max(features[column], lower), min(features[column], lower)
    column = BY_LENGTH + min(max(hop, 1), LENGTHS) - 1
    features[column] = max(features[column], confidence)
    features[NOISY_OR] += confidence / (1 - confidence / 2)  # about -log(1 - confidence)
    features[LIKELY_SUM] += confidence * chance
    features[LIKELY_BEST] = max(features[LIKELY_BEST], confidence * chance)
    features[BY_SOURCE] = max(features[BY_SOURCE], by_source)
    features[BY_SOURCE_SUM] += by_source
    features[FIRED] += 1


@kernel
def spans_with_label(arcs: RelationArcs, nodes: Ints, labels: Ints, bounds: Ints) -> None:
    """Set each row of `bounds` to the start and the end of a node's arcs that have a label."""
    for line in range(len(nodes)):
        bounds[line, 0], bounds[line, 1] = with_label(arcs, int64(nodes[line]), int64(labels[line]))
