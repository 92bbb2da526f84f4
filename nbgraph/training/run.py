"""A whole run: refuse what cannot work, train, finish the vectors, store them."""

import gc
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.cpu.device import Cpu
from nbgraph.devices.gpus import Device
from nbgraph.errors import DeviceError
from nbgraph.evaluation.holdout import split_edges
from nbgraph.graph import Graph, summary
from nbgraph.model import Embedding
from nbgraph.objectives.finishing import finish
from nbgraph.objectives.kinds import new_objective
from nbgraph.options.resolve import applicable
from nbgraph.options.training import EDGE_METHODS, Options
from nbgraph.store.folder import ModelFolder
from nbgraph.store.model import open_entry
from nbgraph.store.partitions import PartitionFiles
from nbgraph.system.budget import allowed, parse_size
from nbgraph.system.console import log
from nbgraph.system.machine import size_text
from nbgraph.tables import RESIDENT, Arrays, Tables
from nbgraph.training.checkpoints import Checkpoints
from nbgraph.training.choosing import choose_devices, fall_back
from nbgraph.training.cluster.driver import Cluster
from nbgraph.training.loop import Loop
from nbgraph.training.objective import Objective, Start, Tally
from nbgraph.training.placement import Placement, place
from nbgraph.training.progress import showing_progress
from nbgraph.training.rows.averaging import averaged
from nbgraph.training.rows.buffers import as_stored
from nbgraph.training.rows.parameters import Parameters
from nbgraph.training.state import RunState
from nbgraph.training.trainers import Team
from nbgraph.training.validation import Validation, kept_epoch

_WORTH_COLLECTING = 30e6  # bytes: a collection takes longer than a small run does


