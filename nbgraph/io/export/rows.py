"""What an export writes, handed out a block at a time so that the vectors are never all in memory.

Fits names to a format: refuses or replaces what it cannot hold, and keeps spreadsheets from running them.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.model import Embedding
from nbgraph.nodes import Names, Nodes
from nbgraph.system.blocks import gather, runs
from nbgraph.system.budget import check_resident, hand_back

BLOCK_NUMBERS = 1 << 20
FLOAT = np.dtype("<f4")

Blocks = Callable[[], Iterator[list[str]]]

# Apostrophes already in front are looked past, so that `=1` and `'=1` stay apart once each has gained one.
_FORMULA = re.compile(r"'*(?![+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\Z)([\t\r]|\s*[=+\-@])")

_MOST_SUSPECTS = 1000

_Key = tuple[str | None, str]  # a type and a name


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


@dataclass(frozen=True)
class NameRules:
    forbidden: str = r"(?!)"  # a pattern; this one matches nothing
    holds_types: bool = True
    opens_in_spreadsheets: bool = False


@dataclass
class Changes:
    """How many names were altered, and the first of them."""

    count: int = 0
    example: str = ""


def fit_names(
    rows: Rows, rules: NameRules, format_name: str, replacement: str | None, exact: bool
) -> tuple[Rows, Changes]:
    """Return the rows as the format will spell them. Raises if a name cannot be written, or two would become one."""
    spell = _speller(rules, format_name, replacement, exact)
    changes = Changes()
    for _, name in _keys(rows):
        if (new := spell(name)) != name:
            changes.count += 1
            changes.example = changes.example or f"{name!r} as {new!r}"
    if changes.count:
        _check_renamed_apart(rows, spell)
    if rules.holds_types:
        _check_types_apart(rows, spell)
    elif rows.mixes_types:
        _check_apart_without_types(rows, spell, format_name)
    forbidden, guard = re.compile(rules.forbidden), guarded if rules.opens_in_spreadsheets and not exact else str
    return replace(rows, spell=spell, spell_shown=lambda name: name and guard(forbidden.sub(" ", name))), changes


def guarded(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run."""
    return "'" + name if _FORMULA.match(name) else name


def _speller(rules: NameRules, format_name: str, replacement: str | None, exact: bool) -> Callable[[str], str]:
    forbidden = re.compile(rules.forbidden)
    guard = rules.opens_in_spreadsheets and not exact
    if replacement is not None and (len(replacement) != 1 or not replacement.isprintable() or replacement == " "):
        raise OptionError(f"--replace takes one visible character, such as _, not {replacement!r}.")

    def spell(name: str) -> str:
        if found := forbidden.search(name):
            if replacement is None:
                cause = f"it has {found.group()!r} in it" if name.strip() else "it is blank"
                fault = f"The {format_name} format cannot hold the name {name!r}: {cause}."
                raise InputError(f"{fault} Pass --replace _ to write _ instead, or choose another format.")
            name = forbidden.sub(lambda _: replacement, name)
        return guarded(name) if guard else name

    return spell


def _keys(rows: Rows) -> Iterator[_Key]:
    types = chain.from_iterable(rows.type_blocks()) if rows.mixes_types else repeat(None)
    return zip(types, chain.from_iterable(rows.name_blocks()), strict=False)


def _suspects(rows: Rows, written: Callable[[_Key], Hashable]) -> Iterator[_Key]:
    """Yield some nodes that would be written alike, if any would. Going by hashes spares keeping every name."""
    check_resident({"a hash of each name": 18 * len(rows.nodes)})
    hashes = np.fromiter((hash(written(key)) for key in _keys(rows)), np.int64, len(rows.nodes))
    hashes.sort()
    repeated = set(hashes[1:][hashes[1:] == hashes[:-1]][:_MOST_SUSPECTS].tolist())
    return (key for key in (_keys(rows) if repeated else ()) if hash(written(key)) in repeated)


def _check_renamed_apart(rows: Rows, spell: Callable[[str], str]) -> None:
    seen: dict[_Key, str] = {}
    for type_name, name in _suspects(rows, lambda key: (key[0], spell(key[1]))):
        if (other := seen.setdefault((type_name, spell(name)), name)) != name:
            raise _collision(other, name, spell(name))


def _check_types_apart(rows: Rows, spell: Callable[[str], str]) -> None:
    seen: dict[str, str] = {}
    for type_name in rows.nodes.type_names:
        if (other := seen.setdefault(spell(type_name), type_name)) != type_name:
            raise _collision(type_name, other, spell(type_name))


def _check_apart_without_types(rows: Rows, spell: Callable[[str], str], format_name: str) -> None:
    seen: dict[str, str | None] = {}
    for type_name, name in _suspects(rows, lambda key: spell(key[1])):
        if (other := seen.setdefault(spell(name), type_name)) != type_name:
            raise InputError(
                f"The types {other!r} and {type_name!r} both have a node written {spell(name)!r}, and the "
                f"{format_name} format has no room for types. Export one at a time with --type, or choose "
                "another format."
            )


def _collision(name: str, other: str, new: str) -> InputError:
    return InputError(f"{name!r} and {other!r} would both be written {new!r}. Give --replace another character.")
