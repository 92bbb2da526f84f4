"""Resolves a query against the schema: which node types and relations it involves, and the rows of its names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError, UnknownNameError
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN, Nodes
from nbgraph.search.candidates import Types, relation_types
from nbgraph.search.names import Key, find_keys, is_many, keys_in, numbers_as, relation_ids
from nbgraph.system.blocks import Spans
from nbgraph.system.console import log
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import Query

Route = tuple[np.ndarray, Types]  # some relations, and the types that they lead to


class Routes:
    """For each type of anchor (the node that a query is about), the relations to try and the types they lead to.

    `usual` lists the types found at the anchor's end of the training edges, such as users in `user,item` rows. A name
    with no type is looked up among those, and its candidates are the types at the other end. An undirected edge can
    also be queried from its other end, by giving the node's type. Where items have genres, they are sources too; a
    number, or a name that the model lacks, is then taken for a user: see `main_pair`.
    """

    def __init__(self, model: Embedding, side: str, relation: str | None, type_name: str | None) -> None:
        self._model, self._side = model, side
        if relation is not None:
            self.relations = relation_ids(model, [relation]).tolist()
        else:
            self.relations = list(range(len(model.graph.relation_names))) if learns_relations(model) else [ANY_RELATION]
        wanted = None if type_name is None else model.nodes.type_id(type_name)
        both_ways, as_given = self._found(wanted, as_given=False), self._found(wanted, as_given=True)
        if not both_ways:
            raise OptionError(f"No {side} of {relation or 'an edge'} is of type {type_name}. Leave out --type.")
        self.by_anchor = both_ways | as_given
        self.usual: Types = tuple(sorted(as_given or both_ways))
        self.offered = _reached(self.by_anchor, self.usual)  # the types that the usual anchors lead to
        self._linked = self.by_anchor if wanted is None else self._found(None, False) | self._found(None, True)

    @classmethod
    def of(cls, served: Served, query: Query) -> "Routes":
        key = query.side, None if query.relation is None else str(query.relation), query.type
        return served.once(key, lambda: cls(served.model, *key))

    def main_pair(self, anchor_types: Sequence[int]) -> tuple[int, int]:
        """Return the type of anchor, among these, and the type of candidate that most questions are about."""
        turn = 1 if self._side == "target" else -1
        pairs: list[Any] = [(own, each)[::turn] for own in anchor_types for each in self.reached(own)]
        anchor, candidate = relation_types(self._model).main_pair(pairs)[::turn]
        return anchor, candidate

    def reached(self, anchor_type: int) -> Types:
        return _reached(self.by_anchor, [anchor_type])

    def anchors(self, keys: Sequence[Key], required: bool) -> np.ndarray:
        """Find the rows of named anchors. An absent name is an error if `required`, or else UNKNOWN."""
        nodes = self._model.nodes
        typed = self._numbers_typed(keys, self.usual, 0) if len(self.usual) > 1 else keys
        rows = find_keys(nodes, typed, self.usual, required=False)
        if rows.min(initial=0) == UNKNOWN:
            absent = np.flatnonzero(rows == UNKNOWN)
            if required:
                self._refuse(keys[absent[0]], typed[absent[0]])
            log.info("Names that the model lacks: %s, such as %r.", f"{len(absent):,}", keys[absent[0]])
        for key in keys:
            if isinstance(key, tuple) and nodes.type_id(key[0]) not in self.by_anchor:
                fitting = self._spelt(sorted(self.by_anchor))
                raise OptionError(f"{key[1]!r} is of type {key[0]}, but such an edge needs a node of type {fitting}.")
        return rows

    def anchor_types(self, rows: np.ndarray, keys: Sequence[Key]) -> np.ndarray:
        """Return the type of each anchor. One that is UNKNOWN has the type that its key gives, or else the main one."""
        nodes = self._model.nodes
        types = nodes.types_of(rows)
        if nodes.type_names and (absent := (rows == UNKNOWN).nonzero()[0].tolist()):
            named, main = {nodes.type_names[each]: each for each in self.by_anchor}, self.main_pair(self.usual)[0]
            types[absent] = [named.get(keys[at][0], main) if isinstance(keys[at], tuple) else main for at in absent]
        return types

    def candidates(self, keys: Sequence[Key], anchor_type: int) -> np.ndarray:
        """Find the rows of names among the nodes that may be offered to a type of anchor. Others are UNKNOWN."""
        types = self.reached(anchor_type)
        typed = self._numbers_typed(keys, [anchor_type], 1) if len(types) > 1 else keys
        return find_keys(self._model.nodes, typed, types, required=False)

    def histories(self, given: Sequence[Any], required: bool = False) -> tuple[Spans, np.ndarray]:
        """Return the rows of the known nodes in each history, in its order, and how many names each history had.

        If `required`, it is an error if a history has names and the model knows none of them.
        """
        nodes, types = self._model.nodes, _reached(self._linked, self.usual)
        listed = [keys_in(nodes, history, "history") for history in given]
        if len(types) > 1 and self._linked is self.by_anchor:
            listed = [self._numbers_typed(own, self.usual, 1) for own in listed]
        keys, sizes = [key for own in listed for key in own], np.array(list(map(len, listed)), int)
        rows, visitors = find_keys(nodes, keys, types, required=False), np.arange(len(listed)).repeat(sizes)
        visitors, known = visitors[rows != UNKNOWN], rows[rows != UNKNOWN]
        offsets = np.searchsorted(visitors, np.arange(len(listed) + 1))
        if len(absent := np.flatnonzero(rows == UNKNOWN)):
            for visitor in np.flatnonzero((sizes > 0) & (np.diff(offsets) == 0)) if required else ():
                find_keys(nodes, listed[visitor], types, required=True)  # which raises
            note = "Left out of the histories %s names that the model lacks, such as %r."
            log.warning(note, f"{len(absent):,}", keys[absent[0]])
        return Spans.between(offsets, known.astype(np.int32)), sizes

    def visitor_types(self, histories: Spans) -> np.ndarray:
        """Return, for each history, the type of anchor that could have edges to all its nodes."""
        if not self._model.nodes.type_names:
            return np.zeros(len(histories.bounds), int)
        types = self._model.nodes.types_of(histories.nodes).tolist()
        theirs = [frozenset(types[start:stop]) for start, stop in histories.bounds.tolist()]
        found = {own: self._visitor_type(own) for own in set(theirs)}
        return np.array([found[own] for own in theirs], int)

    def _visitor_type(self, theirs: frozenset[int]) -> int:
        for types in self.usual, self.by_anchor:
            if fitting := [each for each in types if theirs <= set(_reached(self._linked, [each]))]:
                return fitting[0] if len(fitting) == 1 else self.main_pair(fitting)[0]
        cause = f"A history has nodes of type {self._spelt(sorted(theirs))}, and no one type has edges to all of them."
        raise InputError(f"{cause} Leave some out, or check their types.")

    def _numbers_typed(self, keys: Sequence[Key], anchor_types: Sequence[int], end: int) -> list[Key]:
        """Give numbers the main pair's type of anchor (end 0) or of candidate (1), if it is one of users and items."""
        main = self.main_pair(anchor_types)
        if main[self._side != "target"] not in relation_types(self._model).only_sources:
            return list(keys)
        return numbers_as(self._model.nodes.type_names[main[end]], keys)

    def _refuse(self, given: Key, typed: Key) -> None:
        """Raise the error for an anchor that was not found, with a hint if another type has its name."""
        nodes = self._model.nodes
        for type_name in (nodes.type_names[each] for each in self.by_anchor if nodes.type_names):
            if isinstance(given, str) and nodes.has((type_name, given)):
                sought = self._spelt(self.usual) if isinstance(typed, str) else typed[0]
                raise UnknownNameError(
                    f"There is no {sought} named {given!r}, only a {type_name}. "
                    f"To ask about that, say --name-type {type_name}, or ({type_name!r}, {given!r}) in Python."
                )
        find_keys(nodes, [typed], self.usual, required=True)

    def _spelt(self, types: Sequence[int]) -> str:
        return " or ".join(self._model.nodes.type_names[each] for each in types)

    def _found(self, wanted: int | None, as_given: bool) -> dict[int, list[Route]]:
        relations: dict[int, dict[Types, list[int]]] = defaultdict(lambda: defaultdict(list))
        for relation in self.relations:
            for anchor, types in relation_types(self._model).reach(relation, self._side, as_given).items():
                if wanted is None or wanted in types:
                    relations[anchor][types if wanted is None else (wanted,)].append(relation)
        return {anchor: [(np.array(own), types) for types, own in by.items()] for anchor, by in relations.items()}


def _reached(routes: dict[int, list[Route]], anchor_types: Sequence[int]) -> Types:
    return tuple(sorted({each for own in anchor_types for _, types in routes[own] for each in types}))


def listed_histories(nodes: Nodes, given: Any) -> tuple[Sequence[Any], bool]:
    """Return a list of histories, and whether it was given as one. A plain list of names is a single history."""
    listed = list(given) if is_many(nodes, given) else [given]
    are_lists = {is_many(nodes, each) for each in listed}
    if len(are_lists) > 1:
        raise OptionError("histories mixes names with lists of names. Give a list for each visitor.")
    return ([listed], False) if False in are_lists else (listed, True)
