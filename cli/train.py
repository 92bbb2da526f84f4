"""The commands that learn vectors: `train`, `tune`, `infer` and `update`; and `walk`, which prints training's walks."""

import itertools
import json
import logging
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import nbgraph
from nbgraph.cli.flags import EDGES, READING, TRAINING, Command, Json, ModelMemory, ModelPath, with_options
from nbgraph.cli.output import one_field
from nbgraph.errors import OptionError
from nbgraph.methods.registry import infer_options
from nbgraph.options.declarations import flag
from nbgraph.options.training import RUN_GROUP
from nbgraph.system.console import log


def _run(*names: str, **details: Any) -> Any:
    """Declare a flag that --help lists under the heading RUN_GROUP, after the commonly used flags."""
    return typer.Option(*names, rich_help_panel=RUN_GROUP, **details)


_OUTPUT = typer.Option("--output", "-o", metavar="MODEL", help="Default: named after the first file.")
_PBG_CONFIG = _run(metavar="FILE.py", help="Run a PyTorch-BigGraph config; EDGES replace its edge_paths.")
_PRUNE = "In replacing the --init model, agree to lose the nodes and the added edges that EDGES lacks."
_WALKING = ("method", "walks", "walk_length", "p", "q", "metapath", "seed")  # the options that shape the walks


@with_options({**TRAINING, **READING})
def train(
    edges: Annotated[list[str] | None, EDGES] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    demo: Annotated[bool, _run("--demo", help="Train on a generated graph with known communities.")] = False,
    config: Annotated[Path | None, _run(metavar="FILE.toml", help="Options; flags override them.")] = None,
    pbg_config: Annotated[Path | None, _PBG_CONFIG] = None,
    force: Annotated[bool, _run("--force", help="Replace the model, once the new one is whole.")] = False,
    resume: Annotated[bool, _run("--resume", help="Go on from the model's checkpoint, if it has one.")] = False,
    init: Annotated[Path | None, _run(metavar="MODEL", help="Start from this model's vectors and options.")] = None,
    prune: Annotated[bool, _run("--prune", help=_PRUNE)] = False,
    as_json: Annotated[bool, _run("--json", help="Print one JSON object.")] = False,
    **options: Any,
) -> None:
    """Learn a vector for each node, and store them in a folder."""
    if pbg_config and demo:
        raise OptionError("--pbg-config names its own edges. Leave out --demo.")
    if not pbg_config and demo == bool(edges):
        raise OptionError("Give either edge lists or --demo, as in: nbgraph train edges.csv -o model")
    source: Any = edges
    if demo:
        from nbgraph.api.examples import demo_graph

        source = demo_graph()
    if pbg_config:
        from nbgraph.io.pbg.options import read_job
        from nbgraph.options.training import read_config

        source, options = read_job(pbg_config, (read_config(config) if config else {}) | options, edges or ())
        output = output or Path(f"{pbg_config.stem}-model")
    output = output or (_named_after(Path(edges[0])) if edges else _unused_demo_folder(force))
    options |= {"force": force, "resume": resume, "init": init, "prune": prune, "config": config}
    model = nbgraph.train(source, output=output, verbose=True, **options)
    report = {**model.report, "model": str(output)}
    lines = [f"{output} holds {len(model):,} vectors of {model.vectors.shape[1]} floats."]
    if demo:
        report["recovered"], advice = _finish_demo(model, output)
        lines += advice
    log.info("Seconds in all: %s.", ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in report["seconds"].items()))
    print(json.dumps(report) if as_json else "\n".join(lines))


def _named_after(edges: Path) -> Path:
    """Return the default folder for a model: the edge list's name without its suffixes."""
    plain = edges.with_suffix("") if edges.suffix in (".gz", ".bz2", ".xz") else edges
    folder = Path("model" if plain.name in ("-", "", "..") else plain.stem)
    return Path(f"{folder}-model") if folder.resolve() == edges.resolve() else folder


