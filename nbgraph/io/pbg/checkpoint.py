"""Opens a PyTorch-BigGraph checkpoint as a model. Its optimizer's state is a pickle, and is never read."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.graph import summary, type_sizes
from nbgraph.io.pbg import files
from nbgraph.io.pbg.config import Config, parse_config
from nbgraph.io.pbg.files import Dictionary, holds_entities, parameters_of, read_dictionary
from nbgraph.io.pbg.graph import Imported, read_imported
from nbgraph.io.pbg.options import scoring_options, tables, training_options
from nbgraph.model import Embedding
from nbgraph.nodes import feature_type
from nbgraph.options.operators import operators_of, part_sizes
from nbgraph.system.blocks import blocks
from nbgraph.system.console import log


def is_checkpoint(path: Path) -> bool:
    return (path / files.VERSION).is_file()


def open_checkpoint(path: Path) -> Embedding:
    version = files.read_number(path / files.VERSION)
    model_file = path / files.MODEL.format(version)
    config = _stored_config(path, model_file)
    options = scoring_options(config)
    dictionary = read_dictionary(_entity_folder(path, config), config)
    imported = _with_training_edges(path, config, dictionary)
    options |= tables(config, imported)
    graph, dim = imported.graph, options["dim"]
    vectors = np.empty((graph.node_count, dim), np.float32)
    pieces = np.split(vectors, np.cumsum(type_sizes(graph))[:-1])
    by_type = dict(zip(graph.nodes.type_names or config.entities, pieces, strict=True))
    for type_name, entity in config.entities.items():
        rows = by_type[feature_type(type_name) if entity.featurized else type_name]
        for part, partition in enumerate(np.split(rows, np.cumsum(dictionary.sizes[type_name])[:-1])):
            _read_partition(path / files.EMBEDDINGS.format(type_name, part, version), partition)
        _finish_rows(rows, config, type_name, model_file)
        for bag, position in imported.bags.get(type_name, {}).items():
            by_type[type_name][position] = rows[list(bag)].mean(axis=0)
    relations = _read_relations(model_file, operators_of(options, graph.relation_names), dim, config.dynamic_relations)
    report = {**summary(graph), "format": "PyTorch-BigGraph checkpoint", "checkpoint_version": version, "loss": []}
    with suppress(OptionError):  # then `infer` and `--init` use nbgraph's defaults
        report["trained_with"] = training_options(config, {})
    return Embedding(graph, vectors, options, report, shared={"relations": relations})


def _stored_config(path: Path, model_file: Path) -> Config:
    if (path / files.CONFIG).exists():
        return parse_config(files.read_json(path / files.CONFIG), path / files.CONFIG)
    with files.open_hdf5(model_file) as file:  # the snapshot of an epoch has only this copy
        return parse_config(json.loads(file.attrs["config/json"]), model_file)


def _possible_paths(path: Path, config: Config, stored: str) -> Iterator[Path]:
    """Yield candidate locations of the config's path `stored`: a checkpoint does not record its working folder."""
    folder = path.resolve() if (path / files.CONFIG).exists() else path.resolve().parent
    wanted, checkpoint = files.local_path(stored), files.local_path(config.checkpoint_path)
    if wanted.is_absolute() == checkpoint.is_absolute():
        yield (folder / os.path.relpath(wanted, checkpoint)).resolve()
    yield wanted
    yield from (parent / wanted for parent in folder.parents)


def _entity_folder(path: Path, config: Config) -> Path:
    for folder in (path, *_possible_paths(path, config, config.entity_path)):
        if holds_entities(folder, config):
            log.info("Opening a PyTorch-BigGraph checkpoint, with the names in %s.", folder)
            return folder
    raise InputError(
        f"{path} is a PyTorch-BigGraph checkpoint, but its entity_path {config.entity_path}, which holds the names, "
        f"was not found. Copy that folder's entity_* and dynamic_rel_* files into {path}."
    )


def _with_training_edges(path: Path, config: Config, dictionary: Dictionary) -> Imported:
    """Read the training edges unless all are gone. The vectors are of use even then."""
    stored = config.edge_paths
    folders = [
        next(filter(Path.is_dir, _possible_paths(path, config, each)), files.local_path(each)) for each in stored
    ]
    if not any(any(folder.glob(files.BUCKET.format("*", "*"))) for folder in folders):
        note = "The model has no training edges, so eval and predict cannot leave them out. They were in %s."
        log.warning(note, ", ".join(stored) or "no folder")
        folders = []
    return read_imported(config, dictionary, folders)


def _read_partition(path: Path, rows: np.ndarray) -> None:
    with files.open_hdf5(path) as file:
        dataset = file["embeddings"]
        if dataset.shape != rows.shape:
            raise InputError(
                f"{path} holds vectors of shape {dataset.shape}, but the config and the entity counts call for "
                f"{rows.shape}. Restore the entity_path that it was trained with."
            )
        if rows.size:
            dataset.read_direct(rows)


def _finish_rows(rows: np.ndarray, config: Config, type_name: str, model_file: Path) -> None:
    """Shorten the rows to max_norm and then add the global vector, as PyTorch-BigGraph does when it looks one up."""
    if config.max_norm:
        for block in blocks(rows):
            rows[block] /= np.maximum(1, np.linalg.norm(rows[block], axis=1, keepdims=True) / config.max_norm)
    if config.global_emb:
        with files.open_hdf5(model_file) as file:
            rows += _dataset(file, f"model/entities/{type_name}/global_embedding", rows.shape[1:])


def _read_relations(model_file: Path, operators: list[str], dim: int, dynamic: bool) -> np.ndarray:
    relations = np.zeros((len(operators), 1 + dynamic, sum(part_sizes(operators, dim))), np.float32)
    with files.open_hdf5(model_file) as file:
        for dataset, place, shape in parameters_of(operators, dim, dynamic):
            relations[place] = _dataset(file, dataset, shape).reshape(relations[place].shape)
    return relations


def _dataset(file: h5py.File, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in file or file[name].shape != shape:
        raise ValueError(f"the config calls for {name} of shape {shape}")
    return file[name][...]
