"""Tables: the parameters that have a row for each node, and how their rows are cut into parts.

Part 0 is resident: it stays in memory. Parts 1 and up are the partitions, which training swaps in and out. Tables are
float32, or bfloat16: the upper half of a float32, which NumPy holds as uint16.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbgraph.system.blocks import over_blocks, row_blocks
from nbgraph.system.budget import big_array

DTYPES: dict[str, Any] = {"float32": np.float32, "bfloat16": np.uint16}
SCRAMBLER = 0x9E3779B1  # the multiplier of the hash behind stochastic rounding; the kernels use it too

RESIDENT = 0
STATE = "_state"  # suffix of the name of an array of optimiser state
AVERAGE = "average."  # prefix of the name of a running average
ANCHOR = "anchor_"  # prefix of the name of an array that a warm start keeps unchanged, to compute the final vectors
Arrays = Mapping[str, np.ndarray]


def widened(rows: np.ndarray) -> np.ndarray:
    """Return bfloat16 rows as float32, and any others as they are."""
    return converted(rows, np.float32) if rows.dtype == np.uint16 else rows


def converted(rows: np.ndarray, dtype: Any) -> np.ndarray:
    """Convert rows between float32 and bfloat16, if `dtype` is not their precision already.

    Rounding to bfloat16 is stochastic, or an update under 1/500 of a value would always be lost. The randomness is a
    hash of the value's own bits, so it needs no state, and a run repeats and resumes exactly.
    """
    if (rows.dtype == np.uint16) == (dtype == np.uint16):
        return rows
    if rows.dtype == np.uint16:
        return np.left_shift(rows, 16, dtype=np.uint32).view(np.float32)
    bits = np.asarray(rows, np.float32).view(np.uint32)
    return ((bits + (bits * np.uint32(SCRAMBLER) >> 16)) >> 16).astype(np.uint16)


@dataclass(frozen=True)
class Layout:
    """Where each node's row lies. Within a part, rows are grouped by node type and keep their order.

    The nodes of a type that is not resident are taken in rounds of `partitions` consecutive nodes, and each round puts
    one node in each partition. A full round is rotated by a hash of its number, so that no period in the input lines up
    with the partitions.
    """

    partitions: int  # with 1, every type is resident
    sizes: Sequence[int]  # of the types, whose nodes follow one another
    resident: Sequence[bool]
    deal: int = 0  # seeds the rotations, so that each value assigns the nodes to partitions in another way

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows, by part and type."""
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
        """Return each node's type, its part, and its position among that type's rows in the part.

        `deals`, if given, replaces `deal` (the seed of the assignment to partitions), and is broadcast against `nodes`.
        """
        types = np.searchsorted(self.first_nodes, nodes, "right") - 1 if len(self.sizes) > 1 else np.zeros((), int)
        numbers, stays = nodes - self.first_nodes[types], np.array(self.resident)[types]
        if stays.all():
            return np.broadcast_to(types, nodes.shape), np.zeros(nodes.shape, np.int64), numbers
        rounds = numbers // self.partitions
        parts = 1 + (numbers + self._shifts(rounds, types, self.deal if deals is None else deals)) % self.partitions
        return np.broadcast_to(types, nodes.shape), np.where(stays, RESIDENT, parts), np.where(stays, numbers, rounds)

    def nodes_at(self, kind: int, part: int, places: np.ndarray) -> np.ndarray:
        """Return the nodes of type `kind` at these positions in a part: the inverse of `locate`."""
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
    """All the tables' rows. Each part has the same named arrays: the tables, and their optimiser state."""

    layout: Layout
    parts: Sequence[Arrays]

    def gather(self, name: str, out: np.ndarray) -> None:
        """Copy a table into `out` in node order. Both are read and written sequentially, as suits mapped files."""
        layout = self.layout
        for kind, size in enumerate(layout.sizes):
            first = layout.first_nodes[kind]
            if layout.resident[kind]:
                start = layout.starts[RESIDENT, kind]
                rows, into = self.parts[RESIDENT][name][start : start + size], out[first : first + size]
                _copy(rows, into)
                continue
            rounds = out[: layout.counts[1, kind]]
            for block in row_blocks(rounds, (1 << 20) // layout.partitions):
                for part in range(1, len(self.parts)):
                    places = np.arange(block.start, min(block.stop, layout.counts[part, kind]))
                    start = layout.starts[part, kind] + block.start
                    rows = self.parts[part][name][start : start + len(places)]
                    out[layout.nodes_at(kind, part, places)] = widened(rows)


def like(arrays: Arrays, share: float) -> Arrays:
    """Allocate zeros shaped like the arrays, each in a scratch file if it takes over `share` of the memory budget."""
    return {name: big_array(array.shape, array.dtype, share) for name, array in arrays.items()}


def copy_arrays(source: Arrays, into: Arrays) -> None:
    """Fill each array of `into` from the one of its name in `source`, converting the precision if need be."""
    for name, array in into.items():
        if array.size:  # an empty one may not have been stored
            _copy(source[name], array)


def _copy(source: np.ndarray, into: np.ndarray) -> None:
    def fill(block: slice) -> None:
        into[block] = converted(source[block], into.dtype)

    over_blocks(fill, into)


def averaged(tables: Tables, shared: Arrays) -> tuple[Tables, Arrays]:
    """Return the parameters with each replaced by its running average, if `shared` has one."""

    def means(arrays: Arrays, prefix: str) -> Arrays:
        return {name: shared.get(f"{AVERAGE}{prefix}.{name}", array) for name, array in arrays.items()}

    parts = [means(part, str(number)) for number, part in enumerate(tables.parts)]
    return Tables(tables.layout, parts), means(shared, "shared")
