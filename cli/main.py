"""The entry point of the `nbgraph` command. A command imports the library only when it runs, so `--help` is quick."""

import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Annotated

import typer

from nbgraph import __version__
from nbgraph.cli.flags import Subcommand, with_flags
from nbgraph.errors import NbgraphError, printable
from nbgraph.system.console import guard_standard_streams, showing_notes

# The module and the function of each command, in the order of --help.
_COMMANDS = {
    "train": "train:train",
    "info": "graphs:info",
    "split": "graphs:split",
    "tune": "train:tune",
    "eval": "evaluate:evaluate",
    "classify": "evaluate:classify",
    "similar": "predict:similar",
    "predict": "predict:predict",
    "score": "predict:score",
    "explain": "predict:explain",
    "index": "predict:index",
    "infer": "train:infer",
    "update": "train:update",
    "export": "export:export",
    "plot": "export:plot",
    "import": "graphs:import_edges",
    "walk": "train:walk",
    "generate": "graphs:generate",
    "compile": "train:compile_kernels",
}


def _app(arguments: list[str]) -> typer.Typer:
    """Build the typer app. If the arguments name a command, add only that one: setting up all their flags is slow."""
    app = typer.Typer(
        callback=_start,
        help="Turn a graph into one vector per node. Start with: nbgraph train --demo",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # rich would double the time that --help takes
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        app.command(name, cls=Subcommand)(with_flags(resolve_name(f"nbgraph.cli.{_COMMANDS[name]}")))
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
    context.with_resource(_acknowledging_interrupts())


def main() -> None:
    """Run the command in `sys.argv`. An error that the user can mend is printed, and the exit status is then 2."""
    try:
        try:
            _app(sys.argv[1:])(prog_name="nbgraph")
        finally:
            sys.stdout.flush()  # here, so that a failure to write is reported like any other
    except (NbgraphError, OSError, MemoryError) as error:
        print(f"Error: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)


def run() -> None:
    """Set up the process and call `main`. This is the installed script."""
    # Importing numba makes many objects and no garbage. Collecting, then or at exit, would add a fifth to a short run.
    gc.set_threshold(500_000)
    guard_standard_streams()
    try:
        main()
    finally:
        gc.freeze()


@contextmanager
def _acknowledging_interrupts() -> Iterator[None]:
    """Print a notice as soon as Ctrl-C is pressed, and exit at the second press. A thread does so, woken by the signal:
    Python's own handler waits until the main thread leaves native code, which takes seconds while numba compiles.
    """
    listener, wakeup = socket.socketpair()

    def answer() -> None:
        heard = 0
        while signals := listener.recv(16):
            if presses := signals.count(signal.SIGINT):
                if heard + presses > 1:
                    from nbgraph.system.files import remove_drafts  # here, since every start would pay for it

                    remove_drafts()
                    os._exit(128 + signal.SIGINT)  # safe at any moment: no stored file is ever half replaced
                heard += presses
                with suppress(OSError):
                    os.write(2, b"\nInterrupted: stopping. Press Ctrl-C again to leave at once.\n")

    wakeup.setblocking(False)
    previous = signal.set_wakeup_fd(wakeup.fileno())
    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        wakeup.close()
        thread.join()
        listener.close()
