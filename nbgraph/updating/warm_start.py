"""Warm start (--init): takes initial parameters, matched by node name, and options from an older model."""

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
from nbgraph.system.blocks import gather, groups, row_blocks
from nbgraph.system.console import log
from nbgraph.tables import STATE, averaged, converted, widened
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan
from nbgraph.updating.neighbor_means import Arcs, Fetch, arcs_of, propagated_means
from nbgraph.updating.node_matching import matching_rows

# The share of Adagrad's old sums of squared gradients that a run starts with. With none, the first step would wipe a
# row out; with all, the rate would dwindle from run to run.
SUMS_KEPT = 0.5
_SAMPLED_SUMS = 1000  # from which the sum of a seldom trained row is estimated
_WARMUP = 0.2
# Options that are never inherited, since they describe one run's inputs, or suit only its graph and machine.
_NOT_INHERITED = {"features", "id_column", "valid", "seed", "partitions", "slots", "sweeps", "bucket_order"}
_NOT_INHERITED |= {"threads", "device", "device_memory", "device_slots", "trainers", "sync_every", "cluster"}


class WarmStart(Start):
    """Starts each node from its rows in the old model's tables. A new node starts at its neighbours' mean or, if no
    path joins it to an old node, at random. A family may override the next four methods.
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
        self.old_rows[np.isin(self.old_rows, self.lacking_rows())] = UNKNOWN
        self._tables = averaged(model.tables, model.shared)[0] if model.tables else None
        self._new, self._low_sums = np.flatnonzero(self.old_rows == UNKNOWN), dict[str, float]()
        self._guesses, self._reached = dict[str, np.ndarray](), np.zeros(len(self._new), bool)
        if plan.objective.widths and len(self._new):
            arcs = arcs_of(graph, self._new)
            for name, floats in plan.objective.widths.items():
                self._guesses[name], self._reached = self.guess(arcs, partial(self.known, name), floats)

    def lacking_rows(self) -> np.ndarray:
        """Return the old model's nodes that have no trained rows, and so count as new."""
        return inferred_rows(self.model)

    def known(self, name: str, nodes: np.ndarray) -> np.ndarray:
        """Return the starting rows of table `name` for some nodes of the new graph that the old model has too."""
        return self._from_table(name, self.old_rows[nodes])

    def guess(self, arcs: Arcs, known: Fetch, floats: int) -> tuple[np.ndarray, np.ndarray]:
        """Return starting rows for the new nodes, which own the arcs, and whether a path joins each to an old node."""
        return propagated_means(arcs, known, floats)

    def for_kernels(self, rows: np.ndarray, type_id: int) -> np.ndarray:
        """Return known or guessed rows in the form that the kernels train."""
        return rows

    def fill(self, tables: Mapping[str, Rows], part: int) -> None:
        layout = self.plan.layout
        for kind, (start, count) in enumerate(zip(layout.starts[part], layout.counts[part], strict=True)):
            for name, table in tables.items():
                values, state = table.values[start : start + count, : table.floats], table.state[start : start + count]
                for block in row_blocks(values):
                    nodes = layout.nodes_at(kind, part, np.arange(*block.indices(count)))
                    filled, rows = self._first_rows(name, nodes)
                    values[block][filled] = converted(self.for_kernels(rows, kind), values.dtype)
                    if table.optimizer == ADAGRAD:
                        state[block][filled] = self._sums(name, self.old_rows[nodes[filled]])

    def _first_rows(self, name: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the nodes have a starting row, known or guessed, and those rows."""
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
        """Return Adagrad's initial accumulators. A new row gets the 10th percentile: that of a rarely trained row."""
        if not self._tables or self.model.options["optimizer"] != "adagrad":
            return 0
        if name not in self._low_sums:
            step = len(self.model.vectors) // _SAMPLED_SUMS + 1
            some = np.concatenate([part[name + STATE][::step].copy() for part in self._tables.parts])
            self._low_sums[name] = float(np.quantile(some, 0.1))
        sums = np.full((len(old_rows), 1), self._low_sums[name], np.float32)
        trained = (old_rows != UNKNOWN) & ~np.isin(old_rows, inferred_rows(self.model))
        sums[trained] = self._from_table(name + STATE, old_rows[trained])
        return SUMS_KEPT * sums

    def _from_table(self, name: str, old_rows: np.ndarray) -> np.ndarray:
        """Read some nodes' rows from an old table, which has none for the nodes that were added after training."""
        assert self._tables
        layout, parts = self._tables.layout, [part[name] for part in self._tables.parts]
        types, numbers, places = layout.locate(old_rows - np.searchsorted(inferred_rows(self.model), old_rows))
        places = places + layout.starts[numbers, types]
        rows = np.empty((len(old_rows), parts[-1].shape[1]), np.float32)
        for chosen in groups(numbers):
            rows[chosen] = widened(gather(parts[numbers[chosen[0]]], places[chosen]))
        return rows


def inherited_options(model: Embedding, kind: type[Options], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `given` options plus those that the user chose for the old model. Its defaults are not inherited,
    since they depend on the graph's size and on other options. `inherited_tables` adds relations and entities.
    """
    had = _old_options(model)
    method = given.get("method", had["method"])
    if not kind.can_start_from(method, had["method"]):
        raise _mismatch("--method", had["method"], method)
    for name in kind.ROW_OPTIONS:
        if name in had and given.get(name, had[name]) != had[name]:
            raise _mismatch(flag(name), had[name], given[name])
    # An imported model does not say which edges it held out, so none of its edges would be fit to validate on.
    stale = _outdated(had, given) | ({"holdout"} - model.options.keys())
    kept = {
        name: had[name]
        for name, option in declared(kind).items()
        if name in had.keys() - _NOT_INHERITED - stale and option.applies_to(method)
        if name in ("method", *kind.ROW_OPTIONS) or _was_chosen(model, kind, had, name)
    }
    return kept | dict(given)


def with_warmup(model: Embedding, kind: type[Options], options: dict[str, Any]) -> dict[str, Any]:
    """Add a warm-up if Adagrad has no old sums, since its first step on a row is then the whole learning rate."""
    optimizer = options.get("optimizer", kind.defaults(options, 1, 1)["optimizer"])
    if optimizer == "adagrad" and not (model.tables and _old_options(model)["optimizer"] == optimizer):
        options.setdefault("warmup", _WARMUP)
    return options


def _old_options(model: Embedding) -> dict[str, Any]:
    """Return the model's options. One that was imported from another tool keeps some of them in its report."""
    return {**model.report.get("trained_with", {}), **model.options}


def _outdated(had: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """Return the old options to drop because an option that they depend on changed, such as `lr` on `optimizer`."""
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
    """Say whether the user chose an option. An early or imported model does not record that: compare with defaults."""
    if "asked" in model.report:
        return name in model.report["asked"]
    if name == "average_span":
        return had[name] != had["epochs"] / 5
    nodes, edges = trained_on(model)
    others = {other: value for other, value in had.items() if other != name}
    defaults = (kind.defaults(each, nodes, edges or 1) for each in (others, others | {"partitions": 1}))
    return all(each.get(name, declared(kind)[name].default) != had[name] for each in defaults)


def inherited_tables(model: Embedding, graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config's relations and entities: the model's that the graph still has, updated by any `given`."""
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
