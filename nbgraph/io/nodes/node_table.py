"""Reads the table of --nodes, which gives the nodes' types and display names, and applies it to a graph."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph, grouped_by_type
from nbgraph.io.nodes.tables import id_column, is_id_heading, opened_cells, share_of_nodes
from nbgraph.io.tabular.headers import are_two_kinds, is_thing, plain, thing_in, words
from nbgraph.nodes import UNKNOWN, Names, Nodes, joined_nodes
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.updating.node_matching import matching_rows

# Headings, in order of preference. To Neo4j and Gremlin a label is a type, and to Gephi a display name.
_TYPES = "type", "nodetype", "entitytype", "kind", "labels"
_NAMES = "displayname", "name", "nodename", "title", "label"
_ROW_BYTES = 400  # as Python objects


class NodeTable(NamedTuple):
    """The contents of a table of nodes."""

    file: str
    nodes: Nodes  # in the table's order, and so not grouped by type
    heading: str = ""  # of its ids, which may name their type

    @property
    def has_one_type_an_id(self) -> bool:
        """Whether the table has types, and lists no id under more than one."""
        return bool(self.nodes.type_names) and self.nodes.shared_name is None


def read_node_table(source: Any, known: Nodes, encoding: str) -> NodeTable:
    """Read a table of nodes from a path or a frame. `known` are the nodes on the edges."""
    with opened_cells(source, known, encoding, _is_heading) as (file, sample, parts):
        header = ["labels" if name.endswith((":LABEL", "~label")) else plain(name) for name in sample.header or ()]
        types = next((header.index(word) for word in _TYPES if word in header), None)
        ids = id_column(file, sample, known, None, () if types is None else [types])
        thing, others = thing_in(sample.label(ids)), [at for at in range(len(header)) if at != ids]
        shown = [at for word in _NAMES for at in others if header[at] in (word, thing + word)]
        shown += [at for at in others if _names_the_nodes(sample.label(at), sample.label(ids))]
        if not (header and (shown or types is not None)):
            raise InputError(f"{file} must have a header, with a column id and any of type and name.")
        rows: dict[tuple[str, str], str] = {}
        marks = "" if "d0" in header else ":"  # Neo4j puts a colon before a label, and `export` does not
        for columns, place in parts(chosen := [at for at in (ids, types, *shown[:1]) if at is not None]):
            found = dict(zip(chosen, columns, strict=True))
            blank = [""] * len(columns[0])
            listed = found[ids], blank if types is None else found[types], found[shown[0]] if shown else blank
            for row, (name, kind, display) in enumerate(zip(*listed, strict=True)):
                if name and types is not None and not kind:
                    raise InputError(f"{place(row)}: {name!r} has no type. Fill it in, or leave the column out.")
                if name and rows.setdefault((name, kind.lstrip(marks)), display) != display:
                    raise InputError(f"{place(row)}: {name!r} is listed above under another name. Keep one row for it.")
            check_resident({f"the first {len(rows):,} rows of {file}": _ROW_BYTES * len(rows)})
        if not share_of_nodes(sample, known, ids) and not known.has_each([name for name, _ in rows]).any():
            cause = f"No id in column {sample.label(ids)} of {file} is on an edge."
            raise InputError(f"{cause} Head the column that has names like {known.names[0]!r} `id`.")
    display_names = Names.from_strings(rows.values()) if shown else None
    nodes = Nodes(Names.from_strings(name for name, _ in rows), display_names=display_names)
    return NodeTable(file, nodes if types is None else nodes.of_types([kind for _, kind in rows]), sample.label(ids))


def with_node_table(graph: Graph, table: NodeTable, like: Nodes | None) -> Graph:
    """Give a graph's nodes the table's types and display names, and add the table's nodes that are on no edge. A node
    that the table lacks takes its type from `like`, the nodes of a model.
    """
    ours, theirs = graph.nodes, _typed_as(graph.nodes, table)
    if theirs.type_names and not ours.type_names:
        if not table.has_one_type_an_id:
            raise InputError(
                f"{table.file} has {theirs.shared_name!r} under several types, and the edges do not say which "
                "they mean. Head their columns by the types, or pass --source-type-column and --target-type-column."
            )
        ours = _typed_by(ours, table, like)
    rows = matching_rows(theirs, ours if theirs.type_names else Nodes(ours.names))
    if theirs.type_names and table.has_one_type_an_id and table.nodes.type_names:
        for row in np.flatnonzero((rows == UNKNOWN) & theirs.has_each(ours.names.tolist()))[:1]:
            stated = theirs.key(theirs.row(ours.names[row]))[0]
            cause = f"The edges make {ours.names[row]!r} a {ours.key(row)[0]}, but {table.file} a {stated}."
            raise InputError(f"{cause} Correct one.")
    if theirs.display_names is not None:
        shown = Names.joined([theirs.display_names, Names.blank(1)])  # UNKNOWN picks the blank one
        ours = replace(ours, display_names=shown.take(rows % len(shown)))
    alone = np.setdiff1d(np.arange(len(theirs)), rows)
    if len(alone) and ours.type_names and not theirs.type_names:
        log.info("Left out %s nodes of %s that are on no edge, and so have no type.", f"{len(alone):,}", table.file)
        alone = alone[:0]
    elif len(alone):
        log.info("%s of the nodes in %s are on no edge. They are kept.", f"{len(alone):,}", table.file)
    return grouped_by_type(replace(graph, nodes=joined_nodes([ours, theirs.take(alone)] if len(alone) else [ours])))


def _names_the_nodes(heading: str, of_ids: str) -> bool:
    """Say whether a heading is that of display names, as RecBole's `movie_title` is beside `item_id`."""
    last = words(heading)[-1:]
    return last == ("title",) or (last == ("name",) and is_thing(heading) and not are_two_kinds(heading, of_ids))


def _is_heading(cell: str) -> bool:
    return is_id_heading(cell) or plain(cell) in _TYPES + _NAMES or is_thing(cell)


def _typed_as(ours: Nodes, table: NodeTable) -> Nodes:
    """Return the table's nodes. If they have no types, give them the type in `ours` that the id heading names."""
    theirs = table.nodes
    if theirs.type_names or not ours.type_names:
        return theirs
    for name in ours.type_names:
        if thing_in(name) and thing_in(name) == thing_in(table.heading):
            return theirs.of_types([name] * len(theirs))
    if (twin := ours.take(np.flatnonzero(theirs.has_each(ours.names.tolist()))).shared_name) is not None:
        cause = f"{twin!r} in {table.file} could be a node of several types."
        raise InputError(f"{cause} Add a column type, or head the ids by one of {', '.join(ours.type_names)}.")
    return theirs


def _typed_by(ours: Nodes, table: NodeTable, like: Nodes | None) -> Nodes:
    types = np.full(len(ours), None, object)
    for known in filter(None, (like if like and like.type_names and like.shared_name is None else None, table.nodes)):
        rows = matching_rows(Nodes(known.names), ours)
        types[rows != UNKNOWN] = np.array(known.type_names, object)[np.asarray(known.type_ids)[rows[rows != UNKNOWN]]]
    if len(lacking := np.flatnonzero(~types.astype(bool))):
        cause = f"{table.file} lacks {len(lacking):,} of the nodes on the edges, such as {ours.names[lacking[0]]!r}"
        raise InputError(f"{cause}, and so they have no type. Add them.")
    return ours.of_types(types.tolist())
