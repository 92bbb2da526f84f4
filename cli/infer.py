"""`nbgraph infer`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, Json, ModelMemory, ModelPath, with_options
from nbgraph.methods.table import infer_options

_EDGES = typer.Argument(metavar="EDGES...", help="The new nodes' edges, or all; - is standard input.")


@with_options({**infer_options(), **READING})
def infer(
    model: ModelPath,
    edges: Annotated[list[str], _EDGES],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="NEW", help="The model to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace NEW, which may be MODEL, once it is whole.")] = False,
    memory: ModelMemory = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Give vectors to nodes that a model has not seen. The old vectors stay as they are."""
    from nbgraph.api.opening import infer_into

    report = infer_into(model, edges, output, force, memory, **options) | {"model": str(output)}
    line = "{model} holds {nodes:,} vectors. New: {new_nodes:,}; inferred: {inferred:,}; unreached: {unreached:,}."
    print(json.dumps(report) if as_json else line.format(**report))
