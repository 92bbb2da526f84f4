"""The PyTorch peers of bench/gpu.py, each at the best of a few batch sizes, with nothing left on the host."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[int], int]  # trains a batch of this size, and returns its pairs or edges
CHUNK = 160  # edges that share their negatives, as in nbgraph


def node2vec(job: dict[str, Any]) -> Step:
    """PyG's sampling and loss. Its walks come from a compiled extension on the CPU; these, on the GPU, are faster."""
    from torch_geometric.nn import Node2Vec

    nodes, degree, device = job["nodes"], 2 * job["degree"], job["device"]
    neighbors = torch.randint(nodes, (nodes, degree), device=device)

    def walk(rowptr: Any, col: Any, starts: torch.Tensor, steps: int, p: float, q: float) -> torch.Tensor:
        path, choices = [starts], torch.randint(degree, (steps, len(starts)), device=device)
        for choice in choices:
            path.append(neighbors[path[-1], choice])
        return torch.stack(path, dim=1)

    model = Node2Vec.__new__(Node2Vec)  # its constructor insists on the extension
    torch.nn.Module.__init__(model)
    model.embedding = torch.nn.Embedding(nodes, job["dim"], sparse=True, device=device)
    shape = {"embedding_dim": job["dim"], "walk_length": job["length"] - 1, "context_size": 6, "walks_per_node": 1}
    vars(model).update(shape, num_nodes=nodes, num_negative_samples=5, EPS=1e-15, random_walk_fn=walk)
    vars(model).update(rowptr=None, col=None, p=1, q=1)
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.01)

    def step(walks: int) -> int:
        positives, negatives = model.sample(torch.randint(nodes, (walks,), device=device))
        optimizer.zero_grad()
        model.loss(positives, negatives).backward()
        optimizer.step()
        return positives[:, 1:].numel()

    return step


def complex_model(job: dict[str, Any]) -> Step:
    """Reciprocal relations, a softmax over shared negatives for each end, and Adagrad on sparse gradients."""
    nodes, dim, device = job["nodes"], job["dim"], job["device"]
    entities = torch.nn.Embedding(nodes, dim, sparse=True, device=device)
    relations = torch.nn.Embedding(20, dim, device=device)
    optimizer = torch.optim.Adagrad([entities.weight, relations.weight], lr=0.1)

    def step(chunks: int) -> int:
        ends = entities(torch.randint(nodes, (2, chunks, CHUNK), device=device))
        negatives = entities(torch.randint(nodes, (2, chunks, job["negatives"]), device=device))
        (a, b), (c, d) = ends.chunk(2, -1), relations(torch.randint(20, ends.shape[:-1], device=device)).chunk(2, -1)
        queries = torch.cat([a * c - b * d, a * d + b * c], -1)
        scores = torch.cat([(queries * ends.flip(0)).sum(-1, keepdim=True), queries @ negatives.mT], -1)
        optimizer.zero_grad()
        (-scores.log_softmax(-1)[..., 0]).sum().backward()
        optimizer.step()
        return chunks * CHUNK

    return step


def rate(step: Step, size: int, seconds: float) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    step(size)
    wait()
    start, done = time.perf_counter(), 0
    while not done or time.perf_counter() < start + seconds:
        done += step(size)
    wait()
    return done / (time.perf_counter() - start)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    torch.backends.cuda.matmul.allow_tf32 = True
    step, sizes = (
        (node2vec(job), [128, 512, 1024]) if job["kind"] == "node2vec" else (complex_model(job), [16, 64, 256])
    )
    print(json.dumps({"rate": max(rate(step, size, job["seconds"] / len(sizes)) for size in sizes)}))
