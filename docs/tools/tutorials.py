"""Runs the tutorials as a reader would, and puts what they print and draw into their pages. It needs Chromium."""

import contextlib
import io
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from blocks import Block, blocks_of, is_setup

FOLDER = Path(__file__).resolve().parents[1] / "tutorials"


def run(block: Block, names: dict[str, Any]) -> str:
    if block.language == "python":
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(block.code, names)
        return printed.getvalue()
    return subprocess.check_output(["sh", "-ec", block.code], stderr=subprocess.STDOUT, text=True)


def shortened(output: str) -> str:
    """Leave out the progress, and the middle of a long list of epochs or trials."""
    output = re.sub(r"^ *\d+%  .* left\n", "", output, flags=re.MULTILINE)
    return re.sub(r"^((Epoch|Trial) .*\n)(?:\2 .*\n){2,}(\2 .*\n)", r"\1...\n\3", output, flags=re.MULTILINE)


def photograph(page: Path, picture: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_viewport_size({"width": 1100, "height": 600})
        tab.goto(page.resolve().as_uri())
        tab.wait_for_selector("#map[data-ready]")
        tab.screenshot(path=picture)


def rerun(page: Path) -> None:
    text, names = page.read_text("utf-8"), {"__name__": "tutorial"}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        blocks = [each for each in blocks_of(page) if each.language in ("sh", "python") and not is_setup(each.code)]
        for block, output in reversed([(block, run(block, names)) for block in blocks]):
            if block.output is not None:
                text = text[: block.output_span[0]] + shortened(output) + text[block.output_span[1] :]
        for name in map(Path, re.findall(r"!\[.*?\]\((.*?)\)", text)):
            shutil.copy(name, FOLDER) if name.exists() else photograph(name.with_suffix(".html"), FOLDER / name)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in [FOLDER / name for name in sys.argv[1:]] or sorted(FOLDER.glob("*.md")):
        rerun(page)
