"""An edge model as the training loop sees it: what is learned, its work items, and the workers that train them.

A *chunk* is a set of edges that share negatives. Relations are updated after each *batch* of chunks, and a *work item*
is a run of batches.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from itertools import pairwise

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, some_rows, state_width
from nbgraph.backends.cpu.random import fill_uniform, subkey
from nbgraph.backends.device import Device
from nbgraph.graph import Graph, type_sizes
from nbgraph.methods.edges.bags import bags_of, separators_of
from nbgraph.methods.edges.cpu.parameters import ALL, Entities, Parameters, Settings
from nbgraph.methods.edges.cpu.trainer import EdgeTrainer
from nbgraph.methods.edges.cpu.workspace import WorkspaceSize, workspace_bytes
from nbgraph.methods.edges.options import COMPARATORS, LOSSES, EdgeOptions
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.edges.sorted_edges import SortedEdges, bytes_an_edge
from nbgraph.nodes import feature_type
from nbgraph.options.operators import OPERATORS
from nbgraph.system.budget import allowed
from nbgraph.tables import RESIDENT, Layout
from nbgraph.training.objective import SAMPLES_SHARE, CostEstimate, LossSums, Objective, Shared, Worker, Workload
from nbgraph.training.schedule import Stage

_START_STREAM, _ORDER_STREAM, _NEGATIVE_STREAM, _DECAY_STREAM = range(4)  # independent random streams of one seed
_LARGEST_CHUNK = 160  # edges, unless --batch-negatives is given: enough to hide the cost of updating the negatives
_FEWEST_CHUNKS = 12  # to aim for in a stage, so that threads finish together
_FEWEST_ITEMS = 64  # work items in a stage, for the same reason
_ENOUGH_SWEEPS = 8  # in an epoch, unless the edges of a stage would not fit in memory
_SWEEPS_OF_ONE_EPOCH = 3  # so that the ranker can be fitted before the last
_ITEM_PRODUCTS = 2**27  # multiplications in scoring a work item: some tens of milliseconds
_USUAL_STEPS = 256  # optimiser steps in an epoch, on a device that takes many batches at once


class EdgeObjective(Objective):
    """What an edge model learns: a row for each node, parameters for each relation, and any global vectors."""

    unit = "edges"

    def __init__(self, graph: Graph, options: EdgeOptions) -> None:
        self.graph, self.options = graph, options
        self.widths, self.max_norm = {"nodes": options.dim}, options.max_norm
        self.fits_ranker = options.paths
        relations = self.relations = RelationLayout(asdict(options), graph)
        self._sizes = type_sizes(graph)
        self._global_vectors = len(self._sizes) if options.global_vector else 0
        self.shared_shapes = {
            "relation_rows": (relations.rows, relations.floats),
            "global_vectors": (self._global_vectors, options.dim),
        }
        self.bags = bags_of(graph, options)
        self._chunk = min(options.batch_negatives or _LARGEST_CHUNK, options.batch_size, graph.edge_count)
        self.batch_chunks = -(-min(options.batch_size // self._chunk * self._chunk, graph.edge_count) // self._chunk)
        self.settings = Settings(
            comparator=COMPARATORS.index(options.comparator),
            bias=options.bias,
            loss=LOSSES.index(options.loss),
            margin=options.margin,
            self_discount=options.margin if OPERATORS[options.operator].discounts_self else 0.0,
            n3=options.n3,
            negatives=ALL if options.negatives == "all" else int(options.negatives),
            from_batch=options.batch_negatives > 0,
            self_negative=options.self_negative and options.negatives != "all",
            reciprocal=options.reciprocal,
            relation_loss=options.relation_loss if len(relations.operators) > 1 else 0.0,
            dura=options.dura,
        )
        drawn = max(self._sizes) if options.negatives == "all" else int(options.negatives)
        negatives, margin = drawn + options.batch_negatives + options.self_negative, options.margin
        of_a_side = {
            "softmax": np.logaddexp(0, math.log(negatives) + margin),
            "logistic": np.logaddexp(0, margin) + np.logaddexp(0, -margin),
            "ranking": negatives * margin or math.inf,
        }
        self.untrained_loss = 2 * of_a_side[options.loss]

    def layout(self, partitions: int) -> Layout:
        """Lay out the partitions. Bag types, their features, and types under a quarter of a partition stay resident."""
        bagged = separators_of(self.options.entities)
        pinned = {*bagged, *map(feature_type, bagged)}
        types, nodes = zip(self.graph.nodes.type_names or [""], self._sizes, strict=True), self.graph.node_count
        resident = [partitions == 1 or 4 * partitions * size < nodes or name in pinned for name, size in types]
        return Layout(partitions, self._sizes, resident)

    def workspace_size(self, layout: Layout) -> WorkspaceSize:
        options = self.options
        are_plain_rows = options.precision == "float32" and not options.global_vector and not len(self.bags[0])
        # A distance reads a negative twice, for its square and its product. Were another thread to step the row in
        # between, the distance could come out as zero, where its slope is huge.
        is_distance = options.comparator in ("l2", "squared_l2")
        return WorkspaceSize(
            self._chunk,
            int(layout.counts.max() if options.negatives == "all" else options.negatives),
            options.dim,
            gathers=is_distance or not are_plain_rows,
            alters=options.bias or options.comparator == "cos" or not options.reciprocal,
            has_slopes=options.comparator == "l2",
            relations=len(self.relations.operators) if self.settings.relation_loss else 0,
            relation_floats=self.relations.floats,
        )

    def needs(self, partitions: int) -> CostEstimate:
        options, relations, workspace = self.options, self.relations, self.workspace_size(self.layout(partitions))
        row = padded(relations.floats) + state_width(relations.floats, OPTIMIZERS[options.optimizer])
        summed_rows = min(relations.rows, 2 * (self.batch_chunks * self._chunk + workspace.relations))
        resident = {
            "relations": 4 * (relations.rows * row + relations.parameters),
            "bags of features": 2 * sum(array.nbytes for array in self.bags),
        }
        parameters = relations.parameters + self._global_vectors * options.dim
        flops = 12 * options.dim * (options.batch_negatives + workspace.drawn + workspace.relations + 50)
        edges, work = self.graph.edge_count, workspace_bytes(workspace) + 4 * summed_rows * padded(relations.floats)
        return CostEstimate(
            parameters, resident, edges * bytes_an_edge(self.graph, options), edges * flops / 5e10, work
        )

    def table_optimizer(self, optimizer: str) -> str:
        """Use sgd for sgd-mean: the CPU updates a node at every use, so a GPU must sum its gradients to match."""
        return "sgd" if optimizer == "sgd-mean" else optimizer

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        """Choose the sweeps per epoch: enough for a stage's edges to fit in memory, more if all threads stay busy."""
        stage_bytes = self.needs(partitions).sample_bytes * stage_share
        fewest = stage_bytes / (SAMPLES_SHARE * allowed())
        least = _SWEEPS_OF_ONE_EPOCH if self.fits_ranker and self.options.epochs == 1 else 1
        if partitions == 1 and fewest <= 1:
            return least
        full = 2 * self.graph.edge_count / partitions**2 / (_FEWEST_CHUNKS * self._chunk)
        return max(math.ceil(1.2 * fewest), int(min(affordable / 10, full, _ENOUGH_SWEEPS)), least)

    def workload(self, layout: Layout, sweeps: int) -> Workload:
        return EdgeWorkload(self, layout, sweeps)

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        options = self.options
        bound = min(3**0.5 * options.init_scale, options.max_norm / options.dim**0.5 or np.inf)
        key = subkey(options.seed, _START_STREAM, part)
        fill_uniform(tables["nodes"].values, options.dim, bound, key, options.threads)

    def initialize_shared(self, shared: Mapping[str, Rows]) -> None:
        random = np.random.default_rng(self.options.seed) if self.options.relation_init == "random" else None
        self.relations.initialize(shared["relation_rows"].values, random)

    def describe(self, epoch: LossSums) -> dict[str, float]:
        regularizer, violators = epoch.regularizer / epoch.weight, epoch.violators / (2 * epoch.samples)
        return {"loss": epoch.mean_loss, "regularizer": regularizer, "violators": violators, "count": epoch.samples}


