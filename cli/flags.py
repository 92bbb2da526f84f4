"""The arguments and flags that commands share, and the code that turns the library's options into typer's flags."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nbgraph.methods.registry import all_options
from nbgraph.options.declarations import Option, declared, flag
from nbgraph.options.reading import ReadingOptions

READING, TRAINING = declared(ReadingOptions), all_options()

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `nbgraph train` wrote.")]
EDGES = typer.Argument(metavar="EDGES...", help="Edge lists; - is standard input.")
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Memory = Annotated[str | None, typer.Option("--memory", metavar="SIZE", help=TRAINING["memory"].help)]
_MODEL_MEMORY = "Most memory to use, such as 4G. Default: as in training."
ModelMemory = Annotated[str | None, typer.Option("--memory", metavar="SIZE", help=_MODEL_MEMORY)]
PATHS_HELP = "With --no-paths, a model that has a ranker scores by its vectors alone."
Paths = Annotated[bool, typer.Option("--paths/--no-paths", help=PATHS_HELP, show_default=False)]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Default: one for each core.")]
_TABLE = "Write a table with a header: .csv, .tsv or .parquet."
TablePath = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help=_TABLE)]
_EXACT_NAMES = "In CSV and TSV, put no apostrophe before a name like =1+1."
ExactNames = Annotated[bool, typer.Option("--exact-names", help=_EXACT_NAMES)]
_COLUMN = "The column that has the {}: a header name or a number from 1."
IdColumn = Annotated[str | None, typer.Option(help=_COLUMN.format("nodes"))]
LabelColumn = Annotated[str | None, typer.Option(help=_COLUMN.format("labels"))]
NodeType = Annotated[str | None, typer.Option("--type", help="The node type, where nodes have types.")]

Command = Callable[..., None]


class Subcommand(TyperCommand):
    """A typer command in which a flag may take several values, and whose plain-text help has headings."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        """Read `--source a b` as `--source a --source b`, unless a flag comes first: `b` may then be positional."""
        several = {name for each in self.params if each.multiple and each.metavar == "NAME..." for name in each.opts}
        expanded: list[str] = []
        for word in args:
            if len(expanded) > 2 and expanded[-2] in several and "-" not in (word[:1], args[0][:1]):
                expanded.append(expanded[-2])
            expanded.append(word)
        return super().parse_args(context, expanded)

    def format_options(self, context: Any, formatter: Any) -> None:
        """List options under their headings, which typer does only through rich."""
        groups = defaultdict(list)
        for parameter in self.get_params(context):
            if (record := parameter.get_help_record(context)) is not None:
                heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                groups[heading].append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def with_options(options: Mapping[str, Option]) -> Callable[[Command], Command]:
    """Mark a command as taking these options. `with_flags` builds their flags later, and only if it is needed."""

    def mark(command: Command) -> Command:
        vars(command)["options"] = options
        return command

    return mark


def with_flags(command: Command) -> Command:
    """Wrap a command for typer, with a flag for each of its options. `**options` gets only those that were given."""
    options = vars(command).get("options", {})

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        given = {name: _parsed(options[name], arguments.pop(name)) for name in options}
        command(**arguments, **{name: value for name, value in given.items() if value is not None})

    own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    parameters = own + [_parameter(name, option) for name, option in options.items()]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def _parameter(name: str, option: Option) -> inspect.Parameter:
    declaration = typer.Option(
        f"{flag(name)}/{flag('no_' + name)}" if option.kind is bool else flag(name),
        help=option.description,
        metavar={int: "N", float: "X", str: "TEXT", bool: None}[option.kind],
        rich_help_panel=option.group,
        show_default=False,
    )
    kind: Any = list[str] if option.repeated else str if option.words else option.kind
    annotation = Annotated[kind | None, declaration]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parsed(option: Option, value: Any) -> Any:
    """Join a repeated flag's values with ";". Convert digits to int for a flag that takes a number or a word."""
    if option.repeated:
        return ";".join(value) if value else None
    return int(value) if option.kind is int and isinstance(value, str) and value.isdecimal() else value
