"""`nbgraph split`"""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, TRAINING, Force, Json, with_options

_TIME = "Split by this column of numbers or dates, with the latest edges in test. Default: at random."


@with_options({"method": TRAINING["method"], **READING})
def split(
    edges: Annotated[list[str], typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the three files.")],
    valid: Annotated[float, typer.Option(metavar="X", help="The share to validate on.")] = 0.1,
    test: Annotated[float, typer.Option(metavar="X", help="The share to test on.")] = 0.1,
    time_column: Annotated[str | None, typer.Option(help=_TIME)] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of a random split.")] = 0,
    force: Force = False,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Write train.tsv, valid.tsv and test.tsv. A fact goes whole, with its repeats and its inverse."""
    from nbgraph.api.splitting import Split, split_with
    from nbgraph.io.export.edge_lists import write_edge_lists
    from nbgraph.io.tabular.reading import Extra
    from nbgraph.store.folder import check_spared
    from nbgraph.system.files import check_writable, naming_failures

    paths, times = [output / f"{name}.tsv" for name in Split._fields], Extra("--time-column", time_column)
    for path in paths if output.is_dir() else ():
        check_spared(path, edges)
        check_writable(path, force)
    parts = split_with(edges, valid, test, seed, reading.pop("method", None), reading, times)
    with naming_failures(output):
        output.mkdir(parents=True, exist_ok=True)
    flags = write_edge_lists(dict(zip(paths, parts, strict=True)), times.has_header, force)
    counts = {name: part.edge_count for name, part in zip(Split._fields, parts, strict=True)}
    if as_json:
        print(json.dumps({**counts, "files": list(map(str, paths))}))
        return
    train_file, valid_file = (shlex.quote(str(path)) for path in paths[:2])
    print(f"Wrote {', '.join(f'{count:,} edges to {name}.tsv' for name, count in counts.items())}, in {output}. Next:")
    print(" ".join([f"  nbgraph train {train_file}", *[f"--valid {valid_file}"] * bool(valid), *flags, "-o model"]))
