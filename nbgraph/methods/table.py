"""The table of methods: the only file outside a family's folder that names it. `--help` reads it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from nbgraph.errors import OptionError
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.lightgcn.options import LightGcnOptions
from nbgraph.methods.sage.options import SageOptions
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.options.declare import Option, declared
from nbgraph.options.training import Options

if TYPE_CHECKING:
    from nbgraph.evaluation.scoring import Scorer
    from nbgraph.graph import Graph
    from nbgraph.methods.family import Family
    from nbgraph.model import Embedding


class Row(NamedTuple):
    options: type[Options]
    family: str  # where its class is, which is imported on use


FAMILIES = [
    Row(WalkOptions, "nbgraph.methods.walks.family:WalkFamily"),
    Row(EdgeOptions, "nbgraph.methods.edges.family:EdgeFamily"),
    Row(SageOptions, "nbgraph.methods.sage.family:SageFamily"),
    Row(LightGcnOptions, "nbgraph.methods.lightgcn.family:LightGcnFamily"),
]
FOR_PLAIN_GRAPHS, FOR_RELATIONS, FOR_FEATURES, FOR_LINKS = "deepwalk", "complex", "sage", "lightgcn"
IMPLIED_BY = {"features": FOR_FEATURES, "metapath": "metapath2vec"}  # an option, unless a method is named
# Every method declares these, but FOR_LINKS has no use for them.
_NOT_FOR_LINKS = {"batch_size", "partitions", "slots", "sweeps", "bucket_order", "device_slots"}
_NOT_FOR_LINKS |= {"trainers", "sync_every", "cluster"}

# The help that compares methods.
_HELP = {
    "method": f"Default: {FOR_PLAIN_GRAPHS}; {FOR_LINKS} if nodes have types; {FOR_RELATIONS} if edges have "
    f"relations; {FOR_FEATURES} with --features.",
    "temperature": "Divides the cosines in the loss. Default: 0.33 for sage; for lightgcn, 0.16 to 0.09 by size.",
    "optimizer": "Default: sgd for walks, adagrad for edges, adam for sage and lightgcn.",
    "sync_every": "Batches that a trainer sums before it updates shared parameters; for sage, 1.",
}
_INFER_HELP = {
    "epochs": "An edge model's passes over the new edges. Default: 4, or more if they are few.",
    "features": "For sage: the new nodes' features, as in training.",
    "id_column": "The column of --features that names the nodes.",
    "seed": "With --threads 1, repeats an edge model's new vectors exactly. Default: 0.",
    "threads": "Default: all the cores.",
    "device": "Where an edge model or sage computes: auto, cpu, cuda, or cuda:N.",
}


def with_implied_method(given: Mapping[str, Any]) -> dict[str, Any]:
    implied = [method for name, method in IMPLIED_BY.items() if name in given]
    return {"method": implied[0], **given} if implied else dict(given)


def default_method(graph: "Graph", given: Mapping[str, Any]) -> str:
    """Choose by the graph. With an option that FOR_LINKS does not take, one with types is trained as a plain one."""
    if graph.relations is not None:
        return FOR_RELATIONS
    usable = declared(options_of(FOR_LINKS)).keys() - _NOT_FOR_LINKS
    takes_all = given.keys() <= usable and given.get("negatives") != 0 and "," not in given.get("device", "")
    return FOR_LINKS if len(graph.nodes.type_names) > 1 and takes_all else FOR_PLAIN_GRAPHS


def options_of(method: str) -> type[Options]:
    return _row_of(method).options


def family_of(method: str) -> "Family[Any]":
    return resolve_name(_row_of(method).family)()


def scorer_of(model: "Embedding", paths: bool = True) -> "Scorer":
    scorer = family_of(model.options["method"]).scorer(model)
    return scorer if paths else scorer.without_paths()


def all_options() -> dict[str, Option]:
    """Return every option of training, each with the methods that take it."""
    options = _united(declared)
    options["method"] = replace(options["method"], words=options["method"].methods)
    return options | {name: replace(options[name], help=help) for name, help in _HELP.items()}


def all_settings() -> dict[str, Option]:
    """Return every setting of a config's tables, each with the methods that take it."""
    return _united(lambda kind: kind.SETTINGS)


def infer_options() -> dict[str, Option]:
    options = all_options()
    return {name: replace(options[name], help=help) for name, help in _INFER_HELP.items()}


def _united(declarations: Callable[[type[Options]], Mapping[str, Option]]) -> dict[str, Option]:
    united: dict[str, Option] = {}
    for kind, _ in FAMILIES:
        for name, option in declarations(kind).items():
            earlier = united[name].methods if name in united else ()
            united[name] = replace(option, methods=earlier + (option.methods or kind.METHODS))
    return united


def _row_of(method: str) -> Row:
    for row in FAMILIES:
        if method in row.options.METHODS:
            return row
    raise OptionError(f"--method must be one of {', '.join(all_options()['method'].words)}, not {method!r}.")
