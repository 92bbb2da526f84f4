"""A graph's edges as events in order of time, and the CPU kernels that read a source's recent past from them.

Each node has a *timeline* of its events. In a directed graph it has two: of the edges that leave it, and then of
those that reach it. Times are counted back from the latest, as shares of the whole span, so that no unit matters.
"""

from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import arc_array
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.simd import address_of, fma, load, store, total
from nbgraph.graph import Graph
from nbgraph.search.cpu import empty, entry, node_of, replace_lowest
from nbgraph.system.blocks import Spans, gather, row_blocks
from nbgraph.system.budget import check_resident
from nbgraph.times import usual_range

HALF_LIVES = 1 / 300, 1 / 50, 1 / 8
TREND_SPANS = 1 / 150, 1 / 25, 1 / 4  # in which a candidate's latest events are counted
RECENT, WEIGHINGS = 64, 4  # events in a source's history, and the ways in which they are weighed
BY_ORDER = 0.7  # an event's weight in a history, to the power of the events since
WINDOW = 24  # events before and after one, among which another counts as its neighbour
MOST_OCCURRENCES, FEWEST_OCCURRENCES = 640, 4  # the latest that are read: of all of a history's nodes, and of each
MOST_OWN = 2048  # of a source's latest events, in which its own targets are counted
# The columns of `describe`'s features. The first are by weighing of the history, in four sets: how often the candidate
# came next after its nodes, within WINDOW after, next before, and within WINDOW before.
OWN, OWN_BY_ORDER, OWN_TOTAL, RETURNED, POPULAR = 16, 19, 20, 21, 24
TOTAL = POPULAR + len(TREND_SPANS)
EVENT_FEATURES = TOTAL + 1


class Events(NamedTuple):
    """All the timelines in CSR form, each oldest first. An event is in the timelines of both its ends."""

    offsets: Ints  # int64
    others: Ints  # int32: the event's other end
    ages: Floats  # float32: from 0 for the latest time to 1 for the earliest
    twins: Ints  # int64: the same event's position in the other end's timeline


def events_of(graph: Graph) -> Events:
    """Index the edges of a graph that has times. Events of one time keep their order, and self-loops are left out."""
    times, ways = np.asarray(graph.times), 1 + graph.directed
    cursors, order = np.zeros(ways * graph.node_count + 2, np.int64), None
    for part in row_blocks(times):
        sources, targets = (end[part].astype(np.int64) for end in (graph.sources, graph.targets))
        np.add.at(cursors[2:], np.append(ways * sources, ways * targets + ways - 1), np.tile(sources != targets, 2))
    if any((np.diff(times[part.start : part.stop + 1]) < 0).any() for part in row_blocks(times)):
        check_resident({"the order of the events": 20 * len(times)}, "Raise --memory, or sort the edges by time")
        order = np.argsort(times, kind="stable")
    first, last = usual_range(times)
    count = int(np.cumsum(cursors, out=cursors)[-1])
    events = Events(cursors[:-1], *(arc_array(count, kind) for kind in (np.int32, np.float32, np.int64)))
    for part in row_blocks(times, 1 << 16):
        columns = graph.sources, graph.targets, times
        sources, targets, own = (
            np.array(each[part] if order is None else gather(each, order[part])) for each in columns
        )
        _append(events, sources, targets, ((last - own) / (last - first or 1)).clip(0, 1).astype("f"), ways)
    return events


@kernel
def _append(events: Events, sources: Ints, targets: Ints, ages: Floats, ways: int) -> None:
    """Add events to their timelines. Until all are added, `offsets[line + 1]` is where a timeline is filled up to."""
    for at in range(len(sources)):
        if sources[at] != targets[at]:
            leaving, coming = ways * int64(sources[at]) + 1, ways * int64(targets[at]) + ways
            first, second = events.offsets[leaving], events.offsets[coming]
            events.offsets[leaving], events.offsets[coming] = first + 1, second + 1
            events.others[first], events.ages[first], events.twins[first] = targets[at], ages[at], second
            events.others[second], events.ages[second], events.twins[second] = sources[at], ages[at], first


class Timelines(NamedTuple):
    """Some sources, as the kernels take them."""

    ways: int  # timelines of a node
    way: int  # which of them leads from a source to its candidates
    sources: Ints  # int32; -1 for a visitor
    sessions: Spans  # further events of each, which have just happened, oldest first
    until_last: bool  # whether the present is a source's last event, rather than the graph's


class Histories(NamedTuple):
    """The latest events of some sources, newest first."""

    nodes: Ints  # int32 by source and event; -1 in spare places
    weights: Floats  # by source, event and weighing: the last alone, by order, and by two half-lives. Each sums to 1
    facts: Floats  # by source: the age of its last event, and the distinct times among its latest MOST_OWN


