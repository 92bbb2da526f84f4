"""CPU kernels that count the paths of up to three edges from a source, in bounded work whatever hubs it touches.

Counts spread outward a hop at a time. Each hop follows a fixed number of arcs at most, from the nodes with the highest
counts for their degree. Four kinds of path are counted side by side, one in each SIMD lane.
"""

from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import too_large_to_keep, unmap
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.links import Links, flags_between, visible_directions, weight_of
from nbgraph.backends.cpu.memory import zeros
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.simd import (
    address_of,
    at_least,
    fma,
    load,
    load_one,
    prefetch_to_read,
    splat,
    store,
    total,
    where_positive,
)
from nbgraph.backends.cpu.vector_math import exponential, logarithm

HOPS, KINDS = 3, 4  # the longest path, and the kinds of path that are counted side by side
_BINS, _BIN_SHIFT = 1 << 12, 19  # of positive floats by their highest bits: 16 to an octave
_SMALL_SHARE, _LOG_SCALE = 0.01, 0.25  # a share's log levels off under the first; the second scales it


class PathSettings(NamedTuple):
    """Settings for counting paths. A path's weight is the product of its arcs' weights and of a factor at each node.

    Kind 0 decides which nodes are expanded and which targets are kept, so it must allow every arc that another does.
    """

    passes: Floats  # by hop, an arc's flags, and kind: 1 if a path of that kind may take such an arc
    powers: Floats  # by hop and kind: a node's count is divided by its degree to this power
    contrasts: Floats  # by hop and kind: the quotient is raised to this power, which favours near nodes
    end_powers: Floats  # by kind: a target's count is divided by its degree to this power
    most_arcs: int  # to follow in a hop
    most_ends: int  # new targets to keep for a source, and as many known ones


class Reached(NamedTuple):
    """The targets that paths reach. Source i's lie from offsets[i] to offsets[i + 1], in no order."""

    offsets: Ints  # int64
    targets: Ints  # int32
    shares: Floats  # by target, hop and kind: its count over the highest of any new target's, and at most 1


class Trace(NamedTuple):
    """One source's path counts at every node reached, for explanations. Unreached nodes have place 0, and zeros."""

    places: Ints  # by node
    counts: Floats  # by hop, place and kind: of the paths that reached the node
    carried: Floats  # by hop, place and kind: what the node passed along each of its arcs, if it was expanded


class _Sources(NamedTuple):
    nodes: Ints
    arcs: Links
    owners: Ints  # each source's number in `arcs`
    traced: bool = False


class _Workspace(NamedTuple):
    places: Ints  # int32 by node: its place among those reached, from 1; all zero between sources
    nodes: Ints  # int32 by place
    counts: Floats  # by hop, place and kind
    keys: Floats  # by place: the node's priority
    chosen: Ints  # int32: the places of the nodes to expand, or to keep
    bins: Ints
    carried: Floats  # by hop, place and kind
    best: Floats  # by hop and kind
    releases: Ints  # whether to unmap the pages of the links' neighbours, weights and flags