class EdgeWorkload(SortedEdges, Workload):
    """The sorted edges, cut into work items."""

    def __init__(self, objective: EdgeObjective, layout: Layout, sweeps: int) -> None:
        super().__init__(objective.graph, objective.options, layout, sweeps)
        self.objective, self.size = objective, objective.workspace_size(layout)
        self.bags = offsets, members = objective.bags
        if len(offsets):  # kernels need the bags by rows of the resident part, rather than by nodes
            types, _, places = layout.locate(members)
            kept = np.append(True, np.repeat(layout.resident, layout.sizes))
            self.bags = offsets[kept], (layout.starts[RESIDENT, types] + places).astype(np.int32)

    def batches(self, chunks: int) -> tuple[int, int]:
        """Count the batches of a stage that has this many chunks: in all, and in one work item."""
        size, batch_chunks = self.size, self.objective.batch_chunks
        batches = -(-chunks // batch_chunks)
        products = batch_chunks * size.chunk * (size.chunk + size.drawn) * max(64, size.floats)
        return batches, max(1, min(_ITEM_PRODUCTS // products, batches // _FEWEST_ITEMS))

    def count_items(self, epoch: int, stage: Stage) -> int:
        if not stage.buckets:
            return 0
        batches, item_batches = self.batches(self.count_chunks(epoch, stage, self.size.chunk))
        return -(-batches // item_batches)

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "EdgeLearner":
        return EdgeLearner(self, device, tables["nodes"], shared)


class EdgeLearner:
    """Trains an `EdgeWorkload` on one device, with a worker for each thread."""

    def __init__(self, workload: EdgeWorkload, device: Device, table: Rows, shared: Shared) -> None:
        self._workload, self._device, self._shared = workload, device, shared
        objective = self._objective = workload.objective
        offsets, members = map(device.put, workload.bags)
        entities = Entities(table, offsets, members, objective.max_norm, len(shared.rows["nodes"].values))
        operators = device.put(np.array([list(OPERATORS).index(name) for name in objective.relations.operators]))
        self._parameters = Parameters(entities, shared.rows["relation_rows"], operators, shared.rows["global_vectors"])

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        workload, entities, seed = self._workload, self._parameters.entities, self._objective.options.seed
        streams, place = (_ORDER_STREAM, _NEGATIVE_STREAM, _DECAY_STREAM), (epoch, stage.sweep, *stage.buckets[0])
        self._order_key, self._key, self._decay_key = (subkey(seed, each, *place) for each in streams)
        unfixed = {part: first for part, first in first_rows.items() if first >= entities.fixed_rows}
        self._decayed = [some_rows(entities.rows, unfixed[part], workload.layout.part_rows[part]) for part in unfixed]
        vars(self).pop("_index", None)  # frees the last stage's edges before the next's are made
        self._index = workload.stage_index(epoch, stage, first_rows, workload.size.chunk)
        self._batches, self._item_batches = workload.batches(self._index.chunks)

    def new_worker(self) -> Worker:
        objective, device, size = self._objective, self._device, self._workload.size
        options, chunks, steps = objective.options, objective.batch_chunks, device.Steps()
        usual_edges = max(1, objective.graph.edge_count // _USUAL_STEPS)
        at_once = most = 1
        if not device.on_host:
            from nbgraph.methods.edges.cuda import batches_at_once

            optimizer = self._parameters.relations.optimizer
            at_once, most = batches_at_once(device, size, chunks, usual_edges, options.epochs, optimizer)
        edges_at_once = at_once * chunks * size.chunk
        # Syncing stalls a GPU, so a launch counts as one batch for --sync-every unless that leaves too few steps.
        counted = max(1, min(at_once, options.sync_every * edges_at_once // usual_edges))
        stepper = self._shared.stepper(2 * (most * chunks * size.chunk + size.relations))
        new_trainer, settings = device.version_of(EdgeTrainer), objective.settings
        trainer = new_trainer(self._parameters, settings, size, most * chunks, stepper.sums, options.threads)
        weight = options.weight_decay * options.weight_decay_interval

        def work(items: range, rate_share: float) -> LossSums:
            rate, shared_rate, penalty = options.lr * rate_share, options.relation_lr * rate_share, 0.0
            rates = {"nodes": rate, "relation_rows": shared_rate, "global_vectors": shared_rate}
            batches = range(self._batches)[items.start * self._item_batches : items.stop * self._item_batches]
            launches = max(len(batches) // at_once, -(-len(batches) // most))  # of even sizes, so none is small
            for first, stop in pairwise(len(batches) * each // max(launches, 1) for each in range(launches + 1)):
                some = batches[first:stop]
                turns = range(self._index.chunks)[some.start * chunks : some.stop * chunks]
                trainer.train(self._index, turns, self._order_key, self._key, rate)
                stepper.step(rates, counted)
                for batch in some if weight else ():
                    if subkey(self._decay_key, batch) % options.weight_decay_interval == 0:
                        on_shared = stepper.decay(weight, rates)
                        penalty += on_shared + sum(steps.decay(rows, weight, rate) for rows in self._decayed)
            edges, *figures = trainer.take_totals()
            return LossSums(int(edges), *figures) + LossSums(regularizer=penalty)

        return work
