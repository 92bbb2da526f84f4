"""What training asks of a method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.backends.device import Device
from nbgraph.graph import Graph
from nbgraph.model import Embedding, Trained
from nbgraph.search.scorer import Scorer
from nbgraph.tables import DTYPES, Arrays, Layout
from nbgraph.training.schedule import Bucket, Stage

SAMPLES_SHARE = 1 / 8  # of the memory budget, for an epoch's edges or pairs; more than that wait on the disk
ADJACENCY = "the adjacency"  # among what an objective needs; a GPU may have to pin a second copy


class Needs(NamedTuple):
    """What an objective will take, known before anything large is allocated."""

    shared_parameters: int
    resident: dict[str, int]  # bytes besides the tables, by what they hold
    sample_bytes: int  # of the edges or pairs that an epoch goes through
    seconds: float  # of one core for an epoch, by a rough count of its arithmetic
    thread_bytes: int = 0  # that each CPU thread works in. A GPU works in its own memory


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
    """One worker's way to change the shared parameters, which it knows by name."""

    sums: Mapping[str, Any]  # where its kernels add their pushes

    def step(self, rates: Mapping[str, float], batches: int) -> None:
        """Note that so many more batches have been summed. They are applied now, or after some more."""

    def decay(self, weight: float, rates: Mapping[str, float]) -> float:
        """Apply weight decay, and return the penalty."""


class Shared(Protocol):
    """The parameters that every bucket touches, as one device reads them.

    Under a table's name are those of its first rows that other trainers use too, and that kernels must not step.
    """

    rows: Mapping[str, Rows]

    def stepper(self, most_rows: int) -> Stepper:
        """Make a stepper for a worker that pushes at most so many rows of each, tables aside, between two steps."""


class Learner(Protocol):
    """A workload on one device."""

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        """Get ready for a stage. `first_rows` says where each of its parts now lies in the tables."""

    def new_worker(self) -> Worker:
        """Make the function that one thread calls."""


class Workload(ABC):
    """A graph, indexed for training. It lives on the host, and its work items do not depend on the device."""

    items_in_turn = False  # each item needs the last one done, and shares its own work among the threads

    @abstractmethod
    def count_items(self, epoch: int, stage: Stage) -> int:
        """Cut a stage into work items, each short enough for Ctrl-C and a progress bar."""

    def filled_buckets(self, epoch: int, sweep: int) -> Container[Bucket] | None:
        """Return the buckets that have any work in a sweep whose opening is done, if some may have none."""
        return None

    @abstractmethod
    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> Learner:
        """Put the workload on a device, whose buffer holds the `tables`."""

    def deal_of(self, epoch: int, sweep: int) -> int:
        """Return which deal of the nodes into partitions a sweep has."""
        return 0

    def index_of(self, epoch: int) -> Arrays:
        """Make and return any index for an epoch that other processes can adopt; the same object while it holds."""
        return {}

    def adopt_index(self, epoch: int, arrays: Arrays) -> None:
        raise NotImplementedError

    def prepared(self, items: range) -> Arrays:
        """Return what some items of a sweep's opening made, for another process to `adopt`."""
        raise NotImplementedError

    def adopt(self, items: range, arrays: Arrays) -> None:
        raise NotImplementedError


class Objective(ABC):
    """What is learned: the parameters' shapes, their first values, and the cost. It holds nothing large."""

    graph: Graph
    unit: str = "samples"  # what progress counts
    marks: int = 1  # points on the loss curve in an epoch
    max_norm: float = 0.0  # the longest that a table's row may grow, or 0 for no limit
    widths: Mapping[str, int] = {}  # the floats in a row of each table
    shared_shapes: Mapping[str, tuple[int, int]] = {}  # the rows and floats of the parameters that belong to no node
    partitions_tables = True  # or else it goes through them a block at a time, and they may lie in a file
    tables_in_memory = True
    work_bytes = 0  # that a GPU must hold besides the parameters
    damps_weights = False  # so that a few heavy edges cannot drown the rest
    untrained_loss = math.inf  # the mean loss of a model that scores all edges alike

    @abstractmethod
    def needs(self, partitions: int) -> Needs: ...

    @abstractmethod
    def workload(self, layout: Layout, sweeps: int) -> Workload:
        """Index the graph."""

    def layout(self, partitions: int) -> Layout:
        return Layout(partitions, [self.graph.node_count], [partitions == 1])

    def table_optimizer(self, optimizer: str) -> str:
        """Return the optimiser for the tables' rows, given the one that was asked for."""
        return optimizer

    def table_dtype(self, precision: str) -> Any:
        """Return how the tables are kept, given the precision that was asked for."""
        return DTYPES[precision] if self.partitions_tables else np.float32

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        """Choose the sweeps of an epoch, given that `affordable` of them would take as long to swap as to train,
        and that the largest stage holds `stage_share` of a sweep.
        """
        return 1

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        """Give a part's rows their first values, if those are not zeros."""

    def initialize_shared(self, shared: Mapping[str, Rows]) -> None:
        """Give the shared parameters their first values, if those are not zeros."""

    def describe(self, epoch: Tally) -> dict[str, float]:
        """Return the figures to report for an epoch."""
        return {"loss": epoch.mean_loss, "count": epoch.samples}


class Start:
    """First values for the parameters, which replace those that the objective gives them."""

    anchors: Arrays = {}  # that the run must carry to its finish; their names begin with ANCHOR

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        """Overwrite some of a part's rows."""

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        """Overwrite some of the shared parameters."""

    def close(self) -> None:
        """Let go of what it holds, which may be a whole model."""
        vars(self).clear()


class Method(Protocol):
    """The members of a family that training uses. methods/family.py describes them."""

    @property
    def outputs(self) -> tuple[str, ...]: ...
    def objective(self, graph: Graph, options: Any) -> Objective: ...
    def finish(self, trained: Trained[Any], memory: float, device: Device | None) -> dict[str, np.ndarray]: ...
    def scorer(self, model: Embedding) -> Scorer: ...
    def check_options(self, options: Any) -> dict[str, Any]: ...
    def check_finishing(self, graph: Graph, device: Device) -> Arrays: ...
