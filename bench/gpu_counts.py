"""Counts what the CUDA path asks of a GPU, by running it on the emulator. It needs no GPU, but Linux, g++, and:

    pip install cupy-cuda13x nvidia-cuda-nvrtc nvidia-cuda-nvdisasm

A count is exact, and is not a speed; tests/cuda/test_cuda_counts.py holds each to a budget. A launch is of a kernel, a
matrix product or a replayed graph. A wait is a call at which the host may wait for the GPU, as it may to upload from
pageable memory. Bus bytes go between the host and the GPU. Without --json, each count is printed with its meaning.
"""

import argparse
import inspect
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
import real_cupy
from cupy import emulator
from gpu_jobs import JOBS, communities, described, first_stage, warm_worker

import nbgraph
from nbgraph.backends.cpu.optimizers import SGD, new_rows
from nbgraph.backends.cuda.source import MODULES, OPTIONS, kernels_of, text_of
from nbgraph.backends.gpus import open_gpu
from nbgraph.methods.registry import family_of, resolve

Counts = dict[str, float]
_H100 = 132  # multiprocessors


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
    emulator.emptied.clear()
    counts, loss_sums = counted(lambda: work(items[:1]))
    return counts, loss_sums.samples


def host_calls(name: str, calls: Counter[str]) -> Counts:
    return {
        f"{name}_launches": calls["launch"],
        f"{name}_waits": calls["wait"],
        f"{name}_allocations": calls["allocation"],
    }


def idle(**settings: Any) -> None:
    """Emulate a machine whose kernels do nothing, so that large runs are quick."""
    emulator.reset(**settings)
    emulator.emptied.update(["gemm"], *map(kernels_of, MODULES))


def atomics() -> Counts:
    """Float atomics on global memory, in all kernels for sm_75, that wait for an unused result: ATOM, not RED."""
    compiled = real_cupy.compiled([(text_of(module), "sm_75") for module in MODULES], OPTIONS)
    return {"waiting_atomics": sum(real_cupy.waiting_atomics(cubin) for cubin, _ in compiled)}


def edge_launches() -> Counts:
    """The smallest launch that scores edges in a run of `complex --preset fast`, at fb15k-237's size, on an H100."""
    idle(multiprocessors=_H100)
    sources, targets, relations = np.random.default_rng(0).integers([[14_541], [14_541], [237]], size=(3, 272_115))
    graph = nbgraph.Graph.from_edges(sources, targets, relations=relations)
    nbgraph.train(graph, method="complex", preset="fast", device="cuda", paths=False, seed=0)
    return {"edge_blocks": min(emulator.grids["train_tiles"] + emulator.grids["apply_loss"])}


def walk_launches() -> Counts:
    """DeepWalk's walks in flight on an H100, on a million nodes of which one has 5% of the edges' ends."""
    idle(multiprocessors=_H100)
    ring, spokes = np.arange(1_000_000), np.arange(9, 1_000_000, 9)
    graph = nbgraph.Graph.from_edges(np.r_[ring, spokes], np.r_[np.roll(ring, 1), 0 * spokes])
    objective, gpu = family_of("deepwalk").objective(graph, resolve({"method": "deepwalk", "seed": 0})), open_gpu(0)
    tables = {name: new_rows(graph.node_count, floats, SGD, gpu.empty) for name, floats in objective.widths.items()}
    learner = objective.workload(objective.layout(1), 1).learner(gpu, tables, None)
    learner.begin(0, first_stage(), {0: 0})
    learner.new_worker()(range(objective.items // 200), 1.0)  # what the loop gives at once
    return {"walk_warps": min(emulator.grids["train_walks"])}


def memory() -> Counts:
    """The GPU's memory that is still taken once a model has been trained, has recommended, and has been deleted."""
    graph = communities(200)
    model = nbgraph.train(graph, method="dot", dim=8, epochs=1, negatives=8, seed=0, device="cuda", paths=False)
    model.recommend(model.names[:2], device="cuda")
    del model
    free, total = cupy.cuda.runtime.memGetInfo()
    return {"bytes_kept": total - free}


def sage() -> Counts:
    """One batch of 512 pairs with fan-outs 10,10, in a call of its own, which ends by reading the loss."""
    return host_calls("sage", one_item(described(1500), **JOBS["sage"].options | {"dim": 16})[0])


def edges() -> Counts:
    """Bytes read and written for an edge by the fused kernel and the optimiser, in ComplEx at 100 floats and 500
    negatives, among so many nodes that a launch seldom meets one twice. A byte counts once for each launch that reads
    it, and once for each that writes it. The kernel reads a chunk's negatives ten times and adds to their sums five
    times, so this assumes that the L2 cache serves the repeats. The matrix products come to about four times as much.
    """
    idle(checked=True)  # only while the model warms up
    ends = np.arange(200_000).reshape(2, -1)
    graph = nbgraph.Graph.from_edges(*ends, relations=ends[0] % 10)
    counts, samples = one_item(graph, **JOBS["complex"].options, batch_size=160)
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
    """The ten best of 3,000 nodes for 200 sources, once the model is on the GPU; and the ranks of 200 edges.
    Bytes are for each source, and copies are the bytes sent as a multiple of the vectors'.
    """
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


COUNTS = atomics, edge_launches, walk_launches, memory, sage, edges, pairs, swaps, lightgcn, serving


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
    for count in () if given.kernels else COUNTS:
        emulator.reset()
        counts |= (found := count())
        if not given.json:
            print(inspect.getdoc(count), *(f"    {name:24}{value:>10,}" for name, value in found.items()), sep="\n")
    if given.json or given.kernels:
        print(json.dumps(counts))


if __name__ == "__main__":
    main()
