"""`nbgraph train`"""

import itertools
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nbgraph
from nbgraph.cli.flags import READING, TRAINING, with_options
from nbgraph.errors import OptionError
from nbgraph.options.training import RUN_GROUP
from nbgraph.system.console import log

if TYPE_CHECKING:
    from nbgraph import Model


def _run(*names: str, **details: Any) -> Any:
    """Declare a flag under a later heading, so that the first has only what most people need."""
    return typer.Option(*names, rich_help_panel=RUN_GROUP, **details)


_EDGES = typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")
_OUTPUT = typer.Option("--output", "-o", metavar="MODEL", help="Default: named after the first file.")
_PBG_CONFIG = _run(metavar="FILE.py", help="Run a PyTorch-BigGraph config; EDGES replace its edge_paths.")


@with_options({**TRAINING, **READING})
def train(
    edges: Annotated[list[str] | None, _EDGES] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    demo: Annotated[bool, _run("--demo", help="Train on a generated graph with known communities.")] = False,
    config: Annotated[Path | None, _run(metavar="FILE.toml", help="Options; flags override them.")] = None,
    pbg_config: Annotated[Path | None, _PBG_CONFIG] = None,
    force: Annotated[bool, _run("--force", help="Replace the model, once the new one is whole.")] = False,
    resume: Annotated[bool, _run("--resume", help="Go on from the model's checkpoint, if it has one.")] = False,
    init: Annotated[Path | None, _run(metavar="MODEL", help="Start from this model's vectors and options.")] = None,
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
        from nbgraph.api.demo import demo_graph

        source = demo_graph()
    if pbg_config:
        from nbgraph.io.pbg.training import read_job
        from nbgraph.options.resolve import read_config

        source, options = read_job(pbg_config, (read_config(config) if config else {}) | options, edges or ())
        output = output or Path(f"{pbg_config.stem}-model")
    output = output or (_named_after(Path(edges[0])) if edges else _unused_demo_folder(force))
    options |= {"force": force, "resume": resume, "init": init, "config": config}
    model = nbgraph.train(source, output=output, verbose=True, **options)
    report = {**model.report, "model": str(output)}
    lines = [f"{output} holds {len(model):,} vectors of {model.vectors.shape[1]} floats."]
    if demo:
        report["recovered"], advice = _finish_demo(model, output)
        lines += advice
    log.info("Seconds in all: %s.", ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in report["seconds"].items()))
    print(json.dumps(report) if as_json else "\n".join(lines))


def _named_after(edges: Path) -> Path:
    plain = edges.with_suffix("") if edges.suffix in (".gz", ".bz2", ".xz") else edges
    folder = Path("model" if plain.name in ("-", "", "..") else plain.stem)
    return Path(f"{folder}-model") if folder.resolve() == edges.resolve() else folder


def _unused_demo_folder(force: bool) -> Path:
    folders = (Path("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if force or not folder.exists())


def _finish_demo(model: "Model", output: Path) -> tuple[float, list[str]]:
    from nbgraph.api.demo import COMMUNITIES, community_of, recovered_share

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
