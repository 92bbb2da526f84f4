"""Gives types to the nodes that were read: from a table of nodes, from columns of types, or from the headings of the
source and target columns, such as `userId,movieId`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph, joined_types, split_by_type, warn_of_shared_names
from nbgraph.io.nodes.node_table import NodeTable, read_node_table, with_node_table
from nbgraph.io.tabular.headers import PEERS, are_two_kinds, renamed_as, thing_in, words
from nbgraph.io.tabular.reading import Reading
from nbgraph.nodes import UNKNOWN, Nodes, joined_nodes
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import big_array

Pair = tuple[str, str]  # the types of a source and of a target
_HANDFUL = 5  # of edges, or of names that come again, which may keep to their own ends by chance


class RowTypes(NamedTuple):
    """The contents of the files' columns of source and target types."""

    names: list[str]
    pairs: list[tuple[int, ...]]  # into `names`
    kinds: np.ndarray | None  # into `pairs`, for each edge of the files that have such columns


def typed_graph(graph: Graph, readings: list[Reading], rows: RowTypes, trained: Graph | None) -> Graph:
    """Give types and display names to the nodes of these files' graph. `trained` is that of a model, if any."""
    like = trained.nodes if trained else None
    tables = [reading.nodes for reading in readings if reading.nodes]
    table = NodeTable(readings[0].file, joined_nodes(tables)) if tables else None
    if (source := readings[0].given.get("nodes")) is not None:
        table = read_node_table(source, graph.nodes, readings[0].options.encoding)
    if table and table.has_one_type_an_id and not any(reading.states_types for reading in readings):
        # Under `userId,movieId`, a name in both columns is two nodes, whatever one type the table has for it.
        is_doubled = len(readings) == 1 and _names_two_kinds(readings[0]) and not _end_counts(graph)
        if not is_doubled or readings[0].given.get("bipartite") is False:
            return with_node_table(graph, table, like)
    known = table.nodes.type_names if table and table.nodes.type_names else like.type_names if like else ()
    has_columns = any(reading.has_types for reading in readings)
    graph = _by_rows(graph, readings, rows, known) if has_columns else _by_headers(graph, readings, known, trained)
    return with_node_table(graph, table, like) if table else graph


def _by_rows(graph: Graph, readings: list[Reading], rows: RowTypes, known: Sequence[str]) -> Graph:
    """Type the nodes by the source-type and target-type columns. If those columns were only guessed, use them only if
    all their types are `known`, or if they tell apart nodes that have the same numeric name.
    """
    first = next(reading for reading in readings if reading.has_types)
    for reading in (reading for reading in readings if not reading.has_types):
        if first.states_types:
            raise InputError(f"{first.file} has columns of types, but {reading.file} has not. Give them to both.")
        return graph
    names = sorted(rows.names)
    pairs = np.array([names.index(name) for name in rows.names])[np.array(rows.pairs)]
    if first.states_types or {*names} <= {*known} or (first.is_results and not known and "" not in names):
        return warn_of_shared_names(split_by_type(graph, tuple(names), pairs, rows.kinds), "Check the columns of types")
    flags = " ".join(f"--{end}-type-column {(first.roles[f'{end}_type'] or 0) + 1}" for end in ("source", "target"))
    if "" not in names and 1 < len(names) <= graph.node_count**0.5 + 2:
        typed = split_by_type(graph, tuple(names), pairs, rows.kinds)
        if (twin := typed.nodes.shared_name) is not None and twin.isdecimal():
            first.remarks.append(f"nodes of different types share the number {twin}, so the types are read ({flags})")
            return typed
    first.remarks.append(f"unused columns of types ({flags} would use them)")
    return graph


