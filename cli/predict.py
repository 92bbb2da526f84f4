"""`nbgraph predict`"""

import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import PATHS_HELP, Json, ModelMemory, ModelPath
from nbgraph.cli.printing import one_field
from nbgraph.errors import OptionError


def predict(
    model: ModelPath,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="List targets for this node.")] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="List sources for this node.")] = None,
    every_source: Annotated[bool, typer.Option("--all", help="List targets for every node.")] = False,
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the best under any relation.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many to list for a node.")] = 10,
    node_type: Annotated[str | None, typer.Option("--type", help="List only nodes of this type.")] = None,
    name_type: Annotated[str | None, typer.Option(help="The type of --source or --target, if in doubt.")] = None,
    paths: Annotated[bool, typer.Option("--paths/--no-paths", help=PATHS_HELP, show_default=False)] = True,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """List the likeliest new edges. A line has the source, any relation, the target and a score."""
    from nbgraph.api.evaluation import predicted_edges
    from nbgraph.api.opening import opened

    if (source is not None) + (target is not None) + every_source != 1:
        raise OptionError("Give one of --source NAME, --target NAME and --all.")
    if every_source and name_type is not None:
        raise OptionError("--name-type applies to --source or --target, not to --all.")
    name, side = (source, "target") if target is None else (target, "source")
    node = name if name_type is None else (name_type, name)
    with opened(model, memory) as loaded:
        edges = predicted_edges(loaded, node, side, relation, node_type, k, paths)
        (_print_json if as_json else _print_lines)(edges)


def _print_lines(edges: Iterable[dict[str, Any]]) -> None:
    for edge in edges:
        names = (one_field(edge[part]) for part in ("source", "relation", "target") if part in edge)
        print(*names, f"{edge['score']:.4f}", sep="\t")


def _print_json(edges: Iterable[dict[str, Any]]) -> None:
    """Print an edge at a time, for --all may list more than memory holds."""
    opening = '{"predictions": ['
    before = opening
    for edge in edges:
        print(before, json.dumps(edge), sep="", end="")
        before = ", "
    print(opening * (before == opening) + "]}")