class Scratch(NamedTuple):
    places: Ints  # int32 by node: its row of `sums`, from 1; all zero between sources
    nodes: Ints  # int32 by row
    sums: Floats  # by row and feature; all zero between sources
    is_taken: np.ndarray  # bool by node, and one more for -1; all false between sources


def new_scratch(nodes: int) -> Scratch:
    rows = 1 + min(nodes, 2 * WINDOW * (MOST_OCCURRENCES + RECENT * FEWEST_OCCURRENCES) + 2 * MOST_OWN)
    sums = np.zeros((rows, POPULAR), np.float32)
    return Scratch(np.zeros(nodes, np.int32), np.zeros(rows, np.int32), sums, np.zeros(nodes + 1, bool))


@helper
def _timeline(events: Events, asked: Timelines, node: int, is_forward: bool) -> tuple[int, int]:
    line = asked.ways * node + (asked.way if is_forward else asked.ways - 1 - asked.way)
    return (events.offsets[line], events.offsets[line + 1]) if node >= 0 else (0, 0)


@helper
def _latest(events: Events, asked: Timelines, line: int, back: int) -> tuple[int, float]:
    """Return the node and the age of a source's event that has `back` later ones, or -1 if it has no such event."""
    first, last = asked.sessions.bounds[line, 0], asked.sessions.bounds[line, 1]
    if back < last - first:
        return int64(asked.sessions.nodes[last - 1 - back]), float32(0)
    start, stop = _timeline(events, asked, int64(asked.sources[line]), True)
    at = stop - 1 - (back - (last - first))
    return (int64(events.others[at]), events.ages[at]) if at >= start else (-1, float32(0))


@helper
def _decayed(age: float, half_life: float) -> float:
    return float32(np.exp2(max(float32(-40), float32(-age / half_life))))


@kernel
def read_histories(events: Events, asked: Timelines, out: Histories) -> None:
    """Fill in `out`, which comes as -1 and zeros."""
    for line in range(len(asked.sources)):
        out.facts[line, 0] = last = before = _latest(events, asked, line, 0)[1]
        weights = out.weights[line]
        for back in range(MOST_OWN):
            node, age = _latest(events, asked, line, back)
            if node < 0:
                break
            out.facts[line, 1], before = out.facts[line, 1] + (age != before or not back), age
            if back < RECENT:
                out.nodes[line, back], weights[back, 0], weights[back, 1] = node, back == 0, BY_ORDER**back
                for life in range(1, 3):
                    weights[back, 1 + life] = _decayed(age - last, HALF_LIVES[life])
        for weighing in range(WEIGHINGS if out.nodes[line, 0] >= 0 else 0):
            whole = float32(0)
            for back in range(RECENT):
                whole += weights[back, weighing]
            for back in range(RECENT):
                weights[back, weighing] /= whole


@helper
def _row_of(scratch: Scratch, node: int, rows: int) -> tuple[int, int]:
    """Return a node's row of sums, which it gets if it has none, and how many rows are then in use."""
    if not scratch.places[np.uint64(node)]:
        rows += 1
        scratch.places[np.uint64(node)], scratch.nodes[rows] = rows, node
    return int64(scratch.places[np.uint64(node)]), rows


@helper
def _count_neighbors(events: Events, asked: Timelines, histories: Histories, line: int, scratch: Scratch) -> int:
    """Count what other sources had soon before and after the nodes of a history. Returns the rows in use."""
    rows = 0
    for back in range(RECENT):
        node, own = int64(histories.nodes[line, back]), histories.weights[line, back]
        start, stop = _timeline(events, asked, node, False)
        share = (own[0] + own[1] + own[2] + own[3]) / WEIGHINGS
        read = min(stop - start, FEWEST_OCCURRENCES + int64(MOST_OCCURRENCES * share))
        weights = load(address_of(own), WEIGHINGS) * ((stop - start) / max(read, 1) / np.sqrt(stop - start + 5))
        for occurrence in range(stop - read, stop):
            owner, middle = int64(events.others[occurrence]), events.twins[occurrence]
            first, last = _timeline(events, asked, owner if owner != asked.sources[line] else -1, True)
            for at in range(max(first, middle - WINDOW), min(last, middle + WINDOW + 1)):
                if at != middle:
                    row, rows = _row_of(scratch, int64(events.others[np.uint64(at)]), rows)
                    sums, gap = row_address(scratch.sums, row) + 8 * WEIGHINGS * (at < middle), abs(at - middle)
                    store(sums, fma(weights, float32(gap == 1), load(sums, WEIGHINGS)))
                    store(sums + 4 * WEIGHINGS, fma(weights, 1 / float32(gap), load(sums + 4 * WEIGHINGS, WEIGHINGS)))
    return rows


