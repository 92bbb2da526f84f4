"""The `nbgraph` command. A command imports the library when it runs, so that `--help` is quick."""

import gc
import sys
from pkgutil import resolve_name
from typing import Annotated

import typer

from nbgraph import __version__
from nbgraph.cli.flags import Subcommand
from nbgraph.cli.interrupts import acknowledging_interrupts
from nbgraph.errors import NbgraphError, printable
from nbgraph.system.console import guard_standard_streams, showing_notes

_COMMANDS = (
    "train info split tune eval similar predict score explain index infer update export plot import walk generate"
)
_RENAMED = {"eval": "evaluate:evaluate", "import": "importing:import_edges"}  # the module and the function


def _app(arguments: list[str]) -> typer.Typer:
    """Build the app with only the command that is asked for, if one is: typer would go through the flags of all."""
    app = typer.Typer(
        callback=_start,
        help="Turn a graph into one vector per node. Start with: nbgraph train --demo",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # rich would double the time that --help takes
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    for name in [name for name in arguments[:1] if name in _COMMANDS.split()] or _COMMANDS.split():
        app.command(name, cls=Subcommand)(resolve_name("nbgraph.cli." + _RENAMED.get(name, f"{name}:{name}")))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nbgraph {__version__}")
        raise typer.Exit


def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    context.with_resource(showing_notes())
    context.with_resource(acknowledging_interrupts())


def main() -> None:
    try:
        try:
            _app(sys.argv[1:])(prog_name="nbgraph")
        finally:
            sys.stdout.flush()  # while a failure can still be told
    except (NbgraphError, OSError, MemoryError) as error:
        print(f"Error: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)


def run() -> None:
    """Run the installed command. Importing numba makes many objects and no garbage, so looking for any, then or at
    exit, would only add a fifth to a short run.
    """
    gc.set_threshold(500_000)
    guard_standard_streams()
    try:
        main()
    finally:
        gc.freeze()
