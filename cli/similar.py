"""`nbgraph similar`"""

import json
from typing import Annotated

import typer

from nbgraph.cli.flags import Json, ModelMemory, ModelPath
from nbgraph.cli.printing import one_field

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
    from nbgraph.api.opening import opened

    keys, many = [name if name_type is None else (name_type, name) for name in names], len(names) > 1
    with opened(model, memory) as loaded:
        found = loaded.similar(keys if many else keys[0], k, type=node_type, unknown=unknown)
    lists = list(zip(names, found if many else [found], strict=True))
    if as_json:
        results = [{"name": name, "similar": [{"name": n, "score": s} for n, s in nearest]} for name, nearest in lists]
        print(json.dumps({"results": results} if many else results[0]))
        return
    for name, nearest in lists:
        for other, cosine in nearest:
            print(*[one_field(name)] * many, one_field(other), f"{cosine:.4f}", sep="\t")
