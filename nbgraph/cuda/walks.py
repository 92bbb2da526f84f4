"""Random walks on a GPU."""

from typing import Any

import numpy as np

from nbgraph.cpu.random import subkey
from nbgraph.cpu.walks import Bias, WalkIndex
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel


class Walker:
    def __init__(self, context: Context, index: WalkIndex) -> None:
        self._index = index.graph, index.steps, index.starts
        self._bias = index.bias or Bias(1, 1, False), index.bias is not None
        self._context, self._kernel = context, Kernel(context, "walks", "make_walks")
        self._visited = context.zeros(1, dtype=np.float64)

    def fill(self, walks: Any, first: int, key: int) -> int:
        keys = subkey(key, 0), subkey(key, 1)
        self._kernel.by_thread(len(walks), *self._index, *self._bias, walks, first, *keys, self._visited)
        return int(self._context.take(self._visited)[0])
