"""The named vectors that an export writes, and the rules for escaping their names in each format.

The rows are read a block at a time, so that the vectors are never all in memory.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple, TypeVar

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.formulas import escape_formula
from nbgraph.model import Embedding
from nbgraph.nodes import Names, Nodes
from nbgraph.system.blocks import gather, slices
from nbgraph.system.budget import check_resident, release_pages

BLOCK_NUMBERS = 1 << 20  # floats in a block of rows
FLOAT = np.dtype("<f4")
_MOST_REPEATED_HASHES = 1000  # hash collisions to examine; one true clash is enough to report

Blocks = Callable[[], Iterator[list[str]]]  # each call starts a new pass over a column of text
_Key = tuple[str | None, str]  # a node's type and name
_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Rows:
    """Nodes and their vectors. Every `_blocks` method yields blocks of the same rows, so they can be zipped."""

    nodes: Nodes
    table: np.ndarray
    chosen: np.ndarray | None = None  # the row of `table` for each of `nodes`; None for all of them
    relations: "Rows | None" = None  # for a format that holds them beside the nodes
    spell: Callable[[str], str] = str  # how the format writes a name or a type
    spell_display_name: Callable[[str], str] = str  # how it writes a display name

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.nodes), self.table.shape[1]

    @property
    def mixes_types(self) -> bool:
        types = self.nodes.type_ids
        return types is not None and len(types) > 0 and bool(types[0] != types[-1])  # nodes are sorted by type

    def vector_blocks(self) -> Iterator[np.ndarray]:
        for span in self._spans():
            block = self.table[span] if self.chosen is None else gather(self.table, self.chosen[span])
            yield np.ascontiguousarray(block, FLOAT)

    def name_blocks(self) -> Iterator[list[str]]:
        return self._spelt_blocks(self.nodes.names, self.spell)

    def type_blocks(self) -> Iterator[list[str]]:
        assert self.nodes.type_ids is not None
        type_names = list(map(self.spell, self.nodes.type_names))
        for span in self._spans():
            yield [type_names[i] for i in self.nodes.type_ids[span].tolist()]

    def columns(self) -> dict[str, Blocks]:
        """Return the columns of text by heading: the names, and any types and display names."""
        columns: dict[str, Blocks] = {"name": self.name_blocks}
        if self.nodes.type_ids is not None:
            columns["type"] = self.type_blocks
        if self.nodes.display_names is not None:
            columns["display_name"] = partial(self._spelt_blocks, self.nodes.display_names, self.spell_display_name)
        return columns

    def _spelt_blocks(self, names: Names, spell: Callable[[str], str]) -> Iterator[list[str]]:
        return (list(map(spell, names.tolist(span.start, span.stop))) for span in self._spans())

    def _spans(self) -> Iterator[slice]:
        count, dim = self.shape
        for span in slices(count, max(1, BLOCK_NUMBERS // max(dim, 16))):
            yield span
            release_pages()


def node_rows(embedding: Embedding, type_name: str | None) -> Rows:
    """Return a model's nodes of one type, or all of them."""
    nodes = embedding.graph.nodes
    if type_name is None:
        return Rows(nodes, embedding.vectors)
    check_resident({"the list of the nodes of a type": 16 * len(nodes)})
    chosen = nodes.rows_of_type(type_name)
    return Rows(nodes.take(chosen), embedding.vectors, chosen)


def relation_rows(embedding: Embedding) -> Rows:
    if embedding.relation_vectors is None:
        raise OptionError("This model has no relation vectors. Leave out --relations to export its nodes.")
    names = embedding.graph.relation_names or ["edge"]  # a graph with no relation column has one kind of edge
    return Rows(Nodes(Names.from_strings(names)), embedding.relation_vectors)


class NameRules(NamedTuple):
    """A format's restrictions on node names and types."""

    forbidden: str = r"(?!)"  # a pattern for what no name may contain; this one matches nothing
    holds_types: bool = True
    opens_in_spreadsheets: bool = False


