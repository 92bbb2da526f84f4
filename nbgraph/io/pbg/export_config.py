"""The config under which PyTorch-BigGraph scores as a model does, or the reason why there is none."""

from collections.abc import Iterator
from pprint import pformat
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.methods.table import scorer_of
from nbgraph.model import Embedding, learns_relations
from nbgraph.options.operators import operators_of
from nbgraph.system.blocks import paced

HEADING = '"""A model that nbgraph exported for PyTorch-BigGraph.'
TRAINING_EDGES = "train"
_ONLY_TYPE = "all"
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


class Kind(NamedTuple):
    """A relation, as PyTorch-BigGraph needs it: joining one type to one other."""

    name: str
    source_type: int
    target_type: int
    operator: str


def type_names(model: Embedding) -> tuple[str, ...]:
    return model.nodes.type_names or (_ONLY_TYPE,)


def type_ids(model: Embedding) -> np.ndarray:
    return np.zeros(len(model.nodes), np.int32) if model.nodes.type_ids is None else model.nodes.type_ids


def kinds_of(model: Embedding) -> list[Kind]:
    graph, names = model.graph, type_names(model)
    is_edge_model = "operator" in model.options
    operators = operators_of(model.options, graph.relation_names) if is_edge_model else ["none"]
    if learns_relations(model):
        return [Kind(name, *_ends_of(model, at), operators[at]) for at, name in enumerate(graph.relation_names)]
    pairs = _type_pairs(graph)
    if len(pairs) > 1 and is_edge_model:
        raise _refusal("its edges have no relations, yet join several pairs of types")
    labels = ["edge"] if len(pairs) == 1 else [f"{names[source]}_{names[target]}" for source, target in pairs]
    return [Kind(label, *pair, operators[0]) for label, pair in zip(labels, pairs, strict=True)]


def config_of(model: Embedding, kinds: list[Kind]) -> dict[str, Any]:
    """Return the model's config, whose paths start at the exported folder."""
    options, names = model.options, type_names(model)
    dynamic = any(kind.operator != "none" for kind in kinds) and model.shared["relations"].shape[1] == 2
    for reason in _obstacles(names, kinds, dynamic):
        raise _refusal(reason)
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
        "edge_paths": [TRAINING_EDGES],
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
        "batch_size": max(1, min(1000, _SCORES_AT_ONCE // len(model.nodes))),  # each edge meets every node
    }


def config_program(config: dict[str, Any], folder: str) -> str:
    settings = indent(pformat(config, width=110, sort_dicts=False), " " * 8)  # names go through repr
    return _PROGRAM.format(heading=HEADING, folder=folder, settings=settings)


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
    for part in paced(graph.sources):
        edges = slice(None) if relation is None else np.asarray(graph.relations)[part] == relation
        uses[types[graph.sources[part][edges]] * count + types[graph.targets[part][edges]]] = True
    return [divmod(pair, count) for pair in np.flatnonzero(uses).tolist()]


def _obstacles(names: tuple[str, ...], kinds: list[Kind], dynamic: bool) -> Iterator[str]:
    for name in names:
        if set(name) & set("./\\\0"):
            yield f"a type names its files and modules, and {name!r} has a dot or a slash. Rename it and train again"
    if dynamic and len({kind[1:] for kind in kinds}) > 1:
        yield (
            "relations with parameters for each direction must all have one operator, one source type and one target "
            "type. Train with --no-reciprocal"
        )
    if not dynamic and not all(kind.name for kind in kinds):
        yield "a relation's name is empty. Name it and train again"


def _refusal(reason: str) -> InputError:
    return InputError(f"PyTorch-BigGraph's format cannot hold this model: {reason}.")
