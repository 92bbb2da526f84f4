"""The table of method families, the choice of a default method, and the checking of options against the table.

`--help` reads this module, so it imports only the families' options, and no NumPy.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from nbgraph.errors import OptionError, suggest
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.lightgcn.options import LightGcnOptions
from nbgraph.methods.sage.options import SageOptions
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.options.declarations import Option, checked, declared, flag
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.training import TABLES, Options, with_defaults

if TYPE_CHECKING:
    from nbgraph.graph import Graph
    from nbgraph.methods.family import Family
    from nbgraph.model import Embedding
    from nbgraph.search.scorer import Scorer


class FamilyEntry(NamedTuple):
    """One family of methods."""

    options: type[Options]
    family: str  # its class, as module:name, which is imported on first use


FAMILIES = [
    FamilyEntry(WalkOptions, "nbgraph.methods.walks.family:WalkFamily"),
    FamilyEntry(EdgeOptions, "nbgraph.methods.edges.family:EdgeFamily"),
    FamilyEntry(SageOptions, "nbgraph.methods.sage.family:SageFamily"),
    FamilyEntry(LightGcnOptions, "nbgraph.methods.lightgcn.family:LightGcnFamily"),
]
# The default method for each kind of input.
FOR_PLAIN_GRAPHS, FOR_RELATIONS, FOR_FEATURES, FOR_LINKS = "deepwalk", "complex", "sage", "lightgcn"
IMPLIED_BY = {"metapath": "metapath2vec"}  # options that choose a method on any graph, if none is named

# Help texts that name methods. The options themselves are declared in options/.
_HELP = {
    "method": f"Default: {FOR_PLAIN_GRAPHS}; {FOR_LINKS} if nodes have types; {FOR_RELATIONS} if edges have "
    f"relations; {FOR_FEATURES} with --features, if there are neither.",
    "temperature": "Divides the cosines in the loss. Default: 0.33 for sage; for lightgcn, 0.16 to 0.09 by size.",
    "optimizer": "Default: sgd for walks, adagrad for edges, adam for sage and lightgcn.",
    "sync_every": "Batches that a trainer sums before it updates shared parameters. Default: 8; for sage, 1.",
}
_INFER_HELP = {
    "epochs": "An edge model's passes over the new edges. Default: 4, or more if they are few.",
    "features": "The new nodes' features, if the model was trained with features.",
    "id_column": "The column of --features that names the nodes.",
    "seed": "With --threads 1, repeats an edge model's new vectors exactly. Default: 0.",
    "threads": "Default: all the cores.",
    "device": "Where an edge model or sage computes: auto, cpu, cuda, or cuda:N.",
}


def with_implied_method(given: Mapping[str, Any]) -> dict[str, Any]:
    implied = [method for name, method in IMPLIED_BY.items() if name in given]
    return {"method": implied[0], **given} if implied else dict(given)


def default_method(graph: "Graph", given: Mapping[str, Any]) -> str:
    """Choose the method that suits the graph. Where nodes have types, an option that only one family has chooses that
    family. No option that families share changes the method, and features do so only on a plain graph.
    """
    if graph.relations is not None:
        return FOR_RELATIONS
    if len(graph.nodes.type_names) < 2:
        return FOR_FEATURES if "features" in given else FOR_PLAIN_GRAPHS
    families = [{kind for kind, _ in FAMILIES if name in declared(kind)} for name in given]
    # FOR_FEATURES treats all types alike, so on this graph it must be named.
    implied = {each.pop() for each in families if len(each) == 1} - {options_of(FOR_FEATURES)}
    return implied.pop().METHODS[0] if len(implied) == 1 else FOR_LINKS


def options_of(method: str) -> type[Options]:
    return _row_of(method).options


def family_of(method: str) -> "Family[Any]":
    return resolve_name(_row_of(method).family)()


def scorer_of(model: "Embedding", paths: bool = True) -> "Scorer":
    """Return a model's edge scorer. With `paths` false, it ignores paths in the graph and uses only the vectors."""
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
    """Return the options of `infer` and `update`."""
    options = all_options()
    return {name: replace(options[name], help=help) for name, help in _INFER_HELP.items()}


def _united(declarations: Callable[[type[Options]], Mapping[str, Option]]) -> dict[str, Option]:
    united: dict[str, Option] = {}
    for kind, _ in FAMILIES:
        for name, option in declarations(kind).items():
            earlier = united[name].methods if name in united else ()
            united[name] = replace(option, methods=earlier + (option.methods or kind.METHODS))
    return united


def _row_of(method: str) -> FamilyEntry:
    for row in FAMILIES:
        if method in row.options.METHODS:
            return row
    raise OptionError(f"--method must be one of {', '.join(all_options()['method'].words)}, not {method!r}.")


def split_options(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the options, and return those for reading the graph and those for training."""
    flat = {name: value for name, value in given.items() if name not in TABLES}
    options = checked({**declared(ReadingOptions), **all_options()}, flat)
    reading = {name: options.pop(name) for name in declared(ReadingOptions) if name in options}
    return reading, options | {name: _checked_table(name, given[name]) for name in TABLES if given.get(name)}


def resolve(given: Mapping[str, Any], nodes: int = 1, edges: int = 1) -> Options:
    """Add the defaults to checked options, which must include the method. Refuse any that does not apply to it."""
    method, settings = given["method"], all_settings()
    used = {name: option for name, option in all_options().items() if name in given}
    for table in TABLES:
        for name, entry in given.get(table, {}).items():
            used |= {f"{table}.{name}.{key}": settings[f"{table}.{key}"] for key in entry}
    for name, option in used.items():
        if not option.applies_to(method):
            methods = " or ".join(option.methods)
            raise OptionError(f"{flag(name)} does not apply to {method}. Leave it out, or use --method {methods}.")
    return with_defaults(options_of(method), given, nodes, edges)


def _checked_table(table: str, given: Any) -> dict[str, dict[str, Any]]:
    known = {name.partition(".")[2]: each for name, each in all_settings().items() if name.startswith(table)}
    if not (isinstance(given, Mapping) and all(isinstance(entry, Mapping) for entry in given.values())):
        raise OptionError(f"{table} must hold a table for each name, as in [{table}.NAME] with {' or '.join(known)}.")
    for name, entry in given.items():
        for key in entry.keys() - known.keys():
            advice = f"it takes {', '.join(known)}.{suggest(key, known)}"
            raise OptionError(f"{table}.{name} has no setting {key!r}; {advice}")
    return {
        str(name): {key: known[key].check(f"{table}.{name}.{key}", value) for key, value in entry.items()}
        for name, entry in given.items()
    }
