"""The code blocks of the manual. A `text` block straight after a `sh` or a `python` one is what that prints."""

import re
from pathlib import Path
from typing import NamedTuple

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    output: str | None
    output_span: tuple[int, int]  # in the page's text


def blocks_of(page: Path) -> list[Block]:
    return [Block(*match.groups(), match.span(3)) for match in _BLOCK.finditer(page.read_text("utf-8"))]


def is_setup(line: str) -> bool:
    """Say whether a command installs nbgraph or checks it, which is for .ci/run to try."""
    return bool(re.search(r"\b(pip install|pytest)\b", line))
