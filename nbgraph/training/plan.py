"""A run's plan: what is decided before it starts, such as the partitions that fit the host's and the GPUs' memory."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, state_width
from nbgraph.backends.device import Device
from nbgraph.errors import DeviceError, OptionError
from nbgraph.graph import Graph
from nbgraph.model import Trained
from nbgraph.options.declarations import declared, flag
from nbgraph.options.training import PARTITIONS_A_TRAINER, Options
from nbgraph.store.buffer import buffer_rows
from nbgraph.system.budget import MAPPED_BYTES, allowed, check_resident, in_memory
from nbgraph.system.console import log
from nbgraph.system.machine import size_text
from nbgraph.tables import Arrays, Layout, Tables, averaged
from nbgraph.training.objective import ADJACENCY, SAMPLES_SHARE, Method, Objective
from nbgraph.training.schedule import nested_order

# With c slots a sweep moves bytes in proportion to c / (c - 2): 4 slots move a third less than 3, and more save little.
_FEWEST_SLOTS, _GOOD_SLOTS = 3, 4
_MOST_PARTITIONS = int(declared(Options)["partitions"].at_most or 0)
# Speeds are assumed and not measured, so that the same options always give the same schedule.
_DISK_BYTES_A_SECOND, _BUS_BYTES_A_SECOND, _CORES_A_GPU = 1.5e9, 2e10, 200
_SECONDS_A_TASK = 0.05  # on Dask, besides moving its partitions
_WORTH_ADVISING = 0.02  # the share of the memory that a change of option must save, unless less makes the run fit
_SAMPLES_A_SPAN = 6  # samples of the parameters in each --average-span, if sweeps cost no swaps


class Placement(NamedTuple):
    """How a run uses the host's memory."""

    common_slots: int = 0  # of the host buffer that trainers share; with 0, each trainer has its own
    table_bytes: int = 0  # of all partitions, loaded or not
    buffer_bytes: int = 0
    other_bytes: int = 0

    @property
    def spare_bytes(self) -> float:
        return allowed() - self.buffer_bytes - self.other_bytes


