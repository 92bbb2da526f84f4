"""A table that Spark, Hive or Dask wrote as a folder of parts."""

import re
from pathlib import Path
from urllib.parse import unquote

from nbgraph.errors import InputError


def parts_in(folder: Path) -> list[Path]:
    """Return the parts in order. Any other folder is refused, since its files may be train and test edges."""
    for marker, what in {"_delta_log": "a Delta table", ".hoodie": "a Hudi table"}.items():
        if (folder / marker).exists():
            raise InputError(f"{folder} is {what}, whose files hold deleted rows too. Export it as Parquet.")
    if (folder / "_temporary").exists():
        raise InputError(f"{folder} has a folder _temporary, so the job that writes it has not finished.")
    files = [path for path in folder.rglob("*") if path.is_file()]
    parts = [path for path in files if not any(name[0] in "._" for name in path.relative_to(folder).parts)]
    forms = {re.sub(r"[0-9a-f-]{8,}|\d+", "#", path.name) for path in parts}
    are_keyed = all("=" in name for path in parts for name in path.relative_to(folder).parts[:-1])
    if len(forms) != 1 or "#" not in forms.pop() or not are_keyed:
        cause = f"{folder} is a folder, but not an OGB data set, nor the numbered parts of one table."
        raise InputError(f"{cause} Name the files to read.")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


def keys_of(folder: Path, part: Path) -> dict[str, str]:
    """Return the columns that a part's path holds, as `relation=likes/part-0` does."""
    pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1])
    return {unquote(key): unquote(value) for key, _, value in pairs}
