"""The CPU kernel of top-k search: a matrix product of queries and candidates, fused with a top-k heap per query.

Vectors are quantised to int16, which halves the bytes and doubles the products in an instruction. The error is bounded,
so these products only prune candidates. The few that are left are scored in full, and the result is exact.
A heap's entry is one int64, which sorts by score and then puts the lowest node first. scorer.py defines *lifted*.
"""

from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu import simd
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel, routine
from nbgraph.backends.cpu.simd import add_pair_products, address_of, as_floats, lanes_not_under, load, load_one, splat
from nbgraph.backends.cpu.vector_math import prefetch_row_to_read
from nbgraph.system.blocks import Spans

_NOBODY = 1 << 31  # the node of an empty place

PANEL = 64  # candidates that lie side by side
TILE = 5  # queries whose sums are held in registers
_WIDE = simd.LANES * simd.REGISTERS // 8  # and their candidates
_AHEAD = 4  # terms between prefetching a node's vector and scoring it
_LENGTH = 32_000  # of a rounded vector, so that its floats fit an int16 and its products an int32


@helper
def entry(score: float, node: int) -> int:
    bits = int64(np.float32(score).view(np.int32))
    return (bits if bits >= 0 else -(bits & 0x7FFFFFFF)) << 32 | _NOBODY - node


@helper
def score_of(entry: int) -> np.float32:
    bits = entry >> 32
    return np.int32(bits if bits >= 0 else -bits | _NOBODY).view(np.float32)


@helper
def node_of(entry: int) -> int:
    return _NOBODY - (entry & 0xFFFFFFFF)


@helper
def empty(heap: Ints, floor: float) -> None:
    """Fill a min-heap with empty entries, so that it takes no score under the floor."""
    heap[:] = entry(floor, _NOBODY)


