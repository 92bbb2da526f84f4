"""Launching the kernels that keep a window of rows on the chip (window.cuh)."""

from collections import namedtuple
from typing import Any

from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import SGD, Rows
from nbgraph.cpu.window import Settings
from nbgraph.cuda.launch import LANES, Kernel
from nbgraph.cuda.optimizers import Steps

_MOST_BLOCKS, _FEWEST_BLOCKS = 24, 4  # on a processor; with fewer, a workspace in memory is the faster
_RESERVED_BYTES = 1024  # of shared memory, by the system for each block

_Tables = namedtuple("_Tables", "vertex context vertex_sums context_sums")  # as the kernels declare it


class Windows:
    """At most `concurrency` warps are at work at once. `steps` are those of a warp's task, and those of a batch. If the
    optimiser sums pushes, they are applied after each `launch_steps`: as many whole batches as are in flight together.
    """

    def __init__(
        self, kernel: Kernel, table: Rows, settings: Settings, slots: int, concurrency: int, steps: tuple[int, int]
    ) -> None:
        context, (warp_steps, batch_steps) = kernel.context, steps
        self._kernel, self._settings, self._slots, self._steps = kernel, settings, slots, Steps(context)
        chip, width = context.properties, padded(table.floats)
        workspace = padded((1 + 2 * slots) * width + 5 * slots)
        blocks = min(_MOST_BLOCKS, chip["sharedMemPerMultiprocessor"] // (4 * workspace + _RESERVED_BYTES))
        self._shared_bytes = 4 * workspace if blocks >= _FEWEST_BLOCKS else 0
        self.summed = table.optimizer != SGD
        rows_a_warp = [self.summed * warp_steps * rows for rows in (1, 2 + settings.negatives)]
        warp_bytes = 4 * (workspace * (not self._shared_bytes) + 2 * width * sum(rows_a_warp))
        affordable = context.work_bytes / 4 / max(1, warp_bytes)
        resident = chip["multiProcessorCount"] * (blocks if self._shared_bytes else _MOST_BLOCKS)
        self._warps = max(1, int(min(concurrency, affordable, resident)))
        self._workspaces = context.zeros(0 if self._shared_bytes else self._warps, workspace)
        self.launch_steps = max(1, self._warps * warp_steps // batch_steps) * batch_steps
        self._sums = [self._steps.new_sums(table, -(-self.launch_steps // warp_steps) * rows) for rows in rows_a_warp]

    def train(self, vertex: Rows, context: Rows, job: Any, tasks: int) -> None:
        arguments = _Tables(vertex, context, *self._sums), self._settings, job, self._slots, self._workspaces
        self._kernel.by_block(min(tasks, self._warps), LANES, self._shared_bytes, *arguments)
        for sums, rows in zip(self._sums, (vertex, context), strict=True):
            self._steps.apply_sums(sums, rows, job.rate)
