"""Times DGL's or pyg-lib's sampler on a job from sampling.py, in each of its ways, and reports the fastest."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch


def dgl_sampler(offsets: Any, neighbors: Any, fanouts: list[int]) -> Callable[[Any], int]:
    # That library is built for an older torch, and NeighborSampler has no use for it.
    sys.modules["dgl.graphbolt"] = MagicMock()
    import dgl

    graph = dgl.graph(("csc", (offsets, neighbors, offsets[:0])), idtype=offsets.dtype).formats("csc")
    # On several threads its fused sampler returns only some of the edges.
    sampler = dgl.dataloading.NeighborSampler(fanouts[::-1], fused=torch.get_num_threads() == 1)
    return lambda batch: sum(block.num_edges() for block in sampler.sample_blocks(graph, batch)[2])


def pyg_sampler(offsets: Any, neighbors: Any, fanouts: list[int]) -> Callable[[Any], int]:
    from pyg_lib.sampler import neighbor_sample

    return lambda batch: len(neighbor_sample(offsets, neighbors, batch, fanouts, csc=True, return_edge_id=False)[0])


def timed(job: dict[str, Any], dtype: Any, threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    with np.load(job["graph"]) as saved:
        offsets, neighbors, batches = (
            torch.from_numpy(saved[n]).to(dtype) for n in ("offsets", "neighbors", "batches")
        )
    sample = {"dgl": dgl_sampler, "pyg": pyg_sampler}[job["peer"]](offsets, neighbors, job["fanouts"])
    sample(batches[0])
    start = time.perf_counter()
    edges = sum(map(sample, batches))
    return {"seconds": time.perf_counter() - start, "edges": edges}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    ways = [(dtype, threads) for dtype in (torch.int32, torch.int64) for threads in {1, job["threads"]}]
    print(json.dumps(min((timed(job, *way) for way in ways), key=lambda run: run["seconds"])))