def _by_headers(graph: Graph, readings: list[Reading], known: Sequence[str], trained: Graph | None) -> Graph:
    """Apply the types that the headings name. `known` are those of a model or a table of nodes."""
    first, spellings = readings[0], {thing_in(name) or name: name for name in known}
    if first.given.get("bipartite") is False:
        return graph
    pairs = [_pair_of(reading, spellings) for reading in readings]
    pairs = [pair and renamed_as(known, pair) for pair in pairs]
    if trained and known == trained.nodes.type_names:
        pairs = [_as_trained(reading, pair, trained) for reading, pair in zip(readings, pairs, strict=True)]
    if all(pair and {*pair} <= {*known} for pair in pairs):
        return _split(graph, readings, pairs)
    sure = next((reading for reading in readings if _names_two_kinds(reading)), None)
    usual = pairs[readings.index(sure)] if sure else None
    usual_names = first.end_headings if len({*first.end_headings} - {""}) == 2 else first.end_names
    if first.bipartite and len({*(pairs[0] or ())}) < 2:
        return _split(graph, readings, [usual_names] * len(readings))
    if (usual := pairs[0] if first.bipartite else usual) is None:
        if _may_be_bipartite(readings) and has_separate_ends(graph):
            first.remarks.append("no name is at both ends, so they are two types (--no-bipartite would make them one)")
            return _split(graph, readings, [usual_names] * len(readings), is_noted=True)
        if pairs[0] and len({*pairs[0]}) == 2 and len(readings) == 1:
            first.remarks.append("a name in both columns is one node (--bipartite would make it two)")
        return graph
    # A file that shares no type with another is taken to hold the same kind of edges, under other headings.
    others = [{name for other in pairs if other and other is not pair for name in other} for pair in pairs]
    own = [pair if pair == usual or {*(pair or ())} & rest else None for pair, rest in zip(pairs, others, strict=True)]
    if not first.bipartite and {*own} <= {usual, None} and _end_counts(graph):
        return _split(graph, readings, [usual] * len(readings))
    for reading in (reading for reading, pair in zip(readings, own, strict=True) if pair is None and reading.header):
        if not first.bipartite:
            raise InputError(
                f"The header of {(sure or first).file} names two types of node, {' and '.join(usual)}, but that of "
                f"{reading.file} names neither. Head its columns by their types, as in {usual[0]}1,{usual[0]}2. "
                "Or pass --bipartite if it has the same two, or --no-bipartite if a name is always one node."
            )
    doubted = [] if first.bipartite else list(zip(readings, own, strict=True))  # splitting makes it bipartite
    typed = _split(graph, readings, [pair or usual for pair in own])
    for reading, pair in doubted:
        _check_unknown_kinds(typed.nodes, reading.file, pair or usual, usual)
    return typed


def _may_be_bipartite(readings: list[Reading]) -> bool:
    """Say whether files are plain lists of one kind of edge, and nothing says that both ends are of one type."""
    first = readings[0]
    things = {*map(thing_in, first.end_headings)}
    is_one_kind = (len(things) == 1 and any(things)) or any(PEERS & {*words(name)} for name in first.end_headings)
    are_lists = all(each.roles or each.is_text or each.is_adjacency_list for each in readings)
    are_alike = {each.end_headings for each in readings} <= {first.end_headings, ("", "")}
    is_told = is_one_kind or first.states_types or (first.like and not first.is_resumed)
    return are_lists and are_alike and not is_told


def has_separate_ends(graph: Graph) -> bool:
    """Say whether a graph with no relations has sources and targets that are different things. A few edges, a star, or
    pairs whose names seldom come again do not show that.
    """
    if graph.relations is not None or min(graph.edge_count, 2 * graph.edge_count - graph.node_count + 1) <= _HANDFUL:
        return False
    counts = _end_counts(graph)
    return counts is not None and min(counts) > 1 and sum(counts) == graph.node_count


