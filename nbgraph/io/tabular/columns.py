"""Decides which column of a table of edges has which role, and checks that choice against the values.

Flags come first, then the header's words, and then the usual positions. Whichever chose them, the columns of every text
file, frame and array go through `_check_columns`. In doubt, it raises an error that shows the flags for each reading.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from nbgraph.errors import ESCAPES, InputError, OptionError
from nbgraph.io.tabular.headers import MEASURES, are_two_kinds, is_thing, named_roles, plain, thing_in, words
from nbgraph.io.tabular.reading import NONE, Reading, Roles
from nbgraph.io.tabular.sample import Content, Sample, listed
from nbgraph.options.declarations import flag

_DIRECTIONS = {"directed", "undirected", "mutual", "mixed"}
_ENOUGH_ROWS = 50  # to tell numbered relations from nodes
_MANY = 8  # a column with more distinct values than this may hold nodes
_ROWS, _COLUMNS, _CHARACTERS = 3, 12, 24  # the most of a table that a message shows
OVERRULE = "If it does have an edge a row, say so with --source-column 1."


class Columns(NamedTuple):
    """The zero-based index of the column that has each role, or None."""

    source: int
    relation: int | None
    target: int
    weight: int | None = None
    source_type: int | None = None
    target_type: int | None = None
    direction: int | None = None  # Gephi's Type
    extra: int | None = None


def choose_columns(reading: Reading, sample: Sample, fixed: Roles | None = None) -> Columns:
    """Choose and check the columns, and record them in `reading`. `fixed` has any roles that the format dictates."""
    trained = reading.trained_roles(sample.header or ())
    known = _by_flags(reading, sample)
    named: Roles = dict(fixed or named_roles(sample.header or ()))
    named = trained | {role: at for role, at in named.items() if role not in trained}
    named = {"relation": None} | named if reading.is_results else named
    if "bipartite" in reading.given or known.keys() & {"source", "target", "source_type", "target_type"}:
        named = {role: at for role, at in named.items() if not role.endswith("_type")}
    known |= {role: at for role, at in named.items() if role not in known and (at is None or at not in known.values())}
    for column, name in enumerate(sample.header or ()):
        if plain(name) == "type" and column not in (*known.values(), *sample.declared):
            known |= {"direction": column} if _DIRECTIONS & set(map(str.casefold, sample.values(column)[:1])) else {}
    roles = known | _by_position(reading, sample, known)
    spare = [at for at in range(sample.width) if at not in roles.values() and not sample.is_index(at)]
    spare = [at for at in spare if plain(sample.label(at)) != "id"]
    for at in spare if reading.extra.is_optional else ():
        if plain(sample.label(at)) == reading.extra.usual or (not sample.header and at == sample.width - 1):
            roles["extra"] = at
    is_as_trained = reading.trained and {*reading.trained.get("header", ())} == {*(sample.header or ())}
    if not reading.is_results and not is_as_trained:
        _check_columns(reading, sample, roles, known, spare)
    _record(reading, sample, roles, spare)
    return Columns(*map(roles.get, Columns._fields))  # type: ignore[arg-type]


def _by_flags(reading: Reading, sample: Sample) -> Roles:
    roles, header = Roles(), sample.header
    for role in Columns._fields:
        is_extra = role == "extra"
        name = reading.extra.column(header, sample.width) if is_extra else reading.column_asked(role, header)
        if name is not None:
            optional = name == NONE and role not in ("source", "target")
            option = reading.extra.flag if is_extra else flag(f"{role}_column")
            column = None if optional else sample.column_named(option, name, reading.file)
            for other, taken in roles.items():
                if column is not None and column == taken:
                    raise OptionError(f"{flag(other + '_column')} and {option} both name column {column + 1}.")
            roles[role] = column
    return roles


def _by_position(reading: Reading, sample: Sample, known: Roles) -> Roles:
    """Guess the roles that are not `known`. Source and target are the first unassigned columns. With no header, three
    columns are a triple if the method learns relations, and else a weighted edge.
    """
    roles, (first, second, third) = dict[str, int | None](), range(sample.first, sample.first + 3)
    if sample.header is None and third < sample.width:
        taken = {at for role, at in known.items() if role != "extra" or (at or 0) <= third}
        if reading.wants_relations and "relation" not in known:
            is_triple = second not in taken and third not in (known.get("weight"), known.get("extra"))
            roles |= {"relation": second} if is_triple else {}
        elif "weight" not in known and known.get("relation") is None and taken <= {None, first, second}:
            roles["weight"] = third
    free = sorted((at for at in range(sample.width) if at not in (known | roles).values()), key=sample.is_index)
    for role in (role for role in ("source", "target") if role not in known):
        if not free:
            raise OptionError(f"{reading.file}: no column is left for the {role}. Check the flags and --delimiter.")
        roles[role] = free.pop(0)
    return roles


def _record(reading: Reading, sample: Sample, roles: Roles, spare: list[int]) -> None:
    reading.header, reading.roles, reading.weighted = sample.header, roles, roles.get("weight") is not None
    shown = [role for role in Columns._fields if f"{role}_column" in reading.given or role in Columns._fields[:4]]
    chosen = [f"{role} = {sample.label(at)}" for role in shown if (at := roles.get(role)) is not None]
    reading.how.append(f"{'columns' if sample.header else 'no header, columns'} {', '.join(chosen)}")
    contents = {at: sample.declared.get(at) or sample.content(at) for at in spare[:_ENOUGH_ROWS]}
    if numeric := [sample.label(at) for at, content in contents.items() if content.is_number]:
        reading.remarks.append(f"unused numeric columns: {listed(numeric)} (--weight-column would use one)")
    if other := [sample.label(at) for at, content in contents.items() if not content.is_number]:
        reading.remarks.append(f"unused text columns: {listed(other)}")
    for at in (at for at, content in contents.items() if content is Content.TEXT and at not in sample.declared):
        if "relation" not in roles and 1 < sample.distinct(at) <= len(sample.values(at)) / 2:
            cure = f"--relation-column {at + 1} would read it so"
            reading.remarks.append(f"column {sample.label(at)} has a few words, and may be the relation ({cure})")
            break


def _check_columns(reading: Reading, sample: Sample, roles: Roles, known: Roles, spare: list[int]) -> None:
    """Raise if the values speak against the chosen `roles`. Flags or headings gave the `known` ones, and the others
    are guesses. The `spare` columns have no role.
    """
    if cause := next(_objections(reading, sample, roles, known, spare), None):
        raise ambiguity_error(reading, sample, cause)


def _objections(reading: Reading, sample: Sample, roles: Roles, known: Roles, spare: list[int]) -> Iterator[str]:
    """Yield each reason to doubt the chosen roles, as a phrase for the message."""
    source, target, content = roles["source"] or 0, roles["target"] or 0, sample.content
    weight, relation = (None if role in known else roles.get(role) for role in ("weight", "relation"))
    if weight is not None and content(weight) not in (Content.WHOLE, Content.FRACTIONS):
        yield f"column {weight + 1} {content(weight).value}, and so is no likely weight"
    may_be_triples = weight is not None and not {"relation", "target"} & known.keys()
    if may_be_triples and [content(at or 0) for at in (source, target, weight)] == [
        Content.WHOLE,
        Content.TEXT,
        Content.WHOLE,
    ]:
        yield "the third column could be a target or a weight"
    others = [at for at in (weight, relation, *spare[:_MANY]) if at is not None]
    if {"source", "target"} <= known.keys():
        named = not {"source_column", "target_column"} & reading.given.keys()
        if (
            named
            and content(source) is content(target)
            and content(source) in (Content.DATES, Content.FRACTIONS)
            and len(others) > 1
        ):
            yield f"{sample.label(source)} {content(source).value}, as does {sample.label(target)}"
    elif len({thing_in(name) for name in map(sample.label, (source, target)) if is_thing(name)}) < 2:
        _check_no_matrix(reading, sample, source, target)
        rivals = [at for at in others if _may_name_nodes(sample, at)]
        for role, end, other in ("source", source, target), ("target", target, source):
            if role not in known:
                yield from (f"column {end + 1} {fault}" for at in rivals for fault in _faults(sample, end, other, at))
        for pair in combinations(
            [at for at in rivals if content(at) is Content.TEXT and sample.distinct(at) > _MANY], 2
        ):
            if sample.overlap(*pair) > 0.3 and not sample.overlap(source, target):
                yield f"columns {pair[0] + 1} and {pair[1] + 1} share their names, as the ends of edges do"
    if relation is not None and "target" not in known and _unlike_triples(sample, source, relation, target):
        yield f"{reading.method} reads three columns as source, relation and target, but these look otherwise"
    spare = [at for at in spare if at != roles.get("extra") or not {*sample.values(at)} <= {"0", "1"}]
    if reading.wants_relations and "relation" not in roles and any(map(sample.values, spare)):
        yield f"{reading.method} learns relations, which column {sample.label(spare[0])} may or may not hold"


def _faults(sample: Sample, end: int, other: int, rival: int) -> Iterator[str]:
    """Yield reasons to think that the edges join the columns `other` and `rival`, rather than `other` and `end`."""
    content, values, own, theirs, its = sample.content, sample.values(end), *map(sample.distinct, (end, other, rival))
    if its > _MANY or 2 * its >= theirs:
        is_path = sample.counts_rows(other, slice(-1)) and sample.overlap(end, other) > 0.5
        is_key = plain(sample.label(end)) == "id" and own == len(values) > 4 and content(rival) is content(other)
        if end < other and (is_key or (sample.counts_rows(end) and not is_path)):
            yield "counts the rows"
        if content(end) in (Content.DATES, Content.TIMES, Content.FRACTIONS) and content(end) is not content(other):
            yield content(end).value
        if MEASURES & set(words(sample.label(end))[-1:]):
            yield f"is headed {sample.label(end)!r}"
    if sample.header and end > other and sample.are_one_to_one(other, end):
        yield f"only names what column {other + 1} has"
    if content(rival) is not content(other):
        return
    shared = sample.overlap(rival, other) * (its > _MANY)
    if 2 * own > _MANY and shared > max(0.5, 10 * sample.overlap(end, other)):
        yield f"shares fewer names with column {other + 1} than column {rival + 1} does"
    # A sorted file starts with few sources. A relation taken for an end gives itself away by repeated edges.
    repeats = sample.pairs(end, other) < 0.8 * len(values)
    is_sorted = end < other and own > sum(map(str.__ne__, values, values[1:])) and not repeats
    if content(rival) is Content.TEXT:
        alike = not sample.overlap(end, other) and (sample.overlap(rival, other) or not is_sorted)
    else:
        low, high = sorted(max(sample.numbers(at)) for at in (other, rival))
        is_enough = content(end) is Content.TEXT or len(values) >= _ENOUGH_ROWS or shared > 0.7
        alike = is_enough and not is_sorted and (high <= 2 * low or (end > other and repeats))
    if alike and 2 * own < min(theirs, its):
        yield f"has a few values where column {rival + 1} has many"


def _unlike_triples(sample: Sample, source: int, relation: int, target: int) -> bool:
    content, fewer = sample.content, sample.distinct(target) / max(sample.distinct(relation), 1)
    if content(source).is_number and content(target).is_number:
        return fewer < 1 or (content(target) is not content(source) and Content.WHOLE is not content(target))
    odd = content(target) is not Content.TEXT or sample.overlap(source, relation) > 0 or fewer < 0.5
    return odd and not sample.overlap(source, target)


def _may_name_nodes(sample: Sample, column: int) -> bool:
    is_measure = sample.header and MEASURES & set(words(sample.header[column])[-1:])
    return not is_measure and sample.content(column) in (Content.TEXT, Content.WHOLE)


def _check_no_matrix(reading: Reading, sample: Sample, source: int, target: int) -> None:
    """Raise if both ends are often zero, as the columns of an adjacency matrix are."""
    zeros = ([number == 0 for number in sample.numbers(at)] for at in (source, target))
    is_large = "source_column" not in reading.given and min(sample.width, len(sample.cells(source))) > 3
    if is_large and all(own and sum(own) > 0.3 * len(own) for own in zeros):
        raise matrix_error(reading.file)


def matrix_error(file: str) -> InputError:
    cure = "Write it with one edge a row, or pass it as a SciPy matrix."
    return InputError(f"{file} looks like an adjacency matrix. {cure} {OVERRULE}")


def ambiguity_error(reading: Reading, sample: Sample, cause: str, first_row: list[str] | None = None) -> InputError:
    """Build the error for a table that can be read in several ways: its first rows, and the flags for each way. Pass
    `first_row` if the doubt is whether that row, just above the sample, is a header or an edge.
    """
    columns = range(min(sample.width, _COLUMNS))
    top = [list(sample.header or first_row or ())][: bool(sample.header or first_row)]
    rows = [[str(at + 1) for at in columns], *top, *zip(*(sample.cells(at)[:_ROWS] for at in columns), strict=False)]
    cells = [[(_short(row[at]) if at < len(row) else "") for at in columns] for row in rows]
    table = ["  ".join(row[at].ljust(max(len(each[at]) for each in cells)) for at in columns).rstrip() for row in cells]
    ways = {_flags(reading, sample, roles): _first_edge(sample, roles) for roles in _likely_readings(reading, sample)}
    if first_row:
        ways = {f"--header {flags}".strip(): edge for flags, edge in ways.items()}
        ways |= {"--no-header": "the first row is an edge"} if len(first_row) == sample.width else {}
    lines = [f"{flags}    ({meaning})" for flags, meaning in ways.items()]
    return InputError(
        "\n  ".join([f"{reading.file} can be read in more than one way: {cause}.", *table])
        + "\n  ".join(["\nPass the flags of the reading that you mean:", *lines])
    )


def _likely_readings(reading: Reading, sample: Sample) -> Iterator[Roles]:
    """Yield choices of roles, the likeliest first. Each keeps the columns that the user's flags name."""
    columns, content = [at for at in range(min(sample.width, _COLUMNS)) if not sample.is_index(at)], sample.content
    asked = {role: reading.column_asked(role, sample.header) for role in ("source", "relation", "target", "weight")}
    said: Roles = {
        role: None if name == NONE else sample.column_named("", name, "") for role, name in asked.items() if name
    }
    named = named_roles(sample.header or ())
    said = {role: at for role, at in named.items() if role in ("weight", "relation") and at not in said.values()} | said

    def merit(pair: tuple[int, int]) -> tuple[float, ...]:
        fit = sum(_may_name_nodes(sample, at) and not sample.counts_rows(at) for at in pair)
        is_named = pair == (named.get("source"), named.get("target"))
        labels = list(map(sample.label, pair))
        things = sum(is_thing(name) + (len(words(name)) > 1 and words(name)[-1] == "id") for name in labels)
        is_twice = sample.are_one_to_one(*pair) or sample.cells(pair[0]) == sample.cells(pair[1])
        alike = content(pair[0]) is content(pair[1]), sample.overlap(*pair), min(map(sample.distinct, pair))
        return fit, is_named, not is_twice, are_two_kinds(*labels), things, *alike

    free = [at for at in columns if at not in said.values()]
    missing = [role for role in ("source", "target") if role not in said]
    ends = [said | dict(zip(missing, chosen, strict=True)) for chosen in combinations(free, len(missing))]
    best = sorted(ends, key=lambda roles: merit((roles["source"] or 0, roles["target"] or 0)), reverse=True)
    for roles in [*best[:2], *ends[:1]]:
        rest = sorted((at for at in free if at not in roles.values()), key=sample.counts_rows)
        useful = [at for at in rest if not sample.counts_rows(at)]
        between = range(roles["source"] or 0, roles["target"] or 0)
        relations = [at for at in useful if _may_name_nodes(sample, at) and "relation" not in said]
        relations.sort(key=lambda at: (content(at) is not Content.TEXT, sample.distinct(at)))
        weights = [at for at in rest if content(at).is_number and "weight" not in said]
        options: list[tuple[bool, Roles]] = []
        for at in relations[:1]:
            options.append((content(at) is Content.TEXT or at in between or reading.wants_relations, {"relation": at}))
        for at in (at for at in weights[:1] if at in useful or at > between.stop):
            is_likely = content(at) is Content.FRACTIONS or (
                content(at) is Content.WHOLE and at in useful and at > between.stop
            )
            options.append((is_likely, {"weight": at}))
        options = sorted([*options, (True, {})], key=lambda each: not each[0])
        yield from (roles | more for _, more in (options if roles in (best[0], ends[0]) else options[:1]))


def _flags(reading: Reading, sample: Sample, roles: Roles) -> str:
    if sample.width == 2:
        return ""
    refused = ["relation"] * reading.wants_relations + ["weight"] * (not sample.header and "relation" not in roles)
    chosen = dict.fromkeys(refused) | roles
    order = (role for role in ("source", "relation", "target", "weight") if role in chosen)
    return " ".join(f"--{role}-column {NONE if (at := chosen[role]) is None else at + 1}" for role in order)


def _first_edge(sample: Sample, roles: Roles) -> str:
    first = {role: repr(_short("".join(sample.cells(at)[:1]))) for role, at in roles.items() if at is not None}
    more = [f"{role} {first[role]}" for role in ("relation", "weight") if role in first]
    return ", ".join([f"{first['source']} to {first['target']}", *more])


def _short(cell: str) -> str:
    return (cell if len(cell) <= _CHARACTERS else cell[: _CHARACTERS - 3] + "...").translate(ESCAPES)
