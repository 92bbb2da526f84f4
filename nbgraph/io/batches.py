"""What every format's reader is asked, and what it answers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.fields import Fields
from nbgraph.machine import usable_memory
from nbgraph.nodes import MAX_NODES
from nbgraph.options.declare import flag
from nbgraph.options.reading import RELATION_METHODS, ReadingOptions

NONE = "none"
BATCH_EDGES = 1 << 16
_NODE_BYTES = 64  # about what a name takes while it is being numbered


class Batch(NamedTuple):
    """Edges by name. `sources` and `targets` index `names`; a name that neither picks is still a node."""

    names: Fields
    weights: np.ndarray | None = None  # float32; None stands for ones
    relations: Fields | None = None
    sources: slice | np.ndarray = np.s_[0::2]
    targets: slice | np.ndarray = np.s_[1::2]


@dataclass
class Reading:
    """One file being read. Its reader fills in the findings, which are complete once its last batch is taken."""

    file: str
    given: Mapping[str, Any]  # the options that the user gave
    method: str | None = None

    how: list[str] = field(default_factory=list)  # phrases for the note: the format and the columns
    remarks: list[str] = field(default_factory=list)  # and what the user may want to change
    weighted: bool | None = False  # None where an edge without a weight weighs 1
    directed: bool | None = None  # None where the file does not say
    folded: bool = False  # one triangle of a symmetric matrix stands for both
    bipartite: bool = False
    end_names: tuple[str, str] = ("source", "target")
    end_types: dict[str, tuple[str, str]] = field(default_factory=dict)  # by relation, where the file gives types

    @property
    def options(self) -> ReadingOptions:
        return ReadingOptions(**self.given)

    @property
    def wants_relations(self) -> bool:
        return self.method in RELATION_METHODS

    @property
    def needs_both_triangles(self) -> bool:
        """Whether a symmetric matrix's entries above and below the diagonal are different edges."""
        return bool(self.options.directed or self.options.bipartite)

    def refuse_options(self, kind: str, *names: str) -> None:
        """Refuse options that mean nothing for this kind of file. Asking for no weights or relations is fine."""
        for name in names:
            if name in self.given and not (self.given[name] == NONE and name in ("weight_column", "relation_column")):
                raise OptionError(f"{flag(name)} does not apply to {self.file}, which is {kind}. Leave it out.")


COLUMN_OPTIONS = ("source_column", "target_column", "weight_column", "relation_column")
TEXT_OPTIONS = ("header", "delimiter", "encoding", "comment")
Place = Callable[[int], str]  # names the file and the line or row of an edge in a batch


def row_place(file: str, start: int) -> Place:
    return lambda edge: f"{file}, row {start + edge + 1}"


def numbered_edges(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> Batch:
    return Batch(Fields.from_integers(np.column_stack([sources, targets]).ravel()), weights)


def numbered_nodes(file: str, first: int, count: int) -> Iterator[Batch]:
    """Nodes named by consecutive numbers, for formats that list them whether or not they have edges."""
    if count > (limit := min(MAX_NODES, int(usable_memory()) // _NODE_BYTES)):
        raise InputError(f"{file} declares {count:,} nodes, and the limit on this machine is {limit:,}.")
    for start in range(first, first + count, BATCH_EDGES):
        numbers = np.arange(start, min(start + BATCH_EDGES, first + count))
        yield Batch(Fields.from_integers(numbers), sources=np.s_[:0], targets=np.s_[:0])
