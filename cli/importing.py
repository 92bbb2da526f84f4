"""`nbgraph import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nbgraph.cli.flags import READING, Force, Json, Memory, with_options
from nbgraph.cli.printing import print_facts


@with_options(READING)
def import_edges(
    edges: Annotated[list[str], typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="GRAPH", help="The file to write.")],
    memory: Memory = None,
    force: Force = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Parse edge lists once, into a file that opens at once."""
    from nbgraph.api.reading import read_graph
    from nbgraph.graph import summary
    from nbgraph.methods.schema import as_trained
    from nbgraph.store.folder import check_spared
    from nbgraph.store.graph import write_graph
    from nbgraph.system.budget import limited
    from nbgraph.system.console import log
    from nbgraph.system.files import whole_files

    check_spared(output, [*edges, options.get("nodes")])
    with whole_files(output, force=force) as (draft,), limited(memory, output.parent):
        graph = read_graph(edges, **options)
        write_graph(draft, graph, with_checksum=True)
    log.info("Wrote %s: %s nodes, %s edges.", output, f"{graph.node_count:,}", f"{graph.edge_count:,}")
    if as_json:
        print_facts(summary(as_trained(graph, None)), as_json)
