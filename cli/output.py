"""Printing results on standard output, or writing them to a table."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbgraph.errors import ESCAPES

if TYPE_CHECKING:
    from nbgraph.io.export.text import Columns

_ESCAPES = ESCAPES | {ord("\\"): "\\\\"}
_PRINTED = "source", "source_display_name", "relation", "target", "target_display_name", "node", "display_name", "label"
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
_CONSTANTS = {"Infinity": "1e999", "NaN": "null"}


def one_field(name: str) -> str:
    """Escape a name's control characters, for a tab-separated line or a terminal. Distinct names stay distinct."""
    return name.translate(_ESCAPES)


def to_json(value: Any) -> str:
    """Return valid JSON, which has no NaN or infinity: those become null and 1e999."""
    text = json.dumps(value)
    if "Infinity" not in text and "NaN" not in text:
        return text
    return _STRING_OR_CONSTANT.sub(lambda found: _CONSTANTS.get(found[0], found[0]), text)


def print_facts(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(to_json(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        if value not in ([], {}, None):
            print(f"{name:{width}}  {value if name == 'seed' else _text(value)}")


def table_output(
    path: Path | None, force: bool, exact_names: bool, as_json: bool, key: str, facts: Mapping[str, Any] = {}
) -> Callable[[Iterable["Columns"]], None]:
    """Return a function that writes batches of results to `path`, or prints them. A bad path is refused now.

    JSON has the results under `key`, and whatever `facts` holds by then.
    """
    if path is None:
        return partial(_print_json, key=key, facts=facts) if as_json else _print_lines
    from nbgraph.io.export.text import check_table, write_records

    def write(batches: Iterable["Columns"]) -> None:
        rows = write_records(batches, path, force, exact_names)
        wrote = f"Wrote {rows:,} {'labels' if key == 'nodes' else 'edges'} to {path}."
        print(to_json({**facts, "file": str(path), "rows": rows}) if as_json else wrote)

    check_table(path, force)
    return write


def _print_lines(batches: Iterable["Columns"]) -> None:
    for columns in batches:
        names = [map(one_field, columns[part]) for part in _PRINTED if part in columns]
        scores = (f"{score:.4f}\n" for score in columns["score" if "score" in columns else "confidence"].tolist())
        print("".join(map("\t".join, zip(*names, scores, strict=True))), end="")


def _print_json(batches: Iterable["Columns"], key: str, facts: Mapping[str, Any]) -> None:
    """Stream the results as a JSON list under `key`, as they may not fit in memory."""
    before = opening = to_json({**facts, key: []}).removesuffix("]}")
    for columns in batches:
        for values in zip(*(each.tolist() for each in columns.values()), strict=True):
            print(before + to_json(dict(zip(columns, values, strict=True))), end="")
            before = ", "
    print(opening * (before == opening) + "]}")


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={inner}" for name, inner in value.items()).translate(ESCAPES)
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}" if isinstance(value, float) else one_field(value)
