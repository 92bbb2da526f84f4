"""The stand-in's controls: the machine that it plays, faults to plant, and records of what it was asked to do."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class OrderingFault(AssertionError):
    """Something that would fail on hardware, or work there only by luck."""


@dataclass(frozen=True)
class Settings:
    devices: int = field(default_factory=lambda: int(os.environ.get("NBGRAPH_EMULATED_GPUS", "1")))
    memory: int = 16 << 30  # Of each device.
    multiprocessors: int = 4
    capability: tuple[int, int] = (9, 0)
    nvrtc: tuple[int, int] = (13, 0)  # The compiler's version.
    registers: int = 104  # Of a thread of any kernel, when the driver is asked how many blocks are resident.
    # Whether kernels run in the build that traces and checks every access. None: only beside unordered work.
    checked: bool | None = field(default_factory=lambda: bool(os.environ.get("NBGRAPH_EMULATOR_SANITIZE")) or None)
    find_races: bool = False  # Fill `races`. Implies `checked`.
    resident_warps: int = 256
    turn: int = 8  # The mean number of sync points that a warp passes before the next one runs.
    seed: int = 0  # Of the order of lanes and warps.
    stuck_seconds: int = 10  # Of processor time, after which a warp that reaches no sync point is a fault.


@dataclass
class Copy:
    device: int
    stream: int  # Its `ptr`.
    direction: str  # "up", "down" or "across".
    bytes: int
    pinned: bool
    overlapped: set[str] = field(default_factory=set)  # Its device's kernels that were free to run beside it.


class Race(NamedTuple):
    kernel: str
    memory: str  # "shared" or "global".
    scope: str  # The two threads share a "warp", a "block" or only the "grid".
    accesses: tuple[str, str]  # Each "read", "write" or "atomic".
    lines: tuple[str, str]


settings = Settings()

emptied: set[str] = set()  # Kernels whose launches do nothing.
dropped_waits: set[str] = set()  # Members of `waits` or `wait_lines` that do nothing.
failing: dict[str, int] = {}  # By kernel: the launch at which its device fails, and stays so.
durations: dict[str, float] = {}  # By kernel: the milliseconds that events time for a launch. Other work takes one.

launched: Counter[str] = Counter()
grids: defaultdict[str, list[int]] = defaultdict(list)  # By kernel: the blocks of each launch that the host asked for.
# The host's calls: "launch", of a kernel, a product or a graph; "wait", which an upload from pageable memory may be
# too; "allocation"; and "queued", for all else that goes on a stream.
calls: Counter[str] = Counter()
touched_bytes: Counter[str] = Counter()  # By kernel: the distinct bytes that each checked launch read, plus wrote.
contexts: set[int] = set()  # The devices on which one was opened.
waits: set[str] = set()  # "file.py:function"
wait_lines: set[str] = set()  # "file.py:function:line"
copies: list[Copy] = []
peak_bytes: Counter[int] = Counter()  # By device: the most that its pools have held, in use or not.
races: set[Race] = set()
faults: list[OrderingFault] = []  # Every one raised, in case the caller swallowed it.


def reset(**changes):
    """Start afresh on a machine with these `Settings`. Pending work is dropped; arrays and streams become invalid."""
    from cupy._engine import machine

    global settings
    with machine.lock:
        settings = Settings(**changes)
        machine.replace()
        planted, counts = (emptied, dropped_waits, failing, durations), (launched, grids, calls, touched_bytes)
        for record in (*planted, *counts, peak_bytes, contexts, waits, wait_lines, copies, races, faults):
            record.clear()


def pending():
    """The names of the copies and launches that nothing has waited for yet."""
    from cupy._engine import machine

    with machine.entered() as now:
        return [work.name for queue in now.timeline.busy for work in queue.pending]


def finish():
    """Run all pending work, so that its faults show."""
    from cupy._engine import machine

    with machine.entered() as now:
        now.timeline.finish()


def pinned_bytes():
    """How much pinned memory has been allocated and not freed. It outlives `reset`."""
    from cupy._engine import machine

    with machine.entered():
        return sum(buffer.size for buffer in machine.pinned)


def fault(message):
    """Record a fault, for the stand-in to raise."""
    faults.append(OrderingFault(message))
    return faults[-1]
