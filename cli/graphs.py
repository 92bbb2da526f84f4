"""The commands that work on graphs, with no training: `info`, `import`, `split` and `generate`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nbgraph
from nbgraph.cli.flags import EDGES, READING, TRAINING, Force, Json, Memory, with_options
from nbgraph.cli.output import one_field, print_facts
from nbgraph.errors import DeviceError, OptionError
from nbgraph.options.declarations import flag
from nbgraph.system.console import log

if TYPE_CHECKING:
    from nbgraph.nodes import Nodes

_LAST = "Test on each source's last N edges, and validate on the N before them."
_KIND = "network: citations, with topics. shop: a log of purchases, with times. facts: drugs, genes and diseases."
_FOLDER = typer.Option("--output", "-o", metavar="FOLDER", help="Default: here.", show_default=False)


@with_options({"method": TRAINING["method"], **READING})
def info(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[EDGES...|MODEL]")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Read all of a model's files, and check them.")] = False,
    report: Annotated[bool, typer.Option("--report", help="Describe the graph, and say what to train.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show what edge lists or a model hold. With no argument, show what this machine offers."""
    from nbgraph.graph import summary
    from nbgraph.io.pbg.checkpoint import is_checkpoint
    from nbgraph.methods.schema import as_trained
    from nbgraph.store.manifest import MANIFEST
    from nbgraph.store.model import verify_model

    if verify and not paths:
        raise OptionError("--verify needs a model, or a graph that `nbgraph import` wrote.")
    if report and not paths:
        raise OptionError("--report needs edge lists, or a model.")
    is_model = paths and len(paths) == 1 and (Path(paths[0], MANIFEST).exists() or is_checkpoint(Path(paths[0])))
    if paths and report:
        described = nbgraph.report(nbgraph.load(paths[0]).graph if is_model else paths, **options)
        if as_json:
            print_facts(described, as_json)
        else:
            _print_report(described)
    elif paths and not is_model:
        print_facts(summary(as_trained(nbgraph.read_graph(paths, **options), options.get("method"))), as_json)
    elif options:
        raise OptionError(f"{flag(next(iter(options)))} applies to reading edge lists, and none was given.")
    elif paths:
        facts: dict[str, Any] = {"verified_files": len(verify_model(Path(paths[0])))} if verify else {}
        model = nbgraph.load(paths[0])
        facts |= {name: model.report[name] for name in ("format", "checkpoint_version") if name in model.report}
        facts |= {name: model.options.get(name) for name in ("method", "dim", "seed")}
        facts |= {**summary(model.graph), "options": model.options, "reading": model.graph.reading}
        print_facts({**model.report, **facts} if as_json else facts, as_json)
    else:
        print_facts(_machine(), as_json)


def _print_report(facts: dict[str, Any]) -> None:
    """Print the result of `nbgraph.report` as text: the figures, a table of the relations, and the advice."""
    advice, by_relation, degrees = facts.pop("advice"), facts.pop("by_relation"), facts["degrees"]
    pairs = {name: list(map(" and ".join, facts[name])) for name in ("inverse_relations", "copied_relations")}
    print_facts(facts | pairs | {"degrees": degrees | {"mean": round(degrees["mean"], 1)}}, as_json=False)
    if by_relation:
        print("\nrelation\tedges\tjoins")
    for name, own in by_relation.items():
        print(one_field(name), own["edges"], one_field(", ".join(map(" to ".join, own["types"]))), sep="\t")
    print("", *advice, sep="\n")


def _machine() -> dict[str, Any]:
    """Describe this machine: its processor, its memory and the devices that nbgraph can train on."""
    from nbgraph.backends.cpu.device import Cpu
    from nbgraph.backends.gpus import has_driver, list_gpus
    from nbgraph.system.machine import cpu_name, size_text, usable_cores, usable_memory

    gpus, trouble = {}, {}
    try:
        gpus = list_gpus() if has_driver() else {}
    except DeviceError as error:
        trouble = {"cuda": str(error)}
    cpu = {"cpu": cpu_name(), "instructions": Cpu.model, "cores": usable_cores(), "memory": size_text(usable_memory())}
    return {"version": nbgraph.__version__, **cpu, "devices": [Cpu.name, *gpus], **gpus, **trouble}


