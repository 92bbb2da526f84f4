"""The options of a run that starts from a model."""

from collections.abc import Mapping
from typing import Any

from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.model import Embedding, trained_on
from nbgraph.options.declare import declared, flag
from nbgraph.options.operators import operators_of
from nbgraph.options.training import TABLES, Options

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
