"""A graph in memory (named nodes and a list of edges, repeats included), and the operations on its edges and types.

The edges are a table with an array for each column. A field of `Graph` that is annotated with an `EdgeColumn` is such a
column. Selecting, joining, renumbering, storing, checking and merging loop over those declarations, not fixed names.

"Unused" edges are known to exist but are not trained on: those under --min-weight, and those of --holdout.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, NoReturn

import numpy as np

import nbgraph
from nbgraph.errors import InputError, OptionError
from nbgraph.features import Features
from nbgraph.nodes import Names, Nodes, column, joined_nodes, name_strings, number_names, spelt_as
from nbgraph.system.blocks import gather, row_blocks
from nbgraph.system.budget import big_array, check_resident, in_memory
from nbgraph.system.console import log
from nbgraph.times import are_unix, time_range, time_writer, times_of

FLOAT32 = np.finfo(np.float32)
_ROUNDING = 2e-5  # a relative error above that of a number printed with six digits


class EdgeColumn(NamedTuple):
    """The declaration of a column that has a value for each edge."""

    dtype: type
    indexes: str | None = None  # the field of Graph that the values are positions in; None if they are quantities
    absent: float | None = None  # the value of edges that lack the column, when they are joined to some that have it
    positive: bool = False  # whether a quantity must be above zero, as well as finite
    identifies: bool = True  # whether edges that differ in it are different edges. Unused edges keep only such columns


class ReadOnlyList(list[Any]):
    """A list that all its readers share, so none may change it. A copy of it is a plain list."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("This list is read-only. Change a copy of it, such as list(names) or sorted(names).")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Named nodes and the edges between them. Make one with `read_graph` or a `from_` method.

    A name is text, so `7` and `"7"` are one node.

    Attributes:
        names: A read-only list of the nodes' names, in the order of a trained model's rows.
        node_count: How many nodes it has.
        edge_count: How many edges it has, repeats included.
        directed: Whether an edge leads only from its source to its target.
        weights: A read-only array with the weight of each edge, or None.
        times: The same with each edge's time. Dates and Unix times are in seconds since 1970.

    Example:
        >>> graph.names, graph.edge_count
        (['Ada', 'Bob', 'Cy', 'Di', 'Eve'], 6)
    """

    nodes: Nodes
    sources: Annotated[np.ndarray, EdgeColumn(np.int32, indexes="nodes")]
    targets: Annotated[np.ndarray, EdgeColumn(np.int32, indexes="nodes")]
    weights: Annotated[np.ndarray | None, EdgeColumn(np.float32, absent=1, positive=True, identifies=False)] = None
    relations: Annotated[np.ndarray | None, EdgeColumn(np.int32, indexes="relation_names")] = None
    relation_names: tuple[str, ...] = ()
    directed: bool = False
    reading: Mapping[str, Any] = field(default_factory=dict)  # the reading options that were given for its file
    folded: bool = False  # its source had each edge both ways, and one of the two was kept
    features: Features | None = None  # the node features that its model was trained on
    unused: Mapping[str, np.ndarray] | None = None  # the columns of the unused edges
    files: tuple[str, ...] = ()  # the files that it was read from, which an export must not overwrite
    headers: tuple[Mapping[str, Any], ...] = ()  # how the columns of each were read, so that later files are read alike
    times: Annotated[np.ndarray | None, EdgeColumn(np.float64, absent=np.nan)] = None  # whoever joins fills in the NaN

    def __post_init__(self) -> None:
        # A model shares the arrays of its graph. Users are shown the quantities, but not the columns of positions.
        for name, values in edge_columns(self).items():
            if not declared_columns(self)[name].indexes:
                self.__dict__[name] = view = values.view()
                view.flags.writeable = False

    @cached_property
    def names(self) -> list[str]:
        """The nodes' names, in the order of a trained model's rows."""
        return ReadOnlyList(self.nodes.names.tolist())

    @property
    def node_count(self) -> int:
        return len(self.nodes)

    @property
    def edge_count(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"Graph({self.node_count:,} nodes, {self.edge_count:,} edges, directed={self.directed})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(unused := state.get("unused"), Unused):
            self.__dict__["unused"] = {name: each for name, each in unused._asdict().items() if each is not None}
        self.__dict__.pop("names", None)
        self.__post_init__()

    @classmethod
    def from_edges(
        cls,
        sources: Any,
        targets: Any,
        weights: Any = None,
        relations: Any = None,
        *,
        times: Any = None,
        directed: bool | None = None,
        bipartite: bool = False,
        types: tuple[Any, Any] | None = None,
    ) -> "Graph":
        """Make a graph from arrays that have an entry for each edge.

        If all names are whole numbers, the nodes take their rows in ascending order, and otherwise in order of
        appearance.

        Args:
            sources: The name of each edge's source. Names are text or whole numbers.
            targets: The name of each edge's target.
            weights: Finite and not negative. An edge of weight zero is dropped, and its nodes stay.
            relations: The name of each edge's relation.
            times: When each edge happened: numbers, `datetime64`, `datetime` objects, or dates as text.
            directed: By default, edges count as directed only when the model learns their relations.
            bipartite: Give the nodes the types "source" and "target".
            types: A pair: the sources' type and the targets'. Each is one name, or an array with a name for each edge.

        Example:
            >>> nbgraph.Graph.from_edges([1, 1], [1, 2], types=("user", "item"))
            Graph(3 nodes, 2 edges, directed=False)
        """
        given = {"sources": sources, "targets": targets, "weights": weights, "relations": relations, "times": times}
        types = ("source", "target") if types is None and bipartite else _two(types, "types")
        for label, own in zip(("source types", "target types"), types or (), strict=False):
            given[label] = None if isinstance(own, str) else own
        columns = {label: column(values, label) for label, values in given.items() if values is not None}
        if len({len(values) for values in columns.values()}) > 1:
            lengths = ", ".join(f"{len(values):,} {label}" for label, values in columns.items())
            raise InputError(f"The arrays must be equally long, but there are {lengths}.")
        names, (source_rows, target_rows) = number_names({end: columns[end] for end in ("sources", "targets")})
        stated = {} if directed is None else {"directed": directed}
        graph = cls(Nodes(Names.from_strings(names)), source_rows, target_rows, directed=bool(directed), reading=stated)
        if relations is not None:
            relation_names, (relation_ids,) = number_names({"relations": columns["relations"]})
            graph = replace(graph, relations=relation_ids, relation_names=tuple(relation_names))
        if times is not None:
            graph = replace(graph, times=times_of(columns["times"], "times"))
        if types:
            each = np.broadcast_arrays(*(np.array(own if np.ndim(own) else [own], object) for own in types))
            type_names, ends = number_names(dict(zip(("source types", "target types"), each, strict=True)))
            pairs, kinds = np.unique(np.column_stack(ends), axis=0, return_inverse=True)
            graph = split_by_type(graph, tuple(type_names), pairs, kinds.ravel() if len(pairs) > 1 else None)
        return _weighted(graph, columns.get("weights"))

    @classmethod
    def from_frame(cls, frame: Any, **options: Any) -> "Graph":
        """Make a graph of a frame, as `read_graph` does of a file.

        Args:
            frame: A pandas, polars or Arrow frame, or a list of them.
            options: Those of `read_graph`.

        Example:
            >>> import pandas as pd
            >>> nbgraph.Graph.from_frame(pd.DataFrame({"from": ["a", "b"], "to": ["b", "c"]}), directed=True)
            Graph(3 nodes, 2 edges, directed=True)
        """
        return nbgraph.read_graph(frame, **options)

    @classmethod
    def from_scipy(
        cls, matrix: Any, *, names: Any = None, directed: bool | None = None, types: tuple[str, str] | None = None
    ) -> "Graph":
        """Make a graph of a sparse matrix, whose entries are the weights.

        In a square matrix, row `i` is node `i`. In any other, the rows and then the columns are nodes of two types.

        Args:
            matrix: A SciPy sparse matrix or array.
            names: The nodes' names, by default their numbers from 0. With two types, a pair: the rows' and the
                columns'.
            directed: By default a square matrix is directed unless it is symmetric.
            types: A pair: the rows' type and the columns'. It gives a square matrix two types too.

        Example:
            >>> from scipy.sparse import csr_array
            >>> nbgraph.Graph.from_scipy(csr_array([[1, 0, 2], [0, 3, 0]]), types=("user", "item"))
            Graph(5 nodes, 3 edges, directed=False)
        """
        if not hasattr(matrix, "tocoo") or matrix.ndim != 2:
            raise InputError(f"Expected a SciPy sparse matrix of two dimensions, not this {type(matrix).__name__}.")
        entries, (height, width) = matrix.tocsr().tocoo(), matrix.shape
        kept = entries.data != 0
        rows, columns = entries.row[kept].astype(np.int32), entries.col[kept].astype(np.int32)
        values = entries.data[kept]
        weights = None if (values == 1).all() else values
        if types is not None or height != width:
            sides = map(_numbered_nodes, _two(names, "names") or (None, None), matrix.shape)
            kinds = _two(types, "types") or ("row", "column")
            if kinds[0] == kinds[1]:
                raise InputError("The rows and the columns of this matrix need two different types.")
            nodes = joined_nodes([side.of_types([kind] * len(side)) for side, kind in zip(sides, kinds, strict=True)])
            return _weighted(cls(nodes, rows, columns + np.int32(height), directed=bool(directed)), weights)
        symmetric = is_symmetric(height, rows, columns, values)
        directed = not symmetric if directed is None else directed
        keep = rows <= columns if symmetric and not directed else slice(None)
        graph = cls(_numbered_nodes(names, height), rows[keep], columns[keep], directed=directed)
        return _weighted(replace(graph, folded=symmetric and not directed), None if weights is None else weights[keep])

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        weight: str | None = "weight",
        relation: str | None = None,
        node_type: str | None = None,
        display_name: str | None = None,
        time: str | None = None,
    ) -> "Graph":
        """Convert a NetworkX graph. Its nodes are named by `str`, and keep their order within each type.

        Args:
            graph: A NetworkX graph of any kind.
            weight: The edges' attribute that holds their weights. An edge without it weighs 1.
            relation: The edges' attribute that holds their relations. A multigraph's edges also have a "key".
            node_type: The nodes' attribute that holds their types.
            display_name: The nodes' attribute that holds names for people to read.
            time: The edges' attribute that holds their times, in any form that `from_edges` takes.

        Example:
            >>> import networkx as nx
            >>> nbgraph.Graph.from_networkx(nx.karate_club_graph(), node_type="club")
            Graph(34 nodes, 78 edges, directed=False)
        """
        if not hasattr(graph, "is_directed"):
            raise InputError(f"Expected a NetworkX graph, not {type(graph).__name__}.")
        row_of, directed = {node: row for row, node in enumerate(graph)}, graph.is_directed()
        edges = list(graph.edges(data=True, **{"keys": True} if graph.is_multigraph() else {}))
        sources, targets = (np.array([row_of[edge[end]] for edge in edges], np.int32) for end in (0, 1))
        weighted = any(weight in edge[-1] for edge in edges)
        weights = column([edge[-1].get(weight, 1) for edge in edges], "weights") if weighted else None
        made = cls(_distinct_nodes(graph), sources, targets, directed=directed, folded=not directed)
        if relation is not None:
            own = [edge[-1].get(relation, edge[2] if relation == "key" and edge[3:] else None) for edge in edges]
            relation_names, (ids,) = number_names({f"the edges' {relation}": column(own, relation)})
            made = replace(made, relations=ids, relation_names=tuple(relation_names))
        if time is not None:
            made = replace(made, times=times_of(np.array([edge[-1].get(time) for edge in edges], object), time))
        if display_name is not None:
            shown = Names.from_strings(str(name) for _, name in graph.nodes(data=display_name, default=""))
            made = replace(made, nodes=replace(made.nodes, display_names=shown))
        if node_type is not None:
            types = column([kind for _, kind in graph.nodes(data=node_type)], "")
            nodes = made.nodes.of_types(name_strings(types, f"the nodes' {node_type}"))
            made = grouped_by_type(replace(made, nodes=nodes))
            if not directed:  # NetworkX lists an edge from either end; let the earlier type always be the source
                ends = made.sources, made.targets
                made = replace(made, sources=np.minimum(*ends), targets=np.maximum(*ends))
        return _weighted(made, weights)


Unused = namedtuple("Unused", "sources targets relations")  # how older pickles hold `Graph.unused`


def declared_columns(graph: Graph | type[Graph]) -> dict[str, EdgeColumn]:
    """Return the table of edge columns: the declaration of each, by its name."""
    return {each.name: column for each in fields(graph) for column in getattr(each.type, "__metadata__", ())}


def edge_columns(graph: Graph) -> dict[str, Any]:
    """Return the arrays of the edge columns that a graph has, by name."""
    return {name: values for name in declared_columns(graph) if (values := getattr(graph, name)) is not None}


def summary(graph: Graph) -> dict[str, Any]:
    """Return what `info` and `train` report of a graph."""
    counts = {"nodes": graph.node_count, "edges": graph.edge_count, "relations": len(graph.relation_names)}
    kind = {"weighted": graph.weights is not None, "directed": graph.directed, "types": list(graph.nodes.type_names)}
    sizes = {"nodes_by_type": dict(zip(graph.nodes.type_names, type_sizes(graph), strict=False))}
    return counts | kind | sizes | {"timed": graph.times is not None, "time_range": shown_time_range(graph)}


def shown_time_range(graph: Graph) -> list[Any]:
    """Return the earliest time and the latest, as text if they are dates. The list is empty if there are none."""
    if graph.times is None or not graph.edge_count:
        return []
    ends = np.array(time_range(graph.times))
    return time_writer(ends, has_dates(graph) or are_unix(graph.times))(ends)


def has_dates(graph: Graph) -> bool:
    """Say whether a graph's times were read from dates, and not from numbers."""
    return any(each.get("dates") for each in graph.headers)