@with_options(READING)
def import_edges(
    edges: Annotated[list[str], EDGES],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="GRAPH", help="The file to write.")],
    memory: Memory = None,
    force: Force = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Parse edge lists once, into a binary file that later commands open without parsing."""
    from nbgraph.api.graphs import read_graph
    from nbgraph.graph import summary
    from nbgraph.methods.schema import as_trained
    from nbgraph.store.folder import check_not_input
    from nbgraph.store.graph import write_graph
    from nbgraph.system.budget import memory_budget
    from nbgraph.system.files import atomic_files

    check_not_input(output, [*edges, options.get("nodes")])
    with atomic_files(output, force=force) as (draft,), memory_budget(memory, output.parent):
        graph = read_graph(edges, **options)
        write_graph(draft, graph, with_checksum=True)
    log.info("Wrote %s: %s nodes, %s edges.", output, f"{graph.node_count:,}", f"{graph.edge_count:,}")
    if as_json:
        print_facts(summary(as_trained(graph, None)), as_json)


@with_options({"method": TRAINING["method"], **READING})
def split(
    edges: Annotated[list[str], EDGES],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the three files.")],
    valid: Annotated[float, typer.Option(metavar="X", help="The share to validate on.")] = 0.1,
    test: Annotated[float, typer.Option(metavar="X", help="The share to test on.")] = 0.1,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Test on the edges from this time on.")] = None,
    last: Annotated[int | None, typer.Option(metavar="N", help=_LAST)] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of a random split.")] = 0,
    force: Force = False,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Write train.tsv, valid.tsv and test.tsv: cut by time if the edges have times, and otherwise at random."""
    from nbgraph.api.splits import Split
    from nbgraph.io.export.text import write_edge_lists
    from nbgraph.methods.schema import as_trained
    from nbgraph.store.folder import check_not_input
    from nbgraph.system.files import check_writable, reporting_write_errors

    paths = [output / f"{name}.tsv" for name in Split._fields]
    inputs = [*edges, reading.get("nodes")]
    for path in paths if output.is_dir() else ():
        check_not_input(path, inputs)
        check_writable(path, force)
    parts = nbgraph.split(edges, valid, test, seed, at=at, last=last, **reading)
    with reporting_write_errors(output):
        output.mkdir(parents=True, exist_ok=True)
    wants_header = any(each.get("header") or not each.get("is_table", True) for each in parts.train.headers)
    wants_header |= parts.train.nodes.type_names not in ((), ("source", "target"))  # or the types' names would be lost
    table = _table_of_nodes(parts.train.nodes, reading, output / "names.tsv", inputs, force)
    flags = write_edge_lists(dict(zip(paths, parts, strict=True)), wants_header, force)
    flags += ["--no-directed"] * (parts.train.relations is not None and not as_trained(parts.train, None).directed)
    flags += [shlex.join(pair) for pair in (("--nodes", table), ("--method", reading.get("method", ""))) if pair[1]]
    counts = {name: part.edge_count for name, part in zip(Split._fields, parts, strict=True)}
    if as_json:
        print(json.dumps({**counts, "files": list(map(str, paths))}))
        return
    train_file, valid_file = (shlex.quote(str(path)) for path in paths[:2])
    print(f"Wrote {', '.join(f'{count:,} edges to {name}.tsv' for name, count in counts.items())}, in {output}. Next:")
    print("  nbgraph train", train_file, *["--valid", valid_file] * bool(counts["valid"]), *flags, "-o model")


def _table_of_nodes(nodes: "Nodes", reading: dict[str, Any], path: Path, inputs: list[Any], force: bool) -> str:
    """Return the --nodes to train on the parts with, or "" for none. It is the user's own table, unless the display
    names came with the edges, or the table cannot be read again or in the parts' encoding. They then go to `path`.
    """
    import numpy as np

    from nbgraph.io.export.text import write_records
    from nbgraph.store.folder import check_not_input

    if Path(reading.get("nodes", "")).is_file() and "encoding" not in reading:
        return reading["nodes"]
    if nodes.display_names is None:
        return ""
    check_not_input(path, inputs)
    columns = {"id": nodes.names.tolist(), "type": nodes.types(), "display_name": nodes.display_names.tolist()}
    write_records([{name: np.array(own, object) for name, own in columns.items() if own}], path, force, False)
    return str(path)


def generate(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=_KIND)],
    output: Annotated[Path, _FOLDER] = Path(),
    nodes: Annotated[int | None, typer.Option(metavar="N", help="About how many. Default: a few thousand.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="A different seed gives different data.")] = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write made-up data to try nbgraph on, as the tutorials do."""
    from nbgraph.api.examples import write_example

    rows = write_example(kind, output, nodes, seed, force)
    lines = (f"Wrote {count:,} rows to {path}." for path, count in rows.items())
    print(json.dumps({"rows": rows}) if as_json else "\n".join(lines))
