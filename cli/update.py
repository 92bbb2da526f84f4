"""`nbgraph update`"""

import json
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, ForceNew, Json, ModelMemory, ModelPath, NewModel, with_options
from nbgraph.methods.table import infer_options


@with_options({**infer_options(), **READING})
def update(
    model: ModelPath,
    edges: Annotated[list[str], typer.Argument(metavar="EDGES...", help="The new edges; - is standard input.")],
    output: NewModel,
    force: ForceNew = False,
    memory: ModelMemory = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Take in new edges. New nodes get vectors, old ones at their ends move, and nothing is dropped."""
    from nbgraph.api.opening import infer_into

    report = infer_into(model, edges, output, force, memory, "update", **options) | {"model": str(output)}
    line = "{model} holds {nodes:,} vectors. New edges: {new_edges:,}; new nodes: {new_nodes:,}; moved: {moved:,}."
    print(json.dumps(report) if as_json else line.format(**report))
