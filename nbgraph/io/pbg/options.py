"""Translates a PyTorch-BigGraph config into nbgraph's options, and refuses the settings that have no equivalent."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nbgraph.errors import InputError, OptionError, suggest
from nbgraph.graph import Graph
from nbgraph.io.pbg.config import Config, run_config
from nbgraph.io.pbg.files import holds_entities, local_path, read_dictionary
from nbgraph.io.pbg.graph import Imported, read_imported
from nbgraph.methods.edges.options import COMPARATORS, EdgeOptions
from nbgraph.methods.registry import resolve, split_options
from nbgraph.options.declarations import declared, flag
from nbgraph.system.console import log
from nbgraph.system.machine import usable_cores

# The method for each operator. It only labels the model, since the config gives every option that it would choose.
_METHODS = {
    "none": "dot",
    "translation": "transe",
    "diagonal": "distmult",
    "complex_diagonal": "complex",
    "linear": "rescal",
    "affine": "rescal",
}
_RENAMED = {  # PyTorch-BigGraph's name, and nbgraph's
    "loss_fn": "loss",
    "num_epochs": "epochs",
    "batch_size": "batch_size",
    "num_batch_negs": "batch_negatives",
    "num_uniform_negs": "negatives",
    "lr": "lr",
    "relation_lr": "relation_lr",
    "margin": "margin",
    "regularization_coef": "n3",
    "wd": "weight_decay",
    "wd_interval": "weight_decay_interval",
    "max_norm": "max_norm",
    "global_emb": "global_vector",
    "init_scale": "init_scale",
    "eval_fraction": "holdout",
}
_IGNORED = (  # settings that concern only how PyTorch-BigGraph runs
    *("background_io", "bucket_order", "checkpoint_preservation_interval"),
    *("distributed_init_method", "distributed_tree_init_order", "eval_num_batch_negs", "eval_num_uniform_negs"),
    *("half_precision", "hogwild_delay", "max_edges_per_chunk", "num_edge_chunks", "num_gpus"),
    *("num_groups_for_partition_server", "num_machines", "num_partition_servers", "verbose"),
)


def read_job(path: Path, overrides: Mapping[str, Any], edge_paths: Sequence[str] = ()) -> tuple[Graph, dict[str, Any]]:
    """Return the graph and options that a config.py describes. `overrides` and `edge_paths` replace its settings."""
    reading, given = split_options(overrides)
    for name in reading:
        raise OptionError(f"{flag(name)} applies to reading an edge list, and --pbg-config names imported edges.")
    config = run_config(path)
    options = training_options(config, given)
    resolve(split_options(options)[1])  # refuses bad options before a long read
    _log_ignored(config)
    base = _working_folder(path, config)
    dictionary = read_dictionary(base / local_path(config.entity_path), config)
    folders = [local_path(each) for each in edge_paths] or [base / local_path(each) for each in config.edge_paths]
    imported = read_imported(config, dictionary, folders)
    graph, places = imported.graph, ", ".join(map(str, folders))
    log.info("Read %s: %s nodes, %s edges.", places, f"{graph.node_count:,}", f"{graph.edge_count:,}")
    for table, entries in tables(config, imported).items():
        if given.keys() & {"method", "operator"}:
            for entry in entries.values():
                entry.pop("operator", None)
        added = given.get(table, {})
        options[table] = {name: entries.get(name, {}) | added.get(name, {}) for name in entries | added}
    return graph, options


def _working_folder(path: Path, config: Config) -> Path:
    """Find where relative paths start: the current folder, as in PyTorch-BigGraph, or else beside the config."""
    for base in (Path(), path.parent):
        if holds_entities(base / local_path(config.entity_path), config):
            return base
    cause = f"The entity_path {config.entity_path} holds no entity counts for the type {next(iter(config.entities))!r}."
    raise InputError(f"{cause} Run torchbiggraph_import_from_tsv first, or give its edge list to `nbgraph train`.")


def scoring_options(config: Config) -> dict[str, Any]:
    """Return the model-wide options that determine an edge's score. `tables` gives those of single relations."""
    dimensions = {entity.dimension or config.dimension for entity in config.entities.values()}
    operators = [relation.operator for relation in config.relations]
    if len(dimensions) > 1:
        raise _refusal("a dimension for each entity type", "all vectors are equally long. Give them one")
    for operator in set(operators) - _METHODS.keys():
        raise _refusal(f"operator={operator!r}", f"it takes {', '.join(_METHODS)}")
    if config.comparator not in COMPARATORS:
        raise _refusal(f"comparator={config.comparator!r}", f"it takes {', '.join(COMPARATORS)}")
    operator = next((each for each in operators if each != "none"), "none")
    scoring = {"comparator": config.comparator, "bias": config.bias, "reciprocal": config.dynamic_relations}
    return {"method": _METHODS[operator], "dim": dimensions.pop(), "operator": operator, **scoring}


