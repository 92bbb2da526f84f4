"""Training on edges on a GPU, a wave of chunks at a time. The host deals the next wave meanwhile."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu.chunks import GROUP_COLUMNS, Dealer, Plan
from nbgraph.cpu.comparators import L2, TERMS
from nbgraph.cpu.edge_room import RoomSize
from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import ADAGRAD, taking_full_pushes
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply
from nbgraph.cuda.optimizers import Steps, Sums
from nbgraph.cuda.staging import Staging

_MOST_ENTRIES = 1 << 19  # in a wave: a few milliseconds, against which the launches cost little


class _Wave(NamedTuple):
    ends: Any
    weights: Any
    groups: Any


class _Sheets(NamedTuple):
    """As in sheets.cuh."""

    band: int
    entries: int
    first_shared: int
    kept: int
    ids: Any
    inputs: Any
    vectors: Any
    pushes: Any
    terms: Any
    scores: Any
    paired: Any
    totals: Any


class _Pushes(NamedTuple):
    nodes: Sums
    fixed: Sums
    relations: Sums
    shifts: Sums


def batches_at_once(context: Context, size: RoomSize, batch_chunks: int, crowd: int, optimizer: int) -> int:
    """A wave's pushes are summed. That leaves an adaptive optimiser's steps as long, but would multiply SGD's."""
    entries = 2 * (3 * size.chunk + size.drawn)
    chunk_bytes = 4 * entries * (5 * padded(size.floats) + size.chunk + 8)
    chunks = min(context.work_bytes * 0.8 / chunk_bytes, _MOST_ENTRIES / entries, crowd / size.chunk)
    return max(1, int(chunks) // batch_chunks) if optimizer >= ADAGRAD else 1


class EdgeTrainer:
    def __init__(
        self,
        context: Context,
        parameters: Parameters,
        settings: Settings,
        size: RoomSize,
        chunks: int,
        sums: Mapping[str, Sums],
        threads: int,
    ) -> None:
        self._context, self._parameters, self._settings, self._steps = context, parameters, settings, Steps(context)
        self._enter, self._push_back = (Kernel(context, "edges", name) for name in ("enter", "push_back"))
        self._apply_loss = Kernel(context, "losses", "apply_loss")
        self._sheets = _new_sheets(context, settings, size, 2 * chunks)
        entities, table = parameters.entities, parameters.entities.rows
        self._table = taking_full_pushes(table)
        most_rows = 2 * chunks * (size.chunk + size.drawn) + len(entities.bag_members)
        nodes = self._steps.new_sums(table, most_rows)
        self._sums = _Pushes(nodes, sums["nodes"], sums["relation_rows"], sums["global_vectors"])
        like = np.empty((chunks, 3, size.chunk), np.int32), np.empty((chunks, size.chunk), np.float32)
        self._staging = Staging(context, [*like, np.empty((chunks, GROUP_COLUMNS), np.int64)])
        self._dealer, self._edges, self._weight = Dealer(threads), 0, 0.0

    def train(self, plan: Plan, turns: range, order_key: int, key: int, rate: float) -> None:
        edges, weight = self._dealer.deal(plan, turns, order_key, *self._staging.next_tray(len(turns)))
        self._edges, self._weight = self._edges + edges, self._weight + weight
        settings, sheets, count = self._settings, self._sheets, 2 * len(turns)
        vectors, pushes = (
            rows.reshape(-1, sheets.entries, rows.shape[1])[:count] for rows in (sheets.vectors, sheets.pushes)
        )
        queries, shared = np.s_[:, : sheets.band], np.s_[:, sheets.first_shared :]
        scores = sheets.scores.reshape(-1, sheets.band, sheets.scores.shape[1])
        scores = scores[:count, :, : sheets.entries - sheets.first_shared]
        rough = settings.comparator < L2  # a distance is a small difference of large products
        with self._staging.sent() as arrays:
            wave = _Wave(*arrays)
            self._enter.by_warp(count * sheets.entries, self._parameters, settings, wave, sheets, turns.start, key)
            multiply(self._context, scores, vectors[queries], vectors[shared], "right", rough)
            self._apply_loss.by_warp(count * sheets.band, settings, wave, sheets)
            multiply(self._context, pushes[queries], scores, vectors[shared], "", rough)
            multiply(self._context, pushes[shared], scores, vectors[queries], "left", rough)
            self._push_back.by_warp(count * sheets.entries, self._parameters, settings, wave, sheets, self._sums)
        self._steps.apply_sums(self._sums.nodes, self._table, rate, self._parameters.entities.max_norm)

    def take_totals(self) -> list[float]:
        loss, penalty, violators = self._context.take(self._sheets.totals)
        totals, self._edges, self._weight = [self._edges, loss, self._weight, penalty, violators], 0, 0.0
        return totals


def _new_sheets(context: Context, settings: Settings, size: RoomSize, count: int) -> _Sheets:
    band, width, zeros = size.chunk, padded(size.floats), context.zeros
    entries, first_shared = 3 * band + size.drawn, (2 if settings.from_batch else 3) * band
    kept = 3 * band if settings.reciprocal else entries
    return _Sheets(
        *(band, entries, first_shared, kept),
        ids=zeros(count * entries, dtype=np.int32),
        inputs=zeros(count * kept, width),
        vectors=zeros(count * entries, width),
        pushes=zeros(count * entries, width),
        terms=zeros(count * entries, TERMS),
        scores=zeros(count * band, padded(entries - first_shared)),
        paired=zeros(count * band, 2),
        totals=zeros(3, dtype=np.float64),
    )
