"""`read_graph`, and how the other public functions turn an argument into a graph, for training or for a model."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nbgraph.api.edge_arrays import EdgeArray, as_edge_index, by_number, edge_array, is_array
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import (
    FLOAT32,
    Graph,
    count_where,
    edges_where,
    select_edges,
    with_direction,
    with_only_relation,
    with_unused,
    without_times,
)
from nbgraph.io.tabular.headers import renamed_as
from nbgraph.io.tabular.reading import NONE, TEXT_OPTIONS, TYPE_OPTIONS, ExtraColumn
from nbgraph.methods.registry import options_of
from nbgraph.model import Embedding, learns_relations
from nbgraph.options.declarations import checked, declared, flag, list_options
from nbgraph.options.reading import ReadingOptions
from nbgraph.store.graph import check_edges, check_graph_file, open_graph
from nbgraph.system.console import log
from nbgraph.system.machine import usable_cores
from nbgraph.system.parallel import using_threads

_HDF5 = b"\x89HDF\r\n\x1a\n"
_OF_FILES = *TEXT_OPTIONS, "input_format", "sheet"  # options that do not apply to a frame
_NO_TIMES = "time_column", NONE  # which applies to a graph that is already made too
PathLike = str | os.PathLike[str]
PathTypes = str | os.PathLike  # PathLike in a form that isinstance accepts


def read_graph(paths: Any, *, method: str | None = None, **options: Any) -> Graph:
    """Read one `Graph` from files, frames, a NetworkX graph, a SciPy matrix, an `edge_index` or a list of edges.

    Args:
        paths: A file, or a list of files that make one graph. "-" is standard input. A pandas, polars or Arrow frame
            may stand for any of them. In an `edge_index`, an integer array or tensor of shape (2, edges), node `i` is
            row `i`, and if all edges are listed both ways each counts once. Any other array or list has a pair or a
            triple for each edge, as has a NumPy array of shape (2, 2).
        method: The method that the edges are for. If it learns relations, three columns with no header are read as
            source, relation and target.
        options: The command line's flags for reading edges, as keywords: `weight_column` for --weight-column.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("ratings.csv").write_text("user,item,stars\\n1,1,5\\n1,2,3\\n")
        >>> nbgraph.read_graph("ratings.csv", weight_column="stars")
        Graph(3 nodes, 2 edges, directed=False)
    """
    with using_threads(usable_cores()):
        return read_with(paths, method, options)


list_options(read_graph, declared(ReadingOptions))


def read_with(
    source: Any,
    method: str | None,
    options: Mapping[str, Any],
    every_row: bool = False,
    like: Graph | None = None,
    extra: ExtraColumn | None = None,
    inherited: Collection[str] = (),
    is_resumed: bool = False,
) -> Graph:
    """Implement `read_graph`. `like` is the graph of the model that the edges are for, if any, and `inherited` names
    the options that came from it. `every_row` keeps edges of weight zero or under --min-weight, so that an `extra`
    column lines up with the edges. `is_resumed` says that these are to be the very edges of `like`.
    """
    given = checked(ReadingOptions, options)
    if method is not None:
        options_of(method)  # raises for an unknown method
    tables = [] if _is_whole_graph(source) else _tables_in(source)
    array = tables[0] if tables and isinstance(tables[0], EdgeArray) else None
    if array and not (like and like.nodes.type_names):
        given = {"bipartite": False, **given}  # guessing two types from the names would reorder the rows
    files = [each for each in tables if isinstance(each, str)]
    stored = [file for file in files if _is_stored(file) or given.get("input_format") == "graph"]
    if stored and len(tables) > 1:
        raise InputError(f"{stored[0]} is an imported graph, and is read alone. Import all the edge lists together.")
    if stored:
        graph = _open_stored(stored[0], given)
    else:
        from nbgraph.io.edges.networks import read_object  # these import numba, which a stored graph does without
        from nbgraph.io.edges.reader import read_files

        if tables:
            graph = read_files(tables, given, method, like, extra or ExtraColumn(), inherited, is_resumed)
        else:
            graph = read_object(source, given, like.nodes if like else None)
    if array:
        graph = as_edge_index(graph, like) if array.is_index else by_number(graph)
    read = [file for file in (*files, given.get("nodes")) if isinstance(file, str) and Path(file).is_file()]
    graph = replace(graph, files=graph.files + tuple(str(Path(file).resolve()) for file in read))
    if every_row or (stored and "min_weight" not in given):
        return graph
    return without_light_edges(graph, given.get("min_weight", 0.0), _label_of(source))


def _tables_in(source: Any) -> list[Any]:
    """Return `source` as a list of paths (as str) and frames, or of one `EdgeArray`. Raise if it is anything else."""
    if is_array(source):
        return [edge_array(source)]
    if hasattr(source, "edge_index"):
        raise InputError(f"Give this {type(source).__name__}'s edge_index as the graph, and any x as `features`.")
    is_listed = isinstance(source, Iterable) and not (isinstance(source, dict) or hasattr(source, "read"))
    listed = list(source) if is_listed and not _is_table(source) else [source]
    if not all(map(_is_table, listed)):
        if all(isinstance(each, list | tuple) or is_array(each) for each in listed):
            return [edge_array(listed)]
        expected = "Expected a Graph, a path, a frame, a NetworkX graph, a SciPy matrix, an edge_index or pairs"
        raise InputError(f"{expected}, not this {type(source).__name__}. For separate arrays, use Graph.from_edges.")
    if not listed:
        raise InputError("No file was given to read edges from, and no edges.")
    return [os.fspath(each) if isinstance(each, PathTypes) else each for each in listed]


def _label_of(source: Any) -> str:
    first = source[0] if isinstance(source, list | tuple) else source
    return os.fspath(first) if isinstance(first, PathTypes) else "the edges"


def _is_table(value: Any) -> bool:
    return isinstance(value, PathTypes) or (hasattr(type(value), "columns") and hasattr(type(value), "shape"))


def _is_whole_graph(value: Any) -> bool:
    is_other = _is_table(value) or hasattr(value, "edge_index")  # PyTorch Geometric's Data has `is_directed` too
    return not is_other and (hasattr(value, "tocoo") or hasattr(value, "is_directed"))


def _is_stored(file: str) -> bool:
    try:
        if file == "-" or not Path(file).is_file():  # a pipe can be read only once
            return False
        with Path(file).open("rb") as stream:
            return stream.read(len(_HDF5)) == _HDF5
    except OSError:
        return False  # the reader reports it


def _open_stored(file: str, given: Mapping[str, Any]) -> Graph:
    check_graph_file(Path(file))
    graph = open_graph(Path(file))
    for name, value in given.items():
        implied = {"input_format": "graph", "bipartite": False}
        holds = isinstance(value, str | float | int) and value in (graph.reading.get(name), implied.get(name))
        if not holds and name not in ("directed", "min_weight") and (name, value) != _NO_TIMES:
            cause = f"{flag(name)} does not apply to {file}, which is already imported."
            raise OptionError(f"{cause} Pass it to `nbgraph import`.")
    changes = {name: given[name] for name in ("directed", "min_weight") if name in given}
    graph = replace(graph, reading={**graph.reading, **changes})
    graph = _with_changes(graph, given)
    direction = "directed" if graph.directed else "undirected"
    first = " to ".join(repr(graph.nodes.key(end[0])) for end in (graph.sources, graph.targets))
    log.info("Read %s: imported graph; %s edges, %s; the first is %s.", file, f"{graph.edge_count:,}", direction, first)
    return graph


def _with_changes(graph: Graph, given: Mapping[str, Any]) -> Graph:
    """Apply the reading options that a graph can take once it is made."""
    if _NO_TIMES in given.items():
        graph = replace(without_times(graph), reading={**graph.reading, "time_column": NONE})
    return with_direction(graph, given["directed"]) if "directed" in given else graph


def without_light_edges(graph: Graph, min_weight: float, file: str) -> Graph:
    """Drop the edges of weight zero or under `min_weight`. If `min_weight` is above 0, keep them in `graph.unused`."""
    if (weights := graph.weights) is None:
        if min_weight:
            raise OptionError(f"--min-weight needs weights, and none were read from {file}. Name a --weight-column.")
        return graph
    # Rounded as the weights were, so that a weight of 0.7 is not under a limit of 0.7.
    limit = np.float32(min(min_weight, float(FLOAT32.max)))

    def is_kept(part: slice) -> np.ndarray:
        return (weights[part] > 0) & (weights[part] >= limit)

    dropped = graph.edge_count - count_where(graph, is_kept)
    which = f"under --min-weight {min_weight:g}" if min_weight else "of weight zero"
    if dropped == graph.edge_count:
        raise InputError(f"There are no edges left in {file} once those {which} are dropped.")
    if dropped:
        log.info("Dropped %s %s; their nodes stay.", f"{dropped:,} edge{'s' * int(dropped > 1)}", which)
    if dropped and min_weight:  # without it, a zero may be a table's way to say that there is no edge
        graph = with_unused(graph, edges_where(graph, lambda part: ~is_kept(part)))
    return edges_where(graph, is_kept) if dropped else graph


def graph_from(source: Any, reading: Mapping[str, Any], method: str | None, like: Graph | None = None) -> Graph:
    """Return a Graph as it is, or read one from any other source, and check that kernels can safely use it.
    `like` is the graph of a run that is resumed on these edges.
    """
    if isinstance(source, Graph):
        refuse_reading(name for name, value in reading.items() if name != "directed" and (name, value) != _NO_TIMES)
        graph = _with_changes(source, reading)
    else:
        graph = read_with(source, method, reading, like=like, is_resumed=like is not None)
    check_edges(graph)
    return graph


def refuse_reading(names: Iterable[str]) -> None:
    for name in names:
        raise OptionError(f"{flag(name)} applies to reading a file, and this graph is already in memory.")


def check_reading(trained: Graph, reading: Mapping[str, Any]) -> None:
    """Refuse reading options that contradict the graph that a model was trained on."""
    if reading.get("directed") not in (None, trained.directed):
        kind, given = ("directed", "--no-directed") if trained.directed else ("undirected", "--directed")
        raise OptionError(f"The model's graph is {kind}, and so are any other edges for it. Leave out {given}.")
    if reading.get("bipartite") and trained.nodes.type_ids is None:
        raise OptionError("The model's nodes have no types. Leave out --bipartite, or train with it.")


def implied_reading(trained: Graph) -> dict[str, Any]:
    """Return the reading options that make further edges agree with a model's graph in types and direction."""
    untyped = {} if trained.nodes.type_names else {"bipartite": False}
    return untyped | ({"directed": True} if trained.directed else {})


