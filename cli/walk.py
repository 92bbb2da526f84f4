"""`nbgraph walk`"""

import sys
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, TRAINING, with_options
from nbgraph.cli.printing import one_field

_WALKING = ("method", "walks", "walk_length", "p", "q", "metapath", "seed")


@with_options({**{name: TRAINING[name] for name in _WALKING}, **READING})
def walk(edges: Annotated[list[str], typer.Argument(metavar="EDGES...")], **options: Any) -> None:
    """Print the random walks, one a line, tab-separated. A typed node is written type:name."""
    from nbgraph.api.walking import first_epoch_walks

    graph, walks = first_epoch_walks(edges, **options)
    types = graph.nodes.types()
    names = graph.names if types is None else map(":".join, zip(types, graph.names, strict=True))
    name_of = list(map(one_field, names)).__getitem__
    sys.stdout.writelines("\t".join(map(name_of, rows)) + "\n" for rows in walks)