class PathCounter:
    """Counts paths, in a workspace of its own. One thread may use it at a time."""

    def __init__(self, links: Links, degrees: Floats, paths: PathSettings) -> None:
        # Three extra places: 0 (unreached), a source outside the graph, and one that `_follow` writes speculatively.
        self._given, most = (links, degrees, paths), min(len(degrees), HOPS * paths.most_arcs) + 3
        places = np.zeros(len(degrees) + 1, np.int32)  # the last is a visitor's
        (nodes, chosen), bins = np.zeros((2, most), np.int32), np.zeros(_BINS, int)
        releases = np.array(too_large_to_keep(links[1:]))
        small = zeros(HOPS - 1, most, KINDS), zeros(HOPS, KINDS)
        self._workspace = _Workspace(
            places, nodes, zeros(HOPS, most, KINDS), zeros(most), chosen, bins, *small, releases
        )
        self.passes, self.places = paths.passes, places  # others may use the latter, and leave it zeros
        self._most = min(len(degrees), 2 * paths.most_ends)

    def count(self, sources: Ints, targets: range, direction: int) -> Reached:
        """Find the targets to which most paths lead from each source.

        A target is *known* if an edge that is not hidden leads to it from the source in this direction, and else *new*.
        """
        sources = sources.astype(np.int32)
        return self._count(_Sources(sources, self._given[0], sources), targets, direction)

    def count_from(self, arcs: Links, targets: range, direction: int) -> Reached:
        """Like `count`, for sources that are not in the graph. `arcs` holds their edges into it."""
        lines = np.arange(len(arcs.offsets) - 1, dtype=np.int32)
        return self._count(_Sources(np.full_like(lines, len(self._given[1])), arcs, lines), targets, direction)

    def trace(self, source: int, targets: range, direction: int) -> tuple[Reached, Trace]:
        """Count from one source, and also return the counts on the way. The counter cannot be used again."""
        work, sources = self._workspace, np.array([source], np.int32)
        reached = self._count(_Sources(sources, self._given[0], sources, True), targets, direction)
        return reached, Trace(work.places, work.counts, work.carried)

    def _count(self, sources: _Sources, targets: range, direction: int) -> Reached:
        most, ends = len(sources.nodes) * self._most, (targets.start, targets.stop)
        arrays = np.empty(most, np.int32), np.empty((most, HOPS, KINDS), np.float32)
        out = Reached(np.zeros(len(sources.nodes) + 1, np.int64), *arrays)
        _count_paths(*self._given, self._workspace, sources, ends, direction, out)
        return Reached(out.offsets, out.targets[: out.offsets[-1]], out.shares[: out.offsets[-1]])


def path_features(shares: Floats) -> Floats:
    """Flatten each target's shares by hop and kind into one row, followed by their logarithms."""
    shares = shares.reshape(*shares.shape[:-2], HOPS * KINDS)
    return np.concatenate([shares, _LOG_SCALE * np.log1p(shares / _SMALL_SHARE)], axis=-1)


def worth(shares: Floats, weights: Floats) -> Floats:
    """Return each target's weighted sum of `path_features`. `weights` has a row for shares and one for logs."""
    _weigh(shares.reshape(-1, HOPS * KINDS), weights.astype(np.float32), out := np.empty(len(shares), np.float32))
    return out


@kernel
def _weigh(shares: Floats, weights: Floats, out: Floats) -> None:
    for line in range(len(shares)):
        sums = splat(0, KINDS)
        for at in range(0, 4 * HOPS * KINDS, 4 * KINDS):
            some = load(row_address(shares, line) + at, KINDS)
            if total(some) > 0:
                logs = logarithm(fma(some, 1 / _SMALL_SHARE, 1.0)) * _LOG_SCALE
                sums = fma(some, load(row_address(weights, 0) + at, KINDS), sums)
                sums = fma(logs, load(row_address(weights, 1) + at, KINDS), sums)
        out[line] = total(sums)


@kernel
def _count_paths(
    links: Links,
    degrees: Floats,
    paths: PathSettings,
    work: _Workspace,
    sources: _Sources,
    ends: tuple,
    way: int,
    out: Reached,
) -> None:
    for line in range(len(sources.nodes)):
        own, owner = sources.arcs, int64(sources.owners[line])
        work.nodes[1], work.places[sources.nodes[line]] = sources.nodes[line], 1
        step = (own.offsets[owner + 1] - own.offsets[owner]) // paths.most_arcs + 1
        reached = _follow(own, paths, work, owner, splat(1, KINDS), 0, step, 1)
        for hop in range(1, len(paths.passes)):
            reached = _spread(links, degrees, paths, work, hop, reached)
        _mark_targets(own, owner, work, reached, ends[0], ends[1], way, step)
        _release_pages(links, work)
        out.offsets[line + 1] = _keep_best(degrees, paths, work, reached, out, out.offsets[line])
        if sources.traced:
            return
        for node in work.nodes[1 : reached + 1]:
            work.places[np.uint32(node)] = 0
        for hop in range(HOPS):
            work.counts[hop, : reached + 1] = 0


