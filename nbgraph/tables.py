"""Tables in float32, or in bfloat16: a float32's upper half, which NumPy holds as uint16.

The rows that training learns, cut into parts: part 0 stays in memory, and partitions from 1 on come and go.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array

DTYPES: dict[str, Any] = {"float32": np.float32, "bfloat16": np.uint16}
SCRAMBLER = 0x9E3779B1

RESIDENT = 0
STATE = "_state"  # ends the name of an optimiser's array
AVERAGE = "average."  # begins that of a running average
ANCHOR = "anchor_"  # begins that of an array which a run carries unchanged, from its start to its finish
Arrays = Mapping[str, np.ndarray]


def widened(rows: np.ndarray) -> np.ndarray:
    return converted(rows, np.float32) if rows.dtype == np.uint16 else rows


def converted(rows: np.ndarray, dtype: Any) -> np.ndarray:
    """Return rows in either precision.

    Rounding to bfloat16 is stochastic, or a step under 1/500 of a number would never move it. The chance comes from
    a hash of the number's own bits, so it needs no state, and a run repeats and resumes exactly.
    """
    if (rows.dtype == np.uint16) == (dtype == np.uint16):
        return rows
    if rows.dtype == np.uint16:
        return np.left_shift(rows, 16, dtype=np.uint32).view(np.float32)
    bits = np.asarray(rows, np.float32).view(np.uint32)
    return ((bits + (bits * np.uint32(SCRAMBLER) >> 16)) >> 16).astype(np.uint16)


@dataclass(frozen=True)
class Layout:
    """Where each node's row lies. Within a part, rows are grouped by type and keep their order.

    A type that is not resident is dealt like cards, a round of one node to each partition at a time. Each full round
    starts at a scrambled partition, so that no period in the input lines up with the deal.
    """

    partitions: int  # with 1, every type is resident
    sizes: Sequence[int]  # of the types, whose nodes follow one another
    resident: Sequence[bool]
    deal: int = 0  # each scrambles the rounds in another way

    @cached_property
    def counts(self) -> np.ndarray:
        """Rows, by part and type."""
        sizes, resident = np.array(self.sizes), np.array(self.resident)
        seats = np.arange(self.partitions if self.partitions > 1 else 0)[:, None]
        return np.vstack([sizes * resident, (sizes + self.partitions - 1 - seats) // self.partitions * ~resident])

    @cached_property
    def starts(self) -> np.ndarray:
        """Each type's first row within each part."""
        return np.cumsum(self.counts, axis=1) - self.counts

    @cached_property
    def part_rows(self) -> list[int]:
        return self.counts.sum(axis=1).tolist()

    @cached_property
    def first_nodes(self) -> np.ndarray:
        return np.cumsum([0, *self.sizes])

    def locate(self, nodes: np.ndarray, deals: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each node's type, its part, and its place among that type's rows there; in any other `deals`."""
        types = np.searchsorted(self.first_nodes, nodes, "right") - 1 if len(self.sizes) > 1 else np.zeros((), int)
        numbers, stays = nodes - self.first_nodes[types], np.array(self.resident)[types]
        if stays.all():
            return np.broadcast_to(types, nodes.shape), np.zeros(nodes.shape, np.int64), numbers
        rounds = numbers // self.partitions
        parts = 1 + (numbers + self._shifts(rounds, types, self.deal if deals is None else deals)) % self.partitions
        return np.broadcast_to(types, nodes.shape), np.where(stays, RESIDENT, parts), np.where(stays, numbers, rounds)

    def nodes_at(self, kind: int, part: int, places: np.ndarray) -> np.ndarray:
        """Return the nodes at some places in a part: the reverse of `locate`."""
        if part != RESIDENT:
            places = places * self.partitions + (part - 1 - self._shifts(places, kind, self.deal)) % self.partitions
        return self.first_nodes[kind] + places

    def _shifts(self, rounds: np.ndarray, types: np.ndarray | int, deals: np.ndarray | int) -> np.ndarray:
        is_full = rounds < np.array(self.sizes)[types] // self.partitions
        hashes = rounds * 0x9E3779B1 & 0xFFFFFFFF
        if np.any(deals):
            mixed = (hashes ^ hashes >> 15 ^ deals * 0x3C6EF372 & 0xFFFFFFFF) * 0x2C1B3C6D & 0xFFFFFFFF
            hashes = np.where(deals, (mixed ^ mixed >> 15) * 0x297A2D39 & 0xFFFFFFFF, hashes)
        return (hashes * self.partitions >> 32) * is_full


@dataclass(frozen=True, eq=False)
class Tables:
    """Every part has the same named arrays: the tables, and the optimiser's state for each."""

    layout: Layout
    parts: Sequence[Arrays]

    def gather(self, name: str, out: np.ndarray) -> None:
        """Copy a table into `out` in the order of the nodes, going through both from start to end."""
        layout = self.layout
        for kind, size in enumerate(layout.sizes):
            first = layout.first_nodes[kind]
            if layout.resident[kind]:
                start = layout.starts[RESIDENT, kind]
                rows, into = self.parts[RESIDENT][name][start : start + size], out[first : first + size]
                for block in paced(rows):
                    into[block] = widened(rows[block])
                continue
            rounds = out[: layout.counts[1, kind]]
            for block in paced(rounds, (1 << 20) // layout.partitions):
                for part in range(1, len(self.parts)):
                    places = np.arange(block.start, min(block.stop, layout.counts[part, kind]))
                    start = layout.starts[part, kind] + block.start
                    rows = self.parts[part][name][start : start + len(places)]
                    out[layout.nodes_at(kind, part, places)] = widened(rows)


def like(arrays: Arrays, share: float) -> Arrays:
    """Allocate such arrays, each in a file if it takes more than this share of the budget."""
    return {name: big_array(array.shape, array.dtype, share) for name, array in arrays.items()}


def copy_arrays(source: Arrays, into: Arrays) -> None:
    for name, array in into.items():
        for block in paced(array) if array.size else ():  # an empty one may not have been stored
            array[block] = converted(source[name][block], array.dtype)


def averaged(tables: Tables, shared: Arrays) -> tuple[Tables, Arrays]:
    """Return the parameters to validate and to finish: the averages, if any are among the shared arrays."""

    def means(arrays: Arrays, prefix: str) -> Arrays:
        return {name: shared.get(f"{AVERAGE}{prefix}.{name}", array) for name, array in arrays.items()}

    parts = [means(part, str(number)) for number, part in enumerate(tables.parts)]
    return Tables(tables.layout, parts), means(shared, "shared")
