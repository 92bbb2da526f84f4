"""Decides which column of a table of edges has which role, and checks that choice against the values.

Flags come first, then the header's words, and then the usual positions. Whichever chose them, the columns of every text
file, frame and array go through `_check_columns`. In doubt, it raises an error that shows the flags for each reading.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nbgraph.errors import ESCAPES, InputError, OptionError
from nbgraph.io.tabular.headers import (
    FILLERS,
    are_two_kinds,
    group_of,
    is_thing,
    named_roles,
    names_a_time,
    plain,
    thing_in,
    words,
)
from nbgraph.io.tabular.reading import NONE, TYPE_OPTIONS, Reading, Roles
from nbgraph.io.tabular.sample import FEWEST_ROWS, Content, Sample, listed
from nbgraph.options.declarations import flag

_DIRECTIONS = {"directed", "undirected", "mutual", "mixed"}
_ENOUGH_ROWS = 50  # to tell numbered relations from nodes
_MANY = 8  # a column with more distinct values than this may hold nodes
_ROWS, _COLUMNS, _CHARACTERS = 3, 12, 24  # the most of a table that a message shows
_SIDES = {"--bipartite": "a number at both ends is two nodes", "--no-bipartite": "it is one node"}
_TIMES = Content.DATES, Content.TIMES
_DAY = 86_400
_SHOWN = "source", "relation", "target", "weight", "time"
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
    time: int | None = None


def choose_columns(reading: Reading, sample: Sample, fixed: Roles | None = None) -> Columns:
    """Choose and check the columns, and record them in `reading`. `fixed` has any roles that the format dictates."""
    trained, sample = reading.trained_roles(sample.header or ()), sample.without(reading.missing)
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
    if "time" not in known and not sample.header and reading.like and reading.like.times is not None:
        later = [at for at in range(sample.first + 2, min(sample.width, _MANY)) if at not in known.values()]
        later = later[reading.wants_relations or reading.like.weights is not None :]
        known |= {"time": later[-1]} if later and sample.holds_times(later[-1]) and not reading.is_resumed else {}
    roles = known | _by_position(reading, sample, known)
    spare = [at for at in range(sample.width) if at not in roles.values() and not sample.is_index(at)]
    spare = [at for at in spare if plain(sample.label(at)) != "id"]
    for at in spare if reading.extra.is_optional else ():
        if plain(sample.label(at)) == reading.extra.usual or (not sample.header and at == sample.width - 1):
            roles["extra"] = at
    if "time" not in roles:
        roles |= _headed_time(sample, spare)
    if not reading.is_results and not reading.is_resumed:
        _check_columns(reading, sample, roles, known, spare)
    _record(reading, sample, roles, [at for at in spare if at != roles.get("time")])
    return Columns(*map(roles.get, Columns._fields))  # type: ignore[arg-type]


def _by_flags(reading: Reading, sample: Sample) -> Roles:
    roles, header = Roles(), sample.header
    for role in Columns._fields:
        is_extra = role == "extra"
        name = reading.extra.column(header, sample.width) if is_extra else reading.column_asked(role, header)
        if name is not None and not (role == "time" and _lacks_times(reading, sample, name, roles)):
            optional = name == NONE and role not in ("source", "target")
            option = reading.extra.flag if is_extra else flag(f"{role}_column")
            column = None if optional else sample.column_named(option, name, reading.file)
            for other, taken in roles.items():
                if column is not None and column == taken:
                    raise OptionError(f"{flag(other + '_column')} and {option} both name column {column + 1}.")
            roles[role] = column
    return roles


def _lacks_times(reading: Reading, sample: Sample, name: str, roles: Roles) -> bool:
    """Say whether a file goes without the --time-column, as it may if that was named for other files too."""
    if name == NONE or (reading.names_times and not reading.is_one_of_several):
        return False
    try:
        at = sample.column_named("", name, "")
    except OptionError:
        return True
    is_other = name.isdecimal() and bool(sample.header) and not reading.trained
    are_labels = not reading.uses_times and ({*sample.values(at)} <= {"0", "1", "-1"} or sample.times(at) is None)
    return not reading.names_times and (at in roles.values() or is_other or are_labels)


def _headed_time(sample: Sample, spare: list[int]) -> Roles:
    """Find the column whose heading names the edges' time. Of several, take the finest if they agree, and else none."""
    headed = [at for at in spare if names_a_time(sample.label(at))]
    found = {at: times for at in headed if (times := sample.times(at)) is not None}
    if len(found) > 1 and not (all(map(sample.holds_times, found)) and np.ptp([*found.values()], axis=0).max() < _DAY):
        return {}
    return {"time": max(found or headed, key=sample.distinct)} if found or len(headed) == 1 else {}