def _unused_demo_folder(force: bool) -> Path:
    folders = (Path("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if force or not folder.exists())


def _finish_demo(model: "nbgraph.Model", output: Path) -> tuple[float, list[str]]:
    """Write the demo's labels file. Return the model's `recovered_share`, and the lines to print."""
    from nbgraph.api.examples import COMMUNITIES, community_of, recovered_share

    labels = output / "labels.tsv"
    labels.write_text("".join(f"{name}\t{community_of(name)}\n" for name in model.names), "utf-8")
    share = recovered_share(model.names, model.vectors)
    folder, labels_file = shlex.quote(str(output)), shlex.quote(str(labels))
    return share, [
        f"{share:.1%} of the nodes lie among their own community, one of {len(COMMUNITIES)} "
        f"(chance: {1 / len(COMMUNITIES):.1%}).",
        "",
        "Try next:",
        f"  nbgraph similar {folder} red-17",
        f"  nbgraph export {folder} vectors.npz",
        f"  nbgraph plot {folder} --labels {labels_file} -o demo.png    (needs matplotlib)",
        "  nbgraph train your-edges.csv -o your-model",
    ]


_FIXABLE = {name: option for name, option in TRAINING.items() if name not in ("valid", "holdout", "patience")}
_METHODS = replace(
    TRAINING["method"], words=(), repeated=True, help="One, or several to compare. Default: as in train."
)
_OF_FILES = "nodes", "features", "id_column"
_VALID = typer.Option(metavar="FILE", help="Judge by MRR on these. Default: a holdout.")
_RESUME = typer.Option(help="Go on from the trials that lie beside the output.", show_default=False)


@with_options({**_FIXABLE, "method": _METHODS, **READING})
def tune(
    edges: Annotated[list[str], EDGES],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BEST.toml", help="For `train --config`.")],
    valid: Annotated[str | None, _VALID] = None,
    labels: Annotated[str | None, typer.Option(metavar="FILE", help="Judge by Micro-F1 on these instead.")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="In all. Default: 20, without --minutes.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="Stop after so long.")] = None,
    resume: Annotated[bool, _RESUME] = True,
    force: Annotated[bool, typer.Option("--force", help="Start anew, and replace the output.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search for the best options, starting from the defaults. Any that you give are held fixed."""
    from nbgraph.api.tuning import Tuning

    methods = options.pop("method").replace(";", ",") if "method" in options else None
    found = Tuning(edges, valid, labels, methods, options).run(trials, minutes, output, resume, force)
    if as_json:
        print(json.dumps(found | {"file": str(output)}))
        return
    best = f"{found['metric']} {found[found['metric']]:.4f}"
    print(f"The best of {found['trials']} trials has {best}; the first had {found['first']:.4f}. Next:")
    # A config names no files, so the command must.
    files = [word for name in _OF_FILES if name in options for word in (flag(name), options[name])]
    print(f"  nbgraph train {shlex.join([*edges, *files, '--config', str(output)])} -o model")


@with_options({name: TRAINING[name] for name in _WALKING} | READING)
def walk(edges: Annotated[list[str], typer.Argument(metavar="EDGES...")], **options: Any) -> None:
    """Print the random walks, one a line, tab-separated. A typed node is written type:name."""
    from nbgraph.api.training import first_epoch_walks

    graph, walks = first_epoch_walks(edges, **options)
    types = graph.nodes.types()
    names = graph.names if types is None else map(":".join, zip(types, graph.names, strict=True))
    name_of = list(map(one_field, names)).__getitem__
    sys.stdout.writelines("\t".join(map(name_of, rows)) + "\n" for rows in walks)


_NEW_MODEL = typer.Option("--output", "-o", metavar="NEW", help="The model to write.")
_FORCE_NEW = typer.Option("--force", help="Replace NEW, which may be MODEL, once it is whole.")
_UPDATING = infer_options() | READING


def _updating_command(job: str, purpose: str, edges_help: str, counts: str) -> Command:
    """Build the command `infer` or `update`. `purpose` is its help, and `counts` a format string for its report."""

    def command(
        model: ModelPath,
        output: Annotated[Path, _NEW_MODEL],
        edges: Annotated[list[str] | None, typer.Argument(metavar="[EDGES...]", help=edges_help)] = None,
        force: Annotated[bool, _FORCE_NEW] = False,
        memory: ModelMemory = None,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        from nbgraph.api.stored_models import infer_into

        report = infer_into(model, edges or None, output, force, memory, job, **options) | {"model": str(output)}
        line = f"{output} holds {report['nodes']:,} vectors. {counts.format(**report)}"
        print(json.dumps(report) if as_json else line)

    command.__doc__ = purpose
    return with_options(_UPDATING)(command)


infer = _updating_command(
    "infer",
    purpose="Give vectors to nodes that a model has not seen. The old vectors stay as they are.",
    edges_help="The new nodes' edges, or all; - is standard input.",
    counts="New: {new_nodes:,}; inferred: {inferred:,}; unreached: {unreached:,}.",
)
update = _updating_command(
    "update",
    purpose="Take in new edges. New nodes get vectors, old ones at their ends move, and nothing is dropped.",
    edges_help="The new edges, or all; - is standard input.",
    counts="New edges: {new_edges:,}; new nodes: {new_nodes:,}; moved: {moved:,}.",
)


def compile_kernels(
    method: Annotated[str | None, typer.Option(metavar="NAME", help="Only for this method. Default: for all.")] = None,
) -> None:
    """Fill the kernel cache, as when building an image, so that no later run waits for the compiler."""
    from nbgraph.api import compiling

    log.setLevel(logging.ERROR)  # notes on the made-up graphs would only puzzle
    for each in compiling.compile_kernels(method):
        print(f"Compiled the kernels of {each}.", flush=True)
    print(f"They are in {compiling.cache_root()}.")
