"""Choosing the devices that train. `--device auto` uses a GPU only after checking its kernels against the CPU's."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nbgraph.backends import gpus
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, SGD, Rows, new_rows
from nbgraph.backends.device import Device
from nbgraph.errors import DeviceError
from nbgraph.features import Features
from nbgraph.graph import Graph
from nbgraph.options.training import Options, gpu_numbers, with_defaults
from nbgraph.system.console import log
from nbgraph.tables import DTYPES, RESIDENT, converted, widened
from nbgraph.training.checkpoints import RunState
from nbgraph.training.loop import run_epochs
from nbgraph.training.objective import Method, Start
from nbgraph.training.plan import Plan

_DIM = 20
_RATE = 2.0**-12  # so small that the order of the steps does not matter
_DAMPING = 2.0**10  # its square is Adagrad's initial state, so large that one epoch's gradients do not change it
_NODES, _EDGES = 40, 120
_TOLERANCE = 0.05  # of the largest change; tensor cores round, and that may tip a few hinge losses over their margin


def choose_devices(family: Method, options: Options) -> list[Device]:
    """Open a device for each trainer. A GPU that was asked for must work; `auto` falls back to the CPU."""
    if numbers := gpu_numbers(options.device):
        return [gpus.open_gpu(number, options.device_memory) for number in numbers]
    if options.device == "auto" and (gpus.has_driver() or options.device_memory):
        try:
            if options.trainers > 1:
                raise DeviceError("Several trainers need their GPUs named, as in --device cuda:0,1.")
            gpu = gpus.open_gpu(0, options.device_memory)
            check_against_cpu(gpus.open_gpu(0), family, options)
            return [gpu]
        except DeviceError as error:
            fall_back(options, error)
    return [Cpu() for _ in range(options.trainers)]


def fall_back(options: Options, error: DeviceError) -> None:
    """Log why the CPU trains in place of the GPU, or raise the error if a GPU was asked for."""
    if options.device != "auto" or options.device_memory:
        raise error
    log.warning("Using the CPU, not the GPU. %s", error)


def check_against_cpu(gpu: Device, family: Method, options: Options) -> None:
    """Raise DeviceError unless the GPU and the CPU agree on one epoch of this method on a tiny graph.

    Both start from the same parameters and draw the same random numbers. Adaptive optimisers sum gradients before a
    step, and devices group those sums differently. So the epoch uses SGD, or Adagrad damped until it is linear, and the
    run's real optimiser is compared separately.
    """
    optimizer, precision = OPTIMIZERS[options.optimizer], options.precision
    is_summed = optimizer != SGD
    small = {"method": options.method, "dim": _DIM, "epochs": 1, "seed": 0, "threads": 1, "negatives": 4}
    small |= {"optimizer": "adagrad", "lr": _RATE * _DAMPING} if is_summed else {"optimizer": "sgd", "lr": _RATE}
    small |= {"lr_floor": 1.0, **family.gpu_check_options(options)}
    options = with_defaults(type(options), small, _NODES, _EDGES)
    sources, targets, relations = np.random.default_rng(0).integers([[_NODES], [_NODES], [3]], size=(3, _EDGES))
    types = tuple(np.array(["even", "odd"])[end % 2] for end in (sources, targets))
    graph = Graph.from_edges(sources, targets, 1 + relations, relations, types=types if "metapath" in small else None)
    features = np.random.default_rng(0).random((graph.node_count, _DIM), np.float32)
    graph = replace(graph, features=Features(features, _DIM, np.ones(len(features), bool)))

    def results(device: Device) -> dict[str, np.ndarray]:
        plan = Plan.in_memory(family, graph, options, device)
        return _epoch_changes(plan) | _optimizer_changes(device, optimizer, precision)

    expected = results(Cpu())
    try:
        found = results(gpu)
    except Exception as error:  # CuPy raises many kinds, with no common base
        raise DeviceError(f"Its kernels failed a check: {error}") from error
    for name, values in expected.items():
        if not np.all(np.abs(found[name] - values) <= _TOLERANCE * np.abs(values).max(initial=0)):
            raise DeviceError(f"Its kernels failed a check: they disagree with the CPU's on {name}.")


def _epoch_changes(plan: Plan) -> dict[str, np.ndarray]:
    state, before = RunState(), dict[str, np.ndarray]()
    tables, shared, _ = run_epochs(plan, state, _RandomStart(before, plan.options.dim))
    after = {**shared, **tables.parts[RESIDENT]}
    changes = {name: after[name] - values for name, values in before.items()}
    finishing = plan.family.check_finishing(plan.graph, plan.device)
    return {"the loss": np.array(state.by_epoch[0]["loss"]), **changes, **finishing}


def _optimizer_changes(device: Device, optimizer: int, precision: str) -> dict[str, np.ndarray]:
    rows, steps = new_rows(_NODES, _DIM, optimizer, device.zeros, DTYPES[precision]), device.Steps()
    first = np.zeros(rows.values.shape, np.float32)
    first[:, :_DIM] = np.random.default_rng(2).normal(size=(_NODES, _DIM))
    device.copy(rows.values, converted(first, DTYPES[precision]))
    for weight in 0.5, -1.0, 0.1, 0.1:  # they differ, so that the optimiser's state affects the result
        steps.decay(rows, weight, 0.5)
    return {"the optimiser's steps": widened(device.get(rows.values)) - first}


class _RandomStart(Start):
    """Random initial values, large enough that every parameter gets a gradient. Copies go into `before`."""

    def __init__(self, before: dict[str, np.ndarray], dim: int) -> None:
        self._before, self._dim, self._random = before, dim, np.random.default_rng(1)

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        self.fill_shared(tables)

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        for name, rows in shared.items():
            values = rows.values.reshape(-1, padded(min(rows.floats, self._dim)))[:, : min(rows.floats, self._dim)]
            values[:] = self._random.normal(scale=0.4 * (_DIM / self._dim) ** 0.5, size=values.shape)
            rows.state[:] = _DAMPING**2
            self._before[name] = rows.values[:, : rows.floats].copy()