def _by_position(reading: Reading, sample: Sample, known: Roles) -> Roles:
    """Guess the roles that are not `known`. Source and target are the first unassigned columns. With no header, three
    columns are a triple if the method learns relations, and else a weighted edge.
    """
    roles, places = Roles(), range(sample.first, sample.first + 4)
    first, second, third, *_ = (at for at in places if at != known.get("time") or at > places[1])
    if sample.header is None and third < sample.width:
        taken = {at for role, at in known.items() if role not in ("extra", "time") or at in (first, second, third)}
        if reading.wants_relations and "relation" not in known:
            is_triple = second not in taken and third not in map(known.get, ("weight", "extra", "time"))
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
    shown = [role for role in Columns._fields if f"{role}_column" in reading.given or role in _SHOWN]
    chosen = [f"{role} = {sample.label(at)}" for role in shown if (at := roles.get(role)) is not None]
    reading.how.append(f"{'columns' if sample.header else 'no header, columns'} {', '.join(chosen)}")
    contents = {at: sample.declared.get(at) or sample.content(at) for at in spare[:_ENOUGH_ROWS]}
    if numeric := [sample.label(at) for at, content in contents.items() if content.is_number]:
        reading.remarks.append(f"unused numeric columns: {listed(numeric)} (--weight-column would use one)")
    if other := [sample.label(at) for at, content in contents.items() if not content.is_number]:
        reading.remarks.append(f"unused text columns: {listed(other)}")
    dated = (
        at
        for at in contents
        if names_a_time(sample.label(at)) or (at not in sample.declared and sample.holds_times(at))
    )
    if "time" not in roles and reading.uses_times and (labels := list(map(sample.label, dated))):
        reading.remarks.append(f"unused times: {listed(labels)} (--time-column would use one)")
    for at in (at for at, content in contents.items() if content is Content.TEXT and at not in sample.declared):
        if "relation" not in roles and 1 < sample.distinct(at) <= len(sample.values(at)) / 2:
            cure = f"--relation-column {at + 1} would read it so"
            reading.remarks.append(f"column {sample.label(at)} has a few words, and may be the relation ({cure})")
            break


def _check_columns(reading: Reading, sample: Sample, roles: Roles, known: Roles, spare: list[int]) -> None:
    """Raise if the values speak against the chosen `roles`. Flags or headings gave the `known` ones, and the others
    are guesses. The `spare` columns have no role.
    """
    is_as_trained = reading.trained and {*reading.trained.get("header", ())} == {*(sample.header or ())}
    if not is_as_trained and (cause := next(_objections(reading, sample, roles, known, spare), None)):
        raise ambiguity_error(reading, sample, cause)
    is_told = "weight_column" in reading.given and (is_as_trained or "weight_column" not in reading.inherited)
    for at in () if is_told and reading.names_ends else filter(sample.marks_false_edges, spare):
        if at != roles.get("extra"):
            ways = {_flags(reading, sample, roles | {"weight": at}): "a row labelled 0 is no edge"}
            ways |= {_flags(reading, sample, {"weight": None} | roles): "every row is an edge"}
            raise _question(reading, sample, f"column {sample.label(at)} may say which rows are edges", ways)
    if _may_be_two_kinds(reading, sample, roles):
        ways = _with_times(reading, sample, roles, _SIDES)
        raise _question(reading, sample, "its two ends may be different things that share numbers", ways)


