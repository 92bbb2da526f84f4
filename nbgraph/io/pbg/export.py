"""Exports a model as a folder that is PyTorch-BigGraph's `entity_path` and `checkpoint_path`, and holds the edges."""

import json
import re
from pathlib import Path
from pprint import pformat
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, OutputError
from nbgraph.graph import Graph, count_where, type_sizes
from nbgraph.io.export.formats import fill_dataset
from nbgraph.io.export.rows import FLOAT, Rows, node_rows
from nbgraph.io.pbg import files
from nbgraph.methods.registry import scorer_of
from nbgraph.model import Embedding, check_files, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.options.operators import OPERATORS, operators_of
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.system.files import atomic_folder

_CONFIG_FILE, _TRAINING_EDGES, _TEST_EDGES = "config.py", "train", "test"
_HEADING = '"""A model that nbgraph exported for PyTorch-BigGraph.'  # marks a folder as an export
_ONLY_TYPE = "all"  # for a model without types
_SCORES_AT_ONCE = 1 << 26
_PROGRAM = '''{heading}

Do not run torchbiggraph_import_from_tsv with it: that would number the entities anew, and not move their vectors.
"""

import os

# PyTorch-BigGraph runs a copy of this file, so __file__ would not do. If the folder has moved, work from inside it.
FOLDER = {folder!a}


def get_torchbiggraph_config():
    folder = FOLDER if os.path.isdir(FOLDER) else os.getcwd()
    config = (
{settings}
    )
    config["entity_path"] = config["checkpoint_path"] = folder
    config["edge_paths"] = [os.path.join(folder, name) for name in config["edge_paths"]]
    return config
'''
_VERSION = 1
_EXPORTED = re.compile(  # every path that an export may hold
    r"config\.(py|json)|checkpoint_version\.txt|(model|embeddings_.*_0)\.v1\.h5|entity_(count|names)_.*_0\.(txt|json)"
    r"|dynamic_rel_(count\.txt|names\.json)|(train|test)(/edges_0_0\.h5)?",
    re.DOTALL,
)


class Kind(NamedTuple):
    """A relation as PyTorch-BigGraph needs it, joining exactly one source type to one target type."""

    name: str
    source_type: int
    target_type: int
    operator: str


def export_folder(model: Embedding, folder: Path, test_edges: Graph | None, force: bool) -> None:
    """Write the folder. Any `test_edges` must be numbered by the model's own nodes and relations."""
    if test_edges is not None and getattr(test_edges, "nodes", None) is not model.nodes:
        raise InputError("Test edges must be in the model's own rows. Give their file to `nbgraph export --edges`.")
    check_resident({"each node's type and id": 24 * len(model.nodes)})
    check_files(model)
    kinds = _kinds_of(model)
    config = _config_of(model, kinds)
    _check_replaceable(folder, force)
    with atomic_folder(folder) as draft:
        for type_name in _type_names(model):
            _write_type(draft, type_name, node_rows(model, type_name if model.nodes.type_names else None))
        _write_relations(draft, model, kinds, config["dynamic_relations"])
        _write_edges(draft / _TRAINING_EDGES, model, kinds, model.graph)
        if test_edges is not None and not _write_edges(draft / _TEST_EDGES, model, kinds, test_edges):
            raise InputError("The model knows none of the --edges. Check their columns and names.")
        _write_json(draft / files.CONFIG, config)
        (draft / files.VERSION).write_text(f"{_VERSION}\n")
        settings = indent(pformat(config, width=110, sort_dicts=False), " " * 8)  # names go through repr
        program = _PROGRAM.format(heading=_HEADING, folder=str(folder.resolve()), settings=settings)
        (draft / _CONFIG_FILE).write_text(program, "utf-8")
        _check_replaceable(folder, force)  # something may have been put there meanwhile
    if any(OPERATORS[kind.operator].has_matrix for kind in kinds):
        log.info("torchbiggraph_export_to_tsv 1.0.0 will write the entities, but fails on any relations' matrices.")
    if test_edges is not None:
        log.info("To rank them: torchbiggraph_eval %s -p edge_paths=%s", folder / _CONFIG_FILE, folder / _TEST_EDGES)


def _type_names(model: Embedding) -> tuple[str, ...]:
    return model.nodes.type_names or (_ONLY_TYPE,)


