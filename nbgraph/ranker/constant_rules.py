"""CPU kernels for rules that name a node, such as "whoever was born in Lyon speaks French".

A node's *attribute* is one of its arcs: a label, as rule_walks.py defines it, and a neighbour. There are too many such
rules to store, so a query's are counted when it is asked, on bounded samples of the graph. They come in two kinds:

- the anchor has an attribute, and a share of the other nodes that have it have the candidate as an end;
- the candidate has an attribute, and a share of the nodes that have it are known ends of the anchor.
"""

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.ranker.rule_walks import RelationArcs, RuleQueries, Walk, degree_of, release, with_label

FEATURES = 4  # of each kind: the two best confidences, the sum of their squares, and their mean over the attributes
MOST_ATTRIBUTES = 128  # of a node; of more, an even sample is taken, as it is under each of these limits
MOST_HOLDERS, FEWEST_HOLDERS = 2048, 16  # of all the anchor's attributes, and of each
MOST_ENDS = 64  # of a holder, and known ends of the anchor
UNSEEN = 3  # added to the denominators, so that a rule with few examples is trusted less
_SLOTS = 2 * MOST_ENDS * MOST_ATTRIBUTES


def constant_features(arcs: RelationArcs, asked: RuleQueries, directed: bool, walk: Walk) -> Floats:
    """Return the features of both kinds of rule for each candidate of each list."""
    out = np.zeros((*asked.lists.shape, 2, FEATURES), np.float32)
    _by_anchor(arcs, asked, int(directed), walk, np.zeros(asked.lists.shape[1] + 1, np.float32), out)
    _by_candidate(arcs, asked, int(directed), walk, np.empty(_SLOTS, np.int64), np.empty(_SLOTS, np.float32), out)
    return out.reshape(*asked.lists.shape, -1)


@helper
def _step(count: int, most: int) -> int:
    return max(1, (count + most - 1) // most)


@helper
def _add(features: Floats, confidence: float, step: int, attributes: int) -> None:
    features[0], features[1] = max(features[0], confidence), max(features[1], min(features[0], confidence))
    features[2] += confidence * confidence * step
    features[3] += confidence * step / attributes


@kernel
def _by_anchor(arcs: RelationArcs, asked: RuleQueries, turn: int, walk: Walk, counts: Floats, out: Floats) -> None:
    places = walk.places
    for line in range(len(asked.lists)):
        listed, owner, head = asked.lists[line], int64(asked.owners[line]), int64(asked.heads[line])
        for place in range(len(listed)):
            if listed[place] >= 0:
                places[listed[place]] = place + 1
        degree = degree_of(asked.own, owner)
        step = _step(degree, MOST_ATTRIBUTES)
        most = max(FEWEST_HOLDERS, MOST_HOLDERS * step // max(degree, 1))
        for arc in range(asked.own.offsets[owner], asked.own.offsets[owner + 1], step):
            first, last = with_label(arcs, int64(asked.own.neighbors[arc]), asked.own.labels[arc] ^ turn)
            holders, counts[:] = 0, 0
            for at in range(first, last, _step(last - first, most)):
                holder = int64(arcs.neighbors[np.uint64(at)])
                start, stop = with_label(arcs, holder, head) if holder != asked.sources[line] else (0, 0)
                holders, gap = holders + (stop > start), _step(stop - start, MOST_ENDS)
                for end in range(start, stop, gap):
                    counts[np.uint64(places[np.uint64(arcs.neighbors[np.uint64(end)])])] += gap
                release(arcs, walk)
            for place in range(len(listed) if holders else 0):
                if counts[place + 1]:
                    _add(out[line, place, 0], min(counts[place + 1], holders) / float32(holders + UNSEEN), step, degree)
        for place in range(len(listed)):
            places[listed[place]] = 0


@helper
def _slot(keys: Ints, arcs: RelationArcs, arc: int) -> tuple[int, int]:
    """Return an attribute's key, and its slot in a hash table: where it is, or else an empty one."""
    key = (int64(arcs.labels[np.uint64(arc)]) << 32) + arcs.neighbors[np.uint64(arc)] + 1
    slot = key * 0x2545F4914F6CDD1D >> 40 & _SLOTS - 1
    while keys[np.uint64(slot)] and keys[np.uint64(slot)] != key:
        slot = slot + 1 & _SLOTS - 1
    return key, slot


@kernel
def _by_candidate(
    arcs: RelationArcs, asked: RuleQueries, turn: int, walk: Walk, keys: Ints, counts: Floats, out: Floats
) -> None:
    for line in range(len(asked.lists)):
        first, last = asked.known.bounds[line, 0], asked.known.bounds[line, 1]
        if first == last:
            continue
        keys[:], gap = 0, _step(last - first, MOST_ENDS)
        for at in range(first, last, gap):
            end = int64(asked.known.nodes[at])
            for arc in range(arcs.offsets[end], arcs.offsets[end + 1], _step(degree_of(arcs, end), MOST_ATTRIBUTES)):
                key, slot = _slot(keys, arcs, arc)
                keys[slot], counts[slot] = key, counts[slot] + 1 if keys[slot] else 1
            release(arcs, walk)
        for place in range(asked.lists.shape[1]):
            node = int64(asked.lists[line, place])
            degree = degree_of(arcs, node) if node >= 0 else 0
            step = _step(degree, MOST_ATTRIBUTES)
            for arc in range(arcs.offsets[node], arcs.offsets[node] + degree, step):
                slot = _slot(keys, arcs, arc)[1]
                if keys[slot]:
                    start, stop = with_label(arcs, int64(arcs.neighbors[arc]), arcs.labels[arc] ^ turn)
                    hits = min(1 + (counts[slot] - 1) * gap, stop - start)  # one find in a sample may be the only one
                    _add(out[line, place, 1], hits / float32(stop - start + UNSEEN), step, degree)
                    release(arcs, walk)
            release(arcs, walk)
