"""Launching the kernels that keep a window of rows on the chip (window.cuh)."""

from collections import namedtuple
from typing import Any

from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import SGD, Rows
from nbgraph.cpu.window import Settings
from nbgraph.cuda.launch import LANES, Kernel
from nbgraph.cuda.optimizers import Steps

_ENOUGH_BLOCKS = 12  # on a processor, to hide the waits for rows

# The kernels declare these structs, and the types of their fields.
_Tables = namedtuple("_Tables", "vertex context vertex_sums context_sums")
_OffChip = namedtuple("_OffChip", "others windows")


class Windows:
    """At most `concurrency` warps are at work at once. `steps` are those of a warp's task, and those of a batch. If the
    optimiser sums pushes, they are applied after each `launch_steps`: as many whole batches as are in flight together.
    """

    def __init__(
        self, kernel: Kernel, table: Rows, settings: Settings, slots: int, concurrency: int, steps: tuple[int, int]
    ) -> None:
        context, (warp_steps, batch_steps) = kernel.context, steps
        self._kernel, self._settings, self._slots, self._steps = kernel, settings, slots, Steps(context)
        width, self.summed = padded(table.floats), table.optimizer != SGD
        on_chip, *off_chip = self._place(kernel, padded((1 + slots) * width + 5 * slots), slots * width)
        self._shared_bytes = 4 * on_chip
        rows_a_warp = [self.summed * warp_steps * rows for rows in (1, 2 + settings.negatives)]
        affordable = context.work_bytes / 4 / max(1, 4 * (sum(off_chip) + 2 * width * sum(rows_a_warp)))
        resident = context.properties["multiProcessorCount"] * kernel.resident_blocks(LANES, self._shared_bytes)
        self._warps = max(1, int(min(concurrency, affordable, resident)))
        self._off_chip = _OffChip(*(context.zeros(self._warps * bool(floats), floats) for floats in off_chip))
        self.launch_steps = max(1, self._warps * warp_steps // batch_steps) * batch_steps
        self._sums = [self._steps.new_sums(table, -(-self.launch_steps // warp_steps) * rows) for rows in rows_a_warp]

    def _place(self, kernel: Kernel, current: int, other: int) -> tuple[int, int, int]:
        """Share out the floats of a window's two halves: on the chip, in `OffChip.others`, and in `OffChip.windows`.

        Plain SGD reads the other half only when a row leaves, so that half makes way for more warps. Sums of pushes
        are written at every step, and stay if they can.
        """
        if kernel.resident_blocks(LANES, 4 * (current + other)) >= (1 if self.summed else _ENOUGH_BLOCKS):
            return current + other, 0, 0
        return (current, other, 0) if kernel.resident_blocks(LANES, 4 * current) else (0, 0, current + other)

    def train(self, vertex: Rows, context: Rows, job: Any, tasks: int) -> None:
        arguments = _Tables(vertex, context, *self._sums), self._settings, job, self._slots, self._off_chip
        self._kernel.by_block(min(tasks, self._warps), LANES, self._shared_bytes, *arguments)
        for sums, rows in zip(self._sums, (vertex, context), strict=True):
            self._steps.apply_sums(sums, rows, job.rate)