def without_times(graph: Graph) -> Graph:
    unused = graph.unused and {name: values for name, values in graph.unused.items() if name != "times"}
    return replace(graph, times=None, unused=unused)


def type_sizes(graph: Graph) -> list[int]:
    """Count the nodes of each type. Untyped nodes are all of one type."""
    return list(map(len, graph.nodes.type_ranges))


def with_direction(graph: Graph, directed: bool) -> Graph:
    """Apply --directed or --no-directed to a graph that is already made."""
    if directed and graph.folded:
        cause = "--directed would lose half of this graph: it was symmetric, and holds each edge once."
        raise OptionError(f"{cause} Leave it out, or give it when the graph is made or imported.")
    return replace(graph, directed=directed, reading={**graph.reading, "directed": directed})


def with_only_relation(graph: Graph, names: tuple[str, ...]) -> Graph:
    """Give the graph these relation names, and every edge the first of them."""
    unused = graph.unused and {**graph.unused, "relations": big_array(graph.unused["sources"].shape, np.int32)}
    return replace(graph, relations=big_array((graph.edge_count,), np.int32), relation_names=names, unused=unused)


def with_relation_weights(graph: Graph, relations: Mapping[str, Mapping[str, Any]]) -> Graph:
    """Multiply each edge's weight by the "weight" that `relations` sets for its relation."""
    factors = np.array([relations.get(name, {}).get("weight", 1) for name in graph.relation_names])
    if (factors == 1).all():
        return graph
    weights = big_array((graph.edge_count,), np.float32)
    for part in row_blocks(weights):
        own = factors[np.asarray(graph.relations)[part]] * (1 if graph.weights is None else graph.weights[part])
        weights[part] = own.clip(FLOAT32.tiny, FLOAT32.max)
    return replace(graph, weights=weights)


