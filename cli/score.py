"""`nbgraph score`"""

from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, ExactNames, Force, Json, ModelMemory, ModelPath, Paths, TablePath, with_options
from nbgraph.cli.printing import edge_output

_SIDE = typer.Option(metavar="END", help="The end that is being ranked: target (the default) or source.")


@with_options(READING)
def score(
    model: ModelPath,
    edges: Annotated[list[str], typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")],
    side: Annotated[str, _SIDE] = "target",
    paths: Paths = True,
    output: TablePath = None,
    exact_names: ExactNames = False,
    force: Force = False,
    memory: ModelMemory = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Give each edge of a file its score, in order. One with a node that the model lacks has none."""
    from nbgraph.api.listing import scored_edges
    from nbgraph.api.opening import opened

    write = edge_output(output, force, exact_names, as_json, "scores")
    with opened(model, memory, output, edges) as loaded:
        write(scored_edges(loaded, edges, side, paths, reading))
