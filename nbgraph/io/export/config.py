"""Options as a TOML file that `train --config` takes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbgraph.options.resolve import OF_A_RUN
from nbgraph.system.files import whole_files


def portable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that say what to learn, and not where or from which files."""
    idle = {"patience": "valid" in options, "average_kind": not options.get("average_parameters")}
    idle["average_span"] = idle["average_kind"]
    return {name: value for name, value in options.items() if name not in OF_A_RUN and not idle.get(name)}


def write_config(options: Mapping[str, Any], path: Path, force: bool) -> None:
    import tomli_w

    with whole_files(path, force=force) as (draft,):
        draft.write_text(tomli_w.dumps(options), "utf-8")
