"""Counts what the CUDA path asks of a GPU, by running it on the emulator. It needs Linux and g++, and no GPU.

A count is exact, and is not a speed. docs/gpus.md says what each one means.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "emulator"))

import cupy
from cupy import emulator
from gpu_jobs import JOBS, communities, described, warm_worker

import nbgraph
from nbgraph.backends.gpus import open_gpu

Counts = dict[str, float]


def counted(work: Callable[[], Any]) -> tuple[Counter[str], Any]:
    """Return the host's calls and the bytes that cross the bus or that kernels touch, and what the work returns."""
    emulator.finish()
    for record in (emulator.calls, emulator.touched_bytes, emulator.copies):
        record.clear()
    result = work()
    calls = emulator.calls.copy()
    emulator.finish()
    bus = sum(copy.bytes for copy in emulator.copies if copy.direction != "across")
    return calls + Counter(bus=bus, touched=emulator.touched_bytes.total()), result


def one_item(graph: nbgraph.Graph, **options: Any) -> tuple[Counter[str], int]:
    """Count a work item of a model that is warm, and return its samples too."""
    work, items = warm_worker(open_gpu(0), graph, **options)
    counts, loss_sums = counted(lambda: work(items[:1]))
    return counts, loss_sums.samples


def host_calls(name: str, calls: Counter[str]) -> Counts:
    return {
        f"{name}_launches": calls["launch"],
        f"{name}_waits": calls["wait"],
        f"{name}_allocations": calls["allocation"],
    }


def sage() -> Counts:
    """One batch of 512 pairs with fan-outs 10,10, in a call of its own, which ends by reading the loss."""
    return host_calls("sage", one_item(described(1500), **JOBS["sage"].options | {"dim": 16})[0])


def edges() -> Counts:
    """ComplEx at 100 floats and 500 negatives, among so many nodes that a launch seldom meets one twice."""
    emulator.reset(checked=True)
    ends = np.arange(200_000).reshape(2, -1)
    graph = nbgraph.Graph.from_edges(*ends, relations=ends[0] % 10)
    counts, samples = one_item(graph, **JOBS["complex, fused"].options, batch_size=160)
    return {"edge_bytes": round(counts["touched"] / samples)}


def pairs() -> Counts:
    """Bytes for each further step of longer walks, whose tables swap. All else that crosses the bus is the same."""
    graph, options = communities(400), {"dim": 8, "walks": 2, "partitions": 5, "device_slots": 3, "sweeps": 1}
    train = partial(nbgraph.train, graph, device="cuda", refine=0, seed=0, threads=1, **options)
    (short, first), (long, second) = (counted(partial(train, walk_length=length)) for length in (10, 30))
    return {
        "pair_bus_bytes": round((long["bus"] - short["bus"]) / (second.report["samples"] - first.report["samples"]))
    }


def swaps() -> Counts:
    """A partition goes down and another comes up, at sizes from 1 MB to 16 GB. The copies are queued and not made."""
    most = 0
    for rows in 2**11, 2**18, 2**25:
        emulator.reset(memory=64 << 30)
        gpu, shapes = open_gpu(0), {"values": (rows, 128), "state": (rows, 1)}
        with gpu.current():
            home, slot = ({name: cupy.empty(shape, np.float32) for name, shape in shapes.items()} for _ in range(2))
        mover = gpu.mover(lambda part, home=home: home)
        emulator.calls.clear()
        mover.write(1, slot)
        mover.await_before_use(mover.read(2, slot))
        most = max(most, emulator.calls["queued"])
    emulator.reset()
    return {"swap_calls_queued": most}


def lightgcn() -> Counts:
    """One step, with edge dropout. Its bytes are for each edge of the graph."""
    counts, samples = one_item(communities(600, 30), **JOBS["lightgcn"].options | {"dim": 16}, edge_dropout=0.3)
    return host_calls("lightgcn", counts) | {"lightgcn_bus_bytes": round(counts["bus"] / samples, 2)}


def serving() -> Counts:
    """The ten best of 3,000 nodes for 200 sources, once the model is on the GPU; and the ranks of 200 edges."""
    model = nbgraph.train(communities(3000), method="dot", dim=32, epochs=1, seed=0, device="cpu", paths=False)
    recommend = partial(model.recommend, model.names[:200], device="cuda", threads=1)
    recommend()
    counts, _ = counted(recommend)
    found = host_calls("recommend", counts) | {"recommend_bus_bytes": round(counts["bus"] / 200)}
    test = nbgraph.Graph.from_edges(range(200), range(1000, 1200))
    counts, _ = counted(partial(model.evaluate, edges=test, device="cuda"))
    return found | {
        "ranking_waits": counts["wait"],
        "ranking_bus_copies": round(counts["bus"] / model.vectors.nbytes, 1),
    }


def kernel_bytes(job: str, nodes: int, **changes: Any) -> Counts:
    """Return the bytes that each kernel touches for one sample of a job."""
    emulator.reset(checked=True)
    _, samples = one_item(JOBS[job].graph(nodes), **JOBS[job].options | changes)
    return {kernel: size / samples for kernel, size in emulator.touched_bytes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--kernels", metavar="JOB", help="print instead the bytes of each kernel, for bench/gpu.py")
    given, counts = parser.parse_args(), Counts()
    if given.kernels:
        counts = kernel_bytes(**json.loads(given.kernels))
    for count in () if given.kernels else (sage, edges, pairs, swaps, lightgcn, serving):
        emulator.reset()
        counts |= count()
    print(json.dumps(counts) if given.json else "\n".join(f"{name:24}{value:>10,}" for name, value in counts.items()))


if __name__ == "__main__":
    main()
