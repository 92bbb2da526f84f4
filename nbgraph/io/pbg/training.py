"""What `nbgraph train --pbg-config` hands to `nbgraph.train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph
from nbgraph.io.pbg.config import Config, run_config
from nbgraph.io.pbg.files import local_path
from nbgraph.io.pbg.graph import read_imported
from nbgraph.io.pbg.names import holds_entities, read_dictionary
from nbgraph.io.pbg.options import note_machinery, tables, training_options
from nbgraph.methods.asking import resolve, split
from nbgraph.options.declare import flag
from nbgraph.system.console import log


def read_job(path: Path, overrides: Mapping[str, Any], edge_paths: Sequence[str] = ()) -> tuple[Graph, dict[str, Any]]:
    """Return the graph and the options that a config.py describes, or `overrides` and `edge_paths` where given."""
    reading, given = split(overrides)
    for name in reading:
        raise OptionError(f"{flag(name)} applies to reading an edge list, and --pbg-config names imported edges.")
    config = run_config(path)
    options = training_options(config, given)
    resolve(split(options)[1])  # refuses bad options before a long read
    note_machinery(config)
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