@helper
def _follow(
    links: Links, paths: PathSettings, work: _Workspace, node: int, carried: Any, hop: int, step: int, reached: int
) -> int:
    """Add `carried` to the counts of every `step`th neighbour of a node. Returns how many nodes are now reached."""
    counts, passes = row_address(work.counts, hop), row_address(paths.passes, hop)
    arc, stop = links.offsets[node], links.offsets[node + 1]
    while arc < stop:
        other = np.uint32(links.neighbors[np.uint64(arc)])
        place = int64(work.places[other])
        work.nodes[np.uint64(reached + 1)] = other  # with no branch on whether it is new
        reached += place == 0
        work.places[other] = place = place + reached * (place == 0)
        passing = load(passes + 4 * KINDS * int64(links.flags[np.uint64(arc)]), KINDS)
        count = counts + 4 * KINDS * place
        store(count, fma(carried * passing, weight_of(links, arc), load(count, KINDS)))
        arc += step
    return reached


@helper
def _release_pages(links: Links, work: _Workspace) -> None:
    unmap(links.neighbors, work.releases[0])
    unmap(links.weights, work.releases[1])
    unmap(links.flags, work.releases[2])


@helper
def _bin(value: float) -> int:
    return int64(np.float32(value).view(np.int32)) >> _BIN_SHIFT & _BINS - 1


@helper
def _lowest_bin(bins: Ints, most: int) -> tuple[int, int]:
    """Return the bin where a histogram's top `most` items end, and how many of them lie in it. Clears the bins."""
    lowest = _BINS - 1
    while lowest > 0 and most > bins[np.uint64(lowest)]:
        lowest, most = lowest - 1, most - bins[np.uint64(lowest)]
    bins[:] = 0
    return lowest, most


@helper
def _spread(links: Links, degrees: Floats, paths: PathSettings, work: _Workspace, hop: int, reached: int) -> int:
    """Take one hop from the nodes with the highest counts for their degree, until `most_arcs` arcs are followed.

    Each step is a loop of its own with few branches, so that the CPU works on several nodes at once.
    """
    counts, carried = row_address(work.counts, hop - 1), row_address(work.carried, hop - 1)
    for place in range(np.uint64(2), np.uint64(reached + 1)):
        node, count = np.uint32(work.nodes[place]), load_one(counts + 4 * KINDS * int64(place))
        arcs = _arcs_of(links, node)
        is_open = (count > 0) & (arcs <= paths.most_arcs)
        work.keys[place] = count / degrees[node] if is_open else 0
        work.bins[np.uint64(_bin(work.keys[place]))] += arcs * is_open
    (lowest, spare), taken = _lowest_bin(work.bins, paths.most_arcs), 0
    for place in range(np.uint64(2), np.uint64(reached + 1)):
        number = _bin(work.keys[place])
        arcs = _arcs_of(links, np.uint32(work.nodes[place])) if number == lowest else 0
        is_taken = (work.keys[place] > 0) & (number >= lowest) & (arcs <= spare)
        work.chosen[np.uint64(taken)], taken, spare = place, taken + is_taken, spare - arcs * is_taken
    powers, contrasts = (
        load(row_address(paths.powers, hop - 1), KINDS),
        load(row_address(paths.contrasts, hop - 1), KINDS),
    )
    for place in work.chosen[:taken]:
        node, count = np.uint32(work.nodes[np.uint32(place)]), load(counts + 4 * KINDS * place, KINDS)
        prefetch_to_read(address_of(links.neighbors) + 4 * links.offsets[node])
        prefetch_to_read(address_of(links.flags) + links.offsets[node])
        logs = logarithm(count) - powers * logarithm(splat(degrees[node], KINDS))
        store(carried + 4 * KINDS * place, where_positive(count, exponential(logs * contrasts), 0.0))
    for place in work.chosen[:taken]:
        own = load(carried + 4 * KINDS * place, KINDS)
        reached = _follow(links, paths, work, int64(work.nodes[np.uint32(place)]), own, hop, 1, reached)
        _release_pages(links, work)
    return reached


