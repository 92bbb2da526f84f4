"""Edge models. Each named one is an operator, a comparator and a loss."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from nbgraph.cpu.edge_room import RoomSize, room_bytes
from nbgraph.cpu.edge_side import ALL, Settings
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import OPTIMIZERS, Rows, state_width
from nbgraph.cpu.random import fill_uniform, subkey
from nbgraph.devices.gpus import Device
from nbgraph.graph import Graph
from nbgraph.methods.edges.bags import bags_of, type_sizes
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.edges.sorting import EdgePiles, bytes_an_edge
from nbgraph.methods.edges.workload import Course, EdgeLearner
from nbgraph.nodes import feature_type
from nbgraph.options.operators import operators_of
from nbgraph.options.training import COMPARATORS, LOSSES, OPERATORS, Options
from nbgraph.system.budget import allowed
from nbgraph.system.console import log
from nbgraph.tables import RESIDENT, Arrays, Layout
from nbgraph.training.objective import STAGED_SHARE, Learner, Needs, Shared, Tally
from nbgraph.training.schedule import Stage

_START_STREAM = 0  # of the seed; the learners use others
_LARGEST_CHUNK = 160  # edges, unless --batch-negatives says: enough to hide the cost of updating the negatives
_FEWEST_CHUNKS = 20  # in a stage, where that is up to us, so that threads finish together
_ENOUGH_SWEEPS = 8


class EdgeScoring:
    unit = "edges"
    marks = 1

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        self.widths = {"nodes": options.dim}
        self._optimizer = OPTIMIZERS[options.optimizer]
        self._operators = operators_of(asdict(options), graph.relation_names)
        self._relations = RelationLayout(self._operators, options.dim, options.reciprocal)
        self._sizes = type_sizes(graph)
        self.shared_shapes = {
            "relation_rows": (self._relations.rows, self._relations.floats),
            "global_vectors": (options.global_vector * len(self._sizes), options.dim),
        }
        self._bags = bags_of(graph, options)
        self._chunk = min(options.batch_negatives or _LARGEST_CHUNK, options.batch_size, graph.edge_count)
        self._batch_chunks = -(-min(options.batch_size // self._chunk * self._chunk, graph.edge_count) // self._chunk)
        self._settings = Settings(
            comparator=COMPARATORS.index(options.comparator),
            bias=options.bias,
            loss=LOSSES.index(options.loss),
            margin=options.margin,
            n3=options.n3,
            negatives=ALL if options.negatives == "all" else int(options.negatives),
            from_batch=options.batch_negatives > 0,
            self_negative=options.self_negative and options.negatives != "all",
            reciprocal=options.reciprocal,
        )

    def layout(self, partitions: int) -> Layout:
        """A type stays resident if it is under a quarter of a partition, or is made of bags or of their features."""
        bagged = [name for name, entity in self._options.entities.items() if entity.get("featurized")]
        pinned = {*bagged, *map(feature_type, bagged)}
        resident = [
            partitions == 1 or 4 * partitions * size < self._graph.node_count or name in pinned
            for name, size in zip(self._graph.nodes.type_names or [""], self._sizes, strict=True)
        ]
        return Layout(partitions, self._sizes, resident)

    def _room(self, layout: Layout) -> RoomSize:
        options = self._options
        return RoomSize(
            self._chunk,
            int(layout.counts.max() if options.negatives == "all" else options.negatives),
            options.dim,
            gathers=options.global_vector or len(self._bags[0]) > 0,
            alters=options.bias or options.comparator == "cos" or not options.reciprocal,
            has_slopes=options.comparator == "l2",
        )

    def needs(self, partitions: int) -> Needs:
        options, relations, room = self._options, self._relations, self._room(self.layout(partitions))
        row = padded(relations.floats) + state_width(relations.floats, self._optimizer)
        sums = 4 * min(relations.rows, 2 * self._batch_chunks * self._chunk) * padded(relations.floats)
        resident = {
            "relations": 4 * (relations.rows * row + relations.parameters),
            "bags of features": 2 * sum(array.nbytes for array in self._bags),
            "the threads' work": (room_bytes(room) + sums) * options.threads * options.trainers,
        }
        parameters = relations.parameters + options.global_vector * len(self._sizes) * options.dim
        flops = 12 * options.dim * (options.batch_negatives + room.drawn + 50)
        edges = self._graph.edge_count
        return Needs(parameters, resident, edges * bytes_an_edge(self._graph, options), edges * flops / 5e10)

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        stage_bytes = self.needs(partitions).staged * stage_share
        fewest = stage_bytes / (STAGED_SHARE * allowed())
        if partitions == 1 and fewest <= 1:
            return 1
        full = 2 * self._graph.edge_count / partitions**2 / (_FEWEST_CHUNKS * self._chunk)
        return max(math.ceil(1.2 * fewest), int(min(affordable / 10, full, _ENOUGH_SWEEPS)), 1)

    def prepare(self, layout: Layout, sweeps: int) -> None:
        options, piles = self._options, EdgePiles(self._graph, self._options, layout, sweeps)
        if options.negatives == 0 and piles.mean_group < self._chunk / 2:
            log.info("Few edges are alike enough to be each other's negatives. Add some --negatives.")
        operators = np.array([OPERATORS.index(operator) for operator in self._operators])
        self._course = Course(
            *(options, self._settings, self._room(layout), self._batch_chunks, layout, piles),
            *(self._resident_bags(layout), operators, self._graph.edge_count),
        )

    def _resident_bags(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The bags by rows of the resident part rather than by nodes."""
        offsets, members = self._bags
        if not len(offsets):
            return offsets, members
        types, _, places = layout.locate(members)
        kept = np.append(True, np.repeat(layout.resident, layout.sizes))
        return offsets[kept], (layout.starts[RESIDENT, types] + places).astype(np.int32)

    def initialize(self, rows: Mapping[str, Rows], part: int) -> None:
        options = self._options
        bound = min(3**0.5 * options.init_scale, options.max_norm / options.dim**0.5 or np.inf)
        key = subkey(options.seed, _START_STREAM, part)
        fill_uniform(rows["nodes"].values, options.dim, bound, key, options.threads)

    def initialize_shared(self, rows: Mapping[str, Rows]) -> None:
        random = np.random.default_rng(self._options.seed) if self._options.relation_init == "random" else None
        self._relations.initialize(rows["relation_rows"].values, random)

    def count_items(self, epoch: int, stage: Stage) -> int:
        if not stage.buckets:
            return 0
        batches, item_batches = self._course.batches(self._course.piles.count_chunks(epoch, stage, self._chunk))
        return -(-batches // item_batches)

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> Learner:
        return EdgeLearner(self._course, device, tables["nodes"], shared)

    def prepared(self, items: range) -> Arrays:
        """A sweep's opening has no items."""
        return {}

    def adopt(self, items: range, arrays: Arrays) -> None:
        pass

    def describe(self, epoch: Tally) -> dict[str, float]:
        return {
            "loss": epoch.mean_loss,
            "regularizer": epoch.regularizer / epoch.weight,
            "violators": epoch.violators / (2 * epoch.samples),
            "count": epoch.samples,
        }