@helper
def replace_lowest(heap: Ints, size: int, new: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[np.uint64(child + 1)] < heap[np.uint64(child)]
        if heap[np.uint64(child)] >= new:
            break
        heap[np.uint64(place)], place = heap[np.uint64(child)], child
    heap[np.uint64(place)] = new


@helper
def sort(heap: Ints) -> None:
    """Sort a heap in place, best first."""
    for size in range(len(heap) - 1, 0, -1):
        last, heap[size] = heap[size], heap[0]
        replace_lowest(heap, size, last)


@kernel
def unpack(heaps: Ints, nodes: Ints, scores: Floats) -> None:
    """List each heap's nodes and scores, best first. An empty place has -1 and minus infinity."""
    for line in range(len(heaps)):
        sort(heaps[line])
        for place in range(heaps.shape[1]):
            node, score = node_of(heaps[line, place]), score_of(heaps[line, place])
            nodes[line, place], scores[line, place] = (-1, float32(-np.inf)) if node == _NOBODY else (node, score)


class Catalog(NamedTuple):
    """A run of consecutive nodes as candidates, rounded and packed in panels for the kernel.

    An approximate index also clusters them into lists, each of which begins a new panel.
    """

    first: int
    lifted: Floats  # the lifted vectors, by node from the first
    nodes: Ints  # int32 by place; -1 in the spare ones
    panels: np.ndarray  # int16 by panel, pair of columns, place in the panel, and column of the pair
    scales: Floats  # by place: what one unit of its int16 is
    centres: Floats  # by list
    starts: Ints  # int64 by list, and one more: its first panel
    most_bias: float  # the highest in the last column


class Form(NamedTuple):
    """The layout of lifted vectors whose score is a distance, for exact scoring. The default means an inner product."""

    apart: int = 0  # leading columns compared by squared distance; the next two hold its squared-norm terms
    rooted: bool = False  # whether the square root is taken (l2); two further columns then hold any biases


class QueryBatch(NamedTuple):
    """A batch of queries as the kernel takes them. Each field has a row for each query."""

    lifted: Floats
    anchors: Ints  # int32: the query's own node, which is left out; or -1
    known: Spans  # other nodes to leave out, ascending
    terms: Spans  # nodes whose scores gain a term
    best: Ints  # int64: its heap of the best so far

    def take(self, lines: np.ndarray) -> "QueryBatch":
        return QueryBatch(
            self.lifted[lines], self.anchors[lines], self.known.take(lines), self.terms.take(lines), self.best[lines]
        )


class Limits(NamedTuple):
    """Which candidates a search considers."""

    barred: np.ndarray  # bool by node, or empty
    listed: Ints  # int32: the only nodes to score, or empty. All others must be barred
    probes: int  # the lists to look in, or 0 for all


class _Workspace(NamedTuple):
    rounded: np.ndarray  # int16 by line, pair of columns and column. Spare lines fill the last tile
    scales: Floats
    floors: Floats  # what a rounded product, times its candidate's scale, must reach
    nearest: Ints  # int64: a heap of lists


def pack(first: int, lifted: Floats, nodes: Ints, form: Form, panels: np.ndarray, scales: Floats) -> Catalog:
    """Make a catalog of these nodes in this order. `panels` and `scales` are arrays of zeros for it to fill."""
    no_lists = np.empty((0, 0), np.float32), np.empty(0, np.int64)
    catalog = Catalog(
        first, lifted, nodes, panels, scales, *no_lists, float(lifted[:, -1].max()) if form.rooted else 0.0
    )
    _pack(catalog, screened_columns(lifted.shape[1], form))
    return catalog


def screened_columns(width: int, form: Form) -> int:
    """Return how many columns the approximate first pass multiplies: all, except the bias columns of an l2 score."""
    return form.apart + 2 if form.rooted else width


def search(catalog: Catalog, form: Form, limits: Limits, floor: float | None, questions: QueryBatch) -> None:
    """Add a catalog's best candidates to the queries' heaps. A `floor` resets the heaps and is their minimum score."""
    lines = len(questions.best) + TILE
    numbers, rounded = np.empty((2, lines), np.float32), np.zeros((lines, catalog.panels.shape[1], 2), np.int16)
    work = _Workspace(rounded, numbers[0], numbers[1], np.empty(limits.probes, np.int64))
    _search(catalog, form, questions, limits, work, np.nan if floor is None else floor)


def rescore(
    catalog: Catalog, form: Form, limits: Limits, floor: float | None, asked: QueryBatch, lists: Ints, cuts: Floats
) -> np.ndarray:
    """Score exactly each query's shortlist (`lists`) and its nodes that have terms, and add them to its heap.

    `cuts` bounds, per query, the float32 product of any candidate outside the shortlist. Returns the queries for which
    rounding error could still put such a candidate in the top k.
    """
    floors, columns = np.empty(len(cuts), np.float32), screened_columns(asked.lifted.shape[1], form)
    _rescore(catalog, form, asked, limits.barred, np.nan if floor is None else floor, lists, floors)
    with np.errstate(all="ignore"):  # an overflow leaves a line in doubt
        lengths = np.linalg.norm(asked.lifted[:, :columns], axis=1) + np.float32(1e-15)
        sizes = 4 * lengths * (catalog.scales.max() * np.float32(_LENGTH) + np.float32(1e-15))
        return np.flatnonzero(~(cuts + sizes * ((columns + 8) * np.finfo(np.float32).eps / 4) < floors))


@routine
def _round(row: Floats, columns: int, out: np.ndarray) -> float:
    """Round a vector's first columns to pairs of int16, and return their scale, which may be infinite."""
    squares = 0.0
    for column in range(columns):
        squares += np.float64(row[np.uint64(column)]) ** 2
    scale = float32(max(np.sqrt(squares) / _LENGTH, 1e-30))
    for column in range(columns if scale < np.inf else 0):
        out[np.uint64(column >> 1), np.uint64(column & 1)] = np.rint(row[np.uint64(column)] / scale)
    return scale


@kernel
def _pack(catalog: Catalog, columns: int) -> None:
    for place in range(len(catalog.nodes)):
        node = catalog.nodes[place]
        if node >= 0:
            out = catalog.panels[place // PANEL, :, place % PANEL]
            catalog.scales[place] = _round(catalog.lifted[node - catalog.first], columns, out)


@helper
def _product(query: Floats, candidate: Floats, first: int) -> float:
    total = 0.0
    for column in range(first, len(query)):
        total += np.float64(query[np.uint64(column)]) * candidate[np.uint64(column)]
    return total


@helper
def _score(query: Floats, candidate: Floats, form: Form) -> float:
    if not form.apart:
        return _product(query, candidate, 0)
    squares = 0.0
    for column in range(form.apart):
        squares += (0.5 * query[np.uint64(column)] - candidate[np.uint64(column)]) ** 2
    return _product(query, candidate, form.apart + 2) - (np.sqrt(squares) if form.rooted else squares)


@helper
def _floor(catalog: Catalog, form: Form, query: Floats, heap: Ints, scale: float) -> float:
    floor = np.float64(score_of(heap[0]))
    if form.rooted:
        has_bias = len(query) > form.apart + 2
        bias, size = (query[-2] + catalog.most_bias, abs(query[-2]) + abs(catalog.most_bias)) if has_bias else (0, 0)
        farthest = bias - floor + 1e-6 * (size + abs(floor))
        floor = -farthest * abs(farthest)
    return float32(floor / scale)


@helper
def _is_in_order(spans: Spans, line: int, node: int) -> bool:
    low, size = spans.bounds[line, 0], spans.bounds[line, 1] - spans.bounds[line, 0]
    while size > 1:
        low += (size >> 1) * (spans.nodes[np.uint64(low + (size >> 1))] <= node)
        size -= size >> 1
    return size > 0 and spans.nodes[np.uint64(low)] == node


@helper
def _is_among(spans: Spans, line: int, node: int) -> bool:
    found, wanted = False, np.int32(node)
    for at in range(spans.bounds[line, 0], spans.bounds[line, 1]):
        found |= spans.nodes[np.uint64(at)] == wanted
    return found


@routine
def _offer(
    catalog: Catalog, form: Form, asked: QueryBatch, barred: np.ndarray, line: int, node: int, term: int
) -> None:
    """Score a node exactly and offer it to a query's heap. `term` indexes its term; -1 skips a node that has one."""
    if node < 0 or node == asked.anchors[line] or (len(barred) and barred[np.uint64(node)]):
        return
    if term >= 0 and _is_in_order(asked.known, line, node):  # a hub has many such terms
        return
    score, heap = _score(asked.lifted[line], catalog.lifted[node - catalog.first], form), asked.best[line]
    new = entry(score + asked.terms.values[term] if term >= 0 else score, node)
    if new <= heap[0] or np.isnan(score) or _is_in_order(asked.known, line, node):
        return
    if term >= 0 or not _is_among(asked.terms, line, node):
        replace_lowest(heap, len(heap), new)


@routine
def _offer_lanes(
    catalog: Catalog,
    form: Form,
    asked: QueryBatch,
    barred: np.ndarray,
    work: _Workspace,
    line: int,
    at: int,
    lanes: int,
) -> None:
    simd.never_inline()
    if line < len(asked.best):
        while lanes:
            _offer(catalog, form, asked, barred, line, int64(catalog.nodes[at + simd.lowest_bit(lanes)]), -1)
            lanes &= lanes - 1
        work.floors[line] = _floor(catalog, form, asked.lifted[line], asked.best[line], work.scales[line])


@helper
def _slack(catalog: Catalog) -> np.float32:
    """Return an int32 bound on a quantised product's error (each value is off by at most 0.5), bit-cast to float32."""
    columns = 2 * catalog.panels.shape[1]
    return np.int32((_LENGTH + 1000) * np.sqrt(columns) + columns).view(np.float32)


@routine
def _scan_one(
    catalog: Catalog,
    form: Form,
    asked: QueryBatch,
    barred: np.ndarray,
    work: _Workspace,
    line: int,
    low: int,
    high: int,
) -> None:
    size, slack, query = 4 * catalog.panels.shape[1], _slack(catalog), address_of(work.rounded[line])
    for panel in range(low, high):
        sums, values = splat(slack, PANEL), address_of(catalog.panels) + panel * size * PANEL
        for at in range(0, size, 4):
            sums = add_pair_products(sums, load(values + at * PANEL, PANEL), load_one(query + at))
        bounds = as_floats(sums) * load(address_of(catalog.scales) + 4 * PANEL * panel, PANEL)
        lanes = lanes_not_under(bounds, work.floors[line])
        if lanes:
            _offer_lanes(catalog, form, asked, barred, work, line, PANEL * panel, lanes)


@helper
def _scan_tiles(catalog: Catalog, form: Form, asked: QueryBatch, barred: np.ndarray, work: _Workspace) -> None:
    size, slack = 4 * catalog.panels.shape[1], _slack(catalog)
    for place in range(0, len(catalog.nodes), _WIDE):
        values = address_of(catalog.panels) + place // PANEL * size * PANEL + place % PANEL * 4
        for line in range(0, len(asked.best), TILE):
            a = b = c = d = e = splat(slack, _WIDE)
            query = address_of(work.rounded) + line * size
            for at in range(0, size, 4):
                simd.keep_rolled()  # unrolled, it spills on AVX2
                pairs = load(values + at * PANEL, _WIDE)
                a = add_pair_products(a, pairs, load_one(query + at))
                b = add_pair_products(b, pairs, load_one(query + size + at))
                c = add_pair_products(c, pairs, load_one(query + 2 * size + at))
                d = add_pair_products(d, pairs, load_one(query + 3 * size + at))
                e = add_pair_products(e, pairs, load_one(query + 4 * size + at))
            scales, floors = load(address_of(catalog.scales) + 4 * place, _WIDE), address_of(work.floors) + 4 * line
            found = (
                lanes_not_under(as_floats(a) * scales, load_one(floors)),
                lanes_not_under(as_floats(b) * scales, load_one(floors + 4)),
                lanes_not_under(as_floats(c) * scales, load_one(floors + 8)),
                lanes_not_under(as_floats(d) * scales, load_one(floors + 12)),
                lanes_not_under(as_floats(e) * scales, load_one(floors + 16)),
            )
            for row in range(TILE if found[0] | found[1] | found[2] | found[3] | found[4] else 0):
                if found[row]:
                    _offer_lanes(catalog, form, asked, barred, work, line + row, place, found[row])


@helper
def _find_lists(catalog: Catalog, query: Floats, nearest: Ints) -> None:
    empty(nearest, -np.inf)
    for number in range(len(catalog.centres)):
        total, centre = float32(0), catalog.centres[number]
        for column in range(len(centre)):
            total += query[np.uint64(column)] * centre[np.uint64(column)]
        new = entry(-np.inf if np.isnan(total) else total, number)
        if new > nearest[0]:
            replace_lowest(nearest, len(nearest), new)
    sort(nearest)


@helper
def _begin(catalog: Catalog, form: Form, asked: QueryBatch, barred: np.ndarray, line: int, floor: float) -> None:
    """Reset a query's heap to `floor`, unless that is NaN. Then offer it the nodes whose scores have an added term."""
    if not np.isnan(floor):
        empty(asked.best[line], floor)
    stop, size = asked.terms.bounds[line, 1], catalog.lifted.strides[0]
    for term in range(asked.terms.bounds[line, 0], stop):
        ahead = asked.terms.nodes[min(term + _AHEAD, stop - 1)] - catalog.first
        prefetch_row_to_read(address_of(catalog.lifted) + ahead * size, size + 63)  # a row may begin inside a line
        if catalog.first <= asked.terms.nodes[term] < catalog.first + len(catalog.lifted):
            _offer(catalog, form, asked, barred, line, int64(asked.terms.nodes[term]), term)


@kernel
def _rescore(
    catalog: Catalog, form: Form, asked: QueryBatch, barred: np.ndarray, floor: float, lists: Ints, floors: Floats
) -> None:
    for line in range(len(lists)):
        _begin(catalog, form, asked, barred, line, floor)
        for row in lists[line]:
            if row >= 0:
                _offer(catalog, form, asked, barred, line, catalog.first + int64(row), -1)
        floors[line] = _floor(catalog, form, asked.lifted[line], asked.best[line], 1.0)


@kernel
def _search(catalog: Catalog, form: Form, asked: QueryBatch, limits: Limits, work: _Workspace, floor: float) -> None:
    barred, low, high = limits.barred, catalog.first, catalog.first + len(catalog.lifted)
    columns = form.apart + 2 if form.rooted else asked.lifted.shape[1]
    work.floors[:] = np.inf
    for line in range(len(asked.best)):
        query, heap = asked.lifted[line], asked.best[line]
        _begin(catalog, form, asked, barred, line, floor)
        for node in limits.listed:
            if low <= node < high:
                _offer(catalog, form, asked, barred, line, int64(node), -1)
        work.scales[line] = _round(query, columns, work.rounded[line])
        work.floors[line] = _floor(catalog, form, query, heap, work.scales[line])
        if limits.probes:
            _find_lists(catalog, query, work.nearest)
            for near in work.nearest:
                number = node_of(near)
                _scan_one(catalog, form, asked, barred, work, line, catalog.starts[number], catalog.starts[number + 1])
    if len(limits.listed) or limits.probes:
        return
    if len(asked.best) == 1:
        _scan_one(catalog, form, asked, barred, work, 0, 0, len(catalog.panels))
    else:
        _scan_tiles(catalog, form, asked, barred, work)
