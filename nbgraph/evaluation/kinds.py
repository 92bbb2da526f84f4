"""Which types of node each relation joins. Untyped nodes are all of type 0."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from weakref import WeakKeyDictionary

import numpy as np

from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import feature_type
from nbgraph.system.blocks import gather, groups, paced

Types = tuple[int, ...]  # ascending


class Kinds:
    """The kinds of edge in a model. Where neither its config nor its edges tell, any two ordinary types will do."""

    def __init__(self, model: Embedding) -> None:
        entities, self._directed = model.options.get("entities", {}), model.graph.directed
        features = {feature_type(name) for name, entity in entities.items() if entity.get("featurized")}
        self._ordinary = tuple(at for at, name in enumerate(model.nodes.type_names or [""]) if name not in features)
        self._pairs: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for relation, source, target in _joined(model) if model.nodes.type_names else ():
            self._pairs[relation].add((source, target))
            self._pairs[ANY_RELATION].add((source, target))
        self._reaches: dict[tuple[int, str, bool], Mapping[int, Types]] = {}

    def reach(self, relation: int, side: str, as_given: bool = False) -> Mapping[int, Types]:
        """Return the candidates' types by the anchor's. An undirected edge leads both ways, unless `as_given`."""
        key = relation if relation in self._pairs else ANY_RELATION - 1, side, as_given or self._directed
        if key not in self._reaches:
            reach = defaultdict(list)
            pairs = {pair if side == "target" else pair[::-1] for pair in self._pairs.get(relation, ())}
            for anchor, candidate in sorted(pairs if key[2] else pairs | {pair[::-1] for pair in pairs}):
                reach[anchor].append(candidate)
            found = {anchor: tuple(types) for anchor, types in reach.items()}
            self._reaches[key] = found or dict.fromkeys(self._ordinary, self._ordinary)
        return self._reaches[key]

    def pairs(self, relation: int) -> list[tuple[int, int]]:
        return [
            (source, target) for source, targets in self.reach(relation, "target", True).items() for target in targets
        ]

    def sources(self, relation: int) -> Types:
        return tuple(self.reach(relation, "target", as_given=True))

    def targets(self, relation: int) -> Types:
        return tuple(self.reach(relation, "source", as_given=True))


_found: WeakKeyDictionary[Embedding, Kinds] = WeakKeyDictionary()


def kinds_of(model: Embedding) -> Kinds:
    """Return a model's kinds, which are found once, since that goes through its edges."""
    return _found.get(model) or _found.setdefault(model, Kinds(model))


def type_ids(model: Embedding, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), np.int32) if model.nodes.type_ids is None else gather(model.nodes.type_ids, rows)


def are_possible(model: Embedding, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Say whether each edge's relation ever joins the types of its ends. Only a model of relations rules any out."""
    count, possible = len(model.nodes.type_names), np.ones(len(sources), bool)
    for own in groups(relations) if count > 1 and learns_relations(model) else ():
        reach = kinds_of(model).reach(int(relations[own[0]]), "target")
        joined = [source * count + target for source, others in reach.items() for target in others]
        possible[own] = np.isin(type_ids(model, sources[own]) * count + type_ids(model, targets[own]), joined)
    return possible


def _joined(model: Embedding) -> Iterator[tuple[int, int, int]]:
    """Yield relations with the types of a source and a target: as the config states them, or else as edges have."""
    graph, table, stated = model.graph, model.options.get("relations", {}), set()
    for relation, name in enumerate(graph.relation_names):
        if table.get(name, {}).keys() >= {"source", "target"}:
            stated.add(relation)
            yield relation, model.nodes.type_id(table[name]["source"]), model.nodes.type_id(table[name]["target"])
    count = len(model.nodes.type_names)
    for part in () if stated and len(stated) == len(graph.relation_names) else paced(graph.sources):
        keys = type_ids(model, graph.sources[part]).astype(np.int64) * count + type_ids(model, graph.targets[part])
        keys += count**2 * (ANY_RELATION if graph.relations is None else graph.relations[part].astype(np.int64))
        for key in np.unique(keys[np.append(True, keys[1:] != keys[:-1])]).tolist():
            if (relation := key // count**2) not in stated:
                yield relation, *divmod(key % count**2, count)
