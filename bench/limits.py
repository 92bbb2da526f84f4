"""Each kernel's share of what this machine can do, measured in turn with it, and what a second thread adds.

A kernel is bound either by arithmetic or by memory, and a plain loop shows each limit: sgemm, the float32 matrix
product of NumPy's BLAS; or reading and updating random rows. A share can pass 100% where a kernel finds its rows in the
cache. Skip-gram counts only the rows that are new to a step, and only the arithmetic that it needs. It computes two
fifths more than that, since it scores each row against four centres at once. Walks read two random numbers a step.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import numba
import numpy as np
from edges import sgemm_rate

import nbgraph
from nbgraph.api.examples import planted_edges
from nbgraph.backends.cpu.adjacency import build_adjacency
from nbgraph.backends.cpu.links import Choice, links_of
from nbgraph.backends.cpu.memory import zeros
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.vector_math import add_scaled, prefetch_row
from nbgraph.methods.lightgcn.cpu import Propagator
from nbgraph.methods.lightgcn.step import Chooser, batches
from nbgraph.methods.walks.cpu.refinement import Refiner
from nbgraph.methods.walks.cpu.walks import Walker, index_walks
from nbgraph.system.machine import cpu_name
from nbgraph.system.parallel import Parallel

DIM, LARGE, SMALL = 128, 1_000_000, 10_000
STEP_ROWS, NEW_ROWS = 5.8 + 5, 2 + 5 / 4  # that a step scores against its centre; and that it is the first to touch


@numba.njit(nogil=True)
def add_rows(table: np.ndarray, rows: np.ndarray, own: np.ndarray, writes: bool) -> None:
    """The least that can be done with a random row: add it to another, or another to it."""
    size = table.strides[0]
    for at in range(len(rows) - 8):
        prefetch_row(row_address(table, rows[at + 8]), size)
        row, other = row_address(table, rows[at]), row_address(own, 0)
        add_scaled(row if writes else other, other if writes else row, 1e-9, size)


def a_second(work: Callable[[int], float], threads: int) -> float:
    """`work` is given its thread's number, and returns how much it did."""
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads))) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, random = parser.parse_args().repeats, np.random.default_rng(0)
    small, large = (nbgraph.Graph.from_edges(*planted_edges(n, 5 * n, 20, 0.3, 0)) for n in (SMALL, LARGE))
    triples = nbgraph.Graph.from_edges(*planted_edges(SMALL, 200_000, 20, 0.3, 0), relations=np.arange(200_000) % 200)
    table, picks = zeros(2 * LARGE, DIM), random.integers(2 * LARGE, size=(2, 2_000_000))
    table[:] = 1
    adjacency = build_adjacency(large, False)
    walker, cells = Walker(index_walks(adjacency, False)), random.integers(len(adjacency.neighbors), size=(2, 10**7))

    def trained(graph: nbgraph.Graph, threads: int, **options: Any) -> float:
        report = nbgraph.train(graph, device="cpu", threads=threads, epochs=1, **options).report
        return report["samples"] / report["seconds"]["train"]

    def random_rows(threads: int, writes: bool) -> float:
        return a_second(lambda n: add_rows(table, picks[n], zeros(1, DIM), writes) or picks.shape[1], threads)

    def mixed(threads: int) -> float:
        refiner = Refiner(random.random((LARGE, DIM), np.float32), DIM, adjacency, 1.1, None, threads)
        refiner.begin()
        return a_second(lambda _: refiner.mix(None).size and len(adjacency.neighbors), 1)

    matrix, out = Chooser(links_of(large), Parallel(2), normalized=True).choose(Choice()), zeros(LARGE, DIM)

    def propagated(threads: int) -> float:
        kernels = Propagator(threads)
        return a_second(
            lambda _: kernels.propagate(matrix, table[:LARGE], table[:LARGE], out) or len(matrix.columns), 1
        )

    def softmax(threads: int) -> float:
        kernels, rows = Propagator(threads), range(10 * SMALL)
        some = list(batches(kernels, matrix, rows, rows, 512, DIM, random))
        kernels.push_denominators(table, some[0], 1e-3, out)  # which allocates
        start = time.perf_counter()
        for batch in some:
            kernels.push_denominators(table, batch, 1e-3, out)
        return 6 * DIM * 512 * len(rows) / (time.perf_counter() - start)

    def edges(dim: int, drawn: int) -> Callable[[int], float]:
        options = {"dim": dim, "negatives": drawn, "batch_negatives": 50 * (drawn == 50), "n3": 0}
        return lambda threads: trained(triples, threads, **options) * 12 * dim * (drawn + options["batch_negatives"])

    kernels: dict[str, tuple[Callable[[int], float], str, Callable[[int], float]]] = {
        "skip-gram, 10,000 nodes": (
            lambda threads: trained(small, threads, walks=5, refine=0, negatives=5) * 6 * DIM * STEP_ROWS,
            "sgemm",
            sgemm_rate,
        ),
        "skip-gram, a million nodes": (
            lambda threads: trained(large, threads, walks=1, walk_length=8, refine=0, negatives=5) * NEW_ROWS,
            "random rows updated",
            lambda threads: random_rows(threads, True),
        ),
        "walks, a million nodes": (
            lambda threads: 2 * a_second(lambda n: walker.fill(np.empty((10**5, 80), np.int32), n * 10**5, 0), threads),
            "random numbers read",
            lambda threads: a_second(lambda n: len(adjacency.neighbors.take(cells[n])), threads),
        ),
        "a round of refinement, a million nodes": (
            mixed,
            "random rows read",
            lambda threads: random_rows(threads, False),
        ),
        "ComplEx, 100 floats, 50 + 50 negatives": (edges(100, 50), "sgemm", sgemm_rate),
        "ComplEx, 256 floats, 500 negatives": (edges(256, 500), "sgemm", sgemm_rate),
        "lightgcn's SpMM, a million nodes": (
            propagated,
            "random rows read",
            lambda threads: random_rows(threads, False),
        ),
        "lightgcn's softmax, 512 negatives": (softmax, "sgemm", sgemm_rate),
    }
    print(f"{cpu_name()}; medians of {repeats}\n")
    print(
        "| kernel | limit | share on one thread | on two | two threads beside one | the same for the limit |\n"
        + "|---" * 6
        + "|"
    )
    random_rows(1, True), mixed(1), propagated(1), walker.fill(np.empty((1, 80), np.int32), 0, 0)  # these compile
    for name, (kernel, limit_name, limit) in kernels.items():
        runs = [[rate(threads) for threads in (1, 2) for rate in (kernel, limit)] for _ in range(repeats)]
        ratios = [median(run[a] / run[b] for run in runs) for a, b in [(0, 1), (2, 3), (2, 0), (3, 1)]]
        print(
            f"| {name} | {limit_name} | {ratios[0]:.0%} | {ratios[1]:.0%} | {ratios[2]:.2f} | {ratios[3]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
