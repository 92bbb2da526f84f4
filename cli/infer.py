"""`nbgraph infer`"""

import json
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, ForceNew, Json, ModelMemory, ModelPath, NewModel, with_options
from nbgraph.methods.table import infer_options

_EDGES = typer.Argument(metavar="EDGES...", help="The new nodes' edges, or all; - is standard input.")


@with_options({**infer_options(), **READING})
def infer(
    model: ModelPath,
    edges: Annotated[list[str], _EDGES],
    output: NewModel,
    force: ForceNew = False,
    memory: ModelMemory = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Give vectors to nodes that a model has not seen. The old vectors stay as they are."""
    from nbgraph.api.opening import infer_into

    report = infer_into(model, edges, output, force, memory, "infer", **options) | {"model": str(output)}
    line = "{model} holds {nodes:,} vectors. New: {new_nodes:,}; inferred: {inferred:,}; unreached: {unreached:,}."
    print(json.dumps(report) if as_json else line.format(**report))