def read_for(
    model: Embedding, source: Any, given: Mapping[str, Any], every_row: bool = False, extra: ExtraColumn | None = None
) -> Graph:
    """Read edges for a model, with the options that its training edges were read with, overridden by those `given`.

    That may fail: a short file may not show what its columns are, and a test file often has no weights. It is then read
    again, with columns like those of the model's graph, and with fewer of the inherited options.
    """
    inherited, extra = _without(model.graph.reading, "nodes"), extra or (any_labels() if every_row else None)
    tables = [source] if _is_whole_graph(source) else (source := _tables_in(source))
    if not isinstance(tables[0], str):
        unsuited = _OF_FILES if _is_table(tables[0]) else inherited.keys() - {"weight_column", "min_weight"}
        inherited = _without(inherited, *unsuited)
    elif h5py.is_hdf5(tables[0]):  # imported, so already parsed
        inherited = {name: value for name, value in inherited.items() if name == "min_weight"}
    implied = implied_reading(model.graph)
    try:
        return _read(model, source, inherited | implied, given, every_row, extra)
    except (InputError, OptionError) as error:
        unweighted = _without(inherited, "weight_column", "min_weight")
        untyped = _without(unweighted, *TYPE_OPTIONS)
        any_format = _without(untyped, *_OF_FILES)
        columns: dict[str, Any] = {"relation_column": 2} if model.graph.relation_names else {}
        as_trained = columns or {"weight_column": "none" if model.graph.weights is None else 3}
        attempts = [as_trained | inherited, unweighted, columns | unweighted, untyped, columns | untyped, any_format]
        if (heading := inherited.get("weight_column", NONE)) != NONE and not str(heading).isdecimal():
            # The weights' heading shows whether a file has them. If it does, they and --min-weight must not be lost.
            has_bad_weight = "--weight-column none" in str(error).partition("\n")[0]
            attempts = [] if has_bad_weight else [attempts[0], _without(inherited, *_OF_FILES), *attempts[1:]]
        can_repeat = all(not isinstance(each, str) or Path(each).is_file() for each in tables)  # a pipe reads once
        for attempt in attempts if can_repeat else ():
            with suppress(InputError, OptionError):
                graph = _read(model, source, attempt | implied, given, every_row, extra)
                cause = str(error).partition("\n")[0]
                log.info("It was read so because the model's own reading options failed: %s", cause)
                return graph
        raise


