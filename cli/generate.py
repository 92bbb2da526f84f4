"""`nbgraph generate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from nbgraph.cli.flags import Force, Json

_KIND = "network: citations, with topics. shop: users' purchases. facts: drugs, genes and diseases."


def generate(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=_KIND)],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Default: here.", show_default=False)
    ] = Path(),
    nodes: Annotated[int | None, typer.Option(metavar="N", help="About how many. Default: a few thousand.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another gives other data.")] = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write made-up data to try nbgraph on, as the tutorials do."""
    from nbgraph.api.examples import write_example

    rows = write_example(kind, output, nodes, seed, force)
    lines = (f"Wrote {count:,} rows to {path}." for path, count in rows.items())
    print(json.dumps({"rows": rows}) if as_json else "\n".join(lines))
