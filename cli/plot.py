"""`nbgraph plot`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from nbgraph.cli.flags import Force, IdColumn, Json, LabelColumn, ModelMemory, ModelPath, NodeType

_OUTPUT = "A .png, .jpg, .svg or .pdf; or an .html map to pan, zoom and search."


def plot(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PICTURE", help=_OUTPUT)],
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Colour by these `node, label` pairs.")] = None,
    id_column: IdColumn = None,
    label_column: LabelColumn = None,
    node_type: NodeType = None,
    force: Force = False,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """Draw the vectors in two dimensions, as a picture or as a map to explore."""
    from nbgraph.api.opening import opened
    from nbgraph.io.plot import scene as plotting

    with opened(model, memory, output, [labels]) as loaded:
        result = plotting.plot(
            loaded, output, labels=labels, type=node_type, force=force, id_column=id_column, label_column=label_column
        )
    print(json.dumps(result) if as_json else f"Drew {result['drawn']:,} of {result['nodes']:,} nodes in {output}.")
