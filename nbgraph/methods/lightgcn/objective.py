"""LightGCN's training: initialising the embedding table, running the steps, and computing the final vectors.

A work item is one step over the whole graph. A few edges are hidden from the first steps, so that the ranker can be
fitted to them; the later steps see them all.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import FEWEST_SORTED, SORTING_BYTES
from nbgraph.backends.cpu.dense import matmul
from nbgraph.backends.cpu.links import (
    EITHER,
    Choice,
    Links,
    arc_array_bytes,
    by_nodes,
    hidden_edges,
    hide,
    links_of,
)
from nbgraph.backends.cpu.memory import LINE_BYTES, padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, state_width
from nbgraph.backends.cpu.random import fill_uniform, subkey
from nbgraph.backends.device import Device
from nbgraph.features import Sparse
from nbgraph.graph import Graph, edges_where, joined_types
from nbgraph.methods.family import NODES
from nbgraph.methods.lightgcn.cpu import BATCH_BYTES, STRIP_SHARE, Propagator
from nbgraph.methods.lightgcn.options import STEPS, LightGcnOptions
from nbgraph.methods.lightgcn.step import Chooser, Edges, Workspace, host_zeros, push_rows, sum_of_hops
from nbgraph.model import Embedding, Trained
from nbgraph.ranker.ease import EaseFeatures
from nbgraph.ranker.fit import fitted_weights, fitting_bytes
from nbgraph.ranker.probability import calibrate
from nbgraph.ranker.ranker import EASE_WEIGHTS, FEATURES, PRIOR, Ranker, carried_over, link_arrays
from nbgraph.search.scorer import SIDES, SoftmaxScorer
from nbgraph.system.blocks import row_blocks, slices
from nbgraph.system.budget import allowed
from nbgraph.system.parallel import Parallel, one_blas_thread
from nbgraph.tables import Layout
from nbgraph.training.objective import ADJACENCY, CostEstimate, LossSums, Objective, Shared, Worker, Workload
from nbgraph.training.plan import Plan
from nbgraph.training.schedule import Stage
from nbgraph.updating.warm_start import WarmStart

# The shared parameters that keep the ranker through checkpoints: its weights by side and type, those of EASE, and its
# calibration. Each row ends in a 1, or is zeros unless it is fitted. Dividing by that undoes any averaging over steps.
FITTED, FITTED_EASE, CALIBRATED = "fitted_ranker", "fitted_ease", "fitted_calibration"
_HIDDEN_SHARE = 0.1  # of the edges of the nodes that the ranker is fitted on
_NODES_A_CALIBRATED_EDGE = 10
_FITTED_ON = {"fast": 1500, "default": 3000, "best": 6000}  # nodes of each type that the ranker is fitted on
_FITTED_AFTER = 0.6  # of the steps
_MATRICES_SHARE = 0.5  # of the budget; what does not fit lies in files
_NODE_BYTES = 80  # of offsets, degrees and the like
_START, _ASKING, _HIDING, _DROPOUT, _NEGATIVES, _FITTING = range(6)  # random streams

_ROUNDS = 4
_SCALE = 0.1  # of a float, as a root mean square
_WEAKEST = 1e-6  # of the strongest direction; with few nodes some are empty, and must not be blown up
_BLOCK, _BLOCKS_AT_ONCE = 2048, 64


class LightGcn(Objective):
    """Learns an embedding per node, such that its mean over the propagation layers (hops) predicts the edges."""

    damps_weights = True
    unit, marks, partitions_tables = "edges", STEPS, False

    def __init__(self, graph: Graph, options: LightGcnOptions) -> None:
        self.graph, self.options, self.types = graph, options, graph.nodes.type_ranges
        self.widths = {NODES: options.dim}
        sums = len(SIDES) * len(self.types)
        ranker = {FITTED: (sums, FEATURES + 1), FITTED_EASE: (sums, len(EaseFeatures.prior) + 1), CALIBRATED: (1, 4)}
        # With times the run fits a network, on the latest events. Without, these steps fit a weighted sum.
        self.fits_ranker, self.fits_weights = (
            options.paths and (graph.times is None) != timed for timed in (True, False)
        )
        self.shared_shapes = ranker if self.fits_weights else {}
        self.work_bytes = 3 * 4 * graph.node_count * padded(options.dim)
        state = 4 * graph.node_count * state_width(options.dim, OPTIMIZERS[options.optimizer])
        self.work_in_memory = self.work_bytes <= _MATRICES_SHARE * allowed()
        self.tables_in_memory = 4 / 3 * self.work_bytes + state <= _MATRICES_SHARE * allowed()

    def needs(self, partitions: int) -> CostEstimate:
        options, nodes, arcs = self.options, self.graph.node_count, 2 * self.graph.edge_count
        strip = max(nodes * LINE_BYTES, min(self.work_bytes / 3, STRIP_SHARE * allowed()))
        largest = min(options.threads * int(options.negatives), nodes) * 4 * padded(options.dim)
        fitting = fitting_bytes(min(_FITTED_ON[options.preset], nodes)) if options.paths else 0
        sorting = SORTING_BYTES * min(arcs, FEWEST_SORTED)
        resident = {
            ADJACENCY: arc_array_bytes(arcs, [1, 4, 4, 4, 4, 4, 4]) + _NODE_BYTES * nodes,
            "a step's matrices": self.work_bytes if self.work_in_memory else 0,
            "negatives": 2 * int(min(max(BATCH_BYTES, largest), 64 * self.work_bytes)),
            "passing work": int(max(strip * (not self.tables_in_memory), fitting, sorting)),
        }
        seconds = STEPS * options.dim * (arcs * (2 * options.hops + 1) * 1e-10 + nodes * int(options.negatives) * 1e-10)
        return CostEstimate(0, resident, 0, seconds)

    def workload(self, layout: Layout, sweeps: int) -> Workload:
        random = np.random.default_rng([self.options.seed, _ASKING])
        sampled, most = np.zeros(self.graph.node_count, bool), _FITTED_ON[self.options.preset]
        for rows in self.types:
            sampled[rows.start + random.choice(len(rows), min(most, len(rows)), replace=False)] = True
        self._workload = _Workload(self, sampled, self._type_pairs(), sweeps)
        return self._workload

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        options, workload, rows = self.options, vars(self).pop("_workload"), tables[NODES]
        workload.flag_hidden(self.fits_weights)
        matrix = Chooser(workload.links, Parallel(options.threads), normalized=True).choose(Choice())
        spare = host_zeros(self.work_in_memory, *rows.values.shape)
        smooth_rows(rows, matrix, spare, subkey(options.seed, _START), options.threads)

    def _type_pairs(self) -> list[tuple[range, range]]:
        """Return the row ranges of each pair of node types that some edge joins, in both orders."""
        pairs = {triple[1:] for triple in joined_types(self.graph)} or {(0, 0)}
        return [(self.types[a], self.types[b]) for a, b in sorted(pairs | {pair[::-1] for pair in pairs})]


@dataclass
class _Workload(Workload):
    objective: LightGcn
    sampled: np.ndarray  # a mask of the nodes that the ranker is fitted on
    kinds: list[tuple[range, range]]
    sweeps: int
    items_in_turn = True
    _hiding: tuple[Callable[[slice], np.ndarray], int] | None = None

    def hide(self, is_hidden: Callable[[slice], np.ndarray], until: int) -> None:
        self._hiding = is_hidden, until

    def advance(self, epoch: int, sweep: int) -> None:
        """Drop the `links` if they lack hidden edges that this sweep is to train on."""
        if self._hiding and (epoch, sweep) >= (self._hiding[1], self.sweeps - 1):
            self._hiding = None
            vars(self).pop("links", None)

    @cached_property
    def links(self) -> Links:
        graph, hiding = self.objective.graph, self._hiding
        return links_of(edges_where(graph, lambda part: ~hiding[0](part)) if hiding else graph)

    def count_items(self, epoch: int, stage: Stage) -> int:
        return len(stage.sweep_items(STEPS, self.sweeps)) if stage.buckets else 0

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "_Learner":
        return _Learner(self, device, tables[NODES], shared)

    def flag_hidden(self, hidden: bool) -> None:
        """Hide the edges that the ranker is fitted to, or show them again."""
        for part in row_blocks(self.links.flags):
            self.links.flags[part] &= EITHER
        if hidden:
            options, directed = self.objective.options, self.objective.graph.directed
            key = subkey(options.seed, _HIDING)
            by_nodes(self.links, Parallel(options.threads), hide, self.sampled, key, _HIDDEN_SHARE, directed)


class _Learner:
    def __init__(self, workload: _Workload, device: Device, rows: Rows, shared: Shared) -> None:
        objective, self._options = workload.objective, workload.objective.options
        self._workload, self._device, self._rows, self._shared = workload, device, rows, shared
        threads = self._options.threads
        self._kernels = device.version_of(Propagator)(threads)
        zeros: Any = partial(host_zeros, objective.work_in_memory) if device.on_host else device.zeros
        self._work = Workspace(device.zeros(len(rows.values)), *(zeros(*rows.values.shape) for _ in range(3)))
        self._choosers: list[Chooser] = []
        self._choose: Callable[[Choice, bool], Sparse] = self._choose_on_host
        self._hiding = False
        self._edges: Edges | None = None  # of the last step, while they hold for the next

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._first = epoch * STEPS + stage.sweep_items(STEPS, self._workload.sweeps).start
        self._workload.advance(epoch, stage.sweep)
        if not self._choosers or "links" not in vars(self._workload):
            self._choosers, parallel = [], Parallel(self._options.threads)  # frees the old ones first
            self._choosers += [Chooser(self._workload.links, parallel, normalized) for normalized in (False, True)]
            self._hide(
                self._workload.objective.fits_weights and not self._device.get(self._shared.rows[FITTED].values).any()
            )

    def new_worker(self) -> Worker:
        def work(items: range, rate_share: float) -> LossSums:
            for item in items:
                self._step(self._first + item, rate_share)
            return LossSums(len(items) * self._workload.objective.graph.edge_count, *self._kernels.take_totals())

        return work

    def _step(self, step: int, rate_share: float) -> None:
        options, rows, work = self._options, self._rows, self._work
        if self._hiding and step >= round(_FITTED_AFTER * options.epochs * STEPS):
            self._fit()
        random = np.random.default_rng([options.seed, _NEGATIVES, step])
        push_rows(self._kernels, options, self._edges_at(step), rows.values, work, random)
        self._kernels.step(rows, work.vectors, options.lr * rate_share)

    def _hide(self, hidden: bool) -> None:
        self._workload.flag_hidden(hidden)
        self._hiding, self._edges, self._choose = hidden, None, self._choose_on_host  # frees any old copy first
        if self._options.edge_dropout and not self._device.on_host:  # without dropout the matrices are made only once
            from nbgraph.methods.lightgcn.cuda import LinkChooser

            self._choose = LinkChooser(self._device, self._workload.links).choose

    def _choose_on_host(self, choice: Choice, normalized: bool) -> Sparse:
        return self._device.put(self._choosers[normalized].choose(choice))

    def _edges_at(self, step: int) -> Edges:
        if self._edges:
            return self._edges
        dropout, key = self._options.edge_dropout, subkey(self._options.seed, _DROPOUT, step)
        known = self._choose(Choice(key, dropout, 1.0), True)
        edges = Edges(known, self._choose(Choice(key, 0.0, dropout or 1.0), False), self._workload.kinds)
        self._edges = None if dropout else edges
        return edges

    def _fit(self) -> None:
        workload, options, device, work = self._workload, self._options, self._device, self._work
        graph, self._edges = workload.objective.graph, None
        known = self._choose(Choice(), True)
        sum_of_hops(self._kernels, known, options.hops, self._rows.values, work.spare, work.vectors)
        by_vectors = SoftmaxScorer(Embedding(graph, device.get(work.vectors), {}, {}))
        arrays = link_arrays(graph, workload.links, options.threads, with_ease=None)
        arrays |= {"ranker": _usual_weights(graph), EASE_WEIGHTS: _usual_weights(graph, EaseFeatures.prior)}
        ranker = replace(Ranker.of(by_vectors, arrays), threads=options.threads)
        hidden, random = hidden_edges(graph, workload.links), np.random.default_rng([options.seed, _FITTING])
        weights = fitted_weights(ranker, hidden, workload.sampled, random)
        most = _FITTED_ON[options.preset] // _NODES_A_CALIBRATED_EDGE
        calibration = calibrate(replace(ranker, weights=weights), hidden, most, random)
        fitted = {FITTED: weights[..., -FEATURES:], FITTED_EASE: weights[..., :-FEATURES], CALIBRATED: calibration}
        for name, values in fitted.items():
            if values.size:
                device.copy(self._shared.rows[name].values, fitted_rows(values))
        self._hide(False)


def _usual_weights(graph: Graph, prior: np.ndarray = PRIOR) -> np.ndarray:
    return np.tile(prior.astype(np.float32), (len(SIDES), len(graph.nodes.type_ranges), 1))


def fitted_rows(values: np.ndarray) -> np.ndarray:
    """Pack an array for one of the shared parameters: rows along its last axis, each followed by a 1."""
    width = values.shape[-1]
    rows = np.zeros((values.size // width, padded(width + 1)), np.float32)
    rows[:, :width], rows[:, width] = values.reshape(-1, width), 1
    return rows


def smooth_rows(rows: Rows, matrix: Sparse, spare: np.ndarray, key: int, threads: int) -> None:
    """Initialise `rows` by power iteration: start at random, then repeatedly multiply by I + M and whiten.

    M is the normalised adjacency. Without I, it would favour directions in which the two ends of an edge differ.
    """
    kernels, parallel, values, floats = Propagator(threads), Parallel(threads), rows.values, rows.floats
    blocks = slices(len(values), _BLOCK)
    for part in row_blocks(values):
        fill_uniform(values[part], floats, 1.0, subkey(key, part.start))

    def products(block: slice) -> np.ndarray:
        matmul(spare[block], spare[block], out := np.empty((spare.shape[1],) * 2, np.float32), "left")
        return out[:floats, :floats].astype(float)

    turn = np.zeros((spare.shape[1],) * 2, np.float32)
    with one_blas_thread():
        for _ in range(_ROUNDS):
            kernels.propagate(matrix, values, values, spare)
            gram = sum(sum(parallel.map(products, blocks[some])) for some in slices(len(blocks), _BLOCKS_AT_ONCE))
            strengths, axes = np.linalg.eigh(gram / len(values))
            turn[:floats, :floats] = _SCALE * (axes / np.maximum(strengths, _WEAKEST * strengths[-1]) ** 0.5) @ axes.T
            parallel.map(lambda block: matmul(spare[block], turn, values[block]), blocks)


def final_arrays(trained: Trained[LightGcnOptions], memory: float) -> dict[str, np.ndarray]:
    """Return the final arrays by name: the propagated vectors and, with `paths`, the ranker's weights and links."""
    graph, options, tables, shared = trained
    links, shape = links_of(graph), (graph.node_count, padded(options.dim))
    rows, spare, sums = (host_zeros(3 * 4 * shape[0] * shape[1] <= memory / 2, *shape) for _ in range(3))
    tables.gather(NODES, rows[:, : options.dim])
    matrix = Chooser(links, Parallel(options.threads), normalized=True).choose(Choice())
    sum_of_hops(Propagator(options.threads), matrix, options.hops, rows, spare, sums)
    for part in row_blocks(sums):
        sums[part] /= options.hops + 1
    if not options.paths:
        return {"vectors": sums[:, : options.dim]}
    arrays = {"ranker": _usual_weights(graph)}
    for name, output in (FITTED, "ranker"), (FITTED_EASE, EASE_WEIGHTS), (CALIBRATED, "calibration"):
        if name in shared and shared[name][:, -1].all():
            values = shared[name][:, :-1] / shared[name][:, -1:]
            arrays[output] = values[0] if name == CALIBRATED else values.reshape(len(SIDES), -1, values.shape[1])
    arrays |= link_arrays(graph, links, options.threads, with_ease=EASE_WEIGHTS in arrays)
    return {"vectors": sums[:, : options.dim], **arrays}


class LightGcnStart(WarmStart):
    """A warm start that keeps the old ranker, since the old embeddings have seen the edges that a refit would hide."""

    def __init__(self, model: Embedding, plan: Plan) -> None:
        super().__init__(model, plan)
        self.ranker = carried_over(model, plan.graph, getattr(plan.options, "horizon", None), by_relation=False)

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        if FITTED in shared:
            old, names = (graph.nodes.type_names or ("",) for graph in (self.model.graph, self.plan.graph))
            for fitted, stored, prior in (FITTED, "ranker", PRIOR), (FITTED_EASE, EASE_WEIGHTS, EaseFeatures.prior):
                weights = _usual_weights(self.plan.graph, prior)
                for kind, name in enumerate(names):
                    if name in old and stored in self.model.shared:
                        weights[:, kind] = self.model.shared[stored][:, old.index(name)]
                if weights.any():
                    shared[fitted].values[:] = fitted_rows(weights)
            if "calibration" in self.model.shared and self.model.graph.times is None:
                shared[CALIBRATED].values[:] = fitted_rows(self.model.shared["calibration"])