def place(
    objective: Objective, options: Options, gpu_bytes: float | None, resumed: bool, fixed: Collection[str] = ()
) -> tuple[Options, Placement]:
    """Choose partitions, slots and sweeps to fit in memory. `gpu_bytes` is a GPU's room for parameters, or None.

    A refusal does not advise changing the options that are `fixed`.
    """
    sizes = _Sizes(objective, options, gpu_bytes)
    choices = list(_choices(options, has_tables=bool(objective.widths) and objective.partitions_tables))
    partitions, slots = next((choice for choice in choices if sizes.fit(*choice)), choices[-1])
    sizes.check(partitions, slots, resumed, fixed)
    on_gpu, on_host = options.device_slots or slots, options.slots or slots
    if sizes.trainers == 1 and not options.cluster and partitions > 1 and not resumed:
        on_gpu, on_host = sizes.most_slots(partitions, on_gpu, on_host)
    common = on_host
    if sizes.trainers > 1 or options.cluster:
        common = partitions * (partitions > 1 and not options.cluster and sizes.fit_host(partitions, on_host, True))

    groups = nested_order(options.bucket_order, partitions, on_host, on_gpu, np.random.default_rng(0))
    visits = [visit for group in groups for visit in group]
    widest = max(len({part for bucket in visit for part in bucket}) for visit in visits)
    if 1 < partitions < widest * options.trainers:
        warning = (
            "Only %d of the trainers can work at once, since a stage holds %d of the %d partitions. "
            "A run that starts with --slots 3 has room for %d."
        )
        log.warning(warning, partitions // widest, widest, partitions, partitions // 2)
    swap_bytes = 2 * len(visits) * sizes.tables / partitions
    seconds = objective.needs(partitions).seconds
    speed = _DISK_BYTES_A_SECOND if common < partitions or not gpu_bytes else _BUS_BYTES_A_SECOND
    affordable = math.inf  # the sweeps an epoch at which swapping would take as long as training
    if (min(on_gpu, on_host) < partitions or options.cluster) and swap_bytes:
        tasks = len(visits) * bool(options.cluster)
        affordable = seconds / (_CORES_A_GPU if gpu_bytes else 1) / (swap_bytes / speed + tasks * _SECONDS_A_TASK)
    sweeps = objective.sweeps(partitions, affordable, max(map(len, visits)) / partitions**2)
    if options.average_parameters:  # parameters are sampled once a sweep
        sweeps = max(sweeps, math.ceil((_SAMPLES_A_SPAN if partitions == 1 else 2) / options.average_span))
    counts = {"slots": on_host or None, "device_slots": on_gpu if on_gpu < on_host else options.device_slots}
    settled = replace(options, partitions=partitions, sweeps=options.sweeps or sweeps, **counts)  # type: ignore[arg-type]
    buffer, *others = sizes.on_host(partitions, on_host, sizes.trainers > 1 and common > 0).values()
    return settled, Placement(common, sizes.tables, buffer, sum(others))


def _choices(options: Options, has_tables: bool) -> Iterator[tuple[int, int]]:
    """Yield the pairs of partitions and slots that the options allow, in order of preference."""
    for name, slots in [("--slots", options.slots), ("--device-slots", options.device_slots)]:
        if slots and (options.partitions or 0) < slots:
            raise OptionError(f"{name} {slots} needs --partitions of at least as many.")
    if (options.device_slots or 0) > (options.slots or math.inf):
        raise OptionError("--device-slots cannot be more than --slots, through which they are filled.")
    many = has_tables and (options.trainers > 1 or options.cluster)
    most = _MOST_PARTITIONS
    if many and (options.partitions or most) < 2 * options.trainers:
        raise OptionError(
            f"Each trainer needs two partitions to itself, so {options.trainers} need {2 * options.trainers} or more, "
            f"and the run has {options.partitions}. Use fewer trainers, or start it with more --partitions."
        )
    if options.partitions:
        fewest = min(options.partitions, _FEWEST_SLOTS) * (options.partitions > 1)
        yield options.partitions, options.device_slots or options.slots or fewest
    elif many:
        fewest = min(most, PARTITIONS_A_TRAINER * options.trainers)
        yield from ((partitions, _FEWEST_SLOTS) for partitions in range(fewest, most + 1))
    else:
        yield 1, 0
        if has_tables:
            yield from ((partitions, _GOOD_SLOTS) for partitions in range(_GOOD_SLOTS + 1, most + 1))
            yield most, _FEWEST_SLOTS


@dataclass
class _Sizes:
    """Estimates a run's memory for any numbers of partitions and slots."""

    objective: Objective
    options: Options
    gpu_bytes: float | None

    def __post_init__(self) -> None:
        size = np.dtype(self.objective.table_dtype(self.options.precision)).itemsize
        self._row_bytes = sum(self._bytes_of(floats, size) for floats in self.objective.widths.values())
        self.tables = self.objective.graph.node_count * self._row_bytes
        self.trainers = 1 if self.options.cluster not in (None, "local") else self.options.trainers  # on this machine

    def _bytes_of(self, floats: int, size: int = 4) -> int:
        return size * padded(floats) + 4 * state_width(floats, OPTIMIZERS[self.options.optimizer])

    def _buffer(self, partitions: int, slots: int) -> int:
        return buffer_rows(self.objective.layout(partitions).part_rows, slots) * self._row_bytes

    def _shared(self, partitions: int) -> int:
        """Count the bytes of a trainer's shared parameters, plus its gradient sums if it is one of several."""
        copy = sum(rows * self._bytes_of(floats) for rows, floats in self.objective.shared_shapes.values())
        workers = self.options.threads if self.gpu_bytes is None else 1
        return copy + self._buffer(partitions, 0) * workers * (self.trainers > 1)

    def on_gpu(self, partitions: int, slots: int) -> int:
        return self._buffer(partitions, slots) + 2 * self._shared(partitions) + self.objective.work_bytes

    def on_host(self, partitions: int, slots: int, pooled: bool = False) -> dict[str, int]:
        """Count the host's bytes, by use. If `pooled`, the trainers share one buffer that holds all partitions."""
        graph, options = self.objective.graph, self.options
        needs, nodes = self.objective.needs(partitions), graph.nodes
        buffers = self.trainers * self._buffer(partitions, slots) * (not (pooled and self.gpu_bytes))
        buffers += self._buffer(partitions, partitions * pooled) * (self.trainers > 1)
        buffers *= self.objective.tables_in_memory
        graph_bytes = needs.resident.get(ADJACENCY, 0)
        features = graph.features if self.objective.widths else None  # a method with no tables counts its own
        is_pinned = not self.fit_gpu(partitions, min(slots, _GOOD_SLOTS), graph_bytes)
        # Each copy of the tables or the vectors is in memory only while it is small; see big_array.
        copies = 3 * options.average_parameters + 2 * bool(options.holdout or options.valid)
        return {
            f"{self.trainers * slots} of {partitions} partitions" if partitions > 1 else "the tables": buffers,
            "names": in_memory(nodes.names.data, nodes.names.offsets, nodes.type_ids),
            "edges": in_memory(graph.sources, graph.targets, graph.weights, graph.relations),
            "features": in_memory(*features.arrays().values()) if features else 0,
            "edges or pairs in training": int(min(needs.sample_bytes, SAMPLES_SHARE * allowed())),
            **needs.resident,
            "the threads' work": needs.thread_bytes * options.threads * options.trainers * (self.gpu_bytes is None),
            "the trainers' shared parameters": self.trainers * self._shared(partitions) * (self.trainers > 1),
            "the adjacency again, pinned": self.trainers * graph_bytes * is_pinned,
            "averages and validation": int(copies * min(self.tables, allowed() / 32)),
            "files' pages": int(min(MAPPED_BYTES, self.tables)),
        }

    def host_bytes(self, partitions: int, slots: int, pooled: bool = False) -> int:
        return sum(self.on_host(partitions, slots, pooled).values())

    def fit_host(self, partitions: int, slots: int, pooled: bool = False) -> bool:
        return self.host_bytes(partitions, slots, pooled) <= allowed()

    def fit_gpu(self, partitions: int, slots: int, besides: int = 0) -> bool:
        return self.gpu_bytes is None or self.on_gpu(partitions, slots) + besides <= self.gpu_bytes

    def fit(self, partitions: int, slots: int) -> bool:
        return self.fit_gpu(partitions, slots) and self.fit_host(partitions, self.options.slots or slots)

    def check(self, partitions: int, slots: int, resumed: bool, fixed: Collection[str]) -> None:
        """Raise an error that says what to change, unless this choice fits."""
        if self.gpu_bytes is not None and not self.fit_gpu(partitions, slots):
            cures = self._cures(_Sizes.on_gpu, self.gpu_bytes, partitions, slots, fixed)
            raise DeviceError(
                f"The parameters need {size_text(self.on_gpu(partitions, slots))} of the GPU's memory, and may use "
                f"{size_text(self.gpu_bytes)} of it. Free some, or raise --device-memory{cures}"
                f"{', or resume with --device cpu' * resumed}."
            )
        if not self.fit_host(partitions, slots := self.options.slots or slots):
            cures = self._cures(_Sizes.host_bytes, allowed(), partitions, slots, fixed)
            check_resident(self.on_host(partitions, slots), f"Raise --memory{cures}")

    def _cures(
        self,
        size: Callable[["_Sizes", int, int], int],
        room: float,
        partitions: int,
        slots: int,
        fixed: Collection[str],
    ) -> str:
        """Name the changes of option that would save much of `size`, by estimating it anew under each."""
        options, now = self.options, size(self, partitions, slots)
        goal = max(room, (1 - _WORTH_ADVISING) * now)
        can_cut = options.partitions and "partitions" not in fixed and self.objective.partitions_tables
        cut = size(self, _MOST_PARTITIONS, slots or _FEWEST_SLOTS) if can_cut else now
        build: Callable[..., Objective] = type(self.objective)
        lower = []
        for name, least in {"threads": 1, "trainers": 1, "dim": 2, "batch_size": 2, "negatives": 1}.items():
            if name not in fixed and (value := getattr(options, name)) and (value == "all" or value > least):
                other = replace(options, **{name: least})  # type: ignore[arg-type]
                sizes = _Sizes(build(self.objective.graph, other), other, self.gpu_bytes)
                lower += [flag(name)] * (size(sizes, partitions, slots) <= goal)
        if "slots" not in fixed and slots > _FEWEST_SLOTS and (options.slots or options.device_slots):
            lower += ["--slots" if slots == options.slots else "--device-slots"] * (size(self, partitions, 2) <= goal)
        return " or --partitions" * (cut <= goal) + f", or lower {' or '.join(lower)}" * bool(lower)

    def most_slots(self, partitions: int, on_gpu: int, on_host: int) -> tuple[int, int]:
        """Return the GPU's and the host's slots, increased to fill memory where the user's options leave them open."""
        options, has_gpu = self.options, self.gpu_bytes is not None
        if not options.slots and (has_gpu or options.memory):
            while on_host < partitions and self.fit_host(partitions, on_host + 1):
                on_host += 1
        if not has_gpu:
            return options.device_slots or on_host, on_host
        if not options.device_slots and (options.device_memory or not options.partitions):
            while on_gpu < on_host and self.fit_gpu(partitions, on_gpu + 1):
                on_gpu += 1
        return on_gpu, on_host


@dataclass(frozen=True, eq=False)
class Plan:
    """What a run trains, with which options, on which devices and in how much memory."""

    family: Method
    graph: Graph  # the edges to train on
    options: Options  # with partitions, slots and sweeps filled in
    objective: Objective
    devices: tuple[Device, ...]  # one for each trainer; a cluster's driver has none
    placement: Placement
    held_out: Graph | None = None  # the edges to validate on
    # Called after each validation with the share of the epochs done and the MRR. It may raise to end the run.
    watch: Callable[[float, float], None] | None = None

    @classmethod
    def in_memory(cls, family: Method, graph: Graph, options: Options, device: Device) -> "Plan":
        """Plan a run with no partitions, whose parameters the caller knows to fit on one device."""
        options = replace(options, partitions=1, sweeps=1)
        return cls(family, graph, options, family.objective(graph, options), (device,), Placement())

    @cached_property
    def layout(self) -> Layout:
        return self.objective.layout(self.options.partitions)

    @property
    def device(self) -> Device:
        """The device that validates, and that computes the final vectors."""
        return self.devices[0] if self.devices else Cpu()

    @property
    def device_name(self) -> str:
        gpus = [device.name.removeprefix("cuda:") for device in self.devices if not device.on_host]
        return f"cuda:{','.join(gpus)}" if gpus else "cpu"

    def finish(self, tables: Tables, shared: Arrays, memory: float) -> dict[str, np.ndarray]:
        """Compute the final vectors and other outputs from the parameters, or their averages, in `memory` bytes."""
        return self.family.finish(Trained(self.graph, self.options, *averaged(tables, shared)), memory, self.device)
