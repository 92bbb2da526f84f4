"""Resolves a query against the schema: which node types and relations it involves, and the rows of its names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError, UnknownNameError
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN, Nodes
from nbgraph.search.candidates import Types, relation_types
from nbgraph.search.names import find_keys, is_many, keys_in, relation_ids
from nbgraph.system.blocks import Spans
from nbgraph.system.console import log
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import Query

Route = tuple[np.ndarray, Types]  # some relations, and the types that they lead to


class Routes:
    """For each type of anchor (the node that a query is about), the relations to try and the types they lead to.

    `usual` lists the types found at the anchor's end of the training edges, such as users in `user,item` rows. A name
    with no type is looked up among those, and its candidates are the types at the other end. An undirected edge can
    also be queried from its other end, by giving the node's type.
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
        self.offered = self._reached(self.usual)  # the types that the usual anchors lead to

    @classmethod
    def of(cls, served: Served, query: Query) -> "Routes":
        key = query.side, None if query.relation is None else str(query.relation), query.type
        return served.once(key, lambda: cls(served.model, *key))

    def anchors(self, given: Any, required: bool) -> np.ndarray:
        """Find the rows of one or many named anchors. An absent name is an error if `required`, or else UNKNOWN."""
        nodes = self._model.nodes
        rows = find_keys(nodes, keys := keys_in(nodes, given, "sources"), self.usual, required=False)
        if rows.min(initial=0) == UNKNOWN:
            absent = [key for key, row in zip(keys, rows, strict=True) if row == UNKNOWN]
            if required:
                self._refuse(absent)
            log.info("Names that the model lacks: %s, such as %r.", f"{len(absent):,}", absent[0])
        for key in keys:
            if isinstance(key, tuple) and nodes.type_id(key[0]) not in self.by_anchor:
                fitting = self._spelt(sorted(self.by_anchor))
                raise OptionError(f"{key[1]!r} is of type {key[0]}, but such an edge needs a node of type {fitting}.")
        return rows

    def histories(self, given: Sequence[Any], required: bool) -> tuple[Spans, np.ndarray]:
        """Return the sorted, distinct rows of the known nodes in each history, and how many names each history had.

        If `required`, it is an error if a history has names and the model knows none of them.
        """
        nodes = self._model.nodes
        listed = [keys_in(nodes, history, "history") for history in given]
        keys, sizes = [key for own in listed for key in own], np.array(list(map(len, listed)), int)
        rows, visitors = find_keys(nodes, keys, self.offered, required=False), np.arange(len(listed)).repeat(sizes)
        visitors, known = np.divmod(np.unique((visitors * len(nodes) + rows)[rows != UNKNOWN]), len(nodes))
        offsets = np.searchsorted(visitors, np.arange(len(listed) + 1))
        if len(absent := np.flatnonzero(rows == UNKNOWN)):
            for visitor in np.flatnonzero((sizes > 0) & (np.diff(offsets) == 0)) if required else ():
                find_keys(nodes, listed[visitor], self.offered, required=True)  # which raises
            note = "Left out of the histories %s names that the model lacks, such as %r."
            log.warning(note, f"{len(absent):,}", keys[absent[0]])
        return Spans.between(offsets, known.astype(np.int32)), sizes

    def visitor_type(self, history: np.ndarray) -> int:
        """Return the one type of anchor that could have edges to all these nodes."""
        theirs = set(np.unique(self._model.nodes.types_of(history)).tolist()) if self._model.nodes.type_names else {0}
        fitting = [each for each in self.usual if len(self.usual) == 1 or theirs <= set(self._reached([each]))]
        if len(fitting) != 1:
            cause = f"A visitor with this history could be a {self._spelt(fitting or self.usual)}."
            raise InputError(f"{cause} Give the relation, or the type to list.")
        return fitting[0]

    def _refuse(self, absent: list[Any]) -> None:
        """Raise the error for names not found in the `usual` types, with a hint if another type has the first name."""
        nodes, others = self._model.nodes, tuple(sorted(self.by_anchor.keys() - set(self.usual)))
        if others and (row := find_keys(nodes, absent[:1], others, required=False)[0]) != UNKNOWN:
            type_name, name = nodes.key(row)[0], nodes.names[row]
            raise UnknownNameError(
                f"There is no {self._spelt(self.usual)} named {name!r}, only a {type_name}. "
                f"To ask about that, say --name-type {type_name}, or ({type_name!r}, {name!r}) in Python."
            )
        find_keys(nodes, absent, self.usual, required=True)

    def _reached(self, anchor_types: Sequence[int]) -> Types:
        return tuple(sorted({each for own in anchor_types for _, types in self.by_anchor[own] for each in types}))

    def _spelt(self, types: Sequence[int]) -> str:
        return " or ".join(self._model.nodes.type_names[each] for each in types)

    def _found(self, wanted: int | None, as_given: bool) -> dict[int, list[Route]]:
        relations: dict[int, dict[Types, list[int]]] = defaultdict(lambda: defaultdict(list))
        for relation in self.relations:
            for anchor, types in relation_types(self._model).reach(relation, self._side, as_given).items():
                if wanted is None or wanted in types:
                    relations[anchor][types if wanted is None else (wanted,)].append(relation)
        return {anchor: [(np.array(own), types) for types, own in by.items()] for anchor, by in relations.items()}


def listed_histories(nodes: Nodes, given: Any) -> tuple[Sequence[Any], bool]:
    """Return a list of histories, and whether it was given as one. A plain list of names is a single history."""
    listed = list(given) if is_many(nodes, given) else [given]
    are_lists = {is_many(nodes, each) for each in listed}
    if len(are_lists) > 1:
        raise OptionError("histories mixes names with lists of names. Give a list for each visitor.")
    return ([listed], False) if False in are_lists else (listed, True)
