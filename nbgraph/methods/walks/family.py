"""The family of walk models: how their trained tables become vectors, and how new nodes get theirs."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, padded
from nbgraph.graph import Graph, with_relation_weights
from nbgraph.methods.family import Family, new_vectors
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.model import Embedding, Trained
from nbgraph.nodes import UNKNOWN
from nbgraph.system.blocks import gather, normalize, row_blocks
from nbgraph.system.budget import allowed, in_memory
from nbgraph.system.machine import usable_cores
from nbgraph.tables import ANCHOR, Arrays, Tables
from nbgraph.updating.fold_in import fold_in_plainly
from nbgraph.updating.merge import NewNodes

if TYPE_CHECKING:
    from nbgraph.backends.device import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.warm_start import WarmStart

# Anchors are a sample of an --init model's nodes, with their old vectors. `align` rotates the new ones to fit them.
_ANCHOR_ROWS, _ANCHOR_VECTORS = ANCHOR + "rows", ANCHOR + "vectors"
_ANCHORS_A_FLOAT, _MOST_ANCHOR_BYTES = 64, 64e6


class WalkFamily(Family[WalkOptions]):
    weak_at_links = True

    def objective(self, graph: Graph, options: WalkOptions) -> "Objective":
        from nbgraph.methods.walks.objective import SkipGram

        return SkipGram(graph, options)

    def finish(self, trained: Trained[WalkOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        graph, options, tables, shared = trained
        width = padded(options.dim) if device else options.dim
        rows = new_vectors(graph.node_count, width, memory)
        vectors = rows[:, : options.dim]
        if options.refine and device:
            from nbgraph.backends.cpu.adjacency import adjacency_within_budget
            from nbgraph.methods.walks.refinement import refine

            # Built before the rows take up their memory, since sorting needs more than the result.
            adjacency = adjacency_within_budget(with_relation_weights(graph, options.relations), False)
            _join_orders(tables, vectors)
            lines = int(np.clip(memory / (LINE_BYTES * graph.node_count), 1, -(-width // (2 * LINE))))
            threads = min(options.threads * options.trainers, usable_cores())
            refine(rows, options.dim, adjacency, options.refine, device, None if in_memory(rows) else lines, threads)
        else:
            _join_orders(tables, vectors)
        align(vectors, shared)
        if options.normalize:
            normalize(vectors)
        return {"vectors": vectors}

    def infer(self, new_nodes: NewNodes, given: Mapping[str, Any]) -> np.ndarray:
        weighted = with_relation_weights(new_nodes.graph, new_nodes.model.options.get("relations", {}))
        return fold_in_plainly(new_nodes._replace(graph=weighted), new_nodes.model.options.get("normalize", True))

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        start = super().start(model, plan)
        dim, known = plan.options.dim, np.flatnonzero(start.old_rows != UNKNOWN)
        affordable = int(min(allowed() / 32, _MOST_ANCHOR_BYTES)) // (4 * dim)
        count = min(len(known), _ANCHORS_A_FLOAT * dim, max(dim, affordable))
        rows = np.sort(np.random.default_rng(plan.options.seed).choice(known, count, replace=False))
        start.anchors = {_ANCHOR_ROWS: rows, _ANCHOR_VECTORS: gather(model.vectors, start.old_rows[rows])}
        return start

    def walks(self, graph: Graph, options: WalkOptions) -> Iterator[list[int]]:
        from nbgraph.methods.walks.walks import Walks

        return Walks(with_relation_weights(graph, options.relations), options).first_epoch()

    def gpu_check_options(self, options: WalkOptions) -> dict[str, Any]:
        by_types = {"metapath": "even,odd,odd,even"} if options.metapath else {}
        return {"walks": 1, "walk_length": 12, "p": options.p, "q": options.q, "order": options.order, **by_types}

    def check_finishing(self, graph: Graph, device: "Device") -> Arrays:
        from nbgraph.backends.cpu.adjacency import build_adjacency
        from nbgraph.methods.walks.refinement import refine

        vectors = np.random.default_rng(0).standard_normal((graph.node_count, LINE), np.float32)
        refine(vectors, LINE, build_adjacency(graph, False), 1, device, lines=None, threads=1)
        return {"refinement": vectors @ vectors.T}


def align(vectors: np.ndarray, shared: Arrays) -> None:
    """Rotate the vectors in place onto any --init model's (orthogonal Procrustes), as refinement changes the axes."""
    if not len(shared.get(_ANCHOR_ROWS, ())):
        return
    now, before = gather(vectors, shared[_ANCHOR_ROWS]), np.array(shared[_ANCHOR_VECTORS])
    normalize(now)
    normalize(before)
    left, _, right = np.linalg.svd((now.T @ before).astype(np.float64))
    rotation = (left @ right).astype(np.float32)
    for part in row_blocks(vectors):
        vectors[part] = vectors[part] @ rotation


def _join_orders(tables: Tables, vectors: np.ndarray) -> None:
    """Copy the trained table into `vectors`, or LINE's two tables side by side."""
    names = [name for name in ("first_order", "vertex") if name in tables.parts[0]]
    halves = np.split(vectors, [tables.parts[0][names[0]].shape[1]], axis=1)
    for name, half in zip(names, halves, strict=False):
        tables.gather(name, half)
        if len(names) > 1:
            normalize(half)  # LINE's two orders grow to different lengths
