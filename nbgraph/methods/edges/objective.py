"""What an edge model learns: a row for each node, and parameters for each relation.

An edge model's work items on a device.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, some_rows, state_width
from nbgraph.backends.cpu.random import fill_uniform, subkey
from nbgraph.backends.device import Device
from nbgraph.graph import Graph, type_sizes
from nbgraph.methods.edges.bags import bags_of
from nbgraph.methods.edges.cpu.batches import Entities
from nbgraph.methods.edges.cpu.side import ALL, Parameters, Settings, WorkspaceSize
from nbgraph.methods.edges.cpu.trainer import EdgeTrainer, workspace_bytes
from nbgraph.methods.edges.options import COMPARATORS, LOSSES, EdgeOptions
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.edges.sorted_edges import SortedEdges, bytes_an_edge
from nbgraph.nodes import feature_type
from nbgraph.options.operators import OPERATORS
from nbgraph.system.budget import allowed
from nbgraph.tables import RESIDENT, Arrays, Layout
from nbgraph.training.objective import SAMPLES_SHARE, Needs, Objective, Shared, Tally, Worker, Workload
from nbgraph.training.schedule import Bucket, Stage

_START_STREAM = 0  # of the seed; the learners use others
_LARGEST_CHUNK = 160  # edges, unless --batch-negatives says: enough to hide the cost of updating the negatives
_FEWEST_CHUNKS = 12  # in a stage, where that is up to us, so that threads finish together
_ENOUGH_SWEEPS = 8

_ORDER_STREAM, _NEGATIVE_STREAM, _DECAY_STREAM = 1, 2, 3
_ITEM_PRODUCTS = 2**27  # multiplications in scoring a work item: some tens of milliseconds
_FEWEST_ITEMS = 64  # in a stage, so that threads finish together
_FEWEST_STEPS = 256  # in an epoch, on a device that takes many batches at once


class EdgeObjective(Objective):
    unit = "edges"

    def __init__(self, graph: Graph, options: EdgeOptions) -> None:
        self.graph, self._options = graph, options
        self.widths, self.max_norm = {"nodes": options.dim}, options.max_norm
        self._optimizer = OPTIMIZERS[options.optimizer]
        self._relations = RelationLayout(asdict(options), graph)
        self._sizes = type_sizes(graph)
        relations, shifts = self._relations, options.global_vector * len(self._sizes)
        self.shared_shapes = {
            "relation_rows": (relations.rows, relations.floats),
            "global_vectors": (shifts, options.dim),
        }
        self._bags = bags_of(graph, options)
        self._chunk = min(options.batch_negatives or _LARGEST_CHUNK, options.batch_size, graph.edge_count)
        self._batch_chunks = -(-min(options.batch_size // self._chunk * self._chunk, graph.edge_count) // self._chunk)
        self._settings = Settings(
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
            relation_loss=options.relation_loss * (len(relations.operators) > 1),
            dura=options.dura,
        )
        drawn = max(self._sizes) if options.negatives == "all" else int(options.negatives)
        rivals, margin = drawn + options.batch_negatives + options.self_negative, options.margin
        of_a_side = {
            "softmax": np.logaddexp(0, math.log(rivals) + margin),
            "logistic": np.logaddexp(0, margin) + np.logaddexp(0, -margin),
            "ranking": rivals * margin or math.inf,
        }
        self.untrained_loss = 2 * of_a_side[options.loss]

    def layout(self, partitions: int) -> Layout:
        """Keep a type resident if it is under a quarter of a partition, or is made of bags or of their features."""
        bagged = [name for name, entity in self._options.entities.items() if entity.get("featurized")]
        pinned = {*bagged, *map(feature_type, bagged)}
        types, nodes = zip(self.graph.nodes.type_names or [""], self._sizes, strict=True), self.graph.node_count
        resident = [partitions == 1 or 4 * partitions * size < nodes or name in pinned for name, size in types]
        return Layout(partitions, self._sizes, resident)

    def _workspace(self, layout: Layout) -> WorkspaceSize:
        options = self._options
        are_plain_rows = options.precision == "float32" and not options.global_vector and not len(self._bags[0])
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
            relations=len(self._relations.operators) * (self._settings.relation_loss > 0),
            relation_floats=self._relations.floats,
        )

    def needs(self, partitions: int) -> Needs:
        options, relations, workspace = self._options, self._relations, self._workspace(self.layout(partitions))
        row = padded(relations.floats) + state_width(relations.floats, self._optimizer)
        sums = (
            4
            * min(relations.rows, 2 * (self._batch_chunks * self._chunk + workspace.relations))
            * padded(relations.floats)
        )
        resident = {
            "relations": 4 * (relations.rows * row + relations.parameters),
            "bags of features": 2 * sum(array.nbytes for array in self._bags),
        }
        parameters = relations.parameters + options.global_vector * len(self._sizes) * options.dim
        flops = 12 * options.dim * (options.batch_negatives + workspace.drawn + workspace.relations + 50)
        edges, work = self.graph.edge_count, workspace_bytes(workspace) + sums
        return Needs(parameters, resident, edges * bytes_an_edge(self.graph, options), edges * flops / 5e10, work)

    def table_optimizer(self, optimizer: str) -> str:
        """Take no mean: a node steps at each use, so where its pushes are summed they must move it as far."""
        return "sgd" if optimizer == "sgd-mean" else optimizer

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        stage_bytes = self.needs(partitions).sample_bytes * stage_share
        fewest = stage_bytes / (SAMPLES_SHARE * allowed())
        if partitions == 1 and fewest <= 1:
            return 1
        full = 2 * self.graph.edge_count / partitions**2 / (_FEWEST_CHUNKS * self._chunk)
        return max(math.ceil(1.2 * fewest), int(min(affordable / 10, full, _ENOUGH_SWEEPS)), 1)

    def workload(self, layout: Layout, sweeps: int) -> Workload:
        options, sorted_edges = self._options, SortedEdges(self.graph, self._options, layout, sweeps)
        operators = np.array([list(OPERATORS).index(name) for name in self._relations.operators])
        bags, workspace = self._resident_bags(layout), self._workspace(layout)
        settings, chunks, edges = self._settings, self._batch_chunks, self.graph.edge_count
        return EdgeWorkload(options, settings, workspace, chunks, layout, sorted_edges, bags, operators, edges)

    def _resident_bags(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """Return the bags by rows of the resident part rather than by nodes."""
        offsets, members = self._bags
        if not len(offsets):
            return offsets, members
        types, _, places = layout.locate(members)
        kept = np.append(True, np.repeat(layout.resident, layout.sizes))
        return offsets[kept], (layout.starts[RESIDENT, types] + places).astype(np.int32)

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        options = self._options
        bound = min(3**0.5 * options.init_scale, options.max_norm / options.dim**0.5 or np.inf)
        key = subkey(options.seed, _START_STREAM, part)
        fill_uniform(tables["nodes"].values, options.dim, bound, key, options.threads)

    def initialize_shared(self, shared: Mapping[str, Rows]) -> None:
        random = np.random.default_rng(self._options.seed) if self._options.relation_init == "random" else None
        self._relations.initialize(shared["relation_rows"].values, random)

    def describe(self, epoch: Tally) -> dict[str, float]:
        regularizer, violators = epoch.regularizer / epoch.weight, epoch.violators / (2 * epoch.samples)
        return {"loss": epoch.mean_loss, "regularizer": regularizer, "violators": violators, "count": epoch.samples}


@dataclass(frozen=True)
class EdgeWorkload(Workload):
    options: EdgeOptions
    settings: Settings
    size: WorkspaceSize
    batch_chunks: int
    layout: Layout
    sorted_edges: SortedEdges
    bags: tuple[np.ndarray, np.ndarray]
    operators: np.ndarray
    edges: int

    def batches(self, chunks: int) -> tuple[int, int]:
        """Count the batches of a stage with so many chunks: in all, and in a work item."""
        size, batches = self.size, -(-chunks // self.batch_chunks)
        products = self.batch_chunks * size.chunk * (size.chunk + size.drawn) * max(64, size.floats)
        return batches, max(1, min(_ITEM_PRODUCTS // products, batches // _FEWEST_ITEMS))

    def count_items(self, epoch: int, stage: Stage) -> int:
        if not stage.buckets:
            return 0
        batches, item_batches = self.batches(self.sorted_edges.count_chunks(epoch, stage, self.size.chunk))
        return -(-batches // item_batches)

    def filled_buckets(self, epoch: int, sweep: int) -> set[Bucket]:
        return self.sorted_edges.filled_buckets(epoch, sweep)

    def deal_of(self, epoch: int, sweep: int) -> int:
        return self.sorted_edges.deal_of(epoch, sweep)

    def index_of(self, epoch: int) -> Arrays:
        return self.sorted_edges.sort(epoch)

    def adopt_index(self, epoch: int, arrays: Arrays) -> None:
        self.sorted_edges.adopt(epoch, arrays)

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "EdgeLearner":
        return EdgeLearner(self, device, tables["nodes"], shared)


class EdgeLearner:
    def __init__(self, workload: EdgeWorkload, device: Device, table: Rows, shared: Shared) -> None:
        self._workload, self._device, self._shared = workload, device, shared
        offsets, members = map(device.put, workload.bags)
        entities = Entities(table, offsets, members, workload.options.max_norm, len(shared.rows["nodes"].values))
        relations, shifts = shared.rows["relation_rows"], shared.rows["global_vectors"]
        self._parameters = Parameters(entities, relations, device.put(workload.operators), shifts)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        workload, entities = self._workload, self._parameters.entities
        streams, place = (_ORDER_STREAM, _NEGATIVE_STREAM, _DECAY_STREAM), (epoch, stage.sweep, *stage.buckets[0])
        self._order_key, self._key, self._decay_key = (subkey(workload.options.seed, each, *place) for each in streams)
        unfixed = {part: first for part, first in first_rows.items() if first >= entities.fixed_rows}
        self._held = [some_rows(entities.rows, unfixed[part], workload.layout.part_rows[part]) for part in unfixed]
        vars(self).pop("_index", None)  # frees the last stage's edges before the next's are made
        self._index = workload.sorted_edges.index(epoch, stage, first_rows, workload.size.chunk)
        self._batches, self._item_batches = workload.batches(self._index.chunks)

    def new_worker(self) -> Worker:
        workload, device = self._workload, self._device
        options, chunks = workload.options, workload.batch_chunks
        optimizer, steps = self._parameters.relations.optimizer, device.Steps()
        most_edges = max(1, workload.edges // _FEWEST_STEPS)
        at_once = 1
        if not device.on_host:
            from nbgraph.methods.edges.cuda import batches_at_once

            at_once = batches_at_once(device, workload.size, chunks, most_edges, optimizer)
        # To share gradients stops a GPU, so its batches at once count as one unless that leaves too few steps.
        counted = max(1, min(at_once, options.sync_every * at_once * chunks * workload.size.chunk // most_edges))
        stepper = self._shared.stepper(2 * (at_once * chunks * workload.size.chunk + workload.size.relations))
        given = workload.settings, workload.size, at_once * chunks, stepper.sums, options.threads
        trainer = device.version_of(EdgeTrainer)(self._parameters, *given)
        weight = options.weight_decay * options.weight_decay_interval

        def work(items: range, rate_share: float) -> Tally:
            rate, shared_rate, penalty = options.lr * rate_share, options.relation_lr * rate_share, 0.0
            rates = {"nodes": rate, "relation_rows": shared_rate, "global_vectors": shared_rate}
            batches = range(self._batches)[items.start * self._item_batches : items.stop * self._item_batches]
            for first in range(0, len(batches), at_once):
                some = batches[first : first + at_once]
                turns = range(self._index.chunks)[some.start * chunks : some.stop * chunks]
                trainer.train(self._index, turns, self._order_key, self._key, rate)
                stepper.step(rates, counted)
                for batch in some if weight else ():
                    if subkey(self._decay_key, batch) % options.weight_decay_interval == 0:
                        on_shared = stepper.decay(weight, rates)
                        penalty += on_shared + sum(steps.decay(rows, weight, rate) for rows in self._held)
            edges, *figures = trainer.take_totals()
            return Tally(int(edges), *figures) + Tally(regularizer=penalty)

        return work
