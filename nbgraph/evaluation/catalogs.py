"""A scorer's candidates in the form that the search kernel takes, kept between searches as far as memory allows."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from nbgraph.cpu.memory import zeros
from nbgraph.cpu.search import PANEL, Catalog, Form, pack, screened_columns
from nbgraph.evaluation.scoring import Scorer
from nbgraph.model import ANY_RELATION
from nbgraph.system.blocks import runs
from nbgraph.system.budget import affordable, hand_back

_KEPT_SHARE = 1 / 4  # of the memory
_BYTES_A_FLOAT = 6
_COPIES, _FEWEST_BYTES = 2, 256e6  # to keep of all the vectors, where each relation has its own

Allocate = Callable[[tuple[int, ...], type], np.ndarray]  # zeros


def form_of(scorer: Scorer) -> Form:
    is_distance = scorer.comparator in ("l2", "squared_l2")
    return Form(is_distance * (scorer.model.vectors.shape[1] - scorer.bias), scorer.comparator == "l2")


@np.errstate(over="ignore")
def lift(scorer: Scorer, rows: range, relation: int, width: int, allocate: Allocate) -> np.ndarray:
    """Return some consecutive candidates, lifted, in float32."""
    lifted = allocate((len(rows), width), np.float32)
    for part in runs(len(rows), max(1, scorer.rows_at_once // 8)):
        lifted[part] = scorer.candidates(rows.start + np.arange(part.start, part.stop), relation)
        hand_back()
    return lifted


def packed(first: int, lifted: np.ndarray, nodes: np.ndarray, form: Form, allocate: Allocate) -> Catalog:
    """Make a catalog of these nodes in this order, with spare places added to fill the last panel."""
    nodes = np.append(nodes, np.full(-len(nodes) % PANEL, -1)).astype(np.int32)
    shape = len(nodes) // PANEL, (screened_columns(lifted.shape[1], form) + 1) // 2, PANEL, 2
    return pack(first, lifted, nodes, form, allocate(shape, np.int16), allocate(nodes.shape, np.float32))


class Catalogs:
    """Any number of threads may use it at once."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self.form, self._lock = scorer, form_of(scorer), threading.Lock()
        self.width = scorer.anchors(np.empty(0, np.int32), np.empty(0, np.int32)).shape[1]
        self._kept: dict[tuple[int, int], Catalog] = {}
        self._most = min(
            _KEPT_SHARE * affordable(), _FEWEST_BYTES + _COPIES * _BYTES_A_FLOAT * scorer.model.vectors.size
        )

    def key(self, type_id: int, relation: int) -> tuple[int, int]:
        return type_id, relation if self._scorer.moves_candidates else ANY_RELATION

    def of(self, type_id: int, relation: int) -> Iterator[Catalog]:
        """Yield a type's nodes: all together, or else a block at a time, made afresh."""
        rows, key = self._scorer.model.nodes.type_ranges[type_id], self.key(type_id, relation)
        if key not in self._kept and rows:
            with self._lock:
                held = len(rows) + sum(len(each.lifted) for each in self._kept.values())
                if key not in self._kept and held * self.width * _BYTES_A_FLOAT <= self._most:
                    self._kept[key] = self._make(rows, relation)
        if key in self._kept:
            yield self._kept[key]
        else:
            yield from (self._make(rows[part], relation) for part in runs(len(rows), self._scorer.rows_at_once))

    def _make(self, rows: range, relation: int) -> Catalog:
        lifted = lift(self._scorer, rows, relation, self.width, _aligned)
        return packed(rows.start, lifted, np.arange(rows.start, rows.stop), self.form, _aligned)


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    return zeros(*shape, dtype=dtype)