def select_edges(graph: Graph, chosen: np.ndarray) -> Graph:
    """Return the same nodes with only the edges that a mask or an index array chooses."""
    if chosen.dtype == bool:
        return edges_where(graph, chosen.__getitem__)
    selected = _blank_columns(graph, len(chosen))
    for part in row_blocks(chosen):
        for name, values in selected.items():
            values[part] = gather(getattr(graph, name), chosen[part])
    return replace(graph, **selected)


def edges_where(graph: Graph, test: Callable[[slice], np.ndarray]) -> Graph:
    """Keep all the nodes, and the edges that pass a test. `test` returns the mask of a slice of the edges, so that no
    mask of them all is ever in memory.
    """
    selected, start = _blank_columns(graph, count_where(graph, test)), 0
    for part in row_blocks(graph.sources):
        chosen = np.flatnonzero(test(part))
        for name, values in selected.items():
            values[start : start + len(chosen)] = getattr(graph, name)[part][chosen]
        start += len(chosen)
    return replace(graph, **selected)


def edges_from(graph: Graph, start: int) -> Graph:
    """Return the same nodes with the edges from position `start` on, which are not copied."""
    return replace(graph, **{name: values[start:] for name, values in edge_columns(graph).items()})


def count_where(graph: Graph, test: Callable[[slice], np.ndarray]) -> int:
    return sum(int(np.count_nonzero(test(part))) for part in row_blocks(graph.sources))


