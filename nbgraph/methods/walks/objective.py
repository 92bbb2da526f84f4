"""DeepWalk, node2vec and LINE: skip-gram over walks.

Skip-gram's work items on a device: whole walks with one partition, and a pool of pairs with more.

Training on from a walk model.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import arc_bytes
from nbgraph.backends.cpu.memory import LINE, padded
from nbgraph.backends.cpu.optimizers import Rows, some_rows
from nbgraph.backends.cpu.random import alias_tables, fill_uniform, subkey
from nbgraph.backends.device import Device
from nbgraph.graph import Graph, with_relation_weights
from nbgraph.methods.walks.cpu.pairs import PairSorter, PairTrainer
from nbgraph.methods.walks.cpu.skipgram import Settings, SkipGramTrainer
from nbgraph.methods.walks.fold_in import ROWS, VECTORS
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.methods.walks.pair_pool import Pool, Portion
from nbgraph.methods.walks.precompile import start_compiling
from nbgraph.methods.walks.walks import Walks, walk_shape
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN
from nbgraph.system.blocks import gather, paced
from nbgraph.system.budget import allowed, big_array
from nbgraph.tables import Arrays, Layout
from nbgraph.training.objective import (
    ADJACENCY,
    SAMPLES_SHARE,
    Learner,
    Needs,
    Objective,
    Shared,
    Tally,
    Worker,
    Workload,
)
from nbgraph.training.plan import Plan
from nbgraph.training.schedule import Bucket, Stage
from nbgraph.updating.warm_start import WarmStart

_START_STREAM = 1  # of the seed; the walks and the learners use others
_ITEM_FLOATS = 2**27  # row elements that a work item touches: some tens of milliseconds
_FEWEST_ITEMS = 200  # in an epoch, so that the rate falls smoothly on a small graph too
_ENOUGH_SWEEPS = 8  # in a run: more barely improve the vectors, and cut the work too fine
_SMALLEST_POOL = 256e6  # bytes that a pool may take even beside small tables
# A walk in flight holds its rows for some steps, unseen by the others. docs/benchmarks.md says how these were measured.
_NODES_A_WALK = 32
_WALKS_ON_A_HUB = 8  # of those in flight, how many may be expected at the most visited node

_TRAIN_STREAM, _SORT_STREAM = 2, 3
_PAIRS_A_BLOCK = 1024  # in which a device is asked how many it can take at once

_ANCHORS_A_FLOAT, _MOST_ANCHOR_BYTES = 64, 64e6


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


@dataclass(frozen=True)
class WalkWorkload(Workload):
    options: WalkOptions
    settings: Settings
    pairings: list[tuple[str, str]]  # the tables of the centres and of their contexts
    contexts: float  # of a step, on average
    item_walks: int
    items: int  # in an epoch
    sweeps: int
    layout: Layout
    walks: Walks
    noise: list[np.ndarray]  # by part
    concurrency: int  # the most walks to train on at once
    pool: Pool | None

    def sweep_items(self, stage: Stage) -> range:
        return stage.sweep_items(self.items, self.sweeps)

    def portions(self, stage: Stage) -> list[Portion]:
        assert self.pool
        return self.pool.portions(stage.buckets, len(self.sweep_items(stage)))

    def count_items(self, epoch: int, stage: Stage) -> int:
        if self.pool and stage.buckets:
            return len(self.portions(stage))
        return len(self.sweep_items(stage)) if self.pool or stage.buckets else 0

    def filled_buckets(self, epoch: int, sweep: int) -> set[Bucket] | None:
        return self.pool.filled_buckets(len(self.sweep_items(Stage(sweep, (), (), 0)))) if self.pool else None

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> Learner:
        return (PoolLearner if self.pool else WalkLearner)(self, device, tables)

    def prepared(self, items: range) -> Arrays:
        assert self.pool
        return self.pool.contents(items)

    def adopt(self, items: range, arrays: Arrays) -> None:
        assert self.pool
        self.pool.adopt(items, arrays)


class _Learner:
    def __init__(self, workload: WalkWorkload, device: Device, tables: Mapping[str, Rows]) -> None:
        self._workload, self._device, self._tables = workload, device, tables
        self._noise = list(map(device.put, workload.noise))
        self._walker = workload.walks.walker(device)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._epoch, self._stage, self._first_rows = epoch, stage, first_rows
        self._numbers = self._workload.sweep_items(stage)

    def _new_walks(self, step_bytes: float) -> Any:
        workload, length = self._workload, self._workload.walks.length
        items = min(workload.items, self._device.items_that_fit(int(step_bytes * workload.item_walks * length)))
        return self._device.zeros(items * workload.item_walks, length, dtype=np.int32)

    def _walks_of(self, items: range, out: Any) -> Iterator[tuple[range, Any, int]]:
        """Yield some of the items at a time, with their walks and the nodes that those visit."""
        item_walks = self._workload.item_walks
        for first in range(0, len(items), len(out) // item_walks):
            some = items[first : first + len(out) // item_walks]
            first_walk = self._numbers[some.start] * item_walks
            yield some, *self._workload.walks.make(self._walker, self._epoch, first_walk, out[: len(some) * item_walks])

    def _key(self, stream: int, *place: int) -> int:
        return subkey(self._workload.options.seed, stream, self._epoch, *place)


class WalkLearner(_Learner):
    def new_worker(self) -> Worker:
        workload, out = self._workload, self._new_walks(4 + 4 * self._workload.settings.negatives)
        given = self._noise[0], workload.settings, workload.walks.length, workload.concurrency
        tables = [(self._tables[centres], self._tables[contexts]) for centres, contexts in workload.pairings]
        trainers = [self._device.version_of(SkipGramTrainer)(vertex, context, *given) for vertex, context in tables]

        def work(items: range, rate_share: float) -> Tally:
            tally = Tally()
            for some, walks, steps in self._walks_of(items, out):
                tally += Tally(samples=steps)
                for order, trainer in enumerate(trainers):
                    key = self._key(_TRAIN_STREAM, self._numbers[some.start], order)
                    trainer.train(walks, key, workload.options.lr * rate_share)
            return sum((Tally(0, *trainer.take_totals()) for trainer in trainers), tally)

        return work


class PoolLearner(_Learner):
    """A sweep's opening sorts its walks' pairs into the pool, and each later stage trains its buckets from that."""

    def __init__(self, workload: WalkWorkload, device: Device, tables: Mapping[str, Rows]) -> None:
        super().__init__(workload, device, tables)
        if workload.pool and workload.options.trainers == 1 and not workload.options.cluster:
            workload.pool.move_to(device)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        super().begin(epoch, stage, first_rows)
        self._portions = self._workload.portions(stage) if stage.buckets else []

    def new_worker(self) -> Worker:
        workload, pool, out = self._workload, self._workload.pool, self._new_walks(4 + 10 * self._workload.contexts)
        assert pool
        # A pair carries no weight, so a context is kept as often as its distance would have weighed it.
        settings = workload.settings
        settings = settings._replace(shrink_window=settings.shrink_window or settings.fade > 0)
        batch_steps = workload.options.batch_size * workload.walks.length
        contexts = workload.contexts / (1 + settings.one_side)
        lr = workload.options.lr * (2 if settings.one_side and workload.options.optimizer == "sgd" else 1)
        batch_pairs = batch_steps * contexts / workload.layout.partitions
        given = settings, contexts, math.ceil(batch_pairs), workload.concurrency * math.ceil(contexts)
        new_trainer = self._device.version_of(PairTrainer)
        trainers = [new_trainer(self._tables[centres], *given) for centres, _ in workload.pairings]
        sorter = self._device.version_of(PairSorter)(workload.layout, settings, workload.item_walks)
        most_pairs = _PAIRS_A_BLOCK * self._device.items_that_fit(16 * _PAIRS_A_BLOCK)

        def sort(items: range) -> Tally:
            tally = Tally()
            for some, walks, steps in self._walks_of(items, out):
                keys = [self._key(_SORT_STREAM, self._numbers[item]) for item in some]
                pool.fill(sorter, walks, keys, some)
                tally += Tally(samples=steps)
            return tally

        def train(items: range, rate: float) -> Tally:
            weight = 0
            for item, portion in pool.joined(self._portions[items.start : items.stop], items.start, most_pairs):
                pairs, noise = pool.take(portion), self._noise[portion.bucket[1]]
                for order, (trainer, names) in enumerate(zip(trainers, workload.pairings, strict=True)):
                    centres, contexts = map(self._held, names, portion.bucket)
                    key = self._key(_TRAIN_STREAM, self._stage.sweep, *portion.bucket, item, order)
                    trainer.train(pairs, centres, contexts, noise, key, rate)
                    weight += len(pairs)
            return Tally(0, sum(trainer.take_totals()[0] for trainer in trainers), weight)

        return lambda items, share: train(items, lr * share) if self._stage.buckets else sort(items)

    def _held(self, table: str, part: int) -> Rows:
        return some_rows(self._tables[table], self._first_rows[part], self._workload.layout.part_rows[part])


class WalkStart(WarmStart):
    """Also notes where some of the old vectors were, so that the new ones can be turned to lie alike."""

    def __init__(self, model: Embedding, plan: Plan) -> None:
        super().__init__(model, plan)
        dim, known = plan.options.dim, np.flatnonzero(self.old_rows != UNKNOWN)
        affordable = int(min(allowed() / 32, _MOST_ANCHOR_BYTES)) // (4 * dim)
        count = min(len(known), _ANCHORS_A_FLOAT * dim, max(dim, affordable))
        rows = np.sort(np.random.default_rng(plan.options.seed).choice(known, count, replace=False))
        self.anchors = {ROWS: rows, VECTORS: gather(model.vectors, self.old_rows[rows])}
