"""An edge model's work items on a device."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.entities import Entities
from nbgraph.cpu.optimizers import Rows, some_rows
from nbgraph.cpu.random import subkey
from nbgraph.devices.protocol import Device
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.edges.sorting import SortedEdges
from nbgraph.tables import Arrays, Layout
from nbgraph.training.objective import Shared, Tally, Worker, Workload
from nbgraph.training.schedule import Bucket, Stage

_ORDER_STREAM, _NEGATIVE_STREAM, _DECAY_STREAM = 1, 2, 3
_ITEM_PRODUCTS = 2**27  # multiplications in scoring a work item: some tens of milliseconds
_FEWEST_ITEMS = 64  # in a stage, so that threads finish together
_FEWEST_STEPS = 256  # in an epoch, on a device that takes many batches at once


@dataclass(frozen=True)
class EdgeWorkload(Workload):
    options: EdgeOptions
    settings: Settings
    size: WorkspaceSize
    batch_chunks: int
    layout: Layout
    sorted_edges: SortedEdges
    bags: tuple[np.ndarray, np.ndarray]
    operators: np.ndarray
    edges: int

    def batches(self, chunks: int) -> tuple[int, int]:
        """Count the batches of a stage with so many chunks: in all, and in a work item."""
        size, batches = self.size, -(-chunks // self.batch_chunks)
        products = self.batch_chunks * size.chunk * (size.chunk + size.drawn) * max(64, size.floats)
        return batches, max(1, min(_ITEM_PRODUCTS // products, batches // _FEWEST_ITEMS))

    def count_items(self, epoch: int, stage: Stage) -> int:
        if not stage.buckets:
            return 0
        batches, item_batches = self.batches(self.sorted_edges.count_chunks(epoch, stage, self.size.chunk))
        return -(-batches // item_batches)

    def filled_buckets(self, epoch: int, sweep: int) -> set[Bucket]:
        return self.sorted_edges.filled_buckets(epoch, sweep)

    def deal_of(self, epoch: int, sweep: int) -> int:
        return self.sorted_edges.deal_of(epoch, sweep)

    def index_of(self, epoch: int) -> Arrays:
        return self.sorted_edges.sort(epoch)

    def adopt_index(self, epoch: int, arrays: Arrays) -> None:
        self.sorted_edges.adopt(epoch, arrays)

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> "EdgeLearner":
        return EdgeLearner(self, device, tables["nodes"], shared)


class EdgeLearner:
    def __init__(self, workload: EdgeWorkload, device: Device, table: Rows, shared: Shared) -> None:
        self._workload, self._device, self._shared = workload, device, shared
        offsets, members = map(device.put, workload.bags)
        entities = Entities(table, offsets, members, workload.options.max_norm, len(shared.rows["nodes"].values))
        relations, shifts = shared.rows["relation_rows"], shared.rows["global_vectors"]
        self._parameters = Parameters(entities, relations, device.put(workload.operators), shifts)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        workload, entities = self._workload, self._parameters.entities
        streams, place = (_ORDER_STREAM, _NEGATIVE_STREAM, _DECAY_STREAM), (epoch, stage.sweep, *stage.buckets[0])
        self._order_key, self._key, self._decay_key = (subkey(workload.options.seed, each, *place) for each in streams)
        unfixed = {part: first for part, first in first_rows.items() if first >= entities.fixed_rows}
        self._held = [some_rows(entities.rows, unfixed[part], workload.layout.part_rows[part]) for part in unfixed]
        vars(self).pop("_index", None)  # frees the last stage's edges before the next's are made
        self._index = workload.sorted_edges.index(epoch, stage, first_rows, workload.size.chunk)
        self._batches, self._item_batches = workload.batches(self._index.chunks)

    def new_worker(self) -> Worker:
        workload, device = self._workload, self._device
        options, chunks = workload.options, workload.batch_chunks
        optimizer, steps = self._parameters.relations.optimizer, device.Steps()
        most_edges = max(1, workload.edges // _FEWEST_STEPS)
        at_once = device.batches_at_once(workload.size, chunks, most_edges, optimizer)
        # To share gradients stops a GPU, so its batches at once count as one unless that leaves too few steps.
        counted = max(1, min(at_once, options.sync_every * at_once * chunks * workload.size.chunk // most_edges))
        stepper = self._shared.stepper(2 * (at_once * chunks * workload.size.chunk + workload.size.relations))
        given = workload.settings, workload.size, at_once * chunks, stepper.sums, options.threads
        trainer = device.EdgeTrainer(self._parameters, *given)
        weight = options.weight_decay * options.weight_decay_interval

        def work(items: range, rate_share: float) -> Tally:
            rate, shared_rate, penalty = options.lr * rate_share, options.relation_lr * rate_share, 0.0
            rates = {"nodes": rate, "relation_rows": shared_rate, "global_vectors": shared_rate}
            batches = range(self._batches)[items.start * self._item_batches : items.stop * self._item_batches]
            for first in range(0, len(batches), at_once):
                some = batches[first : first + at_once]
                turns = range(self._index.chunks)[some.start * chunks : some.stop * chunks]
                trainer.train(self._index, turns, self._order_key, self._key, rate)
                stepper.step(rates, counted)
                for batch in some if weight else ():
                    if subkey(self._decay_key, batch) % options.weight_decay_interval == 0:
                        on_shared = stepper.decay(weight, rates)
                        penalty += on_shared + sum(steps.decay(rows, weight, rate) for rows in self._held)
            edges, *figures = trainer.take_totals()
            return Tally(int(edges), *figures) + Tally(regularizer=penalty)

        return work
