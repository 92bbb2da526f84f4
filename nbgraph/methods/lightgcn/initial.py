"""The rows that training starts from: random ones, smoothed over the graph by a few rounds of power iteration."""

import numpy as np

from nbgraph.cpu.dense import matmul
from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.propagation import Propagator
from nbgraph.cpu.random import fill_uniform, subkey
from nbgraph.features import Sparse
from nbgraph.system.blocks import paced, runs
from nbgraph.system.parallel import Parallel, one_thread

_ROUNDS = 4
_SCALE = 0.1  # of a float, as a root mean square
_WEAKEST = 1e-6  # of the strongest direction; with few nodes some are empty, and must not be blown up
_BLOCK, _BLOCKS_AT_ONCE = 2048, 64


def smooth_rows(rows: Rows, matrix: Sparse, spare: np.ndarray, key: int, threads: int) -> None:
    """Multiply by I + M, and whiten. M alone would favour the directions in which the two ends of an edge differ."""
    kernels, parallel, values, floats = Propagator(threads), Parallel(threads), rows.values, rows.floats
    blocks = runs(len(values), _BLOCK)
    for part in paced(values):
        fill_uniform(values[part], floats, 1.0, subkey(key, part.start))

    def products(block: slice) -> np.ndarray:
        matmul(spare[block], spare[block], out := np.empty((spare.shape[1],) * 2, np.float32), "left")
        return out[:floats, :floats].astype(float)

    turn = np.zeros((spare.shape[1],) * 2, np.float32)
    with one_thread():
        for _ in range(_ROUNDS):
            kernels.propagate(matrix, values, values, spare)
            gram = sum(sum(parallel.map(products, blocks[some])) for some in runs(len(blocks), _BLOCKS_AT_ONCE))
            strengths, axes = np.linalg.eigh(gram / len(values))
            turn[:floats, :floats] = _SCALE * (axes / np.maximum(strengths, _WEAKEST * strengths[-1]) ** 0.5) @ axes.T
            parallel.map(lambda block: matmul(spare[block], turn, values[block]), blocks)
