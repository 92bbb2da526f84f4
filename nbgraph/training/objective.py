"""The interfaces that a method implements in order to be trained. The package's docstring defines the terms.

An `Objective` describes the parameters. It makes a `Workload`, which indexes the graph on the host. That makes a
`Learner` for each device, which makes a `Worker` function for each thread.
"""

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

SAMPLES_SHARE = 1 / 8  # of the memory budget, for an epoch's edges or pairs; if larger, they are kept on the disk
ADJACENCY = "the adjacency"  # its key in `CostEstimate.resident`; a GPU run may need a second, pinned copy on the host


class CostEstimate(NamedTuple):
    """The memory and time that training will take, estimated before anything large is allocated."""

    shared_parameters: int  # their count, for the log
    resident: dict[str, int]  # bytes that stay in memory besides the tables, keyed by a label for messages
    sample_bytes: int  # of the edges or pairs that an epoch goes through
    seconds: float  # of one core for an epoch, by a rough count of its arithmetic
    thread_bytes: int = 0  # of scratch memory for each CPU thread


@dataclass(frozen=True)
class LossSums:
    """Sums of the loss and other statistics over some work items."""

    samples: int = 0  # walk steps or edges
    loss: float = 0.0
    weight: float = 0.0  # of the terms in the loss
    regularizer: float = 0.0
    violators: float = 0.0  # negatives that outscored their positive

    def __add__(self, other: "LossSums") -> "LossSums":
        return LossSums(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def mean_loss(self) -> float:
        return self.loss / self.weight if self.weight else 0.0


Worker = Callable[[range, float], LossSums]  # trains these work items of the current stage, at this multiple of --lr


class Stepper(Protocol):
    """Applies one worker's gradients to the shared parameters. Every mapping is keyed by the parameter's name."""

    sums: Mapping[str, Any]  # the accumulators to which the worker's kernels add gradients

    def step(self, rates: Mapping[str, float], batches: int) -> None:
        """Note that the gradients of `batches` more batches are in `sums`. They are applied now or at a later call."""

    def decay(self, weight: float, rates: Mapping[str, float]) -> float:
        """Apply weight decay, and return the penalty."""


class Shared(Protocol):
    """The shared parameters, as one device sees them.

    `rows` also has each table's resident rows if several trainers run, and otherwise an empty entry for it. Kernels
    must send the gradients of those rows to a `Stepper`, and not update them in place.
    """

    rows: Mapping[str, Rows]

    def stepper(self, most_rows: int) -> Stepper:
        """Make a worker's stepper. The worker may update at most `most_rows` rows of each parameter between steps."""


class Learner(Protocol):
    """Trains a workload's items on one device."""

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        """Get ready for a stage. `first_rows` gives the row of the tables at which each loaded part starts."""

    def new_worker(self) -> Worker:
        """Make the function that one thread calls to train work items."""


class Workload(ABC):
    """A graph indexed for training, and cut into work items. It lives on the host, and suits any device."""

    items_in_turn = False  # if True, items run one after another, and each spreads its work over the threads

    @abstractmethod
    def count_items(self, epoch: int, stage: Stage) -> int:
        """Return a stage's number of work items. Each must be short enough for Ctrl-C and a progress bar."""

    def nonempty_buckets(self, epoch: int, sweep: int) -> Container[Bucket] | None:
        """Return a prepared sweep's buckets that have samples, so that others are skipped; None means all."""
        return None

    @abstractmethod
    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> Learner:
        """Make the learner for a device, on which the `tables` hold the loaded parts."""

    def assignment_of(self, epoch: int, sweep: int) -> int:
        """Return the sweep's `Layout.deal`: the seed of the assignment of nodes to partitions."""
        return 0

    def hide(self, is_hidden: Callable[[slice], np.ndarray], until: int) -> None:
        """Leave out some edges before the last sweep of the epoch `until`. Needed if `Objective.fits_ranker`."""
        raise NotImplementedError

    def index_of(self, epoch: int) -> Arrays:
        """Build any index that an epoch needs, and return its arrays: the same object until they change."""
        return {}

    def adopt_index(self, epoch: int, arrays: Arrays) -> None:
        """On a cluster's worker, use the arrays that `index_of` returned on the driver."""
        raise NotImplementedError

    def prepared(self, items: range) -> Arrays:
        """Return the arrays that `items` of a sweep's preparation stage computed, to send to other processes."""
        raise NotImplementedError

    def adopt(self, items: range, arrays: Arrays) -> None:
        """Use the arrays that `prepared` returned in another process, as if these items had run here."""
        raise NotImplementedError


class Objective(ABC):
    """A method's parameters for one graph: their shapes, initial values and costs. It holds no large array."""

    graph: Graph
    unit: str = "samples"  # what progress counts
    marks: int = 1  # points on the loss curve in an epoch
    max_norm: float = 0.0  # the longest that a table's row may grow, or 0 for no limit
    widths: Mapping[str, int] = {}  # the floats in a row of each table
    shared_shapes: Mapping[str, tuple[int, int]] = {}  # the rows and floats of the parameters that belong to no node
    partitions_tables = True  # if False, the method never swaps partitions, and reads its tables in blocks
    tables_in_memory = True  # if False, the tables are mapped from a scratch file
    work_bytes = 0  # that a GPU must hold besides the parameters
    fits_ranker = False  # True if the run is to fit a ranker, as ranker_fit.py does
    damps_weights = False  # True if it compresses edge weights, so that a few heavy edges need no warning
    untrained_loss = math.inf  # the mean loss of a model that scores all edges alike

    @abstractmethod
    def needs(self, partitions: int) -> CostEstimate:
        """Estimate the memory and time of training with so many partitions."""

    @abstractmethod
    def workload(self, layout: Layout, sweeps: int) -> Workload:
        """Index the graph for training with this layout and number of sweeps an epoch."""

    def layout(self, partitions: int) -> Layout:
        """Return the assignment of the nodes' rows to so many partitions."""
        return Layout(partitions, [self.graph.node_count], [partitions == 1])

    def table_optimizer(self, optimizer: str) -> str:
        """Return the optimiser for the tables' rows, given the one that was asked for."""
        return optimizer

    def table_dtype(self, precision: str) -> Any:
        """Return the tables' dtype, given the precision that was asked for."""
        return DTYPES[precision] if self.partitions_tables else np.float32

    def sweeps(self, partitions: int, affordable: float, stage_share: float) -> int:
        """Choose the number of sweeps in an epoch.

        `affordable` is the number at which swapping would take as long as training. `stage_share` is the fraction of a
        sweep's buckets that are in its largest stage.
        """
        return 1

    def initialize(self, tables: Mapping[str, Rows], part: int) -> None:
        """Give a part's rows their first values, if those are not zeros."""

    def initialize_shared(self, shared: Mapping[str, Rows]) -> None:
        """Give the shared parameters their first values, if those are not zeros."""

    def describe(self, epoch: LossSums) -> dict[str, float]:
        """Return the figures to report for an epoch."""
        return {"loss": epoch.mean_loss, "count": epoch.samples}


class Start:
    """Initial values that override the objective's own, as for a warm start from another model."""

    anchors: Arrays = {}  # arrays kept unchanged in checkpoints for `finish` to use; their names begin with ANCHOR
    ranker: Arrays | None = None  # the fitted arrays of the old model's ranker, if the run starts from a model

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        """Overwrite some of a part's rows."""

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        """Overwrite some of the shared parameters."""

    def close(self) -> None:
        """Drop all attributes once the values are copied, since they may keep a whole model in memory."""
        vars(self).clear()


class Method(Protocol):
    """The members of a family that training uses. methods/family.py describes them."""

    @property
    def outputs(self) -> tuple[str, ...]: ...
    def objective(self, graph: Graph, options: Any) -> Objective: ...
    def finish(self, trained: Trained[Any], memory: float, device: Device | None) -> dict[str, np.ndarray]: ...
    def scorer(self, model: Embedding) -> Scorer: ...
    def gpu_check_options(self, options: Any) -> dict[str, Any]: ...
    def check_finishing(self, graph: Graph, device: Device) -> Arrays: ...
