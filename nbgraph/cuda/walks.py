"""Random walks on a GPU."""

from typing import Any

import numpy as np

from nbgraph.cpu.random import subkey
from nbgraph.cpu.walks import Bias, WalkIndex
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel


class Walker:
    def __init__(self, context: Context, index: WalkIndex) -> None:
        plain = index.starts, index.bias or Bias(1, 1, False), index.bias is not None
        self._index = index.graph, index.steps, *(plain if index.metapaths is None else (index.metapaths, index.lists))
        name = "make_walks" if index.metapaths is None else "make_walks_by_types"
        self._context, self._kernel = context, Kernel(context, "walks", name)
        self._visited = context.zeros(1, dtype=np.float64)

    def fill(self, walks: Any, first: int, key: int) -> int:
        keys = subkey(key, 0), subkey(key, 1)
        self._kernel.by_thread(len(walks), *self._index, walks, first, *keys, self._visited)
        return int(self._context.take(self._visited)[0])
