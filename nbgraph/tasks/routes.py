"""Which nodes a question may be about, and what each may be offered, by their types."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError, UnknownNameError
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import Types, kinds_of, type_ids
from nbgraph.search.names import Key, find_keys, relation_ids
from nbgraph.system.console import log
from nbgraph.tasks.served import Served

Route = tuple[np.ndarray, Types]  # some relations, and the types that they lead to


class Routes:
    """The ways from an anchor to one side of an edge: under a relation or, given None, under any.

    An undirected edge may be asked for from either end. Its `usual` anchors are those that the edges had as they were
    given. If `one_way`, such an anchor is offered only what it led to then.
    """

    def __init__(self, model: Embedding, side: str, relation: str | None, type_name: str | None, one_way: bool) -> None:
        self._model, self._side = model, side
        if relation is not None:
            self.relations = relation_ids(model, [relation]).tolist()
        else:
            self.relations = list(range(len(model.graph.relation_names))) if learns_relations(model) else [ANY_RELATION]
        wanted = None if type_name is None else model.nodes.type_id(type_name)
        every, usual = (self._found(wanted, as_given) for as_given in (False, True))
        if not every:
            raise OptionError(f"No {side} of {relation or 'an edge'} is of type {type_name}. Leave out --type.")
        self.by_anchor = every | usual if one_way else every
        self.usual: Types = tuple(sorted(usual or every))

    def reached(self, anchor_types: Sequence[int]) -> Types:
        return tuple(sorted({each for own in anchor_types for _, types in self.by_anchor[own] for each in types}))

    def anchors(self, keys: Sequence[Key], required: bool, either_end: bool) -> np.ndarray:
        """Find the anchors' rows. A bare name is of a usual type or, failing that and with `either_end`, of another."""
        nodes = self._model.nodes
        rows = find_keys(nodes, keys, self.usual, required=False)
        if rows.min(initial=0) == UNKNOWN:
            absent = np.flatnonzero(rows == UNKNOWN)
            rows[absent] = self._elsewhere([keys[at] for at in absent.tolist()], required, either_end)
        for key in keys:
            if isinstance(key, tuple) and nodes.type_id(key[0]) not in self.by_anchor:
                fitting = self._spelt(sorted(self.by_anchor))
                raise OptionError(f"{key[1]!r} is of type {key[0]}, but such an edge needs a node of type {fitting}.")
        return rows

    def visitor_type(self, history: np.ndarray) -> int:
        """Return the type of an anchor that could have edges to all these nodes."""
        theirs = set(np.unique(type_ids(self._model, history)).tolist()) if self._model.nodes.type_names else {0}
        fitting = [each for each in self.usual if len(self.usual) == 1 or theirs <= set(self.reached([each]))]
        if len(fitting) != 1:
            cause = f"A visitor with this history could be a {self._spelt(fitting or self.usual)}."
            raise InputError(f"{cause} Give the relation, or the type to list.")
        return fitting[0]

    def _elsewhere(self, keys: list[Key], required: bool, either_end: bool) -> np.ndarray:
        nodes, others = self._model.nodes, tuple(sorted(self.by_anchor.keys() - set(self.usual)))
        rows = np.full(len(keys), UNKNOWN, np.int32)
        if others and (either_end or required):
            rows = find_keys(nodes, keys, others, required=False)
        if required:
            find_keys(nodes, [key for key, row in zip(keys, rows, strict=True) if row == UNKNOWN], self.usual, True)
        if len(found := rows[rows != UNKNOWN]):
            type_name, name = nodes.key(found[0])[0], nodes.names[found[0]]
            cause = f"There is no {self._spelt(self.usual)} named {name!r}"
            if not either_end:
                advice = f"To ask about that, say --name-type {type_name}, or ({type_name!r}, {name!r}) in Python."
                raise UnknownNameError(f"{cause}, only a {type_name}. {advice}")
            listed = self._spelt(self.reached([nodes.type_id(type_name)]))
            more = f" So with {len(found) - 1:,} more." * (len(found) > 1)
            log.warning(
                "%s. Took the %s of that name instead, so those listed are of type %s.%s",
                cause,
                type_name,
                listed,
                more,
            )
        return rows

    def _spelt(self, types: Sequence[int]) -> str:
        return " or ".join(self._model.nodes.type_names[each] for each in types)

    def _found(self, wanted: int | None, as_given: bool) -> dict[int, list[Route]]:
        relations: dict[int, dict[Types, list[int]]] = defaultdict(lambda: defaultdict(list))
        for relation in self.relations:
            for anchor, types in kinds_of(self._model).reach(relation, self._side, as_given).items():
                if wanted is None or wanted in types:
                    relations[anchor][types if wanted is None else (wanted,)].append(relation)
        return {anchor: [(np.array(own), types) for types, own in by.items()] for anchor, by in relations.items()}


def routes_for(served: Served, side: str, relation: Any, type_name: str | None, one_way: bool) -> Routes:
    key = side, None if relation is None else str(relation), type_name, one_way
    return served.once(key, lambda: Routes(served.model, *key))
