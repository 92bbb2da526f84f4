"""A sheet of a workbook, as the CSV that saving it would give. So it may have a title or comments, as that may."""

import csv
import io
from typing import Any

from nbgraph.errors import InputError, OptionError, suggest
from nbgraph.io.tabular.rows import Text
from nbgraph.io.tabular.sample import listed
from nbgraph.io.tabular.streams import Stream


def sheet_as_text(file: str, stream: Stream, asked: str | None, usual: tuple[str, ...]) -> tuple[str, Text]:
    """Return a sheet's name and its text. Of several, it is the one that is `asked` for, or has a `usual` name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream.with_seek())
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names if asked in (None, name)}
    except CalamineError as error:
        raise InputError(f"{file} is damaged, or is no workbook that can be read: {error}") from error
    if not sheets:
        known = f"It has {listed(book.sheet_names)}.{suggest(asked or '', book.sheet_names)}"
        raise OptionError(f"--sheet {asked} names no sheet of {file}. {known}")
    filled = [name for name, sheet in sheets.items() if sheet.start is not None] or list(sheets)[:1]
    name, *others = [name for name in filled if name.casefold() in usual] or filled
    if others:
        cure = f"Name one, as in --sheet {name!r}" if "edges" in usual else f"Call the one to read {usual[0]!r}"
        raise InputError(f"{file} has several sheets: {listed(filled)}. {cure}.")
    text, (_, left) = io.StringIO(), sheets[name].start or (0, 0)
    csv.writer(text).writerows(map(_cell, row[left:]) for row in sheets[name].to_python(skip_empty_area=False))
    return name, Text(file, io.BytesIO(text.getvalue().encode()), "utf-8", ",")


def _cell(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value  # a sheet has only floats