@dataclass
class Speller:
    """Adapts names to one format: replaces or refuses forbidden characters, and escapes spreadsheet formulas."""

    format_name: str
    rules: NameRules
    replacement: str | None  # the character that stands for a forbidden one; None refuses the name
    escapes_formulas: bool
    altered: int = 0  # how many names `applied_to` has changed
    example: str = ""  # the first of those changes

    def applied_to(self, rows: Rows) -> Rows:
        """Return the rows with names adapted to the format. Raise if a name cannot be written, or two would collide."""
        spell, altered_before = self._spelling(), self.altered
        for _, name in _keys(rows):
            if (new := spell(name)) != name:
                self.altered += 1
                self.example = self.example or f"{name!r} as {new!r}"
        if self.altered > altered_before and (nodes := _clashing_nodes(rows, lambda key: (key[0], spell(key[1])))):
            raise _clash_error(nodes[0][1], nodes[1][1], spell)
        if self.rules.holds_types:
            if types := _first_clash(rows.nodes.type_names, spell):
                raise _clash_error(types[1], types[0], spell)
        elif rows.mixes_types and (nodes := _clashing_nodes(rows, lambda key: spell(key[1]))):
            (first_type, name), (second_type, _) = nodes
            raise InputError(
                f"The types {first_type!r} and {second_type!r} both have a node written {spell(name)!r}, and the "
                f"{self.format_name} format has no room for types. Export one at a time with --type, or choose "
                "another format."
            )
        forbidden, escape = re.compile(self.rules.forbidden), escape_formula if self.escapes_formulas else str
        return replace(rows, spell=spell, spell_display_name=lambda name: name and escape(forbidden.sub(" ", name)))

    def _spelling(self) -> Callable[[str], str]:
        forbidden, replacement = re.compile(self.rules.forbidden), self.replacement
        if replacement is not None and (len(replacement) != 1 or not replacement.isprintable() or replacement == " "):
            raise OptionError(f"--replace takes one visible character, such as _, not {replacement!r}.")

        def spell(name: str) -> str:
            if found := forbidden.search(name):
                if replacement is None:
                    cause = f"it has {found.group()!r} in it" if name.strip() else "it is blank"
                    fault = f"The {self.format_name} format cannot hold the name {name!r}: {cause}."
                    raise InputError(f"{fault} Pass --replace _ to write _ instead, or choose another format.")
                name = forbidden.sub(lambda _: replacement, name)
            return escape_formula(name) if self.escapes_formulas else name

        return spell


def _keys(rows: Rows) -> Iterator[_Key]:
    types = chain.from_iterable(rows.type_blocks()) if rows.mixes_types else repeat(None)
    return zip(types, chain.from_iterable(rows.name_blocks()), strict=False)


def _clashing_nodes(rows: Rows, written: Callable[[_Key], Hashable]) -> tuple[_Key, _Key] | None:
    """Find two nodes that would be written alike. Hashes are compared first, to keep few names in memory."""
    check_resident({"a hash of each name": 18 * len(rows.nodes)})
    hashes = np.fromiter((hash(written(key)) for key in _keys(rows)), np.int64, len(rows.nodes))
    hashes.sort()
    repeated = set(hashes[1:][hashes[1:] == hashes[:-1]][:_MOST_REPEATED_HASHES].tolist())
    return _first_clash((key for key in _keys(rows) if hash(written(key)) in repeated), written) if repeated else None


def _first_clash(items: Iterable[_Item], written: Callable[[_Item], Hashable]) -> tuple[_Item, _Item] | None:
    seen: dict[Hashable, _Item] = {}
    for item in items:
        if (earlier := seen.setdefault(written(item), item)) != item:
            return earlier, item
    return None


def _clash_error(name: str, other: str, spell: Callable[[str], str]) -> InputError:
    cause = f"{name!r} and {other!r} would both be written {spell(name)!r}."
    return InputError(f"{cause} Give --replace another character.")