def _objections(reading: Reading, sample: Sample, roles: Roles, known: Roles, spare: list[int]) -> Iterator[str]:
    """Yield each reason to doubt the chosen roles, as a phrase for the message."""
    source, target, content = roles["source"] or 0, roles["target"] or 0, sample.content
    weight, relation = (None if role in known else roles.get(role) for role in ("weight", "relation"))
    if weight is not None and content(weight) not in (Content.WHOLE, Content.FRACTIONS):
        yield f"column {weight + 1} {content(weight).value}, and so is no likely weight"
    is_triple = weight is not None and content(source) is content(weight) is Content.WHOLE
    if is_triple and content(target) is Content.TEXT and not {"relation", "target"} & known.keys():
        yield "the third column could be a target or a weight"
    others = [at for at in (weight, relation, *spare[:_MANY]) if at is not None]
    guessed = [each for each in (("source", source, target), ("target", target, source)) if each[0] not in known]
    if not guessed and not {"source_column", "target_column"} & reading.given.keys():
        yield from _against_headings(sample, source, target, spare)
    elif guessed and len({thing_in(name) for name in map(sample.label, (source, target)) if is_thing(name)}) < 2:
        _check_no_matrix(reading, sample, source, target)
        rivals = list(filter(sample.may_name_nodes, others))
        for _, end, other in guessed:
            yield from (f"column {end + 1} {fault}" for at in rivals for fault in _faults(sample, end, other, at))
        texts = [at for at in rivals if content(at) is Content.TEXT and sample.distinct(at) > _MANY]
        for pair in combinations(texts, 2):
            if sample.overlap(*pair) > 0.3 and not sample.overlap(source, target):
                yield f"columns {pair[0] + 1} and {pair[1] + 1} share their names, as the ends of edges do"
    for role, end, other in ("source", source, target), ("target", target, source):
        is_time = sample.is_measure(end) or content(end) is Content.DATES is not content(other)
        if is_time and content(end) in _TIMES and f"{role}_column" not in reading.given:
            yield f"column {end + 1} {content(end).value}"
    expects_weights = reading.drops_negatives or (reading.like and reading.like.weights is not None)
    if weight is not None and not expects_weights and (fault := sample.against_weights(weight, source, target)):
        yield f"column {weight + 1} {fault}, and so is no likely weight"
    if relation is not None and "target" not in known and _unlike_triples(sample, source, relation, target):
        yield f"{reading.method} reads three columns as source, relation and target, but these look otherwise"
    spare = [at for at in spare if at != roles.get("extra") or not {*sample.values(at)} <= {"0", "1"}]
    spare = [at for at in spare if at != roles.get("time")]
    if reading.wants_relations and "relation" not in roles and any(map(sample.values, spare)):
        yield f"{reading.method} learns relations, which column {sample.label(spare[0])} may or may not hold"


def _against_headings(sample: Sample, source: int, target: int, spare: list[int]) -> Iterator[str]:
    """Yield reasons to think that two columns which are headed like ends only describe the edges between others."""
    content, distinct, labels = sample.content(source), sample.distinct, (sample.label(source), sample.label(target))
    both, own = " and ".join(labels), {*words(labels[0])}
    rivals = [at for at in spare[:_COLUMNS] if sample.declared.get(at, Content.WHOLE) is Content.WHOLE]
    rivals = [at for at in rivals if sample.may_name_nodes(at) and sample.pairs(at, source)]
    rivals = [at for at in rivals if not sample.counts_rows(at)]
    if content is sample.content(target) and content in (Content.DATES, Content.FRACTIONS) and len(spare) > 1:
        yield f"{labels[0]} {content.value}, as does {labels[1]}"
    if {"start", "from"} & own and not FILLERS & own and content not in (Content.TEXT, Content.NOTHING):
        has_ends = len(rivals) > 1 and max(map(distinct, rivals)) > min(_MANY, len(sample.cells(source)) / 4)
        are_years = content is Content.TIMES and max(sample.numbers(source)) < 10_000
        if are_years or (sample.never_exceeds(source, target) and (has_ends or content is not Content.WHOLE)):
            yield f"{both} look like a span of time"
    for first, second in () if are_two_kinds(*labels) else combinations(rivals, 2):
        are_things = None not in (group_of(sample.label(first)), group_of(sample.label(second)))
        share_names = sample.content(first) is Content.TEXT and sample.overlap(first, second) > 0.1
        are_parts = sample.determines(first, source) and sample.determines(second, target)
        are_few = max(distinct(source), distinct(target)) <= _MANY < min(distinct(first), distinct(second))
        is_finer = 2 * distinct(first) > 3 * distinct(source) and 2 * distinct(second) > 3 * distinct(target)
        if is_finer and (are_things or share_names or are_parts or are_few):
            yield f"{both} have fewer values than columns {first + 1} and {second + 1}, and may only describe them"