@helper
def _arcs_of(links: Links, node: Any) -> int:
    return links.offsets[np.uint64(node) + np.uint64(1)] - links.offsets[node]


@helper
def _mark_targets(
    links: Links, source: int, work: _Workspace, reached: int, low: int, high: int, way: int, step: int
) -> None:
    """Set the keys to 1 for new targets, -1 for known ones, and 0 for other nodes."""
    for place in range(np.uint64(2), np.uint64(reached + 1)):
        work.keys[place] = (low <= work.nodes[place]) & (work.nodes[place] < high)
    for place in range(2, reached + 1 if step > 1 else 0):  # the source has too many arcs to go through
        if visible_directions(flags_between(links, source, work.nodes[place])) & way:
            work.keys[place] *= -1
    for arc in range(links.offsets[source], links.offsets[source + 1] if step == 1 else 0):
        if visible_directions(links.flags[arc]) & way:
            work.keys[work.places[links.neighbors[arc]]] *= -1


@helper
def _keep_best(degrees: Floats, paths: PathSettings, work: _Workspace, reached: int, out: Reached, first: int) -> int:
    """Write to `out` the new targets with most paths, and known ones above that cutoff. Returns the end offset."""
    places, two, three = range(np.uint64(2), np.uint64(reached + 1)), float32(0), float32(0)
    for place in places:
        is_new = work.keys[place] > 0
        two, three = max(two, work.counts[1, place, 0] * is_new), max(three, work.counts[2, place, 0] * is_new)
    by_two, by_three = 1 / two if two else 0, 1 / three if three else 0
    for place in places:
        own = work.counts[:, place, 0]
        work.keys[place] *= own[0] + own[1] * by_two + own[2] * by_three
    for place in places:  # other nodes are spread over the bins, since each addition to one bin waits for the last
        is_new = work.keys[place] > 0
        work.bins[np.uint64(_bin(work.keys[place])) if is_new else place % np.uint64(_BINS)] += is_new
    (lowest, spare), known, taken = _lowest_bin(work.bins, paths.most_ends), paths.most_ends, 0
    for place in places:
        key = work.keys[place]
        if _bin(key) < lowest:
            continue
        is_known, is_last = key < 0, (key > 0) & (_bin(key) == lowest)
        known, spare, work.chosen[np.uint64(taken)] = known - is_known, spare - is_last, place
        taken += (is_known & (known >= 0)) | (is_last & (spare >= 0)) | ((key > 0) & (_bin(key) > lowest))
    work.best[:], filled = 0, first
    for place in work.chosen[:taken]:
        out.targets[filled] = node = work.nodes[np.uint32(place)]
        logs = logarithm(splat(degrees[np.uint32(node)], KINDS))
        factors, is_new = exponential(load(address_of(paths.end_powers), KINDS) * -logs), work.keys[place] > 0
        for hop in range(HOPS):
            count = load(row_address(work.counts, hop) + 4 * KINDS * place, KINDS) * factors
            store(row_address(out.shares, filled) + 4 * KINDS * hop, count)
            best = row_address(work.best, hop)
            store(best, at_least(load(best, KINDS), count * float32(is_new)))
        filled += 1
    for hop in range(HOPS):
        best = load(row_address(work.best, hop), KINDS)
        for at in range(first, filled):
            share = row_address(out.shares, at) + 4 * KINDS * hop
            store(share, where_positive(best, -at_least(-load(share, KINDS) / best, -1.0), 0.0))
    return filled
