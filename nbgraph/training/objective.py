"""What the training loop asks of an objective."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nbgraph.cpu.optimizers import Rows
from nbgraph.devices.gpus import Device
from nbgraph.graph import Graph
from nbgraph.tables import Arrays, Layout
from nbgraph.training.schedule import Stage

__all__ = ["Device", "Learner", "Needs", "Objective", "Shared", "Stepper", "Tally", "Worker"]

STAGED_SHARE = 1 / 8  # of the memory budget, for an epoch's edges or pairs; more than that wait on the disk


class Needs(NamedTuple):
    """Known before anything large is allocated."""

    shared_parameters: int
    resident: dict[str, int]  # bytes besides the tables, by what they hold
    staged: int  # bytes of edges or pairs that an epoch goes through
    seconds: float  # of one core for an epoch, by a rough count of its arithmetic


@dataclass(frozen=True)
class Tally:
    """What some work items add up to."""

    samples: int = 0  # walk steps or edges
    loss: float = 0.0
    weight: float = 0.0  # of the terms in the loss
    regularizer: float = 0.0
    violators: float = 0.0  # negatives that outscored their positive

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def mean_loss(self) -> float:
        return self.loss / self.weight if self.weight else 0.0


Worker = Callable[[range, float], Tally]  # trains some items of the current stage at a share of the learning rate


class Stepper(Protocol):
    """One worker's way to change the shared parameters. Everything is by their names."""

    sums: Mapping[str, Any]  # where its kernels add their pushes

    def step(self, rates: Mapping[str, float], batches: int) -> None:
        """So many more batches have been summed. They are applied now, or after some more."""

    def decay(self, weight: float, rates: Mapping[str, float]) -> float:
        """Weight decay. Returns the penalty."""


class Shared(Protocol):
    """The parameters that every bucket touches, as one device reads them.

    Under a table's name are those of its first rows that other trainers use too, and that kernels must not step.
    """

    rows: Mapping[str, Rows]

    def stepper(self, most_rows: int) -> Stepper:
        """For a worker that pushes no more than so many rows of each, tables aside, between two steps."""


class Learner(Protocol):
    """An objective at work on one device."""

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None: ...

    def new_worker(self) -> Worker:
        """One for each thread."""


class Start(Protocol):
    """First values for the parameters, which go over those that the objective has given them."""

    def prepare(self, graph: Graph, layout: Layout, widths: Mapping[str, int]) -> Arrays:
        """Returns the anchors that the run must keep among its shared arrays."""

    def fill(self, tables: Mapping[str, Rows], part: int) -> None: ...

    def fill_shared(self, shared: Mapping[str, Rows]) -> None: ...


class Objective(Protocol):
    """What is the same for every trainer. It lives on the host, and its work items do not depend on the device."""

    unit: str  # what a sample is called
    marks: int  # points on the loss curve in an epoch
    widths: dict[str, int]  # the floats in a row of each table
    shared_shapes: dict[str, tuple[int, int]]  # the rows and floats of the parameters that belong to no node

    def layout(self, partitions: int) -> Layout: ...

    def needs(self, partitions: int) -> Needs: ...

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        """How many sweeps an epoch should have, if `affordable` of them would take as long to swap as to train,
        and the largest stage holds `stage_share` of a sweep.
        """

    def prepare(self, layout: Layout, sweeps: int) -> None:
        """Index the graph."""

    def initialize(self, rows: Mapping[str, Rows], part: int) -> None:
        """Give a part's rows their first values."""

    def initialize_shared(self, rows: Mapping[str, Rows]) -> None: ...

    def count_items(self, epoch: int, stage: Stage) -> int:
        """Each is short enough for Ctrl-C and a progress bar."""

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> Learner:
        """`tables` are the rows of the device's buffer."""

    def prepared(self, items: range) -> Arrays:
        """What some items of a sweep's opening made, for another process to `adopt`."""

    def adopt(self, items: range, arrays: Arrays) -> None: ...

    def describe(self, epoch: Tally) -> dict[str, float]:
        """The figures to report for an epoch."""
