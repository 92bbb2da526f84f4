"""Moving rows from one deal of the nodes to another."""

from collections.abc import Sequence

import numpy as np

from nbgraph.system.blocks import paced
from nbgraph.tables import Layout


def deal_again(old: Layout, new: Layout, source: Sequence[np.ndarray], out: Sequence[np.ndarray]) -> None:
    """Copy one array of each partition, perhaps in place. A node keeps its row, so all are gone through in step."""
    count = old.partitions
    for kind in np.flatnonzero(np.logical_not(old.resident)).tolist():
        starts, sizes = old.starts[1:, kind], old.counts[1:, kind]
        for block in paced(source[0][: sizes[0]], (1 << 20) // count):
            rounds = np.arange(*block.indices(sizes[0]))
            rows = np.empty((count, len(rounds), *source[0].shape[1:]), source[0].dtype)
            spans = [
                slice(start + block.start, start + min(block.stop, size))
                for start, size in zip(starts, sizes, strict=True)
            ]
            for part, span in enumerate(spans):
                rows[part, : len(source[part][span])] = source[part][span]
            for part, span in enumerate(spans):
                places = rounds[: len(out[part][span])]
                out[part][span] = rows[old.locate(new.nodes_at(kind, 1 + part, places))[1] - 1, places - block.start]
