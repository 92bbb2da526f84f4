"""The commands that query a model: predict, score, explain, similar and index."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nbgraph.cli.flags import (
    READING,
    ExactNames,
    Force,
    Json,
    ModelMemory,
    ModelPath,
    Paths,
    TablePath,
    Threads,
    with_options,
)
from nbgraph.cli.output import one_field, table_output, to_json
from nbgraph.errors import OptionError
from nbgraph.tasks.query import RECALL, Query

if TYPE_CHECKING:
    from nbgraph.nodes import Nodes
    from nbgraph.tasks.explain import Explanation

_SIDE = typer.Option(metavar="END", help="The end that is being ranked: target or source.")
_PROBABILITY = typer.Option(
    "--probability",
    help="Give the chance that the edge is true, among as many missing true edges as plausible false ones.",
)

_NAMES = typer.Argument(metavar="NAME...", help="The nodes. Put -- before a name that starts with -.")
_TYPE = typer.Option("--type", help="The type to list; NAME's too if it has one such, or is a number.")
_UNKNOWN_NODE = typer.Option(metavar="WHAT", help="For a name that the model lacks: error or empty.")

_RECALL = typer.Option(
    metavar="X", help=f"The share of the exact best 20 to find. Default: {RECALL}.", show_default=False
)


def _who(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="For whom (give one)", **details)


def _what(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="What may be listed", **details)


_SOURCE = _who(metavar="NAME...", help="List targets for these nodes.")
_SOURCES = _who(metavar="FILE", help="List targets for the nodes of a file, one a line; - is standard input.")
_HISTORY = _who(
    metavar="NAME...", help="List targets for a visitor who has had these, oldest first; or for one --source."
)
_TARGET = _who(metavar="NAME...", help="List sources for these nodes. With one --source, list relations.")
_TOP = _who(metavar="N", min=1, help="List the N likeliest new edges of the whole graph, by probability.")
_FILTER = _what("--filter", metavar="FILE", help="More known edges to leave out; may be repeated.")
_DISTINCT = _what("--distinct", help="Each node once, and none that any relation already joins.")
_UNKNOWN = typer.Option(metavar="WHAT", help="For a name that the model lacks: error, empty or popular.")


def predict(
    model: ModelPath,
    source: Annotated[list[str] | None, _SOURCE] = None,
    sources: Annotated[str | None, _SOURCES] = None,
    history: Annotated[list[str] | None, _HISTORY] = None,
    target: Annotated[list[str] | None, _TARGET] = None,
    every_source: Annotated[bool, _who("--all", help="List targets for every node.")] = False,
    top: Annotated[int | None, _TOP] = None,
    relation: Annotated[str | None, _what(metavar="NAME", help="Default: the best under any relation.")] = None,
    node_type: Annotated[str | None, _what("--type", help="Only nodes of this type.")] = None,
    among: Annotated[str | None, _what(metavar="FILE", help="Only the nodes of this file, one a line.")] = None,
    exclude: Annotated[str | None, _what(metavar="FILE", help="None of the nodes of this file.")] = None,
    filters: Annotated[list[str] | None, _FILTER] = None,
    distinct: Annotated[bool, _DISTINCT] = False,
    repeats: Annotated[bool, _what("--repeats", help="Known targets too, as for buying again.")] = False,
    k: Annotated[int | None, typer.Option("-k", metavar="N", help="How many to list for a node. Default: 10.")] = None,
    name_type: Annotated[str | None, typer.Option(help="The type of the nodes that you name, if in doubt.")] = None,
    unknown: Annotated[str, _UNKNOWN] = "error",
    approximate: Annotated[bool, typer.Option("--approximate", help="Use what `nbgraph index` made.")] = False,
    paths: Paths = True,
    output: TablePath = None,
    exact_names: ExactNames = False,
    force: Force = False,
    threads: Threads = None,
    device: Annotated[str, typer.Option(help="Where to search: cpu, or a GPU such as cuda or cuda:1.")] = "cpu",
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """List the likeliest new edges. A line has the source, any relation, the target and a score."""
    from nbgraph.api.model import embedding_of
    from nbgraph.api.queries import predicted_edges, predicted_relations
    from nbgraph.api.stored_models import opened
    from nbgraph.io.nodes.tables import read_names

    if (
        sum(map(bool, (source, sources is not None, history and not source, target and not source, every_source, top)))
        != 1
    ):
        raise OptionError("Give one of --source, --sources, --history, --target, --all and --top.")
    if history and source and (len(source) > 1 or target):
        raise OptionError("--history is the session of one --source, or of a visitor. Give no other nodes.")
    if source and target and (len(source + target) > 2 or relation or node_type or among or exclude or filters):
        raise OptionError(
            "--source with --target lists the relations between two nodes. Give one of each, and no filter."
        )
    if name_type is not None and (every_source or top):
        raise OptionError(f"--name-type applies to nodes that you name, not to {'--top' if top else '--all'}.")
    if top and k is not None:
        raise OptionError("--top N lists N edges in all, so -k does not apply. Leave it out.")
    if [sources, among, exclude].count("-") > 1:
        raise OptionError("Only one list of names can come from standard input.")
    write = table_output(output, force, exact_names, as_json, "predictions")
    with opened(model, memory, output, [sources, among, exclude, *(filters or ())]) as loaded:
        if source and target:
            pair = _typed(source + target, name_type)
            write(predicted_relations(embedding_of(loaded), pair[0], pair[1], 10 if k is None else k))
            return
        listed, among_names, excluded = (
            None if path is None else read_names(path, loaded.graph.nodes) for path in (sources, among, exclude)
        )
        query = Query(
            nodes=None
            if (history and not source) or every_source or top
            else _typed(source or target or listed or [], name_type),
            histories=[_typed(history, None if source else name_type)] if history else None,
            k=top or (10 if k is None else k),
            overall=bool(top),
            side="source" if target else "target",
            relation=relation,
            type=node_type,
            among=among_names,
            exclude=excluded,
            distinct=distinct,
            repeats=repeats,
            unknown=unknown,
            approximate=approximate,
            paths=paths,
            threads=threads,
            device=device,
        )
        write(predicted_edges(embedding_of(loaded), query, filters))


def _typed(names: Iterable[Any], type_name: str | None) -> list[Any]:
    """Pair each name with the type that a flag gave it, if any did."""
    return [name if type_name is None else (type_name, name) for name in names]


@with_options(READING)
def score(
    model: ModelPath,
    edges: Annotated[list[str], typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")],
    side: Annotated[str, _SIDE] = "target",
    probability: Annotated[bool, _PROBABILITY] = False,
    paths: Paths = True,
    output: TablePath = None,
    exact_names: ExactNames = False,
    force: Force = False,
    memory: ModelMemory = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Score each edge of a file, in order. An edge gets no score if the model lacks one of its nodes."""
    from nbgraph.api.model import embedding_of
    from nbgraph.api.queries import scored_edges
    from nbgraph.api.stored_models import opened

    write = table_output(output, force, exact_names, as_json, "scores")
    with opened(model, memory, output, edges) as loaded:
        write(scored_edges(embedding_of(loaded), edges, side, paths, probability, reading))