class Run:
    """Unless the model is to be `kept` in the folder, that only holds partitions, and nothing is committed."""

    def __init__(
        self, graph: Graph, options: Options, state: RunState, folder: ModelFolder, kept: bool, client: Any = None
    ) -> None:
        self._client = client  # Dask's
        self._cluster: Cluster | None = None
        self._state, self._folder, self._kept = state, folder, kept
        self._facts, self._held = summary(graph), None
        if options.holdout:
            graph, self._held = split_edges(graph, options.holdout, options.seed, options.method in EDGE_METHODS)
            log.info(
                "Set %s of %s edges aside to validate on.", f"{self._held.edge_count:,}", f"{self._facts['edges']:,}"
            )
        self._graph, self._objective = graph, new_objective(graph, options)
        self._devices: list[Any] = [] if options.cluster else choose_devices(options)
        try:
            self._placement = self._place(options)
        except DeviceError as error:
            fall_back(options, error)
            self._devices = [Cpu()]
            self._placement = self._place(options)
        self.options = self._placement.options
        self._device: Device = (self._devices or [Cpu()])[0]  # which validates and finishes
        self._files: dict[str, str] = {}
        self.start: Start | None = None  # of a run that is not resumed

    def _place(self, options: Options) -> Placement:
        rooms = [device.memory - device.work_bytes for device in self._devices if not device.on_host]
        if options.cluster and options.device_memory:
            rooms = [parse_size(options.device_memory, "--device-memory") / 2]
        resumed = bool(self._state.buckets or self._state.marks)
        return place(self._objective, self._graph, options, min(rooms, default=None), resumed)

    def run(self, earlier: Embedding | None, earlier_files: dict[str, str], verbose: bool) -> Embedding:
        """Train from the start, or on from an `earlier` checkpoint or model in the folder."""
        self._announce(resumed=earlier is not None)
        self._files = {role: name for role, name in earlier_files.items() if role != "vectors" or self.options.patience}
        tables, shared, best = self._train(vars(self).pop("_objective"), earlier, verbose)  # its index is freed after
        room = self._placement.spare_bytes
        if self._kept:  # the tables are read back from their files, and leave their memory to the vectors
            assert self._folder.manifest.checkpoint
            stored = open_entry(self._folder.path, self._folder.manifest.checkpoint, 0)
            assert stored.tables
            tables, shared, room = stored.tables, stored.shared, room + self._placement.buffer_bytes
            if self._placement.buffer_bytes > _WORTH_COLLECTING:
                gc.collect()
        with self._state.phase("refine"):
            arrays = dict(best or finish(self._graph, self.options, *averaged(tables, shared), room, self._device))
        if self._kept:
            with self._state.phase("save"):
                if not best:
                    self._files["vectors"] = self._folder.add("vectors", arrays)
                self._folder.commit(self._files, self._describe(tables, finished=True), finished=True)
        return replace(
            self._describe(tables, finished=True), vectors=arrays.pop("vectors"), shared={**shared, **arrays}
        )

    def _train(self, objective: Objective, earlier: Embedding | None, verbose: bool) -> tuple[Tables, Arrays, Arrays]:
        """Returns the tables, the shared arrays, and the best vectors if those were kept."""
        options, state = self.options, self._state
        partitions = PartitionFiles(self._folder, self._files)
        with ExitStack() as stack:
            with state.phase("prepare"):
                if self._client:
                    self._files["graph"] = self._files.get("graph") or self._folder.add("graph", self._graph)
                    self._cluster = stack.enter_context(
                        closing(Cluster(self._client, self._folder, self._files["graph"], options))
                    )
                objective.prepare(objective.layout(options.partitions), options.sweeps)
                parameters = stack.enter_context(
                    closing(Parameters(objective, self._placement, self._devices, partitions, state))
                )
                if self.start:
                    parameters.anchors = self.start.prepare(self._graph, parameters.layout, objective.widths)
                parameters.restore(earlier) if earlier else parameters.initialize(self.start)
                self.start = None  # which frees its guesses
                parameters.hand_out()
                if self._cluster:
                    self._cluster.start(objective, parameters.shared | parameters.resident, partitions, state.traffic)
            team: Team = self._cluster or parameters
            validation = self._validation(parameters, earlier)

            def save() -> None:
                with state.phase("save"):
                    self._save(parameters, partitions, validation.best if validation else {})

            checkpoints = Checkpoints(save if self._kept else None, options.checkpoint_every)
            with checkpoints.catching_signals():
                with state.phase("train"), showing_progress(objective.unit, verbose) as progress:
                    Loop(objective, team, options, state, parameters, checkpoints, validation, progress).run()
                checkpoints.commit()
            tables, shared = parameters.current() if self._kept else parameters.checked()
            return tables, shared, validation.best if validation else {}

    def _validation(self, parameters: Parameters, earlier: Embedding | None) -> Validation | None:
        if self._held is None:
            return None

        def finished() -> Arrays:
            room = max(self._placement.spare_bytes / 2, allowed() / 32)
            return finish(self._graph, self.options, *averaged(*parameters.checked()), room, self._device)

        validation = Validation(
            self._graph, self._held, self.options, finished, self._state.holdout, self._device.screen()
        )
        if earlier and "vectors" in self._files:
            kept = earlier.shared.keys() & {"relations", "network", "feature_scaling"}
            validation.best = {"vectors": earlier.vectors, **{name: earlier.shared[name] for name in kept}}
        return validation

    def _save(self, parameters: Parameters, partitions: PartitionFiles, best: Arrays) -> None:
        tables, shared = parameters.checked()
        contents: dict[str, Arrays | Graph] = {f"tables-{RESIDENT}": as_stored(parameters.resident), "shared": shared}
        if "graph" not in self._files:
            contents["graph"] = self._graph
        if best:
            contents["vectors"] = best
        self._files |= partitions.seal() | {role: self._folder.add(role, each) for role, each in contents.items()}
        self._folder.commit(self._files, self._describe(tables, finished=False), finished=False)

    def _describe(self, tables: Tables, finished: bool) -> Embedding:
        options, state = self.options, self._state
        report: dict[str, Any] = {
            **self._facts,
            "method": options.method,
            "seed": options.seed,
            "device": self._device_name(),
            "finished": finished,
            "samples": sum(epoch["count"] for epoch in state.by_epoch) + sum(state.marks, Tally()).samples,
            "loss": state.curve,
            "by_epoch": state.by_epoch,
            "partitions": options.partitions,
            "swaps": state.traffic.swaps,
            "bytes_moved": state.traffic.bytes_moved,
            "buckets_by_trainer": state.by_trainer + [0] * (options.trainers - len(state.by_trainer)),
            "seconds": state.seconds | {"wait": state.traffic.waited},
            **({"init": state.init} if state.init else {}),
            **({"holdout": state.holdout[kept_epoch(state.holdout, options)]} if state.holdout else {}),
        }
        return Embedding(self._graph, np.empty(0), applicable(options), report, tables, progress=state.to_json())

    def _announce(self, resumed: bool) -> None:
        graph, options, placement, objective = self._graph, self.options, self._placement, self._objective
        if not resumed and (self._kept or options.partitions > 1):
            versions = 2 if options.partitions > 1 and self._kept and options.epochs > 1 else 1
            self._folder.check_room(versions * placement.table_bytes + 4 * graph.node_count * options.dim)
        parameters = (
            graph.node_count * sum(objective.widths.values()) + objective.needs(options.partitions).shared_parameters
        )
        memory = size_text(placement.buffer_bytes + placement.other_bytes)
        log.info(
            "Training %s on %s: %s parameters, about %s of memory.",
            options.method,
            self._where(),
            f"{parameters:,}",
            memory,
        )
        if options.partitions > 1:
            many, on_gpu = options.trainers > 1 or options.cluster, not self._device.on_host and options.device_slots
            held = f"{options.slots} {'with each trainer' if many else 'in memory at once'}"
            held += f", {on_gpu} of them on the GPU" if on_gpu else ""
            layout = size_text(placement.table_bytes), options.partitions, held, options.sweeps
            log.info("The %s of tables are in %d partitions, %s; sweeps an epoch: %d.", *layout)

    def _device_name(self) -> str:
        if self._cluster:
            return ", ".join(sorted(self._cluster.devices)) or "cpu"
        gpus = [str(device.number) for device in self._devices if not device.on_host]
        return f"cuda:{','.join(gpus)}" if gpus else "cpu"

    def _where(self) -> str:
        options = self.options
        if options.cluster:
            return f"the cluster {options.cluster}"
        if not self._device.on_host:
            return f"{self._device_name()} ({', '.join(dict.fromkeys(device.model for device in self._devices))})"
        threads = f"{options.threads} thread{'s' * (options.threads > 1)}"
        return threads if options.trainers == 1 else f"{options.trainers} trainers of {threads}"
