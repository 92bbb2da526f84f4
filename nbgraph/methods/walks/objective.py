"""DeepWalk, node2vec and LINE: skip-gram over walks."""

import math
from collections.abc import Mapping

import numpy as np

from nbgraph.cpu.memory import LINE, padded
from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.random import alias_tables, fill_uniform, subkey
from nbgraph.cpu.stored_adjacency import arc_bytes
from nbgraph.cpu.window import Settings
from nbgraph.graph import Graph
from nbgraph.methods.walks.compiling import start_compiling
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.methods.walks.pool import Pool
from nbgraph.methods.walks.walking import Walks, walk_shape
from nbgraph.methods.walks.weights import with_relation_weights
from nbgraph.methods.walks.workload import WalkWorkload
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array
from nbgraph.tables import Layout
from nbgraph.training.objective import ADJACENCY, SAMPLES_SHARE, Needs, Objective, Workload

_START_STREAM = 1  # of the seed; the walks and the learners use others
_ITEM_FLOATS = 2**27  # row elements that a work item touches: some tens of milliseconds
_FEWEST_ITEMS = 200  # in an epoch, so that the rate falls smoothly on a small graph too
_ENOUGH_SWEEPS = 8  # in a run: more barely improve the vectors, and cut the work too fine
_SMALLEST_POOL = 256e6  # bytes that a pool may take even beside small tables
# A walk in flight holds its rows for some steps, unseen by the others. docs/benchmarks.md says how these were measured.
_NODES_A_WALK = 32
_WALKS_ON_A_HUB = 8  # of those in flight, how many may be expected at the most visited node


