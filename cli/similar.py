"""`nbgraph similar`"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nbgraph.cli.flags import Json, ModelMemory, ModelPath
from nbgraph.cli.printing import one_field

if TYPE_CHECKING:
    from nbgraph.nodes import Nodes

_NAMES = typer.Argument(metavar="NAME...", help="The nodes. Put -- before a name that starts with -.")
_TYPE = typer.Option("--type", help="The type to list, and NAME's if it has one such. Default: NAME's.")
_UNKNOWN = typer.Option(metavar="WHAT", help="For a name that the model lacks: error (the default) or empty.")


def similar(
    model: ModelPath,
    names: Annotated[list[str], _NAMES],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many to list.")] = 10,
    node_type: Annotated[str | None, _TYPE] = None,
    name_type: Annotated[str | None, typer.Option(help="NAME's type, where it differs from --type.")] = None,
    unknown: Annotated[str, _UNKNOWN] = "error",
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """List the nodes nearest to one, with their cosines. Given several, each line starts with the one it is for."""
    from nbgraph.api.model import nearest_rows
    from nbgraph.api.opening import opened

    keys, many = [name if name_type is None else (name_type, name) for name in names], len(names) > 1
    with opened(model, memory) as loaded:
        found = nearest_rows(loaded, keys if many else keys[0], k, node_type, unknown)
        lists = [
            (
                _node(loaded.nodes, row, name),
                [{**_node(loaded.nodes, other, ""), "score": cosine} for other, cosine in nearest],
            )
            for name, (row, nearest) in zip(names, found, strict=True)
        ]
    if as_json:
        results = [{**node, "similar": nearest} for node, nearest in lists]
        print(json.dumps({"results": results} if many else results[0]))
        return
    for node, nearest in lists:
        for *other, cosine in (each.values() for each in nearest):
            print(*map(one_field, [*node.values()] * many + other), f"{cosine:.4f}", sep="\t")


def _node(nodes: "Nodes", row: int, unknown: str) -> dict[str, Any]:
    columns = {"name": nodes.names} | ({} if nodes.display_names is None else {"display_name": nodes.display_names})
    return {key: names[row] if row >= 0 else unknown * (key == "name") for key, names in columns.items()}
