"""Checking what a user asked for against the table of methods."""

from collections.abc import Mapping
from typing import Any

from nbgraph.errors import OptionError, suggest
from nbgraph.methods.table import all_options, all_settings, options_of
from nbgraph.options.declare import checked, declared, flag
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.resolve import with_defaults
from nbgraph.options.training import TABLES, Options


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the options, and part those for reading from those for training."""
    flat = {name: value for name, value in given.items() if name not in TABLES}
    options = checked({**declared(ReadingOptions), **all_options()}, flat)
    reading = {name: options.pop(name) for name in declared(ReadingOptions) if name in options}
    return reading, options | {name: _checked_table(name, given[name]) for name in TABLES if given.get(name)}


def resolve(given: Mapping[str, Any], nodes: int = 1, edges: int = 1) -> Options:
    """Fill in the defaults around checked options that name a method. One that does not apply to it is an error."""
    method, settings = given["method"], all_settings()
    used = {name: option for name, option in all_options().items() if name in given}
    for table in TABLES:
        for name, entry in given.get(table, {}).items():
            used |= {f"{table}.{name}.{key}": settings[f"{table}.{key}"] for key in entry}
    for name, option in used.items():
        if not option.applies_to(method):
            methods = " or ".join(option.methods)
            raise OptionError(f"{flag(name)} does not apply to {method}. Leave it out, or use --method {methods}.")
    return with_defaults(options_of(method), given, nodes, edges)


def _checked_table(table: str, given: Any) -> dict[str, dict[str, Any]]:
    known = {name.partition(".")[2]: each for name, each in all_settings().items() if name.startswith(table)}
    if not (isinstance(given, Mapping) and all(isinstance(entry, Mapping) for entry in given.values())):
        raise OptionError(f"{table} must hold a table for each name, as in [{table}.NAME] with {' or '.join(known)}.")
    for name, entry in given.items():
        for key in entry.keys() - known.keys():
            advice = f"it takes {', '.join(known)}.{suggest(key, known)}"
            raise OptionError(f"{table}.{name} has no setting {key!r}; {advice}")

    def checked_entry(name: str, entry: Mapping[str, Any]) -> dict[str, Any]:
        return {key: known[key].check(f"{table}.{name}.{key}", value) for key, value in entry.items()}

    return {str(name): checked_entry(name, entry) for name, entry in given.items()}
