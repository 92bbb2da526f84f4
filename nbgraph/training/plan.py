"""The decisions that are made once, before a training run starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.device import Device
from nbgraph.graph import Graph
from nbgraph.model import Trained
from nbgraph.options.training import Options
from nbgraph.tables import Arrays, Layout, Tables, averaged
from nbgraph.training.objective import Method, Objective
from nbgraph.training.placement import Placement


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