def tables(config: Config, imported: Imported) -> dict[str, dict[str, dict[str, Any]]]:
    """Return the options `relations` and `entities`, with only what differs from the model-wide options."""
    graph, usual = imported.graph, scoring_options(config)["operator"]
    relations = {}
    for index, name in enumerate(graph.relation_names):
        relation = config.relations[0 if config.dynamic_relations else index]
        entry: dict[str, Any] = {"source": relation.lhs, "target": relation.rhs} if graph.nodes.type_names else {}
        entry |= {"operator": relation.operator} if relation.operator != usual else {}
        entry |= {"weight": relation.weight} if relation.weight != 1 else {}
        if entry:
            relations[name] = entry
    entities = {name: {"featurized": True, "separator": mark} for name, mark in imported.separators.items()}
    return {name: table for name, table in (("relations", relations), ("entities", entities)) if table}


def training_options(config: Config, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return all options but `relations` and `entities`. An unsupported setting is an error unless it is overridden."""
    for error in _refusals(config, overrides):
        raise error
    options = scoring_options(config) | {"optimizer": "adagrad", "lr_floor": 1.0, "self_negative": False}
    options["relation_init"] = "identity"
    if "method" in overrides:
        del options["operator"], options["comparator"]
    settings = {name: getattr(config, name) for name in _RENAMED} | _converted(config, overrides)
    for theirs, ours in _RENAMED.items():
        if ours not in overrides:
            try:
                options[ours] = declared(EdgeOptions)[ours].check(ours, settings[theirs])
            except OptionError as error:
                raise _refusal(f"{theirs}={getattr(config, theirs)!r}", str(error).rstrip(".")) from error
    if config.workers:
        options["threads"] = min(config.workers, usable_cores())
    return options | dict(overrides)


def _log_ignored(config: Config) -> None:
    unused = ["checkpoint_path"] * bool(config.checkpoint_path) + [name for name in config.others if name in _IGNORED]
    if any(entity.num_partitions > 1 for entity in config.entities.values()):
        unused.append("num_partitions")
    if unused:
        log.info("Not used, for they concern only how PyTorch-BigGraph runs: %s.", ", ".join(unused))


def _converted(config: Config, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return nbgraph's values for the settings whose meaning differs from PyTorch-BigGraph's, by the latter's names."""
    negatives = overrides.get("negatives", "all" if config.relations[0].all_negs else config.num_uniform_negs)
    return {
        "num_uniform_negs": negatives,
        "num_batch_negs": 0 if negatives == "all" else config.num_batch_negs,
        "relation_lr": overrides.get("lr", config.lr) if config.relation_lr is None else config.relation_lr,
        "margin": config.margin if overrides.get("loss", config.loss_fn) == "ranking" else 0.0,
        # nbgraph counts an edge once for each side, and PyTorch-BigGraph does so only with dynamic relations.
        "regularization_coef": config.regularization_coef / (1 if config.dynamic_relations else 2),
        "max_norm": config.max_norm or 0.0,
    }


def _refusals(config: Config, overrides: Mapping[str, Any]) -> Iterator[OptionError]:
    unknown = [name for name in config.others if name not in _IGNORED]
    unknown += [name for section in (*config.entities.values(), *config.relations) for name in section.others]
    for name in unknown:
        advice = suggest(name, [*vars(config), *_IGNORED])
        yield OptionError(f"The config sets {name}, which nbgraph does not know.{advice}")
    for name in ("disable_lhs_negs", "disable_rhs_negs"):
        if getattr(config, name):
            yield _refusal(name, "it always corrupts both ends of an edge. Remove the setting")
    if config.init_path is not None:
        yield _refusal("init_path", "it takes a starting point as a flag. Remove the setting, and pass --init")
    if config.regularization_coef and config.regularizer != "N3" and "n3" not in overrides:
        yield _refusal(f"regularizer={config.regularizer!r}", "it has only N3")
    if len({relation.all_negs for relation in config.relations}) > 1 and "negatives" not in overrides:
        yield _refusal("all_negs on only some relations", "set it on all or on none, or pass --negatives")
    if overrides.get("method", "dot") not in (methods := EdgeOptions.METHODS):
        yield OptionError(f"--pbg-config trains an edge model, so --method must be one of {', '.join(methods)}.")


def _refusal(setting: str, reason: str) -> OptionError:
    return OptionError(f"nbgraph cannot honour the config's {setting}: {reason}.")