def _as_trained(reading: Reading, pair: Pair | None, trained: Graph) -> Pair | None:
    """Correct the types that a file's headings suggest by what is known of the model's own files."""
    headings, types = [heading.casefold() for heading in reading.end_headings], trained.nodes.type_names
    roles = reading.trained["roles"] if reading.trained else {}
    if reading.trained and headings == [roles[end].casefold() for end in ("source", "target")]:
        return reading.trained["types"] and tuple(reading.trained["types"])
    if {*reading.end_headings} <= {*types}:
        return reading.end_headings
    # A bare heading such as `id` was given the other end's type, which is wrong if no edges join two of that type.
    is_guess = any(not (thing_in(name) or _id_space(name) or PEERS & {*words(name)}) for name in reading.end_headings)
    if pair and is_guess and pair[0] == pair[1] and pair[0] in types:
        own = types.index(pair[0])
        return pair if any(joined[1:] == (own, own) for joined in joined_types(trained)) else None
    return pair


def _check_unknown_kinds(nodes: Nodes, file: str, pair: Pair, sure: Pair) -> None:
    """Raise if an unrecognised type shares node names with the other end: `user_id,invited_by` may both be users."""
    for name, other in pair, pair[::-1]:
        if name not in (*sure, other) and not are_two_kinds(name, other):
            names = nodes.names.take(nodes.rows_of_type(name)).tolist()
            if (nodes.find(names, other) != UNKNOWN).any():
                raise InputError(
                    f"{file}: {name} and {other} share names, and may be one type of node. If so, head the columns "
                    f"{other}1,{other}2. If not, pass --bipartite."
                )


def _names_two_kinds(reading: Reading) -> bool:
    spaces = [_id_space(heading) for heading in reading.end_headings]
    return len({*spaces} - {""}) == 2 or (not any(spaces) and are_two_kinds(*reading.end_headings))


def _id_space(heading: str) -> str:
    """Return the type in a Neo4j heading such as `:START_ID(Person)`, or else an empty string."""
    return found[1] if (found := re.search(r":(?:START|END)_ID\((.+)\)", heading)) else ""


def _pair_of(reading: Reading, spellings: dict[str, str]) -> Pair | None:
    """Return the (source, target) types that a file's headings name. `spellings` keeps each type's first spelling, so
    that `movie_id` matches an earlier file's `movieId`. A heading such as `friend` takes the other end's type.
    """
    headings = [_id_space(heading) or heading for heading in reading.end_headings]
    things = [thing_in(heading) or _id_space(own) for heading, own in zip(headings, reading.end_headings, strict=True)]
    if not any(things):
        return None
    for thing, heading in zip(things, headings, strict=True):
        spellings.setdefault(thing, heading if things[0] != things[1] else thing)
    return spellings[things[0] or things[1]], spellings[things[1] or things[0]]


def _split(graph: Graph, readings: list[Reading], pairs: Sequence[Pair | None], is_noted: bool = False) -> Graph:
    names = tuple(dict.fromkeys(name for pair in pairs for name in pair or ()))
    distinct, kinds, start = list(dict.fromkeys(filter(None, pairs))), None, 0
    if len(distinct) > 1:
        kinds = big_array((graph.edge_count,), np.int32)
    for reading, pair in zip(readings, pairs, strict=True):
        assert pair
        if kinds is not None:
            kinds[start : (start := start + reading.edges)] = distinct.index(pair)
        if reading.header and not is_noted and (len(distinct) > 1 or "bipartite" not in reading.given):
            reading.remarks.append(f"node types {pair[0]} and {pair[1]}, by the header")
        reading.bipartite, reading.end_types = pair[0] != pair[1], pair
    return split_by_type(graph, names, np.array([list(map(names.index, pair)) for pair in distinct]), kinds)


def _end_counts(graph: Graph) -> tuple[int, int] | None:
    """Count the sources and the targets. Return None if a name is both, which in most graphs the first edges show."""
    is_source, is_target = np.zeros((2, graph.node_count), bool)
    for part in row_blocks(graph.sources):
        is_source[graph.sources[part]] = is_target[graph.targets[part]] = True
        if is_source[graph.targets[part]].any() or is_target[graph.sources[part]].any():
            return None
    return int(is_source.sum()), int(is_target.sum())
