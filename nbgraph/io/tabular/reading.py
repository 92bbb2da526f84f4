"""The state of one file while it is read: the options that the user gave, and what its reader has found out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.io.tabular.headers import is_own_header, named_roles, plain
from nbgraph.methods.registry import options_of
from nbgraph.nodes import Names, Nodes
from nbgraph.options.declarations import flag
from nbgraph.options.reading import ReadingOptions
from nbgraph.times import TimeColumn

_TRUTHS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "-1": False, "false": False}
NONE = "none"
TYPE_OPTIONS = ("source_type_column", "target_type_column")
NAME_OPTIONS = ("source_column", "target_column", "relation_column", *TYPE_OPTIONS)  # the columns that hold names
COLUMN_OPTIONS = ("source_column", "target_column", "weight_column", "relation_column", *TYPE_OPTIONS)
TEXT_OPTIONS = ("header", "delimiter", "encoding", "comment")
_OF_THE_GRAPH = ("directed", True), ("directed", False), ("bipartite", False)
Place = Callable[[int], str]  # given a position in a batch, returns its file and line or row, for a message
Roles = dict[str, int | None]  # the column, from 0, of "source", "weight" and so on; None if there is to be none
# How a file was read: its "header", the heading of each of its "roles", and the "types" that they gave its two ends.
# With times, also whether they were "dates", and whether those had the "day_first". A format with no columns says so
# under "is_table".
Header = Mapping[str, Any]


@dataclass
class ExtraColumn:
    """A request for a column that is no part of the graph, such as labels to evaluate with. The reader fills it in."""

    flag: str = ""  # the option that names the column
    name: str | None = None  # that option's value
    usual: str = ""  # the heading to look for if no name is given; with no header, the last column is taken
    is_optional: bool = False  # take the column only if it is there, and has no other role
    texts: Names | None = None  # the distinct values that were found
    ids: Any = None  # an array: each edge's position in `texts`

    def column(self, header: Sequence[str] | None, width: int) -> str | None:
        """Return the name or number of the column that the file must have, if any."""
        return self.name or (None if self.is_optional or not self.usual else self.usual if header else str(width))

    def truth(self) -> np.ndarray | None:
        """Parse the column as booleans. Return None if it is missing or has a value that is not true or false."""
        known = [_TRUTHS.get(text.lower()) for text in self.texts.tolist()] if self.texts else [None]
        return None if None in known else np.array(known)[self.ids]


@dataclass
class Reading:
    """One file's reading options, and what its reader detects in it, which is complete only after the last batch."""

    file: str
    given: Mapping[str, Any]  # the options that the user gave
    method: str | None = None
    is_one_of_several: bool = False
    extra: ExtraColumn = field(default_factory=ExtraColumn)
    inherited: Collection[str] = ()  # those of `given` that came from a model, and not from the user
    headers: Sequence[Header] = ()  # of the files that the model was trained on
    like: Graph | None = None  # the model's graph
    is_resumed: bool = False  # these must be the very edges of `like`, which the run checks, so nothing is doubted

    how: list[str] = field(default_factory=list)  # phrases for the logged note, on the format and the columns
    remarks: list[str] = field(default_factory=list)  # further phrases, on what the user may want to change
    header: Sequence[str] | None = None
    trained: Header | None = None  # the one of `headers` that this file has
    is_results: bool = False  # it has the header that `predict` or `score` writes
    is_text: bool = False
    is_adjacency_list: bool = False
    may_be_ours: bool = False  # by its form, nbgraph may have written it, and escaped its formulas
    roles: Roles = field(default_factory=dict)
    weighted: bool | None = False  # None where an edge without a weight weighs 1
    lacks_weights: bool = False  # it has no such column as --weight-column names, which another file may have
    directed: bool | None = None  # None where the file does not say
    folded: bool = False  # one triangle of a symmetric matrix stands for both
    may_be_symmetric: bool = False  # a square matrix that is stored whole
    bipartite: bool = False
    end_names: tuple[str, str] = ("source", "target")  # a bipartite graph's types, if no header names them
    end_types: tuple[str, str] | None = None  # where the headings decided them
    states_types: bool = False  # the format or a flag gives the types, so they are not guessed from a header
    nodes: Nodes | None = None  # where the file lists them, with types or display names
    edges: int = 0
    first_edge: str = ""
    has_relations: bool = False
    has_types: bool = False
    times: TimeColumn = field(default_factory=TimeColumn)  # the parts of a folder share this and the next
    time_faults: list[str] = field(default_factory=list)  # why its times cannot be used

    def __post_init__(self) -> None:
        if "day_first" in self.given and "day_first" not in self.inherited:  # a model's order only settles a doubt
            self.times.day_first = self.given["day_first"]

    @property
    def options(self) -> ReadingOptions:
        return ReadingOptions(**self.given)

    @property
    def recorded(self) -> dict[str, Any]:
        """The given options that are stored with the graph: all but a frame passed as `nodes`."""
        return {name: value for name, value in self.given.items() if isinstance(value, str | float | int)}

    @property
    def missing(self) -> str:
        """The text that stands for an absent name, or an empty string."""
        return "" if (text := self.given.get("missing", NONE)) == NONE else text

    @property
    def drops_negatives(self) -> bool:
        """Whether an edge of negative weight is dropped as a light one, rather than refused."""
        return "min_weight" in self.given

    @property
    def names_ends(self) -> bool:
        """Whether flags name both the source column and the target column."""
        return {"source_column", "target_column"} <= self.given.keys()

    @property
    def names_times(self) -> bool:
        """Whether the user has named a column of times."""
        return self.given.get("time_column", NONE) != NONE and "time_column" not in self.inherited

    @property
    def uses_times(self) -> bool:
        """Whether times would count. They do not in edges to test a model on, nor for a model that has none."""
        return self.like is None or (self.like.times is not None and not self.extra.usual)

    @property
    def needs_times(self) -> bool:
        """Whether a column of times that cannot be read is an error, and not merely left unused."""
        return self.names_times or (self.like is not None and self.uses_times)

    @property
    def wants_relations(self) -> bool:
        """Whether the method reads three columns with no header as source, relation and target."""
        return self.method is not None and self.method in options_of(self.method).TRIPLE_METHODS

    @property
    def needs_both_triangles(self) -> bool:
        """Whether a symmetric matrix's entries above and below the diagonal are different edges."""
        return bool(self.options.directed or self.options.bipartite)

    @property
    def end_headings(self) -> tuple[str, str]:
        """The headings of the source and target columns; empty if there is no header."""
        source, target = (self.header[self.roles[end] or 0] if self.header else "" for end in ("source", "target"))
        return source, target

    @property
    def as_read(self) -> Header:
        header = list(self.header or ())
        roles = {role: header[at] for role, at in self.roles.items() if header and at is not None and role != "extra"}
        form = {"dates": self.times.are_dates, "day_first": self.times.day_first}
        found = {"header": header, "roles": roles, "types": self.end_types and list(self.end_types)}
        return (
            found
            | ({} if self.roles.get("time") is None else form)
            | ({} if "source" in self.roles else {"is_table": False})
        )

    def notice_results(self, header: Sequence[str]) -> None:
        """If this is a table that `predict` or `score` wrote, drop the options that described the training file."""
        self.is_results = is_own_header(header) and header[0] == "source"
        if stored := [{*each["header"]} for each in self.headers if "header" in each]:
            is_like_training = {*header} in stored
        else:
            is_like_training = {*header} <= {"source", "relation", "target", "score"}  # as many a graph is headed
        if self.is_results and not is_like_training:
            given, self.headers = self.given.items(), ()
            self.given = dict(each for each in given if each[0] not in self.inherited or each in _OF_THE_GRAPH)

    def training_header(self, header: Sequence[str]) -> Header | None:
        """Find the training file whose headings of source and target are both here, unless new headings name the ends.
        Of several files, take the most alike.
        """
        names, found = [name.casefold() for name in header], []
        named = {names[at] for role, at in named_roles(header).items() if role in ("source", "target")}
        for each in (each for each in self.headers if each["roles"]):
            ends = [each["roles"][end].casefold() for end in ("source", "target")]
            if all(names.count(end) == 1 for end in ends) and named <= {*map(str.casefold, each.get("header", ends))}:
                found.append(each)
        found.sort(key=lambda each: (each.get("header") != list(header), -len({*header} & {*each.get("header", ())})))
        return found[0] if found else None

    def trained_roles(self, header: Sequence[str]) -> Roles:
        """Return the roles that these headings had in training, and make inherited flags follow their columns."""
        self.trained, names, roles = self.training_header(header), [name.casefold() for name in header], Roles()
        for role, name in self.trained["roles"].items() if self.trained else ():
            if name.casefold() in names:
                roles[role] = at = names.index(name.casefold())
                name = name if plain(name) and not name.isdecimal() else str(at + 1)
            if f"{role}_column" in self.inherited:
                self.given = {**self.given, f"{role}_column": name}
        return roles

    def column_asked(self, role: str, header: Sequence[str] | None) -> str | None:
        """Return the value of --ROLE-column; or "none" if this is one of several files and lacks the weight column."""
        name = self.given.get(f"{role}_column")
        if role == "weight" and name and name != NONE and header and self.is_one_of_several and not name.isdecimal():
            self.lacks_weights = plain(name) not in map(plain, header)
        return NONE if role == "weight" and self.lacks_weights else name

    def refuse_options(self, kind: str, *names: str) -> None:
        """Refuse options that mean nothing for this kind of file. Asking for no weights or relations is fine."""
        for name in names:
            if self.given.get(name, NONE) != NONE or (name in self.given and name not in COLUMN_OPTIONS[2:]):
                raise OptionError(f"{flag(name)} does not apply to {self.file}, which is {kind}. Leave it out.")


def row_place(file: str, start: int) -> Place:
    return lambda edge: f"{file}, row {start + edge + 1}"
