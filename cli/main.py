"""The `nbgraph` command. A command imports the library when it runs, so that `--help` is quick."""

import gc
import sys
from typing import Annotated

import typer

from nbgraph import __version__
from nbgraph.cli.evaluate import evaluate
from nbgraph.cli.export import export
from nbgraph.cli.flags import GroupedHelp
from nbgraph.cli.importing import import_edges
from nbgraph.cli.infer import infer
from nbgraph.cli.info import info
from nbgraph.cli.interrupts import acknowledging_interrupts
from nbgraph.cli.plot import plot
from nbgraph.cli.predict import predict
from nbgraph.cli.similar import similar
from nbgraph.cli.train import train
from nbgraph.cli.walk import walk
from nbgraph.console import showing_notes
from nbgraph.errors import NbgraphError

app = typer.Typer(
    help="Turn a graph into one vector per node. Start with: nbgraph train --demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich would double the time that --help takes
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
)
for _name, _command in [
    ("train", train),
    ("info", info),
    ("eval", evaluate),
    ("similar", similar),
    ("predict", predict),
    ("infer", infer),
    ("export", export),
    ("plot", plot),
    ("import", import_edges),
    ("walk", walk),
]:
    app.command(_name, cls=GroupedHelp)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nbgraph {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    context.with_resource(showing_notes())
    context.with_resource(acknowledging_interrupts())


def main() -> None:
    try:
        app(prog_name="nbgraph")
    except (NbgraphError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)


def run() -> None:
    """The installed command. Importing numba makes many objects and no garbage, so looking for any, then or at exit,
    would only add a fifth to a short run.
    """
    gc.set_threshold(500_000)
    try:
        main()
    finally:
        gc.freeze()
