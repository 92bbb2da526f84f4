"""A step that is recorded once and then replayed, so that the host makes a few calls for its many launches."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nbgraph.cuda.context import Context, Recording

_MOST_AHEAD = 1024  # replays whose numbers may be waiting in pinned memory


class Replay:
    """Does `step(numbers)` at each call. The step sees each number as an array of one, which it can only give to a
    kernel that takes a `Varying`. It must not wait for the GPU, and so works on arrays of the largest possible size.

    The launches between two matrix products become one CUDA graph. CuPy does not let cuBLAS into one.
    """

    def __init__(self, context: Context, step: Callable[[Sequence[Any]], None], count: int) -> None:
        self._context, self._step, self._turn = context, step, 0  # the step holds the arrays that it uses
        self._numbers = context.zeros(count, dtype=np.int64)
        self._waiting = context.host_zeros(_MOST_AHEAD, count, dtype=np.int64)
        self._recording = context.recording = Recording([], [])
        try:
            step([self._numbers[at : at + 1] for at in range(count)])
        finally:
            context.recording = None
        gc.collect()  # or it might free pinned memory during a capture, which waits for the GPU and spoils the capture
        self._calls: list[Callable[[], None]] = []
        for is_blas, run in groupby(self._recording.calls, lambda each: each[1]):
            calls = [call for call, _ in run]
            self._calls += calls if is_blas else [self._captured(calls)]

    def __call__(self, numbers: Sequence[int]) -> None:
        context = self._context
        if self._turn == len(self._waiting):
            self._turn = 0
            context.wait_for(context.mark(context.stream))
        self._waiting[self._turn] = numbers
        context.start_copy(self._numbers, self._waiting[self._turn], context.stream)
        self._turn += 1
        with context.current():
            for call in self._calls:
                call()

    def _captured(self, calls: list[Callable[[], None]]) -> Callable[[], None]:
        stream = self._context.stream
        with self._context.current():
            stream.begin_capture()
            try:
                for call in calls:
                    call()
            finally:
                graph = stream.end_capture()
        return partial(graph.launch, stream)
