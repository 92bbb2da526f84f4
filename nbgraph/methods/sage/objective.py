"""Unsupervised training of GraphSAGE: each node must pick its neighbour out from the other nodes of a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nbgraph.backends.cpu.adjacency import arc_aliases, incoming_adjacency
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, state_width
from nbgraph.backends.cpu.random import subkey
from nbgraph.backends.device import Device, Varying
from nbgraph.errors import InputError, OptionError
from nbgraph.features import Sparse, fit_scaling
from nbgraph.graph import Graph
from nbgraph.methods.sage.architecture import OWN_AXES, OWN_DIRECTIONS, ROWS, Shape, input_width, scaled
from nbgraph.methods.sage.cpu import SageKernels
from nbgraph.methods.sage.network import BatchSettings, GraphArrays, Network, network_floats
from nbgraph.methods.sage.options import SageOptions
from nbgraph.model import Embedding
from nbgraph.system.budget import in_memory
from nbgraph.tables import ANCHOR, Layout
from nbgraph.training.objective import ADJACENCY, CostEstimate, LossSums, Objective, Shared, Worker, Workload
from nbgraph.training.plan import Plan
from nbgraph.training.schedule import Stage
from nbgraph.updating.warm_start import WarmStart

_BATCH_STREAM, _DRAW_STREAM = 0, 1


@dataclass(frozen=True)
class _Workload(Workload):
    options: SageOptions
    shape: Shape
    settings: BatchSettings
    graph: GraphArrays
    anchors: np.ndarray  # the nodes that have a neighbour
    items: int  # in an epoch
    sweeps: int

    def sweep_items(self, stage: Stage) -> range:
        return stage.sweep_items(self.items, self.sweeps)

    def count_items(self, epoch: int, stage: Stage) -> int:
        return len(self.sweep_items(stage)) if stage.buckets else 0

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "_Learner":
        return _Learner(self, device, shared)


class Sage(Objective):
    """GraphSAGE's objective. An epoch pairs each node with one of its neighbours, and a work item is one batch.

    All parameters are the network's, and are shared: no node has a row of its own.
    """

    unit = "pairs"

    def __init__(self, graph: Graph, options: SageOptions) -> None:
        assert graph.features
        self.graph, self._features, self._options = graph, graph.features, options
        self._shape = Shape.of(options, graph.features.width)
        pairs = min(options.batch_size, graph.node_count)
        self._settings = BatchSettings(pairs, int(options.negatives), options.temperature, options.dropout)
        self.marks = min(20, -(-graph.node_count // pairs))
        self.shared_shapes = {ROWS: (sum(self._shape.heights), options.dim)}

    def needs(self, partitions: int) -> CostEstimate:
        graph, options, shape, matrix = self.graph, self._options, self._shape, self._features.matrix
        nodes, floats, rows = graph.node_count, padded(options.dim), sum(shape.heights)
        arcs = graph.edge_count * (1 if graph.directed else 2)
        row_floats = 2 * (len(matrix.columns) // nodes + 1) if isinstance(matrix, Sparse) else input_width(shape.width)
        state = state_width(options.dim, OPTIMIZERS[options.optimizer])
        work = network_floats(shape, self._settings, nodes, row_floats, isinstance(matrix, Sparse))
        resident = {
            ADJACENCY: 16 * arcs + 32 * nodes,
            "the features": in_memory(*matrix if isinstance(matrix, Sparse) else [matrix]) + 4 * nodes * row_floats,
            "the weights": 4 * rows * (floats * options.trainers + state),
            "two layers of every node": 8 * nodes * floats,
        }
        matrices = (shape.width + 1) * (1 + (shape.sampler == "pass")) + options.dim * (len(shape.fanouts) - 1)
        seconds = work * 2e-9 * nodes / self._settings.pairs
        return CostEstimate(matrices * options.dim, resident, 0, seconds, 4 * (work + nodes + 2 * rows * floats))

    def workload(self, layout: Layout, sweeps: int) -> Workload:
        incoming = incoming_adjacency(self.graph)
        if self._shape.sampler == "weighted" and self.graph.weights is None and not len(incoming.weights):
            raise OptionError("This graph has no weights to draw by. Name a --weight-column, or use --sampler uniform.")
        degrees = np.diff(incoming.offsets)
        anchors = np.flatnonzero(degrees).astype(np.int32)
        inputs = scaled(self._features, fit_scaling(self._features))
        graph = GraphArrays(incoming, arc_aliases(incoming), inputs, int(degrees.max()))
        items = -(-len(anchors) // self._settings.pairs)
        return _Workload(self._options, self._shape, self._settings, graph, anchors, items, sweeps)

    def initialize_shared(self, shared: Mapping[str, Rows]) -> None:
        self._shape.initialize(shared[ROWS].values, self._options.seed)


class _Learner:
    def __init__(self, workload: _Workload, device: Device, shared: Shared) -> None:
        self._workload, self._device, self._shared = workload, device, shared
        self._anchors, self._graph = device.put(workload.anchors), device.put(workload.graph)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._first = epoch * self._workload.items + self._workload.sweep_items(stage).start

    def new_worker(self) -> Worker:
        device, graph, options, settings = self._device, self._graph, self._workload.options, self._workload.settings
        network, weights = Network(device, self._workload.shape, settings, graph), self._shared.rows[ROWS].values
        stepper, pushes = self._shared.stepper(len(weights)), device.zeros(*weights.shape)
        batch, losses = device.zeros(settings.batch, dtype=np.int32), device.zeros(settings.pairs)
        anchors, key = self._anchors, subkey(options.seed, _BATCH_STREAM)
        kernels = device.version_of(SageKernels)()

        def learn(numbers: Sequence[Varying]) -> None:
            first_pair, *keys = numbers
            kernels.fill_batch(graph.incoming, graph.aliases, anchors, first_pair, settings.pairs, key, batch)
            network.learn(batch, keys, weights, pushes, losses)
            kernels.move_to_sums(pushes, stepper.sums[ROWS])

        repeat = device.repeated(learn, 1 + len(network.keys(0)))

        def work(items: range, rate_share: float) -> LossSums:
            device.clear(losses)
            for step in range(self._first + items.start, self._first + items.stop):
                repeat([step * settings.pairs, *network.keys(subkey(options.seed, _DRAW_STREAM, step))])
                stepper.step({ROWS: options.lr * rate_share}, 1)
            pairs = len(items) * settings.pairs
            return LossSums(pairs, float(device.get(losses).sum(dtype=np.float64)), pairs)

        return work


class SageStart(WarmStart):
    """Starts training from an old model's network. The nodes' own components keep their places in the vectors.

    The new vectors are not rotated to match the old ones, since they must stay what the network computes.
    """

    def __init__(self, model: Embedding, plan: Plan) -> None:
        super().__init__(model, plan)
        old, new = (graph.features.width if graph.features else 0 for graph in (model.graph, plan.graph))
        if old != new:
            raise InputError(f"The --init model has {old:,} features a node, and these are {new:,}.")
        had, has = (Shape.of(SageOptions(**options), old).heights for options in (model.options, vars(plan.options)))
        if had != has:
            raise OptionError(
                "The --init model's network needs as many --fanouts as it had, and --sampler pass only if it had that."
            )
        own = {OWN_AXES, OWN_DIRECTIONS} & model.shared.keys()
        self.anchors = {ANCHOR + name: np.array(model.shared[name]) for name in sorted(own)}

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        shared[ROWS].values[:, : self.plan.options.dim] = self.model.shared["network"]
