"""`nbgraph info`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import nbgraph
from nbgraph.cli.flags import READING, TRAINING, Json, with_options
from nbgraph.cli.printing import print_facts
from nbgraph.errors import DeviceError, OptionError
from nbgraph.options.declare import flag


@with_options({"method": TRAINING["method"], **READING})
def info(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[EDGES...|MODEL]")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Read all of a model's files, and check them.")] = False,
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
    if paths and not (len(paths) == 1 and (Path(paths[0], MANIFEST).exists() or is_checkpoint(Path(paths[0])))):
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