def _may_be_two_kinds(reading: Reading, sample: Sample, roles: Roles) -> bool:
    """Say whether the numbers at the two ends may count different things, as those of users and films do."""
    ends = roles["source"] or 0, roles["target"] or 0
    is_told = {"bipartite", "nodes", *TYPE_OPTIONS} & reading.given.keys() or reading.like or reading.states_types
    if is_told or "source_type" in roles or any(sample.content(at) is not Content.WHOLE for at in ends):
        return False
    if sample.has_all(ends[0]) and not sample.overlap(*ends):
        return False
    if sample.header:
        labels = list(map(sample.label, ends))
        if "id" in map(plain, labels) and any(group_of(label) is not None for label in labels):
            return True  # `user_id,id`, where `id` is the key of some other table
        if len({*map(thing_in, labels)} - {""}) < 2 or None not in map(group_of, labels):
            return False
        if not reading.is_one_of_several and (any(map(is_thing, labels)) or all("id" in words(at) for at in labels)):
            return True
    rest = [at for at in range(min(sample.width, _MANY)) if at not in (*ends, roles.get("relation"))]
    low, high = sorted(max(sample.numbers(at)) for at in ends)
    is_fair = len(sample.cells(ends[0])) >= FEWEST_ROWS and (
        sample.has_all(ends[0]) or not any(map(sample.ascends, ends))
    )
    has_times = any(sample.content(at) in _TIMES for at in rest)
    return any(map(sample.holds_stars, rest)) and (has_times or (is_fair and 2 * high > 3 * low))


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
        is_clock = content(end).is_number and own > 2 and len(values) >= FEWEST_ROWS and sample.ascends(end)
        if is_clock and content(other) is content(rival) is Content.TEXT:
            yield "only rises, as times do"
        if sample.is_measure(end):
            yield f"is headed {sample.label(end)!r}"
    if sample.header and end > other and sample.are_one_to_one(other, end):
        yield f"only names what column {other + 1} has"
    if len(values) < len(sample.values(rival)) and its > own == sample.pairs(end, rival) < len(values):
        yield f"is empty in some rows, and column {rival + 1} may name the same things in all"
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
    ways, likely = dict[str, str](), list(_likely_readings(reading, sample))
    for roles in likely:
        flags = "" if first_row and sample.width == 2 else _flags(reading, sample, roles)
        sides, start = _SIDES if _may_be_two_kinds(reading, sample, roles) else [""], "--header" * bool(first_row)
        own = {" ".join(filter(None, [start, flags, side])): _first_edge(sample, roles) for side in sides}
        has_best_ends = all(roles[end] == likely[0][end] for end in ("source", "target"))
        ways |= _with_times(reading, sample, roles, own) if has_best_ends else own
    ways |= {"--no-header": "the first row is an edge"} if first_row and len(first_row) == sample.width else {}
    return _question(reading, sample, cause, ways, first_row)


def _with_times(reading: Reading, sample: Sample, roles: Roles, ways: dict[str, str]) -> dict[str, str]:
    """If a file has no header, and a spare column that looks like times, offer each way with --time-column too."""
    ends = roles["source"] or 0, roles["target"] or 0
    spare = [at for at in range(sample.first, min(sample.width, _COLUMNS)) if at not in roles.values()]
    found = [at for at in spare if sample.holds_times(at)]
    spare = [at for at in spare if at > max(ends) or not sample.counts_rows(at)]
    found += [at for at in spare if "times" in (sample.against_weights(at, *ends) or "")]
    if not found or sample.header or "time_column" in reading.given:
        return ways
    flags, time = f"--time-column {found[0] + 1}", _short(sample.cells(found[0])[0])
    return {f"{own} {flags}": f"{meaning}, time {time!r}" for own, meaning in ways.items()} | ways


