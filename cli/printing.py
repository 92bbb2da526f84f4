"""Results on standard output."""

import json
from collections.abc import Mapping
from typing import Any

_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), 127)}


def one_field(name: str) -> str:
    """Escape a name, so that it cannot break a tab-separated line or drive the terminal."""
    return name.translate(_ESCAPES)


def print_facts(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        if value not in ([], {}, None):
            print(f"{name:{width}}  {value if name == 'seed' else _text(value)}")


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={inner}" for name, inner in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}" if isinstance(value, float) else one_field(value)