def explain(
    model: ModelPath,
    source: Annotated[str, typer.Option(metavar="NAME", help="The edge's source.")],
    target: Annotated[str, typer.Option(metavar="NAME", help="Its target.")],
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="Its relation, if the model has any.")] = None,
    name_type: Annotated[str | None, typer.Option(help="The source's type, if in doubt.")] = None,
    target_type: Annotated[str | None, typer.Option(help="The target's.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many paths to list.")] = 10,
    paths: Paths = True,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """List the paths of known edges that most support an edge, each with its share and any rule that it satisfies."""
    from nbgraph.api.stored_models import opened

    ends = _typed([source], name_type) + _typed([target], target_type)
    with opened(model, memory) as loaded:
        found = loaded.explain(ends[0], ends[1], relation, k, paths=paths)
        nodes = loaded.graph.nodes
        spelt = [list(map(nodes.spelt, rows)) for rows in found.rows]
        shown = [
            {"display_names": [nodes.display_names[row] for row in rows]} if nodes.display_names else {}
            for rows in found.rows
        ]
    rules: list[Any] = found.rules or [None] * len(found)
    if as_json:
        keys = "source", "relation", "target"
        listed = [
            {"path": path, "share": share, "edges": [dict(zip(keys, edge, strict=True)) for edge in edges], **more}
            | ({"rule": rule.text, **rule._asdict()} if rule else {})
            for (path, share), edges, more, rule in zip(found, found.edges, shown, rules, strict=True)
        ]
        facts = {"score": found.score, "parts_of_score": found.parts_of_score, "worth": found.worth}
        print(to_json({"source": source, "target": target, **facts, "paths": listed}))
        return
    print(f"Score {found.score:.4f}. {_meaning(found)}")
    for path, (_, share), edges, rule in zip(spelt, found, found.edges, rules, strict=True):
        has_relations = any(name is not None for _, name, _ in edges)
        facts_along = ["; ".join(" ".join(map(str, edge)) for edge in edges)] * has_relations
        of_rule = [rule.text, f"confidence {rule.confidence:.3f}", f"{rule.examples:,} examples"] if rule else []
        print(f"{share:.1%}", *map(one_field, [" > ".join(path), *facts_along, *of_rule]), sep="\t")


