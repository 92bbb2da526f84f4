"""What an edge model learns: a row for each node, and parameters for each relation."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from nbgraph.cpu.edge_side import ALL, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.edges import workspace_bytes
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import OPTIMIZERS, Rows, state_width
from nbgraph.cpu.random import fill_uniform, subkey
from nbgraph.graph import Graph, type_sizes
from nbgraph.methods.edges.bags import bags_of
from nbgraph.methods.edges.options import COMPARATORS, LOSSES, EdgeOptions
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.edges.sorting import SortedEdges, bytes_an_edge
from nbgraph.methods.edges.workload import EdgeWorkload
from nbgraph.nodes import feature_type
from nbgraph.options.operators import OPERATORS
from nbgraph.system.budget import allowed
from nbgraph.tables import RESIDENT, Layout
from nbgraph.training.objective import SAMPLES_SHARE, Needs, Objective, Tally, Workload

_START_STREAM = 0  # of the seed; the learners use others
_LARGEST_CHUNK = 160  # edges, unless --batch-negatives says: enough to hide the cost of updating the negatives
_FEWEST_CHUNKS = 12  # in a stage, where that is up to us, so that threads finish together
_ENOUGH_SWEEPS = 8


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
