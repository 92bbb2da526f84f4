"""`nbgraph tune`"""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, TRAINING, Json, with_options

_METHODS = replace(
    TRAINING["method"], words=(), repeated=True, help="One, or several to compare. Default: as in train."
)
_FIXED = {name: option for name, option in TRAINING.items() if name not in ("valid", "holdout", "patience")}
_RESUME = typer.Option(help="Go on from the trials that lie beside the output.", show_default=False)


@with_options({**_FIXED, "method": _METHODS, **READING})
def tune(
    edges: Annotated[list[str], typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BEST.toml", help="For `train --config`.")],
    valid: Annotated[
        str | None, typer.Option(metavar="FILE", help="Judge by MRR on these. Default: a holdout.")
    ] = None,
    labels: Annotated[str | None, typer.Option(metavar="FILE", help="Judge by Micro-F1 on these instead.")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="In all. Default: 20, without --minutes.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="Stop after so long.")] = None,
    resume: Annotated[bool, _RESUME] = True,
    force: Annotated[bool, typer.Option("--force", help="Start anew, and replace the output.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search for the best options, starting from the defaults. Any that you give are held fixed."""
    from nbgraph.api.tuning import tuned

    methods = options.pop("method").replace(";", ",") if "method" in options else None
    found = tuned(edges, valid, labels, trials, minutes, methods, output, resume, force, True, options)
    if as_json:
        print(json.dumps(found | {"file": str(output)}))
        return
    best = f"{found['metric']} {found[found['metric']]:.4f}"
    print(f"The best of {found['trials']} trials has {best}; the first had {found['first']:.4f}. Next:")
    print(f"  nbgraph train {shlex.join(edges)} --config {shlex.quote(str(output))} -o model")
