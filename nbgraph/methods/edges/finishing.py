"""From the rows that an edge model's training leaves to its vectors and relations."""

from dataclasses import asdict

import numpy as np

from nbgraph.methods.edges.bags import bags_of
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.model import Trained
from nbgraph.system.blocks import paced
from nbgraph.tables import Layout

_FEWEST_TO_LEVEL = 1000  # nodes of a type in a partition; the mean of fewer is too much a matter of chance


def finish(trained: Trained[EdgeOptions], vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Fill in the vectors: average the bags, add the global vectors, and part complex numbers into halves."""
    graph, options, tables, shared = trained
    relations = RelationLayout(asdict(options), graph)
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