def _meaning(found: "Explanation") -> str:
    if found.rules is not None:
        return "These rules predict it, the surest first." if found else "No rule for this relation joins the two."
    if not found:
        return "No path of up to three known edges joins the two."
    if found.parts_of_score:
        return f"These are parts of the score: paths add {found.worth:.4f} to it, in these shares."
    return "These paths are only evidence, and no part of the score."


def similar(
    model: ModelPath,
    names: Annotated[list[str], _NAMES],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many to list.")] = 10,
    node_type: Annotated[str | None, _TYPE] = None,
    name_type: Annotated[str | None, typer.Option(help="NAME's type, where it differs from --type.")] = None,
    among: Annotated[str | None, typer.Option(metavar="FILE", help="Only the nodes of this file, one a line.")] = None,
    unknown: Annotated[str, _UNKNOWN_NODE] = "error",
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """List a node's nearest neighbours by cosine. With several names, each line starts with the queried node."""
    from nbgraph.api.model import nearest
    from nbgraph.api.stored_models import opened

    keys, many, lists = _typed(names, name_type), len(names) > 1, []
    with opened(model, memory) as loaded:
        nodes = loaded.graph.nodes
        query = Query(nodes=keys if many else keys[0], k=k, type=node_type, unknown=unknown)
        if among is not None:
            from nbgraph.io.nodes.tables import read_names

            query = replace(query, among=read_names(among, nodes))
        found = nearest(loaded, query)
        for name, anchor, rows, cosines in zip(names, found.anchors, found.rows, found.scores.tolist(), strict=True):
            pairs = zip(rows[rows >= 0], cosines, strict=False)
            lists.append((_node(nodes, anchor, name), [_node(nodes, row, "") | {"score": own} for row, own in pairs]))
    if as_json:
        results = [{**node, "similar": others} for node, others in lists]
        print(json.dumps({"results": results} if many else results[0]))
        return
    for node, others in lists:
        for *other, cosine in (each.values() for each in others):
            print(*map(one_field, [*node.values()] * many + other), f"{cosine:.4f}", sep="\t")


def _node(nodes: "Nodes", row: int, unknown: str) -> dict[str, Any]:
    """Return a node's name and any display name as a dict. If `row` is negative, the name is the argument `unknown`."""
    columns = {"name": nodes.names} | ({} if nodes.display_names is None else {"display_name": nodes.display_names})
    return {key: names[row] if row >= 0 else unknown * (key == "name") for key, names in columns.items()}


def index(
    model: ModelPath,
    recall: Annotated[float, _RECALL] = RECALL,
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="Suit it to this relation's queries.")] = None,
    threads: Threads = None,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """Add to a model the index that `predict --approximate` uses. Needs faiss."""
    from nbgraph.api.stored_models import index_in

    report = index_in(model, memory, recall=recall, relation=relation, threads=threads)
    if as_json:
        print(json.dumps({"model": str(model), **report}))
        return
    for part in report["parts"]:
        which = (f" of type {one_field(part['type'])}" if part["type"] else "") + ", with paths" * part["paths"]
        found = f"a query looks in {part['probes']:,} of {part['lists']:,} lists, and finds {part['recall']:.1%}"
        print(f"{part['targets']:,} targets{which}: {found} of its best 20.")