class SkipGram(Objective):
    """Learns a `vertex` table against a `context` table. LINE's first order learns a table against itself.

    With one partition, a work item makes some walks and trains on them. With more, a sweep first sorts its walks'
    pairs into a pool, and then each stage trains its buckets from that.
    """

    unit = "steps"
    marks = 20

    def __init__(self, graph: Graph, options: WalkOptions) -> None:
        self.graph, self._options = with_relation_weights(graph, options.relations), options
        line = options.method == "line"
        first = {"first": options.dim, "both": options.dim // 2, "second": 0}[options.order] if line else 0
        widths = {"first_order": first, "vertex": options.dim - first, "context": options.dim - first}
        self.widths = {name: floats for name, floats in widths.items() if floats}
        self._pairings = [pair for pair in [("first_order",) * 2, ("vertex", "context")] if pair[0] in self.widths]
        self._count, self._length = walk_shape(graph, options)
        window, negatives = 1 if line else options.window, int(options.negatives)
        reach = min(window, self._length - 1)
        walk_floats = self._length * (reach + negatives) * max(options.dim, 64)
        wanted = max(1, min(_ITEM_FLOATS // walk_floats, self._count // _FEWEST_ITEMS))
        # Plain SGD with negatives by degree has no use for a batch, so none need lengthen its items.
        batched = options.optimizer != "sgd" or options.negative_source == "batch"
        batch = min(options.batch_size, self._count if batched else wanted)
        self._item_walks = max(1, wanted // batch) * batch
        self._items = -(-self._count // self._item_walks)
        self._settings = Settings(
            window=window,
            shrink_window=options.context_weight == "sampled" and window > 1,
            fade=1 / window if options.context_weight == "distance" else 0.0,
            look_back=not (line and graph.directed),
            negatives=negatives,
            negative_weight=options.negative_weight,
            laplacian=options.laplacian,
            batch_size=batch,
        )
        self.untrained_loss = math.log(2) * (1 + negatives * options.negative_weight)
        distances = np.arange(1, reach + 1)
        shares = 1 - (distances - 1) / window * (options.context_weight != "uniform")
        self._contexts = 2 * float(shares @ (1 - distances / self._length))  # of a step, on average
        # A loose pair costs two rows where a whole step costs three, so the pool takes half, each for twice the weight.
        self._settings = self._settings._replace(one_side=self._contexts > 2)
        pairs = self._length * reach if self._settings.one_side else 2 * int((self._length - distances).sum())
        self._item_pairs = self._item_walks * pairs  # at most

    def needs(self, partitions: int) -> Needs:
        graph, options = self.graph, self._options
        arcs = max(arc_bytes(graph.edge_count * ways) for ways in {2 - graph.directed, 1 + bool(options.refine)})
        batch_rows = self._settings.batch_size * self._length * (2 + self._settings.negatives)
        sums = 0 if options.optimizer == "sgd" else min(batch_rows, 2 * graph.node_count) * padded(options.dim)
        item = self._item_walks * self._length * (1 if partitions == 1 else 16) + self._item_pairs * (partitions > 1)
        resident = {
            ADJACENCY: arcs + 24 * graph.node_count,
            "degrees": 24 * graph.node_count,
            # A strip of the vectors, and the whitening.
            "refinement": (options.refine > 0) * (4 * LINE * graph.node_count + 40 * options.dim**2),
        }
        products = self._count * self._length * (2 * self._contexts + self._settings.negatives)
        pool = 8 * self._items * self._item_pairs * (partitions > 1)
        return Needs(0, resident, pool, products * (4e-8 + options.dim * 2e-10), 4 * (item + batch_rows + sums))

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        if partitions == 1:
            return 1
        tables = 4 * self.graph.node_count * sum(self.widths.values())
        fewest = self.needs(partitions).sample_bytes / max(2 * tables, _SMALLEST_POOL)
        return min(self._items, math.ceil(max(fewest, min(affordable / 8, _ENOUGH_SWEEPS / self._options.epochs))))

    def workload(self, layout: Layout, sweeps: int) -> Workload:
        if self._options.refine:
            start_compiling()
        walks, pool = Walks(self.graph, self._options), None
        if layout.partitions > 1:
            shape = -(-self._items // sweeps), self._item_pairs, 2
            pool = Pool(big_array(shape, np.int32, SAMPLES_SHARE), layout.partitions, self._item_pairs // 4)
        degrees = self._degrees(walks)
        concurrency = min(len(degrees) / _NODES_A_WALK, _WALKS_ON_A_HUB * degrees.sum()) / layout.partitions
        return WalkWorkload(
            *(self._options, self._settings, self._pairings, self._contexts, self._item_walks, self._items, sweeps),
            *(layout, walks, self._noise_by_part(degrees, layout), max(1, int(concurrency)), pool),
        )

    def _degrees(self, walks: Walks) -> np.ndarray:
        """Return the weighted degrees, with incoming edges included, as shares of the highest."""
        adjacency, graph = walks.index.graph, self.graph
        degrees = (adjacency.totals * adjacency.heaviest).reshape(graph.node_count, -1).sum(axis=1)
        for block in paced(graph.targets) if graph.directed and walks.index.metapaths is None else ():
            weights = 1.0 if graph.weights is None else graph.weights[block].astype(float)
            np.add.at(degrees, graph.targets[block], weights)
        return np.divide(degrees, degrees.max(), out=degrees)

    def _noise_by_part(self, degrees: np.ndarray, layout: Layout) -> list[np.ndarray]:
        """Build an alias table over each part's rows, by degree to the power 3/4."""
        if self._options.negative_source == "batch":
            return [np.empty((0, 2), np.uint32)] * len(layout.part_rows)
        shares = np.power(degrees, 0.75, out=degrees).astype(np.float32)
        nodes = (layout.nodes_at(0, part, np.arange(rows)) for part, rows in enumerate(layout.part_rows))
        return [alias_tables(shares[each]) for each in nodes]

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        for number, (name, _) in enumerate(self._pairings):
            key = subkey(self._options.seed, _START_STREAM, number, part)
            fill_uniform(tables[name].values, tables[name].floats, 1 / tables[name].floats, key, self._options.threads)
