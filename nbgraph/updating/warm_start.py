"""A run's first parameters, taken from a model by name.

The options of a run that starts from a model.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.optimizers import ADAGRAD, Rows
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph
from nbgraph.model import Embedding, inferred_rows, trained_on
from nbgraph.nodes import UNKNOWN
from nbgraph.options.declarations import declared, flag
from nbgraph.options.operators import operators_of
from nbgraph.options.training import TABLES, Options
from nbgraph.system.blocks import gather, groups, paced
from nbgraph.system.console import log
from nbgraph.tables import STATE, Tables, averaged, converted, widened
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan
from nbgraph.updating.neighbor_means import Arcs, Fetch, arcs_of, spread
from nbgraph.updating.node_matching import matching_rows

# Of Adagrad's sums. Without them the first step would wipe a row out; with all, the rate would dwindle over the runs.
SUMS_KEPT = 0.5
_MANY_DROPPED = 0.1  # of the old nodes
_SAMPLED = 1000  # of them, to tell what a low one is

_WARMUP = 0.2
_OWN = {
    "features",
    "id_column",
    "valid",
    "seed",
    "threads",
    "device",
    "device_memory",
    "device_slots",
    "trainers",
    "sync_every",
    "cluster",
}
_OWN |= {"partitions", "slots", "sweeps", "bucket_order"}  # a run settles them for its own graph and machine


class WarmStart(Start):
    """Starts each node from its rows in the old tables. A node with none starts at its neighbours' mean or, if it
    reaches none of the old nodes, at random.
    """

    def __init__(self, model: Embedding, plan: Plan) -> None:
        graph = plan.graph
        if bool(model.nodes.type_names) != bool(graph.nodes.type_names):
            having, lacking = ("--init model's", "graph's") if model.nodes.type_names else ("graph's", "--init model's")
            raise InputError(f"The {having} nodes have types, and the {lacking} have none. Read the edges alike.")
        self.model, self.plan, self.old_rows = model, plan, matching_rows(model.nodes, graph.nodes)
        kept = int(np.count_nonzero(self.old_rows != UNKNOWN))
        if not kept:
            raise InputError(
                f"None of the graph's nodes is in the --init model: they look like {graph.nodes.key(0)!r}, and the "
                f"model's like {model.nodes.key(0)!r}. Check how the edges were read, or train without --init."
            )
        self.counts = {"kept": kept, "new": graph.node_count - kept, "dropped": len(model.vectors) - kept}
        log.info("Nodes from the --init model: %s kept, %s new, %s dropped.", *map("{:,}".format, self.counts.values()))
        if self.counts["dropped"] > _MANY_DROPPED * len(model.vectors):
            log.warning(
                "The new model will lack %s of the old one's %s nodes, since --init keeps only the nodes and edges "
                "that it is given. To add edges and drop nothing, use `nbgraph update`.",
                f"{self.counts['dropped']:,}",
                f"{len(model.vectors):,}",
            )
        if plan.options.holdout:
            log.info("The --init model may have trained on edges that are now set aside, which flatters their figures.")
        self.old_rows[np.isin(self.old_rows, self.lacking_rows())] = UNKNOWN
        self._tables = averaged(model.tables, model.shared)[0] if model.tables else None
        self._new, self._low_sums = np.flatnonzero(self.old_rows == UNKNOWN), dict[str, float]()
        self._guesses, self._reached = dict[str, np.ndarray](), np.zeros(len(self._new), bool)
        if plan.objective.widths and len(self._new):
            arcs = arcs_of(graph, self._new)
            for name, floats in plan.objective.widths.items():
                self._guesses[name], self._reached = self.guess(arcs, partial(self.known, name), floats)

    def lacking_rows(self) -> np.ndarray:
        """Return the old model's nodes that have nothing to start from."""
        return inferred_rows(self.model)

    def known(self, name: str, nodes: np.ndarray) -> np.ndarray:
        """Return a table's first rows for nodes that the old model has."""
        return self._from_table(name, self.old_rows[nodes])

    def guess(self, arcs: Arcs, known: Fetch, floats: int) -> tuple[np.ndarray, np.ndarray]:
        """Return rows for the other nodes, and whether each was reached."""
        return spread(arcs, known, floats)

    def for_kernels(self, rows: np.ndarray, type_id: int) -> np.ndarray:
        """Return known or guessed rows in the form that the kernels train."""
        return rows

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        layout = self.plan.layout
        for kind, (start, count) in enumerate(zip(layout.starts[part], layout.counts[part], strict=True)):
            for name, table in tables.items():
                values, state = table.values[start : start + count, : table.floats], table.state[start : start + count]
                for block in paced(values):
                    nodes = layout.nodes_at(kind, part, np.arange(*block.indices(count)))
                    filled, rows = self._first_rows(name, nodes)
                    values[block][filled] = converted(self.for_kernels(rows, kind), values.dtype)
                    if table.optimizer == ADAGRAD:
                        state[block][filled] = self._sums(name, self.old_rows[nodes[filled]])

    def _first_rows(self, name: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the nodes have a first row, and those rows."""
        known = self.old_rows[nodes] != UNKNOWN
        places, filled = np.searchsorted(self._new, nodes[~known]), known.copy()
        filled[~known] = self._reached[places]
        found = self.known(name, nodes[known])
        rows = np.empty((len(nodes), found.shape[1]), np.float32)
        rows[known] = found
        if len(places):
            rows[~known] = gather(self._guesses[name], places)
        return filled, rows[filled]

    def _sums(self, name: str, old_rows: np.ndarray) -> Any:
        """Return Adagrad's first sums. A row that has none gets those of a little-used one."""
        if not self._tables or self.model.options["optimizer"] != "adagrad":
            return 0
        if name not in self._low_sums:
            step = len(self.model.vectors) // _SAMPLED + 1
            some = np.concatenate([part[name + STATE][::step].copy() for part in self._tables.parts])
            self._low_sums[name] = float(np.quantile(some, 0.1))
        sums = np.full((len(old_rows), 1), self._low_sums[name], np.float32)
        trained = (old_rows != UNKNOWN) & ~np.isin(old_rows, inferred_rows(self.model))
        sums[trained] = self._from_table(name + STATE, old_rows[trained])
        return SUMS_KEPT * sums

    def _from_table(self, name: str, old_rows: np.ndarray) -> np.ndarray:
        assert self._tables
        return _rows_at(self._tables, name, old_rows - np.searchsorted(inferred_rows(self.model), old_rows))


def _rows_at(tables: Tables, name: str, nodes: np.ndarray) -> np.ndarray:
    types, parts, places = tables.layout.locate(nodes)
    places = places + tables.layout.starts[parts, types]
    if len(tables.parts) == 1:
        return widened(gather(tables.parts[0][name], places))
    rows = np.empty((len(nodes), tables.parts[1][name].shape[1]), np.float32)
    for chosen in groups(parts):
        rows[chosen] = widened(gather(tables.parts[parts[chosen[0]]][name], places[chosen]))
    return rows


def inherited_options(model: Embedding, kind: type[Options], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options chosen for the model, under those that are `given`. What was left to a default is so again,
    since defaults follow the graph's size and each other. The tables are left to `inherited_tables`.
    """
    had = {**model.report.get("trained_with", {}), **model.options}
    method = given.get("method", had["method"])
    if not kind.can_start_from(method, had["method"]):
        raise _mismatch("--method", had["method"], method)
    for name in kind.ROW_OPTIONS:
        if name in had and given.get(name, had[name]) != had[name]:
            raise _mismatch(flag(name), had[name], given[name])
    stale = _outdated(had, given)
    kept = {
        name: had[name]
        for name, option in declared(kind).items()
        if name in had.keys() - _OWN - stale and option.applies_to(method)
        if name in ("method", *kind.ROW_OPTIONS) or _was_chosen(model, kind, had, name)
    }
    return kept | dict(given)


def with_warmup(model: Embedding, kind: type[Options], options: dict[str, Any]) -> dict[str, Any]:
    """Adagrad's first step on a row is the whole rate, however good the row, unless it has sums to go on from."""
    had = {**model.report.get("trained_with", {}), **model.options}
    optimizer = options.get("optimizer", kind.defaults(options, 1, 1)["optimizer"])
    if optimizer == "adagrad" and not (model.tables and had["optimizer"] == optimizer):
        options.setdefault("warmup", _WARMUP)
    return options


def _outdated(had: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """Return the options that no longer suit, now that others have changed."""
    changed = {name: value for name, value in given.items() if value != had.get(name)}
    reasons = {
        ("lr", "relation_lr"): "optimizer" in changed,
        ("margin",): "loss" in changed,
        ("patience",): changed.get("holdout") == 0 or "valid" in had,
        ("holdout",): "valid" in changed,
        ("batch_negatives",): changed.get("negatives") == "all",
        ("average_kind", "average_span"): changed.get("average_parameters") is False,
    }
    return {name for names, holds in reasons.items() if holds for name in names}


def _was_chosen(model: Embedding, kind: type[Options], had: Mapping[str, Any], name: str) -> bool:
    """Say whether an option was asked for. Of a model that does not record that, whether it is not the default."""
    if "asked" in model.report:
        return name in model.report["asked"]
    if name == "average_span":
        return had[name] != had["epochs"] / 5
    nodes, edges = trained_on(model)
    others = {other: value for other, value in had.items() if other != name}
    defaults = (kind.defaults(each, nodes, edges or 1) for each in (others, others | {"partitions": 1}))
    return all(each.get(name, declared(kind)[name].default) != had[name] for each in defaults)


def inherited_tables(model: Embedding, graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the relations and entities: the model's that the graph still has, under any that are given."""
    old = {table: model.options.get(table, {}) for table in TABLES}
    new = {table: given.get(table, {}) for table in TABLES}
    relations = _overlaid(old["relations"], new["relations"], graph.relation_names)
    types = {*graph.nodes.type_names, *(each.get(end) for each in relations.values() for end in ("source", "target"))}
    entities = _overlaid(old["entities"], new["entities"], types)
    for name in filter(types.__contains__, model.nodes.type_names):
        before, now = (_separator(each.get(name, {})) for each in (old["entities"], entities))
        if before != now:
            raise _mismatch(f"entities.{name}", old["entities"].get(name, "plain"), entities[name])
    if "operator" in model.options:
        names = [name for name in graph.relation_names if name in model.graph.relation_names]
        tables = old["relations"], relations
        operators = (operators_of({**model.options, "relations": each}, names) for each in tables)
        for name, before, now in zip(names, *operators, strict=False):
            if before != now:
                raise _mismatch(f"relations.{name}.operator", before, now)
    return {"relations": relations, "entities": entities}


def _overlaid(old: Mapping[str, Any], new: Mapping[str, Any], present: Any) -> dict[str, Any]:
    return {name: old.get(name, {}) | new.get(name, {}) for name in [*filter(present.__contains__, old), *new]}


def _separator(entity: Mapping[str, Any]) -> str | None:
    return entity.get("separator", " ") if entity.get("featurized") else None


def _mismatch(what: str, had: Any, given: Any) -> OptionError:
    cure = "Leave that out, or train without --init."
    return OptionError(f"The --init model has {what} {had}, and its rows are of no use with {given}. {cure}")