def _question(
    reading: Reading, sample: Sample, cause: str, ways: dict[str, str], first_row: list[str] | None = None
) -> InputError:
    columns = range(min(sample.width, _COLUMNS))
    top = [list(sample.header or first_row or ())][: bool(sample.header or first_row)]
    rows = [[str(at + 1) for at in columns], *top, *zip(*(sample.cells(at)[:_ROWS] for at in columns), strict=False)]
    cells = [[(_short(row[at]) if at < len(row) else "") for at in columns] for row in rows]
    table = ["  ".join(row[at].ljust(max(len(each[at]) for each in cells)) for at in columns).rstrip() for row in cells]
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
    if reading.names_times:
        with suppress(OptionError):
            said["time"] = sample.column_named("", reading.given["time_column"], "")
    named = named_roles(sample.header or ())
    said = {role: at for role, at in named.items() if role in ("weight", "relation") and at not in said.values()} | said
    headed = named.get("source", 0), named.get("target", 0)
    is_sound = not any(_against_headings(sample, *headed, [at for at in columns if at not in named.values()]))

    def merit(pair: tuple[int, int]) -> tuple[float, ...]:
        fit = sum(sample.may_name_nodes(at) and not sample.counts_rows(at) for at in pair)
        as_headed = len({*pair} & {*headed}) * (1 if is_sound else -1) * ("source" in named)
        labels, filled = list(map(sample.label, pair)), min(len(sample.values(at)) for at in pair)
        things = sum((group_of(name) is not None) + (words(name)[1:][-1:] == ("id",)) for name in labels)
        is_twice = sample.are_one_to_one(*pair) or sample.cells(pair[0]) == sample.cells(pair[1])
        alike = content(pair[0]) is content(pair[1]), sample.overlap(*pair), filled, min(map(sample.distinct, pair))
        return fit, as_headed, not is_twice, are_two_kinds(*labels), things, *alike

    free = [at for at in sorted({*columns, *named.values()}) if at not in said.values()]
    missing = [role for role in ("source", "target") if role not in said]
    ends = [said | dict(zip(missing, chosen, strict=True)) for chosen in combinations(free, len(missing))]
    best = sorted(ends, key=lambda roles: merit((roles["source"] or 0, roles["target"] or 0)), reverse=True)
    usual = [said | {role: named[role] for role in missing}] if len(missing) == 2 and "source" in named else ends[:1]
    for roles in [*best[:2], *usual]:
        rest = sorted((at for at in free if at not in roles.values()), key=sample.counts_rows)
        useful = [at for at in rest if not sample.counts_rows(at)]
        between = range(roles["source"] or 0, roles["target"] or 0)
        relations = [at for at in useful if sample.may_name_relations(at) and "relation" not in said]
        relations = [at for at in relations if not sample.holds_times(at)]
        relations.sort(key=lambda at: (content(at) is not Content.TEXT, at not in between, sample.distinct(at)))
        weights = [at for at in rest if content(at).is_number and "weight" not in said]
        weights.sort(key=lambda at: (not sample.marks_false_edges(at), at < between.stop, content(at) is Content.TIMES))
        options: list[tuple[bool, Roles]] = []
        for at in relations[:1]:
            is_likely = "source" not in named and (content(at) is Content.TEXT or at in between)
            options.append((is_likely or reading.wants_relations, {"relation": at}))
        for at in (at for at in weights[:1] if at in useful or at > between.stop):
            is_count = content(at) is Content.WHOLE and at in useful and at > between.stop
            is_likely = (is_count or content(at) is Content.FRACTIONS) and "source" not in named
            options.append((is_likely and not sample.against_weights(at, between.start, between.stop), {"weight": at}))
        options = sorted([*options, (True, {})], key=lambda each: not each[0])
        yield from (roles | more for _, more in (options if roles in (best[0], *usual) else options[:1]))


def _flags(reading: Reading, sample: Sample, roles: Roles) -> str:
    refused = ["relation"] * reading.wants_relations + ["weight"] * (not sample.header and "relation" not in roles)
    chosen, weight = dict.fromkeys(refused) | roles, roles.get("weight")
    order = (role for role in _SHOWN if role in chosen)
    flags = " ".join(f"--{role}-column {NONE if (at := chosen[role]) is None else at + 1}" for role in order)
    is_signed = weight is not None and min(sample.numbers(weight), default=0) < 0
    return flags + " --min-weight 0" * (is_signed and not reading.drops_negatives)


def _first_edge(sample: Sample, roles: Roles) -> str:
    first = {role: repr(_short("".join(sample.cells(at)[:1]))) for role, at in roles.items() if at is not None}
    more = [f"{role} {first[role]}" for role in ("relation", "weight") if role in first]
    return ", ".join([f"{first['source']} to {first['target']}", *more])


def _short(cell: str) -> str:
    return (cell if len(cell) <= _CHARACTERS else cell[: _CHARACTERS - 3] + "...").translate(ESCAPES)