def _blank_columns(graph: Graph, count: int) -> dict[str, Any]:
    return {name: big_array((count,), values.dtype) for name, values in edge_columns(graph).items()}


def joined_edges(*graphs: Graph) -> Graph:
    """Return the first graph, with the edges of the others after its own."""
    return replace(graphs[0], **{name: joined_column(name, graphs) for name in declared_columns(graphs[0])})


def joined_column(name: str, graphs: Sequence[Graph]) -> Any:
    """Concatenate one edge column of several graphs. Return None if none of them has it."""
    if all(getattr(graph, name) is None for graph in graphs):
        return None
    declared = declared_columns(graphs[0])[name]
    stops = np.cumsum([graph.edge_count for graph in graphs])
    joined = big_array((int(stops[-1]),), declared.dtype)
    for graph, into in zip(graphs, np.split(joined, stops[:-1]), strict=True):
        for part in row_blocks(into):
            into[part] = declared.absent if getattr(graph, name) is None else getattr(graph, name)[part]
    return joined


def renumbered(edges: Graph, rows: np.ndarray) -> Graph:
    """Replace each node `i` on the edges by `rows[i]`. The table of nodes and any unused edges stay as they are."""
    table = declared_columns(edges)
    ends = {name: values for name, values in edge_columns(edges).items() if table[name].indexes == "nodes"}
    return replace(edges, **{name: mapped(rows, values) for name, values in ends.items()})