@helper
def _count_own(events: Events, asked: Timelines, line: int, now: float, scratch: Scratch, rows: int) -> int:
    """Count the source's own events with each node: those that it led, and in a directed graph those that it got."""
    by_order = float32(1)
    for back in range(MOST_OWN):
        node, age = _latest(events, asked, line, back)
        if node < 0:
            break
        row, rows = _row_of(scratch, node, rows)
        for life in range(len(HALF_LIVES)):
            scratch.sums[row, OWN + life] += _decayed(age - now, HALF_LIVES[life])
        scratch.sums[row, OWN_BY_ORDER] += by_order
        scratch.sums[row, OWN_TOTAL] += 1
        by_order = max(by_order * float32(BY_ORDER), float32(1e-12))
    start, stop = _timeline(events, asked, int64(asked.sources[line]) if asked.ways > 1 else -1, False)
    for at in range(max(start, stop - MOST_OWN), stop):
        row, rows = _row_of(scratch, int64(events.others[at]), rows)
        for life in range(len(HALF_LIVES) if events.ages[at] >= now else 0):
            scratch.sums[row, RETURNED + life] += _decayed(events.ages[at] - now, HALF_LIVES[life])
    return rows


@helper
def _older_than(events: Events, start: int, stop: int, age: float) -> int:
    """Return the end of a timeline's events that are at least so old."""
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if events.ages[np.uint64(middle)] >= age else (start, middle)
    return start


class Proposals(NamedTuple):
    """Which nodes `describe` adds at the end of each list: those that trend, those that most often neighbour the
    history, and the source's own.
    """

    trending: Ints  # int32: more than are added, the most popular of late first
    most_trending: int
    neighbors: Ints  # int64: a heap as long as the number of each
    own: Ints
    barred: Spans  # nodes not to add, besides those that are listed
    rows: tuple[int, int]  # the range of those that may be added


@kernel
def describe(
    events: Events, asked: Timelines, histories: Histories, scratch: Scratch, more: Proposals, lists: Ints, out: Floats
) -> None:
    """Add to the lists, whose last places are -1, and write all their nodes' features to `out`, which is zeros."""
    for line in range(len(lists)):
        now = histories.facts[line, 0] if asked.until_last else float32(0)
        rows = _count_own(events, asked, line, now, scratch, _count_neighbors(events, asked, histories, line, scratch))
        _propose(scratch, rows, more, line, lists[line])
        for place in range(lists.shape[1]):
            node, features = int64(lists[line, place]), out[line, place]
            if node < 0:
                continue
            start, stop = _timeline(events, asked, node, False)
            discount = 1 / np.sqrt(np.sqrt(float32(stop - start + 5)))
            for column in range(POPULAR):
                features[column] = scratch.sums[scratch.places[node], column] * (discount if column < OWN else 1)
            present = oldest = _older_than(events, start, stop, now)
            for span in range(len(TREND_SPANS)):
                oldest = _older_than(events, start, oldest, now + TREND_SPANS[span])
                features[POPULAR + span] = present - oldest
            features[TOTAL] = stop - start
        for row in range(1, rows + 1):
            scratch.places[scratch.nodes[row]] = 0
        scratch.sums[: rows + 1] = 0


@helper
def _mark(scratch: Scratch, barred: Spans, line: int, listed: Ints, is_taken: bool) -> None:
    for at in range(barred.bounds[line, 0], barred.bounds[line, 1]):
        scratch.is_taken[barred.nodes[at]] = is_taken
    for place in range(len(listed)):
        scratch.is_taken[listed[place]] = is_taken


@helper
def _propose(scratch: Scratch, rows: int, more: Proposals, line: int, listed: Ints) -> None:
    first = len(listed) - len(more.neighbors) - len(more.own)
    _mark(scratch, more.barred, line, listed, True)
    place = first - more.most_trending
    for node in more.trending:
        if place < first and not scratch.is_taken[node]:
            listed[place], scratch.is_taken[node], place = node, True, place + 1
    empty(more.neighbors, 0.0)
    empty(more.own, 0.0)
    for row in range(1, rows + 1):
        node, sums, heap = int64(scratch.nodes[row]), scratch.sums[row], more.neighbors
        priority = total(load(address_of(sums), OWN)) + sums[RETURNED + 2]
        if sums[OWN_TOTAL] and len(more.own):
            priority, heap = sums[OWN + 1] + sums[OWN + 2], more.own
        is_offered = priority > 0 and more.rows[0] <= node < more.rows[1] and not scratch.is_taken[node]
        if is_offered and entry(priority, node) > heap[0]:
            replace_lowest(heap, len(heap), entry(priority, node))
    _mark(scratch, more.barred, line, listed, False)
    for place in range(len(more.neighbors) + len(more.own)):
        best = more.neighbors[place] if place < len(more.neighbors) else more.own[place - len(more.neighbors)]
        listed[first + place] = node_of(best) if best > 0 else -1


@kernel
def count_recent(events: Events, lines: Ints, age: float, out: Ints) -> None:
    """Count the events of some timelines that are younger than an age."""
    for at in range(len(lines)):
        stop = events.offsets[lines[at] + 1]
        out[at] = stop - _older_than(events, events.offsets[lines[at]], stop, age)
