"""What is asked of a file's reader, and what it finds out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nbgraph.errors import OptionError
from nbgraph.methods.table import options_of
from nbgraph.options.declare import flag
from nbgraph.options.reading import ReadingOptions

NONE = "none"


@dataclass
class Reading:
    """One file being read. Its reader fills in the findings, which are complete once its last batch is taken."""

    file: str
    given: Mapping[str, Any]  # the options that the user gave
    method: str | None = None

    how: list[str] = field(default_factory=list)  # phrases for the note: the format and the columns
    remarks: list[str] = field(default_factory=list)  # and what the user may want to change
    weighted: bool | None = False  # None where an edge without a weight weighs 1
    directed: bool | None = None  # None where the file does not say
    folded: bool = False  # one triangle of a symmetric matrix stands for both
    bipartite: bool = False
    end_names: tuple[str, str] = ("source", "target")
    end_types: dict[str, tuple[str, str]] = field(default_factory=dict)  # by relation, where the file gives types

    @property
    def options(self) -> ReadingOptions:
        return ReadingOptions(**self.given)

    @property
    def wants_relations(self) -> bool:
        return self.method is not None and self.method in options_of(self.method).TRIPLE_METHODS

    @property
    def needs_both_triangles(self) -> bool:
        """Whether a symmetric matrix's entries above and below the diagonal are different edges."""
        return bool(self.options.directed or self.options.bipartite)

    def refuse_options(self, kind: str, *names: str) -> None:
        """Refuse options that mean nothing for this kind of file. Asking for no weights or relations is fine."""
        for name in names:
            if name in self.given and not (self.given[name] == NONE and name in ("weight_column", "relation_column")):
                raise OptionError(f"{flag(name)} does not apply to {self.file}, which is {kind}. Leave it out.")


COLUMN_OPTIONS = ("source_column", "target_column", "weight_column", "relation_column")
TEXT_OPTIONS = ("header", "delimiter", "encoding", "comment")
Place = Callable[[int], str]  # names the file and the line or row of an edge in a batch


def row_place(file: str, start: int) -> Place:
    return lambda edge: f"{file}, row {start + edge + 1}"
