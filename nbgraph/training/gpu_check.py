"""A quick check that a GPU's kernels give what the CPU's do, before `--device auto` trusts them with a run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nbgraph.cpu.device import Cpu
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import Rows
from nbgraph.devices.protocol import Device
from nbgraph.errors import DeviceError
from nbgraph.features import Features
from nbgraph.graph import Graph
from nbgraph.options.resolve import with_defaults
from nbgraph.options.training import Options
from nbgraph.tables import RESIDENT, Arrays
from nbgraph.training.driver import run_epochs
from nbgraph.training.objective import Method, Start
from nbgraph.training.plan import Plan
from nbgraph.training.state import RunState

CHECK_DIM = 20
CHECK_RATE = 2.0**-12  # so small that the order of the steps does not matter
_NODES, _EDGES = 40, 120
_TOLERANCE = 0.05  # of the largest change; tensor cores round, and a few hinges may fall the other way


def check_against_cpu(gpu: Device, family: Method, options: Options) -> None:
    """Train an epoch of the same kind of model on a tiny graph, from the same rows and with the same draws, on both."""
    small = {"method": options.method, "dim": CHECK_DIM, "epochs": 1, "seed": 0, "threads": 1, "negatives": 4}
    small |= {"optimizer": "sgd", "lr": CHECK_RATE, "lr_floor": 1.0, **family.check_options(options)}
    options = with_defaults(type(options), small, _NODES, _EDGES)
    sources, targets, relations = np.random.default_rng(0).integers([[_NODES], [_NODES], [3]], size=(3, _EDGES))
    types = tuple(np.array(["even", "odd"])[end % 2] for end in (sources, targets))
    graph = Graph.from_edges(sources, targets, 1 + relations, relations, types=types if "metapath" in small else None)
    features = np.random.default_rng(0).random((graph.node_count, CHECK_DIM), np.float32)
    graph = replace(graph, features=Features(features, CHECK_DIM, np.ones(len(features), bool)))
    expected = _changes(Plan.in_memory(family, graph, options, Cpu()))
    try:
        found = _changes(Plan.in_memory(family, graph, options, gpu))
    except Exception as error:  # CuPy raises many kinds, with no common base
        raise DeviceError(f"Its kernels failed a check: {error}") from error
    for name, values in expected.items():
        if not np.all(np.abs(found[name] - values) <= _TOLERANCE * np.abs(values).max(initial=0)):
            raise DeviceError(f"Its kernels failed a check: they disagree with the CPU's on {name}.")


def _changes(plan: Plan) -> Arrays:
    state, before = RunState(), dict[str, np.ndarray]()
    tables, shared, _ = run_epochs(plan, state, _RandomStart(before))
    after = {**shared, **tables.parts[RESIDENT]}
    changes = {name: after[name] - values for name, values in before.items()}
    finishing = plan.family.check_finishing(plan.graph, plan.device)
    return {"the loss": np.array(state.by_epoch[0]["loss"]), **changes, **finishing}


class _RandomStart(Start):
    """Makes every parameter large enough to have a gradient, and notes its value in `before`."""

    def __init__(self, before: dict[str, np.ndarray]) -> None:
        self._before, self._random = before, np.random.default_rng(1)

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        self.fill_shared(tables)

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        for name, rows in shared.items():
            values = rows.values.reshape(-1, padded(min(rows.floats, CHECK_DIM)))[:, : min(rows.floats, CHECK_DIM)]
            values[:] = self._random.normal(scale=0.4, size=values.shape)
            self._before[name] = rows.values[:, : rows.floats].copy()
