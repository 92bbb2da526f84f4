"""Models and configs for the tests of PyTorch-BigGraph's formats."""

import json

import h5py
import numpy as np

from helpers.models import model_of
from nbgraph import Graph
from nbgraph.graph import split_by_type
from nbgraph.options.operators import operators_of, part_sizes

ODD_NAME = 'it\'s\\"é"{0}'
TYPED = {
    "likes": {"source": "user", "target": "item", "operator": "diagonal"},
    ODD_NAME: {"source": "user", "target": "user"},
}


def by_hand(method="complex", **options):
    """A model of random numbers."""
    random, dim = np.random.default_rng(0), 6
    sources = random.integers(30, size=80)
    targets = (sources + random.integers(1, 30, size=80)) % 30
    graph = Graph.from_edges(sources, targets, relations=list(TYPED) * 40, directed=True)
    if "relations" in options:
        graph = split_by_type(graph, ("user", "item"), np.array([[0, 1], [0, 0]]))
    vectors = random.normal(size=(graph.node_count, dim)).astype(np.float32)
    if method == "deepwalk":
        return model_of(graph, vectors, {"method": method}, {})
    options = {"method": method, "operator": "diagonal", "comparator": "dot", "reciprocal": True, **options}
    shape = (2, 1 + options["reciprocal"], sum(part_sizes(operators_of(options, graph.relation_names), dim)))
    return model_of(graph, vectors, options, {}, shared={"relations": random.normal(size=shape).astype(np.float32)})


def write_config(folder, **settings):
    usual = {
        "entity_path": "data",
        "edge_paths": ["data/train"],
        "checkpoint_path": "model",
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "follows", "lhs": "all", "rhs": "all"}],
        "dimension": 8,
    }
    (folder / "config.py").write_text(f"def get_torchbiggraph_config():\n    return {usual | settings!a}\n")
    return folder / "config.py"


def write_names(folder, type_name, *partitions):
    (folder / "data").mkdir(exist_ok=True)
    for part, names in enumerate(partitions):
        (folder / f"data/entity_count_{type_name}_{part}.txt").write_text(f"{len(names)}\n")
        (folder / f"data/entity_names_{type_name}_{part}.json").write_text(json.dumps(list(names)))


def write_bucket(folder, parts="0_0", **columns):
    folder.mkdir(exist_ok=True)
    with h5py.File(folder / f"edges_{parts}.h5", "w") as file:
        file.attrs["format_version"] = 1
        file.update({"rel": [0] * len(columns["lhs"]), **columns})


def write_featurized(folder, **settings):
    write_names(folder, "text", ["red", "green", "fox", "unused"])
    write_names(folder, "topic", "xyz")
    bags = {"lhsd_offsets": [0, 2, 3, 5, 7], "lhsd_data": [0, 2, 1, 0, 2, 1, 2]}
    write_bucket(folder / "data/train", lhs=[-1] * 4, rhs=[0, 1, 2, 1], **bags)
    entities = {"text": {"num_partitions": 1, "featurized": True}, "topic": {"num_partitions": 1}}
    relations = [{"name": "about", "lhs": "text", "rhs": "topic", "operator": "translation"}]
    return write_config(folder, entities=entities, relations=relations, **settings)
