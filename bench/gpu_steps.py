"""The steps of bench/gpu.py. Each runs in a process of its own, since a GPU's fault spoils all later calls, and prints
rows of the table as JSON.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gpu_jobs import COMMUNITIES, DEGREE, JOBS, communities, community_of, warm_worker
from peers import HERE, last_json

import nbgraph
from nbgraph.backends.gpus import open_gpu
from nbgraph.methods.registry import family_of, resolve
from nbgraph.metrics.classification import f1_scores
from nbgraph.training.devices import check_against_cpu

Rows = Iterator[list[str]]
_MOST_LOST = 0.03  # of the CPU's figure for quality


class Scale(NamedTuple):
    nodes: int  # for speed: so many that the L2 cache cannot flatter
    few_nodes: int  # for what the CPU does too
    counted_nodes: int  # for the emulator
    seconds: float  # of a timing that could go on for ever
    changes: dict[str, int]  # to every job's options
    peer_device: str


def agreement(scale: Scale, *methods: str) -> Rows:
    for method in methods:
        options = resolve({"method": method} | ({"metapath": "a,b"} if method == "metapath2vec" else {}))
        check_against_cpu(open_gpu(0), family_of(method), options)
        yield [f"{method}: an epoch's changes", "as the CPU's", "", ""]


def quality(scale: Scale, name: str) -> Rows:
    job, figures, rates = JOBS[name], [], []
    graph, by_labels = job.graph(scale.few_nodes), job.unit != "edges"
    for device in "cuda", "cpu":
        model = _trained(scale, name, graph, device=device, **{} if by_labels else {"holdout": 0.02})
        rates.append(_rate(model))
        if by_labels:
            truth = community_of(graph)[:10_000, None] == np.arange(COMMUNITIES)
        figures.append(
            f1_scores(model.vectors[:10_000], truth)["micro_f1"] if by_labels else model.report["holdout"]["mrr"]
        )
    (ours, theirs), title = figures, f"{name}, {scale.few_nodes:,} nodes"
    yield [
        f"{title}: {'micro-F1' if by_labels else 'MRR'}",
        f"{ours:.3f}",
        f"the CPU, {theirs:.3f}",
        f"{ours - theirs:+.3f}",
    ]
    yield _beside(f"{title}: {job.unit} a second", rates[0], "the CPU", rates[1])
    if ours < theirs - _MOST_LOST:
        sys.exit("It learned less than the CPU did.")


def speed(scale: Scale, name: str) -> Rows:
    job, title = JOBS[name], f"{name}, {scale.nodes:,} nodes"
    graph = job.graph(scale.nodes)
    model = _trained(scale, name, graph)
    yield [f"{title}: {job.unit} a second", f"{(resident := _rate(model)):,.0f}", "", ""]
    peer = {"nodes": scale.nodes, "degree": DEGREE, "device": scale.peer_device, "seconds": 3 * scale.seconds}
    peer |= {
        "dim": model.options["dim"],
        "negatives": model.options["negatives"],
        "length": model.options.get("walk_length"),
    }
    if name in ("deepwalk", "complex"):
        swapping = _rate(_trained(scale, name, graph, partitions=8, device_slots=4))
        yield _beside(f"{title}, swapping 8 partitions through 4 slots", swapping, "resident", resident)
    if name == "deepwalk":
        distances = np.arange(1, 6)
        pairs = 2 * np.sum((1 - (distances - 1) / 5) * (1 - distances / peer["length"]))  # a step draws its reach
        yield _beside(f"{title}: pairs a second", resident * pairs, "PyG's Node2Vec", _peer(kind="node2vec", **peer))
    if name == "complex":
        yield _beside(f"{title}: edges a second", resident, "plain PyTorch", _peer(kind="complex", **peer))


def kernels(scale: Scale, name: str) -> Rows:
    """Time each launch, and set the bytes that it must touch, as the emulator counts them, against a plain copy's."""
    job = {"job": name, "nodes": scale.counted_nodes, **scale.changes}
    gpu, events = open_gpu(0), list[tuple[str, Callable[[], float]]]()
    gpu.repeated = lambda step, count: step  # a replayed graph would hide its launches
    work, items = warm_worker(gpu, JOBS[name].graph(scale.nodes), **JOBS[name].options | scale.changes)
    submit, bandwidth = gpu.submit, _bandwidth(gpu, 256 * scale.nodes)

    def timed(call: Any, is_blas: bool = False) -> None:
        kernel = "gemm" if is_blas else getattr(call.func, "name", "memset")
        events.append((kernel, gpu.time(partial(submit, call, is_blas))))

    gpu.submit, samples, stop = timed, 0, time.perf_counter() + scale.seconds
    step = 1 if JOBS[name].options["method"] == "lightgcn" else max(1, min(gpu.most_items, len(items) // 20))
    while items and (not samples or time.perf_counter() < stop):
        samples, items = samples + work(items[:step]).samples, items[step:]
    seconds = Counter[str]()
    for kernel, taken in events:
        seconds[kernel] += taken()
    yield [f"{name}: a plain copy", f"{bandwidth / 1e9:,.0f} GB/s", "", ""]
    sizes = _or_none([sys.executable, HERE / "gpu_counts.py", "--json", "--kernels", json.dumps(job)]) or {}
    for kernel, own in seconds.most_common():
        if own > 0.01 * seconds.total():
            share = (
                f"{sizes[kernel] * samples / own / bandwidth:.0%} of the bandwidth"
                if kernel in sizes
                else "not counted"
            )
            yield [f"{name}: `{kernel}`", f"{own / seconds.total():.0%} of the kernels' time", share, ""]


def serving(scale: Scale) -> Rows:
    model = nbgraph.train(
        communities(scale.nodes, 2), method="dot", epochs=1, seed=0, paths=False, **{"dim": 64} | scale.changes
    )
    sources, rates, lists = model.names[:2000], [], []
    for device in "cuda", "cpu":
        model.recommend(sources[:2], device=device)
        start = time.perf_counter()
        lists.append(model.recommend(sources, device=device).names.tolist())
        rates.append(len(sources) / (time.perf_counter() - start))
    yield _beside(f"recommend, {scale.nodes:,} nodes: sources a second", rates[0], "the CPU", rates[1])
    if lists[0] != lists[1]:
        sys.exit("Its lists are not the CPU's.")


def _trained(scale: Scale, name: str, graph: nbgraph.Graph, **more: Any) -> nbgraph.Model:
    return nbgraph.train(graph, **{"device": "cuda", "seed": 0} | JOBS[name].options | scale.changes | more)


def _rate(model: nbgraph.Model) -> float:
    """Compiling is timed apart from training."""
    return model.report["samples"] / model.report["seconds"]["train"]


def _bandwidth(gpu: Any, size: int) -> float:
    """Return the bytes a second that a copy within the GPU reads and writes."""
    copy = partial(gpu.start_copy, gpu.zeros(size // 4), gpu.zeros(size // 4), gpu.stream)
    timings = [gpu.time(copy) for _ in range(5)]
    return 2 * size / min(seconds() for seconds in timings)


def _peer(**job: Any) -> float | None:
    found = _or_none([sys.executable, HERE / "run_torch.py", json.dumps(job)])
    return found["rate"] if found else None


def _or_none(command: list[Any]) -> dict[str, Any] | None:
    try:
        return last_json(command)
    except SystemExit as error:  # the other figures are still worth having
        print(error, file=sys.stderr)
        return None


def _beside(title: str, ours: float, name: str, theirs: float | None) -> list[str]:
    if theirs is None:
        return [title, f"{ours:,.0f}", f"{name} did not run", ""]
    return [title, f"{ours:,.0f}", f"{name}, {theirs:,.0f}", f"{ours / theirs:.2f}×"]


if __name__ == "__main__":
    step, scale, *arguments = json.loads(sys.argv[1])
    for row in globals()[step](Scale(**scale), *arguments):
        print(json.dumps(row), flush=True)
