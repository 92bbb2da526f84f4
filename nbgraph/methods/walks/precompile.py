"""Speeds up the first run: a second process compiles the walk and refinement kernels while this one does the rest.

The processes share only the kernel cache. If the second is late or fails, the run compiles those kernels itself.
"""

import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency
from nbgraph.backends.cpu.jit import awaits_compiling
from nbgraph.backends.cpu.memory import LINE
from nbgraph.methods.walks.cpu import refinement
from nbgraph.methods.walks.cpu.walks import Walker, index_walks
from nbgraph.system.machine import usable_cores


@cache
def start_compiling() -> None:
    """Start the second process, if there is a core for it and the kernels are not yet cached."""
    if usable_cores() > 1 and not getattr(sys, "frozen", False) and awaits_compiling(Path(refinement.__file__)):
        with suppress(OSError):
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            child = subprocess.Popen([sys.executable, "-P", "-m", __name__], **quiet)  # type: ignore[call-overload]
            threading.Thread(target=child.wait, daemon=True).start()


def _run_kernels() -> None:
    """Call the kernels on a graph of one edge, in the order in which a run needs them."""
    graph = Adjacency(np.arange(3), np.array([1, 0], np.int32), np.empty(0, np.float32), np.ones(2), np.ones(2))
    Walker(index_walks(graph, False)).fill(np.empty((1, 2), np.int32), 0, 0)
    refiner = refinement.Refiner(np.eye(2, LINE, dtype=np.float32), LINE, graph, 1.0, None, 1)
    refiner.begin()
    refiner.mix(None)


if __name__ == "__main__":
    _run_kernels()
