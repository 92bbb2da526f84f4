"""Sorts a graph's edges into groups, within which any edges may share negatives.

The edges are split at random into *shares*, one for each sweep of an epoch. A *group* is the edges of one share and one
bucket that join the same two types and, unless relations are reciprocal, have the same relation. A *deal* is one
assignment of the nodes to partitions, as in `Layout`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.methods.edges.cpu import chunks as columns
from nbgraph.methods.edges.cpu.chunks import EdgeIndex
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.system.blocks import blocks
from nbgraph.system.budget import allowed, big_array, in_memory
from nbgraph.system.console import log
from nbgraph.system.parallel import Result, parallel_map
from nbgraph.tables import RESIDENT, Arrays, Layout
from nbgraph.training.objective import SAMPLES_SHARE
from nbgraph.training.schedule import Bucket, Stage

_BLOCK_EDGES, _BLOCK_BYTES, _SORTING_SHARE = 1 << 18, 32e6, 1 / 8  # the last of the budget, for all threads' blocks
_EDGE = np.dtype("V12")  # a row of `EdgeIndex.ends` as one item, which NumPy moves much faster
_MOST_DEALS = 4  # in an epoch; each rewrites the tables


def bytes_an_edge(graph: Graph, options: EdgeOptions) -> int:
    return 12 + 4 * (graph.weights is not None or bool((_relation_weights(graph, options) != 1).any()))


class SortedEdges:
    """The edges in order of their groups. They are sorted on first use, and again whenever an epoch has new deals."""

    def __init__(self, graph: Graph, options: EdgeOptions, layout: Layout, sweeps: int) -> None:
        self._graph, self._options, self.layout, self._sweeps = graph, options, layout, sweeps
        parts, types = len(layout.part_rows), len(layout.sizes)
        # A group's key is an index into this shape: its share, its bucket, its two types and its relation.
        self._shape = sweeps, parts, parts, types, types, 1 if options.reciprocal else len(graph.relation_names) or 1
        self._deals = min(_MOST_DEALS, sweeps) if options.redeal and not all(layout.resident) else 0  # in an epoch
        self._share_deals = np.empty(0, int)  # the deal for which each share is sorted
        self._is_hidden: Callable[[slice], np.ndarray] | None = None
        self._shown_in = 0  # the epoch

    def hide(self, is_hidden: Callable[[slice], np.ndarray], until: int) -> None:
        self._is_hidden, self._shown_in = is_hidden, until

    def assignment_of(self, epoch: int, sweep: int) -> int:
        """Return the number of a sweep's deal. Deals change because negatives come only from the answer's partition."""
        return epoch * self._deals + sweep * self._deals // self._sweeps

    def index_of(self, epoch: int) -> Arrays:
        """Sort the edges for an epoch, unless that is done, and return the arrays that `adopt_index` takes."""
        if is_first := not len(self._share_deals):
            size, count = bytes_an_edge(self._graph, self._options), self._graph.edge_count
            self._ends = big_array((count, 3), np.int32, SAMPLES_SHARE * 12 / size)
            self._weights = big_array((count if size > 12 else 0,), np.float32, SAMPLES_SHARE * 4 / size)
        if is_first or (epoch != self._epoch and (self._deals or epoch == self._shown_in)):
            self._begin(epoch)
            keys, sizes = self._count_groups()
            self.adopt_index(epoch, {"ends": self._ends, "weights": self._weights, "keys": keys, "sizes": sizes})
            self._fill()
        if is_first and not self._options.negatives and self._are_groups_small():
            log.info("Few edges are alike enough to be each other's negatives. Add some --negatives.")
        return self._arrays

    def adopt_index(self, epoch: int, arrays: Arrays) -> None:
        """Use edges that `index_of` has sorted, perhaps in another process."""
        self._begin(epoch)
        self._arrays: Arrays = arrays
        self._ends, self._weights = arrays["ends"], arrays["weights"]
        self._keys, self._sizes = np.array(arrays["keys"]), np.array(arrays["sizes"])
        self._starts = np.cumsum(self._sizes) - self._sizes

    def _begin(self, epoch: int) -> None:
        self._epoch: int = epoch
        self._share_deals = np.array(
            [self.assignment_of(epoch, each) for each in np.argsort(self._shares(epoch)).tolist()]
        )

    def _are_groups_small(self) -> bool:
        edges = self._graph.edge_count
        return self._sizes @ (self._sizes / edges) < min(self._options.batch_negatives, edges) / 2

    def count_chunks(self, epoch: int, stage: Stage, chunk_size: int) -> int:
        return int((-(-self._sizes[self._groups_in(epoch, stage)] // chunk_size)).sum())

    def nonempty_buckets(self, epoch: int, sweep: int) -> set[Bucket]:
        self.index_of(epoch)
        shares, *parts = np.unravel_index(self._keys, self._shape)[:3]
        return set(zip(*(each[shares == self._shares(epoch)[sweep]].tolist() for each in parts), strict=True))

    def _shares(self, epoch: int) -> np.ndarray:
        """Return, for each sweep of the epoch, the number of the share of edges that it trains."""
        return np.random.default_rng([self._options.seed, epoch]).permutation(self._sweeps)

    def _groups_in(self, epoch: int, stage: Stage) -> np.ndarray:
        self.index_of(epoch)
        share = self._shares(epoch)[stage.sweep]
        lowest = np.array([np.ravel_multi_index((share, *bucket, 0, 0, 0), self._shape) for bucket in stage.buckets])
        bounds = np.searchsorted(self._keys, [lowest, lowest + np.prod(self._shape[3:])]).T
        return np.concatenate([np.arange(*each) for each in bounds])

    def stage_index(self, epoch: int, stage: Stage, first_rows: Mapping[int, int], chunk_size: int) -> EdgeIndex:
        """Index a stage's edges. `first_rows` maps each loaded partition to its first row in the embedding table."""
        chosen = self._groups_in(epoch, stage)
        sizes, starts, ends, weights = self._sizes[chosen], self._starts[chosen], self._ends, self._weights
        # Kernels read the edges in random order, which is slow from a file, so copy them to memory if they fit.
        if not in_memory(ends) and 0 < sizes.sum() * ends.strides[0] <= SAMPLES_SHARE * allowed():
            runs = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
            ends, weights = (np.concatenate([array[run] for run in runs]) for array in (ends, weights))
            starts = np.cumsum(sizes) - sizes
        chunks = -(-sizes // chunk_size)
        groups = np.empty((len(chosen), columns.GROUP_COLUMNS), np.int64)
        groups[:, columns.FIRST_EDGE], groups[:, columns.EDGES] = starts, sizes
        groups[:, columns.FIRST_CHUNK] = np.cumsum(chunks) - chunks
        places, layout = np.unravel_index(self._keys[chosen], self._shape), self.layout
        bases = np.array([first_rows.get(part, 0) for part in range(len(layout.part_rows))])
        for end in range(2):
            types = places[3 + end]
            parts = np.where(np.array(layout.resident)[types], RESIDENT, places[1 + end])
            groups[:, columns.TYPE + end], groups[:, columns.ROWS + end] = types, layout.counts[parts, types]
            groups[:, columns.FIRST_ROW + end] = bases[parts] + layout.starts[parts, types]
        return EdgeIndex(ends, weights, groups, int(chunks.sum()), chunk_size, not self._graph.directed)

    def _by_block(self, work: Callable[[slice], Result]) -> Iterator[Result]:
        """Yield `work` of each block of edges, on as many threads as the memory budget affords."""
        affordable = min(self._graph.edge_count, _SORTING_SHARE * allowed() / _BLOCK_BYTES)
        return parallel_map(work, blocks(self._graph.sources, _BLOCK_EDGES), int(affordable))

    def _count_groups(self) -> tuple[np.ndarray, np.ndarray]:
        keys, sizes = np.empty((2, 0), np.int64)
        for more, counts in self._by_block(lambda block: np.unique(self._located(block)[0], return_counts=True)):
            keys, positions = np.unique(np.append(keys, more), return_inverse=True)
            sizes = np.bincount(positions, np.append(sizes, counts)).astype(np.int64)
        return keys, sizes

    def _fill(self) -> None:
        """Fill in the edges by a counting sort, a block at a time."""
        cursors, by_relation = self._starts.copy(), _relation_weights(self._graph, self._options)
        small = np.min_scalar_type(len(self._keys))  # NumPy sorts narrow numbers by radix

        def sort(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            keys, ends, given = self._located(block)
            groups = np.searchsorted(self._keys, keys).astype(small)
            order, counts = np.argsort(groups, kind="stable"), np.bincount(groups, minlength=len(self._keys))
            weights = (by_relation[ends[:, 2]] * given)[order] if len(self._weights) else self._weights
            return counts, ends.take(order, axis=0).view(_EDGE), weights

        heaviest = 0.0
        for counts, ends, weights in self._by_block(sort):
            places = np.repeat(cursors - (np.cumsum(counts) - counts), counts) + np.arange(len(ends))
            cursors += counts
            self._ends.view(_EDGE).put(places, ends)
            if len(self._weights):
                self._weights[places], heaviest = weights.clip(max=1e30), weights.max(initial=heaviest)
        if len(self._weights) and not 1e-6 <= heaviest <= 1e12:  # the optimisers square the gradients, in float32
            raise OptionError(
                f"The heaviest edge weighs {heaviest:g}, and {self._options.method} needs that to be from 1e-6 to "
                "1e12. Rescale the weights, or ignore them with --weight-column none."
            )

    def _located(self, block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray | int]:
        """For a block's edges that are not hidden now, return the group keys, the (source, target, relation) rows of
        `EdgeIndex.ends`, and the weights.
        """
        graph, layout = self._graph, self.layout
        count, random = len(graph.sources[block]), np.random.default_rng([self._options.seed, block.start])
        chance = random.integers(self._sweeps * layout.partitions, size=count)
        shown: Any = slice(None)
        if self._is_hidden:
            is_hidden = self._is_hidden(block)
            chance[is_hidden] += self._shares(self._shown_in)[-1] - chance[is_hidden] % self._sweeps
            shown = ~is_hidden if self._epoch < self._shown_in else shown
        deals = self._share_deals[chance % self._sweeps] if self._share_deals.any() else None
        source_types, source_parts, sources = layout.locate(graph.sources[block], deals)
        target_types, target_parts, targets = layout.locate(graph.targets[block], deals)
        relations = np.zeros(count, np.int32) if graph.relations is None else graph.relations[block]
        if layout.partitions > 1 and any(layout.resident):  # a resident end goes wherever the other end is
            either = np.maximum(source_parts, target_parts)
            either = np.where(either == RESIDENT, 1 + chance // self._sweeps, either)
            source_parts = np.where(source_parts == RESIDENT, either, source_parts)
            target_parts = np.where(target_parts == RESIDENT, either, target_parts)
        bucket, types = (source_parts, target_parts), (source_types, target_types)
        groups = np.ravel_multi_index((chance % self._sweeps, *bucket, *types, relations % self._shape[5]), self._shape)
        ends = np.stack([sources, targets, relations], axis=1, dtype=np.int32)
        return groups[shown], ends[shown], 1 if graph.weights is None else graph.weights[block][shown]


def _relation_weights(graph: Graph, options: EdgeOptions) -> np.ndarray:
    return np.array([options.relations.get(name, {}).get("weight", 1) for name in graph.relation_names] or [1], float)
