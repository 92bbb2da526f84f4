"""Making a plan: the edges to hold out, the devices, and where the rows go."""

from dataclasses import replace

from nbgraph.cpu.device import Cpu
from nbgraph.devices.protocol import Device
from nbgraph.errors import DeviceError
from nbgraph.evaluation.facts import Facts
from nbgraph.evaluation.holdout import split_edges
from nbgraph.graph import Graph, with_unused
from nbgraph.options.training import Options
from nbgraph.system.budget import parse_size
from nbgraph.system.console import log
from nbgraph.training.choosing import choose_devices, fall_back
from nbgraph.training.objective import Method
from nbgraph.training.placement import place
from nbgraph.training.plan import Plan
from nbgraph.training.state import RunState


def plan_run(family: Method, graph: Graph, options: Options, state: RunState, valid: Graph | None = None) -> Plan:
    """Plan a run, or refuse one that cannot work. One that is resumed keeps the slots and the holdout that it had."""
    total, held_out, resumed = graph.edge_count, valid, bool(state.buckets or state.marks)
    if options.holdout:
        facts = Facts.of(graph, options.LEARNS_RELATIONS, inverses=state.asked is not None)
        graph, held_out = split_edges(graph, options.holdout, options.seed, facts)
        graph = with_unused(graph, held_out)
        log.info("Set %s of %s edges aside to validate on.", f"{held_out.edge_count:,}", f"{total:,}")
    options = options if resumed else _without_empty_partitions(options, graph.node_count)
    objective = family.objective(graph, options)

    def plan_on(*devices: Device) -> Plan:
        gpu_bytes = min((device.table_bytes for device in devices if not device.on_host), default=None)
        if options.cluster and options.device_memory:
            gpu_bytes = parse_size(options.device_memory, "--device-memory") / 2
        settled, placement = place(objective, options, gpu_bytes, resumed)
        return Plan(family, graph, settled, objective, devices, placement, held_out)

    devices = [] if options.cluster else choose_devices(family, options)
    try:
        return plan_on(*devices)
    except DeviceError as error:
        fall_back(options, error)
        return plan_on(Cpu())


def _without_empty_partitions(options: Options, nodes: int) -> Options:
    most = max(nodes, 2 * options.trainers)
    if (options.partitions or 0) <= most:
        return options
    log.info("Using %d partitions, not %d, since there are only %d nodes.", most, options.partitions, nodes)
    slots, device_slots = (count and min(count, most) for count in (options.slots, options.device_slots))
    return replace(options, partitions=most, slots=slots, device_slots=device_slots)
