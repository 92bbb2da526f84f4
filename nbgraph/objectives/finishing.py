"""From the rows that training leaves to a model's vectors. Only refinement and sage need kernels."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from nbgraph.cpu.memory import LINE, padded
from nbgraph.graph import Graph
from nbgraph.methods.edges.bags import bags_of
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.walks.alignment import align
from nbgraph.options.operators import operators_of
from nbgraph.options.training import WALK_METHODS, Options
from nbgraph.system.blocks import normalize, paced
from nbgraph.system.budget import big_array
from nbgraph.system.machine import usable_cores
from nbgraph.tables import Arrays, Layout, Tables

if TYPE_CHECKING:
    from nbgraph.devices.gpus import Device

_FEWEST_TO_LEVEL = 1000  # nodes of a type in a partition; the mean of fewer is too much a matter of chance


def finish(
    graph: Graph, options: Options, tables: Tables, shared: Arrays, room: float, device: "Device | None"
) -> dict[str, np.ndarray]:
    """The `vectors`, and any `relations`, in about `room` bytes of memory. With no device there is no refinement."""
    if options.method == "sage":
        from nbgraph.methods.sage.vectors import finish_sage  # late, as below

        return finish_sage(graph, options, shared, device)
    width = padded(options.dim) if device and options.method in WALK_METHODS else options.dim
    strip = 4 * graph.node_count * LINE
    fits = 4 * graph.node_count * width + strip <= room
    rows = big_array((graph.node_count, width), np.float32, share=1 if fits else 0)
    vectors = rows[:, : options.dim]
    if options.method not in WALK_METHODS:
        return _finish_edge_model(graph, options, tables, shared, vectors)
    _join_orders(tables, vectors)
    if options.refine and device:
        from nbgraph.cpu.adjacency import build_adjacency  # late, so that opening a model imports no numba
        from nbgraph.methods.walks.refinement import refine

        # In memory, a strip of more than four lines gains little. In a file, each strip is a pass over all of it.
        lines = min((room - rows.nbytes) / strip, 4) if fits else room / strip
        lines = int(np.clip(lines, 1, width // LINE))
        threads = min(options.threads * options.trainers, usable_cores())
        refine(rows, options.dim, build_adjacency(graph, False), options.refine, device, lines, threads)
    align(vectors, shared)
    if options.normalize:
        normalize(vectors)
    return {"vectors": vectors}


def _join_orders(tables: Tables, vectors: np.ndarray) -> None:
    names = [name for name in ("first_order", "vertex") if name in tables.parts[0]]
    halves = np.split(vectors, [tables.parts[0][names[0]].shape[1]], axis=1)
    for name, half in zip(names, halves, strict=False):
        tables.gather(name, half)
        if len(names) > 1:
            normalize(half)  # LINE's two orders grow to different lengths


def _finish_edge_model(
    graph: Graph, options: Options, tables: Tables, shared: Arrays, vectors: np.ndarray
) -> dict[str, np.ndarray]:
    """Bags averaged, global vectors added, and complex numbers parted into halves."""
    relations = RelationLayout(operators_of(asdict(options), graph.relation_names), options.dim, options.reciprocal)
    tables.gather("nodes", vectors)
    _level_partitions(tables.layout, vectors)
    offsets, members = bags_of(graph, options)
    bags = np.flatnonzero(np.diff(offsets))
    for block in paced(bags, 1024):
        starts, stop = offsets[bags[block]], offsets[bags[block][-1] + 1]
        sums = np.add.reduceat(vectors[members[starts[0] : stop]], starts - starts[0])
        vectors[bags[block]] = sums / np.diff(starts, append=stop)[:, None]
    for kind, rows in enumerate(np.split(vectors, tables.layout.first_nodes[1:-1])):
        shift = shared["global_vectors"][kind] if options.global_vector else np.float32(0)
        for block in paced(rows):
            rows[block] = (rows[block] + shift).take(relations.columns, axis=1)
    return {"vectors": vectors, "relations": relations.for_model(shared["relation_rows"])}


def _level_partitions(layout: Layout, vectors: np.ndarray) -> None:
    """Give a type's nodes the same mean in every partition. They were dealt at random, but they drift apart, since a
    node only ever competes with those of its own partition.
    """
    for kind, rows in enumerate(np.split(vectors, layout.first_nodes[1:-1])):
        counts = layout.counts[1:, kind, None]
        if layout.resident[kind] or counts.min() < _FEWEST_TO_LEVEL:
            continue

        def parts_of(block: slice, first: int = layout.first_nodes[kind], size: int = len(rows)) -> np.ndarray:
            return layout.locate(first + np.arange(*block.indices(size)))[1] - 1

        sums = np.zeros((layout.partitions, rows.shape[1]))
        for block in paced(rows):
            sums += (parts_of(block) == np.arange(layout.partitions)[:, None]).astype(np.float32) @ rows[block]
        shifts = (sums.sum(axis=0) / len(rows) - sums / counts).astype(np.float32)
        for block in paced(rows):
            rows[block] += shifts[parts_of(block)]
