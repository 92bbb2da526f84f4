"""GraphSAGE without labels: a node must tell its neighbour from the other nodes of a batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu.adjacency import arc_aliases, incoming_adjacency
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import OPTIMIZERS, Rows, state_width
from nbgraph.cpu.random import subkey
from nbgraph.devices.gpus import Device
from nbgraph.errors import OptionError
from nbgraph.features import Sparse
from nbgraph.graph import Graph
from nbgraph.methods.sage.network import Indexed, Network, Task, network_floats
from nbgraph.methods.sage.scaling import fit_scaling, input_width, scaled
from nbgraph.methods.sage.weights import ROWS, Shape
from nbgraph.options.training import Options
from nbgraph.system.budget import in_memory
from nbgraph.tables import Arrays, Layout
from nbgraph.training.objective import Needs, Shared, Tally, Worker
from nbgraph.training.schedule import Stage

_BATCH_STREAM, _DRAW_STREAM = 0, 1


class _Course(NamedTuple):
    """What every trainer works from."""

    options: Options
    shape: Shape
    task: Task
    graph: Indexed
    anchors: np.ndarray  # the nodes that have a neighbour
    items: int  # in an epoch
    sweeps: int

    def sweep_items(self, stage: Stage) -> range:
        return stage.sweep_items(self.items, self.sweeps)


class Sage:
    """An epoch pairs each node with one of its neighbours, and a work item is a batch. No node has a row of its own."""

    unit = "pairs"

    def __init__(self, graph: Graph, options: Options) -> None:
        assert graph.features
        self._graph, self._features, self._options = graph, graph.features, options
        self._shape = Shape.of(options, graph.features.width)
        pairs = min(options.batch_size, graph.node_count)
        self._task = Task(pairs, int(options.negatives), options.temperature, options.dropout)
        self.marks = min(20, -(-graph.node_count // pairs))
        self.widths: dict[str, int] = {}
        self.shared_shapes = {ROWS: (sum(self._shape.heights), options.dim)}

    def layout(self, partitions: int) -> Layout:
        return Layout(1, [self._graph.node_count], [True])

    def needs(self, partitions: int) -> Needs:
        graph, options, shape, matrix = self._graph, self._options, self._shape, self._features.matrix
        nodes, floats, rows = graph.node_count, padded(options.dim), sum(shape.heights)
        arcs, workers = graph.edge_count * (1 if graph.directed else 2), options.threads * options.trainers
        sparse = isinstance(matrix, Sparse)
        row_floats = 2 * (len(matrix.columns) // nodes + 1) if isinstance(matrix, Sparse) else input_width(shape.width)
        state = state_width(options.dim, OPTIMIZERS[options.optimizer])
        work = network_floats(shape, self._task, nodes, row_floats, sparse)
        resident = {
            "the adjacency": 16 * arcs + 32 * nodes,
            "the features": in_memory(*matrix if isinstance(matrix, Sparse) else [matrix]) + 4 * nodes * row_floats,
            "the weights": 4 * rows * (floats * (options.trainers + 2 * workers) + state),
            "the threads' work": 4 * (work + nodes) * workers,
            "two layers of every node": 8 * nodes * floats,
        }
        matrices = (shape.width + 1) * (1 + (shape.sampler == "pass")) + options.dim * (len(shape.fanouts) - 1)
        return Needs(matrices * options.dim, resident, 0, work * 2e-9 * nodes / self._task.pairs)

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        return 1

    def prepare(self, layout: Layout, sweeps: int) -> None:
        incoming = incoming_adjacency(self._graph)
        if self._shape.sampler == "weighted" and self._graph.weights is None and not len(incoming.weights):
            raise OptionError("This graph has no weights to draw by. Name a --weight-column, or use --sampler uniform.")
        degrees = np.diff(incoming.offsets)
        anchors, inputs = np.flatnonzero(degrees).astype(np.int32), scaled(self._features, fit_scaling(self._features))
        graph = Indexed(incoming, arc_aliases(incoming), inputs, int(degrees.max()))
        items = -(-len(anchors) // self._task.pairs)
        self._course = _Course(self._options, self._shape, self._task, graph, anchors, items, sweeps)

    def initialize(self, rows: Mapping[str, Rows], part: int) -> None:
        pass

    def initialize_shared(self, rows: Mapping[str, Rows]) -> None:
        self._shape.initialize(rows[ROWS].values, self._options.seed)

    def count_items(self, epoch: int, stage: Stage) -> int:
        return len(self._course.sweep_items(stage)) if stage.buckets else 0

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "_Learner":
        return _Learner(self._course, device, shared)

    def prepared(self, items: range) -> Arrays:
        return {}

    def adopt(self, items: range, arrays: Arrays) -> None:
        pass

    def describe(self, epoch: Tally) -> dict[str, float]:
        return {"loss": epoch.mean_loss, "count": epoch.samples}


class _Learner:
    def __init__(self, course: _Course, device: Any, shared: Shared) -> None:
        self._course, self._device, self._shared = course, device, shared
        self._anchors, self._graph = device.put(course.anchors), device.put(course.graph)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._first = epoch * self._course.items + self._course.sweep_items(stage).start

    def new_worker(self) -> Worker:
        device, graph, options, task = self._device, self._graph, self._course.options, self._course.task
        network, weights = Network(device, self._course.shape, task, graph), self._shared.rows[ROWS].values
        stepper, pushes = self._shared.stepper(len(weights)), device.zeros(*weights.shape)
        batch, losses = device.zeros(task.batch, dtype=np.int32), device.zeros(task.pairs)
        key = subkey(options.seed, _BATCH_STREAM)

        def work(items: range, rate_share: float) -> Tally:
            device.clear(losses)
            for item in items:
                step = self._first + item
                device.sage.fill_batch(*graph[:2], self._anchors, step * task.pairs, task.pairs, key, batch)
                network.learn(batch, subkey(options.seed, _DRAW_STREAM, step), weights, pushes, losses)
                device.sage.hand_over(pushes, stepper.sums[ROWS])
                stepper.step({ROWS: options.lr * rate_share}, 1)
            pairs = len(items) * task.pairs
            return Tally(pairs, float(device.get(losses).sum(dtype=np.float64)), pairs)

        return work