def any_labels() -> ExtraColumn:
    """Return a request to set the column of labels aside, if the edges have one, so that it takes no other role."""
    return ExtraColumn(usual="label", is_optional=True)


def _without(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def edges_for(model: Embedding, source: Any, given: Mapping[str, Any], extra: ExtraColumn | None = None) -> Graph:
    """Return the edges of a Graph, or of whatever `read_graph` takes, for a model to use."""
    check_reading(model.graph, given)
    if not isinstance(source, Graph):
        return read_for(model, source, given, extra=extra or any_labels())
    refuse_reading(given)
    return _with_the_relation(model, with_model_type_names(model, source), "these edges have none")


def true_edges_for(model: Embedding, source: Any) -> Graph:
    """Return the edges to validate a model on: those of `source`, less any that a column of labels marks as false."""
    edges = edges_for(model, source, {}, labels := any_labels())
    return edges if (truth := labels.truth()) is None else select_edges(edges, truth)


def with_model_type_names(model: Embedding, graph: Graph) -> Graph:
    """Rename a graph's node types to the model's equivalent ones, such as `movie` to `movieId`."""
    names = renamed_as(model.nodes.type_names, graph.nodes.type_names)
    return graph if names == graph.nodes.type_names else replace(graph, nodes=replace(graph.nodes, type_names=names))


def _read(
    model: Embedding,
    source: Any,
    inherited: Mapping[str, Any],
    given: Mapping[str, Any],
    every_row: bool,
    extra: ExtraColumn | None,
) -> Graph:
    options, method = {**inherited, **given}, model.options["method"]
    graph = read_with(source, method, options, every_row, model.graph, extra, inherited.keys() - given.keys())
    return _with_the_relation(model, graph, f"none were read from {_label_of(source)}")


def _with_the_relation(model: Embedding, graph: Graph, lack: str) -> Graph:
    """If the model needs relations and the edges have none, assign its only relation. Raise if it has several."""
    if graph.relations is not None or not learns_relations(model):
        return graph
    if len(model.graph.relation_names) > 1:
        raise InputError(f"The model needs relations, and {lack}. Name a --relation-column.")
    return with_only_relation(graph, model.graph.relation_names)