def mapped(table: np.ndarray, ids: np.ndarray) -> Any:
    """Return `table[ids]` as int32, within the memory budget."""
    found = big_array(ids.shape, np.int32)
    for part in row_blocks(ids):
        found[part] = gather(table, ids[part])
    return found


def pair_keys(graph: Graph, part: slice, nodes: int) -> np.ndarray:
    """Encode each edge in `part` as `source * nodes + target`, the lower row first if the graph is undirected."""
    first, second = graph.sources[part], graph.targets[part]
    if not graph.directed:
        first, second = np.minimum(first, second), np.maximum(first, second)
    return first.astype(np.int64) * nodes + second


def seen_edges(graph: Graph) -> list[Graph]:
    """Return all known edges: the graph itself and, if it has unused edges, a second graph of those."""
    if graph.unused is None:
        return [graph]
    columns: dict[str, Any] = {name: graph.unused.get(name) for name in declared_columns(graph)}
    return [graph, replace(graph, **columns, unused=None)]


def each_changed(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """Apply a change to a graph's edges, and to its unused ones."""
    edges, *unused = map(change, seen_edges(graph))
    return with_unused(replace(edges, unused=None), *unused)


def with_relations_after(known: tuple[str, ...], graph: Graph) -> Graph:
    """Number a graph's relations as the `known` ones are, and any others after those."""
    own = spelt_as(known, graph.relation_names)
    ids = {name: relation for relation, name in enumerate(dict.fromkeys(known + own))}
    relations = None if graph.relations is None else mapped(np.array([ids[name] for name in own]), graph.relations)
    return replace(graph, relations=relations, relation_names=tuple(ids))


def with_unused(graph: Graph, *more: Graph) -> Graph:
    """Add the edges of `more`, which share the graph's nodes and relations, to its unused edges."""
    parts = [part for part in (*seen_edges(graph)[1:], *more) if part.edge_count]
    if not parts:
        return graph
    kept = [name for name in edge_columns(graph) if declared_columns(graph)[name].identifies]
    return replace(graph, unused={name: each for name in kept if (each := joined_column(name, parts)) is not None})


def grouped_by_type(graph: Graph) -> Graph:
    """Sort the nodes by type, as a graph requires, and renumber the edges. There must be no unused edges."""
    if graph.nodes.type_ids is None or (np.diff(graph.nodes.type_ids) >= 0).all():
        return graph
    order = np.argsort(graph.nodes.type_ids, kind="stable")
    return renumbered(replace(graph, nodes=graph.nodes.take(order)), np.argsort(order).astype(np.int32))


def warn_of_shared_names(graph: Graph, cure: str) -> Graph:
    """Warn if nodes of several types share a name, since a wrong type may have split one node in two. A shared number
    gets only a note, because each type may count from 1.
    """
    if (twin := graph.nodes.shared_name) is not None:
        types = " and ".join(name for name in graph.nodes.type_names if graph.nodes.find([twin], name)[0] >= 0)
        note = "Some names now stand for a node of each of several types, such as %r (%s). %s if those are one thing."
        (log.info if twin.isdecimal() else log.warning)(note, twin, types, cure)
    return graph


def split_by_type(
    graph: Graph, type_names: tuple[str, ...], end_types: np.ndarray, kinds: np.ndarray | None = None
) -> Graph:
    """Give an untyped graph's nodes types, so that one name under two types becomes two nodes.

    `end_types` holds (source type, target type) pairs. Edge `i` has the pair `kinds[i]`; with no `kinds`, that of its
    relation, or the only pair. The new rows are grouped by type. A node on no edge has no type, and is left out.
    """

    def places(edges: Graph, part: slice, end: int) -> tuple[np.ndarray, np.ndarray]:
        picks = edges.relations if kinds is None else kinds
        picked = 0 if picks is None or len(end_types) == 1 else picks[part]
        return end_types[picked, end], (edges.sources, edges.targets)[end][part]

    def in_new_rows(edges: Graph) -> Graph:
        sources, targets = (big_array((edges.edge_count,), np.int32) for _ in range(2))
        for part in row_blocks(edges.sources):
            sources[part], targets[part] = (new_rows[places(edges, part, end)] - 1 for end in range(2))
        return replace(edges, nodes=nodes, sources=sources, targets=targets, unused=None)

    names, shape = graph.nodes.names, (len(type_names), graph.node_count)
    table_bytes = (4 * shape[0] + 8) * shape[1]
    check_resident({"the table of nodes by type": table_bytes, "the names": in_memory(names.data, names.offsets)})
    new_rows = np.zeros(shape, np.int32)
    for part in row_blocks(graph.sources):
        new_rows[places(graph, part, 0)] = new_rows[places(graph, part, 1)] = 1
    type_ids, old_rows = _number_present(new_rows)
    nodes = replace(graph.nodes.take(old_rows), type_ids=type_ids, type_names=type_names)
    typed, *unused = map(in_new_rows, seen_edges(graph))
    return with_unused(typed, *map(_without_lost_ends, unused))


def _without_lost_ends(edges: Graph) -> Graph:
    return edges_where(edges, lambda part: np.minimum(edges.sources[part], edges.targets[part]) >= 0)


def _number_present(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the nonzero cells of a matrix from 1, in place. Return the row and the column of each."""
    cells, start = table.ravel(), 0
    rows, columns = (big_array((int(np.count_nonzero(cells)),), np.int32) for _ in range(2))
    for part in row_blocks(cells):
        present = part.start + np.flatnonzero(cells[part])
        stop = start + len(present)
        cells[present] = np.arange(start + 1, stop + 1)
        rows[start:stop], columns[start:stop] = np.divmod(present, table.shape[1])
        start = stop
    return rows, columns


def _two(given: Any, label: str) -> Any:
    if given is not None and (isinstance(given, str) or len(given) != 2):
        raise InputError(f"{label} must be a pair: those of the sources or rows, and those of the targets or columns.")
    return given


def _numbered_nodes(names: Any, count: int) -> Nodes:
    nodes = _distinct_nodes(range(count) if names is None else column(names, "names").tolist())
    if len(nodes) != count:
        raise InputError(f"There are {len(nodes):,} names for the matrix's {count:,} rows or columns.")
    return nodes


def _distinct_nodes(nodes: Any) -> Nodes:
    names: dict[str, Any] = {}
    for node in nodes:
        name = str(node)
        if name in names:
            raise InputError(f"The nodes {names[name]!r} and {node!r} would both be named {name!r}. Rename one.")
        names[name] = node
    return Nodes(Names.from_strings(names))


def _weighted(graph: Graph, weights: np.ndarray | None) -> Graph:
    if weights is not None:
        weights = checked_weights(weights)
        graph = select_edges(replace(graph, weights=weights), weights > 0)
    if graph.edge_count == 0:
        raise InputError("The graph has no edges, so there is nothing to learn from.")
    return graph


def checked_weights(values: np.ndarray) -> np.ndarray:
    """Return an array of weights as float32, or raise InputError at the first that is invalid."""
    try:
        if values.dtype.kind in "cmM":
            raise TypeError(f"found {values.dtype}")
        weights = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be real numbers: {error}.") from error
    if (at := first_invalid_weight(weights)) is not None:
        cause = f"weights[{at}] is {weights[at]}, but a weight must be finite and not negative"
        raise InputError(f"{cause}: zero, or from {FLOAT32.tiny:.1e} to {FLOAT32.max:.1e}.")
    return weights.astype(np.float32)


def first_invalid_weight(weights: np.ndarray) -> int | None:
    """Find the first weight that is neither zero nor a positive number within float32's range."""
    valid = (weights == 0) | ((weights >= FLOAT32.tiny) & (weights <= FLOAT32.max))
    return None if valid.all() else int(valid.argmin())


def is_symmetric(size: int, rows: np.ndarray, columns: np.ndarray, values: np.ndarray | None) -> bool:
    """Say whether a sparse matrix is symmetric, by multiplying it and its transpose with one random vector. That needs
    no sorting, and is not misled by stored zeros, repeated entries or rounding.
    """
    check_resident({"the test of symmetry": 24 * size})
    random = np.random.default_rng(0)
    probe, gaps, squares = random.uniform(1, 2, size) * random.choice([-1, 1], size), np.zeros(size), np.zeros(size)
    for part in row_blocks(rows):
        own = np.ones(len(rows[part])) if values is None else np.real(values[part]).astype(float)
        own[rows[part] == columns[part]] = 0
        np.add.at(gaps, rows[part], own * probe[columns[part]])
        np.add.at(gaps, columns[part], -own * probe[rows[part]])
        np.add.at(squares, rows[part], own * own)
    return bool((np.abs(gaps) <= 5 * _ROUNDING * np.sqrt(squares)).all())


def joined_types(graph: Graph) -> list[tuple[int, int, int]]:
    """Return the distinct (relation, source type, target type) of the edges, sorted. With no relations, that is -1."""
    found, count = set[int](), len(graph.nodes.type_names)
    for part in row_blocks(graph.sources) if count else ():
        sources, targets = (graph.nodes.types_of(end[part]) for end in (graph.sources, graph.targets))
        relations = -1 if graph.relations is None else graph.relations[part].astype(np.int64)
        keys = (relations * count + sources.astype(np.int64)) * count + targets
        found.update(np.unique(keys[np.append(True, keys[1:] != keys[:-1])]).tolist())
    return [(key // count**2, *divmod(key % count**2, count)) for key in sorted(found)]
