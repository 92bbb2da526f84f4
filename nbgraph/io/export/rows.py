"""What an export writes, handed out a block at a time so that the vectors are never all in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.model import Embedding
from nbgraph.nodes import Names, Nodes
from nbgraph.system.blocks import gather, runs
from nbgraph.system.budget import check_resident, hand_back

BLOCK_NUMBERS = 1 << 20
FLOAT = np.dtype("<f4")

Blocks = Callable[[], Iterator[list[str]]]


@dataclass(frozen=True, eq=False)
class Rows:
    """Named vectors. All the `_blocks` methods cut at the same rows."""

    nodes: Nodes
    table: np.ndarray
    chosen: np.ndarray | None = None  # the row of `table` for each of `nodes`; None for all of them
    relations: "Rows | None" = None  # for a format that holds them beside the nodes
    spell: Callable[[str], str] = str  # how the format writes a name or a type
    spell_shown: Callable[[str], str] = str  # and a display name

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.nodes), self.table.shape[1]

    @property
    def mixes_types(self) -> bool:
        types = self.nodes.type_ids
        return types is not None and len(types) > 0 and bool(types[0] != types[-1])  # they are in order

    def vector_blocks(self) -> Iterator[np.ndarray]:
        for span in self._spans():
            block = self.table[span] if self.chosen is None else gather(self.table, self.chosen[span])
            yield np.ascontiguousarray(block, FLOAT)

    def name_blocks(self) -> Iterator[list[str]]:
        for span in self._spans():
            yield list(map(self.spell, self.nodes.names.tolist(span.start, span.stop)))

    def type_blocks(self) -> Iterator[list[str]]:
        assert self.nodes.type_ids is not None
        type_names = list(map(self.spell, self.nodes.type_names))
        for span in self._spans():
            yield [type_names[i] for i in self.nodes.type_ids[span].tolist()]

    def columns(self) -> dict[str, Blocks]:
        """Return the text that goes with the vectors, by heading."""
        types = {} if self.nodes.type_ids is None else {"type": self.type_blocks}
        shown = {} if self.nodes.display_names is None else {"display_name": self._display_blocks}
        return {"name": self.name_blocks, **types, **shown}

    def _display_blocks(self) -> Iterator[list[str]]:
        assert self.nodes.display_names is not None
        for span in self._spans():
            yield list(map(self.spell_shown, self.nodes.display_names.tolist(span.start, span.stop)))

    def _spans(self) -> Iterator[slice]:
        count, dim = self.shape
        for span in runs(count, max(1, BLOCK_NUMBERS // max(dim, 16))):
            yield span
            hand_back()


def node_rows(embedding: Embedding, type_name: str | None) -> Rows:
    if type_name is None:
        return Rows(embedding.nodes, embedding.vectors)
    check_resident({"the list of the nodes of a type": 16 * len(embedding.nodes)})
    chosen = embedding.nodes.rows_of_type(type_name)
    return Rows(embedding.nodes.take(chosen), embedding.vectors, chosen)


def relation_rows(embedding: Embedding) -> Rows:
    if embedding.relation_vectors is None:
        raise OptionError("This model has no relation vectors. Leave out --relations to export its nodes.")
    names = embedding.relation_names or ["edge"]  # a graph with no relation column has one kind of edge
    return Rows(Nodes(Names.from_strings(names)), embedding.relation_vectors)
