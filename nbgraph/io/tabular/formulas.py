"""The apostrophe that makes a spreadsheet show a name such as `=1+1` as text: writers add it, and readers remove it."""

import re
from typing import TYPE_CHECKING

import numpy as np

from nbgraph.nodes import Nodes

if TYPE_CHECKING:
    from nbgraph.io.tabular.rows import Fields  # imports numba, which writers do without

# Text that a spreadsheet would run. Leading apostrophes are skipped, so that `=1` and `'=1` still differ once escaped.
_FORMULA = re.compile(r"'*(?![+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\Z)([\t\r]|\s*[=+\-@])")


def escape_formula(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would evaluate as a formula."""
    return "'" + name if _FORMULA.match(name) else name


def unescape_formula(name: str) -> str:
    """Undo `escape_formula`."""
    return name.removeprefix("'") if _FORMULA.match(name) else name


def may_be_escaped(text: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return text.take(starts, mode="clip") == ord("'")


def escaped_among(fields: "Fields", known: Nodes | None, may_be_ours: bool) -> np.ndarray:
    """Return the positions of a file's fields whose first apostrophe is an escape.

    There are none if the file has a bare formula, since its writer then escaped nothing. Otherwise the spelling that
    names more `known` nodes wins, and in a tie the apostrophes go if nbgraph may have written the file.
    """
    marked = may_be_escaped(fields.text, fields.spans[:, 0])
    found = np.array([at for at in np.flatnonzero(marked).tolist() if _FORMULA.match(fields[at])], int)
    if not len(found):
        return found
    others = fields.take(np.flatnonzero(~marked & np.isnan(fields.numbers()[0])))
    names = fields.take(found).tolist()
    gain = known.has_each([name[1:] for name in names], True).sum() - known.has_each(names, True).sum() if known else 0
    is_escaped = (gain > 0 if gain else may_be_ours) and not any(map(_FORMULA.match, others.tolist()))
    return found if is_escaped else found[:0]
