"""`nbgraph index`"""

import json
from typing import Annotated

import typer

from nbgraph.cli.flags import Json, ModelMemory, ModelPath, Threads
from nbgraph.cli.printing import one_field
from nbgraph.serving.question import RECALL

_RECALL = typer.Option(
    metavar="X", help=f"The share of the exact best 20 to find. Default: {RECALL}.", show_default=False
)


def index(
    model: ModelPath,
    recall: Annotated[float, _RECALL] = RECALL,
    relation: Annotated[str | None, typer.Option(metavar="NAME", help="Suit it to this relation's queries.")] = None,
    threads: Threads = None,
    memory: ModelMemory = None,
    as_json: Json = False,
) -> None:
    """Add to a model the index that `predict --approximate` uses. Needs faiss."""
    from nbgraph.api.opening import index_in

    report = index_in(model, memory, recall=recall, relation=relation, threads=threads)
    if as_json:
        print(json.dumps({"model": str(model), **report}))
        return
    for part in report["parts"]:
        which = (f" of type {one_field(part['type'])}" if part["type"] else "") + ", with paths" * part["paths"]
        found = f"a query looks in {part['probes']:,} of {part['lists']:,} lists, and finds {part['recall']:.1%}"
        print(f"{part['targets']:,} targets{which}: {found} of its best 20.")
