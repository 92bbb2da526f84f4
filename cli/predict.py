"""`nbgraph predict`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nbgraph.cli.flags import ExactNames, Force, Json, ModelMemory, ModelPath, Paths, TablePath, Threads
from nbgraph.cli.printing import edge_output
from nbgraph.errors import OptionError
from nbgraph.serving.question import Question

if TYPE_CHECKING:
    from nbgraph.io.export.records import Columns


def _who(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="For whom (give one)", **details)


def _what(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="What may be listed", **details)


_SOURCE = _who(metavar="NAME...", help="List targets for these nodes.")
_SOURCES = _who(metavar="FILE", help="List targets for the nodes of a file, one a line; - is standard input.")
_HISTORY = _who(metavar="NAME...", help="List targets for a visitor who has these, and whom the model does not know.")
_TARGET = _who(metavar="NAME...", help="List sources for these nodes. With one --source, list relations.")
_TOP = _who(metavar="N", min=1, help="List the N likeliest new edges of the whole graph.")
_FILTER = _what("--filter", metavar="FILE", help="More known edges to leave out; may be repeated.")
_DISTINCT = _what("--distinct", help="Each node once, and none that any relation already joins.")
_UNKNOWN = typer.Option(metavar="WHAT", help="For a name that the model lacks: error (the default), empty or popular.")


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
    from nbgraph.api.listing import Listing, relations_between
    from nbgraph.api.opening import opened
    from nbgraph.api.serving import with_known_edges
    from nbgraph.io.nodes.lists import read_names

    if sum(map(bool, (source, sources is not None, history, target and not source, every_source, top))) != 1:
        raise OptionError("Give one of --source, --sources, --history, --target, --all and --top.")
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
    write = edge_output(output, force, exact_names, as_json, "predictions")
    with opened(model, memory, output, [sources, among, exclude, *(filters or ())]) as loaded:
        if source and target:
            pair = [name if name_type is None else (name_type, name) for name in source + target]
            write(relations_between(loaded, pair[0], pair[1], 10 if k is None else k))
            return
        listed, among_names, excluded = (
            None if path is None else read_names(path, loaded.nodes) for path in (sources, among, exclude)
        )
        question = Question(top or (10 if k is None else k), "source" if target else "target", relation, node_type)
        question = question._replace(among=among_names, exclude=excluded, distinct=distinct, unknown=unknown)
        one_way = bool(history or top) or sources is not None
        listing = Listing(
            with_known_edges(loaded, filters) if filters else loaded,
            question._replace(one_way=one_way, approximate=approximate, paths=paths, threads=threads, device=device),
        )
        keys = [
            name if name_type is None else (name_type, name) for name in source or target or history or listed or ()
        ]
        batches: Iterator[Columns]
        if top:
            batches = listing.of_graph()
        elif history:
            batches = listing.of_visitor(keys)
        else:
            batches = listing.of_nodes(None if every_source else keys, either_end=sources is None)
        write(batches)
