"""Skip-gram over random walks, cut into work items for the training loop.

With one partition, a work item makes some walks and trains on them. With more, a walk's nodes are not all in memory
together. So a sweep opens by sorting its walks' (centre, context) pairs into a pool, by the bucket (the two partitions)
of each pair, and each later stage trains its buckets from that pool.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import adjacency_bytes
from nbgraph.backends.cpu.memory import LINE, padded
from nbgraph.backends.cpu.optimizers import Rows, some_rows
from nbgraph.backends.cpu.random import alias_tables, fill_uniform, subkey
from nbgraph.backends.device import Device
from nbgraph.graph import Graph, with_relation_weights
from nbgraph.methods.walks.cpu.pairs import PairSorter, PairTrainer
from nbgraph.methods.walks.cpu.skipgram import Settings, SkipGramTrainer
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.methods.walks.pair_pool import Pool, Portion
from nbgraph.methods.walks.precompile import start_compiling
from nbgraph.methods.walks.walks import Walks, walk_shape
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import big_array
from nbgraph.tables import Arrays, Layout
from nbgraph.training.objective import (
    ADJACENCY,
    SAMPLES_SHARE,
    CostEstimate,
    LossSums,
    Objective,
    Shared,
    Worker,
    Workload,
)
from nbgraph.training.schedule import Bucket, Stage

_START_STREAM, _TRAIN_STREAM, _SORT_STREAM = 1, 2, 3  # independent random streams of the seed; the walks use 0
_ITEM_FLOATS = 2**27  # row elements that a work item touches: some tens of milliseconds
_FEWEST_ITEMS = 200  # in an epoch, so that the rate falls smoothly on a small graph too
_ENOUGH_SWEEPS = 8  # in a run: more barely improve the vectors, and cut the work too fine
_SMALLEST_POOL = 256e6  # bytes that a pool may take even beside small tables
_PAIRS_A_BLOCK = 1024  # the unit in which a device is asked how many pairs it can take at once
# A GPU trains many walks at once, each on its own copies of some rows, so too many spoil the vectors.
_NODES_A_WALK = 32  # the fewest for each such walk


class SkipGram(Objective):
    """Learns a `vertex` table against a `context` table. LINE's first order learns a table against itself."""

    unit = "steps"
    marks = 20

    def __init__(self, graph: Graph, options: WalkOptions) -> None:
        self.graph, self.options = with_relation_weights(graph, options.relations), options
        line = options.method == "line"
        first = {"first": options.dim, "both": options.dim // 2, "second": 0}[options.order] if line else 0
        widths = {"first_order": first, "vertex": options.dim - first, "context": options.dim - first}
        self.widths = {name: floats for name, floats in widths.items() if floats}
        # For each order that is learned, the table of the centres and that of their contexts.
        self.pairings = [pair for pair in [("first_order",) * 2, ("vertex", "context")] if pair[0] in self.widths]
        self._count, self._length = walk_shape(graph, options)
        window, negatives = 1 if line else options.window, int(options.negatives)
        reach = min(window, self._length - 1)
        walk_floats = self._length * (reach + negatives) * max(options.dim, 64)
        wanted = max(1, min(_ITEM_FLOATS // walk_floats, self._count // _FEWEST_ITEMS))
        # Plain SGD with negatives by degree has no use for batches, so --batch-size need not lengthen its work items.
        batched = options.optimizer != "sgd" or options.negative_source == "batch"
        batch = min(options.batch_size, self._count if batched else wanted)
        self.item_walks = max(1, wanted // batch) * batch
        self.items = -(-self._count // self.item_walks)  # in an epoch
        distances = np.arange(1, reach + 1)
        shares = 1 - (distances - 1) / window * (options.context_weight != "uniform")
        self.contexts = 2 * float(shares @ (1 - distances / self._length))  # of a step, on average
        self.settings = Settings(
            window=window,
            shrink_window=options.context_weight == "sampled" and window > 1,
            fade=1 / window if options.context_weight == "distance" else 0.0,
            look_back=not (line and graph.directed),
            negatives=negatives,
            negative_weight=options.negative_weight,
            laplacian=options.laplacian,
            batch_size=batch,
            # A pair loads two rows and a whole walk step only three, so a pool keeps half the pairs and doubles the lr.
            one_side=self.contexts > 2,
        )
        self.untrained_loss = math.log(2) * (1 + negatives * options.negative_weight)
        pairs = self._length * reach if self.settings.one_side else 2 * int((self._length - distances).sum())
        self.item_pairs = self.item_walks * pairs  # at most

    def needs(self, partitions: int) -> CostEstimate:
        graph, options = self.graph, self.options
        arcs = max(adjacency_bytes(graph.edge_count * ways) for ways in {2 - graph.directed, 1 + bool(options.refine)})
        batch_rows = self.settings.batch_size * self._length * (2 + self.settings.negatives)
        sums = 0 if options.optimizer == "sgd" else min(batch_rows, 2 * graph.node_count) * padded(options.dim)
        item = self.item_walks * self._length * (1 if partitions == 1 else 16) + self.item_pairs * (partitions > 1)
        resident = {
            ADJACENCY: arcs + 24 * graph.node_count,
            "degrees": 24 * graph.node_count,
            # A strip of the vectors' columns, and the whitening's matrices.
            "refinement": 4 * LINE * graph.node_count + 40 * options.dim**2 if options.refine else 0,
        }
        products = self._count * self._length * (2 * self.contexts + self.settings.negatives)
        pool = 8 * self.items * self.item_pairs if partitions > 1 else 0
        return CostEstimate(0, resident, pool, products * (4e-8 + options.dim * 2e-10), 4 * (item + batch_rows + sums))

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        if partitions == 1:
            return 1
        tables = 4 * self.graph.node_count * sum(self.widths.values())
        fewest = self.needs(partitions).sample_bytes / max(2 * tables, _SMALLEST_POOL)
        return min(self.items, math.ceil(max(fewest, min(affordable / 8, _ENOUGH_SWEEPS / self.options.epochs))))

    def workload(self, layout: Layout, sweeps: int) -> Workload:
        if self.options.refine:
            start_compiling()
        return (WalkWorkload if layout.partitions == 1 else PoolWorkload)(self, layout, sweeps)

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        for number, (name, _) in enumerate(self.pairings):
            key = subkey(self.options.seed, _START_STREAM, number, part)
            fill_uniform(tables[name].values, tables[name].floats, 1 / tables[name].floats, key, self.options.threads)


class WalkWorkload(Workload):
    """The graph indexed for walking, and for each partition an alias table of negatives, by degree to the power 3/4."""

    def __init__(self, objective: SkipGram, layout: Layout, sweeps: int) -> None:
        self.objective, self.layout, self._sweeps = objective, layout, sweeps
        self.walks = Walks(objective.graph, objective.options)
        # The most walks that a GPU may train at once.
        self.concurrency = max(1, objective.graph.node_count // _NODES_A_WALK // layout.partitions)
        if objective.options.negative_source == "batch":
            self.noise = [np.empty((0, 2), np.uint32)] * len(layout.part_rows)
        else:
            degrees = _relative_degrees(objective.graph, self.walks)
            shares = np.power(degrees, 0.75, out=degrees).astype(np.float32)
            nodes = (layout.nodes_at(0, part, np.arange(rows)) for part, rows in enumerate(layout.part_rows))
            self.noise = [alias_tables(shares[each]) for each in nodes]

    def sweep_items(self, stage: Stage) -> range:
        """Return the numbers of the work items (runs of walks) that belong to the stage's sweep."""
        return stage.sweep_items(self.objective.items, self._sweeps)

    def count_items(self, epoch: int, stage: Stage) -> int:
        return len(self.sweep_items(stage)) if stage.buckets else 0

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "WalkLearner":
        return WalkLearner(self, device, tables)


def _relative_degrees(graph: Graph, walks: Walks) -> np.ndarray:
    """Return the weighted degrees, with incoming edges included, as shares of the highest."""
    adjacency = walks.index.graph
    degrees = (adjacency.totals * adjacency.heaviest).reshape(graph.node_count, -1).sum(axis=1)
    for block in row_blocks(graph.targets) if graph.directed and walks.index.metapaths is None else ():
        weights = 1.0 if graph.weights is None else graph.weights[block].astype(float)
        np.add.at(degrees, graph.targets[block], weights)
    return np.divide(degrees, degrees.max(), out=degrees)


class WalkLearner:
    """Makes walks on a device, and trains on them whole."""

    def __init__(self, workload: WalkWorkload, device: Device, tables: Mapping[str, Rows]) -> None:
        self._workload, self._objective, self._device, self._tables = workload, workload.objective, device, tables
        self._noise = list(map(device.put, workload.noise))
        self._walker = workload.walks.walker(device)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._epoch, self._stage, self._first_rows = epoch, stage, first_rows
        self._numbers = self._workload.sweep_items(stage)

    def new_worker(self) -> Worker:
        objective, out = self._objective, self._new_walks(4 + 4 * self._objective.settings.negatives)
        given = self._noise[0], objective.settings, self._workload.walks.length, self._workload.concurrency
        tables = [(self._tables[centres], self._tables[contexts]) for centres, contexts in objective.pairings]
        trainers = [self._device.version_of(SkipGramTrainer)(vertex, context, *given) for vertex, context in tables]

        def work(items: range, rate_share: float) -> LossSums:
            loss_sums = LossSums()
            for some, walks, steps in self._walks_of(items, out):
                loss_sums += LossSums(samples=steps)
                for order, trainer in enumerate(trainers):
                    key = self._key(_TRAIN_STREAM, self._numbers[some.start], order)
                    trainer.train(walks, key, objective.options.lr * rate_share)
            return sum((LossSums(0, *trainer.take_totals()) for trainer in trainers), loss_sums)

        return work

    def _new_walks(self, step_bytes: float) -> Any:
        """Allocate a walk buffer for as many work items as fit on the device, at `step_bytes` of memory per step."""
        item_walks, length = self._objective.item_walks, self._workload.walks.length
        items = min(self._objective.items, self._device.items_that_fit(int(step_bytes * item_walks * length)))
        return self._device.zeros(items * item_walks, length, dtype=np.int32)

    def _walks_of(self, items: range, out: Any) -> Iterator[tuple[range, Any, int]]:
        """Make the work items' walks in `out`, a bufferful at a time. Yield (items, walks, step count) for each."""
        item_walks = self._objective.item_walks
        for first in range(0, len(items), len(out) // item_walks):
            some = items[first : first + len(out) // item_walks]
            first_walk = self._numbers[some.start] * item_walks
            yield some, *self._workload.walks.make(self._walker, self._epoch, first_walk, out[: len(some) * item_walks])

    def _key(self, stream: int, *place: int) -> int:
        return subkey(self._objective.options.seed, stream, self._epoch, *place)


class PoolWorkload(WalkWorkload):
    """The workload of a partitioned run, which also holds the pool of one sweep's pairs."""

    def __init__(self, objective: SkipGram, layout: Layout, sweeps: int) -> None:
        super().__init__(objective, layout, sweeps)
        segments = big_array((-(-objective.items // sweeps), objective.item_pairs, 2), np.int32, SAMPLES_SHARE)
        self.pool = Pool(segments, layout.partitions, objective.item_pairs // 4)

    def portions(self, stage: Stage) -> list[Portion]:
        return self.pool.portions(stage.buckets, len(self.sweep_items(stage)))

    def count_items(self, epoch: int, stage: Stage) -> int:
        return len(self.portions(stage) if stage.buckets else self.sweep_items(stage))

    def nonempty_buckets(self, epoch: int, sweep: int) -> set[Bucket]:
        return self.pool.nonempty_buckets(len(self.sweep_items(Stage(sweep, (), (), 0))))

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "PoolLearner":
        learner = PoolLearner(self, device, tables)
        if self.objective.options.trainers == 1 and not self.objective.options.cluster:
            self.pool.move_to(device)
        return learner

    def prepared(self, items: range) -> Arrays:
        return self.pool.contents(items)

    def adopt(self, items: range, arrays: Arrays) -> None:
        self.pool.adopt(items, arrays)


class PoolLearner(WalkLearner):
    """Sorts walks' pairs into the pool in a sweep's opening stage, and trains buckets of pairs in its other stages."""

    _workload: PoolWorkload

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        super().begin(epoch, stage, first_rows)
        self._portions = self._workload.portions(stage) if stage.buckets else []

    def new_worker(self) -> Worker:
        workload, objective, options = self._workload, self._objective, self._objective.options
        pool, out = workload.pool, self._new_walks(4 + 10 * objective.contexts)
        # A pair carries no weight, so a context is kept as often as its distance would have weighed it.
        settings = objective.settings
        settings = settings._replace(shrink_window=settings.shrink_window or settings.fade > 0)
        contexts = objective.contexts / (1 + settings.one_side)
        lr = options.lr * (2 if settings.one_side and options.optimizer == "sgd" else 1)
        batch_pairs = options.batch_size * workload.walks.length * contexts / workload.layout.partitions
        given = settings, contexts, math.ceil(batch_pairs), workload.concurrency * math.ceil(contexts)
        new_trainer = self._device.version_of(PairTrainer)
        trainers = [new_trainer(self._tables[centres], *given) for centres, _ in objective.pairings]
        sorter = self._device.version_of(PairSorter)(workload.layout, settings, objective.item_walks)
        most_pairs = _PAIRS_A_BLOCK * self._device.items_that_fit(16 * _PAIRS_A_BLOCK)

        def sort(items: range) -> LossSums:
            loss_sums = LossSums()
            for some, walks, steps in self._walks_of(items, out):
                keys = [self._key(_SORT_STREAM, self._numbers[item]) for item in some]
                pool.fill(sorter, walks, keys, some)
                loss_sums += LossSums(samples=steps)
            return loss_sums

        def train(items: range, rate: float) -> LossSums:
            weight = 0
            for item, portion in pool.joined(self._portions[items.start : items.stop], items.start, most_pairs):
                pairs, noise = pool.take(portion), self._noise[portion.bucket[1]]
                for order, (trainer, names) in enumerate(zip(trainers, objective.pairings, strict=True)):
                    centres, contexts = map(self._partition_rows, names, portion.bucket)
                    key = self._key(_TRAIN_STREAM, self._stage.sweep, *portion.bucket, item, order)
                    trainer.train(pairs, centres, contexts, noise, key, rate)
                    weight += len(pairs)
            return LossSums(0, sum(trainer.take_totals()[0] for trainer in trainers), weight)

        return lambda items, share: train(items, lr * share) if self._stage.buckets else sort(items)

    def _partition_rows(self, table: str, part: int) -> Rows:
        return some_rows(self._tables[table], self._first_rows[part], self._workload.layout.part_rows[part])
