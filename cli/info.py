"""`nbgraph info`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import nbgraph
from nbgraph.cli.flags import READING, TRAINING, Json, with_options
from nbgraph.cli.printing import one_field, print_facts
from nbgraph.errors import DeviceError, OptionError
from nbgraph.options.declare import flag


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
        _print_report(nbgraph.report(nbgraph.load(paths[0]).graph if is_model else paths, **options), as_json)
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


def _print_report(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_facts(facts, as_json)
        return
    advice, by_relation, degrees = facts.pop("advice"), facts.pop("by_relation"), facts["degrees"]
    pairs = {name: list(map(" and ".join, facts[name])) for name in ("inverse_relations", "copied_relations")}
    print_facts(facts | pairs | {"degrees": degrees | {"mean": round(degrees["mean"], 1)}}, as_json)
    print("\nrelation\tedges\tjoins\n" * bool(by_relation), end="")
    for name, own in by_relation.items():
        print(one_field(name), own["edges"], one_field(", ".join(map(" to ".join, own["types"]))), sep="\t")
    print("", *advice, sep="\n")


def _machine() -> dict[str, Any]:
    from nbgraph.cpu.device import Cpu
    from nbgraph.devices.gpus import has_driver, list_gpus
    from nbgraph.system.machine import cpu_name, size_text, usable_cores, usable_memory

    gpus, trouble = {}, {}
    try:
        gpus = list_gpus() if has_driver() else {}
    except DeviceError as error:
        trouble = {"cuda": str(error)}
    cpu = {"cpu": cpu_name(), "instructions": Cpu.model, "cores": usable_cores(), "memory": size_text(usable_memory())}
    return {"version": nbgraph.__version__, **cpu, "devices": [Cpu.name, *gpus], **gpus, **trouble}