def _kinds_of(model: Embedding) -> list[Kind]:
    """Return the relations to export: the model's own, or if it learned none, one for each pair of joined types."""
    graph, names = model.graph, _type_names(model)
    is_edge_model = "operator" in model.options
    operators = operators_of(model.options, graph.relation_names) if is_edge_model else ["none"]
    if learns_relations(model):
        return [Kind(name, *_ends_of(model, at), operators[at]) for at, name in enumerate(graph.relation_names)]
    pairs = _type_pairs(graph)
    if len(pairs) > 1 and is_edge_model:
        raise _refusal("its edges have no relations, yet join several pairs of types")
    labels = ["edge"] if len(pairs) == 1 else [f"{names[source]}_{names[target]}" for source, target in pairs]
    return [Kind(label, *pair, operators[0]) for label, pair in zip(labels, pairs, strict=True)]


def _config_of(model: Embedding, kinds: list[Kind]) -> dict[str, Any]:
    """Return the config under which PyTorch-BigGraph scores as the model does. Its paths are relative to the folder."""
    options, names = model.options, _type_names(model)
    dynamic = any(kind.operator != "none" for kind in kinds) and model.shared["relations"].shape[1] == 2
    _check_representable(names, kinds, dynamic)
    relations = []
    for kind in kinds[:1] if dynamic else kinds:
        ends = {"lhs": names[kind.source_type], "rhs": names[kind.target_type]}
        operator = "complex_diagonal" if kind.operator == "rotation" else kind.operator
        relations.append(
            {"name": "all_edges" if dynamic else kind.name, **ends, "operator": operator, "all_negs": True}
        )
    return {
        "entity_path": ".",
        "checkpoint_path": ".",
        "edge_paths": [_TRAINING_EDGES],
        "entities": {name: {"num_partitions": 1} for name in names},
        "relations": relations,
        "dynamic_relations": dynamic,
        "dimension": model.vectors.shape[1],
        "comparator": scorer_of(model, paths=False).comparator,
        "bias": options.get("bias", False),
        "loss_fn": options.get("loss", "ranking"),
        "global_emb": False,  # the vectors include it
        "num_batch_negs": 0,
        "num_uniform_negs": 0,
        "batch_size": max(1, min(1000, _SCORES_AT_ONCE // len(model.nodes))),  # an edge scores all nodes
    }


def _ends_of(model: Embedding, relation: int) -> tuple[int, int]:
    name = model.graph.relation_names[relation]
    stated = model.options.get("relations", {}).get(name, {})
    if model.nodes.type_ids is None:
        return 0, 0
    if "source" in stated and "target" in stated:
        return model.nodes.type_id(stated["source"]), model.nodes.type_id(stated["target"])
    pairs = _type_pairs(model.graph, relation) or _type_pairs(model.graph)
    if len(pairs) != 1:
        raise _refusal(f"the relation {name!r} does not join one type to one other")
    return pairs[0]


def _type_pairs(graph: Graph, relation: int | None = None) -> list[tuple[int, int]]:
    types, count = graph.nodes.type_ids, len(graph.nodes.type_names)
    if types is None:
        return [(0, 0)]
    uses = np.zeros(count * count, bool)
    for part in row_blocks(graph.sources):
        edges = slice(None) if relation is None else np.asarray(graph.relations)[part] == relation
        uses[types[graph.sources[part][edges]] * count + types[graph.targets[part][edges]]] = True
    return [divmod(pair, count) for pair in np.flatnonzero(uses).tolist()]


def _check_representable(names: tuple[str, ...], kinds: list[Kind], dynamic: bool) -> None:
    for name in names:
        if set(name) & set("./\\\0"):
            cause = f"a type names its files and modules, and {name!r} has a dot or a slash"
            raise _refusal(f"{cause}. Rename it and train again")
    if dynamic and len({kind[1:] for kind in kinds}) > 1:
        raise _refusal(
            "relations with parameters for each direction must all have one operator, one source type and one target "
            "type. Train with --no-reciprocal"
        )
    if not dynamic and not all(kind.name for kind in kinds):
        raise _refusal("a relation's name is empty. Name it and train again")


def _refusal(reason: str) -> InputError:
    return InputError(f"PyTorch-BigGraph's format cannot hold this model: {reason}.")


def _check_replaceable(folder: Path, force: bool) -> None:
    """Refuse a folder that holds anything but an earlier export, since replacing it deletes what it holds."""
    if not (folder.is_dir() and any(folder.iterdir())):
        return
    program = folder / _CONFIG_FILE
    if not (program.is_file() and program.read_bytes().startswith(_HEADING.encode())):
        raise OutputError(f"{folder} is not empty and is not an earlier export, so it is left alone. Name another.")
    for path in folder.rglob("*"):
        if not _EXPORTED.fullmatch(path.relative_to(folder).as_posix()):
            raise OutputError(f"Replacing {folder} would delete {path}. Move that away, or name another folder.")
    if not force:
        raise OutputError(f"{folder} already exists. Pass --force to replace it.")


def _write_type(folder: Path, type_name: str, rows: Rows) -> None:
    (folder / files.ENTITY_COUNT.format(type_name, 0)).write_text(f"{len(rows.nodes)}\n")
    _write_names(folder / files.ENTITY_NAMES.format(type_name, 0), rows)
    with files.create_hdf5(folder / files.EMBEDDINGS.format(type_name, 0, _VERSION)) as file:
        fill_dataset(file.create_dataset("embeddings", rows.shape, FLOAT), rows.vector_blocks())


def _write_names(path: Path, rows: Rows) -> None:
    """Write the names as `_write_json` would, a block at a time."""
    with path.open("w") as file:
        file.write("[")
        for index, names in enumerate(rows.name_blocks()):
            file.write("," * (index > 0) + json.dumps(names, indent=1)[1:-2])
        file.write("\n]\n")


def _write_relations(folder: Path, model: Embedding, kinds: list[Kind], dynamic: bool) -> None:
    # torchbiggraph_export_to_tsv opens the names even where relations are static.
    (folder / files.RELATION_COUNT).write_text(f"{len(kinds)}\n")
    _write_json(folder / files.RELATION_NAMES, [kind.name for kind in kinds])
    with files.create_hdf5(folder / files.MODEL.format(_VERSION)) as file:
        file.create_group("model")
        operators = [kind.operator for kind in kinds]
        for dataset, place, shape in files.parameters_of(operators, model.vectors.shape[1], dynamic):
            file[dataset] = np.asarray(model.shared["relations"][place], FLOAT).reshape(shape)


def _write_edges(folder: Path, model: Embedding, kinds: list[Kind], edges: Graph) -> int:
    """Write the edges that have ids for both their ends and for their relation, and return how many those are."""
    offsets = np.concatenate([np.arange(size) for size in type_sizes(model.graph)])  # each node's id within its type

    def is_kept(part: slice) -> np.ndarray:
        known = (edges.sources[part] != UNKNOWN) & (edges.targets[part] != UNKNOWN)
        return known & (_kind_of_each(model, kinds, edges, part) != UNKNOWN)

    total, start = count_where(edges, is_kept), 0
    folder.mkdir()
    with files.create_hdf5(folder / files.BUCKET.format(0, 0)) as file:
        for part in row_blocks(edges.sources):
            kept = is_kept(part)
            columns = {"lhs": offsets[edges.sources[part]], "rhs": offsets[edges.targets[part]]}
            columns["rel"] = _kind_of_each(model, kinds, edges, part)
            columns |= {} if edges.weights is None else {"weight": edges.weights[part]}
            stop = start + int(np.count_nonzero(kept))
            for name, values in columns.items():
                file.require_dataset(name, (total,), values.dtype)[start:stop] = values[kept]
            start = stop
    if total < edges.edge_count:
        log.info("Left out %s edges whose node or relation the model lacks.", f"{edges.edge_count - total:,}")
    return total


def _kind_of_each(model: Embedding, kinds: list[Kind], edges: Graph, part: slice) -> np.ndarray:
    """Return each edge's position in `kinds`, or UNKNOWN if none fits its relation and its ends' types."""
    types, count = model.nodes.type_ids, len(_type_names(model))
    sources, targets = edges.sources[part], edges.targets[part]
    pairs = np.zeros_like(sources) if types is None else types[sources] * count + types[targets]
    pair_of_kind = np.array([kind.source_type * count + kind.target_type for kind in kinds])
    if learns_relations(model) and edges.relations is not None:
        relations = edges.relations[part]
        fits = (relations < len(kinds)) & (pair_of_kind.take(relations, mode="clip") == pairs)
        return np.where(fits, relations, UNKNOWN).astype(np.int64)
    kind_of_pair = np.full(count * count, UNKNOWN, np.int64)
    kind_of_pair[pair_of_kind] = np.arange(len(kinds))
    return kind_of_pair[pairs]


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n")  # ASCII, for it is read in the locale's encoding
